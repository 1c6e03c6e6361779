//! Iceberg entries, whose pointer moves under the table's lock.

use std::collections::HashMap;

use async_trait::async_trait;
use hive_metastore::Database;

use super::session::{Metastore, Session, text};
use super::{Handler, bare_table, describe};
use crate::entry::{Catalog, POINTER, Wanted};
use crate::{HiveAddress, Result};

const HANDLER: Handler = Handler {
    handler: "org.apache.iceberg.mr.hive.HiveIcebergStorageHandler",
    input_format: "org.apache.iceberg.mr.hive.HiveIcebergInputFormat",
    output_format: "org.apache.iceberg.mr.hive.HiveIcebergOutputFormat",
    serde: "org.apache.iceberg.mr.hive.HiveIcebergSerDe",
};
/// Otherwise the metastore lists the table's files at each move.
const NO_STATISTICS: (&str, &str) = ("DO_NOT_UPDATE_STATS", "true");

pub struct Iceberg(Metastore);

impl Iceberg {
    pub fn new(address: HiveAddress) -> Self {
        Self(Metastore::new(address))
    }
}

async fn write_in(session: &Session, wanted: &Wanted<'_>) -> Result<()> {
    let existing = session.table(&wanted.name).await?;
    let parameters: Option<HashMap<_, _>> = existing.as_ref().map(|table| {
        table.parameters.iter().flatten().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    });
    let Some(changes) = wanted.iceberg_move(parameters.as_ref()).await? else { return Ok(()) };
    let mut table = existing.unwrap_or_else(|| bare_table(wanted, &HANDLER, true));
    describe(&mut table, wanted, changes);
    if let Some(before) = parameters {
        // Hive 2.3.10 and 4 compare and swap on these, which also guards against writers that take no lock.
        let context =
            [("expected_parameter_key", POINTER), ("expected_parameter_value", &before[POINTER]), NO_STATISTICS];
        return session.alter(&wanted.name, table, &context).await;
    }
    table.sd.get_or_insert_default().location = Some(text(wanted.table.url()));
    let database = Database { location_uri: Some(text(wanted.database_url())), ..Database::default() };
    session.create(&wanted.name, database, table).await
}

#[async_trait]
impl Catalog for Iceberg {
    fn label(&self) -> &'static str {
        "iceberg-hive"
    }

    async fn write(&self, wanted: &Wanted<'_>) -> Result<()> {
        let session = self.0.session().await?;
        session.locked(&wanted.name, write_in(&session, wanted)).await
    }
}
