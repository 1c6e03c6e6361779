//! Iceberg v2 metadata over the table's own data files, under `metadata/`.
//!
//! Version N describes Paimon's snapshot N and holds no history. Its other files start with `N-`.

mod deletes;
mod manifest;
mod metadata;

use std::collections::HashSet;

use bytes::Bytes;
use futures::future::try_join_all;
use uuid::Uuid;

use crate::format::avro;
use crate::table::Hidden;
use crate::upkeep::smallest_tier;
use crate::{Error, Result, Store, View};
use manifest::{Content, Entry, ManifestFile};

const HINT: &str = "metadata/version-hint.text";
const DATA_MANIFESTS_MAX: usize = 8;

/// How a commit differs from the state before it.
pub(crate) struct Step<'a> {
    /// The version that describes the state before.
    pub from: i64,
    pub hidden: &'a Hidden,
}

/// What this process knows to be published.
#[derive(Default)]
pub(crate) struct Mirror {
    version: Option<i64>,
    published: Option<Published>,
}

struct Published {
    table_uuid: String,
    manifests: Vec<(ManifestFile, Vec<Entry>)>,
}

fn metadata_path(version: i64) -> String {
    format!("metadata/v{version}.metadata.json")
}

fn new_path(version: i64, suffix: &str) -> String {
    format!("metadata/{version}-{}-{suffix}", Uuid::new_v4())
}

/// A file's path under the table's folder, wherever that folder stood when `url` was written.
fn local_path(url: &str) -> &str {
    url.rfind("metadata/").map_or(url, |at| &url[at..])
}

/// The version that readers find.
pub(crate) async fn version(store: &Store) -> Result<Option<i64>> {
    store.get_hint(HINT).await
}

impl Mirror {
    /// Publishes `view`, unless it is published already or has files that Iceberg readers could not cast.
    pub async fn publish(&mut self, view: &View, step: Option<Step<'_>>) -> Result<()> {
        let (store, wanted) = (view.store(), view.state.notes.content_snapshot);
        if self.version.is_none() {
            self.version = version(store).await?;
        }
        if wanted == 0 || self.version == Some(wanted) || view.awaits_rewrite() {
            return Ok(());
        }
        // Until the end, a failure or a cancellation leaves nothing that is trusted.
        let Self { version: current, published } = std::mem::take(self);
        let published = match (published, current) {
            (None, Some(current)) => Published::load(store, current).await?,
            (known, _) => known,
        };
        let step = step.filter(|step| published.is_some() && current == Some(step.from));
        let table_uuid = published.as_ref().map_or_else(|| Uuid::new_v4().to_string(), |old| old.table_uuid.clone());
        let old = published.filter(|_| step.is_some()).map(|old| old.manifests).unwrap_or_default();
        let next = Published::write(view, table_uuid, old, step.map(|step| step.hidden)).await?;
        // A rollback by another engine can leave a later version, which Java's readers would walk on to.
        if let Some(later) = current.filter(|current| *current > wanted) {
            if store.exists(&crate::format::snapshot::path(later)).await? {
                return Ok(());
            }
            store.delete((wanted + 1..=later).map(metadata_path).collect::<Vec<_>>()).await?;
        }
        store.put(HINT, wanted.to_string()).await?;
        *self = Self { version: Some(wanted), published: next };
        Ok(())
    }
}

impl Published {
    async fn load(store: &Store, version: i64) -> Result<Option<Self>> {
        let Some(json) = store.get_json(&metadata_path(version)).await? else { return Ok(None) };
        let (table_uuid, location, list) = metadata::summary(&json)
            .ok_or_else(|| Error::damaged(store.url_of(&metadata_path(version)), "it names no snapshot"))?;
        if location != store.url() {
            // The table was moved, so every path in its manifests is wrong.
            return Ok(None);
        }
        let files: Vec<ManifestFile> = avro::decode(list, &store.require(local_path(list)).await?)?;
        let with_entries = |file: ManifestFile| async move {
            let entries = avro::decode(&file.manifest_path, &store.require(local_path(&file.manifest_path)).await?)?;
            Ok::<_, Error>((file, entries))
        };
        let manifests = try_join_all(files.into_iter().map(with_entries)).await?;
        Ok(Some(Self { table_uuid: table_uuid.to_owned(), manifests }))
    }

