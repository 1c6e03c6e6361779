//! The JSON of `metadata/v<N>.metadata.json`.

use serde_json::{Value, json};

use super::manifest::{Content, Entry, ManifestFile};
use crate::{Column, ColumnType, KEY, Schema, View};

pub fn schema(schema: &Schema) -> Value {
    let field = |column: &Column| {
        let kind = match column.kind {
            ColumnType::Boolean => "boolean".into(),
            ColumnType::Int => "int".into(),
            ColumnType::LocalMillis => "timestamp".into(),
            ColumnType::BigInt => "long".into(),
            ColumnType::Double => "double".into(),
            ColumnType::Decimal { scale } => format!("decimal(38, {scale})"),
            ColumnType::Timestamp => "timestamptz".into(),
            ColumnType::Bytes => "binary".into(),
            ColumnType::String => "string".into(),
        };
        let mut field = json!({"id": column.id, "name": column.name, "required": column.name == KEY, "type": kind});
        if let Some(comment) = &column.comment {
            field["doc"] = comment.as_str().into();
        }
        field
    };
    let fields: Vec<_> = schema.query_order().map(|index| field(&schema.columns[index])).collect();
    json!({"type": "struct", "schema-id": schema.id, "fields": fields})
}

pub fn encode(view: &View, table_uuid: &str, list_url: &str, manifests: &[(ManifestFile, Vec<Entry>)]) -> Vec<u8> {
    let (version, time_ms) = (view.state.notes.content_snapshot, view.state.time_ms());
    let files = |content: Content| {
        let files = manifests.iter().flat_map(|(_, entries)| entries).map(|entry| &entry.data_file);
        files.filter(move |file| file.content == content as i32)
    };
    let records = |content| files(content).map(|file| file.record_count).sum::<i64>().to_string();
    let metadata = json!({
        "format-version": 2,
        "table-uuid": table_uuid,
        "location": view.store().url(),
        "last-sequence-number": version,
        "last-updated-ms": time_ms,
        "last-column-id": view.schema.highest_field_id(),
        "current-schema-id": view.schema.id,
        "schemas": [schema(&view.schema)],
        "default-spec-id": 0,
        "partition-specs": [{"spec-id": 0, "fields": []}],
        "last-partition-id": 999,
        "default-sort-order-id": 0,
        "sort-orders": [{"order-id": 0, "fields": []}],
        // An Iceberg engine's clean-up would take Paimon's files for orphans.
        "properties": {"gc.enabled": "false"},
        "current-snapshot-id": version,
        "refs": {"main": {"snapshot-id": version, "type": "branch"}},
        "snapshots": [{
            "snapshot-id": version,
            "sequence-number": version,
            "timestamp-ms": time_ms,
            "schema-id": view.schema.id,
            "manifest-list": list_url,
            "summary": {
                "operation": "overwrite",
                "total-data-files": files(Content::Data).count().to_string(),
                "total-delete-files": files(Content::PositionDeletes).count().to_string(),
                "total-records": records(Content::Data),
                "total-position-deletes": records(Content::PositionDeletes),
                "total-equality-deletes": "0",
                "total-files-size": files(Content::Data).map(|file| file.file_size_in_bytes).sum::<i64>().to_string(),
            },
        }],
        "snapshot-log": [{"snapshot-id": version, "timestamp-ms": time_ms}],
        "metadata-log": [],
    });
    metadata.to_string().into_bytes()
}

/// The table's UUID and location, and its manifest list.
pub fn summary(metadata: &Value) -> Option<(&str, &str, &str)> {
    let list = metadata["snapshots"][0]["manifest-list"].as_str()?;
    Some((metadata["table-uuid"].as_str()?, metadata["location"].as_str()?, list))
}

pub fn time_ms(metadata: &Value) -> Option<i64> {
    metadata["last-updated-ms"].as_i64()
}
