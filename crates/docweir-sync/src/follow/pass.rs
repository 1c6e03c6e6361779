//! A table's first copy or reconcile: its beginning, its waves, and the search for rows without a document.

use std::sync::Arc;

use tokio::time::Instant;

use super::follower::Follower;
use super::identity::Cause;
use super::opening;
use crate::checkpoint::Pass;
use crate::columns::{key_kind, removals};
use crate::key::KeySet;
use crate::raw::Value;
use crate::source::{Collection, Documents, LogTime, Survey};
use crate::transfer::{Moved, Sink, WAVE_MAX, WaveEnd, next_member, plan_pass, split_long_ranges};
use crate::{Checkpoint, Result};

/// How many stored keys are looked up for one commit.
const SWEEP_KEYS: usize = 100_000;

impl Follower {
    /// The documents read and expected, while a pass is under way.
    pub fn pass_progress(&self) -> Option<(u64, u64)> {
        let pass = self.checkpoint.pass.as_ref()?;
        Some((pass.documents_read, pass.documents_estimated.max(pass.documents_read)))
    }

    pub(super) async fn begin_pass(&mut self, cause: Cause) -> Result<()> {
        let (source, name) = (self.job.source.clone(), self.table.name().clone());
        opening::refuse_merging(&self.job, &self.wanted)?;
        let mut next = self.checkpoint.clone();
        let stored_recipe = Checkpoint::of(self.table.view().state())?.and_then(|stored| stored.recipe);
        let has_new_masks = self.job.shape(&self.wanted[0]).masks.go_beyond(stored_recipe.as_deref());
        let has_held_rows =
            self.table.view().state().content_snapshot() > 1 || !self.table.view().state().files().is_empty();
        let must_erase = next.must_erase || (has_new_masks && has_held_rows);
        if cause != Cause::OtherEngine {
            let reign = source.reign().await?;
            let tip = self.job.log_tip().await?.map(|tip| tip.time);
            let position = match cause {
                Cause::SkippedTo(time) => Some(time),
                Cause::Replaced(time) => tip.max(Some(time)),
                _ => tip,
            };
            // The time is taken before the names are looked up, so a later replacement shows in the log.
            let (sources, some_are_gone) = self.existing_sources().await?;
            next = Checkpoint {
                position,
                reign,
                tally: next.tally,
                removals: removals(self.table.view().schema()),
                ..Checkpoint::new(sources, self.job.recipe(&self.wanted[0]))
            };
            if some_are_gone && tip.is_some() {
                // An absence is known of the look-up's time, and it may still have been there at the position.
                next.read_until = Some(source.latest(&next.source_names()).await?);
            }
        }
        for source in next.sources() {
            self.job.share_masks(&name, source).await?;
        }
        let _lane = self.job.budget.lane().await;
        let survey =
            if next.source.uuid.is_some() { self.job.survey(&next.source.name).await? } else { Survey::default() };
        if !survey.ids.is_empty() {
            let ids = survey.ids.iter().filter_map(|id| Value::decode(id));
            self.converter.key_kind(|| self.job.settings.key_style().usual(ids)).await?;
        }
        next.foreign_snapshot = self.table.view().state().foreign_snapshot();
        (next.skipped_copy, next.must_erase) = (false, must_erase);
        self.upkeep.forget_erasure();
        if let Cause::SkippedTo(time) = cause {
            tracing::info!("{name}: taking only the changes after {time}, because {}", cause.describe());
            next.skipped_copy = true;
            return self.commit(&self.table.draft(), Moved::default(), next).await;
        }
        self.converter.prepare(&survey.sample.iter().flat_map(Documents::iter).collect::<Vec<_>>()).await?;
        let view = self.table.view();
        let reconciles = !view.state().files().is_empty();
        let mut pass = plan_pass(&survey, self.job.budget.lane_count, reconciles);
        self.avoid_costly_scan(&mut pass);
        if reconciles {
            tracing::warn!("{name}: reconciling, because {}", cause.describe());
        } else {
            let order = if pass.scan.is_some() { ", in natural order" } else { "" };
            tracing::info!("{name}: copying about {} documents{order}", survey.documents);
        }
        if let Some(reason) = cause.tag().filter(|_| reconciles) {
            tracing::warn!("{name}: the table's previous state is kept as the tag {}", self.table.tag(reason).await?);
        }
        next.pass = Some(pass);
        self.marks = Arc::default();
        self.commit(&self.table.draft(), Moved::default(), next).await
    }

    /// A partitioned table looks up the keys of each new file, and each file of a scan would span the whole table.
    fn avoid_costly_scan(&self, pass: &mut Pass) {
        if !self.table.view().schema().partition_keys().is_empty() {
            pass.scan = None;
        }
    }