    /// Writes the version for `view`, reusing `old` manifests. Nothing is returned if it existed already.
    async fn write(
        view: &View,
        table_uuid: String,
        old: Vec<(ManifestFile, Vec<Entry>)>,
        newly_hidden: Option<&Hidden>,
    ) -> Result<Option<Self>> {
        let (store, version) = (view.store(), view.state.notes.content_snapshot);
        let (data, deletes): (Vec<_>, Vec<_>) =
            old.into_iter().partition(|(file, _)| file.content == Content::Data as i32);
        let (mut manifests, data_entries) = data_manifests(view, data);
        let old_deletes = deletes.into_iter().flat_map(|(_, entries)| entries).collect();
        let delete_entries = deletes::write(view, old_deletes, newly_hidden).await?;

        let mut files = Vec::new();
        for (content, entries) in [(Content::Data, data_entries), (Content::PositionDeletes, delete_entries)] {
            if !entries.is_empty() {
                let path = new_path(version, "manifest.avro");
                let (file, bytes) = manifest::encode(store.url_of(&path), content, &entries, version, &view.schema);
                files.push((path, Bytes::from(bytes)));
                manifests.push((file, entries));
            }
        }
        let list = new_path(version, "list.avro");
        files.push((list.clone(), manifest::encode_list(manifests.iter().map(|(file, _)| file), version).into()));
        try_join_all(files.iter().map(|(path, bytes)| store.put(path, bytes.clone()))).await?;
        let json = metadata::encode(view, &table_uuid, &store.url_of(&list), &manifests);
        if store.create(&metadata_path(version), json.clone()).await? {
            return Ok(Some(Self { table_uuid, manifests }));
        }
        // Another process, or one that crashed before the hint, has described this number already.
        // After a rollback that was a different snapshot, which its time gives away.
        let existing = store.get_json(&metadata_path(version)).await?;
        if view.state.id() == version
            && existing.and_then(|json| metadata::time_ms(&json)) != Some(view.state.time_ms())
        {
            store.put(&metadata_path(version), json).await?;
        }
        Ok(None)
    }
}

/// Splits the live data files into manifests that stay as they are, and the entries of one new manifest.
fn data_manifests(view: &View, old: Vec<(ManifestFile, Vec<Entry>)>) -> (Vec<(ManifestFile, Vec<Entry>)>, Vec<Entry>) {
    let url = |file: &crate::LiveFile| view.store().url_of(&file.data.path());
    let live: HashSet<_> = view.state.files.iter().map(url).collect();
    let is_live = |entry: &Entry| live.contains(&entry.data_file.file_path);
    let (mut kept, mut reopened): (Vec<_>, Vec<_>) = old.into_iter().partition(|(_, all)| all.iter().all(is_live));
    if kept.len() >= DATA_MANIFESTS_MAX {
        kept.sort_by_key(|(_, entries)| entries.len());
        let count = smallest_tier(&kept.iter().map(|(_, entries)| entries.len() as u64).collect::<Vec<_>>());
        reopened.extend(kept.drain(..count));
    }
    let mut entries: Vec<_> = reopened.into_iter().flat_map(|(_, entries)| entries).filter(is_live).collect();
    let listed: HashSet<_> =
        kept.iter().flat_map(|(_, all)| all).chain(&entries).map(|e| &e.data_file.file_path).collect();
    let new: Vec<_> = view.state.files.iter().filter(|file| !listed.contains(&url(file))).collect();
    let version = view.state.notes.content_snapshot;
    entries.extend(new.into_iter().map(|file| Entry::data(file, url(file), version)));
    (kept, entries)
}

/// Removes the versions before the one that describes snapshot `earliest`, and the files that only they need.
pub(crate) async fn expire(store: &Store, earliest: i64) -> Result<()> {
    let listed = store.list("metadata").await?;
    let version_of = |name: &str| name.strip_prefix('v')?.strip_suffix(".metadata.json")?.parse::<i64>().ok();
    let versions = listed.iter().filter_map(|file| version_of(&file.name));
    // The hinted version may be older than others that a crash left without a hint.
    let bound = version(store).await?.map_or(earliest, |hinted| hinted.min(earliest));
    let Some(oldest_kept) = versions.filter(|version| *version <= bound).max() else { return Ok(()) };
    let manifests = Published::load(store, oldest_kept).await?.map(|kept| kept.manifests).unwrap_or_default();
    let urls = manifests.iter().flat_map(|(file, entries)| {
        entries.iter().map(|entry| &entry.data_file.file_path).chain([&file.manifest_path])
    });
    let needed: HashSet<_> = urls.map(|url| local_path(url)).collect();
    let written_for = |name: &str| version_of(name).or_else(|| name.split_once('-')?.0.parse().ok());
    let old = listed.iter().filter(|file| written_for(&file.name).is_some_and(|version| version < oldest_kept));
    let paths = old.map(|file| format!("metadata/{}", file.name));
    store.delete(paths.filter(|path| !needed.contains(path.as_str())).collect::<Vec<_>>()).await
}
