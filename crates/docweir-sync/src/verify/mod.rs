//! Compares tables with their live collections.

mod excuses;
mod repair;
mod report;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use docweir_paimon::{Marks, Table, TableName, View};
use futures::TryStreamExt;

use crate::columns::{Converter, key_kind};
use crate::key::{KeyKind, KeySet};
use crate::raw;
use crate::source::{Collection, Documents, Query, Topology};
use crate::transfer::{Sink, Transfer, WAVE_MAX, WaveEnd, next_member, plan_pass};
use crate::{Checkpoint, Error, Job, Namespace, Result};
use excuses::Excuses;
pub use report::{Difference, Report, Verdict};

/// How many differences a report names. All are counted.
const NAMED_MAX: usize = 100;
const KEYS_AT_ONCE: usize = 100_000;
const ATTEMPTS_MAX: u32 = 20;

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
        for (table, sources) in self.discover(&self.synced_tables().await?).await? {
            let verdict = async { Inspection::open(self, &table, &sources).await?.run(repair).await };
            verdicts.push((sources[0].name.clone(), verdict.await));
        }
        self.progress.set(0, 0);
        Ok(verdicts)
    }
}

/// Waits before another attempt, or returns the error if none can help.
pub(crate) async fn endure(error: Error, attempts: &mut u32) -> Result<()> {
    *attempts += 1;
    if *attempts >= ATTEMPTS_MAX || !matches!(error, Error::Unavailable(_) | Error::Conflict(_)) {
        return Err(error);
    }
    tracing::debug!("{error}");
    tokio::time::sleep(Duration::from_millis(50) * *attempts).await;
    Ok(())
}

impl<'a> Inspection<'a> {
    async fn open(job: &'a Job, name: &TableName, sources: &[Collection]) -> Result<Self> {
        let refusal = |text: &str| Error::Refused(text.to_owned());
        let unsynced = || refusal("it has no table yet; run docweir sync first");
        let table = Table::open(&job.warehouse, name).await?.ok_or_else(unsynced)?;
        let view = table.view();
        let checkpoint = Checkpoint::of(view.state())?.ok_or_else(unsynced)?;
        if checkpoint.pass.as_ref().is_some_and(|pass| !pass.reconciles) {
            return Err(refusal("its first copy is not finished; let docweir sync finish it"));
        }
        job.shape(&sources[0].name).masks.must_cover(view.schema())?;
        if checkpoint.recipe != job.recipe(&sources[0].name) {
            return Err(refusal(
                "its columns were written with other settings, or by a Java-style command; pass the --config that the sync has",
            ));
        }
        if checkpoint.sources().count() != sources.len() || !checkpoint.sources().all(|source| sources.contains(source))
        {
            return Err(refusal(
                "the table was copied from another collection of this name; check the connection string, or let \
                 docweir sync reconcile it",
            ));
        }
        let kind = match key_kind(view.schema()) {
            Some(kind) => kind,
            // A repair would store it for good.
            None => {
                let first: Vec<_> = job.read(&checkpoint.source, Query::First, None).await?.try_collect().await?;
                job.settings
                    .key_style()
                    .usual(first.iter().flat_map(Documents::iter).filter_map(|each| raw::get(each, "_id")))
            }
        };
        Ok(Self { job, table: Arc::new(table), view, checkpoint, kind })
    }

    async fn run(&self, repair: bool) -> Verdict {
        let mut report = Report::default();
        let converter = Arc::new(Converter::reading(self.view.clone()).speaking(self.job.settings.dialect()));
        converter.key_kind(|| self.kind).await?;
        let suspects = self.suspects(&converter, &mut report).await?;
        if suspects.is_empty() {
            report.repaired = repair.then_some(0);
            return Ok(report);
        }
        let mut excuses = Excuses::new(self.changed_since_position().await?.sorted()?);
        let (mut suspects, mut wrong, mut first) = (suspects.sorted()?, self.key_set(), self.key_set());
        while let Some(keys) = suspects.take(KEYS_AT_ONCE)? {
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
            _ => Some(self.job.source.latest(&self.checkpoint.source_names()).await?),
        };
        Ok(Transfer {
            job: self.job.clone(),
            collections: self.checkpoint.sources().cloned().collect(),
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
        let survey = self.job.survey(&self.checkpoint.source.name).await?;
        let (mut pass, mut attempts) = (plan_pass(&survey, self.job.budget.lane_count, true), 0);
        self.job.progress.set(0, survey.documents);
        let sources: Vec<_> = self.checkpoint.sources().cloned().collect();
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
            next_member(self.job, &sources, &mut pass).await?;
        }
        report.documents = pass.documents_read;
        let mut suspects = std::mem::replace(&mut *suspects.lock().unwrap(), self.key_set());
        let mut after = None;
        while let mut unmatched = self.view.unmarked_keys(&marks, after.as_deref(), KEYS_AT_ONCE).await?
            && !unmatched.is_empty()
        {
            unmatched.iter().try_for_each(|key| suspects.add_text(key))?;
            after = unmatched.pop();
        }
        Ok(suspects)
    }
}
