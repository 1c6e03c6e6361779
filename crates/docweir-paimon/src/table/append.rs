//! Publishes new rows, hiding those that they replace.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::levels::APPEND_LEVELS_MAX;
use super::{Change, Kind, LiveFile, MERGE_WAYS, Table, View, place};
use crate::data::{NewFile, Origin, RunWriter};
use crate::store::Uncommitted;
use crate::upkeep::smallest_levels;
use crate::{Claim, Error, Result, Warehouse};

/// The beginning of an append, from which any number of writers can start.
///
/// Dropping it before its commit removes its files.
#[derive(Clone)]
pub struct Draft {
    pub(crate) home: Warehouse,
    pub(crate) origin: Origin,
    pub(crate) target_file_bytes: u64,
    pub(crate) files: Arc<Uncommitted>,
    sweep: u64,
}

impl Draft {
    /// A writer of files for this draft. No key may go to two writers, or twice to one.
    pub fn writer(&self) -> RunWriter {
        RunWriter::new(self.clone())
    }

    pub(crate) fn check_unswept(&self, view: &View) -> Result<()> {
        if view.state.notes.sweep == self.sweep { Ok(()) } else { Err(Error::Conflict("it removed uncommitted files")) }
    }
}

/// The conditions of an append, and the checkpoint that lands with it.
pub struct Terms<'a> {
    /// What [`Table::claim`] was given; nothing for a writer that works beside the owner.
    pub claim: Option<&'a Claim>,
    /// The checkpoint that the table must still have.
    pub expected: Option<&'a str>,
    /// The checkpoint to store.
    pub checkpoint: &'a str,
}

impl Table {
    /// Begins an append.
    pub fn draft(&self) -> Draft {
        let view = self.view();
        let sequence = view.state.files.iter().map(|file| file.data.meta.max_sequence + 1).max().unwrap_or(0);
        self.draft_as(Origin::Append { sequence })
    }

    pub(crate) fn draft_as(&self, origin: Origin) -> Draft {
        let view = self.view();
        let (target_file_bytes, sweep) = (view.options.target_file_bytes, view.state.notes.sweep);
        let files = Arc::new(Uncommitted::new(self.store().clone()));
        Draft { home: self.home.clone(), origin, target_file_bytes, files, sweep }
    }

    /// Commits a draft's files and a checkpoint as one snapshot, which is durable on return.
    ///
    /// After an error the commit may have landed all the same: the checkpoint of the reopened table tells.
    pub async fn append(&self, draft: &Draft, files: Vec<NewFile>, terms: Terms<'_>) -> Result<()> {
        let files = self.flatten(draft, files).await?;
        let mut turn = self.turn().await;
        loop {
            let view = self.view();
            if terms.claim.is_some_and(|claim| *claim < view.state.notes.claim) {
                return Err(Error::Fenced);
            }
            let has_landed = |new: &NewFile| view.state.files.iter().any(|live| live.name() == new.file.name());
            if terms.expected != view.state.checkpoint() || files.first().is_some_and(has_landed) {
                return Err(Error::Conflict("it moved the checkpoint"));
            }
            let mut change = Change { draft: Some(draft.clone()), ..Change::new(Kind::Append, &view) };
            change.added = self.placed(&view.state.files, &files).await?;
            if !files.is_empty() && level_count(view.state.files.iter().chain(&change.added)) > APPEND_LEVELS_MAX {
                drop(turn);
                self.make_room().await?;
                turn = self.turn().await;
                continue;
            }
            for new in &files {
                draft.check_unswept(&view)?;
                change.hidden.add(new.file.name(), new.tombstones.clone());
                change.hidden.add_keys_of(self.store(), &new.file, None, &view.state.files).await?;
            }
            change.notes.checkpoint = Some(terms.checkpoint.to_owned());
            if turn.commit(&view, change).await? {
                return Ok(());
            }
        }
    }

    /// `new` on levels where they overlap neither `existing` nor each other.
    pub(crate) async fn placed(&self, existing: &[LiveFile], new: &[NewFile]) -> Result<Vec<LiveFile>> {
        let files: Vec<_> = new.iter().map(|new| &*new.file).collect();
        let levels = place(existing.iter().map(|file| &*file.data), &files);
        let mut placed = Vec::new();
        for (file, level) in files.into_iter().zip(levels) {
            let schema = self.loader.schema(file.meta.schema_id).await?;
            placed.push(LiveFile { data: Arc::new(file.on_level(level)), schema, vector: None });
        }
        Ok(placed)
    }

    /// Merges a draft's own files while they lie too deep. Keys that arrive out of text order do that.
    async fn flatten(&self, draft: &Draft, mut files: Vec<NewFile>) -> Result<Vec<NewFile>> {
        loop {
            let stacked = self.placed(&[], &files).await?;
            let depth = level_count(&stacked);
            if depth <= MERGE_WAYS {
                return Ok(files);
            }
            assert!(files.iter().all(|file| file.tombstones.is_empty()), "deletes must arrive in key order");
            let inputs = smallest_levels(&stacked, MERGE_WAYS.min(depth - MERGE_WAYS + 1));
            let _memory = self.home.urgent_merge.acquire().await;
            let merged = self.merge(draft, &self.view(), &inputs).await?;
            files.retain(|file| inputs.iter().all(|input| input.name() != file.file.name()));
            files.extend(merged);
            self.store().delete(inputs.iter().map(|input| input.data.path()).collect::<Vec<_>>()).await?;
        }
    }

    /// Compaction has fallen behind, so the writer does some itself, or waits for the one that is running.
    async fn make_room(&self) -> Result<()> {
        let _memory = self.home.urgent_merge.acquire().await;
        match self.level_merge() {
            Some(compaction) => self.compact(compaction).await,
            None => {
                tokio::time::sleep(Duration::from_millis(100)).await;
                Ok(())
            }
        }
    }
}

fn level_count<'a>(files: impl IntoIterator<Item = &'a LiveFile>) -> usize {
    files.into_iter().map(|file| file.data.meta.level).collect::<BTreeSet<_>>().len()
}
