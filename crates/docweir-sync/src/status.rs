//! A table's state, from the table alone.

use std::collections::BTreeMap;

use docweir_catalog::EntryStatus;
use docweir_paimon::{LiveFile, Table, Warehouse};
use jiff::Timestamp;
use serde::Serialize;

use crate::source::LogTime;
use crate::{Checkpoint, Result};

/// What `docweir status` says of one table.
#[derive(Debug, Serialize)]
pub struct TableStatus {
    /// `database.table`
    pub table: String,
    /// `copying`, `reconciling`, `following`, or `copied` from a server without a log.
    pub state: &'static str,
    /// The latest snapshot.
    pub snapshot: i64,
    /// When it was committed.
    pub committed_at: Timestamp,
    /// Every change through this time is in the table.
    pub position: Option<LogTime>,
    /// The position's age. An idle table stores its position only every ten minutes.
    pub lag_seconds: Option<i64>,
    /// Whether the table is the collection as it was at the position.
    pub exact: bool,
    /// The rows that a query sees. Without deletion vectors, replaced and deleted ones count until they are merged.
    pub rows: u64,
    /// Replaced and deleted rows that are still in the live files.
    pub hidden_rows: u64,
    /// The live data files.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
    /// The copy or reconcile that is under way.
    pub copy: Option<PassStatus>,
    /// The values written to each `__other` column so far.
    pub misfits: BTreeMap<String, u64>,
    /// The texts that were not UTF-8 and had to be repaired.
    pub repaired_texts: u64,
    /// Whether Iceberg readers see an earlier state, while a widened column is rewritten.
    pub iceberg_waits: bool,
    /// Everything deleted before this time is erased, but for what tags keep.
    pub oldest_unerased_delete: Option<Timestamp>,
    /// Others' tags, branches and consumers that keep deleted rows past `erase_within`.
    pub erasure_blocked_by: Vec<String>,
    /// Its entries in catalogs.
    pub catalogs: Vec<EntryStatus>,
}

/// How far a copy or a reconcile has come.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct PassStatus {
    /// The documents read.
    pub done: u64,
    /// An estimate of all.
    pub total: u64,
}

fn time(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or_default()
}

impl TableStatus {
    /// Nothing for a table that no sync has written to.
    pub async fn of(warehouse: &Warehouse, table: &Table) -> Result<Option<Self>> {
        let view = table.view();
        let (state, files) = (view.state(), view.state().files());
        let Some(checkpoint) = Checkpoint::of(state)? else { return Ok(None) };
        Ok(Some(Self {
            table: table.name().to_string(),
            state: match (&checkpoint.pass, checkpoint.position) {
                (Some(pass), _) if pass.reconciles => "reconciling",
                (Some(_), _) => "copying",
                (None, Some(_)) => "following",
                (None, None) => "copied",
            },
            snapshot: state.id(),
            committed_at: time(state.time_ms()),
            position: checkpoint.position,
            lag_seconds: checkpoint.position.map(|at| (warehouse.now_ms() / 1000 - i64::from(at.seconds)).max(0)),
            exact: checkpoint.exact,
            rows: state.rows(),
            hidden_rows: files.iter().map(LiveFile::hidden_rows).sum(),
            files: files.len(),
            bytes: files.iter().map(LiveFile::bytes).sum(),
            copy: checkpoint.pass.map(|pass| PassStatus { done: pass.documents_read, total: pass.documents_estimated }),
            misfits: checkpoint.tally.misfits,
            repaired_texts: checkpoint.tally.repaired_texts,
            iceberg_waits: view.awaits_rewrite(),
            oldest_unerased_delete: table.unerased_since_ms().await?.map(time),
            catalogs: EntryStatus::of(table).await?,
            erasure_blocked_by: table.blockers().await?.iter().map(ToString::to_string).collect(),
        }))
    }
}
