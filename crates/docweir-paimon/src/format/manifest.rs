//! Manifests, manifest lists and index manifests, all under `manifest/`.

use std::sync::LazyLock;

use apache_avro::Codec;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

use super::avro::Layout;
use super::binary_row;
use super::bucket::{self, Bucket};
use crate::Schema;

pub const ADD: i32 = 0;
pub const DELETE: i32 = 1;
pub const DELETION_VECTORS: &str = "DELETION_VECTORS";
pub const HASHES: &str = "HASH";

pub fn path(name: &str) -> String {
    format!("manifest/{name}")
}

pub fn index_path(name: &str) -> String {
    format!("index/{name}")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stats {
    #[serde(rename = "_MIN_VALUES")]
    pub min: ByteBuf,
    #[serde(rename = "_MAX_VALUES")]
    pub max: ByteBuf,
    #[serde(rename = "_NULL_COUNTS")]
    pub null_counts: Option<Vec<Option<i64>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileMeta {
    #[serde(rename = "_FILE_NAME")]
    pub name: String,
    #[serde(rename = "_FILE_SIZE")]
    pub bytes: i64,
    #[serde(rename = "_ROW_COUNT")]
    pub rows: i64,
    #[serde(rename = "_MIN_KEY")]
    pub min_key: ByteBuf,
    #[serde(rename = "_MAX_KEY")]
    pub max_key: ByteBuf,
    #[serde(rename = "_KEY_STATS")]
    pub key_stats: Stats,
    #[serde(rename = "_VALUE_STATS")]
    pub value_stats: Stats,
    #[serde(rename = "_MIN_SEQUENCE_NUMBER")]
    pub min_sequence: i64,
    #[serde(rename = "_MAX_SEQUENCE_NUMBER")]
    pub max_sequence: i64,
    #[serde(rename = "_SCHEMA_ID")]
    pub schema_id: i64,
    #[serde(rename = "_LEVEL")]
    pub level: i32,
    #[serde(rename = "_EXTRA_FILES")]
    pub extra_files: Vec<String>,
    #[serde(rename = "_CREATION_TIME")]
    pub created_ms: Option<i64>,
    /// Tombstones that no vector hides.
    #[serde(rename = "_DELETE_ROW_COUNT")]
    pub delete_rows: Option<i64>,
    #[serde(rename = "_EMBEDDED_FILE_INDEX")]
    pub embedded_index: Option<ByteBuf>,
    /// 0 for an append, 1 for a compaction.
    #[serde(rename = "_FILE_SOURCE")]
    pub source: Option<i32>,
    /// The columns that `value_stats` covers; nothing means all.
    #[serde(rename = "_VALUE_STATS_COLS")]
    pub stats_columns: Option<Vec<String>>,
    #[serde(rename = "_EXTERNAL_PATH")]
    pub external_path: Option<String>,
}

/// A data file that a commit added or removed.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    #[serde(rename = "_VERSION")]
    version: i32,
    #[serde(rename = "_KIND")]
    pub kind: i32,
    #[serde(rename = "_PARTITION")]
    pub partition: ByteBuf,
    #[serde(rename = "_BUCKET")]
    pub bucket: i32,
    #[serde(rename = "_TOTAL_BUCKETS")]
    pub total_buckets: i32,
    #[serde(rename = "_FILE")]
    pub file: FileMeta,
}

impl Entry {
    pub fn new(kind: i32, bucket: &Bucket, file: FileMeta) -> Self {
        let partition = bucket.partition.clone().into();
        Self { version: 2, kind, partition, bucket: bucket.number, total_buckets: bucket.total, file }
    }
}

/// A manifest, as a manifest list names it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ManifestMeta {
    #[serde(rename = "_VERSION")]
    version: i32,
    #[serde(rename = "_FILE_NAME")]
    pub name: String,
    #[serde(rename = "_FILE_SIZE")]
    bytes: i64,
    #[serde(rename = "_NUM_ADDED_FILES")]
    added: i64,
    #[serde(rename = "_NUM_DELETED_FILES")]
    pub deleted: i64,
    #[serde(rename = "_PARTITION_STATS")]
    partition_stats: Stats,
    #[serde(rename = "_SCHEMA_ID")]
    schema_id: i64,
}

impl ManifestMeta {
    pub fn new(name: String, bytes: usize, entries: &[Entry], schema: &Schema) -> Self {
        let added = entries.iter().filter(|entry| entry.kind == ADD).count() as i64;
        let (deleted, partition_stats) = (entries.len() as i64 - added, partition_stats(entries, schema));
        Self { version: 2, name, bytes: bytes as i64, added, deleted, partition_stats, schema_id: schema.id }
    }
}

/// Readers skip a manifest by these.
fn partition_stats(entries: &[Entry], schema: &Schema) -> Stats {
    let width = schema.partition_columns().count();
    let (mut min, mut max, mut nulls) = (vec![None; width], vec![None; width], vec![0; width]);
    for (index, value) in entries.iter().flat_map(|entry| bucket::values(schema, &entry.partition).enumerate()) {
        if value.is_none() {
            nulls[index] += 1;
        } else if min[index].is_none() || value < min[index] {
            min[index] = value.clone();
        }
        if value > max[index] {
            max[index] = value;
        }
    }
    let null_counts = Some(nulls.into_iter().map(Some).collect());
    Stats { min: binary_row::encode(&min).into(), max: binary_row::encode(&max).into(), null_counts }
}

