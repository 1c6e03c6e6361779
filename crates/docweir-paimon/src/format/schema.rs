//! A table's columns and options: `schema/schema-<id>`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{ColumnType, Error, Options, Result};

/// The name of the key, which every table has.
pub const KEY: &str = "_id";

const NOT_NULL: &str = " NOT NULL";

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
    /// The type as the schema spells it, for a key or partition column, whose type never changes.
    declared: Option<String>,
}

impl Column {
    /// The `CHAR(n)` or `VARCHAR(n)` that another program declared a key or partition column as.
    pub fn declared_length(&self) -> Option<(&str, u32)> {
        let (kind, length) = self.declared.as_deref()?.trim_end_matches(NOT_NULL).strip_suffix(')')?.split_once('(')?;
        kind.ends_with("CHAR").then_some(kind).zip(length.parse().ok())
    }

    /// Whether it is in the primary key.
    pub fn is_required(&self) -> bool {
        self.declared.as_ref().is_some_and(|declared| declared.ends_with(NOT_NULL))
    }
}

/// One version of a table's columns and options.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    pub(crate) id: i64,
    /// The columns, key first.
    pub columns: Vec<Column>,
    /// The table's options, Paimon's and docweir's.
    pub options: BTreeMap<String, String>,
    /// Where the key stands among the columns that queries see.
    pub key_position: usize,
    partition_keys: Vec<String>,
    primary_keys: Vec<String>,
    highest_field_id: i32,
    comment: Option<String>,
    /// A column of a type that docweir lacks.
    unfit: Option<String>,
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
    /// A table with only its key, laid out so that no reader has to merge.
    pub fn bare() -> Self {
        Self { options: Options::layout(), ..Self::with_paimon_defaults() }
    }

    /// A table with only its key and no options. Field ids start at 1, because Snowflake refuses 0.
    pub fn with_paimon_defaults() -> Self {
        let (kind, declared) = (ColumnType::String, Some(format!("STRING{NOT_NULL}")));
        Self {
            id: 0,
            columns: vec![Column { id: 1, name: KEY.to_owned(), kind, comment: None, declared }],
            options: BTreeMap::new(),
            key_position: 0,
            partition_keys: vec![],
            primary_keys: vec![KEY.to_owned()],
            highest_field_id: 1,
            comment: None,
            unfit: None,
        }
    }

    /// Partitions a table that is yet to be created. Those of the columns that are `in_key` join the primary key.
    pub fn partition_by(&mut self, names: &[String], in_key: &[String]) -> Result<()> {
        for name in names {
            let is_new = !self.partition_keys.contains(name);
            let column = self.columns[1..].iter_mut().find(|column| column.name == *name && is_new);
            let column = column.filter(|column| can_partition(column.kind)).ok_or_else(|| {
                Error::Refused(format!(
                    "cannot partition by {name}; name each text or integer column once, and not _id"
                ))
            })?;
            let in_key = in_key.contains(name);
            column.declared = Some(format!("{}{}", column.kind, if in_key { NOT_NULL } else { "" }));
            self.partition_keys.push(name.clone());
            self.primary_keys.extend(in_key.then(|| name.clone()));
        }
        Ok(())
    }

    /// The names of the partition columns.
    pub fn partition_keys(&self) -> &[String] {
        &self.partition_keys
    }

    /// `_id`, and perhaps partition columns.
    pub fn primary_keys(&self) -> &[String] {
        &self.primary_keys
    }

    /// The table's description.
    pub fn comment(&self) -> Option<&str> {
        self.comment.as_deref()
    }

    /// The indexes of the partition columns.
    pub(crate) fn partition_columns(&self) -> impl Iterator<Item = usize> {
        self.partition_keys.iter().filter_map(|name| self.columns.iter().position(|column| column.name == *name))
    }

    /// The indexes of the columns, in the order in which queries see them.
    pub fn query_order(&self) -> impl Iterator<Item = usize> + use<> {
        (1..=self.key_position).chain([0]).chain(self.key_position + 1..self.columns.len())
    }

    /// The version's number.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// Adds a column and returns its id.
    pub fn add(&mut self, name: String, kind: ColumnType, comment: Option<String>) -> i32 {
        self.highest_field_id += 1;
        self.columns.push(Column { id: self.highest_field_id, name, kind, comment, declared: None });
        self.highest_field_id
    }

    pub(crate) fn check_types(&self) -> Result<()> {
        let refusal = |column| {
            Error::Refused(format!("docweir cannot write the column {column}; drop it, or sync into a new table"))
        };
        self.unfit.as_ref().map_or(Ok(()), |column| Err(refusal(column)))
    }

    pub(crate) fn highest_field_id(&self) -> i32 {
        self.highest_field_id
    }

    pub(crate) fn column(&self, id: i32) -> Option<&Column> {
        // Ids rise from the key's unless a column was dropped or moved.
        let usual = self.columns.get(id.wrapping_sub(self.columns[0].id) as usize).filter(|column| column.id == id);
        usual.or_else(|| self.columns.iter().find(|column| column.id == id))
    }

    /// Whether a file written with `older` holds a column that has since changed its type, or gone.
    pub(crate) fn retypes(&self, older: &Self) -> bool {
        older.columns.iter().any(|old| self.column(old.id).is_none_or(|new| new.kind != old.kind))
    }

    /// Whether a column of `older` was dropped or renamed.
    pub(crate) fn loses_columns_of(&self, older: &Self) -> bool {
        older.columns.iter().any(|old| self.column(old.id).is_none_or(|new| new.name != old.name))
    }

    pub(crate) fn encode(&self, now_ms: i64) -> Vec<u8> {
        let field = |column: &Column| FieldEntry {
            id: column.id,
            name: column.name.clone(),
            kind: column.declared.clone().unwrap_or_else(|| column.kind.to_string()).into(),
            description: column.comment.clone(),
        };
        let file = SchemaFile {
            version: 3,
            id: self.id,
            fields: self.query_order().map(|index| field(&self.columns[index])).collect(),
            highest_field_id: self.highest_field_id,
            partition_keys: self.partition_keys.clone(),
            primary_keys: self.primary_keys.clone(),
            options: self.options.clone(),
            comment: self.comment.clone(),
            time_millis: now_ms,
        };
        serde_json::to_vec_pretty(&file).expect("a schema is plain data")
    }
}

