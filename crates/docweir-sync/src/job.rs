//! A source, a warehouse and settings: what every step works with.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use docweir_catalog::Catalogs;
use docweir_paimon::{Options, TableName, Warehouse};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::budget::Budget;
use crate::columns::typed_schema;
use crate::shape::Shape;
use crate::source::{Source, Tip, Topology};
use crate::{Error, Monitor, Namespace, Result, Settings};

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
    pub(crate) monitor: Option<Monitor>,
    pub(crate) shapes: Arc<Mutex<HashMap<Namespace, Arc<Shape>>>>,
    /// What has been read uses up the rate until then.
    pub(crate) paid_until: Arc<Mutex<Instant>>,
}

impl Job {
    /// Checks the settings. Nothing is read or written yet.
    pub fn new(source: Arc<dyn Source>, warehouse: Warehouse, settings: Settings) -> Result<Self> {
        if settings.action.is_none() {
            settings.refuse_unused(&Options::parse(
                &typed_schema(&settings.table_options, &settings.partition_keys)?.options,
            )?)?;
        }
        for pattern in settings.tables.keys() {
            Shape::of(&settings, &Namespace::parse(pattern)?)?;
        }
        if settings.read_bytes_per_second.is_some_and(|rate| rate < 100_000) {
            return Err(Error::Refused("--max-read-rate must be at least 100KB".into()));
        }
        if !settings
            .intervals()
            .all(|interval| (Duration::from_millis(10)..=Duration::from_secs(86_400)).contains(&interval))
        {
            return Err(Error::Refused("--commit-interval must lie between 10ms and 24h".into()));
        }
        let budget = Arc::new(Budget::new(settings.memory_bytes)?);
        let (progress, stop, shapes) = Default::default();
        let paid_until = Arc::new(Mutex::new(Instant::now()));
        let catalogs = Arc::new(Catalogs::new(&settings.catalogs)?);
        Ok(Self {
            source,
            warehouse,
            settings: Arc::new(settings),
            catalogs,
            budget,
            progress,
            stop,
            monitor: None,
            shapes,
            paid_until,
        })
    }

    /// Lets a monitor show and steer it. Such a sync goes on even when every table is parked.
    pub fn monitored_by(self, monitor: Monitor) -> Self {
        Self { monitor: Some(monitor), ..self }
    }

    /// The table that a collection lands in.
    pub fn table_of(&self, name: &Namespace) -> TableName {
        match &self.settings.action {
            Some(rules) => rules.table_of(name),
            None => self.shape(name).table.clone().unwrap_or_else(|| name.table()),
        }
    }

    /// A table that was written under another recipe has to be reconciled.
    pub(crate) fn recipe(&self, source: &Namespace) -> Option<String> {
        self.settings.dialect().map(|dialect| dialect.recipe()).or_else(|| self.shape(source).recipe())
    }

    pub(crate) fn has_log(&self) -> bool {
        self.source.topology() != Topology::Standalone
    }

    /// The end of the source's log, if it keeps one.
    pub(crate) async fn log_tip(&self) -> Result<Option<Tip>> {
        Ok(if self.has_log() { Some(self.source.tip().await?) } else { None })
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
