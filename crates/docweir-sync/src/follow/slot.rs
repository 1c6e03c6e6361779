//! A table's place in the loop: whether it is open, failing or paused, and when its turn comes.

use std::time::Duration;

use docweir_paimon::{Claim, Table, TableName};
use tokio::time::Instant;

use super::follower::Follower;
use super::opening;
use super::retry::Retry;
use crate::action::Start;
use crate::monitor::Report;
use crate::source::{Collection, LogTime};
use crate::{Checkpoint, Error, Job, LiveTable, Namespace, Order, PassStatus, Result, TableState};

const PAUSED: &str = "paused";

pub struct Slot {
    pub sources: Vec<Namespace>,
    start: Start,
    /// As it was opened at the start, until it is taken.
    pub opened: Option<Table>,
    /// Its position then, which is all that is known of a table that cannot be taken.
    opened_at: Option<LogTime>,
    /// Its collection has no document yet, and it gets no table until then.
    pub is_unborn: bool,
    pub follower: Option<Follower>,
    pub retry: Retry,
    /// A newer process has taken the table.
    pub fenced: bool,
    is_paused: bool,
    /// When it next takes changes.
    pub due_at: Instant,
    /// It has every change from before this second.
    complete_at: i64,
}

impl Slot {
    pub fn new(job: &Job, sources: &[Collection], start: Start) -> Self {
        Self {
            sources: sources.iter().map(|source| source.name.clone()).collect(),
            start,
            opened: None,
            opened_at: None,
            is_unborn: false,
            follower: None,
            retry: Retry::default(),
            fenced: false,
            is_paused: false,
            due_at: Instant::now(),
            complete_at: job.warehouse.now_ms() / 1000,
        }
    }

    pub async fn prepare(&mut self, job: &Job, name: &TableName, claim: &Claim) -> Result<()> {
        if self.follower.is_none() {
            let table = opening::open_or_create(job, name, &self.sources, self.opened.take()).await?;
            self.is_unborn = table.is_none();
            let Some(table) = table else {
                // Whatever it will hold is new.
                (self.start, self.retry) = (Start::Copy, Retry::default());
                return Ok(());
            };
            self.opened_at = Checkpoint::of(table.view().state())?.and_then(|checkpoint| checkpoint.position);
            self.complete_at = self.opened_at.map_or(self.complete_at, |position| position.seconds.into());
            // Only a process that can be told to resume keeps a pause.
            self.is_paused |= job.monitor.is_some() && table.notes::<bool>(PAUSED).await?.contains(&true);
            self.follower = Some(Follower::take(job, table, &self.sources, claim, self.start).await?);
        }
        match &mut self.follower {
            Some(follower) if !self.is_paused => follower.prepare().await,
            // A paused table still has to say that it is no longer exact.
            Some(follower) if !follower.is_prepared() => {
                follower.prepare().await.map(|()| self.retry = Retry::default())
            }
            _ => Ok(()),
        }
    }

    pub fn ready(&mut self) -> Option<&mut Follower> {
        self.follower.as_mut().filter(|follower| self.retry.is_due() && follower.is_prepared() && !self.is_paused)
    }

    pub fn note(&mut self, name: &TableName, outcome: Result<()>, once: bool) {
        let Err(error) = outcome else { return };
        self.fenced |= matches!(error, Error::Fenced);
        if let Some(follower) = &mut self.follower {
            follower.note_failure(&error);
        }
        self.retry.fail(&name.to_string(), error, once);
    }

    /// After a round that `began` at a time and at a second of the clock, when the log ended at `tip`.
    pub fn note_round(&mut self, job: &Job, tip: LogTime, began: (Instant, i64)) {
        match self.follower.as_ref().and_then(Follower::position) {
            Some(position) if position < tip => self.complete_at = self.complete_at.max(position.seconds.into()),
            None if !self.is_unborn => {}
            _ => {
                self.complete_at = began.1;
                let interval = job.shape(&self.sources[0]).commit_interval.unwrap_or(job.settings.commit_interval);
                let round = job.settings.round_interval();
                // Half a round early, so that it is due in the round that is nearest.
                if self.due_at <= began.0 {
                    self.due_at = began.0 + if interval == round { Duration::ZERO } else { interval - round / 2 };
                }
            }
        }
    }

    pub async fn obey(&mut self, name: &TableName, order: Order) -> Result<()> {
        tracing::info!("{name}: asked to {}", format!("{order:?}").to_lowercase());
        (self.is_paused, self.retry, self.due_at) = (order == Order::Pause, Retry::default(), Instant::now());
        let Some(follower) = &mut self.follower else { return Ok(()) };
        if order == Order::Recopy {
            follower.ask_for_reconcile();
        }
        Ok(follower.table.put_note(PAUSED, "table", &self.is_paused).await?)
    }

    pub fn report(&self, name: &TableName) -> Report {
        let problem = self.retry.last_error().map(Error::to_string);
        let mut report = Report {
            live: LiveTable { table: name.to_string(), problem, ..LiveTable::default() },
            complete_at: self.complete_at,
            stored_position: self.opened_at.map(|position| position.seconds),
            ..Report::default()
        };
        if let Some(follower) = &self.follower {
            let (view, checkpoint, live) = (follower.table.view(), &follower.checkpoint, &mut report.live);
            live.state = match &checkpoint.pass {
                Some(pass) if pass.reconciles => TableState::Reconciling,
                Some(_) => TableState::Copying,
                None if checkpoint.must_erase => TableState::Erasing,
                None => TableState::Following,
            };
            live.copy = follower.pass_progress().map(|(done, total)| PassStatus { done, total });
            (live.exact, live.rows, live.columns) =
                (checkpoint.exact, view.state().rows(), view.schema().columns.len());
            (live.misfits, live.catalog_problems) =
                (checkpoint.tally.misfits.values().sum(), follower.upkeep.catalog_problems());
            live.problem = live.problem.take().or(follower.upkeep.problem());
            (report.schema, report.stored_position) =
                (Some(view.schema().clone()), follower.stored_position().map(|position| position.seconds));
        }
        report.live.state = match self.retry.last_error() {
            _ if self.is_paused => TableState::Paused,
            Some(_) if self.retry.given_up().is_some() => TableState::Parked,
            Some(_) => TableState::Retrying,
            None => report.live.state,
        };
        report
    }
}
