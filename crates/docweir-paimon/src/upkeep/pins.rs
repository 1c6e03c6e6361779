//! Tags, branches and consumers: what keeps old snapshots alive.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::expire::Urgency;
use crate::format::OURS;
use crate::format::snapshot::Snapshot;
use crate::{Result, Table};

/// Keeps other engines' expiry away from the snapshot that holds our checkpoint.
const OWN_CONSUMER: &str = "consumer/consumer-docweir";

/// Something of another's that keeps deleted rows from being erased.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker(String);

impl fmt::Display for Blocker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Consumer {
    next_snapshot: i64,
}

/// A tag, or a snapshot on a branch.
pub struct Pin {
    path: String,
    pub snapshot: Snapshot,
}

impl Pin {
    fn is_ours(&self) -> bool {
        self.path.strip_prefix("tag/tag-").is_some_and(|name| name.starts_with(OURS))
    }

    /// The changelog that it keeps, as a branch's own snapshot does and a tag does not.
    pub fn changelog(&self) -> Option<&str> {
        self.snapshot.changelog_manifest_list.as_deref().filter(|_| self.path.contains("/snapshot/"))
    }

    fn blocker(&self) -> Blocker {
        Blocker(match self.path.strip_prefix("branch/branch-") {
            Some(rest) => format!("branch {}", rest.split('/').next().unwrap_or(rest)),
            None => format!("tag {}", self.path.trim_start_matches("tag/tag-")),
        })
    }
}

impl Table {
    /// Tags the newest snapshot and returns the tag's name. The tag expires within `erase_within`.
    pub async fn tag(&self, reason: &str) -> Result<String> {
        let state = self.view().state;
        let name = format!("{OURS}{reason}-{}", state.id());
        self.store().create(&format!("tag/tag-{name}"), state.snapshot.encode()).await?;
        Ok(name)
    }

    /// Keeps other engines from expiring the newest snapshot and those after it.
    pub async fn hold_position(&self) -> Result<()> {
        self.put_consumer(OWN_CONSUMER, self.view().state.id()).await
    }

    /// Keeps every engine's expiry, ours too, away from a snapshot and those after it.
    pub async fn hold(&self, holder: &str, snapshot: i64) -> Result<()> {
        self.put_consumer(&format!("{OWN_CONSUMER}-{holder}"), snapshot).await
    }

    /// What [`Table::hold`] was last given.
    pub async fn held_at(&self, holder: &str) -> Result<Option<i64>> {
        let consumer: Option<Consumer> = self.store().get_json(&format!("{OWN_CONSUMER}-{holder}")).await?;
        Ok(consumer.map(|consumer| consumer.next_snapshot))
    }

    /// Ends a [`Table::hold`].
    pub async fn release(&self, holder: &str) -> Result<()> {
        self.store().delete([format!("{OWN_CONSUMER}-{holder}")]).await
    }

    /// Moves each hold on the present content to the newest snapshot, which keeps the same files.
    pub(super) async fn renew_holds(&self) -> Result<()> {
        let state = self.view().state;
        for (name, next) in self.consumers().await? {
            if let Some(holder) =
                name.strip_prefix(OURS).filter(|_| (state.content_snapshot()..state.id()).contains(&next))
            {
                self.hold(holder, state.id()).await?;
            }
        }
        Ok(())
    }

    async fn put_consumer(&self, path: &str, next_snapshot: i64) -> Result<()> {
        self.store().put(path, serde_json::to_vec(&Consumer { next_snapshot }).expect("a consumer is plain data")).await
    }

    pub(super) async fn pins(&self) -> Result<Vec<Pin>> {
        let mut pins = Vec::new();
        for folder in ["tag", "branch"] {
            for file in self.store().list(folder).await? {
                let path = format!("{folder}/{}", file.name);
                let is_pin = path
                    .rsplit('/')
                    .next()
                    .is_some_and(|name| name.starts_with("tag-") || name.starts_with("snapshot-"));
                if is_pin && let Some(snapshot) = self.store().get_json(&path).await? {
                    pins.push(Pin { path, snapshot });
                }
            }
        }
        Ok(pins)
    }

