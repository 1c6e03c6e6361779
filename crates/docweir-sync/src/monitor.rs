//! A running sync as a person sees it, and what they can ask of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use docweir_paimon::Schema;
use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::Notify;

use crate::PassStatus;

const SCHEMA_CHANGES_MAX: usize = 20;

/// Where a sync is as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It has not reached its source and its warehouse yet.
    #[default]
    Starting,
    /// Another process has the tables.
    StandingBy,
    /// It has the tables.
    Running,
}

/// What a table is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum TableState {
    #[default]
    Starting,
    Copying,
    Reconciling,
    /// Removing the values that a new mask hides.
    Erasing,
    Following,
    Paused,
    /// After a failure that may pass.
    Retrying,
    /// It needs a person.
    Parked,
}

/// What a person can ask for a table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// Write nothing until it is resumed, across restarts too.
    Pause,
    /// Go on, and try a parked table again now.
    Resume,
    /// Read the whole collection again, and write what differs.
    Recopy,
}

/// A column that came, went or changed its type.
#[derive(Clone, Debug, Serialize)]
pub struct SchemaChange {
    /// When this process saw it.
    pub at: Timestamp,
    /// In words.
    pub change: String,
}

/// One table of a running sync.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LiveTable {
    /// `database.table`
    pub table: String,
    /// What it is doing.
    pub state: TableState,
    /// Why it is parked or retrying.
    pub problem: Option<String>,
    /// Why its catalog entries are late.
    pub catalog_problems: Vec<String>,
    /// The age of the oldest change that it may lack.
    pub lag_seconds: u64,
    /// How far the oplog reaches back beyond its stored position.
    pub headroom_seconds: Option<i64>,
    /// Whether it is the collection at one instant.
    pub exact: bool,
    /// The copy or reconcile that is under way.
    pub copy: Option<PassStatus>,
    /// Its rows.
    pub rows: u64,
    /// Its columns.
    pub columns: usize,
    /// The values written to `__other` columns.
    pub misfits: u64,
    /// The latest since this process started, oldest first.
    pub schema_changes: Vec<SchemaChange>,
}

/// A table, and what its ages are worked out from when somebody looks.
#[derive(Default)]
pub(crate) struct Report {
    pub live: LiveTable,
    pub schema: Option<Arc<Schema>>,
    /// It has every change from before this second.
    pub complete_at: i64,
    pub stored_position: Option<u32>,
}

#[derive(Default)]
pub(crate) struct Board {
    pub phase: Phase,
    pub tables: BTreeMap<String, Report>,
    pub orders: Vec<(String, Order)>,
    /// The second that the oplog was last found to reach back to.
    pub log_start: Option<u32>,
}

/// Shows and steers the job that it is given to. Clones share it.
#[derive(Clone, Default)]
pub struct Monitor {
    pub(crate) board: Arc<Mutex<Board>>,
    pub(crate) ordered: Arc<Notify>,
}

impl Monitor {
    /// Where the sync is as a whole.
    pub fn phase(&self) -> Phase {
        self.board.lock().unwrap().phase
    }

    /// Each table, by name.
    pub fn tables(&self) -> Vec<LiveTable> {
        let (board, now) = (self.board.lock().unwrap(), Timestamp::now().as_second());
        let aged = |report: &Report| LiveTable {
            lag_seconds: (now - report.complete_at).max(0) as u64,
            headroom_seconds: report
                .stored_position
                .zip(board.log_start)
                .map(|(stored, start)| i64::from(stored) - i64::from(start)),
            ..report.live.clone()
        };
        board.tables.values().map(aged).collect()
    }

    /// Has the sync do something after its current step. False if it has no such table.
    pub fn order(&self, table: &str, order: Order) -> bool {
        let mut board = self.board.lock().unwrap();
        let is_known = board.tables.contains_key(table);
        if is_known {
            board.orders.retain(|(other, earlier)| (other.as_str(), *earlier) != (table, order));
            board.orders.push((table.to_owned(), order));
            self.ordered.notify_one();
        }
        is_known
    }

    pub(crate) fn enter(&self, phase: Phase) {
        *self.board.lock().unwrap() = Board { phase, ..Board::default() };
    }

    pub(crate) fn report(&self, mut report: Report) {
        let tables = &mut self.board.lock().unwrap().tables;
        if let Some(before) = tables.remove(&report.live.table) {
            let (mut changes, at) = (before.live.schema_changes, Timestamp::now());
            if let Some((old, new)) =
                before.schema.zip(report.schema.as_ref()).filter(|(old, new)| old.id() != new.id())
            {
                changes.extend(differences(&old, new).map(|change| SchemaChange { at, change }));
            }
            report.live.schema_changes = changes.split_off(changes.len().saturating_sub(SCHEMA_CHANGES_MAX));
        }
        tables.insert(report.live.table.clone(), report);
    }
}

fn differences<'a>(old: &'a Schema, new: &'a Schema) -> impl Iterator<Item = String> + 'a {
    let find = |schema: &Schema, id| schema.columns.iter().find(|column| column.id == id).map(|column| column.kind);
    let removed = old
        .columns
        .iter()
        .filter(move |column| find(new, column.id).is_none())
        .map(|column| format!("removed {}", column.name));
    removed.chain(new.columns.iter().filter_map(move |column| match find(old, column.id) {
        None => Some(format!("added {} {}", column.name, column.kind)),
        Some(kind) => (kind != column.kind).then(|| format!("widened {} to {}", column.name, column.kind)),
    }))
}
