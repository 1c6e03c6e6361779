//! A source, a warehouse and settings: what every step works with.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use docweir_catalog::Catalogs;
use docweir_paimon::{Options, Warehouse};
use tokio_util::sync::CancellationToken;

use crate::budget::Budget;
use crate::columns::typed_schema;
use crate::source::Source;
use crate::{Error, Result, Settings};

/// How far the unfinished copies and comparisons have come, in documents.
#[derive(Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    /// The documents read, and an estimate of all. Both are 0 while only changes are followed.
    pub fn get(&self) -> (u64, u64) {
        (self.done.load(Ordering::Relaxed), self.total.load(Ordering::Relaxed))
    }

    pub(crate) fn set(&self, done: u64, total: u64) {
        self.done.store(done, Ordering::Relaxed);
        self.total.store(total, Ordering::Relaxed);
    }

    pub(crate) fn advance(&self, documents: u64) {
        self.done.fetch_add(documents, Ordering::Relaxed);
    }
}

/// Work between one source and one warehouse. Clones share it.
#[derive(Clone)]
pub struct Job {
    pub(crate) source: Arc<dyn Source>,
    pub(crate) warehouse: Warehouse,
    pub(crate) settings: Arc<Settings>,
    pub(crate) catalogs: Arc<Catalogs>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) progress: Arc<Progress>,
    pub(crate) stop: CancellationToken,
}

impl Job {
    /// Checks the settings. Nothing is read or written yet.
    pub fn new(source: Arc<dyn Source>, warehouse: Warehouse, settings: Settings) -> Result<Self> {
        if settings.action.is_none() {
            settings.refuse_unused(&Options::parse(
                &typed_schema(&settings.table_options, &settings.partition_keys)?.options,
            )?)?;
        }
        if !(Duration::from_millis(10)..=Duration::from_secs(86_400)).contains(&settings.commit_interval) {
            return Err(Error::Refused("--commit-interval must lie between 10ms and 24h".into()));
        }
        let budget = Arc::new(Budget::new(settings.memory_bytes)?);
        let (progress, stop) = Default::default();
        let catalogs = Arc::new(Catalogs::new(&settings.catalogs)?);
        Ok(Self { source, warehouse, settings: Arc::new(settings), catalogs, budget, progress, stop })
    }

    /// The progress of copies and comparisons, for a display to poll.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Asks a running sync to commit once more and return.
    pub fn stop(&self) {
        self.stop.cancel();
    }
}
