//! What a sync would do, and what would stop it. No table is touched.

use std::collections::BTreeSet;
use std::sync::Arc;

use docweir_paimon::{Schema, Table, TableName};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::action::Start;
use crate::columns::{field_of, fitted, is_sibling};
use crate::discover::TABLES_AT_ONCE;
use crate::follow::opening;
use crate::raw::kind;
use crate::source::{Collection, Documents, IdRange, Query, Topology};
use crate::{Checkpoint, Error, Job, Result};

/// A cautious figure for two cores, shared with the server.
const COPY_BYTES_PER_SECOND: u64 = 60_000_000;
const WRITES_PER_COMMIT: f64 = 19.0;
const READS_PER_COMMIT: f64 = 9.0;
/// An idle table stores its position every ten minutes, with this many writes.
const IDLE_WRITES_PER_DAY: f64 = 144.0 * 5.0;

/// What a sync would meet.
#[derive(Debug, Default, Serialize)]
pub struct Outlook {
    /// `replica set`, `sharded cluster` or `standalone server`.
    pub topology: &'static str,
    /// How far back the oplog reaches, up to 30 days.
    pub oplog_window_seconds: Option<u32>,
    /// An estimate for the tables that have no position yet.
    pub copy_seconds: u64,
    /// Whether the warehouse takes writes, and keeps two commits from overwriting each other.
    pub warehouse_is_safe: bool,
    /// The store's writes and reads in a day on which no table changes.
    pub idle_requests: (u64, u64),
    /// The same for a day on which every table changes in every interval.
    pub busy_requests: (u64, u64),
    /// Each table.
    pub tables: Vec<TableOutlook>,
    /// What would stop the sync or a table, each with its remedy.
    pub problems: Vec<String>,
    /// What would not, but deserves a look.
    pub warnings: Vec<String>,
}

/// What a sync would make of one collection.
#[derive(Debug, Default, Serialize)]
pub struct TableOutlook {
    /// `database.collection`
    pub collection: String,
    /// `database.table`
    pub table: String,
    /// What would happen first.
    pub start: String,
    /// An estimate.
    pub documents: u64,
    /// An estimate.
    pub bytes: u64,
    /// Names and types, by the table and a sample.
    pub columns: Vec<(String, String)>,
    /// The fields with values that do not fit their column.
    pub conflicts: Vec<String>,
    #[serde(skip)]
    is_new: bool,
    #[serde(skip)]
    unseen_masks: Vec<String>,
}

impl Job {
    /// Looks at the source and the warehouse. An object store gets one test file, which is removed again.
    pub async fn check(&self) -> Result<Outlook> {
        let mut outlook = Outlook::default();
        let safety = self.warehouse.store().probe_without_trace().await;
        outlook.warehouse_is_safe = safety.is_ok();
        outlook.problems.extend(safety.err().map(|error| error.to_string()));
        let synced = if outlook.warehouse_is_safe { self.synced_tables().await? } else { vec![] };
        let feeds = self
            .discover(&synced)
            .await
            .unwrap_or_else(|error| (outlook.problems.push(error.to_string()), Default::default()).1);
        let is_safe = outlook.warehouse_is_safe;
        let looks: Vec<_> = feeds
            .iter()
            .map(|(name, sources)| async move { (&sources[0].name, self.look_at(name, sources, is_safe).await) })
            .collect();
        let mut looks = stream::iter(looks).buffered(TABLES_AT_ONCE / 4);
        while let Some((name, looked)) = looks.next().await {
            match looked {
                Ok(table) => outlook.tables.push(table),
                Err(error) => outlook.problems.push(format!("{name}: {error}")),
            }
            let commits =
                86_400.0 / self.shape(name).commit_interval.unwrap_or(self.settings.commit_interval).as_secs_f64();
            let looks = 2.0 * 86_400.0 / self.settings.commit_interval.as_secs_f64();
            outlook.idle_requests =
                (outlook.idle_requests.0 + IDLE_WRITES_PER_DAY as u64, outlook.idle_requests.1 + looks as u64);
            outlook.busy_requests.0 += (commits * WRITES_PER_COMMIT) as u64;
            outlook.busy_requests.1 += (commits * READS_PER_COMMIT + looks) as u64;
        }
        // The heartbeat.
        (outlook.idle_requests.0, outlook.busy_requests.0) =
            (outlook.idle_requests.0 + 28_800, outlook.busy_requests.0 + 28_800);
        let rate = self.settings.read_bytes_per_second.unwrap_or(u64::MAX).min(COPY_BYTES_PER_SECOND);
        outlook.copy_seconds =
            outlook.tables.iter().filter(|table| table.is_new).map(|table| table.bytes).sum::<u64>().div_ceil(rate);
        if let Some(source) = feeds.values().flatten().next().filter(|_| self.has_log()) {
            match self.log_window(&source.name, self.source.tip().await?.time).await {
                Ok(window) => outlook.oplog_window_seconds = Some(window),
                Err(error) => outlook.problems.push(format!("cannot read changes: {error}")),
            }
        }
        outlook.judge(self.source.topology());
        Ok(outlook)
    }

