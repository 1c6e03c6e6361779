//! Compares tables with their live collections, and writes what differs.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use docweir_paimon::{Marks, Table, Terms, View};
use serde::Serialize;

use crate::columns::{Converter, key_kind};
use crate::key::{KeyKind, KeySet, SortedKeys};
use crate::source::{Changes, Collection, LogRequest, LogTime, Topology};
use crate::transfer::{Sink, Transfer, WAVE_MAX, WaveEnd, plan_pass};
use crate::{Checkpoint, Error, Job, Namespace, Result};

/// How many differences a report names. All are counted.
const NAMED_MAX: usize = 100;
/// Small, so that a repair fits between two commits of a running sync.
const REPAIR_KEYS: usize = 20_000;
const UNMATCHED_KEYS: usize = 100_000;
const ATTEMPTS_MAX: u32 = 20;

/// How a row differs from its document.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Difference {
    /// The table lacks the document.
    Missing { key: String },
    /// The table has a row without a document.
    Extra { key: String },
    /// The table has the key more than once.
    Repeated { key: String },
    /// These top-level fields differ.
    Fields { key: String, fields: Vec<String> },
}

impl Difference {
    fn key(&self) -> &str {
        let (Self::Missing { key } | Self::Extra { key } | Self::Repeated { key } | Self::Fields { key, .. }) = self;
        key
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.key().escape_debug().to_string().replace("\\\"", "\"");
        match self {
            Self::Missing { .. } => write!(formatter, "{key}: missing from the table"),
            Self::Extra { .. } => write!(formatter, "{key}: in the table, but not in MongoDB"),
            Self::Repeated { .. } => write!(formatter, "{key}: in the table more than once"),
            Self::Fields { fields, .. } => write!(formatter, "{key}: differs in {fields:?}"),
        }
    }
}

/// The result of comparing one table.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// The documents read.
    pub documents: u64,
    /// The keys that differ.
    pub differences: u64,
    /// The first hundred of them.
    pub named: Vec<Difference>,
    /// Keys that differ but changed after the table's position, which the sync has yet to apply.
    pub excused: u64,
    /// The rows that a repair wrote.
    pub repaired: Option<u64>,
}

/// A table's report, or why it could not be compared.
pub type Verdict = Result<Report>;

/// One table's comparison, against one snapshot of it.
struct Inspection<'a> {
    job: &'a Job,
    table: Arc<Table>,
    view: View,
    checkpoint: Checkpoint,
    kind: KeyKind,
}

impl Job {
    /// Compares each chosen table with its collection. With `repair`, also makes it equal.
    pub async fn verify(&self, repair: bool) -> Result<Vec<(Namespace, Verdict)>> {
        if repair {
            self.warehouse.store().probe().await?;
        }
        let mut verdicts = Vec::new();
        for (name, collection) in self.discover().await? {
            let verdict = async { Inspection::open(self, collection).await?.run(repair).await };
            verdicts.push((name, verdict.await));
        }
        self.progress.set(0, 0);
        Ok(verdicts)
    }
}

/// Waits before another attempt, or returns the error if none can help.
async fn endure(error: Error, attempts: &mut u32) -> Result<()> {
    *attempts += 1;
    if *attempts >= ATTEMPTS_MAX || !matches!(error, Error::Unavailable(_) | Error::Conflict(_)) {
        return Err(error);
    }
    tracing::debug!("{error}");
    tokio::time::sleep(Duration::from_millis(50) * *attempts).await;
    Ok(())
}

