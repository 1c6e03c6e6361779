//! A table's columns and options: `schema/schema-<id>`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::{Error, Options, Result};

/// The name of the key, which is every table's first column.
pub const KEY: &str = "_id";

const TIMESTAMP: &str = "TIMESTAMP(6) WITH LOCAL TIME ZONE";

/// The type of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// `BOOLEAN`
    Boolean,
    /// `BIGINT`
    BigInt,
    /// `DOUBLE`
    Double,
    /// `DECIMAL(38, scale)`
    Decimal {
        /// Digits after the point.
        scale: u8,
    },
    /// An instant in microseconds. Iceberg's Java readers silently misread milliseconds.
    Timestamp,
    /// `BYTES`
    Bytes,
    /// `STRING`
    String,
}

impl ColumnType {
    /// The type of the Arrow arrays that hold such a column.
    pub fn arrow(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::BigInt => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Decimal { scale } => DataType::Decimal128(38, scale as i8),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(Arc::from("UTC"))),
            Self::Bytes => DataType::Binary,
            Self::String => DataType::Utf8,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let scale = text.strip_prefix("DECIMAL(38, ").and_then(|rest| rest.strip_suffix(')')?.parse().ok());
        let plain = [Self::Boolean, Self::BigInt, Self::Double, Self::Timestamp, Self::Bytes, Self::String];
        scale.map(|scale| Self::Decimal { scale }).or_else(|| plain.into_iter().find(|kind| kind.to_string() == text))
    }
}

impl std::fmt::Display for ColumnType {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Boolean => "BOOLEAN",
            Self::BigInt => "BIGINT",
            Self::Double => "DOUBLE",
            Self::Decimal { scale } => return write!(formatter, "DECIMAL(38, {scale})"),
            Self::Timestamp => TIMESTAMP,
            Self::Bytes => "BYTES",
            Self::String => "STRING",
        })
    }
}

/// A column. Files find it by its id, which is never reused.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// The field id in Paimon, Parquet and Iceberg.
    pub id: i32,
    /// The name that queries use.
    pub name: String,
    /// The type.
    pub kind: ColumnType,
    /// The description that catalogs show.
    pub comment: Option<String>,
}

/// One version of a table's columns and options.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    pub(crate) id: i64,
    /// The columns, key first.
    pub columns: Vec<Column>,
    /// The table's options, Paimon's and docweir's.
    pub options: BTreeMap<String, String>,
    highest_field_id: i32,
    comment: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SchemaFile {
    #[serde(default)]
    version: i32,
    id: i64,
    fields: Vec<FieldEntry>,
    highest_field_id: i32,
    partition_keys: Vec<String>,
    primary_keys: Vec<String>,
    options: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
    #[serde(default)]
    time_millis: i64,
}

#[derive(Serialize, Deserialize)]
struct FieldEntry {
    id: i32,
    name: String,
    #[serde(rename = "type")]
    kind: serde_json::Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
}

impl Schema {
    /// A table with only its key. Field ids start at 1, because Snowflake refuses 0.
    pub fn bare() -> Self {
        let mut schema =
            Self { id: 0, columns: vec![], options: Options::layout(), highest_field_id: 0, comment: None };
        schema.add(KEY.to_owned(), ColumnType::String, None);
        schema
    }

    /// The version's number.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// Adds a column and returns its id.
    pub fn add(&mut self, name: String, kind: ColumnType, comment: Option<String>) -> i32 {
        self.highest_field_id += 1;
        self.columns.push(Column { id: self.highest_field_id, name, kind, comment });
        self.highest_field_id
    }

    pub(crate) fn highest_field_id(&self) -> i32 {
        self.highest_field_id
    }

    pub(crate) fn column(&self, id: i32) -> Option<&Column> {
        // Ids rise from 1 unless another engine has dropped or moved a column.
        let usual = self.columns.get((id as usize).wrapping_sub(1)).filter(|column| column.id == id);
        usual.or_else(|| self.columns.iter().find(|column| column.id == id))
    }

    /// Whether a file written with `older` holds a column in a type that has since changed.
    pub(crate) fn retypes(&self, older: &Self) -> bool {
        older.columns.iter().any(|old| self.column(old.id).is_some_and(|new| new.kind != old.kind))
    }

    /// Whether a column of `older` was dropped or renamed, which docweir never does.
    pub(crate) fn loses_columns_of(&self, older: &Self) -> bool {
        older.columns.iter().any(|old| self.column(old.id).is_none_or(|new| new.name != old.name))
    }

    pub(crate) fn encode(&self, now_ms: i64) -> Vec<u8> {
        let field = |column: &Column| FieldEntry {
            id: column.id,
            name: column.name.clone(),
            kind: if column.name == KEY { "STRING NOT NULL".into() } else { column.kind.to_string().into() },
            description: column.comment.clone(),
        };
        let file = SchemaFile {
            version: 3,
            id: self.id,
            fields: self.columns.iter().map(field).collect(),
            highest_field_id: self.highest_field_id,
            partition_keys: vec![],
            primary_keys: vec![KEY.to_owned()],
            options: self.options.clone(),
            comment: self.comment.clone(),
            time_millis: now_ms,
        };
        serde_json::to_vec_pretty(&file).expect("a schema is plain data")
    }
}

impl TryFrom<SchemaFile> for Schema {
    type Error = Error;

    fn try_from(file: SchemaFile) -> Result<Self> {
        let keyed = file.fields.first().is_some_and(|key| key.name == KEY && key.kind == "STRING NOT NULL");
        if !keyed || file.primary_keys != [KEY] || !file.partition_keys.is_empty() {
            let shape = "unpartitioned, with the first column _id STRING as its only key";
            return Err(Error::Refused(format!("docweir needs a table that is {shape}; sync into a new table")));
        }
        let column = |field: FieldEntry| {
            let known = field.kind.as_str().and_then(ColumnType::parse);
            let kind = known.or((field.name == KEY).then_some(ColumnType::String)).ok_or_else(|| {
                Error::Refused(format!(
                    "docweir cannot write the column {} of type {}; drop it",
                    field.name, field.kind
                ))
            })?;
            Ok(Column { id: field.id, name: field.name, kind, comment: field.description })
        };
        Ok(Self {
            id: file.id,
            columns: file.fields.into_iter().map(column).collect::<Result<_>>()?,
            options: file.options,
            highest_field_id: file.highest_field_id,
            comment: file.comment,
        })
    }
}

pub(crate) fn path(id: i64) -> String {
    format!("schema/schema-{id}")
}
