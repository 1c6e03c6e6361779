//! What an entry should say, whatever the catalog.

use std::collections::{HashMap, HashSet};
use std::fmt;

use async_trait::async_trait;
use docweir_paimon::{Table, TableName, View};
use tokio::sync::Semaphore;

use crate::names::{self, ICEBERG_SUFFIX};
use crate::{Error, Result};

/// A table's name in a catalog.
pub struct Name {
    pub database: String,
    pub table: String,
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.database, self.table)
    }
}

/// A column in Hive's words.
pub struct Field {
    pub name: String,
    pub kind: String,
    pub comment: Option<String>,
}

/// The state of a table that its entry has to reach.
pub struct Wanted<'a> {
    pub name: Name,
    pub table: &'a Table,
    pub view: View,
    /// The Iceberg version to point at; 0 for a Paimon entry.
    pub version: i64,
}

#[async_trait]
pub trait Catalog: Send + Sync {
    /// Names the catalog in a file name and in the status.
    fn label(&self) -> &'static str;

    /// Makes the entry, and its database, or brings it up to date. Fails if the name is another table's.
    async fn write(&self, wanted: &Wanted<'_>) -> Result<()>;

    /// The folder that the catalog has, or would choose, for a table.
    async fn locate(&self, _: &Name) -> Result<Option<String>> {
        Ok(None)
    }
}

/// A catalog, and what all its entries share.
pub struct Target {
    pub catalog: Box<dyn Catalog>,
    pub is_iceberg: bool,
    /// One metastore holds both kinds of entry.
    pub shares_metastore: bool,
    pub lowers_names: bool,
    pub calls: Semaphore,
}

impl Target {
    pub fn name_of(&self, table: &TableName) -> Name {
        let (database, table) = table.unescaped();
        let suffix = if self.is_iceberg && self.shares_metastore { ICEBERG_SUFFIX } else { "" };
        let name = |name: &str| match name.to_lowercase() {
            lower if self.lowers_names && names::is_plain(&lower) => lower,
            _ => names::plain(name),
        };
        Name { database: name(&database), table: name(&table) + suffix }
    }
}

impl Wanted<'_> {
    /// The folder that holds the table's.
    pub fn database_url(&self) -> &str {
        self.table.url().rsplit_once('/').map_or("", |(parent, _)| parent)
    }

    pub fn fields(&self) -> Vec<Field> {
        let (schema, mut taken) = (self.view.schema(), HashSet::new());
        // Only a case-sensitive action's table has names that differ by case alone.
        let mut field = |column: &docweir_paimon::Column| Field {
            name: Some(column.name.to_lowercase())
                .filter(|name| taken.insert(name.clone()))
                .unwrap_or_else(|| format!("{}_{}", column.name.to_lowercase(), column.id)),
            kind: match column.declared_length() {
                // Paimon's connector refuses an entry whose types are not exactly its own.
                Some((kind @ "CHAR", length @ ..=255) | (kind @ "VARCHAR", length @ ..=65_535))
                    if self.version == 0 =>
                {
                    format!("{}({length})", kind.to_lowercase())
                }
                _ => names::hive_type(column.kind, self.version > 0),
            },
            comment: column.comment.as_deref().map(names::short),
        };
        schema.query_order().map(|index| field(&schema.columns[index])).collect()
    }

    pub fn foreign(&self) -> Error {
        Error(format!("the catalog's {} {FOREIGN}; rename or drop that entry", self.name))
    }

    /// The parameters to set on an Iceberg entry, given those that it has; nothing if it is current.
    pub async fn iceberg_move(
        &self,
        existing: Option<&HashMap<String, String>>,
    ) -> Result<Option<Vec<(String, String)>>> {
        let url = self.table.iceberg_url(self.version);
        let parameters = [("table_type", "ICEBERG"), ("EXTERNAL", "TRUE"), (POINTER, &url)];
        let mut parameters = parameters.map(|(key, value)| (key.to_owned(), value.to_owned())).to_vec();
        let Some(existing) = existing else { return Ok(Some(parameters)) };
        let pointer = existing.get(POINTER).ok_or_else(|| self.foreign())?;
        let version = version_in(pointer, self.table.url()).ok_or_else(|| self.foreign())?;
        // A later version that does not exist is from before a rollback, or from a table that was removed.
        if version == self.version || (version > self.version && self.table.has_iceberg_version(version).await?) {
            return Ok(None);
        }
        parameters.push(("previous_metadata_location".to_owned(), pointer.clone()));
        Ok(Some(parameters))
    }
}

pub const FOREIGN: &str = "is another table, and is left alone";
pub const POINTER: &str = "metadata_location";

/// The version that a pointer names, if it is one of ours in this folder. An Iceberg engine names its own otherwise.
fn version_in(pointer: &str, folder: &str) -> Option<i64> {
    let (found, file) = pointer.rsplit_once("/metadata/v")?;
    file.strip_suffix(".metadata.json").filter(|_| names::same_folder(found, folder))?.parse().ok()
}