impl<'a> Inspection<'a> {
    async fn open(job: &'a Job, collection: Collection) -> Result<Self> {
        let refusal = |text: &str| Error::Refused(text.to_owned());
        let unsynced = || refusal("it has no table yet; run docweir sync first");
        let table = Table::open(&job.warehouse, &collection.name.table()).await?.ok_or_else(unsynced)?;
        let view = table.view();
        let checkpoint = Checkpoint::of(view.state())?.ok_or_else(unsynced)?;
        if checkpoint.pass.as_ref().is_some_and(|pass| !pass.reconciles) {
            return Err(refusal("its first copy is not finished; let docweir sync finish it"));
        }
        if checkpoint.source != collection {
            return Err(refusal(
                "the table was copied from another collection of this name; check the connection string, or let \
                 docweir sync reconcile it",
            ));
        }
        let kind = key_kind(view.schema());
        let kind = kind.unwrap_or(KeyKind::ObjectId);
        Ok(Self { job, table: Arc::new(table), view, checkpoint, kind })
    }

    async fn run(&self, repair: bool) -> Verdict {
        let mut report = Report::default();
        let converter = Arc::new(Converter::reading(self.view.clone()));
        converter.key_kind(|| self.kind).await?;
        let suspects = self.suspects(&converter, &mut report).await?;
        if suspects.is_empty() {
            report.repaired = repair.then_some(0);
            return Ok(report);
        }
        let mut excuses = Excuses::new(self.changed_since_position().await?.sorted()?);
        let (mut suspects, mut wrong, mut first) = (suspects.sorted()?, self.key_set(), self.key_set());
        while let Some(keys) = suspects.take(UNMATCHED_KEYS)? {
            for key in keys.texts.iter().flatten() {
                if excuses.cover(key)? {
                    report.excused += 1;
                    continue;
                }
                report.differences += 1;
                wrong.add_text(key)?;
                if report.differences <= NAMED_MAX as u64 {
                    first.add_text(key)?;
                }
            }
        }
        let named = Arc::new(Mutex::new(Vec::new()));
        let collected = named.clone();
        let name = move |difference| {
            collected.lock().unwrap().push(difference);
            Ok(())
        };
        self.transfer(&converter, Sink::Report(Arc::new(name), self.view.clone(), Arc::default()))
            .await?
            .fetch(first)
            .await?;
        report.named = std::mem::take(&mut named.lock().unwrap());
        if repair {
            report.repaired = Some(self.repair(wrong.sorted()?).await?);
        }
        Ok(report)
    }

    fn key_set(&self) -> KeySet {
        KeySet::new(Some(self.kind), self.job.budget.key_bytes / 2)
    }

    /// A transfer as of now, but never from before the table's last known position.
    async fn transfer(&self, converter: &Arc<Converter>, sink: Sink) -> Result<Transfer> {
        let at = match self.job.source.topology() {
            Topology::Standalone => None,
            _ => Some(self.job.source.latest(std::slice::from_ref(&self.checkpoint.source.name)).await?),
        };
        Ok(Transfer {
            job: self.job.clone(),
            collection: self.checkpoint.source.clone(),
            at,
            converter: converter.clone(),
            sink,
        })
    }

    /// The keys whose rows are not what the collection holds while it is read.
    async fn suspects(&self, converter: &Arc<Converter>, report: &mut Report) -> Result<KeySet> {
        let (suspects, marks) = (Arc::new(Mutex::new(self.key_set())), Arc::new(Marks::default()));
        let collected = suspects.clone();
        let collect = move |difference: Difference| collected.lock().unwrap().add_text(difference.key());
        let sink = Sink::Report(Arc::new(collect), self.view.clone(), marks.clone());
        let survey = self.job.source.survey(&self.checkpoint.source.name).await?;
        let (mut pass, mut attempts) = (plan_pass(&survey, self.job.budget.lane_count, true), 0);
        self.job.progress.set(0, survey.documents);
        while !pass.ranges.is_empty() {
            let failure = match self.transfer(converter, sink.clone()).await {
                Ok(transfer) => transfer.wave(&mut pass, &WaveEnd::after(WAVE_MAX)).await?.1,
                Err(error) => Some(error),
            };
            match failure {
                Some(error) => endure(error, &mut attempts).await?,
                None if self.job.stop.is_cancelled() => return Err(Error::Refused("stopped before the end".into())),
                None => attempts = 0,
            }
        }
        report.documents = pass.documents_read;
        let mut suspects = std::mem::replace(&mut *suspects.lock().unwrap(), self.key_set());
        let mut after = None;
        while let mut unmatched = self.view.unmarked_keys(&marks, after.as_deref(), UNMATCHED_KEYS).await?
            && !unmatched.is_empty()
        {
            unmatched.iter().try_for_each(|key| suspects.add_text(key))?;
            after = unmatched.pop();
        }
        Ok(suspects)
    }