    /// The wanted collections that exist, or else the first, and whether any does not.
    async fn existing_sources(&self) -> Result<(Vec<Collection>, bool)> {
        let mut existing = Vec::new();
        for name in &self.wanted {
            existing.extend(Some(self.job.source.collection(name).await?).filter(|found| found.uuid.is_some()));
        }
        let some_are_gone = existing.len() < self.wanted.len();
        if existing.is_empty() {
            existing.push(Collection { name: self.wanted[0].clone(), uuid: None });
        }
        Ok((existing, some_are_gone))
    }

    /// Reads on as of the table's position until `end`, and commits that.
    pub async fn advance_pass(&mut self, end: &Arc<WaveEnd>) -> Result<()> {
        while !end.has_come(&self.job)
            && let Some(mut pass) = self.checkpoint.pass.clone()
        {
            let draft = self.table.draft();
            let sink = match pass.reconciles {
                true => Sink::Mend(draft.clone(), self.table.view(), self.marks.clone()),
                false => Sink::Write(draft.clone()),
            };
            let transfer = self.transfer(self.position(), sink);
            let (moved, failure, is_done) = if pass.ranges.is_empty() {
                let (keys, is_last) = self.next_unmatched(&mut pass).await?;
                end.note_progress();
                (transfer.fetch(keys).await?, None, is_last)
            } else {
                let lanes = pass.ranges.len().min(self.job.budget.lane_count) as u64;
                let (moved, mut failure) = transfer.wave(&mut pass, end).await?;
                if failure.is_none() && moved.documents > 0 && !self.job.stop.is_cancelled() {
                    let name = &transfer.collections[pass.member].name;
                    failure = split_long_ranges(&self.job, name, &mut pass, moved.documents / lanes).await.err();
                }
                next_member(&self.job, &transfer.collections, &mut pass).await?;
                self.avoid_costly_scan(&mut pass);
                (moved, failure, pass.ranges.is_empty() && !pass.reconciles)
            };
            if !is_done && Some(&pass) == self.checkpoint.pass.as_ref() {
                return failure.map_or(Ok(()), Err);
            }
            let (read, written) = (pass.documents_read, moved.rows_written());
            let state = match (pass.reconciles, is_done) {
                (false, false) => format!("copied {read} of about {} documents", pass.documents_estimated),
                (false, true) => format!("copied {read} documents"),
                (true, false) => {
                    format!("compared {read} of about {} documents, and wrote {written} rows", pass.documents_estimated)
                }
                (true, true) => format!("reconciled, after removing {written} more rows"),
            };
            let next = Checkpoint { pass: (!is_done).then_some(pass), ..self.checkpoint.clone() };
            self.commit(&draft, moved, next).await?;
            tracing::info!("{}: {state}", self.table.name());
            failure.map_or(Ok(()), Err)?;
            if self.checkpoint.pass.is_some() && self.headroom_told_at.is_none_or(|at| at.elapsed() >= WAVE_MAX) {
                self.tell_headroom().await?;
            }
        }
        if self.checkpoint.pass.is_none() {
            self.marks = Arc::default();
        }
        Ok(())
    }

    /// Says how long the sync could be down before the oplog drops its position.
    async fn tell_headroom(&mut self) -> Result<()> {
        self.headroom_told_at = Some(Instant::now());
        let (Some(position), name) = (self.position(), &self.checkpoint.source.name) else { return Ok(()) };
        for (seconds, span) in [(86_400, "a day"), (3600, "an hour"), (300, "five minutes")] {
            let earlier = LogTime { seconds: position.seconds.saturating_sub(seconds), increment: 1 };
            if self.job.source.log_reaches(name, earlier).await? {
                tracing::info!("{name}: the oplog has dropped nothing from within {span} of the position");
                return Ok(());
            }
        }
        tracing::warn!(
            "{name}: the oplog holds under five minutes before the position; a longer stop costs a reconcile"
        );
        Ok(())
    }

    /// The next stored keys that no wave has met, and whether they are the last.
    ///
    /// Marks only save work: one that a restart or a compaction loses costs a look-up on the server.
    async fn next_unmatched(&self, pass: &mut Pass) -> Result<(KeySet, bool)> {
        let view = self.table.view();
        let texts = view.unmarked_keys(&self.marks, pass.swept_to.as_deref(), SWEEP_KEYS).await?;
        let kind = key_kind(view.schema()).or((!texts.is_empty()).then(|| self.job.settings.key_style().usual([])));
        let mut keys = KeySet::new(kind, self.job.budget.key_bytes);
        texts.iter().try_for_each(|text| keys.add_text(text))?;
        pass.swept_to = texts.last().cloned();
        Ok((keys, texts.len() < SWEEP_KEYS))
    }
}
