//! One table that this process owns: its checkpoint, and the commits that move it.

use std::sync::Arc;

use docweir_paimon::{Claim, Draft, Marks, Table, Terms};
use tokio::time::Instant;

use super::identity::{self, Cause};
use super::opening;
use super::upkeep::Upkeep;
use crate::action::Start;
use crate::columns::{Converter, key_kind};
use crate::key::KeySet;
use crate::source::{Changes, Collection, Dirty, LogTime, Topology};
use crate::transfer::{Moved, Sink, Transfer};
use crate::{Checkpoint, Error, Job, Namespace, Result};

/// What has to be settled before the table takes changes again.
#[derive(Default, PartialEq)]
struct Doubts {
    /// A commit may or may not have landed.
    table: bool,
    /// The name may stand for another collection.
    identity: bool,
    /// The cluster may have been restored.
    history: bool,
    /// A copy or a reconcile has to begin.
    restart: Option<Cause>,
}

pub struct Follower {
    pub(super) job: Job,
    pub(super) table: Arc<Table>,
    pub(super) converter: Arc<Converter>,
    claim: Claim,
    /// The collections that should feed the table, some of which may be gone.
    pub(super) wanted: Vec<Namespace>,
    /// Ahead of the stored one only by time in which the collection did not change.
    pub(super) checkpoint: Checkpoint,
    /// The stored checkpoint, as text and parsed.
    stored: Option<(String, Checkpoint)>,
    /// The rows that the running reconcile has found a document for.
    pub(super) marks: Arc<Marks>,
    doubts: Doubts,
    refreshed_at: Instant,
    pub(super) headroom_told_at: Option<Instant>,
    pub upkeep: Upkeep,
}

impl Follower {
    /// Takes the table.
    pub async fn take(job: &Job, table: Table, sources: &[Namespace], claim: &Claim, start: Start) -> Result<Self> {
        // Before the claim, so that a mistaken address does not even stop the rightful owner.
        let restart = opening::first_cause(job, &table, sources, start).await?;
        opening::adapt(job, &table, &sources[0]).await?;
        let table = Arc::new(table);
        let converter = Converter::writing(table.clone()).speaking(job.settings.dialect());
        converter.prepare(&[]).await?;
        let previous = table.view().state().claim();
        table.claim(claim).await?;

        table.hold_position().await?;
        if previous.epoch > 0 && previous != *claim {
            job.warehouse.remove_heartbeat(&previous.owner).await?;
        }

        let mut follower = Self {
            job: job.clone(),
            converter: Arc::new(converter),
            wanted: sources.to_vec(),
            upkeep: Upkeep::new(job.clone(), table.clone()),
            table,
            claim: claim.clone(),
            checkpoint: Checkpoint::new(
                vec![Collection { name: sources[0].clone(), uuid: None }],
                job.recipe(&sources[0]),
            ),
            stored: None,
            marks: Arc::default(),
            doubts: Doubts { history: true, restart, ..Doubts::default() },
            refreshed_at: Instant::now(),
            headroom_told_at: None,
        };
        follower.adopt_stored_checkpoint()?;
        Ok(follower)
    }

    pub fn sources(&self) -> Vec<Namespace> {
        self.checkpoint.source_names()
    }

    pub fn position(&self) -> Option<LogTime> {
        self.checkpoint.position
    }

    pub fn stored_position(&self) -> Option<LogTime> {
        self.stored.as_ref()?.1.position
    }

    /// The stored position, if the table has since passed it without a commit.
    pub fn outrun_position(&self) -> Option<LogTime> {
        self.stored_position().filter(|stored| Some(*stored) < self.position())
    }

    pub fn is_prepared(&self) -> bool {
        self.doubts == Doubts::default()
    }

    pub fn has_reached(&self, goal: Option<LogTime>) -> bool {
        self.is_prepared() && self.checkpoint.pass.is_none() && !self.was_disturbed() && self.position() >= goal
    }

    fn was_disturbed(&self) -> bool {
        self.table.view().state().foreign_snapshot() != self.checkpoint.foreign_snapshot
    }

    pub fn ask_for_reconcile(&mut self) {
        // It must not get a table past the check that it is of this collection.
        (self.doubts.identity, self.doubts.restart) = (true, self.doubts.restart.or(Some(Cause::Requested)));
    }

    /// Starts the upkeep that is due, and notes the end of an erasure.
    pub async fn tend(&mut self) -> Result<()> {
        let must_erase = self.checkpoint.must_erase && self.checkpoint.pass.is_none();
        if self.upkeep.tend(must_erase) { self.end_erasure().await } else { Ok(()) }
    }

    /// Returns when no upkeep is due.
    pub async fn finish(&mut self) -> Result<()> {
        self.upkeep.finish(self.checkpoint.must_erase).await?;
        if self.checkpoint.must_erase {
            self.end_erasure().await?;
        }
        self.upkeep.settle_entries().await
    }

    async fn end_erasure(&mut self) -> Result<()> {
        tracing::info!("{}: the values from before its masks are erased", self.table.name());
        self.commit(&self.table.draft(), Moved::default(), Checkpoint { must_erase: false, ..self.checkpoint.clone() })
            .await
    }

    pub fn doubt_history(&mut self) {
        self.doubts.history = true;
    }

    /// Compares the table's sources with the collections that feed it now.
    pub fn compare_identity(&mut self, listed: &[Collection]) {
        let uuid = |name: &Namespace| listed.iter().find(|each| each.name == *name).and_then(|each| each.uuid);
        self.doubts.identity |= self.checkpoint.sources().any(|source| uuid(&source.name) != source.uuid);
        for new in listed.iter().filter(|each| !self.checkpoint.follows(&each.name)) {
            self.doubts.restart.get_or_insert(Cause::Unread);
            if !self.wanted.contains(&new.name) {
                self.wanted.push(new.name.clone());
            }
        }
    }

