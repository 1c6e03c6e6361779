//! Iceberg v2 metadata over the table's own data files, under `metadata/`.
//!
//! Version N describes Paimon's snapshot N and holds no history. Its other files start with `N-`.
//! Where snapshot N was not published, as when it changes no row, version N is a copy of the one before.

mod deletes;
mod manifest;
mod metadata;

use std::collections::HashSet;

use bytes::Bytes;
use futures::future::try_join_all;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::format::{OURS, avro};
use crate::table::Hidden;
use crate::upkeep::smallest_tier;
use crate::{Error, Result, Store, View};
use manifest::{Content, Entry, ManifestFile};

const HINT: &str = "metadata/version-hint.text";
/// The idle commits of a week.
const GAP_MAX: i64 = 1000;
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
    location: String,
    /// Nothing if any is missing, as when the version was published after expiry had passed it.
    manifests: Option<Vec<Manifest>>,
}

type Manifest = (ManifestFile, Vec<Entry>);

pub(crate) fn metadata_path(version: i64) -> String {
    format!("metadata/v{version}.metadata.json")
}

fn new_path(version: i64, suffix: &str) -> String {
    format!("metadata/{version}-{OURS}{}-{suffix}", Uuid::new_v4())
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
        if !view.options.vectors {
            return Ok(());
        }
        if self.version.is_none() {
            self.version = version(store).await?;
        }
        if !view.has_iceberg() {
            // A version that stayed would be read as the current one.
            if self.version.is_some() {
                store
                    .delete(
                        store
                            .list("metadata")
                            .await?
                            .iter()
                            .map(|file| format!("metadata/{}", file.name))
                            .collect::<Vec<_>>(),
                    )
                    .await?;
                *self = Self::default();
            }
            return Ok(());
        }
        if wanted == 0 || self.version == Some(wanted) || view.awaits_rewrite() {
            return Ok(());
        }
        // Until the end, a failure or a cancellation leaves nothing that is trusted.
        let Self { version: current, published } = std::mem::take(self);
        if let Some(later) = current.filter(|current| *current > wanted) {
            if store.list_numbers("snapshot").await?.last() >= Some(&later) {
                return Ok(());
            }
            // Another engine has rolled the table back, and Java's readers would walk on to these.
            store.delete((wanted + 1..=later).map(metadata_path).collect::<Vec<_>>()).await?;
        }
        if let Some(current) = current.filter(|current| (2..=GAP_MAX).contains(&(wanted - current))) {
            fill_gap(store, current, wanted).await?;
        }
        let published = match (published, current) {
            (None, Some(current)) => Published::load(store, current).await?,
            (known, _) => known,
        };
        let table_uuid = published.as_ref().map_or_else(|| Uuid::new_v4().to_string(), |old| old.table_uuid.clone());
        // A table that was moved has the wrong paths in all its manifests.
        let reusable = published.filter(|old| old.location == store.url()).and_then(|old| old.manifests);
        let (old, step) = reusable.zip(step.filter(|step| current == Some(step.from))).unzip();
        let next = Published::write(view, table_uuid, old.unwrap_or_default(), step.map(|step| step.hidden)).await?;
        store.put(HINT, wanted.to_string()).await?;

        *self = Self { version: Some(wanted), published: next };
        Ok(())
    }
}

/// A Java reader that has opened the folder finds later versions by counting on, and stops at a missing one.
async fn fill_gap(store: &Store, mut from: i64, to: i64) -> Result<()> {
    // A failed attempt leaves versions without a hint. A copy of an older one would take readers back in time.
    while from + 1 < to && store.exists(&metadata_path(from + 1)).await? {
        from += 1;
    }
    let Some(json) = store.get(&metadata_path(from)).await? else { return Ok(()) };
    let paths: Vec<_> = (from + 1..to).map(metadata_path).collect();
    for some in paths.chunks(32) {
        try_join_all(some.iter().map(|path| store.create(path, json.clone()))).await?;
    }
    Ok(())
}

async fn records<T: DeserializeOwned>(store: &Store, url: &str) -> Result<Option<Vec<T>>> {
    store.get(local_path(url)).await?.map(|bytes| avro::decode(url, &bytes)).transpose()
}

impl Published {
    async fn load(store: &Store, version: i64) -> Result<Option<Self>> {
        let Some(json) = store.get_json(&metadata_path(version)).await? else { return Ok(None) };
        let (table_uuid, location, list) = metadata::summary(&json)
            .ok_or_else(|| Error::damaged(store.url_of(&metadata_path(version)), "it names no snapshot"))?;
        let with_entries = |file: ManifestFile| async move {
            Ok::<_, Error>(records(store, &file.manifest_path).await?.map(|entries| (file, entries)))
        };
        let manifests = match records(store, list).await? {
            Some(files) => try_join_all(files.into_iter().map(with_entries)).await?.into_iter().collect(),
            None => None,
        };
        Ok(Some(Self { table_uuid: table_uuid.to_owned(), location: location.to_owned(), manifests }))
    }

    /// Writes the version for `view`, reusing `old` manifests. Nothing is returned if it existed already.
    async fn write(
        view: &View,
        table_uuid: String,
        old: Vec<Manifest>,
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
            return Ok(Some(Self { table_uuid, location: store.url().to_owned(), manifests: Some(manifests) }));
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
fn data_manifests(view: &View, old: Vec<Manifest>) -> (Vec<Manifest>, Vec<Entry>) {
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
    // A copy needs the files of its original.
    let json: Option<serde_json::Value> = store.get_json(&metadata_path(oldest_kept)).await?;
    let oldest_kept = json.and_then(|json| json["current-snapshot-id"].as_i64()).unwrap_or(oldest_kept);
    let Some(manifests) = Published::load(store, oldest_kept).await?.and_then(|kept| kept.manifests) else {
        return Ok(());
    };

    let urls = manifests.iter().flat_map(|(file, entries)| {
        entries.iter().map(|entry| &entry.data_file.file_path).chain([&file.manifest_path])
    });
    let needed: HashSet<_> = urls.map(|url| local_path(url)).collect();
    let written_for = |name: &str| version_of(name).or_else(|| name.split_once('-')?.0.parse().ok());
    let old = listed.iter().filter(|file| written_for(&file.name).is_some_and(|version| version < oldest_kept));
    let paths = old.map(|file| format!("metadata/{}", file.name));
    store.delete(paths.filter(|path| !needed.contains(path.as_str())).collect::<Vec<_>>()).await
}
