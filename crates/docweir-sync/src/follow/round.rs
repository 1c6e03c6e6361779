//! One round of the loop: it applies a batch of changes to every table, and then lets the copies take their turn.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::follower::Follower;
use super::retry::Retry;
use super::slot::Slot;
use super::{Loop, cohort};
use crate::action::Start;
use crate::discover::TABLES_AT_ONCE;
use crate::source::{Changes, LogRequest, LogTime, Tip};
use crate::transfer::{WAVE_MAX, WaveEnd};
use crate::{Error, Result};

/// Listing collections is cheap, but not free on a cluster that has thousands.
const LIST_EVERY: Duration = Duration::from_secs(1);

/// Runs tables' steps side by side.
async fn each(steps: Vec<impl Future<Output = ()>>, at_once: usize) {
    stream::iter(steps).buffer_unordered(at_once).count().await;
}

impl Loop {
    /// Says whether more work is waiting.
    pub(super) async fn round(&mut self) -> Result<bool> {
        let began = (Instant::now(), self.job.warehouse.now_ms() / 1000);
        let tip = self.job.log_tip().await?;
        self.notice_source_changes(tip.clone()).await?;
        self.prepare().await;
        let mut is_behind = false;
        if let Some(tip) = tip {
            is_behind = self.apply_changes(tip.time, began.0).await;
            self.slots.values_mut().for_each(|slot| slot.note_round(&self.job, tip.time, began));
            self.commit_idle_positions(tip.time).await?;
        }
        self.report();
        if !self.job.stop.is_cancelled() {
            is_behind |= self.advance_passes().await;
        }
        for (name, slot) in &mut self.slots {
            if let Some(follower) = slot.ready() {
                let outcome = follower.tend().await;
                slot.retry = Retry::default();
                slot.note(name, outcome, self.job.settings.once);
            }
        }
        Ok(is_behind)
    }

    async fn notice_source_changes(&mut self, tip: Option<Tip>) -> Result<()> {
        if tip.is_some_and(|tip| self.incarnations.insert(tip.incarnation)) {
            self.slots.values_mut().flat_map(|slot| &mut slot.follower).for_each(Follower::doubt_history);
        }
        if self.job.settings.once || self.listed_at.elapsed() < LIST_EVERY {
            return Ok(());
        }
        let listing = self.job.source.list(&self.job.settings.selection).await?;
        self.listed_at = Instant::now();
        let feeds = self.job.feeds(listing.collections);
        for (name, slot) in &mut self.slots {
            match (&mut slot.follower, feeds.get(name)) {
                (Some(follower), listed) => follower.compare_identity(listed.map_or(&[], Vec::as_slice)),
                (None, Some(listed)) => slot.sources = listed.iter().map(|source| source.name.clone()).collect(),
                (None, None) => {}
            }
        }
        for (name, sources) in feeds {
            self.slots.entry(name).or_insert_with(|| Slot::new(&self.job, &sources, Start::Copy));
        }
        Ok(())
    }

    /// Brings each table to where it can take changes. A process that has lost its tables takes no new ones.
    async fn prepare(&mut self) {
        for opens in [false, true] {
            let (job, claim) = (&self.job, &self.claim);
            let due = self.slots.iter_mut().filter(|(_, slot)| slot.retry.is_due() && slot.follower.is_none() == opens);
            let steps = due.map(|(name, slot)| async move {
                let outcome = slot.prepare(job, name, claim).await;
                slot.note(name, outcome, job.settings.once);
            });
            each(steps.collect(), TABLES_AT_ONCE).await;
            if self.check_fences().is_err() {
                break;
            }
        }
    }

