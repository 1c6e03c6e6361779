//! A file for each command, and the arguments that they share.

pub mod action;
pub mod buffer;
pub mod check;
pub mod compact;
pub mod copy;
pub mod doc;
pub mod exchange;
pub mod init;
mod job;
pub mod seq;
pub mod serve;
pub mod show;
pub mod status;
pub mod sync;
pub mod verify;

use std::path::PathBuf;

use anyhow::{Context, bail};
use docweir_paimon::{Table, Warehouse};
use docweir_sync::Namespace;

use crate::config::Config;

/// The file of a command that cannot do without one.
#[derive(clap::Args)]
pub struct ConfigArg {
    /// The TOML file
    #[arg(long, value_name = "FILE", default_value = "docweir.toml", global = true)]
    config: PathBuf,
}

impl ConfigArg {
    fn load(&self) -> anyhow::Result<Config> {
        Config::load(Some(&self.config))
    }
}

/// The arguments of a command that works on the warehouse alone.
#[derive(clap::Args)]
pub struct WarehouseArgs {
    /// Folder, or s3://, gs:// or az:// address; left out with --config
    #[arg(required_unless_present = "config")]
    warehouse: Option<String>,
    /// Take the warehouse from this TOML file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl WarehouseArgs {
    /// The warehouse and the named tables. With a file, the first word is a table too.
    async fn open(self, tables: Vec<String>) -> anyhow::Result<(Warehouse, Vec<String>)> {
        if self.config.is_none() {
            return Ok((open_warehouse(self.warehouse).await?, tables));
        }
        let warehouse =
            open_warehouse(Config::load(self.config.as_deref())?.sync.and_then(|sync| sync.warehouse)).await?;
        Ok((warehouse, self.warehouse.into_iter().chain(tables).collect()))
    }
}

async fn open_warehouse(address: Option<String>) -> anyhow::Result<Warehouse> {
    let opened = Warehouse::open(&address.context("no warehouse; set warehouse under [sync]")?).await;
    Ok(opened.map_err(docweir_sync::Error::from)?)
}

/// Opens a table by its own name or by its collection's.
async fn open_table(warehouse: &Warehouse, name: &str) -> anyhow::Result<Table> {
    let by_collection = Namespace::parse(name)?.table();
    if let Some(table) = Table::open(warehouse, &by_collection).await? {
        return Ok(table);
    }
    let all = warehouse.tables().await?;
    if let Some(by_table) = all.iter().find(|table| table.to_string() == name)
        && let Some(table) = Table::open(warehouse, by_table).await?
    {
        return Ok(table);
    }
    bail!("{} has no table {name}; docweir status lists those that it has", warehouse.store().url())
}

/// The tables that a sync has written.
async fn own_tables(warehouse: &Warehouse) -> anyhow::Result<Vec<Table>> {
    let mut tables = Vec::new();
    for name in warehouse.tables().await? {
        match Table::open(warehouse, &name).await {
            Ok(table) => tables.extend(table.filter(|table| table.view().state().checkpoint().is_some())),
            Err(docweir_paimon::Error::Refused(cause)) => tracing::warn!("{name}: skipped: {cause}"),
            Err(error) => return Err(error.into()),
        }
    }
    if tables.is_empty() {
        bail!("{} holds no table of docweir's; check the address, or run docweir sync first", warehouse.store().url());
    }
    Ok(tables)
}