    /// The consumers but for our position's, each with the first snapshot that it has yet to read.
    pub(super) async fn consumers(&self) -> Result<Vec<(String, i64)>> {
        let mut consumers = Vec::new();
        for file in self.store().list("consumer").await? {
            let path = format!("consumer/{}", file.name);
            if let Some(name) = file.name.strip_prefix("consumer-").filter(|_| path != OWN_CONSUMER)
                && let Some(Consumer { next_snapshot }) = self.store().get_json(&path).await?
            {
                consumers.push((name.to_owned(), next_snapshot));
            }
        }
        Ok(consumers)
    }

    /// Removes other programs' consumers that have not moved within `consumer.expiration-time`.
    pub(super) async fn expire_consumers(&self) -> Result<()> {
        let Some(lifetime) = self.view().options.consumers_expire_after else { return Ok(()) };
        let (listed, oldest_ms) =
            (self.store().list("consumer").await?, self.home.now_ms() - lifetime.as_millis() as i64);
        let still = listed.iter().filter(|file| file.modified_ms < oldest_ms && file.name.starts_with("consumer-"));
        let paths = still.map(|file| format!("consumer/{}", file.name));
        self.store().delete(paths.filter(|path| !path.starts_with(OWN_CONSUMER)).collect::<Vec<_>>()).await
    }

    /// Says whether it dropped any. A sweep then removes the files that only they needed.
    pub(super) async fn drop_own_tags(&self, urgency: Urgency) -> Result<bool> {
        let oldest_ms = self.history_starts_ms();
        let is_due = |pin: &Pin| pin.is_ours() && (urgency == Urgency::Now || pin.snapshot.time_millis < oldest_ms);
        let due: Vec<_> = self.pins().await?.into_iter().filter(is_due).map(|pin| pin.path).collect();
        let dropped = !due.is_empty();
        self.store().delete(due).await?;
        Ok(dropped)
    }

    fn history_starts_ms(&self) -> i64 {
        self.home.now_ms() - self.view().options.history_max().as_millis() as i64
    }

    /// What has kept rewritten files for longer than `erase_within` allows.
    pub async fn blockers(&self) -> Result<Vec<Blocker>> {
        let oldest_ms = self.history_starts_ms();
        self.blockers_before(|snapshot| snapshot.time_millis < oldest_ms).await
    }

    pub(super) async fn blockers_before(&self, is_old: impl Fn(&Snapshot) -> bool) -> Result<Vec<Blocker>> {
        let view = self.view();
        let live: HashSet<_> = view.state.files.iter().map(|file| file.name()).collect();
        let mut blockers = Vec::new();
        for pin in self.pins().await? {
            if !pin.is_ours() && is_old(&pin.snapshot) && !blockers.contains(&pin.blocker()) {
                let files = self.loader.live_files(&self.loader.manifests(&pin.snapshot).await?).await?;
                blockers.extend(files.iter().any(|file| !live.contains(file.name())).then(|| pin.blocker()));
            }
        }
        let earliest = self.store().list_numbers("snapshot").await?.first().copied().unwrap_or(0);
        for (name, next) in self.consumers().await? {
            if self.loader.snapshot(next.max(earliest)).await?.is_some_and(|snapshot| is_old(&snapshot)) {
                let note = if name.starts_with(OURS) {
                    " (a catalog entry, which a sync with that catalog moves on)"
                } else {
                    ""
                };
                blockers.push(Blocker(format!("consumer {name}{note}")));
            }
        }
        Ok(blockers)
    }

    /// No row that was deleted or replaced before this time is left in a kept snapshot.
    pub async fn unerased_since_ms(&self) -> Result<Option<i64>> {
        for id in self.store().list_numbers("snapshot").await? {
            let notes = self.loader.snapshot(id).await?.map(|snapshot| snapshot.notes()).transpose()?.flatten();
            if let Some(since) = notes.and_then(|notes| notes.hidden_since_ms) {
                return Ok(Some(since));
            }
        }
        Ok(None)
    }
}
