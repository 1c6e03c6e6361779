//! What one snapshot holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::assign::Assigner;
use crate::data::{ColumnStats, DataFile, column_stats};
use crate::format::binary_row::Datum;
use crate::format::bucket::Bucket;
use crate::format::manifest::{self, IndexEntry, ManifestMeta, VectorRange};
use crate::format::snapshot::{Claim, Notes, Snapshot};
use crate::format::vectors;
use crate::{ColumnType, Error, Result, Schema, Store};

/// The files and the notes of one snapshot.
#[derive(Clone, Debug, Default)]
pub struct State {
    /// Has id 0 before the first commit.
    pub(crate) snapshot: Snapshot,
    pub(crate) notes: Notes,
    pub(crate) manifests: Vec<ManifestMeta>,
    pub(crate) files: Vec<LiveFile>,
    /// Another engine's files on level 0, where some readers do not see them. The next commit removes them.
    pub(crate) strays: Vec<LiveFile>,
    /// The index files of dynamic buckets.
    pub(crate) hashes: Arc<[IndexEntry]>,
    /// Knows `hashes`, and is handed on for as long as only this process changes them.
    pub(crate) assigner: Arc<Assigner>,
    /// Whether docweir made this snapshot, and so knows its index manifest to be tidy.
    pub(crate) ours: bool,
}

/// A data file in a snapshot.
#[derive(Clone, Debug)]
pub struct LiveFile {
    pub(crate) data: Arc<DataFile>,
    /// The schema that it was written with.
    pub(crate) schema: Arc<Schema>,
    pub(crate) vector: Option<Arc<Vector>>,
}

/// Where a deletion vector is stored.
#[derive(Debug)]
pub(crate) struct Vector {
    pub index_file: String,
    pub index_bytes: i64,
    pub range: VectorRange,
}

impl State {
    /// The snapshot's number; 0 before the first commit.
    pub fn id(&self) -> i64 {
        self.snapshot.id
    }

    /// When the snapshot was committed.
    pub fn time_ms(&self) -> i64 {
        self.snapshot.time_millis
    }

    /// The last snapshot that changed files or columns.
    pub fn content_snapshot(&self) -> i64 {
        self.notes.content_snapshot
    }

    /// What the last append was given to store.
    pub fn checkpoint(&self) -> Option<&str> {
        self.notes.checkpoint.as_deref()
    }

    /// The claim of the process that took the table last.
    pub fn claim(&self) -> Claim {
        self.notes.claim.clone()
    }

    /// The last snapshot by which another engine had changed the table.
    pub fn foreign_snapshot(&self) -> Option<i64> {
        self.notes.foreign_snapshot
    }

    /// The data files.
    pub fn files(&self) -> &[LiveFile] {
        &self.files
    }

    /// Whether another engine has left rows that the next commit will drop.
    pub fn has_strays(&self) -> bool {
        !self.strays.is_empty()
    }

    pub(crate) fn buckets(&self) -> BTreeMap<Arc<Bucket>, Vec<LiveFile>> {
        by_bucket(&self.files)
    }

    /// The rows that a query sees. Without deletion vectors, replaced and deleted ones count until they are merged.
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows() - file.hidden_rows()).sum()
    }
}

pub(crate) fn by_bucket(files: &[LiveFile]) -> BTreeMap<Arc<Bucket>, Vec<LiveFile>> {
    let mut buckets = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        buckets.entry(file.data.bucket.clone()).or_default().push(file.clone());
    }
    buckets
}

impl LiveFile {
    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.data.meta.bytes as u64
    }

    /// Its rows, hidden ones included.
    pub fn rows(&self) -> u64 {
        self.data.meta.rows as u64
    }

    /// The rows that were replaced or deleted.
    pub fn hidden_rows(&self) -> u64 {
        self.vector.as_ref().and_then(|vector| vector.range.cardinality).unwrap_or(0) as u64
    }

    pub(crate) fn name(&self) -> &str {
        self.data.name()
    }

    pub(crate) fn level(&self) -> i32 {
        self.data.meta.level
    }

    pub(crate) fn on_level(&self, level: i32) -> Self {
        Self { data: Arc::new(self.data.on_level(level)), ..self.clone() }
    }

    pub(crate) fn has_tombstones(&self) -> bool {
        self.data.meta.delete_rows != Some(0)
    }

    pub(crate) fn created_ms(&self) -> i64 {
        self.data.meta.created_ms.unwrap_or(0)
    }

    pub(crate) fn stats(&self, column_id: i32) -> ColumnStats {
        column_stats(&self.data.meta, &self.schema, column_id)
    }

    /// A bound on the whole part of the numbers in a BIGINT or DECIMAL column, without sign.
    pub(crate) fn magnitude(&self, column_id: i32) -> u128 {
        let stats = self.stats(column_id);
        let all_null = stats.nulls == Some(self.rows() as i64);
        match (stats.bounds, self.schema.column(column_id).map(|column| column.kind)) {
            (Some((Datum::Long(min), Datum::Long(max))), _) => min.unsigned_abs().max(max.unsigned_abs()).into(),
            (Some((Datum::Decimal(min), Datum::Decimal(max))), Some(ColumnType::Decimal { scale })) => {
                min.unsigned_abs().max(max.unsigned_abs()) / 10_u128.pow(scale.into())
            }
            (_, Some(ColumnType::BigInt)) if !all_null => 1 << 63,
            (_, Some(ColumnType::Decimal { scale })) if !all_null => 10_u128.pow(38 - u32::from(scale)) - 1,
            _ => 0,
        }
    }

    pub(crate) async fn hidden(&self, store: &Store) -> Result<RoaringBitmap> {
        let Some(vector) = &self.vector else { return Ok(RoaringBitmap::new()) };
        let path = manifest::index_path(&vector.index_file);
        let bytes = store.get_tail(&path, 0..vector.index_bytes as u64).await?;
        vectors::decode(&bytes, &vector.range).ok_or_else(|| Error::damaged(store.url_of(&path), "a vector is corrupt"))
    }
}
