//! Runs a table's compaction, expiry and catalog entries in the background.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use docweir_catalog::Registrar;
use docweir_paimon::{Error, Table};
use tokio_util::task::AbortOnDropHandle;

use crate::{Job, Result};

const REST_AFTER_FAILURE: Duration = Duration::from_secs(10);
const CONFLICTS_MAX: usize = 8;

pub struct Upkeep {
    job: Job,
    table: Arc<Table>,
    registrars: Vec<Registrar>,
    has_erased: Arc<AtomicBool>,
    running: Option<AbortOnDropHandle<()>>,
}

impl Upkeep {
    pub fn new(job: Job, table: Arc<Table>) -> Self {
        Self { job, table, registrars: vec![], has_erased: Arc::default(), running: None }
    }

    /// Starts what is due, unless something is running. Says whether the erasure that was asked for has ended.
    pub fn tend(&mut self, must_erase: bool) -> bool {
        self.nudge_entries();
        let is_idle = self.running.as_ref().is_none_or(AbortOnDropHandle::is_finished);
        if is_idle && must_erase && self.has_erased.load(Ordering::Relaxed) {
            return true;
        }
        if is_idle && (must_erase || self.table.tidy_is_due() || self.table.due_compaction().is_some()) {
            let (job, table, has_erased) = (self.job.clone(), self.table.clone(), self.has_erased.clone());
            self.running = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                match run(&job, &table, must_erase).await {
                    Ok(()) => has_erased.store(must_erase, Ordering::Relaxed),
                    Err(error) => {
                        tracing::warn!("{}: upkeep failed, and will be tried again: {error}", table.name());
                        if !job.settings.once {
                            tokio::time::sleep(REST_AFTER_FAILURE).await;
                        }
                    }
                }
            })));
        }
        false
    }

    /// An erasure that began before a reconcile does not count for it.
    pub fn forget_erasure(&mut self) {
        self.has_erased = Arc::default();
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
        while let Err(error) = run(&self.job, &self.table, must_erase && !self.has_erased.load(Ordering::Relaxed)).await
        {
            attempts += 1;
            if !must_erase || attempts == CONFLICTS_MAX {
                return Err(error.into());
            }
            // An entry that names the old files may be all that is in the way.
            self.settle_entries().await?;
        }
        Ok(())
    }
}

async fn run(job: &Job, table: &Table, must_erase: bool) -> Result<(), Error> {
    if must_erase {
        let _memory = job.budget.compaction.acquire().await;
        if let Some(blocker) = table.purge().await?.first() {
            return Err(Error::Refused(format!("the {blocker} keeps values from before the masks; remove it")));
        }
    }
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
