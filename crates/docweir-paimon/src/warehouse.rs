//! A folder of tables, laid out as Paimon's filesystem catalog expects.

use std::fmt::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;

use crate::{Clock, Error, Result, Store, SystemClock};

/// Holds the address of each table that lies outside its usual folder.
const LOCATIONS: &str = "docweir/locations";

/// A database and a table in it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    database: String,
    table: String,
}

impl TableName {
    /// Names a table. A character that means something in a path, a URL or to Paimon becomes `_x2F_`.
    pub fn new(database: &str, table: &str) -> Self {
        Self { database: escape(database), table: escape(table) }
    }

    /// The two names that [`TableName::new`] was given.
    pub fn unescaped(&self) -> (String, String) {
        (unescape(&self.database), unescape(&self.table))
    }

    pub(crate) fn folder(&self) -> String {
        format!("{}.db/{}", self.database, self.table)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.database, self.table)
    }
}

/// The character that an escape at the start of `text` stands for.
fn escaped_at(text: &str) -> Option<char> {
    let digits = text.strip_prefix("_x")?.get(..3)?.strip_suffix('_')?;
    u8::from_str_radix(digits, 16).ok().map(char::from)
}

fn escape(name: &str) -> String {
    let mut escaped = String::new();
    // Backwards, because an escape that follows `_x41` would make that text look like one too.
    for (at, character) in name.char_indices().rev() {
        escaped.insert(0, character);
        let special = character.is_ascii_control() || r#"/\%#?*:$[]{}"<>|^`"#.contains(character);
        if special || (at == 0 && character == '.') || escaped_at(&escaped).is_some() {
            let mut code = String::new();
            write!(code, "_x{:02X}_", character as u8).expect("a string takes any text");
            escaped.replace_range(..1, &code);
        }
    }
    escaped
}

fn unescape(mut name: &str) -> String {
    let mut plain = String::new();
    while let Some(first) = name.chars().next() {
        let (character, width) = escaped_at(name).map_or((first, first.len_utf8()), |escaped| (escaped, 5));
        plain.push(character);
        name = &name[width..];
    }
    plain
}

/// A store that holds tables, and the clock that they age by.
#[derive(Clone)]
pub struct Warehouse {
    pub(crate) store: Store,
    pub(crate) clock: Arc<dyn Clock>,
    /// Appends that have to merge files first take turns, whatever their table, to bound memory.
    pub(crate) urgent_merge: Arc<Semaphore>,
}

impl Warehouse {
    /// Opens the warehouse at a folder or an object-store address.
    pub async fn open(address: &str) -> Result<Self> {
        Ok(Self::new(Store::open(address).await?, Arc::new(SystemClock)))
    }

    /// A warehouse on a given store and clock.
    pub fn new(store: Store, clock: Arc<dyn Clock>) -> Self {
        Self { store, clock, urgent_merge: Arc::new(Semaphore::new(1)) }
    }

    /// The store that holds the tables.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The wall time in milliseconds.
    pub fn now_ms(&self) -> i64 {
        self.clock.now_ms()
    }

    /// Every table's folder, whoever made it.
    pub async fn tables(&self) -> Result<Vec<TableName>> {
        let mut names = Vec::new();
        for folder in self.store.list_folders("").await? {
            let Some(database) = folder.strip_suffix(".db") else { continue };
            let tables = self.store.list_folders(&folder).await?;
            names.extend(tables.into_iter().map(|table| TableName { database: database.to_owned(), table }));
        }
        for file in self.store.list(LOCATIONS).await? {
            let parts = file.name.split_once(".db/");
            names.extend(parts.map(|(database, table)| TableName { database: database.into(), table: table.into() }));
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Records that a table lies at `url`, as a metastore can decide. It must be in the same bucket or file system.
    pub async fn relocate(&self, name: &TableName, url: &str) -> Result<()> {
        if self.elsewhere(name, url)?.url() == self.store.url_of(&name.folder()) {
            return Ok(());
        }
        self.store.put(&format!("{LOCATIONS}/{}", name.folder()), url.to_owned()).await
    }

    pub(crate) async fn relocation(&self, name: &TableName) -> Result<Option<Store>> {
        let url = self.store.get(&format!("{LOCATIONS}/{}", name.folder())).await?;
        url.map(|url| self.elsewhere(name, &String::from_utf8_lossy(&url))).transpose()
    }

    fn elsewhere(&self, name: &TableName, url: &str) -> Result<Store> {
        self.store.sibling(url).ok_or_else(|| {
            Error::Refused(format!(
                "{name} belongs at {url}, outside the warehouse's store; give a warehouse in that one"
            ))
        })
    }

    /// Lets a label, such as `masked/<collection>`, stand for a table.
    pub async fn set_label(&self, label: &str, table: &TableName) -> Result<()> {
        let names = serde_json::to_vec(&table.unescaped()).expect("names are plain data");
        self.store.put(&format!("docweir/{label}"), names).await
    }

    /// The table that a label stands for.
    pub async fn labelled(&self, label: &str) -> Result<Option<TableName>> {
        let names: Option<(String, String)> = self.store.get_json(&format!("docweir/{label}")).await?;
        Ok(names.map(|(database, table)| TableName::new(&database, &table)))
    }

    /// Shows that the process `owner` is alive, by changing its heartbeat file.
    pub async fn beat(&self, owner: &str) -> Result<()> {
        self.store.put(&heartbeat(owner), self.now_ms().to_string()).await
    }

    /// The content of a heartbeat file, which only matters by whether it changes.
    pub async fn heartbeat(&self, owner: &str) -> Result<Option<Bytes>> {
        self.store.get(&heartbeat(owner)).await
    }

    /// Removes the heartbeat of a process that has stopped or lost its tables.
    pub async fn remove_heartbeat(&self, owner: &str) -> Result<()> {
        self.store.delete([heartbeat(owner)]).await
    }
}

fn heartbeat(owner: &str) -> String {
    format!("docweir/heartbeats/{}", escape(owner))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_names_stay_and_path_characters_are_escaped() {
        assert_eq!(TableName::new("shop", "orders.2026-Q1 é").to_string(), "shop.orders.2026-Q1 é");
        assert_eq!(TableName::new("shop", "../x").folder(), "shop.db/_x2E_._x2F_x");
    }

    #[test]
    fn every_name_comes_back_from_its_escape() {
        for name in ["a/b", "a_x2F_b", "_x41/", "_x5F_x2F_", "_x", "_x+1_", "é_xé_", ".", "a#1", "_x41_x42_"] {
            assert_eq!(unescape(&escape(name)), name);
        }
    }
}
