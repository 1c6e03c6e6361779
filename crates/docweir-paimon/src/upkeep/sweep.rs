//! Removes files that no snapshot names, which crashes and lost races leave behind.

use super::expire::Urgency;
use super::reach::Reach;
use crate::format::OURS;
use crate::format::manifest::ADD;
use crate::store::Listed;
use crate::{Error, Result, Table};

const DAY_MS: i64 = 86_400_000;
const LAST_SWEEP: &str = "docweir/last-sweep";

/// Whether a folder is one of Paimon's own, as opposed to a partition's or a user's.
fn is_swept(folder: &str) -> bool {
    folder == "index" || folder == "manifest" || folder.starts_with("bucket-")
}

impl Table {
    pub(super) async fn sweep_is_due(&self) -> Result<bool> {
        let last_ms = self.store().get_hint(LAST_SWEEP).await?;
        if last_ms.is_none() {
            self.store().put(LAST_SWEEP, self.home.now_ms().to_string()).await?;
        }
        Ok(last_ms.is_some_and(|last_ms| self.home.now_ms() - last_ms >= DAY_MS))
    }

    pub(super) async fn sweep(&self, urgency: Urgency) -> Result<()> {
        let started_ms = self.home.now_ms();
        // Another engine's young file may be about to be committed, and nothing could warn it.
        let may_go = |file: &Listed| {
            started_ms - file.modified_ms >= DAY_MS || (urgency == Urgency::Now && file.name.contains(OURS))
        };
        let mut orphans = Vec::new();
        let mut folders = self.store().list_folders("").await?;
        folders.retain(|folder| is_swept(folder) || folder.contains('='));
        for folder in &folders {
            let listed = self.store().list(folder).await?;
            let paths = listed.iter().filter(|file| may_go(file)).map(|file| format!("{folder}/{}", file.name));
            orphans.extend(paths.filter(|path| path.rsplit('/').nth(1).is_some_and(is_swept)));
        }
        let partitions: Vec<_> = folders.iter().filter(|folder| !is_swept(folder)).collect();
        let folders = folders.iter().map(String::as_str).chain(["metadata", "snapshot"]);
        let staged = folders.flat_map(|folder| self.store().list_staged(folder));
        let staged: Vec<_> = staged.filter(|(_, file)| may_go(file)).collect();
        let (mut needed, mut seen) = (Reach::default(), 0);
        self.add_needed(&mut needed, &mut seen).await?;
        if !staged.is_empty() || orphans.iter().any(|path| !needed.0.contains(path)) {
            // After this commit none of our writers can publish a file that was listed above.
            self.amend(|change| change.notes.sweep += 1).await?;
            self.add_needed(&mut needed, &mut seen).await?;
            orphans.retain(|path| !needed.0.contains(path));
            self.store().delete(orphans).await?;
            for (path, _) in staged {
                match std::fs::remove_file(&path) {
                    Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
                        return Err(Error::Unavailable(format!("cannot remove {}: {cause}", path.display())));
                    }
                    _ => {}
                }
            }
        }
        if urgency == Urgency::Now {
            // A partition's name is a value of its rows.
            partitions.iter().for_each(|folder| self.store().remove_empty_folders(folder));
        }
        self.store().put(LAST_SWEEP, started_ms.to_string()).await
    }

    /// Adds the files of every pin and of the snapshots after `seen`. Any unreadable manifest is an error.
    async fn add_needed(&self, needed: &mut Reach, seen: &mut i64) -> Result<()> {
        let known = self.view().state.id();
        let ids = self.store().list_numbers("snapshot").await?;
        for &id in &ids {
            if id > *seen
                && let Some(snapshot) = self.loader.snapshot(id).await?
            {
                if id == *seen + 1 {
                    needed.add_metadata(&self.loader, &snapshot).await?;
                    needed.add_delta(&self.loader, &snapshot, ADD).await?;
                } else {
                    needed.add_whole(&self.loader, &snapshot).await?;
                }
                needed.add_changelog(&self.loader, &snapshot).await?;
                *seen = id;
            }
        }
        let last_listed_is_gone = ids.last().is_some_and(|last| *seen < *last);
        if *seen < known || last_listed_is_gone {
            return Err(Error::Conflict("it expired snapshots during a clean-up"));
        }
        for pin in self.pins().await? {
            needed.add_pin(&self.loader, self.store(), &pin).await?;
        }
        Ok(())
    }
}
