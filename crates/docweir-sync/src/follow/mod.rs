//! The sync loop: how it starts, when it runs a round, and how it ends.

mod cohort;
mod follower;
pub(crate) mod identity;
pub(crate) mod opening;
mod owner;
mod pass;
mod retry;
mod round;
mod slot;
mod steering;
mod upkeep;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use docweir_paimon::{Claim, TableName};
use tokio::time::Instant;

use crate::action::Start;
use crate::source::LogTime;
use crate::{Error, Job, Phase, Result};
use follower::Follower;
use owner::Owner;
use retry::Retry;
use slot::Slot;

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