    /// Reads one batch for each cohort of tables. Says whether any batch filled before the tip.
    async fn apply_changes(&mut self, tip: LogTime, now: Instant) -> bool {
        let is_last = self.job.settings.once || self.job.stop.is_cancelled();
        // A copy reads as of its table's position, which therefore has to stay recent.
        let is_due = |slot: &&mut Slot| {
            is_last || slot.due_at <= now || slot.follower.as_ref().is_some_and(|each| each.pass_progress().is_some())
        };
        let ready = self.slots.values_mut().filter(is_due).filter_map(Slot::ready);
        let behind =
            ready.filter_map(|follower| Some((follower.sources(), follower.position().filter(|at| *at < tip)?)));
        let behind = behind.flat_map(|(names, position)| names.into_iter().map(move |name| (name, position))).collect();
        let mut is_behind = false;
        for cohort in cohort::divide(behind, self.job.source.reads_across_databases()) {
            let mut changes = Changes::new(self.job.budget.key_bytes);
            let first_source = |slot: &Slot| {
                Some(slot.follower.as_ref()?.checkpoint.source.name.clone()).filter(|name| cohort.has(name))
            };
            let mut members: Vec<_> =
                self.slots.iter_mut().filter_map(|(name, slot)| Some((name, first_source(slot)?, slot))).collect();
            for follower in members.iter().flat_map(|(_, _, slot)| &slot.follower) {
                follower.watch(&mut changes);
            }
            let request = LogRequest { names: &cohort.names, positions: &cohort.positions, until: tip };
            let (read, once) = (self.job.source.read_log(request, &mut changes).await, self.job.settings.once);
            is_behind |= read.as_ref().map_or_else(Error::breaks_history, |end| *end < tip);
            let steps = members.drain(..).map(|(name, source, slot)| {
                let (dirty, read, oldest) = (changes.take(&source), read.clone(), cohort.positions[0]);
                async move {
                    let Some(follower) = &mut slot.follower else { return };
                    let outcome = match read {
                        Ok(end) => follower.apply(dirty, end).await,
                        // The others' positions may be sound, and are tried in the next round.
                        Err(Error::HistoryLost) if follower.position() != Some(oldest) => Ok(()),
                        Err(Error::Forked(missing)) if follower.position() != Some(missing) => Ok(()),
                        Err(error) => Err(error),
                    };
                    slot.note(name, outcome, once);
                }
            });
            each(steps.collect(), TABLES_AT_ONCE).await;
        }
        is_behind
    }

    /// An idle table stores its position when that is old, or when the oplog is about to drop it.
    async fn commit_idle_positions(&mut self, tip: LogTime) -> Result<()> {
        let ready = self.slots.values_mut().filter_map(Slot::ready);
        let stored = ready.filter_map(|follower| Some((follower.outrun_position()?, &follower.checkpoint.source.name)));
        let mut is_pressed = false;
        if let Some((oldest, name)) = stored.min()
            && self.window_checked_at.elapsed() >= self.job.settings.commit_interval * 3
        {
            self.window_checked_at = Instant::now();
            is_pressed = !self.job.source.log_reaches(name, cohort::window_needed(oldest, tip)).await?;
        }
        self.commit_positions(|stored| is_pressed || cohort::is_stale(stored, tip)).await;
        Ok(())
    }

    pub(super) async fn commit_positions(&mut self, is_due: impl Fn(LogTime) -> bool) {
        let (once, mut steps) = (self.job.settings.once, Vec::new());
        for (name, slot) in &mut self.slots {
            if slot.ready().and_then(|follower| follower.outrun_position()).is_some_and(&is_due) {
                steps.push(async move {
                    let Some(follower) = &mut slot.follower else { return };
                    let outcome = follower.commit_position().await;
                    slot.note(name, outcome, once);
                });
            }
        }
        each(steps, TABLES_AT_ONCE).await;
    }

    /// Gives the copies and reconciles one wave. Says whether any has more to do.
    async fn advance_passes(&mut self) -> bool {
        let (settings, lanes) = (&self.job.settings, self.job.budget.lane_count);
        let progress = |slot: &Slot| slot.follower.as_ref()?.pass_progress();
        let (done, total) = self.slots.values().filter_map(progress).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
        self.job.progress.set(done, total);
        // Tables that only follow must not wait longer for their turn than they would anyway.
        let others_wait = !settings.once && self.slots.values().any(|slot| progress(slot).is_none());
        let end = WaveEnd::after(WAVE_MAX.min(settings.round_interval() * if others_wait { 1 } else { 6 }));
        let mut passing: Vec<_> = self.slots.iter_mut().filter(|(_, slot)| progress(slot).is_some()).collect();
        passing.sort_by_key(|(_, slot)| progress(slot).map(|(done, total)| total.saturating_sub(done)));
        let steps = passing.into_iter().map(|(name, slot)| {
            let end = &end;
            async move {
                let Some(follower) = slot.ready() else { return };
                let outcome = follower.advance_pass(end).await;
                slot.note(name, outcome, settings.once);
            }
        });
        each(steps.collect(), lanes).await;
        if self.slots.values().all(|slot| progress(slot).is_none()) {
            self.job.progress.set(0, 0);
        }
        self.slots.values_mut().any(|slot| slot.ready().is_some_and(|follower| follower.pass_progress().is_some()))
    }
}
