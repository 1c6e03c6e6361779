//! A file for each command, and the arguments that they share.

pub mod action;
pub mod compact;
pub mod show;
pub mod status;
pub mod sync;
pub mod verify;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use docweir_paimon::{Table, Warehouse};
use docweir_sync::source::{MongoSource, Reader};
use docweir_sync::{Job, Namespace, Selection, Settings};

use crate::config::{self, Config};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Changes {
    Auto,
    Oplog,
    Stream,
}

/// The arguments of a command that reads MongoDB.
#[derive(clap::Args)]
pub struct JobArgs {
    /// MongoDB connection string
    #[arg(required_unless_present = "config", conflicts_with = "config")]
    uri: Option<String>,
    /// Folder, or s3://, gs:// or az:// address
    #[arg(required_unless_present = "config")]
    warehouse: Option<String>,
    /// Collections such as shop.orders, or globs such as 'shop.*' [default: the URI's database]
    #[arg(value_name = "NAMESPACE")]
    namespaces: Vec<String>,
    /// Read the arguments from this TOML file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Leave out the collections that match
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    #[command(flatten)]
    read: ReadArgs,
}

/// How to read, whichever way the collections are named.
#[derive(clap::Args)]
pub struct ReadArgs {
    /// Memory for all tables together [default: 512MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// How to read changes [default: auto]
    #[arg(long, value_enum, ignore_case = true)]
    changes: Option<Changes>,
}

impl ReadArgs {
    fn reader(&self) -> Option<Reader> {
        self.changes.map(|changes| match changes {
            Changes::Auto => Reader::Auto,
            Changes::Oplog => Reader::Oplog,
            Changes::Stream => Reader::Stream,
        })
    }

    fn apply(&self, settings: &mut Settings, memory_in_file: Option<String>) -> anyhow::Result<()> {
        if let Some(size) = self.memory.clone().or(memory_in_file) {
            let parsed = size.parse::<bytesize::ByteSize>();
            settings.memory_bytes = parsed.map_err(|_| anyhow!("{size:?} is no size; write it like 512MiB or 2GiB"))?.0;
        }
        Ok(())
    }
}

impl JobArgs {
    /// Connects, with the settings as `adjust` leaves them. Flags beat the file.
    async fn job(self, adjust: impl FnOnce(&mut Settings, config::Sync) -> anyhow::Result<()>) -> anyhow::Result<Job> {
        let Config { mongodb, sync: mut file } = Config::load(self.config.as_deref())?;
        let uri = self.uri.or(mongodb.uri).context("no connection string; set uri under [mongodb]")?;
        let warehouse = open_warehouse(self.warehouse.or(file.warehouse.take())).await?;
        let reader = self.read.reader().or(file.changes).unwrap_or_default();
        let source = MongoSource::connect(&uri, reader).await?;
        let mut included = [self.namespaces, std::mem::take(&mut file.collections)].concat();
        if included.is_empty() {
            let remedy = "name some, such as shop.orders or 'shop.*', or put a database in the connection string";
            included
                .push(format!("{}.*", source.default_database().with_context(|| format!("no collections; {remedy}"))?));
        }
        let mut settings =
            Settings::new(Selection::new(&included, &[self.exclude, std::mem::take(&mut file.exclude)].concat())?);
        self.read.apply(&mut settings, file.memory.take())?;
        adjust(&mut settings, file)?;
        tracing::debug!("reading changes from {}", source.reading());
        Ok(Job::new(Arc::new(source), warehouse, settings)?)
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
        let warehouse = open_warehouse(Config::load(self.config.as_deref())?.sync.warehouse).await?;
        Ok((warehouse, self.warehouse.into_iter().chain(tables).collect()))
    }
}

async fn open_warehouse(address: Option<String>) -> anyhow::Result<Warehouse> {
    Ok(Warehouse::open(&address.context("no warehouse; set warehouse under [sync]")?).await?)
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
