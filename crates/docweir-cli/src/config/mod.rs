//! `docweir.toml`, which any command takes in place of its arguments.

mod load;
pub mod units;

use std::collections::BTreeMap;

use anyhow::Context;
use docweir::{buffer, documents, sequence};
use docweir_server::{Access, Names, Service, Token};
use docweir_sync::TableSettings;
use docweir_sync::source::Reader;
use serde::Deserialize;
use units::{Size, Time, list};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub mongodb: Mongodb,
    pub http: Http,
    pub sync: Option<Sync>,
    sequences: BTreeMap<String, sequence::Settings>,
    documents: BTreeMap<String, documents::Settings>,
    buffers: BTreeMap<String, Buffer>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mongodb {
    pub uri: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub listen: Option<String>,
    tokens: BTreeMap<String, HttpToken>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HttpToken {
    secret: String,
    #[serde(deserialize_with = "list")]
    read: Vec<String>,
    #[serde(deserialize_with = "list")]
    write: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sync {
    pub warehouse: Option<String>,
    #[serde(deserialize_with = "list")]
    pub collections: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub exclude: Vec<String>,
    pub commit_interval: Option<Time>,
    pub memory: Option<Size>,
    pub max_read_rate: Option<Size>,
    pub changes: Option<Reader>,
    /// `KEY=VALUE`, as on the command line.
    #[serde(deserialize_with = "list")]
    pub table_conf: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub partition_keys: Vec<String>,
    pub hive: Option<String>,
    pub iceberg_catalog: Option<String>,
    pub mask_key: Option<String>,
    pub tables: BTreeMap<String, Table>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Table {
    table: Option<String>,
    commit_interval: Option<Time>,
    partition_keys: Option<Vec<String>>,
    types: BTreeMap<String, String>,
    paths: BTreeMap<String, String>,
    #[serde(deserialize_with = "list")]
    drop: Vec<String>,
    #[serde(deserialize_with = "list")]
    hash: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Buffer {
    uri: Option<String>,
    target: Option<String>,
    partitions: Option<u32>,
    max_backlog: Option<Size>,
    retain: Option<Time>,
    max_rate: Option<u32>,
    #[serde(deserialize_with = "list")]
    dates: Vec<String>,
}

impl From<Table> for TableSettings {
    fn from(Table { table, commit_interval, partition_keys, types, paths, drop, hash }: Table) -> Self {
        Self { table, commit_interval: commit_interval.map(|time| time.0), partition_keys, types, paths, drop, hash }
    }
}

impl From<Buffer> for buffer::Settings {
    fn from(Buffer { uri, target, partitions, max_backlog, retain, max_rate, dates }: Buffer) -> Self {
        let usual = Self::default();
        let (max_backlog, retain) =
            (max_backlog.map_or(usual.max_backlog, |size| size.0), retain.map_or(usual.retain, |time| time.0));
        Self { uri, target, partitions: partitions.unwrap_or(usual.partitions), max_backlog, retain, max_rate, dates }
    }
}

impl Config {
    pub fn uri(&self) -> anyhow::Result<&str> {
        self.mongodb.uri.as_deref().context("no connection string; set uri under [mongodb], or DOCWEIR_MONGODB__URI")
    }

    /// The sequences, collections and buffers that it names.
    pub async fn service(&self) -> anyhow::Result<Service> {
        let buffers = self.buffers.iter().map(|(name, buffer)| (name.clone(), buffer.clone().into())).collect();
        Ok(Service::new(
            self.uri()?,
            Names { sequences: self.sequences.clone(), documents: self.documents.clone(), buffers },
        )
        .await?)
    }

    pub fn access(&self) -> anyhow::Result<Access> {
        let token = |(name, HttpToken { secret, read, write })| (name, Token { secret, read, write });
        Ok(Access::new(self.http.tokens.clone().into_iter().map(token).collect())?)
    }
}
