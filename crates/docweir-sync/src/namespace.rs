//! Names of collections, and the globs that choose among them.

use std::fmt;

use docweir_paimon::TableName;
use fancy_regex::Regex;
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

fn is_internal(database: &str) -> bool {
    ["admin", "config", "local"].contains(&database)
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
        self.text.database == database || (!is_internal(database) && self.database.matches(database))
    }

    pub fn matches(&self, name: &Namespace) -> bool {
        let our_own = name.collection.starts_with("docweir_") && is_glob(&self.text.collection);
        self.covers_database(&name.database) && self.collection.matches(&name.collection) && !our_own
    }
}

/// Regular expressions that a whole name has to match, and not to match.
#[derive(Clone, Debug)]
pub(crate) struct Regexes {
    /// The first one as it was given, which also matches itself.
    text: String,
    included: Vec<Regex>,
    excluded: Option<Regex>,
}

fn whole(text: &str) -> Result<Regex> {
    let parsed = Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
    parsed.map_err(|cause| Error::Refused(format!("{text} is no regular expression: {cause}")))
}

impl Regexes {
    pub fn new(text: &str) -> Result<Self> {
        Ok(Self { text: text.to_owned(), included: vec![whole(text)?], excluded: None })
    }

    pub fn narrow(&mut self, included: Option<String>, excluded: Option<String>) -> Result<()> {
        self.included.extend(included.as_deref().map(whole).transpose()?);
        self.excluded = excluded.as_deref().map(whole).transpose()?;
        Ok(())
    }

    fn matches(&self, name: &str) -> bool {
        let holds = |regex: &Regex| regex.is_match(name).unwrap_or(false);
        (name == self.text || holds(&self.included[0]))
            && self.included[1..].iter().all(holds)
            && !self.excluded.iter().any(holds)
    }
}

/// The collections to work on.
#[derive(Clone, Debug)]
pub struct Selection {
    pub(crate) included: Vec<Pattern>,
    excluded: Vec<Pattern>,
    /// For databases and for collections, in place of the globs.
    regexes: Option<(Regexes, Regexes)>,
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
            regexes: None,
        })
    }

    pub(crate) fn by_regex(databases: Regexes, collections: Regexes) -> Self {
        Self { included: vec![], excluded: vec![], regexes: Some((databases, collections)) }
    }

    /// The regular expressions, read as one name.
    pub(crate) fn as_name(&self) -> Option<Namespace> {
        self.regexes.as_ref().map(|(databases, collections)| Namespace::new(&databases.text, &collections.text))
    }

    /// Whether a collection is chosen.
    pub fn matches(&self, name: &Namespace) -> bool {
        if let Some((_, collections)) = &self.regexes {
            let our_own = name.collection.starts_with("docweir_") && name.collection != collections.text;
            return self.covers_database(&name.database) && collections.matches(&name.collection) && !our_own;
        }
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(name));
        any(&self.included) && !any(&self.excluded)
    }

    /// Whether a collection is chosen by its own name, not by a glob.
    pub fn names(&self, name: &Namespace) -> bool {
        self.included.iter().any(|pattern| pattern.text == *name) || self.as_name().as_ref() == Some(name)
    }

    /// The databases to look in, unless a glob leaves that open.
    pub fn databases(&self) -> Option<Vec<String>> {
        if let Some((databases, _)) = &self.regexes {
            return (fancy_regex::escape(&databases.text) == databases.text).then(|| vec![databases.text.clone()]);
        }
        let mut databases: Vec<_> = self.included.iter().map(|pattern| pattern.text.database.clone()).collect();
        databases.sort();
        databases.dedup();
        databases.iter().all(|database| !is_glob(database)).then_some(databases)
    }

    /// Whether any collection of a database could be chosen.
    pub fn covers_database(&self, database: &str) -> bool {
        match &self.regexes {
            Some((databases, _)) => !is_internal(database) && databases.matches(database),
            None => self.included.iter().any(|pattern| pattern.covers_database(database)),
        }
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
