//! The sync loop. Each round applies a batch of changes to every table, and then lets the copies take their turn.

mod cohort;
mod follower;
pub(crate) mod identity;
pub(crate) mod opening;
mod owner;
mod pass;
mod retry;
mod slot;
mod steering;
mod upkeep;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use docweir_paimon::{Claim, TableName};
use futures::{StreamExt, stream};
use tokio::time::Instant;

use crate::action::Start;
use crate::discover::TABLES_AT_ONCE;
use crate::source::{Changes, LogRequest, LogTime, Tip};
use crate::transfer::{WAVE_MAX, WaveEnd};
use crate::{Error, Job, Phase, Result};
use follower::Follower;
use owner::Owner;
use retry::Retry;
use slot::Slot;

/// Listing collections is cheap, but not free on a cluster that has thousands.
const LIST_EVERY: Duration = Duration::from_secs(1);
const ENTRIES_WAIT: Duration = Duration::from_secs(2);
/// How soon `--once` looks again for writes to become durable.
const ONCE_POLL: Duration = Duration::from_millis(10);

struct Loop {
    job: Job,
    claim: Claim,
    slots: BTreeMap<TableName, Slot>,
    /// With `--once`, the position that every table has to reach.
    goal: Option<LogTime>,
    incarnations: HashSet<String>,
    listed_at: Instant,
    window_checked_at: Instant,
}

impl Job {
    /// Copies the chosen collections and keeps their tables equal, until stopped or, with `once`, caught up.
    pub async fn sync(&self) -> Result<()> {
        if !self.has_log() && !self.settings.once {
            return Err(Error::no_log());
        }
        let (mut synced, ()) =
            futures::try_join!(self.synced_tables(), async { Ok(self.warehouse.store().probe().await?) })?;
        let mut feeds = self.discover(&synced).await?;
        if self.settings.standby {
            self.enter(Phase::StandingBy);
            if !owner::await_vacancy(self).await {
                return Ok(());
            }
            synced = self.synced_tables().await?;
            feeds = self.discover(&synced).await?;
        }
        let mut names: Vec<_> = feeds.values().flatten().map(|source| source.name.clone()).collect();
        names.sort();
        let has_goal = self.settings.once && self.has_log();
        let goal = if has_goal { Some(self.source.latest(&names).await?) } else { None };
        let owner = Owner::start(self, &synced).await?;
        let start = match self.settings.action.as_ref().map_or(Start::Copy, |rules| rules.start) {
            // A collection that came while the job was down has to be read whole.
            Start::Latest if synced.iter().any(|table| self.source_of(table).is_some()) => Start::Copy,
            start => start,
        };
        let mut slots: BTreeMap<_, _> =
            feeds.into_iter().map(|(name, sources)| (name, Slot::new(self, &sources, start))).collect();
        for table in synced {
            if let Some(slot) = slots.get_mut(table.name()) {
                slot.opened = Some(table);
            }
        }
        let mut sync = Loop {
            job: self.clone(),
            claim: owner.claim.clone(),
            slots,
            goal,
            incarnations: HashSet::new(),
            listed_at: Instant::now(),
            window_checked_at: Instant::now(),
        };
        self.enter(Phase::Running);
        let _probing = self.watch_log_start(names.first());
        let outcome = sync.run().await;
        self.enter(Phase::Starting);
        drop(sync);
        owner.leave().await;
        outcome
    }
}

/// Runs tables' steps side by side.
async fn each(steps: Vec<impl Future<Output = ()>>, at_once: usize) {
    stream::iter(steps).buffer_unordered(at_once).count().await;
}

impl Loop {
    async fn run(&mut self) -> Result<()> {
        let (job, mut retry) = (self.job.clone(), Retry::default());
        loop {
            let (started, stopping) = (Instant::now(), job.stop.is_cancelled());
            if stopping {
                self.slots.values_mut().for_each(|slot| slot.retry.hurry());
            }
            self.take_orders().await;
            let is_behind = match self.round().await {
                Ok(is_behind) => {
                    retry = Retry::default();
                    is_behind
                }
                Err(error) if stopping => return Err(error),
                Err(error) => {
                    retry.fail("MongoDB", error, job.settings.once);
                    retry.given_up().map_or(Ok(()), |error| Err(error.clone()))?;
                    false
                }
            };
            self.check_fences()?;
            self.report();
            let is_over = |slot: &Slot| {
                let has_arrived = |follower: &Follower| job.settings.once && follower.has_reached(self.goal);
                slot.retry.given_up().is_some()
                    || slot.follower.as_ref().is_some_and(has_arrived)
                    || (slot.is_unborn && job.settings.once)
            };
            let waits_for_change = !job.settings.once && (self.slots.is_empty() || job.monitor.is_some());
            if stopping || (self.slots.values().all(is_over) && !waits_for_change) {
                return self.finish(stopping).await;
            }
            if !is_behind {
                let regular = started + if job.settings.once { ONCE_POLL } else { job.settings.round_interval() };
                let retries = self.slots.values().filter_map(|slot| slot.retry.due_at());
                let wake = retry.due_at().unwrap_or(retries.fold(regular, Instant::min));
                job.stop.run_until_cancelled(tokio::time::timeout_at(wake, self.await_order())).await;
            }
        }
    }

    fn check_fences(&self) -> Result<()> {
        if self.slots.values().any(|slot| slot.fenced) { Err(Error::Fenced) } else { Ok(()) }
    }

    /// Says whether more work is waiting.
    async fn round(&mut self) -> Result<bool> {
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

    async fn commit_positions(&mut self, is_due: impl Fn(LogTime) -> bool) {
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

    async fn finish(&mut self, stopping: bool) -> Result<()> {
        self.commit_positions(|_| true).await;
        self.check_fences()?;
        if stopping {
            // An entry that is late catches up at the next start, so a stop waits only briefly.
            let followers = self.slots.values_mut().flat_map(|slot| &mut slot.follower);
            let settled = futures::future::join_all(followers.map(|follower| follower.upkeep.settle_entries()));
            _ = tokio::time::timeout(ENTRIES_WAIT, settled).await;
        }
        let mut problems = Vec::new();
        for (name, slot) in &mut self.slots {
            let mut problem = slot.retry.last_error().map(Error::to_string);
            if let (None, Some(follower), true) = (&problem, &mut slot.follower, self.job.settings.once) {
                problem = match follower.has_reached(self.goal) {
                    true if stopping => None,
                    true => follower.finish().await.err().map(|error| error.to_string()),
                    false => Some("stopped before it caught up; run the same command to go on".to_owned()),
                };
            }
            problems.extend(problem.map(|problem| format!("{name}: {problem}")));
        }
        match (problems.len(), self.slots.len()) {
            (0, _) => Ok(()),
            (_, 1) => Err(Error::Refused(problems.concat())),
            (failed, all) => {
                Err(Error::Refused(format!("{failed} of {all} tables are not in sync\n{}", problems.join("\n"))))
            }
        }
    }
}
