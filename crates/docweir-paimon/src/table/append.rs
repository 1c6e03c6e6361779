//! Publishes new rows, hiding those that they replace.

use std::sync::Arc;
use std::time::Duration;

use super::changelog::changelog;
use super::evict::evictions;
use super::{Change, Kind, LiveFile, MERGE_WAYS, Table, View, by_bucket, levels};
use crate::data::{HOMELESS, NewFile, Origin, RunWriter, chains};
use crate::format::bucket::Bucket;
use crate::options::{Buckets, Changelog};
use crate::store::Uncommitted;
use crate::{Claim, Error, Result, Warehouse};

/// The beginning of an append, from which any number of writers can start.
///
/// Dropping it before its commit removes its files.
#[derive(Clone)]
pub struct Draft {
    pub(crate) home: Warehouse,
    pub(crate) origin: Origin,
    /// The table when the draft began.
    pub(crate) view: View,
    pub(crate) files: Arc<Uncommitted>,
}

impl Draft {
    /// A writer of files for this draft. No key may go to two writers, or twice to one.
    pub fn writer(&self) -> RunWriter {
        RunWriter::new(self.clone())
    }

    pub(crate) fn check_unswept(&self, view: &View) -> Result<()> {
        let is_unswept = view.state.notes.sweep == self.view.state.notes.sweep;
        if is_unswept { Ok(()) } else { Err(Error::Conflict("it removed uncommitted files")) }
    }

    /// The buckets, tombstones and changelog of a draft rest on the rows that the table had when it began.
    fn check_unovertaken(&self, view: &View) -> Result<()> {
        let Origin::Append { sequence } = self.origin else { return Ok(()) };
        let rests_on_rows = !view.options.vectors
            || view.options.changelog != Changelog::None
            || !view.schema.partition_keys().is_empty();
        let has_newer_rows = view.state.files.iter().any(|file| file.data.meta.max_sequence >= sequence);
        let has_other_buckets =
            view.options.buckets == Buckets::Dynamic && !Arc::ptr_eq(&view.state.assigner, &self.view.state.assigner);
        if (rests_on_rows && has_newer_rows) || has_other_buckets {
            return Err(Error::Conflict("it wrote rows"));
        }
        Ok(())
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
        let files = Arc::new(Uncommitted::new(self.store().clone()));
        Draft { home: self.home.clone(), origin, view: self.view(), files }
    }

    /// Commits a draft's files and a checkpoint as one snapshot, which is durable on return.
    ///
    /// After an error the commit may have landed all the same: the checkpoint of the reopened table tells.
    pub async fn append(&self, draft: &Draft, files: Vec<NewFile>, terms: Terms<'_>) -> Result<()> {
        let files = self.flatten(draft, self.house(draft, files).await?).await?;
        let view = self.view();
        let changelog = match view.options.changelog {
            Changelog::None => vec![],
            _ => changelog(draft, &view, &files).await?,
        };
        let buckets = by_bucket(&self.as_live(&files).await?);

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
            let mut change =
                Change { draft: Some(draft.clone()), changelog: changelog.clone(), ..Change::new(Kind::Append, &view) };
            let stored = view.state.buckets();
            let existing = |bucket: &Bucket| stored.get(bucket).map_or(&[][..], Vec::as_slice);
            let placed =
                buckets.iter().map(|(bucket, new)| levels::for_append(&view, existing(bucket), new).ok_or(bucket));
            match placed.collect::<Result<Vec<_>, _>>() {
                Ok(placed) => change.added = placed.concat(),
                Err(crowded) => {
                    drop(turn);
                    self.make_room(crowded).await?;
                    turn = self.turn().await;
                    continue;
                }
            }
            if !files.is_empty() {
                draft.check_unswept(&view)?;
                draft.check_unovertaken(&view)?;
                change.hashes = view.state.assigner.save(&view).await?;
            }
            for new in files.iter().filter(|_| view.options.vectors) {
                change.hidden.add(new.file.name(), new.tombstones.clone());
                change.hidden.add_keys_of(self.store(), &new.file, None, existing(&new.file.bucket)).await?;
            }
            change.notes.checkpoint = Some(terms.checkpoint.to_owned());
            if turn.commit(&view, change).await? {
                return Ok(());
            }
        }
    }

    /// New files as they will be in a snapshot, but for their levels.
    pub(crate) async fn as_live(&self, new: &[NewFile]) -> Result<Vec<LiveFile>> {
        let mut live = Vec::new();
        for NewFile { file, .. } in new {
            live.push(LiveFile {
                data: file.clone(),
                schema: self.loader.schema(file.meta.schema_id).await?,
                vector: None,
            });
        }
        Ok(live)
    }

    /// In a partitioned table, replaces deletes of unknown partition by tombstones wherever a row has to go.
    async fn house(&self, draft: &Draft, files: Vec<NewFile>) -> Result<Vec<NewFile>> {
        let view = self.view();
        if files.is_empty() || view.schema.partition_keys().is_empty() {
            return Ok(files);
        }
        let tombstones = evictions(draft, &view, &files).await?;
        let (homeless, housed): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|new| new.file.bucket.number == HOMELESS);
        self.store().delete(homeless.iter().map(|new| new.file.path()).collect::<Vec<_>>()).await?;
        Ok([tombstones, housed].concat())
    }

    /// Merges a draft's own files while they lie too deep. Keys that arrive out of text order do that.
    pub async fn flatten(&self, draft: &Draft, mut files: Vec<NewFile>) -> Result<Vec<NewFile>> {
        for mut stacked in by_bucket(&self.as_live(&files).await?).into_values() {
            while let mut chains = chains(&stacked)
                && chains.len() > MERGE_WAYS
            {
                chains.sort_by_cached_key(|chain| chain.iter().map(LiveFile::bytes).sum::<u64>());
                let untouched = chains.split_off(MERGE_WAYS.min(chains.len() - MERGE_WAYS + 1));
                let (inputs, _memory) = (chains.concat(), self.home.urgent_merge.acquire().await);
                let merged = self.merge(draft, &self.view(), &inputs, true).await?;
                stacked = [untouched.concat(), self.as_live(&merged).await?].concat();
                files.retain(|file| inputs.iter().all(|input| input.name() != file.file.name()));
                files.extend(merged);
                // Files that were handed over have to stay, in case this commit is tried again. The sweep finds them.
                self.store()
                    .delete(
                        inputs
                            .iter()
                            .map(|input| input.data.path())
                            .filter(|path| draft.files.has(path))
                            .collect::<Vec<_>>(),
                    )
                    .await?;
            }
        }
        Ok(files)
    }

    /// Compaction has fallen behind, so the writer does some itself, or waits for the one that is running.
    async fn make_room(&self, bucket: &Bucket) -> Result<()> {
        let _memory = self.home.urgent_merge.acquire().await;
        match self.level_merge(bucket) {
            Some(compaction) => self.compact(compaction).await,
            None => {
                tokio::time::sleep(Duration::from_millis(100)).await;
                Ok(())
            }
        }
    }
}
