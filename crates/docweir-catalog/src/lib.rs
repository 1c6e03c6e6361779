//! Names Paimon and Iceberg tables in a Hive metastore or AWS Glue.
//!
//! An entry follows its table and is never part of a commit. A [`Registrar`] compares the two and moves the entry,
//! so a crash or an outage only makes it late.

#![warn(missing_docs)]
#![cfg_attr(not(all(feature = "glue", feature = "hive")), allow(dead_code))]

mod address;
mod entry;
#[cfg(feature = "glue")]
mod glue;
#[cfg(feature = "hive")]
mod hive;
mod names;
mod registrar;

use std::sync::Arc;

use docweir_paimon::{Table, TableName};
use tokio::sync::Semaphore;

pub use address::{Address, HiveAddress};
use entry::{Catalog, Target};
pub use registrar::{EntryStatus, Registrar};

/// A metastore has few threads, and Glue a low rate.
const CALLS_AT_ONCE: usize = 4;

/// Why an entry could not be written. The text names the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<docweir_paimon::Error> for Error {
    fn from(error: docweir_paimon::Error) -> Self {
        Self(error.to_string())
    }
}

/// The catalogs to name tables in.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Where to name them as Paimon tables.
    pub paimon: Option<PaimonEntries>,
    /// Where to name them as Iceberg tables.
    pub iceberg: Option<Address>,
    /// Ignore letter case in names, as Java Paimon's Hive catalog does, although two may then collide.
    pub lowers_names: bool,
}

/// How Paimon entries are made.
#[derive(Clone, Debug)]
pub struct PaimonEntries {
    /// The metastore.
    pub address: HiveAddress,
    /// `DROP TABLE` leaves the files alone.
    pub is_external: bool,
    /// Paimon's `sync-all-properties`.
    pub holds_options: bool,
    /// Paimon's `location-in-properties`, for a metastore that cannot reach the store.
    pub hides_location: bool,
    /// Paimon's `lock.enabled`; by default on for object stores.
    pub locks: Option<bool>,
}

impl PaimonEntries {
    /// External entries, with Paimon's defaults otherwise.
    pub fn new(address: HiveAddress) -> Self {
        Self { address, is_external: true, holds_options: true, hides_location: false, locks: None }
    }
}

/// The chosen catalogs. Nothing connects until there is an entry to write.
#[derive(Default)]
pub struct Catalogs(Vec<Arc<Target>>);

impl Catalogs {
    /// Fails if this build lacks a catalog's client.
    pub fn new(settings: &Settings) -> Result<Self> {
        let shares_metastore = match (&settings.paimon, &settings.iceberg) {
            (Some(paimon), Some(Address::Hive(iceberg))) => paimon.address.meets(iceberg),
            _ => false,
        };
        let target = |catalog, is_iceberg| {
            Arc::new(Target {
                catalog,
                is_iceberg,
                shares_metastore,
                lowers_names: settings.lowers_names,
                calls: Semaphore::new(CALLS_AT_ONCE),
            })
        };
        let paimon = settings.paimon.as_ref().map(paimon_catalog).transpose()?;
        let iceberg = settings.iceberg.as_ref().map(iceberg_catalog).transpose()?;
        Ok(Self(
            paimon.map(|each| target(each, false)).into_iter().chain(iceberg.map(|each| target(each, true))).collect(),
        ))
    }

    /// Starts keeping a table's entries current.
    pub fn register(&self, table: &Arc<Table>) -> Vec<Registrar> {
        self.0.iter().map(|target| Registrar::start(target.clone(), table.clone())).collect()
    }

    /// Where Java Paimon's Hive catalog has a table, or would make it; nothing if its database is new.
    pub async fn locate(&self, table: &TableName) -> Result<Option<String>> {
        match self.0.iter().find(|target| !target.is_iceberg) {
            Some(target) => target.catalog.locate(&target.name_of(table)).await,
            None => Ok(None),
        }
    }
}

fn paimon_catalog(entries: &PaimonEntries) -> Result<Box<dyn Catalog>> {
    #[cfg(feature = "hive")]
    return Ok(Box::new(hive::Paimon::new(entries.clone())));
    #[cfg(not(feature = "hive"))]
    Err(not_built(&Address::Hive(entries.address.clone())))
}

fn iceberg_catalog(address: &Address) -> Result<Box<dyn Catalog>> {
    match address {
        #[cfg(feature = "glue")]
        Address::Glue => Ok(Box::<glue::Glue>::default()),
        #[cfg(feature = "hive")]
        Address::Hive(address) => Ok(Box::new(hive::Iceberg::new(address.clone()))),
        #[cfg(not(all(feature = "glue", feature = "hive")))]
        _ => Err(not_built(address)),
    }
}

#[cfg(not(all(feature = "glue", feature = "hive")))]
fn not_built(address: &Address) -> Error {
    let feature = if matches!(address, Address::Glue) { "glue" } else { "hive" };
    Error(format!("this docweir was built without the cargo feature {feature}; use a default build"))
}
