//! A source, a warehouse and settings: what every step works with.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use docweir_paimon::{Options, Table, Warehouse};
use tokio_util::sync::CancellationToken;

use crate::budget::Budget;
use crate::source::{Collection, Listing, Source};
use crate::{Error, Namespace, Result, Settings};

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
    pub(crate) budget: Arc<Budget>,
    pub(crate) progress: Arc<Progress>,
    pub(crate) stop: CancellationToken,
}

impl Job {
    /// Checks the settings. Nothing is read or written yet.
    pub fn new(source: Arc<dyn Source>, warehouse: Warehouse, settings: Settings) -> Result<Self> {
        Options::check(&settings.table_options)?;
        if !(Duration::from_millis(10)..=Duration::from_secs(86_400)).contains(&settings.commit_interval) {
            return Err(Error::Refused("--commit-interval must lie between 10ms and 24h".into()));
        }
        let budget = Arc::new(Budget::new(settings.memory_bytes)?);
        let (progress, stop) = Default::default();
        Ok(Self { source, warehouse, settings: Arc::new(settings), budget, progress, stop })
    }

    /// The progress of copies and comparisons, for a display to poll.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Asks a running sync to commit once more and return.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// The chosen collections, and the chosen tables of ours whose collection is gone.
    pub(crate) async fn discover(&self) -> Result<BTreeMap<Namespace, Collection>> {
        let selection = &self.settings.selection;
        let Listing { collections, unfit } = self.source.list(selection).await?;
        for (name, kind) in unfit {
            if selection.names(&name) {
                let remedy = "only ordinary collections have a change log, so name one of those";
                return Err(Error::Refused(format!("{name} is {kind}; {remedy}")));
            }
            tracing::info!("{name}: skipped, because it is {kind}");
        }
        let mut found: BTreeMap<_, _> = collections.into_iter().map(|each| (each.name.clone(), each)).collect();
        for table in self.warehouse.tables().await? {
            let name = Namespace::of_table(&table);
            if !selection.matches(&name) || found.contains_key(&name) {
                continue;
            }
            match Table::open(&self.warehouse, &table).await {
                Ok(Some(table)) if table.view().state().checkpoint().is_some() => {
                    found.insert(name.clone(), Collection { name, uuid: None });
                }
                Ok(_) | Err(docweir_paimon::Error::Refused(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        match selection.included.iter().find(|pattern| !found.keys().any(|name| pattern.matches(name))) {
            Some(unmatched) => Err(Error::Refused(format!(
                "no collection matches {}; check the spelling and letter case, and any --exclude",
                unmatched.text
            ))),
            None => Ok(found),
        }
    }
}
