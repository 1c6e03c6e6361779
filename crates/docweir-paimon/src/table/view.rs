//! Reads one state of a table.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};

use super::State;
use crate::data::Merge;
use crate::options::Buckets;
use crate::{ColumnType, Options, Result, Rows, Schema, Store};

/// One snapshot of a table, seen through one schema.
#[derive(Clone)]
pub struct View {
    pub(crate) store: Store,
    pub(crate) state: Arc<State>,
    pub(crate) schema: Arc<Schema>,
    pub(crate) options: Arc<Options>,
}

impl View {
    /// The snapshot.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The schema that rows are read with.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// The same snapshot through another version of the schema, which must not be older.
    pub fn with_schema(&self, schema: Arc<Schema>) -> Self {
        Self { schema, ..self.clone() }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// The options in force.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Whether setting an option would change how the table is kept.
    pub fn would_change(&self, key: &str, value: &str) -> bool {
        let mut options = self.schema.options.clone();
        let before = options.insert(key.to_owned(), value.to_owned());
        let is_renamed = key == "partition.default-name" && before.as_deref() != Some(value);
        is_renamed || Options::parse(&options).ok().as_ref() != Some(&self.options)
    }

    /// Whether [`State::rows`] counts no replaced or deleted row.
    pub fn counts_exactly(&self) -> bool {
        self.options.vectors
            || self.state.buckets().values().all(|files| crate::upkeep::with_dead_rows(files).next().is_none())
    }

    /// Whether keys get their buckets from an index, which only one writer may add to.
    pub fn needs_one_writer(&self) -> bool {
        // Paimon keeps no such index where rows can change partition, so a single bucket there needs none.
        let rows_can_move = self.schema.primary_keys().len() <= self.schema.partition_keys().len();
        self.options.buckets == Buckets::Dynamic && !(rows_can_move && self.options.buckets_max == 1)
    }

    /// Whether Iceberg metadata describes the table. Its readers can neither merge nor read milliseconds.
    pub fn has_iceberg(&self) -> bool {
        self.options.vectors && self.schema.columns.iter().all(|column| column.kind != ColumnType::LocalMillis)
    }

    /// Whether a file holds a column in an older type, which keeps Iceberg readers at an earlier state.
    pub fn awaits_rewrite(&self) -> bool {
        self.state.files.iter().any(|file| self.schema.retypes(&file.schema))
    }

    /// A bound on the whole part of the numbers that a BIGINT or DECIMAL column stores, without sign.
    pub fn magnitude(&self, column_id: i32) -> u128 {
        self.state.files.iter().map(|file| file.magnitude(column_id)).max().unwrap_or(0)
    }

    /// Every row: bucket after bucket, each in key order.
    pub fn scan(&self) -> impl Stream<Item = Result<Rows>> + use<> {
        let view = self.clone();
        stream::iter(self.state.buckets().into_values()).flat_map(move |files| {
            let merge = Merge::new(view.clone(), &files, false);
            stream::try_unfold(merge, |mut merge| async { Ok(merge.next().await?.map(|stored| (stored.rows, merge))) })
        })
    }
}
