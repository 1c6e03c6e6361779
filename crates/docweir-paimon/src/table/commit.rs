//! Turns a change into a snapshot, by an exclusive create.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::try_join_all;
use tokio::sync::MutexGuard;

use super::hide::index_entries;
use super::{Draft, Hidden, LiveFile, State, Table, View, by_bucket};
use crate::format::manifest::{
    self, ADD, DELETE, Entry, INDEX_MANIFEST, IndexEntry, MANIFEST, MANIFEST_LIST, ManifestMeta,
};
use crate::format::snapshot::{self, Claim, Notes, Snapshot};
use crate::format::{OURS, new_name};
use crate::iceberg::{Mirror, Step};
use crate::upkeep::with_dead_rows;
use crate::{Error, NewFile, Result, Schema};

const RACES_MAX: usize = 32;
/// Keeps a manifest of ordinary entries near Paimon's 8 MB.
const MANIFEST_ENTRIES_MAX: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Streaming readers follow these.
    Append,
    Compact,
}

pub(crate) struct Change {
    pub kind: Kind,
    /// Files with their levels set.
    pub added: Vec<LiveFile>,
    /// The draft that wrote them.
    pub draft: Option<Draft>,
    pub removed: Vec<LiveFile>,
    pub hidden: Hidden,
    pub changelog: Vec<NewFile>,
    /// All index files of dynamic buckets.
    pub hashes: Arc<[IndexEntry]>,
    pub notes: Notes,
    pub merge_manifests: bool,
}

impl Change {
    pub fn new(kind: Kind, view: &View) -> Self {
        let notes = view.state.notes.clone();
        Self {
            kind,
            added: vec![],
            draft: None,
            removed: vec![],
            hidden: Hidden::default(),
            changelog: vec![],
            hashes: view.state.hashes.clone(),
            notes,
            merge_manifests: false,
        }
    }
}

/// The right to commit, which one task of this process has at a time.
pub(crate) struct Turn<'a> {
    table: &'a Table,
    mirror: MutexGuard<'a, Mirror>,
    races_lost: usize,
}

impl Table {
    pub(crate) async fn turn(&self) -> Turn<'_> {
        Turn { table: self, mirror: self.turn.lock().await, races_lost: 0 }
    }

    /// Commits a change that touches no data file.
    pub(crate) async fn amend(&self, edit: impl Fn(&mut Change)) -> Result<Arc<State>> {
        self.try_amend(|change| {
            edit(change);
            Ok(())
        })
        .await
    }

    async fn try_amend(&self, edit: impl Fn(&mut Change) -> Result<()>) -> Result<Arc<State>> {
        let mut turn = self.turn().await;
        loop {
            let view = self.view();
            let mut change = Change::new(Kind::Compact, &view);
            edit(&mut change)?;
            if turn.commit(&view, change).await? {
                return Ok(self.view().state);
            }
        }
    }

    /// Takes the table, unless a greater claim holds it. Appends under a lesser one fail from now on.
    pub async fn claim(&self, claim: &Claim) -> Result<()> {
        let take = |change: &mut Change| {
            let held = std::mem::replace(&mut change.notes.claim, claim.clone());
            if held > *claim { Err(Error::Fenced) } else { Ok(()) }
        };
        self.try_amend(take).await.map(drop)
    }
}

impl Turn<'_> {
    /// Commits `change` on top of `base`. If another process was first, loads its commit and returns false.
    pub async fn commit(&mut self, base: &View, change: Change) -> Result<bool> {
        let (table, store) = (self.table, self.table.store());
        let (state, metadata) = next_state(base, &change, table.home.now_ms()).await?;
        let (id, json) = (state.id(), state.snapshot.encode());
        try_join_all(metadata.into_iter().map(|(path, bytes)| async move { store.put(&path, bytes).await })).await?;
        change.draft.iter().for_each(|draft| draft.files.keep());
        if !store.create(&snapshot::path(id), json).await? {
            self.races_lost += 1;
            table.reload(&mut self.mirror).await?;
            return if self.races_lost < RACES_MAX { Ok(false) } else { Err(Error::Conflict("it commits too often")) };
        }
        self.withdraw_if_parentless(id).await?;
        let state = Arc::new(state);
        table.newest.lock().unwrap().state = state.clone();
        let step = Step { from: base.state.notes.content_snapshot, hidden: &change.hidden };
        let committed = View { state, ..base.clone() };
        let hint = store.put(snapshot::LATEST, id.to_string());
        futures::try_join!(hint, self.mirror.publish(&committed, Some(step)))?;
        Ok(true)
    }

    /// A process that slept through an expiry or a rollback finds its number free again.
    ///
    /// A commit that landed and has already expired looks the same, so the outcome is unknown to the caller.
    async fn withdraw_if_parentless(&mut self, id: i64) -> Result<()> {
        let store = self.table.store();
        if store.exists(&snapshot::path(id - 1)).await? || store.get_hint(snapshot::EARLIEST).await?.unwrap_or(1) == id
        {
            return Ok(());
        }
        store.delete([snapshot::path(id)]).await?;
        self.table.reload(&mut self.mirror).await?;
        Err(Error::Conflict("it expired the snapshot that a commit was built on"))
    }
}

/// Files under `manifest/` that are yet to be written.
#[derive(Default)]
struct Metadata(Vec<(String, Vec<u8>)>);