    /// The keys that the sync will still apply. None if the log cannot bring them to it.
    async fn changed_since_position(&self) -> Result<KeySet> {
        let (source, names) = (&self.job.source, std::slice::from_ref(&self.checkpoint.source.name));
        let position = self.checkpoint.position.filter(|_| source.topology() != Topology::Standalone);
        let (Some(mut after), mut changed) = (position, self.key_set()) else { return Ok(self.key_set()) };
        let until: LogTime = source.latest(names).await?;
        while after < until {
            let mut changes = Changes::new(self.job.budget.key_bytes / 2);
            changes.watch(&names[0], after, Some(self.kind));
            after = match source.read_log(LogRequest { names, positions: &[after], until }, &mut changes).await {
                Err(error) if error.breaks_history() => return Ok(self.key_set()),
                end => end?,
            };
            let mut keys = changes.take(&names[0]).keys.sorted()?;
            while let Some(keys) = keys.take(UNMATCHED_KEYS)? {
                keys.ids().try_for_each(|id| changed.add(id))?;
            }
        }
        Ok(changed)
    }

    async fn repair(&self, mut wrong: SortedKeys) -> Result<u64> {
        let (converter, mut written) = (Arc::new(Converter::writing(self.table.clone())), 0);
        while let Some(keys) = wrong.take(REPAIR_KEYS)? {
            let mut attempts = 0;
            written += loop {
                let mut chunk = self.key_set();
                keys.texts.iter().flatten().try_for_each(|key| chunk.add_text(key))?;
                match self.repair_chunk(&converter, chunk).await {
                    Ok(rows) => break rows,
                    Err(error) => endure(error, &mut attempts).await?,
                }
            };
        }
        Ok(written)
    }

    /// Lands only if the sync has committed nothing since the read, so it never overwrites a newer row.
    async fn repair_chunk(&self, converter: &Arc<Converter>, keys: KeySet) -> Result<u64> {
        self.table.reopen().await?;
        let (view, draft) = (self.table.view(), self.table.draft());
        let mut next =
            Checkpoint::of(view.state())?.filter(|now| now.source == self.checkpoint.source).ok_or(Error::Replaced)?;
        let transfer = self.transfer(converter, Sink::Mend(draft.clone(), view.clone(), Arc::default())).await?;
        let moved = transfer.fetch(keys).await?;
        let rows = moved.rows_written();
        if rows > 0 {
            next.tally.add(moved.tally);
            next.read_until = next.read_until.max(transfer.at).max(moved.read_later);
            next.settle(next.exact);
            let terms = Terms { claim: None, expected: view.state().checkpoint(), checkpoint: &next.encode() };
            self.table.append(&draft, moved.files, terms).await?;
        }
        Ok(rows)
    }
}

/// Walks the changed keys alongside the suspects, both in rising order.
struct Excuses {
    rest: SortedKeys,
    ahead: std::vec::IntoIter<String>,
}

impl Excuses {
    fn new(rest: SortedKeys) -> Self {
        Self { rest, ahead: Vec::new().into_iter() }
    }

    fn cover(&mut self, key: &str) -> Result<bool> {
        loop {
            match self.ahead.as_slice().first() {
                Some(next) if next.as_str() < key => _ = self.ahead.next(),
                Some(next) => return Ok(next == key),
                None => match self.rest.take(UNMATCHED_KEYS)? {
                    Some(keys) => {
                        self.ahead = keys.texts.iter().flatten().map(str::to_owned).collect::<Vec<_>>().into_iter()
                    }
                    None => return Ok(false),
                },
            }
        }
    }
}