    pub fn note_failure(&mut self, error: &Error) {
        self.doubts.table = true;
        // Marks made since the last commit stand for differences that were never written.
        self.marks = Arc::default();
        self.doubts.identity |= error.breaks_history() || matches!(error, Error::Replaced);
        match error {
            Error::HistoryLost => self.doubts.restart = Some(Cause::HistoryLost),
            Error::Forked(_) => self.doubts.restart = Some(Cause::Forked),
            _ => {}
        }
    }

    /// Settles every doubt, and notices what other processes did to the table.
    pub async fn prepare(&mut self) -> Result<()> {
        if self.doubts.table {
            self.table.reopen().await?;
            self.table.publish().await?;
        } else if self.refreshed_at.elapsed() >= self.job.settings.commit_interval / 2 {
            if self.table.refresh().await? {
                self.table.publish().await?;
            }
            self.refreshed_at = Instant::now();
        }
        self.adopt_stored_checkpoint()?;
        self.doubts.table = false;
        let source = &*self.job.source.clone();
        if self.doubts.identity && self.doubts.restart != Some(Cause::NewSource) {
            self.doubts.restart = identity::assess(source, &self.checkpoint).await?.cause()?.or(self.doubts.restart);
        }
        if self.doubts.history && self.doubts.restart.is_none() {
            let reign = source.reign().await?;
            self.doubts.restart = identity::check_history(source, &self.checkpoint, &reign).await?;
            if self.doubts.restart.is_none() && reign != self.checkpoint.reign {
                let next = Checkpoint { reign, ..self.checkpoint.clone() };
                self.commit(&self.table.draft(), Moved::default(), next).await?;
            }
        }

        // A reconcile that is under way finishes first, or a busy engine would keep it from ever ending.
        let disturbed = (self.was_disturbed() && self.checkpoint.pass.is_none()).then_some(Cause::OtherEngine);
        if let Some(cause) = self.doubts.restart.or(disturbed) {
            self.begin_pass(cause).await?;
        }
        self.doubts = Doubts::default();
        Ok(())
    }

    fn adopt_stored_checkpoint(&mut self) -> Result<()> {
        let view = self.table.view();
        if view.state().claim() > self.claim {
            return Err(Error::Fenced);
        }
        let text = view.state().checkpoint();
        if text != self.stored.as_ref().map(|(text, _)| text.as_str()) {
            self.stored = text.map(str::to_owned).zip(Checkpoint::of(view.state())?);
            match &self.stored {
                Some((_, stored)) => self.checkpoint = stored.clone(),
                None => self.doubts.restart = self.doubts.restart.or(Some(Cause::OtherEngine)),
            }
        }
        Ok(())
    }

    pub fn watch(&self, changes: &mut Changes) {
        if let Some(position) = self.position() {
            let keys =
                KeySet::new(key_kind(self.table.view().schema()), usize::MAX).styled(self.job.settings.key_style());
            changes.watch(&self.checkpoint.source_names(), position, keys);
        }
    }

    /// Makes the table what the collection was at `end`, given the keys that changed until then.
    pub async fn apply(&mut self, dirty: Dirty, end: LogTime) -> Result<()> {
        let has_appeared = self.checkpoint.source.uuid.is_none() && !dirty.keys.is_empty();
        if let Some(cause) = dirty.replaced.map(Cause::Replaced).or(has_appeared.then_some(Cause::Unread)) {
            self.doubts.restart = Some(cause);
            return self.prepare().await;
        }
        let mut next = self.checkpoint.clone();
        next.position = next.position.max(Some(end));
        next.last_change = dirty.last_change.or(next.last_change);
        let draft = self.table.draft();
        if dirty.keys.is_empty() {
            self.checkpoint = self.settled(next);
            let was_exact = self.stored.as_ref().is_some_and(|(_, stored)| stored.exact);
            return if self.checkpoint.exact == was_exact { Ok(()) } else { self.commit_position().await };
        }
        let moved = self.transfer(next.position, Sink::Write(draft.clone())).fetch(dirty.keys).await?;
        let count = moved.documents;
        self.commit(&draft, moved, next).await?;
        tracing::info!("{}: committed {count} changed keys, through {end}", self.table.name());
        Ok(())
    }

    pub async fn commit_position(&mut self) -> Result<()> {
        self.commit(&self.table.draft(), Moved::default(), self.checkpoint.clone()).await
    }

    pub(super) fn transfer(&self, at: Option<LogTime>, sink: Sink) -> Transfer {
        let (job, collections) = (self.job.clone(), self.checkpoint.sources().cloned().collect());
        Transfer { job, collections, at, converter: self.converter.clone(), sink }
    }

    fn settled(&self, mut next: Checkpoint) -> Checkpoint {
        let undisturbed = self.table.view().state().foreign_snapshot() == next.foreign_snapshot;
        next.settle(undisturbed && self.job.source.topology() == Topology::ReplicaSet);
        next
    }

    pub(super) async fn commit(&mut self, draft: &Draft, moved: Moved, mut next: Checkpoint) -> Result<()> {
        next.tally.add(moved.tally);
        next.read_until = next.read_until.max(moved.read_later);
        let next = self.settled(next);
        let (text, expected) = (next.encode(), self.stored.as_ref().map(|(text, _)| text.as_str()));
        self.table.append(draft, moved.files, Terms { claim: Some(&self.claim), expected, checkpoint: &text }).await?;
        self.stored = Some((text, next.clone()));
        self.checkpoint = next;
        self.upkeep.nudge_entries();
        Ok(())
    }
}