impl TryFrom<SchemaFile> for Schema {
    type Error = Error;

    fn try_from(mut file: SchemaFile) -> Result<Self> {
        let mut unfit = None;
        let column = |field: FieldEntry| {
            let spelt = field.kind.as_str().unwrap_or_default();
            let is_key = field.name == KEY || file.partition_keys.contains(&field.name);
            let kind =
                ColumnType::parse(spelt.trim_end_matches(NOT_NULL)).filter(|kind| !is_key || can_partition(*kind));
            if kind.is_none() {
                unfit.get_or_insert(format!("{} of type {}", field.name, field.kind));
            }
            // No statistics of bytes are read, and nothing else is of a column that a later version has dropped.
            let (kind, declared) = (kind.unwrap_or(ColumnType::Bytes), is_key.then(|| spelt.to_owned()));
            Column { id: field.id, name: field.name, kind, comment: field.description, declared }
        };
        let mut columns: Vec<_> = file.fields.into_iter().map(column).collect();
        let is_keyed = file.primary_keys.iter().filter(|name| !file.partition_keys.contains(name)).eq([KEY]);
        let key = columns.iter().position(|column| is_keyed && column.name == KEY && column.kind == ColumnType::String);
        let key_position = key.ok_or_else(|| {
            Error::Refused(format!(
                "the table's primary key is {:?}, and docweir needs _id STRING, with no other but partition \
                 columns; sync into a new table",
                file.primary_keys
            ))
        })?;
        columns[..=key_position].rotate_right(1);
        // Paimon's defaults have changed twice.
        for (last_version, key, value) in [(1, "bucket", "1"), (2, "file.format", "orc")] {
            if file.version <= last_version {
                file.options.entry(key.to_owned()).or_insert_with(|| value.to_owned());
            }
        }
        Ok(Self {
            id: file.id,
            columns,
            options: file.options,
            key_position,
            partition_keys: file.partition_keys,
            primary_keys: file.primary_keys,
            highest_field_id: file.highest_field_id,
            comment: file.comment,
            unfit,
        })
    }
}

fn can_partition(kind: ColumnType) -> bool {
    matches!(kind, ColumnType::String | ColumnType::Int | ColumnType::BigInt | ColumnType::Boolean)
}

pub(crate) fn path(id: i64) -> String {
    format!("schema/schema-{id}")
}