impl Metadata {
    fn add(&mut self, kind: &str, bytes: Vec<u8>) -> String {
        let name = new_name(kind, "");
        self.0.push((manifest::path(&name), bytes));
        name
    }

    fn add_manifests(&mut self, entries: &[Entry], schema: &Schema) -> Vec<ManifestMeta> {
        let manifest = |entries: &[Entry]| {
            let bytes = MANIFEST.encode(entries, &[]);
            let size = bytes.len();
            ManifestMeta::new(self.add("manifest", bytes), size, entries, schema)
        };
        entries.chunks(MANIFEST_ENTRIES_MAX).map(manifest).collect()
    }
}

/// Writes the change's vectors, and returns the next state with the manifests that it needs.
async fn next_state(base: &View, change: &Change, now_ms: i64) -> Result<(State, Vec<(String, Vec<u8>)>)> {
    let (before, schema_id) = (&base.state, base.schema.id);
    let gone: HashSet<_> = change.removed.iter().map(LiveFile::name).collect();
    let kept = before.files.iter().filter(|file| !gone.contains(file.name()));
    let mut files: Vec<_> = kept.chain(&change.added).cloned().collect();
    change.hidden.write(base, &mut files, &change.removed).await?;

    let entries = |kind, files: &[LiveFile]| files.iter().map(|file| file.data.entry(kind)).collect::<Vec<_>>();
    let mut delta = entries(DELETE, &[&before.strays[..], &change.removed].concat());
    let removes_files = !delta.is_empty();
    delta.extend(entries(ADD, &change.added));

    let mut notes = change.notes.clone();
    let mut metadata = Metadata::default();
    let mut manifests = before.manifests.clone();
    if change.merge_manifests || manifests_are_due(base, now_ms) {
        let live = entries(ADD, &[&before.files[..], &before.strays].concat());
        manifests = metadata.add_manifests(&live, &base.schema);
        notes.stale_since_ms = None;
    }
    let base_manifest_list = metadata.add("manifest-list", MANIFEST_LIST.encode(&manifests, &[]));
    let delta_manifests = metadata.add_manifests(&delta, &base.schema);
    let delta_manifest_list = metadata.add("manifest-list", MANIFEST_LIST.encode(&delta_manifests, &[]));
    manifests.extend(delta_manifests);
    let changes: Vec<_> = change.changelog.iter().map(|new| new.file.entry(ADD)).collect();
    let changelog = metadata.add_manifests(&changes, &base.schema);
    let changelog_manifest_list =
        (!changes.is_empty()).then(|| metadata.add("manifest-list", MANIFEST_LIST.encode(&changelog, &[])));

    let id = before.id() + 1;
    let mut index_manifest = before.snapshot.index_manifest.clone();
    if !delta.is_empty() || !before.ours || schema_id != before.snapshot.schema_id {
        notes.content_snapshot = id;
        let index = [&index_entries(&files), &change.hashes[..]].concat();
        index_manifest = (!index.is_empty()).then(|| metadata.add("index-manifest", INDEX_MANIFEST.encode(index, &[])));
    }
    if removes_files {
        notes.stale_since_ms.get_or_insert(now_ms);
    }
    // No row was hidden before its file was written, so rewriting old files moves this bound forward.
    let oldest_with_hidden = match base.options.vectors {
        true => files.iter().filter(|file| file.vector.is_some()).map(LiveFile::created_ms).min(),
        false => by_bucket(&files).values().flat_map(|all| with_dead_rows(all)).map(|file| file.created_ms()).min(),
    };
    notes.hidden_since_ms = oldest_with_hidden.map(|created| created.max(notes.hidden_since_ms.unwrap_or(now_ms)));

    let signed_rows = |entry: &Entry| if entry.kind == ADD { entry.file.rows } else { -entry.file.rows };
    let snapshot = Snapshot {
        version: Some(3),
        id,
        schema_id,
        base_manifest_list,
        delta_manifest_list,
        changelog_record_count: changelog_manifest_list.as_ref().map(|_| changes.iter().map(signed_rows).sum()),
        changelog_manifest_list,
        index_manifest,
        commit_user: format!("{OURS}{}", notes.claim.epoch),
        commit_identifier: id,
        commit_kind: if change.kind == Kind::Append { "APPEND" } else { "COMPACT" }.to_owned(),
        // Time travel searches on this, so it never steps back with the host's clock.
        time_millis: now_ms.max(before.time_ms()),
        total_record_count: Some(files.iter().map(|file| file.data.meta.rows).sum()),
        delta_record_count: Some(delta.iter().map(signed_rows).sum()),
        properties: Some(notes.properties()),
    };
    let (hashes, assigner) = (change.hashes.clone(), before.assigner.clone());
    Ok((State { snapshot, notes, manifests, files, strays: vec![], hashes, assigner, ours: true }, metadata.0))
}

fn manifests_are_due(view: &View, now_ms: i64) -> bool {
    let full_manifests = view.state.files.len() / MANIFEST_ENTRIES_MAX;
    // A removed file's entry holds its statistics, which erasure has to reach too.
    let stale_ms_max = view.options.erase_within.as_millis() as i64 / 50;
    view.state.manifests.len() >= view.options.manifests_max + full_manifests
        || view.state.notes.stale_since_ms.is_some_and(|since| now_ms - since >= stale_ms_max)
}
