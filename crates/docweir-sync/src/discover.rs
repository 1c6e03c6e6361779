//! Finds a job's tables, and the collections that feed each.

use std::collections::BTreeMap;

use docweir_paimon::{Table, TableName};
use futures::{StreamExt, stream};

use crate::source::{Collection, Listing};
use crate::{Checkpoint, Error, Job, Namespace, Result, Selection};

pub(crate) const TABLES_AT_ONCE: usize = 16;

/// Each table's collections, by name.
pub(crate) type Feeds = BTreeMap<TableName, Vec<Collection>>;

impl Job {
    pub(crate) fn feeds(&self, mut collections: Vec<Collection>) -> Feeds {
        collections.sort_by(|a, b| a.name.cmp(&b.name));
        let mut feeds = Feeds::new();
        for collection in collections {
            feeds.entry(self.table_of(&collection.name)).or_default().push(collection);
        }
        feeds
    }

    /// The tables of the chosen collections, and the `synced` ones whose collection is gone.
    pub(crate) async fn discover(&self, synced: &[Table]) -> Result<Feeds> {
        let selection = &self.settings.selection;
        let Listing { collections, unfit } = self.source.list(selection).await?;
        for (name, kind) in unfit {
            if selection.names(&name) {
                let remedy = "only ordinary collections have a change log, so name one of those";
                return Err(Error::Refused(format!("{name} is {kind}; {remedy}")));
            }
            tracing::info!("{name}: skipped, because it is {kind}");
        }
        let mut feeds = self.feeds(collections);
        let mut add_absent = |name: Namespace| {
            feeds.entry(self.table_of(&name)).or_insert_with(|| vec![Collection { name, uuid: None }]);
        };
        synced.iter().filter_map(|table| self.source_of(table)).for_each(&mut add_absent);
        if self.settings.action.as_ref().is_some_and(|rules| rules.has_one_table()) {
            selection.as_name().map(add_absent);
        }
        let names: Vec<_> =
            feeds.values().flatten().filter(|each| each.uuid.is_some() || self.settings.action.is_none()).collect();
        if let Some(unmatched) =
            selection.included.iter().find(|glob| !names.iter().any(|each| glob.matches(&each.name)))
        {
            return Err(Error::Refused(format!(
                "no collection matches {}; check the spelling and letter case, and any --exclude",
                unmatched.text
            )));
        }
        for pattern in self.settings.tables.keys() {
            // A mistyped name would leave its table without its masks.
            let matching = Selection::new(&[pattern], &[])?;
            let is_chosen = names.iter().any(|each| matching.matches(&each.name));
            if !is_chosen && self.source.list(&matching).await?.collections.is_empty() {
                return Err(Error::Refused(format!(
                    "[sync.tables.{pattern:?}] matches no collection; check its spelling, or remove it"
                )));
            }
        }
        if names.is_empty() {
            tracing::warn!("no collection matches yet; check the spelling and letter case if one should");
        }
        Ok(feeds)
    }

    /// The existing tables that an earlier run may have written for the chosen collections.
    pub(crate) async fn synced_tables(&self) -> Result<Vec<Table>> {
        let mut names = self.warehouse.tables().await?;
        names.retain(|name| match &self.settings.action {
            Some(rules) => rules.may_write(name),
            None => self.settings.selection.matches(&self.typed_source_of(name)),
        });
        let opens: Vec<_> = names.iter().map(|name| Table::open(&self.warehouse, name)).collect();
        let (mut opens, mut tables) = (stream::iter(opens).buffered(TABLES_AT_ONCE), Vec::new());
        while let Some(opened) = opens.next().await {
            match opened {
                Err(docweir_paimon::Error::Refused(_)) => {}
                table => tables.extend(table?),
            }
        }
        let is_only_choice = self.settings.action.as_ref().is_none_or(|rules| rules.has_one_table());
        tables.retain(|table| {
            is_only_choice || table.view().state().checkpoint().is_none() || self.source_of(table).is_some()
        });
        Ok(tables)
    }

    fn typed_source_of(&self, table: &TableName) -> Namespace {
        let mut renamed = self
            .settings
            .tables
            .iter()
            .filter(|(_, each)| each.table.is_some())
            .filter_map(|(name, _)| Namespace::parse(name).ok());
        renamed.find(|name| self.table_of(name) == *table).unwrap_or_else(|| Namespace::of_table(table))
    }

    /// A chosen collection that a table has followed.
    pub(crate) fn source_of(&self, table: &Table) -> Option<Namespace> {
        let settings = &self.settings;
        if settings.action.is_none() {
            return table
                .view()
                .state()
                .checkpoint()
                .map(|_| self.typed_source_of(table.name()))
                .filter(|name| self.table_of(name) == *table.name());
        }
        let checkpoint = Checkpoint::of(table.view().state()).ok()??;
        let is_chosen = |name: &Namespace| settings.selection.matches(name) && self.table_of(name) == *table.name();
        checkpoint.sources().map(|source| source.name.clone()).find(is_chosen)
    }
}
