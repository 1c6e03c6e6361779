//! The arguments of the commands that read MongoDB into a warehouse. Flags beat the file.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use docweir_paimon::Warehouse;
use docweir_sync::catalog::PaimonEntries;
use docweir_sync::source::{MongoSource, Reader};
use docweir_sync::{Job, MaskKey, Selection, Settings};

use crate::config::units::{Size, Time};
use crate::config::{self, Config};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Changes {
    Auto,
    Oplog,
    Stream,
}

#[derive(Clone, Default, clap::Args)]
pub struct JobArgs {
    /// MongoDB connection string
    #[arg(required_unless_present = "config", conflicts_with = "config")]
    pub uri: Option<String>,
    /// Folder, or s3://, gs:// or az:// address
    #[arg(required_unless_present = "config")]
    pub warehouse: Option<String>,
    /// Collections such as shop.orders, or globs such as 'shop.*' [default: the URI's database]
    #[arg(value_name = "NAMESPACE")]
    pub namespaces: Vec<String>,
    /// Read the arguments from this TOML file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Leave out the collections that match
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    #[command(flatten)]
    pub read: ReadArgs,
}

/// How to read, whichever way the collections are named.
#[derive(Clone, Default, clap::Args)]
pub struct ReadArgs {
    /// Memory for all tables together [default: 512MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// How to read changes [default: auto]
    #[arg(long, value_enum, ignore_case = true)]
    changes: Option<Changes>,
    /// Read at most this much of documents in a second, such as 20MB
    #[arg(long, value_name = "SIZE")]
    max_read_rate: Option<Size>,
}

/// How new tables of `sync` are laid out.
#[derive(Default, clap::Args)]
pub struct LayoutArgs {
    /// Store a Paimon option in each table
    #[arg(long, value_name = "KEY=VALUE")]
    table_conf: Vec<String>,
    /// Partition new tables by these top-level fields
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    partition_keys: Vec<String>,
}

/// How to follow, whichever way the collections are named.
#[derive(clap::Args)]
pub struct FollowArgs {
    /// Return once everything written before the start is readable
    #[arg(long)]
    once: bool,
    /// How often to commit changes [default: 10s]
    #[arg(long, value_name = "TIME")]
    commit_interval: Option<Time>,
    /// Name the tables as Iceberg tables in AWS Glue or a Hive metastore
    #[arg(long, value_name = "glue|thrift://HOST:PORT")]
    iceberg_catalog: Option<String>,
    #[command(flatten)]
    takeover: TakeoverArgs,
}

/// When a table may be taken.
#[derive(Clone, clap::Args)]
pub struct TakeoverArgs {
    /// Wait until the tables' owner has died
    #[arg(long)]
    pub standby: bool,
    /// Tag the tables and make them equal to this cluster, though they were copied from another
    #[arg(long)]
    accept_new_source: bool,
    /// Rewrite the tables with these masks, though they had more or another key
    #[arg(long)]
    accept_new_masks: bool,
}

/// A job that is not started yet.
pub struct Connected {
    pub source: Arc<MongoSource>,
    warehouse: Warehouse,
    pub settings: Settings,
}

impl Connected {
    pub fn job(self) -> docweir_sync::Result<Job> {
        Job::new(self.source, self.warehouse, self.settings)
    }
}

impl JobArgs {
    pub async fn connect(self) -> anyhow::Result<Connected> {
        let config = Config::load(self.config.as_deref())?;
        self.connect_with(config).await
    }

    pub async fn connect_with(self, mut config: Config) -> anyhow::Result<Connected> {
        config.mongodb.uri = self.uri.or(config.mongodb.uri);
        let file = config.sync.take().unwrap_or_default();
        let warehouse = super::open_warehouse(self.warehouse.or(file.warehouse.clone())).await?;
        let source =
            MongoSource::connect(config.uri()?, self.read.reader().or(file.changes).unwrap_or_default()).await?;
        let mut included = [self.namespaces, file.collections.clone()].concat();
        if included.is_empty() {
            let remedy = "name some, such as shop.orders or 'shop.*', or put a database in the connection string";
            included
                .push(format!("{}.*", source.default_database().with_context(|| format!("no collections; {remedy}"))?));
        }
        let mut settings = Settings::new(Selection::new(&included, &[self.exclude, file.exclude.clone()].concat())?);
        apply_file(file, &mut settings)?;
        self.read.apply(&mut settings);
        tracing::debug!("reading changes from {}", source.reading());
        Ok(Connected { source: Arc::new(source), warehouse, settings })
    }
}

fn apply_file(file: config::Sync, settings: &mut Settings) -> anyhow::Result<()> {
    ReadArgs { memory: file.memory, changes: None, max_read_rate: file.max_read_rate }.apply(settings);
    LayoutArgs { table_conf: file.table_conf, partition_keys: file.partition_keys }.apply(settings)?;
    settings.commit_interval = file.commit_interval.map_or(settings.commit_interval, |time| time.0);
    settings.catalogs.iceberg = file.iceberg_catalog.map(|text| text.parse()).transpose()?;
    settings.mask_key = file.mask_key.map(|key| MaskKey::new(key.trim())).transpose()?;
    settings.tables = file.tables.into_iter().map(|(name, table)| (name, table.into())).collect();
    apply_hive(file.hive, settings)
}

pub fn apply_hive(address: Option<String>, settings: &mut Settings) -> anyhow::Result<()> {
    if let Some(address) = address {
        settings.catalogs.paimon = Some(PaimonEntries::new(address.parse()?));
    }
    Ok(())
}

impl ReadArgs {
    pub fn reader(&self) -> Option<Reader> {
        self.changes.map(|changes| match changes {
            Changes::Auto => Reader::Auto,
            Changes::Oplog => Reader::Oplog,
            Changes::Stream => Reader::Stream,
        })
    }

    pub fn apply(&self, settings: &mut Settings) {
        settings.memory_bytes = self.memory.map_or(settings.memory_bytes, |size| size.0);
        settings.read_bytes_per_second = self.max_read_rate.map(|size| size.0).or(settings.read_bytes_per_second);
    }
}

impl LayoutArgs {
    pub fn apply(self, settings: &mut Settings) -> anyhow::Result<()> {
        for option in self.table_conf {
            let (key, value) =
                option.split_once('=').with_context(|| format!("write the option {option:?} as KEY=VALUE"))?;
            settings.table_options.insert(key.trim().to_owned(), value.trim().to_owned());
        }
        if !self.partition_keys.is_empty() {
            settings.partition_keys =
                self.partition_keys.iter().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()).collect();
        }
        Ok(())
    }
}

impl FollowArgs {
    pub fn apply(self, settings: &mut Settings) -> anyhow::Result<()> {
        settings.once |= self.once;
        settings.commit_interval = self.commit_interval.map_or(settings.commit_interval, |time| time.0);
        if let Some(address) = self.iceberg_catalog {
            settings.catalogs.iceberg = Some(address.parse()?);
        }
        self.takeover.apply(settings);
        Ok(())
    }
}

impl TakeoverArgs {
    pub fn standing_by() -> Self {
        Self { standby: true, accept_new_source: false, accept_new_masks: false }
    }

    pub fn apply(&self, settings: &mut Settings) {
        (settings.standby, settings.accept_new_source, settings.accept_new_masks) =
            (self.standby, self.accept_new_source, self.accept_new_masks);
    }
}
