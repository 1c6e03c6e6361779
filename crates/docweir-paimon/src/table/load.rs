//! Reads a table's metadata from its store.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use super::state::Vector;
use super::{LiveFile, State, View};
use crate::data::DataFile;
use crate::format::avro;
use crate::format::bucket::Bucket;
use crate::format::manifest::{self, ADD, DELETION_VECTORS, Entry, HASHES, IndexEntry, ManifestMeta};
use crate::format::schema::{self, SchemaFile};
use crate::format::snapshot::{self, Notes, Snapshot};
use crate::options::Buckets;
use crate::{Error, Options, Result, Schema, Store};

pub(crate) struct Loader {
    store: Store,
    schemas: Mutex<HashMap<i64, Arc<Schema>>>,
}

impl Loader {
    pub fn new(store: Store) -> Self {
        Self { store, schemas: Mutex::default() }
    }

    pub async fn schema(&self, id: i64) -> Result<Arc<Schema>> {
        if let Some(schema) = self.schemas.lock().unwrap().get(&id) {
            return Ok(schema.clone());
        }
        let path = schema::path(id);
        let file: Option<SchemaFile> = self.store.get_json(&path).await?;
        let file = file.ok_or_else(|| Error::damaged(self.store.url_of(&path), "it is missing"))?;
        let schema = Arc::new(Schema::try_from(file)?);
        self.schemas.lock().unwrap().insert(id, schema.clone());
        Ok(schema)
    }

    pub async fn snapshot(&self, id: i64) -> Result<Option<Snapshot>> {
        self.store.get_json(&snapshot::path(id)).await
    }

    async fn latest_snapshot(&self) -> Result<Option<Snapshot>> {
        // In this order: a successor that is absent because it expired implies that the hinted one is gone too.
        if let Some(hint) = self.store.get_hint(snapshot::LATEST).await?
            && !self.store.exists(&snapshot::path(hint + 1)).await?
            && let Some(snapshot) = self.snapshot(hint).await?
        {
            return Ok(Some(snapshot));
        }
        let Some(&id) = self.store.list_numbers("snapshot").await?.last() else { return Ok(None) };
        self.snapshot(id).await?.map(Some).ok_or(Error::Conflict("its last snapshot expired"))
    }

    /// The latest snapshot under the latest schema; nothing if the table does not exist.
    pub async fn newest(&self, now_ms: i64) -> Result<Option<View>> {
        let snapshot = self.latest_snapshot().await?;
        let Some(&schema_id) = self.store.list_numbers("schema").await?.last() else { return Ok(None) };
        let schema = self.schema(schema_id).await?;
        schema.check_types()?;
        let options = Options::parse(&schema.options)?;
        let mut state = State::default();
        if let Some(snapshot) = snapshot {
            let altered = schema.loses_columns_of(&*self.schema(snapshot.schema_id).await?);
            state = self.state(snapshot, &options).await?;
            if !state.ours || altered {
                state.notes = self.notes_after_foreign_change(state.id(), now_ms).await?;
            }
        }
        Ok(Some(View { store: self.store.clone(), state: Arc::new(state), schema, options: Arc::new(options) }))
    }

    async fn notes_after_foreign_change(&self, latest: i64, now_ms: i64) -> Result<Notes> {
        let (mut found, mut id) = (None, latest);
        while found.is_none()
            && let Some(snapshot) = self.snapshot(id).await?
        {
            (found, id) = (snapshot.notes()?, id - 1);
        }
        let mut notes = found.unwrap_or_default();
        notes.foreign_snapshot = Some(latest);
        notes.content_snapshot = latest;
        notes.stale_since_ms.get_or_insert(now_ms);
        Ok(notes)
    }

    pub async fn as_of(&self, time_ms: i64) -> Result<Option<View>> {
        let ids = self.store.list_numbers("snapshot").await?;
        let (mut candidates, mut found) = (&ids[..], None);
        while !candidates.is_empty() {
            let middle = candidates.len() / 2;
            match self.snapshot(candidates[middle]).await? {
                Some(later) if later.time_millis > time_ms => candidates = &candidates[..middle],
                earlier => (candidates, found) = (&candidates[middle + 1..], earlier.or(found)),
            }
        }
        let Some(snapshot) = found else { return Ok(None) };
        let schema = self.schema(snapshot.schema_id).await?;
        let options = Arc::new(Options::parse(&schema.options)?);
        let state = Arc::new(self.state(snapshot, &options).await?);
        Ok(Some(View { store: self.store.clone(), state, schema, options }))
    }

