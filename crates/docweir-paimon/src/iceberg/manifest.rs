//! Iceberg's manifests and manifest lists.

use std::sync::LazyLock;

use apache_avro::Codec;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

use super::metadata;
use crate::format::OURS;
use crate::format::avro::Layout;
use crate::format::binary_row::{Datum, shortest_bytes};
use crate::{LiveFile, Schema};

pub const FILE_PATH_ID: i32 = 2_147_483_546;
pub const POSITION_ID: i32 = 2_147_483_545;

const EXISTING: i32 = 0;
const ADDED: i32 = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Data = 0,
    PositionDeletes = 1,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    status: i32,
    snapshot_id: Option<i64>,
    sequence_number: Option<i64>,
    file_sequence_number: Option<i64>,
    pub data_file: File,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct File {
    pub content: i32,
    pub file_path: String,
    file_format: String,
    partition: NoPartition,
    pub record_count: i64,
    pub file_size_in_bytes: i64,
    value_counts: Option<Vec<Pair<i64>>>,
    null_value_counts: Option<Vec<Pair<i64>>>,
    nan_value_counts: Option<Vec<Pair<i64>>>,
    lower_bounds: Option<Vec<Pair<ByteBuf>>>,
    upper_bounds: Option<Vec<Pair<ByteBuf>>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct NoPartition {}

#[derive(Clone, Serialize, Deserialize)]
struct Pair<T> {
    key: i32,
    value: T,
}

#[derive(Serialize, Deserialize)]
pub struct ManifestFile {
    pub manifest_path: String,
    manifest_length: i64,
    partition_spec_id: i32,
    pub content: i32,
    sequence_number: i64,
    min_sequence_number: i64,
    added_snapshot_id: i64,
    added_files_count: i32,
    existing_files_count: i32,
    deleted_files_count: i32,
    added_rows_count: i64,
    existing_rows_count: i64,
    deleted_rows_count: i64,
}

impl File {
    fn new(content: Content, file_path: String, rows: u64, bytes: u64) -> Self {
        let (record_count, file_size_in_bytes) = (rows as i64, bytes as i64);
        let file_format = "PARQUET".to_owned();
        Self { content: content as i32, file_path, file_format, record_count, file_size_in_bytes, ..Self::default() }
    }

    fn bound(&mut self, key: i32, (lower, upper): (Datum, Datum)) {
        let pair = |datum| {
            let bytes = match datum {
                Datum::Boolean(value) => vec![value.into()],
                Datum::Int(value) => value.to_le_bytes().into(),
                Datum::Long(value) | Datum::Micros(value) => value.to_le_bytes().into(),
                Datum::Double(value) => value.to_le_bytes().into(),
                Datum::Decimal(value) => shortest_bytes(value),
                Datum::Text(text) => text.into_bytes(),
            };
            Pair { key, value: bytes.into() }
        };
        self.lower_bounds.get_or_insert_default().push(pair(lower));
        self.upper_bounds.get_or_insert_default().push(pair(upper));
    }
}

impl Entry {
    fn new(data_file: File, version: i64) -> Self {
        let version = Some(version);
        Self { status: ADDED, snapshot_id: version, sequence_number: version, file_sequence_number: version, data_file }
    }

    pub fn data(live: &LiveFile, url: String, version: i64) -> Self {
        let mut file = File::new(Content::Data, url, live.rows(), live.bytes());
        for (index, column) in live.schema.columns.iter().enumerate() {
            let (key, mut stats) = (column.id, live.stats(column.id));
            if index == 0 {
                // Sixteen characters of an ObjectId would prune far less than the whole key.
                stats.bounds = Some((Datum::Text(live.data.min_key.clone()), Datum::Text(live.data.max_key.clone())));
            }
            if let Some(nulls) = stats.nulls {
                file.value_counts.get_or_insert_default().push(Pair { key, value: live.rows() as i64 });
                file.null_value_counts.get_or_insert_default().push(Pair { key, value: nulls });
            }
            match stats.bounds {
                // Only our own bounds on a DOUBLE promise that it holds no NaN.
                Some((Datum::Double(_), _)) if !live.name().contains(OURS) => {}
                Some(bounds) => {
                    if matches!(bounds.0, Datum::Double(_)) {
                        file.nan_value_counts.get_or_insert_default().push(Pair { key, value: 0 });
                    }
                    file.bound(key, bounds);
                }
                None => {}
            }
        }
        Self::new(file, version)
    }

    /// A position-delete file that names the data files from `targets.0` to `targets.1`.
    pub fn deletes(url: String, rows: u64, bytes: u64, targets: (String, String), version: i64) -> Self {
        let mut file = File::new(Content::PositionDeletes, url, rows, bytes);
        file.bound(FILE_PATH_ID, (Datum::Text(targets.0), Datum::Text(targets.1)));
        Self::new(file, version)
    }
}

pub fn encode(
    url: String,
    content: Content,
    entries: &[Entry],
    version: i64,
    schema: &Schema,
) -> (ManifestFile, Vec<u8>) {
    let status = |entry: &Entry| if entry.snapshot_id == Some(version) { ADDED } else { EXISTING };
    let header = [
        ("schema", metadata::schema(schema).to_string()),
        ("schema-id", schema.id.to_string()),
        ("partition-spec", "[]".into()),
        ("partition-spec-id", "0".into()),
        ("format-version", "2".into()),
        ("content", if content == Content::Data { "data" } else { "deletes" }.into()),
    ];
    let bytes = MANIFEST.encode(entries.iter().map(|entry| Entry { status: status(entry), ..entry.clone() }), &header);
    let rows = |wanted| entries.iter().filter(move |entry| status(entry) == wanted).map(|e| e.data_file.record_count);
    let file = ManifestFile {
        manifest_path: url,
        manifest_length: bytes.len() as i64,
        partition_spec_id: 0,
        content: content as i32,
        sequence_number: version,
        min_sequence_number: entries.iter().filter_map(|entry| entry.sequence_number).min().unwrap_or(version),
        added_snapshot_id: version,
        added_files_count: rows(ADDED).count() as i32,
        existing_files_count: rows(EXISTING).count() as i32,
        deleted_files_count: 0,
        added_rows_count: rows(ADDED).sum(),
        existing_rows_count: rows(EXISTING).sum(),
        deleted_rows_count: 0,
    };
    (file, bytes)
}

pub fn encode_list<'a>(manifests: impl Iterator<Item = &'a ManifestFile>, version: i64) -> Vec<u8> {
    let header = [
        ("snapshot-id", version.to_string()),
        ("sequence-number", version.to_string()),
        ("format-version", "2".into()),
    ];
    LIST.encode(manifests, &header)
}

