//! Parquet data files: writing sorted runs, finding keys in them, and merging them.

mod cast;
mod locate;
mod merge;
mod read;
mod route;
mod stats;
mod write;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, StringArray};
use arrow_select::concat::concat;
use arrow_select::interleave::interleave;

use crate::format::binary_row::{self, Datum};
use crate::format::bucket::Bucket;
use crate::format::manifest::{Entry, FileMeta};
use crate::{ColumnType, Error, Result, Schema};
pub(crate) use locate::{Hit, first_at_least, locate};
pub(crate) use merge::{Merge, chains};
pub(crate) use read::{FileReader, Stored};
pub(crate) use route::HOMELESS;
pub use route::RunWriter;
pub(crate) use stats::{ColumnStats, column_stats};
pub use write::NewFile;
pub(crate) use write::{BucketWriter, FILE_ROWS_MAX, Origin, field};

const KEY_ID_BASE: i32 = 1_073_741_823;
const SEQUENCE_ID: i32 = 2_147_483_646;
const KIND_ID: i32 = 2_147_483_645;
pub(crate) const INSERT: i8 = 0;
pub(crate) const UPDATE_BEFORE: i8 = 1;
pub(crate) const UPDATE_AFTER: i8 = 2;
pub(crate) const DELETE: i8 = 3;

/// Rows in rising key order.
#[derive(Clone, Debug)]
pub struct Rows {
    /// The version of the schema that `columns` follow.
    pub schema: Arc<Schema>,
    /// One array for each column, key first.
    pub columns: Vec<ArrayRef>,
    /// Marks the rows that delete their key.
    pub deleted: Option<BooleanArray>,
}

impl Rows {
    /// The key column.
    pub fn keys(&self) -> &StringArray {
        self.columns[0].as_string()
    }

    /// Joins batches of one schema, of which there must be at least one.
    pub fn concat(parts: &[&Self]) -> Result<Self> {
        let column = |index: usize| concat(&parts.iter().map(|part| &*part.columns[index]).collect::<Vec<_>>());
        let deleted = parts.iter().flat_map(|part| (0..part.keys().len()).map(|row| Some(part.is_deleted(row))));
        Ok(Self {
            schema: parts[0].schema.clone(),
            columns: (0..parts[0].columns.len()).map(column).collect::<Result<_, _>>()?,
            deleted: parts.iter().any(|part| part.deleted.is_some()).then(|| deleted.collect()),
        })
    }

    /// Picks rows, each by its batch and its index there, from batches of one schema.
    pub(crate) fn interleave(parts: &[&Self], picks: &[(usize, usize)]) -> Result<Self> {
        let column =
            |index: usize| interleave(&parts.iter().map(|part| &*part.columns[index]).collect::<Vec<_>>(), picks);
        let deleted = picks.iter().map(|(part, row)| Some(parts[*part].is_deleted(*row)));
        Ok(Self {
            schema: parts[0].schema.clone(),
            columns: (0..parts[0].columns.len()).map(column).collect::<Result<_, _>>()?,
            deleted: parts.iter().any(|part| part.deleted.is_some()).then(|| deleted.collect()),
        })
    }

    pub(crate) fn slice(&self, start: usize, count: usize) -> Self {
        Self {
            schema: self.schema.clone(),
            columns: self.columns.iter().map(|column| column.slice(start, count)).collect(),
            deleted: self.deleted.as_ref().map(|deleted| deleted.slice(start, count)),
        }
    }

    pub(crate) fn last_key(&self) -> &str {
        self.keys().value(self.keys().len() - 1)
    }

    /// The memory that the columns take.
    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|column| column.get_buffer_memory_size()).sum()
    }

    /// Whether a row deletes its key.
    pub fn is_deleted(&self, row: usize) -> bool {
        self.deleted.as_ref().is_some_and(|deleted| deleted.value(row))
    }

    /// The rows that `keep` marks.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let filter = |array: &dyn Array| arrow_select::filter::filter(array, keep);
        Ok(Self {
            schema: self.schema.clone(),
            columns: self.columns.iter().map(|column| filter(column)).collect::<Result<_, _>>()?,
            deleted: self.deleted.as_ref().map(|deleted| filter(deleted)).transpose()?.map(|d| d.as_boolean().clone()),
        })
    }
}

/// Stored rows that a look-up found.
pub struct Found {
    /// The rows, all from one file.
    pub rows: Rows,
    /// For each row, the index of its key among those asked for.
    pub asked: Vec<usize>,
}

/// A data file's manifest entry, with its key bounds decoded.
#[derive(Debug)]
pub(crate) struct DataFile {
    pub bucket: Arc<Bucket>,
    pub meta: FileMeta,
    pub min_key: String,
    pub max_key: String,
}

impl DataFile {
    pub fn new(bucket: Arc<Bucket>, meta: FileMeta) -> Result<Self> {
        let key = |row: &[u8]| match binary_row::field(row, 0, ColumnType::String) {
            Some(Datum::Text(key)) => Ok(key),
            _ => {
                Err(Error::damaged(format_args!("the manifest entry of {}", meta.name), "its key bounds are not text"))
            }
        };
        Ok(Self { min_key: key(&meta.min_key)?, max_key: key(&meta.max_key)?, bucket, meta })
    }

    pub fn name(&self) -> &str {
        &self.meta.name
    }

    pub fn path(&self) -> String {
        self.bucket.path(&self.meta.name)
    }

    pub fn entry(&self, kind: i32) -> Entry {
        Entry::new(kind, &self.bucket, self.meta.clone())
    }

    /// Whether the two ranges of keys meet, in whatever buckets.
    pub fn shares_keys(&self, other: &Self) -> bool {
        self.min_key <= other.max_key && other.min_key <= self.max_key
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.shares_keys(other) && self.bucket == other.bucket
    }

    pub fn on_level(&self, level: i32) -> Self {
        Self {
            bucket: self.bucket.clone(),
            meta: FileMeta { level, ..self.meta.clone() },
            min_key: self.min_key.clone(),
            max_key: self.max_key.clone(),
        }
    }
}
