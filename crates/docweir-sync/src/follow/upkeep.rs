//! Runs a table's compaction, expiry and catalog entries in the background.

use std::sync::Arc;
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
    running: Option<AbortOnDropHandle<()>>,
}

impl Upkeep {
    pub fn new(job: Job, table: Arc<Table>) -> Self {
        Self { job, table, registrars: vec![], running: None }
    }

    /// Starts what is due, unless something is running.
    pub fn tend(&mut self) {
        self.nudge_entries();
        let is_idle = self.running.as_ref().is_none_or(AbortOnDropHandle::is_finished);
        if is_idle && (self.table.tidy_is_due() || self.table.due_compaction().is_some()) {
            let (job, table) = (self.job.clone(), self.table.clone());
            self.running = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                if let Err(error) = run(&job, &table).await {
                    tracing::warn!("{}: upkeep failed, and will be tried again: {error}", table.name());
                    if !job.settings.once {
                        tokio::time::sleep(REST_AFTER_FAILURE).await;
                    }
                }
            })));
        }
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
    pub async fn finish(&mut self) -> Result<()> {
        if let Some(running) = self.running.take() {
            running.await.expect("upkeep does not panic");
        }
        run(&self.job, &self.table).await?;
        self.settle_entries().await
    }
}

async fn run(job: &Job, table: &Table) -> Result<(), Error> {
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