    pub async fn records<T: DeserializeOwned>(&self, name: &str) -> Result<Vec<T>> {
        let path = manifest::path(name);
        avro::decode(&self.store.url_of(&path), &self.store.require(&path).await?)
    }

    /// The manifests of a snapshot, oldest first.
    pub async fn manifests(&self, snapshot: &Snapshot) -> Result<Vec<ManifestMeta>> {
        let (base, delta) = (self.records(&snapshot.base_manifest_list), self.records(&snapshot.delta_manifest_list));
        let (base, delta): (Vec<_>, Vec<_>) = futures::try_join!(base, delta)?;
        Ok([base, delta].concat())
    }

    /// The files that `manifests` add and do not remove, in the order of their adding.
    pub async fn live_files(&self, manifests: &[ManifestMeta]) -> Result<Vec<DataFile>> {
        let reads: Vec<_> = manifests.iter().map(|manifest| self.records::<Entry>(&manifest.name)).collect();
        let entries = stream::iter(reads).buffered(8).try_concat().await?;
        // The last entry about a file on a level decides.
        let mut decided = HashSet::new();
        let last = entries.into_iter().rev().filter(|each| decided.insert((each.file.name.clone(), each.file.level)));
        let mut live = self.files(last.filter(|entry| entry.kind == ADD).collect()).await?;
        live.reverse();
        Ok(live)
    }

    /// The files that `entries` name.
    pub async fn files(&self, entries: Vec<Entry>) -> Result<Vec<DataFile>> {
        let (mut buckets, mut files) = (HashMap::new(), Vec::new());
        for Entry { partition, bucket, total_buckets, file, .. } in entries {
            // A changelog that Java has compacted ends in `.cc-parquet`.
            if file.external_path.is_some() || !file.name.ends_with("parquet") {
                return Err(Error::Refused(format!(
                    "{} is not a Parquet file in the table's folder, and docweir reads no ORC or Avro; sync into a new table",
                    file.name
                )));
            }
            // A branch's own schemas lie elsewhere. Only the partition columns matter here, and they never change.
            let schema = match self.schema(file.schema_id).await {
                Err(Error::Refused(_)) => {
                    self.schema(*self.store.list_numbers("schema").await?.last().unwrap_or(&0)).await?
                }
                found => found?,
            };
            let new = || Arc::new(Bucket::new(&schema, partition.to_vec(), bucket, total_buckets));
            let bucket = buckets.entry((partition.to_vec(), bucket, total_buckets)).or_insert_with(new);
            files.push(DataFile::new(bucket.clone(), file)?);
        }
        Ok(files)
    }

    pub async fn index(&self, snapshot: &Snapshot) -> Result<Vec<IndexEntry>> {
        match &snapshot.index_manifest {
            Some(name) => self.records(name).await,
            None => Ok(vec![]),
        }
    }

    async fn state(&self, snapshot: Snapshot, options: &Options) -> Result<State> {
        let (manifests, index) = futures::try_join!(self.manifests(&snapshot), self.index(&snapshot))?;
        let (hashes, index): (Vec<_>, Vec<_>) = index.into_iter().partition(|entry| entry.index_type == HASHES);
        let mut vectors = HashMap::new();
        for entry in index.into_iter().filter(|entry| entry.index_type == DELETION_VECTORS) {
            for range in entry.ranges.into_iter().flatten().flatten() {
                let vector = Vector { index_file: entry.name.clone(), index_bytes: entry.bytes, range };
                vectors.insert(vector.range.data_file.clone(), Arc::new(vector));
            }
        }
        let (mut files, mut strays, notes) = (Vec::new(), Vec::new(), snapshot.notes()?);
        for data in self.live_files(&manifests).await? {
            if matches!(options.buckets, Buckets::Fixed(count) if count != data.bucket.total) {
                return Err(Error::Refused(format!(
                    "the option bucket is not the {} that files were written with; set it back, or rescale the table",
                    data.bucket.total
                )));
            }
            let (schema, vector) = (self.schema(data.meta.schema_id).await?, vectors.remove(data.name()));
            // Java makes a lookup changelog only as files leave level 0, so streaming readers have not seen these either.
            let is_unseen = options.vectors || (options.lowest_level() > 0 && notes.is_none());
            let kept = if data.meta.level == 0 && is_unseen { &mut strays } else { &mut files };
            kept.push(LiveFile { data: Arc::new(data), schema, vector });
        }
        let (hashes, assigner) = (hashes.into(), Arc::default());
        Ok(State {
            ours: notes.is_some(),
            notes: notes.unwrap_or_default(),
            snapshot,
            manifests,
            files,
            strays,
            hashes,
            assigner,
        })
    }
}
