//! A front end that takes the arguments of Paimon's Flink actions `mongodb_sync_table` and `mongodb_sync_database`.

mod flags;
mod plan;
mod rules;

use std::sync::Arc;

use docweir_paimon::{Store, SystemClock, Warehouse};

use crate::source::{MongoSource, Reader};
use crate::{Job, Result};
use flags::Flags;
pub use plan::Plan;
pub use rules::Rules;
pub(crate) use rules::Start;

/// One of the two actions, with its arguments.
///
/// ```no_run
/// # async fn example() -> docweir_sync::Result<()> {
/// docweir_sync::Action::sync_table("s3://lake/warehouse", "shop", "orders")
///     .mongodb_conf("hosts", "localhost:27017")
///     .mongodb_conf("database", "shop")
///     .mongodb_conf("collection", "orders")
///     .computed_column("day=date_format(created,yyyy-MM-dd)")
///     .partition_keys(&["day"])
///     .job()
///     .await?
///     .sync()
///     .await
/// # }
/// ```
#[derive(Clone)]
pub struct Action {
    is_for_database: bool,
    flags: Flags,
}

impl Action {
    /// Keeps one table equal to the collections that `mongodb_conf` names.
    pub fn sync_table(warehouse: &str, database: &str, table: &str) -> Self {
        Self { is_for_database: false, ..Self::sync_database(warehouse, database) }.flag("table", table)
    }

    /// Keeps a table in `database` for each collection of the source database.
    pub fn sync_database(warehouse: &str, database: &str) -> Self {
        Self { is_for_database: true, flags: Flags::default() }.flag("warehouse", warehouse).flag("database", database)
    }

    /// `mongodb_sync_table` with the words that follow its name on a command line.
    pub fn table_from_words(words: &[String]) -> Result<Self> {
        Ok(Self { is_for_database: false, flags: Flags::parse(words)? })
    }

    /// `mongodb_sync_database` with the words that follow its name on a command line.
    pub fn database_from_words(words: &[String]) -> Result<Self> {
        Ok(Self { is_for_database: true, flags: Flags::parse(words)? })
    }

    /// Any flag by its name, such as `including_tables`.
    pub fn flag(mut self, name: &str, value: &str) -> Self {
        self.flags.push(name, value);
        self
    }

    /// A setting of the source.
    pub fn mongodb_conf(self, key: &str, value: &str) -> Self {
        self.flag("mongodb_conf", &format!("{key}={value}"))
    }

    /// A setting of the catalog.
    pub fn catalog_conf(self, key: &str, value: &str) -> Self {
        self.flag("catalog_conf", &format!("{key}={value}"))
    }

    /// A table option.
    pub fn table_conf(self, key: &str, value: &str) -> Self {
        self.flag("table_conf", &format!("{key}={value}"))
    }

    /// The columns to partition new tables by.
    pub fn partition_keys(self, columns: &[&str]) -> Self {
        self.flag("partition_keys", &columns.join(","))
    }

    /// A column such as `year=year(created)`.
    pub fn computed_column(self, column: &str) -> Self {
        self.flag("computed_column", column)
    }

    /// Checks the arguments, without any I/O. The plan's settings can be changed before it connects.
    pub fn plan(self) -> Result<Plan> {
        plan::plan(self.flags, self.is_for_database)
    }

    /// Checks the arguments and connects.
    pub async fn job(self) -> Result<Job> {
        self.plan()?.connect(Reader::Auto).await
    }
}

impl Plan {
    /// Logs the notices, and opens the warehouse and the source.
    pub async fn connect(self, reader: Reader) -> Result<Job> {
        self.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
        let warehouse = Warehouse::new(Store::open_with(&self.warehouse, &self.s3).await?, Arc::new(SystemClock));
        Job::new(Arc::new(MongoSource::connect(&self.uri, reader).await?), warehouse, self.settings)
    }
}