fn record(name: &str, fields: &[(&str, i32, Value)]) -> Value {
    let field = |(name, id, kind): &(&str, i32, Value)| match kind {
        Value::Array(_) => json!({"name": name, "type": kind, "default": null, "field-id": id}),
        _ => json!({"name": name, "type": kind, "field-id": id}),
    };
    json!({"type": "record", "name": name, "fields": fields.iter().map(field).collect::<Vec<_>>()})
}

/// An optional map from a field id. Its value's id is one above its key's.
fn by_column(key_id: i32, value: &str) -> Value {
    let pair = [("key", key_id, "int".into()), ("value", key_id + 1, value.into())];
    json!(["null", {"type": "array", "logicalType": "map", "items": record(&format!("k{key_id}_v{}", key_id + 1), &pair)}])
}

/// DuckDB refuses zstd in these files.
fn layout(schema: Value) -> Layout {
    Layout::new(schema, Codec::Deflate(Default::default()))
}

static MANIFEST: LazyLock<Layout> = LazyLock::new(|| {
    let file = [
        ("content", 134, "int".into()),
        ("file_path", 100, "string".into()),
        ("file_format", 101, "string".into()),
        ("partition", 102, record("r102", &[])),
        ("record_count", 103, "long".into()),
        ("file_size_in_bytes", 104, "long".into()),
        ("value_counts", 109, by_column(119, "long")),
        ("null_value_counts", 110, by_column(121, "long")),
        ("nan_value_counts", 137, by_column(138, "long")),
        ("lower_bounds", 125, by_column(126, "bytes")),
        ("upper_bounds", 128, by_column(129, "bytes")),
    ];
    let entry = [
        ("status", 0, "int".into()),
        ("snapshot_id", 1, json!(["null", "long"])),
        ("sequence_number", 3, json!(["null", "long"])),
        ("file_sequence_number", 4, json!(["null", "long"])),
        ("data_file", 2, record("r2", &file)),
    ];
    layout(record("manifest_entry", &entry))
});

static LIST: LazyLock<Layout> = LazyLock::new(|| {
    let fields = [
        ("manifest_path", 500, "string"),
        ("manifest_length", 501, "long"),
        ("partition_spec_id", 502, "int"),
        ("content", 517, "int"),
        ("sequence_number", 515, "long"),
        ("min_sequence_number", 516, "long"),
        ("added_snapshot_id", 503, "long"),
        ("added_files_count", 504, "int"),
        ("existing_files_count", 505, "int"),
        ("deleted_files_count", 506, "int"),
        ("added_rows_count", 512, "long"),
        ("existing_rows_count", 513, "long"),
        ("deleted_rows_count", 514, "long"),
    ];
    layout(record("manifest_file", &fields.map(|(name, id, kind)| (name, id, kind.into()))))
});