/// Where one data file's deletion vector lies in an index file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VectorRange {
    #[serde(rename = "f0")]
    pub data_file: String,
    /// The offset of the length word.
    #[serde(rename = "f1")]
    pub offset: i32,
    #[serde(rename = "f2")]
    pub length: i32,
    #[serde(rename = "_CARDINALITY")]
    pub cardinality: Option<i64>,
}

/// A live index file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexEntry {
    #[serde(rename = "_VERSION")]
    version: i32,
    #[serde(rename = "_KIND")]
    kind: i32,
    #[serde(rename = "_PARTITION")]
    pub partition: ByteBuf,
    #[serde(rename = "_BUCKET")]
    pub bucket: i32,
    #[serde(rename = "_INDEX_TYPE")]
    pub index_type: String,
    #[serde(rename = "_FILE_NAME")]
    pub name: String,
    #[serde(rename = "_FILE_SIZE")]
    pub bytes: i64,
    #[serde(rename = "_ROW_COUNT")]
    pub rows: i64,
    #[serde(rename = "_DELETIONS_VECTORS_RANGES")]
    pub ranges: Option<Vec<Option<VectorRange>>>,
}

impl IndexEntry {
    pub fn hashes(partition: &[u8], bucket: i32, name: String, bytes: i64) -> Self {
        let (partition, index_type) = (partition.to_vec().into(), HASHES.to_owned());
        Self { version: 1, kind: ADD, partition, bucket, index_type, name, bytes, rows: bytes / 4, ranges: None }
    }

    pub fn vectors(bucket: &Bucket, name: String, bytes: i64, ranges: Vec<VectorRange>) -> Self {
        Self {
            index_type: DELETION_VECTORS.to_owned(),
            rows: ranges.len() as i64,
            ranges: Some(ranges.into_iter().map(Some).collect()),
            ..Self::hashes(&bucket.partition, bucket.number, name, bytes)
        }
    }
}

fn record(name: &str, fields: Value) -> Value {
    let field = |(name, kind): (&String, &Value)| match kind {
        Value::Array(_) => json!({"name": name, "type": kind, "default": null}),
        _ => json!({"name": name, "type": kind}),
    };
    let fields: Vec<_> = fields.as_object().into_iter().flatten().map(field).collect();
    json!({"type": "record", "name": name, "namespace": "org.apache.paimon.avro.generated", "fields": fields})
}

fn array(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn stats(name: &str) -> Value {
    let counts = json!(["null", array(json!(["null", "long"]))]);
    record(name, json!({"_MIN_VALUES": "bytes", "_MAX_VALUES": "bytes", "_NULL_COUNTS": counts}))
}

fn layout(fields: Value) -> Layout {
    Layout::new(record("record", fields), Codec::Zstandard(apache_avro::ZstandardSettings::new(1)))
}

// Java reads these records by position, so the order of the fields is part of the format.
pub static MANIFEST: LazyLock<Layout> = LazyLock::new(|| {
    let file = json!({
        "_FILE_NAME": "string", "_FILE_SIZE": "long", "_ROW_COUNT": "long",
        "_MIN_KEY": "bytes", "_MAX_KEY": "bytes",
        "_KEY_STATS": stats("record__FILE__KEY_STATS"), "_VALUE_STATS": stats("record__FILE__VALUE_STATS"),
        "_MIN_SEQUENCE_NUMBER": "long", "_MAX_SEQUENCE_NUMBER": "long", "_SCHEMA_ID": "long", "_LEVEL": "int",
        "_EXTRA_FILES": array("string".into()),
        "_CREATION_TIME": ["null", {"type": "long", "logicalType": "timestamp-millis"}],
        "_DELETE_ROW_COUNT": ["null", "long"], "_EMBEDDED_FILE_INDEX": ["null", "bytes"],
        "_FILE_SOURCE": ["null", "int"], "_VALUE_STATS_COLS": ["null", array("string".into())],
        "_EXTERNAL_PATH": ["null", "string"],
    });
    layout(json!({
        "_VERSION": "int", "_KIND": "int", "_PARTITION": "bytes", "_BUCKET": "int", "_TOTAL_BUCKETS": "int",
        "_FILE": record("record__FILE", file),
    }))
});

pub static MANIFEST_LIST: LazyLock<Layout> = LazyLock::new(|| {
    layout(json!({
        "_VERSION": "int", "_FILE_NAME": "string", "_FILE_SIZE": "long",
        "_NUM_ADDED_FILES": "long", "_NUM_DELETED_FILES": "long",
        "_PARTITION_STATS": stats("record__PARTITION_STATS"), "_SCHEMA_ID": "long",
    }))
});

pub static INDEX_MANIFEST: LazyLock<Layout> = LazyLock::new(|| {
    let range = json!({"f0": "string", "f1": "int", "f2": "int", "_CARDINALITY": ["null", "long"]});
    layout(json!({
        "_VERSION": "int", "_KIND": "int", "_PARTITION": "bytes", "_BUCKET": "int", "_INDEX_TYPE": "string",
        "_FILE_NAME": "string", "_FILE_SIZE": "long", "_ROW_COUNT": "long",
        "_DELETIONS_VECTORS_RANGES": ["null", array(json!(["null", record("record__DELETIONS_VECTORS_RANGES", range)]))],
    }))
});