    async fn look_at(&self, name: &TableName, sources: &[Collection], may_open: bool) -> Result<TableOutlook> {
        let (source, names) = (&sources[0], sources.iter().map(|source| source.name.clone()).collect::<Vec<_>>());
        opening::refuse_merging(self, &names)?;
        let table = if may_open { Table::open(&self.warehouse, name).await? } else { None };
        let (schema, start) = match &table {
            None => (opening::new_typed_schema(self, &source.name)?, "copy".to_owned()),
            Some(table) => {
                let cause = opening::first_cause(self, table, &names, Start::Copy).await?;
                opening::options_for(self, table, &source.name)?;
                let start = cause.map_or("go on from its position".to_owned(), |cause| {
                    format!("read it whole, because {}", cause.describe())
                });
                (self.shape(&source.name).reshape(table.view().schema())?, start)
            }
        };
        let mut survey = self.source.survey(&source.name).await?;
        if survey.sample.is_empty() {
            let all = IdRange::Span { from: vec![kind::MIN_KEY], from_is_read: false, to: vec![kind::MAX_KEY] };
            survey.sample.extend(self.source.read(source, Query::Range(&all, 1000), None).await?.try_next().await?);
        }
        let shape = self.shape(&source.name);
        let unseen_masks = survey.sample.first().map(|sample| shape.idle_masks(sample)).unwrap_or_default();
        let sample: Vec<_> = survey.sample.into_iter().map(|documents| shape.rewrite(documents)).collect();
        let schema: Schema = fitted(&Arc::new(schema), sample.iter().flat_map(Documents::iter));
        let conflicts: BTreeSet<_> = schema
            .columns
            .iter()
            .filter(|column| is_sibling(&schema, column))
            .map(|column| field_of(column).to_owned())
            .collect();
        Ok(TableOutlook {
            collection: source.name.to_string(),
            table: name.to_string(),
            start,
            documents: survey.documents,
            bytes: survey.bytes,
            columns: schema.columns.iter().map(|column| (column.name.clone(), column.kind.to_string())).collect(),
            conflicts: conflicts.into_iter().collect(),
            is_new: table.map(|table| Checkpoint::of(table.view().state())).transpose()?.flatten().is_none(),
            unseen_masks,
        })
    }
}

impl Outlook {
    fn judge(&mut self, topology: Topology) {
        self.topology = match topology {
            Topology::ReplicaSet => "replica set",
            Topology::Sharded => "sharded cluster",
            Topology::Standalone => "standalone server",
        };
        match topology {
            Topology::Standalone => self.problems.push(Error::no_log().to_string()),
            Topology::Sharded => self
                .warnings
                .push("on a sharded cluster, tables converge but no commit is the collection at one instant".into()),
            Topology::ReplicaSet => {}
        }
        if let Some(window) =
            self.oplog_window_seconds.filter(|window| u64::from(*window) < self.copy_seconds.max(3600))
        {
            self.warnings.push(format!(
                "the oplog reaches back only {window} s. A copy may outlast that, but a longer stop costs a reconcile; enlarge it with replSetResizeOplog"
            ));
        }
        for TableOutlook { collection, conflicts, unseen_masks, .. } in &self.tables {
            let conflict = |field| {
                format!(
                    "{collection}: some values of {field} do not fit its column, and go to its __other column; declare it STRING or JSON under types to keep them together"
                )
            };
            let unseen = |path| {
                format!(
                    "{collection}: the mask {path} matches nothing in the sample; check its spelling and letter case"
                )
            };
            self.warnings.extend(conflicts.iter().map(conflict).chain(unseen_masks.iter().map(unseen)));
        }
    }
}
