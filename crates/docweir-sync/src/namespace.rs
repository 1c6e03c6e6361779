//! Names of collections, and the globs that choose among them.

use std::fmt;

use docweir_paimon::TableName;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::{Error, Result};

/// A database and a collection in it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Namespace {
    /// The database.
    pub database: String,
    /// The collection.
    pub collection: String,
}

impl Namespace {
    /// Names a collection.
    pub fn new(database: &str, collection: &str) -> Self {
        Self { database: database.to_owned(), collection: collection.to_owned() }
    }

    /// Reads `shop.orders`. A database's name has no dot, so the first one divides the two.
    pub fn parse(text: &str) -> Result<Self> {
        if text.contains("://") {
            // It may hold a password, so it is not repeated.
            return Err(Error::Refused("an address stands where a name such as shop.orders belongs".into()));
        }
        match text.split_once('.') {
            Some((database, collection)) if !database.is_empty() && !collection.is_empty() => {
                Ok(Self::new(database, collection))
            }
            _ => Err(Error::Refused(format!(
                "{text:?} is not a full name; write DATABASE.COLLECTION, or DATABASE.* for a whole database"
            ))),
        }
    }

    /// The table that it lands in.
    pub fn table(&self) -> TableName {
        TableName::new(&self.database, &self.collection)
    }

    pub(crate) fn of_table(table: &TableName) -> Self {
        let (database, collection) = table.unescaped();
        Self { database, collection }
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.database, self.collection)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub text: Namespace,
    database: WildMatch,
    collection: WildMatch,
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?'])
}

impl Pattern {
    fn parse(text: &str) -> Result<Self> {
        let text = Namespace::parse(text)?;
        Ok(Self { database: WildMatch::new(&text.database), collection: WildMatch::new(&text.collection), text })
    }

    fn covers_database(&self, database: &str) -> bool {
        let internal = ["admin", "config", "local"].contains(&database);
        self.text.database == database || (!internal && self.database.matches(database))
    }

    pub fn matches(&self, name: &Namespace) -> bool {
        let our_own = name.collection.starts_with("docweir_") && is_glob(&self.text.collection);
        self.covers_database(&name.database) && self.collection.matches(&name.collection) && !our_own
    }
}

/// The collections to work on.
#[derive(Clone, Debug)]
pub struct Selection {
    pub(crate) included: Vec<Pattern>,
    excluded: Vec<Pattern>,
}

impl Selection {
    /// Names or globs (`*`, `?`) to include and to leave out. An exclusion without a dot applies in every database.
    pub fn new<T: AsRef<str>>(included: &[T], excluded: &[T]) -> Result<Self> {
        let exclusion = |text: &T| match text.as_ref() {
            text if text.contains(['.', ':']) => Pattern::parse(text),
            collection => Pattern::parse(&format!("*.{collection}")),
        };
        Ok(Self {
            included: included.iter().map(|text| Pattern::parse(text.as_ref())).collect::<Result<_>>()?,
            excluded: excluded.iter().map(exclusion).collect::<Result<_>>()?,
        })
    }

    /// Whether a collection is chosen.
    pub fn matches(&self, name: &Namespace) -> bool {
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(name));
        any(&self.included) && !any(&self.excluded)
    }

    /// Whether a collection is chosen by its own name, not by a glob.
    pub fn names(&self, name: &Namespace) -> bool {
        self.included.iter().any(|pattern| pattern.text == *name)
    }

    /// The databases to look in, unless a glob leaves that open.
    pub fn databases(&self) -> Option<Vec<String>> {
        let mut databases: Vec<_> = self.included.iter().map(|pattern| pattern.text.database.clone()).collect();
        databases.sort();
        databases.dedup();
        databases.iter().all(|database| !is_glob(database)).then_some(databases)
    }

    /// Whether any collection of a database could be chosen.
    pub fn covers_database(&self, database: &str) -> bool {
        self.included.iter().any(|pattern| pattern.covers_database(database))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_skip_internal_databases_our_own_collections_and_exclusions() {
        let selection = Selection::new(&["*.*", "app.docweir_sequences"], &["tmp_*", "shop.a.b"]).unwrap();
        let chosen = |name| selection.matches(&Namespace::parse(name).unwrap());
        assert!(chosen("shop.orders") && chosen("shop.aXb") && chosen("app.docweir_sequences"));
        assert!(
            !chosen("local.oplog.rs") && !chosen("shop.docweir_leases") && !chosen("shop.tmp_1") && !chosen("shop.a.b")
        );
    }
}
