//! What a user asks of one table of `sync`: its name, its columns, and the fields that must never reach it.

mod columns;
mod masks;
mod rewrite;
mod siblings;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use docweir_paimon::{ColumnType, KEY, TableName};

use crate::{Error, Namespace, Result, Selection, Settings};
pub use masks::MaskKey;
pub(crate) use masks::Masks;

/// The settings of the tables that one name or glob matches.
#[derive(Clone, Debug, Default)]
pub struct TableSettings {
    /// The table, as `name` or `database.name`, if it is not named as the collection is.
    pub table: Option<String>,
    /// How often its changes are committed.
    pub commit_interval: Option<Duration>,
    /// The fields or path columns to partition it by.
    pub partition_keys: Option<Vec<String>>,
    /// By field or path column, a type that never changes.
    pub types: BTreeMap<String, String>,
    /// By the name of a column, the path of the nested field that it holds.
    pub paths: BTreeMap<String, String>,
    /// The paths of fields to leave out.
    pub drop: Vec<String>,
    /// The paths of fields to replace by a keyed hash.
    pub hash: Vec<String>,
}

/// All settings that apply to one collection.
#[derive(Default)]
pub(crate) struct Shape {
    pub table: Option<TableName>,
    pub commit_interval: Option<Duration>,
    pub partition_keys: Vec<String>,
    /// With whether the column holds JSON.
    types: BTreeMap<String, (ColumnType, bool)>,
    paths: BTreeMap<String, String>,
    pub masks: Masks,
    key: Option<MaskKey>,
}

fn column_type(text: &str) -> Option<(ColumnType, bool)> {
    let text = text.to_uppercase().replace(' ', "");
    let scale = text.strip_prefix("DECIMAL(38,").and_then(|rest| rest.strip_suffix(')')?.parse().ok());
    let kind = match text.as_str() {
        "BOOLEAN" => ColumnType::Boolean,
        "BIGINT" => ColumnType::BigInt,
        "DOUBLE" => ColumnType::Double,
        "TIMESTAMP" => ColumnType::Timestamp,
        "BYTES" => ColumnType::Bytes,
        "STRING" | "JSON" => ColumnType::String,
        _ => ColumnType::Decimal { scale: scale.filter(|scale| *scale <= 18)? },
    };
    Some((kind, text == "JSON"))
}

impl Shape {
    /// Combines the settings that match a collection: masks add up, and otherwise its own name beats a glob.
    pub fn of(settings: &Settings, name: &Namespace) -> Result<Self> {
        let mut matching = Vec::new();
        for (pattern, table) in &settings.tables {
            matching.extend(Selection::new(&[pattern], &[])?.matches(name).then_some((pattern, table)));
        }
        matching.sort_by_key(|(pattern, _)| **pattern == name.to_string());
        let mut shape =
            Self { partition_keys: settings.partition_keys.clone(), key: settings.mask_key.clone(), ..Self::default() };
        for (pattern, table) in matching {
            shape
                .add(name, pattern, table)
                .map_err(|cause| Error::Refused(format!("[sync.tables.{pattern:?}]: {cause}")))?;
        }
        // A mask on a path column is one on the field that it holds.
        for masks in [&mut shape.masks.drop, &mut shape.masks.hash] {
            let held: Vec<_> = shape.paths.iter().filter(|(column, _)| masks.contains(*column)).collect();
            masks.extend(held.into_iter().map(|(_, path)| path.clone()));
        }
        Ok(shape)
    }

    fn add(&mut self, name: &Namespace, pattern: &str, settings: &TableSettings) -> Result<(), String> {
        if let Some(table) = &settings.table {
            let (database, table) = table.split_once('.').unwrap_or((&name.database, table));
            if pattern.contains(['*', '?']) || database.is_empty() || table.is_empty() {
                return Err("table takes NAME or DATABASE.NAME, and only under one collection's own name".into());
            }
            self.table = Some(TableName::new(database, table));
        }
        self.commit_interval = settings.commit_interval.or(self.commit_interval);
        if let Some(keys) = &settings.partition_keys {
            self.partition_keys.clone_from(keys);
        }
        for (field, text) in &settings.types {
            let kinds = "BOOLEAN, BIGINT, DOUBLE, DECIMAL(38, 0 to 18), TIMESTAMP, BYTES, STRING or JSON";
            self.types
                .insert(field.clone(), column_type(text).ok_or_else(|| format!("{text} is no type; give {kinds}"))?);
        }
        self.paths.extend(settings.paths.clone());
        let paths: BTreeSet<_> = settings.drop.iter().chain(&settings.hash).chain(settings.paths.values()).collect();
        if let Some(path) =
            paths.iter().find(|path| path.split('.').any(str::is_empty) || path.starts_with('$') || path.contains('['))
        {
            return Err(format!("{path:?} is no path; write names with dots between them, like address.city"));
        }
        let is_key = |path: &String| path.split('.').next() == Some(KEY);
        if settings.drop.iter().chain(&settings.hash).chain(self.types.keys()).chain(self.paths.keys()).any(is_key) {
            return Err("_id is the table's key, and cannot be masked, typed or replaced".into());
        }
        if let Some(path) = self.types.keys().find(|field| field.contains('.') && !self.paths.contains_key(*field)) {
            return Err(format!(
                "types takes top-level fields and path columns; give {path} a column under paths first"
            ));
        }
        let is_partial = |name: &str| name.contains('*') && !["*", "**"].contains(&name);
        if let Some(path) = paths.iter().find(|path| path.split('.').any(is_partial)) {
            return Err(format!("{path:?} would match nothing, because * stands for a whole name; list the fields"));
        }
        self.masks.add(&settings.drop, &settings.hash, self.key.as_ref())
    }

    /// Differs between two shapes that would write a document differently; nothing for the usual columns.
    pub fn recipe(&self) -> Option<String> {
        let types: BTreeMap<_, _> =
            self.types.iter().map(|(field, (kind, is_json))| (field, format!("{kind} {is_json}"))).collect();
        let is_usual = types.is_empty() && self.paths.is_empty() && self.masks.is_empty();
        (!is_usual).then(|| serde_json::json!({"types": types, "paths": self.paths, "masks": self.masks}).to_string())
    }
}
