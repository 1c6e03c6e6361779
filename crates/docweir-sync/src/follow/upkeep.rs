//! Runs a table's compaction, expiry and catalog entries in the background.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use docweir_catalog::Registrar;
use docweir_paimon::{Error, Table};
use tokio_util::task::AbortOnDropHandle;

use crate::{Job, Result};

const REST_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// How many compactions one run may lose to another process.
const CONFLICTS_MAX: usize = 8;
/// How often `--once` tries an erasure before it fails.
const ERASURE_ATTEMPTS_MAX: usize = 8;

/// How far the erasure of masked values has come.
#[derive(Clone, Default, PartialEq)]
enum Erasure {
    #[default]
    Unstarted,
    /// The snapshot `clean` and the later ones hold none. `problem` is what keeps the earlier ones.
    Rewritten {
        clean: i64,
        problem: Option<String>,
    },
    Done,
}

pub struct Upkeep {
    job: Job,
    table: Arc<Table>,
    registrars: Vec<Registrar>,
    erasure: Arc<Mutex<Erasure>>,
    running: Option<AbortOnDropHandle<()>>,
}

impl Upkeep {
    pub fn new(job: Job, table: Arc<Table>) -> Self {
        Self { job, table, registrars: vec![], erasure: Arc::default(), running: None }
    }

    /// Starts what is due, unless something is running. Says whether the erasure that was asked for has ended.
    pub fn tend(&mut self, must_erase: bool) -> bool {
        self.nudge_entries();
        let is_idle = self.running.as_ref().is_none_or(AbortOnDropHandle::is_finished);
        if is_idle && must_erase && *self.erasure.lock().unwrap() == Erasure::Done {
            return true;
        }
        if is_idle && (must_erase || self.table.tidy_is_due() || self.table.due_compaction().is_some()) {
            let (job, table, erasure) = (self.job.clone(), self.table.clone(), self.erasure.clone());
            self.running = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                if let Err(error) = run(&job, &table, must_erase.then_some(&erasure)).await {
                    tracing::warn!("{}: upkeep failed, and will be tried again: {error}", table.name());
                    if !job.settings.once {
                        tokio::time::sleep(REST_AFTER_FAILURE).await;
                    }
                }
            })));
        }
        false
    }

    /// An erasure that began before a reconcile does not count for it.
    pub fn forget_erasure(&mut self) {
        self.erasure = Arc::default();
    }

    /// What keeps the erasure from ending.
    pub fn problem(&self) -> Option<String> {
        match &*self.erasure.lock().unwrap() {
            Erasure::Rewritten { problem, .. } => problem.clone(),
            Erasure::Unstarted | Erasure::Done => None,
        }
    }

    pub fn catalog_problems(&self) -> Vec<String> {
        self.registrars.iter().filter_map(Registrar::problem).collect()
    }

    /// Entries are first made once the table has a commit of this process's.
    pub fn nudge_entries(&mut self) {
        if self.registrars.is_empty() {
            self.registrars = self.job.catalogs.register(&self.table);
        }
        self.registrars.iter().for_each(Registrar::nudge);
    }

    /// Returns when the entries are current.
    pub async fn settle_entries(&mut self) -> Result<()> {
        futures::future::join_all(self.registrars.iter_mut().map(Registrar::settle))
            .await
            .into_iter()
            .collect::<Result<(), _>>()
            .map_err(|problem| crate::Error::Refused(format!("the table is written, but not its {problem}")))
    }

    /// Returns when nothing is due.
    pub async fn finish(&mut self, must_erase: bool) -> Result<()> {
        if let Some(running) = self.running.take() {
            running.await.expect("upkeep does not panic");
        }
        let mut attempts = 0;
        while let Err(error) = run(&self.job, &self.table, must_erase.then_some(&self.erasure)).await {
            attempts += 1;
            if !must_erase || attempts == ERASURE_ATTEMPTS_MAX {
                return Err(error.into());
            }
            // An entry that names the old files may be all that is in the way.
            self.settle_entries().await?;
        }
        Ok(())
    }
}

async fn run(job: &Job, table: &Table, erasure: Option<&Mutex<Erasure>>) -> Result<(), Error> {
    let outcome = match erasure {
        Some(erasure) => erase(job, table, erasure).await,
        None => Ok(()),
    };
    compact_and_tidy(job, table).await.and(outcome)
}

/// Files are rewritten once. Whatever still holds the old ones only has to let go.
async fn erase(job: &Job, table: &Table, erasure: &Mutex<Erasure>) -> Result<(), Error> {
    let known = erasure.lock().unwrap().clone();
    let clean = match known {
        Erasure::Unstarted => {
            let _memory = job.budget.compaction.acquire().await;
            let clean = table.drop_hidden_rows().await?;
            *erasure.lock().unwrap() = Erasure::Rewritten { clean, problem: None };
            clean
        }
        Erasure::Rewritten { clean, .. } => clean,
        Erasure::Done => return Ok(()),
    };
    let blockers = table.erase_before(clean).await?;
    let Some(blocker) = blockers.first() else {
        *erasure.lock().unwrap() = Erasure::Done;
        return Ok(());
    };
    let problem = format!("the {blocker} keeps values from before the masks; remove it");
    *erasure.lock().unwrap() = Erasure::Rewritten { clean, problem: Some(problem.clone()) };
    Err(Error::Refused(problem))
}

async fn compact_and_tidy(job: &Job, table: &Table) -> Result<(), Error> {
    let mut conflicts = 0;
    loop {
        let mut compacted = false;
        if table.due_compaction().is_some() {
            let _memory = job.budget.compaction.acquire().await;
            // The plan is made after the wait, when there may be more to merge.
            if let Some(compaction) = table.due_compaction() {
                match table.compact(compaction).await {
                    Err(Error::Conflict(_)) if conflicts < CONFLICTS_MAX => conflicts += 1,
                    outcome => outcome?,
                }
                compacted = true;
            }
        }
        if table.tidy_is_due() {
            table.tidy().await?;
        }
        if !compacted {
            return Ok(());
        }
    }
}
