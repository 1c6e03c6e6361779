//! How an action names and makes its tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use docweir_paimon::{ColumnType, KEY, Schema, TableName};

use crate::columns::java;
use crate::java::Dialect;
use crate::{Error, Namespace, Result};

/// What makes a job one of the two actions. [`crate::Action`] makes it.
#[derive(Debug)]
pub struct Rules {
    pub(super) database: String,
    pub(super) naming: Naming,
    pub(crate) dialect: Arc<Dialect>,
    pub(crate) start: Start,
    pub(super) primary_keys: Vec<String>,
    /// By collection, where they differ from the job's.
    pub(super) partition_keys: BTreeMap<String, Vec<String>>,
    pub(super) new_table_options: BTreeMap<String, String>,
}

/// Where a table without a position starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Start {
    Copy,
    Latest,
    /// Seconds since the Unix epoch.
    At(u32),
}

#[derive(Debug)]
pub(super) enum Naming {
    One(String),
    PerCollection { prefix: Affix, suffix: Affix, mapping: BTreeMap<String, String> },
}

#[derive(Debug)]
pub(super) struct Affix {
    pub usual: String,
    pub by_database: BTreeMap<String, String>,
}

impl Affix {
    fn of(&self, name: &Namespace) -> &str {
        self.by_database.get(&name.database.to_lowercase()).unwrap_or(&self.usual)
    }
}

impl Rules {
    pub(crate) fn table_of(&self, name: &Namespace) -> TableName {
        let table = match &self.naming {
            Naming::One(table) => table.clone(),
            Naming::PerCollection { prefix, suffix, mapping } => match mapping.get(&name.collection.to_lowercase()) {
                Some(mapped) => self.dialect.fold(mapped).into_owned(),
                None => [prefix.of(name), &self.dialect.fold(&name.collection), suffix.of(name)].concat(),
            },
        };
        TableName::new(&self.database, &table)
    }

    /// Whether some collection could land in a table.
    pub(crate) fn may_write(&self, table: &TableName) -> bool {
        let (database, table) = table.unescaped();
        database == self.database && !matches!(&self.naming, Naming::One(only) if *only != table)
    }

    /// The table action has its table from the start. The other makes each at its collection's first document.
    pub(crate) fn has_one_table(&self) -> bool {
        matches!(self.naming, Naming::One(_))
    }

    /// The schema of a new table, given its collection's first document.
    pub(crate) fn new_schema(
        &self,
        name: &Namespace,
        first: Option<&[u8]>,
        partition_keys: &[String],
    ) -> Result<Schema> {
        let mut bare = Schema::with_paimon_defaults();
        bare.options = self.new_table_options.clone();
        let mut schema = java::evolve(&self.dialect, &Arc::new(bare), first.into_iter());
        let specified = &self.dialect.specified;
        schema.key_position = specified.iter().position(|(name, _)| self.dialect.fold(name) == KEY).unwrap_or(0);
        let keys = self.partition_keys.get(&*self.dialect.fold(&name.collection)).map_or(partition_keys, Vec::as_slice);
        for key in keys {
            match (schema.columns.iter().any(|column| column.name == *key), first) {
                (true, _) => {}
                (false, None) if specified.is_empty() => _ = schema.add(key.clone(), ColumnType::String, None),
                (false, _) if self.has_one_table() => {
                    return Err(Error::Refused(format!(
                        "the partition key {key} is neither a field of the first document nor a column that the \
                         arguments name; check its spelling"
                    )));
                }
                (false, _) => {
                    tracing::warn!("{name}: its table is not partitioned, because its first document has no {key}");
                    return Ok(schema);
                }
            }
        }
        schema.partition_by(keys, &self.primary_keys)?;
        Ok(schema)
    }
}
