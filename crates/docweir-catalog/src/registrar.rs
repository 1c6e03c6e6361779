//! Keeps one entry current in the background, and tells the table how far it is.

use std::sync::Arc;
use std::time::Duration;

use docweir_paimon::Table;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::entry::{FOREIGN, Target, Wanted};
use crate::{Error, Result};

const NOTES: &str = "entries";
/// Longer than a wait for a lock.
const ATTEMPT_MAX: Duration = Duration::from_secs(90);
const FIRST_WAIT: Duration = Duration::from_millis(200);
const WAIT_MAX: Duration = Duration::from_secs(10);
/// An entry that somebody has dropped comes back after this.
const RECHECK_EVERY: Duration = Duration::from_secs(600);
/// How many failures somebody who waits for the entry sits through.
const PATIENCE: u32 = 4;

/// How far an entry has come, as its table records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EntryStatus {
    /// `hive`, `iceberg-hive` or `iceberg-glue`.
    pub catalog: String,
    /// `database.table` there.
    pub name: String,
    /// Whether it describes the table as it is.
    #[serde(default)]
    pub current: bool,
    /// Why the last attempt failed, if it did.
    pub problem: Option<String>,
    /// The version of the schema that a Paimon entry has.
    #[serde(skip_serializing_if = "Option::is_none")]
    schema_id: Option<i64>,
}

impl EntryStatus {
    /// The entries of a table, without asking any catalog.
    pub async fn of(table: &Table) -> docweir_paimon::Result<Vec<Self>> {
        let (mut entries, view): (Vec<Self>, _) = (table.notes(NOTES).await?, table.view());
        for entry in &mut entries {
            entry.current = entry.problem.is_none()
                && match entry.schema_id {
                    Some(id) => id == view.schema().id(),
                    None => table.held_at(&entry.catalog).await? >= table.iceberg_version().await?,
                };
        }
        Ok(entries)
    }
}

/// The last request that was tried, and how that went.
#[derive(Clone, Default)]
struct Outcome {
    request: u64,
    failures: u32,
    problem: Option<String>,
}

/// Keeps one entry of one table current, until it is dropped.
pub struct Registrar {
    requests: watch::Sender<u64>,
    outcomes: watch::Receiver<Outcome>,
    _task: AbortOnDropHandle<()>,
}

impl Registrar {
    pub(crate) fn start(target: Arc<Target>, table: Arc<Table>) -> Self {
        let ((requests, requested), (told, outcomes)) = (watch::channel(1), watch::channel(Outcome::default()));
        let keeper = Keeper { target, table, written: None, noted: None, seen: None };
        Self { requests, outcomes, _task: AbortOnDropHandle::new(tokio::spawn(keeper.run(requested, told))) }
    }

    /// Has the entry compared with the table, without waiting for that.
    pub fn nudge(&self) {
        self.requests.send_modify(|request| *request += 1);
    }

    /// Why the last attempt failed, if it did.
    pub fn problem(&self) -> Option<String> {
        self.outcomes.borrow().problem.clone()
    }

    /// Waits until the entry is current, or has failed a few times.
    pub async fn settle(&mut self) -> Result<()> {
        self.nudge();
        let request = *self.requests.borrow();
        let is_over = |outcome: &Outcome| outcome.request >= request && !(1..PATIENCE).contains(&outcome.failures);
        let outcome = self.outcomes.wait_for(is_over).await.expect("the task runs for as long as this lives");
        outcome.problem.clone().map_or(Ok(()), |problem| Err(Error(problem)))
    }
}

struct Keeper {
    target: Arc<Target>,
    table: Arc<Table>,
    /// The schema or the Iceberg version that the entry has, and when it was checked.
    written: Option<(i64, Instant)>,
    /// The snapshot and the schema at the last success.
    seen: Option<(i64, i64)>,
    noted: Option<EntryStatus>,
}

impl Keeper {
    async fn run(mut self, mut requests: watch::Receiver<u64>, outcomes: watch::Sender<Outcome>) {
        let mut failures = 0;
        loop {
            let request = *requests.borrow_and_update();
            let problem =
                self.update().await.err().map(|error| format!("{} entry: {error}", self.target.catalog.label()));
            failures = if problem.is_some() { failures + 1 } else { 0 };
            if let Err(error) = self.note(problem.clone()).await {
                tracing::debug!("{}: cannot record the state of its entry: {error}", self.table.name());
            }
            outcomes.send_replace(Outcome { request, failures, problem });
            if failures > 0 {
                sleep(WAIT_MAX.min(FIRST_WAIT * (1 << failures.min(16)))).await;
            } else if requests.changed().await.is_err() {
                return;
            }
        }
    }

    async fn update(&mut self) -> Result<()> {
        let (Target { catalog, is_iceberg, calls, .. }, table) = (&*self.target, &*self.table);
        self.written = self.written.filter(|(_, at)| at.elapsed() < RECHECK_EVERY);
        let view = table.view();
        let now = (view.state().id(), view.schema().id());
        if self.written.is_some() && self.seen == Some(now) {
            return Ok(());
        }
        let version = match is_iceberg {
            true => table.iceberg_version().await?.ok_or_else(|| {
                Error(
                    "the table has no Iceberg metadata; that takes deletion-vectors.enabled=true and no now() column"
                        .into(),
                )
            })?,
            false => 0,
        };
        // Expiry spares the version before any entry can name it.
        if *is_iceberg && self.written.is_none() && table.held_at(catalog.label()).await?.is_none() {
            table.hold(catalog.label(), version).await?;
        }
        let goal = if *is_iceberg { version } else { view.schema().id() };
        let is_latest = version >= view.state().content_snapshot();
        if self.written.is_none_or(|(written, _)| written != goal) {
            let _call = calls.acquire().await;
            let wanted = Wanted { name: self.target.name_of(table.name()), table, view, version };
            let outcome = timeout(ATTEMPT_MAX, catalog.write(&wanted))
                .await
                .map_err(|_| Error("the catalog does not answer".into()))?;
            if outcome.as_ref().is_err_and(|error| error.0.contains(FOREIGN)) {
                // Another table's entry names none of our files.
                self.written = None;
                table.release(catalog.label()).await?;
            }
            outcome?;
            self.written = Some((goal, Instant::now()));
        }
        if *is_iceberg {
            // Later snapshots with the same content keep the version alive just as well.
            table.hold(catalog.label(), if is_latest { now.0.max(version) } else { version }).await?;
        }
        self.seen = (is_latest || !*is_iceberg).then_some(now);
        Ok(())
    }

    async fn note(&mut self, problem: Option<String>) -> docweir_paimon::Result<()> {
        let (catalog, name) = (self.target.catalog.label(), self.target.name_of(self.table.name()).to_string());
        let schema_id = (!self.target.is_iceberg).then(|| self.written.map_or(-1, |(id, _)| id));
        let status = EntryStatus { catalog: catalog.to_owned(), name, current: false, problem, schema_id };
        if self.noted.as_ref() == Some(&status) {
            return Ok(());
        }
        match &status.problem {
            Some(problem) => {
                tracing::warn!("{}: {problem}; the sync goes on, and the entry is tried again", self.table.name())
            }
            None if self.noted.as_ref().is_some_and(|noted| noted.problem.is_none()) => {}
            None => tracing::info!("{}: its {catalog} entry is {}", self.table.name(), status.name),
        }
        self.table.put_note(NOTES, catalog, &status).await?;
        self.noted = Some(status);
        Ok(())
    }
}
