//! Paimon entries, field for field as Java Paimon's Hive catalog makes them.

use std::collections::BTreeMap;

use async_trait::async_trait;
use docweir_paimon::KEY;
use hive_metastore::{Database, Table};

use super::session::{Metastore, Session, text};
use super::{Handler, bare_table, describe};
use crate::entry::{Catalog, Name, Wanted};
use crate::{PaimonEntries, Result, names};

const HANDLER: Handler = Handler {
    handler: "org.apache.paimon.hive.PaimonStorageHandler",
    input_format: "org.apache.paimon.hive.mapred.PaimonInputFormat",
    output_format: "org.apache.paimon.hive.mapred.PaimonOutputFormat",
    serde: "org.apache.paimon.hive.PaimonSerDe",
};
const LOCATION: &str = "paimon_location";

pub struct Paimon {
    metastore: Metastore,
    settings: PaimonEntries,
}

/// The folder of a Paimon entry.
fn location(table: &Table) -> Option<&str> {
    let storage = table.sd.as_ref().filter(|storage| storage.input_format.as_deref() == Some(HANDLER.input_format))?;
    table.parameters.as_ref().and_then(|all| all.get(LOCATION)).or(storage.location.as_ref()).map(|url| url.as_str())
}

impl Paimon {
    pub fn new(settings: PaimonEntries) -> Self {
        Self { metastore: Metastore::new(settings.address.clone()), settings }
    }

    fn parameters(&self, wanted: &Wanted<'_>) -> BTreeMap<String, String> {
        let (schema, mut parameters) = (wanted.view.schema(), BTreeMap::new());
        if self.settings.holds_options {
            parameters = schema.options.clone();
            parameters.retain(|key, _| !key.starts_with("docweir."));
            let keys = [
                ("primary-key", schema.primary_keys().join(",")),
                ("partition", schema.partition_keys().join(",")),
                ("bucket-key", KEY.into()),
            ];
            parameters.extend(
                keys.into_iter().filter(|(_, names)| !names.is_empty()).map(|(key, names)| (key.to_owned(), names)),
            );
        }
        parameters.extend(schema.comment().map(|comment| ("comment".to_owned(), comment.to_owned())));
        parameters.insert("table_type".into(), "PAIMON".into());
        parameters
    }

    async fn write_in(&self, session: &Session, wanted: &Wanted<'_>) -> Result<()> {
        if let Some(existing) = session.table(&wanted.name).await? {
            if !location(&existing).is_some_and(|url| names::same_folder(url, wanted.table.url())) {
                return Err(wanted.foreign());
            }
            let mut table = existing.clone();
            describe(&mut table, wanted, self.parameters(wanted));
            let context = [("CASCADE", "true"), ("DO_NOT_UPDATE_STATS", "false")];
            return if table == existing { Ok(()) } else { session.alter(&wanted.name, table, &context).await };
        }
        let options = &wanted.view.schema().options;
        let is_external = self.settings.is_external
            || options.get("external").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let (mut table, mut database) = (bare_table(wanted, &HANDLER, is_external), Database::default());
        describe(&mut table, wanted, self.parameters(wanted));
        let (url, database_url) = (text(wanted.table.url()), text(wanted.database_url()));
        if self.settings.hides_location {
            table.parameters.get_or_insert_default().insert(text(LOCATION), url);
            database.parameters.get_or_insert_default().insert(text(LOCATION), database_url);
        } else {
            (table.sd.get_or_insert_default().location, database.location_uri) = (Some(url), Some(database_url));
        }
        session.create(&wanted.name, database, table).await
    }
}

#[async_trait]
impl Catalog for Paimon {
    fn label(&self) -> &'static str {
        "hive"
    }

    async fn write(&self, wanted: &Wanted<'_>) -> Result<()> {
        let session = self.metastore.session().await?;
        let write = self.write_in(&session, wanted);
        let locks = self.settings.locks.unwrap_or(!wanted.table.url().starts_with("file:"));
        if locks { session.locked(&wanted.name, write).await } else { write.await }
    }

    async fn locate(&self, name: &Name) -> Result<Option<String>> {
        let session = self.metastore.session().await?;
        if let Some(url) = session.table(name).await?.as_ref().and_then(location) {
            return Ok(Some(url.to_owned()));
        }
        let Some(database) = session.database(name).await? else { return Ok(None) };
        let hidden = database.parameters.as_ref().and_then(|all| all.get(LOCATION));
        let folder = if self.settings.hides_location { hidden } else { database.location_uri.as_ref() };
        Ok(folder.map(|folder| format!("{}/{}", folder.trim_end_matches('/'), name.table)))
    }
}
