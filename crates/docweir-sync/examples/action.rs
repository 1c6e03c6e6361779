//! Copies a collection into a partitioned table, as Paimon's `MongoDBSyncTableAction` would from a Java job.
//!
//! `cargo run -p docweir-sync --example action -- HOST:PORT DATABASE COLLECTION WAREHOUSE`

use docweir_sync::{Action, Error};

#[tokio::main]
async fn main() -> docweir_sync::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [hosts, database, collection, warehouse] = &arguments[..] else {
        return Err(Error::Refused("give HOST:PORT DATABASE COLLECTION WAREHOUSE".into()));
    };
    let action = Action::sync_table(warehouse, database, collection)
        .mongodb_conf("hosts", hosts)
        .mongodb_conf("database", database)
        .mongodb_conf("collection", collection)
        // Without this it goes on following changes.
        .mongodb_conf("scan.startup.mode", "snapshot")
        .computed_column("year=year(created)")
        .partition_keys(&["year"]);
    let job = action.job().await?;
    job.sync().await?;
    for (name, report) in job.verify(false).await? {
        let report = report?;
        println!("{name}: {} documents, {} differences", report.documents, report.differences);
    }
    Ok(())
}
