//! An open table: its newest state, and the commits that change it.

mod append;
mod assign;
mod changelog;
mod commit;
mod evict;
mod handover;
mod hide;
mod levels;
mod load;
mod notes;
mod search;
mod state;
mod view;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use crate::format::{schema, snapshot};
use crate::iceberg::Mirror;
use crate::options::{LEVELS, LEVELS_MAX};
use crate::{Error, Options, Result, Schema, Store, TableName, Warehouse};
pub use append::{Draft, Terms};
pub(crate) use commit::{Change, Kind};
pub(crate) use hide::Hidden;
pub(crate) use levels::{MERGE_WAYS, apart};
pub(crate) use load::Loader;
pub use search::Marks;
pub(crate) use state::by_bucket;
pub use state::{LiveFile, State};
pub use view::View;

/// A table that several tasks can read and write at once.
pub struct Table {
    name: TableName,
    /// The table's own folder.
    pub(crate) home: Warehouse,
    pub(crate) loader: Loader,
    newest: Mutex<View>,
    /// Held from deciding a commit to publishing it, so that tasks of one process never race.
    turn: tokio::sync::Mutex<Mirror>,
    evolving: tokio::sync::Mutex<()>,
    /// Data files that a running compaction is reading.
    pub(crate) busy: Arc<Mutex<HashSet<String>>>,
    /// The time and the snapshot at which this process last tidied the table.
    pub(crate) tidied: Mutex<Option<(i64, i64)>>,
}

impl Table {
    /// Opens a table, if it exists. Nothing is written.
    pub async fn open(warehouse: &Warehouse, name: &TableName) -> Result<Option<Self>> {
        match Self::open_in(warehouse, name, warehouse.store.folder(&name.folder())).await? {
            None if let Some(store) = warehouse.relocation(name).await? => Self::open_in(warehouse, name, store).await,
            table => Ok(table),
        }
    }

    async fn open_in(warehouse: &Warehouse, name: &TableName, store: Store) -> Result<Option<Self>> {
        let home = Warehouse { store, ..warehouse.clone() };
        let loader = Loader::new(home.store.clone());
        let Some(newest) = loader.newest(home.now_ms()).await? else { return Ok(None) };
        Ok(Some(Self {
            name: name.clone(),
            home,
            loader,
            newest: Mutex::new(newest),
            turn: Default::default(),
            evolving: Default::default(),
            busy: Default::default(),
            tidied: Default::default(),
        }))
    }

    /// Opens a table, which is first created with `schema` if it does not exist.
    pub async fn create(warehouse: &Warehouse, name: &TableName, schema: &Schema) -> Result<Self> {
        let schema = with_needed_options(schema.clone());
        Options::parse(&schema.options)?;
        let store = warehouse.relocation(name).await?.unwrap_or_else(|| warehouse.store.folder(&name.folder()));
        store.create(&schema::path(0), schema.encode(warehouse.now_ms())).await?;
        Self::open(warehouse, name).await?.ok_or(Error::Conflict("it was removed"))
    }

    /// The table's name.
    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// The newest state that this process has seen.
    pub fn view(&self) -> View {
        self.newest.lock().unwrap().clone()
    }

    /// The table as of the last snapshot at or before a time, if one is still kept.
    pub async fn view_at(&self, time_ms: i64) -> Result<Option<View>> {
        self.loader.as_of(time_ms).await
    }

    pub(crate) fn store(&self) -> &Store {
        &self.home.store
    }

    /// Loads other processes' commits, and says whether there were any. It writes nothing.
    pub async fn refresh(&self) -> Result<bool> {
        let mut mirror = self.turn.lock().await;
        let id = self.view().state.id();
        // The next snapshot can be absent because it has expired already, and then so has this one.
        let is_stale = self.store().exists(&snapshot::path(id + 1)).await?
            || (id > 0 && !self.store().exists(&snapshot::path(id)).await?);
        if is_stale {
            self.reload(&mut mirror).await?;
        }
        Ok(is_stale)
    }

    async fn reload(&self, mirror: &mut Mirror) -> Result<()> {
        let _evolving = self.evolving.lock().await;
        let mut newest = self.loader.newest(self.home.now_ms()).await?.ok_or(Error::Conflict("it was removed"))?;
        let known = self.view().state;
        if newest.state.hashes == known.hashes {
            Arc::make_mut(&mut newest.state).assigner = known.assigner.clone();
        }
        *self.newest.lock().unwrap() = newest;
        *mirror = Mirror::default();
        Ok(())
    }

    /// Reads the table again, as after an error that leaves the last commit in doubt.
    pub async fn reopen(&self) -> Result<()> {
        self.reload(&mut *self.turn.lock().await).await
    }

    /// Brings the hints and the Iceberg metadata up to the newest state. A crash or a slow process can leave them behind.
    pub async fn publish(&self) -> Result<()> {
        let mut mirror = self.turn.lock().await;
        let view = self.view();
        if self.store().get_hint(snapshot::LATEST).await?.unwrap_or(0) < view.state.id() {
            self.store().put(snapshot::LATEST, view.state.id().to_string()).await?;
        }
        *mirror = Mirror::default();
        // The newest schema may be ahead of the snapshot, and a version has to describe the snapshot alone.
        let schema = self.loader.schema(view.state.snapshot.schema_id).await?;
        mirror.publish(&view.with_schema(schema), None).await
    }

    /// Publishes the schema that `decide` makes of the newest one, and returns the newest.
    ///
    /// `decide` runs again if another process changed the schema first.
    pub async fn evolve(&self, mut decide: impl FnMut(&View) -> Schema) -> Result<Arc<Schema>> {
        let _evolving = self.evolving.lock().await;
        loop {
            let view = self.view();
            let mut next = decide(&view);
            if next == *view.schema {
                return Ok(view.schema);
            }
            next.id += 1;
            Options::parse(&next.options)?;
            self.store().create(&schema::path(next.id), next.encode(self.home.now_ms())).await?;
            let winner = self.loader.schema(next.id).await?;
            let options = Options::parse(&winner.options)?;
            let mut newest = self.newest.lock().unwrap();
            (newest.schema, newest.options) = (winner.clone(), Arc::new(options));
            if *winner == next {
                return Ok(winner);
            }
        }
    }

    /// Stores table options, where they differ. One that decides where rows lie cannot change.
    pub async fn set_options(&self, options: &BTreeMap<String, String>) -> Result<()> {
        let with_options = |view: &View| {
            let mut schema = Schema::clone(&view.schema);
            schema.options.extend(options.clone());
            with_needed_options(schema)
        };
        let view = self.view();
        for (key, value) in options.iter().filter(|(key, _)| Options::is_fixed(key)) {
            if view.would_change(key, value) {
                return Err(Error::Refused(format!(
                    "the table was made with another {key} than {value}; leave that option out, or sync into a new table"
                )));
            }
        }
        self.evolve(with_options).await.map(drop)
    }
}

fn with_needed_options(mut schema: Schema) -> Schema {
    if Options::parse(&schema.options).is_ok_and(|options| options.lowest_level() > 0) {
        schema.options.insert(LEVELS.to_owned(), LEVELS_MAX.to_string());
    }
    if Options::parse(&schema.options).is_ok_and(|options| options.vectors) {
        // Flink's other kind of lookup join ignores vectors, and takes the row of the lowest level for the newest.
        schema.options.entry("lookup.cache".to_owned()).or_insert_with(|| "FULL".to_owned());
    }
    schema
}
