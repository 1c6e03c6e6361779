//! Collects the files that snapshots need.

use std::collections::HashSet;

use super::pins::Pin;
use crate::data::DataFile;
use crate::format::manifest::{self, Entry, ManifestMeta};
use crate::format::snapshot::Snapshot;
use crate::table::Loader;
use crate::{Result, Store};

/// Paths under the table's folder.
#[derive(Default)]
pub struct Reach(pub HashSet<String>);

impl Reach {
    fn add_data(&mut self, file: &DataFile) {
        self.0.extend(file.meta.extra_files.iter().chain([&file.meta.name]).map(|name| file.bucket.path(name)));
    }

    /// Adds a snapshot's manifests and index files, and returns the manifests.
    pub async fn add_metadata(&mut self, loader: &Loader, snapshot: &Snapshot) -> Result<Vec<ManifestMeta>> {
        let manifests = loader.manifests(snapshot).await?;
        let lists = [&snapshot.base_manifest_list, &snapshot.delta_manifest_list];
        self.0
            .extend(lists.into_iter().chain(manifests.iter().map(|meta| &meta.name)).map(|name| manifest::path(name)));
        if snapshot.index_manifest.as_ref().is_some_and(|name| self.0.insert(manifest::path(name))) {
            self.0.extend(loader.index(snapshot).await?.iter().map(|entry| manifest::index_path(&entry.name)));
        }
        Ok(manifests)
    }

    /// Adds a snapshot's changelog. A tag does not keep one.
    pub async fn add_changelog(&mut self, loader: &Loader, snapshot: &Snapshot) -> Result<()> {
        if let Some(list) = &snapshot.changelog_manifest_list {
            self.0.insert(manifest::path(list));
            for changelog in loader.records::<ManifestMeta>(list).await? {
                self.0.insert(manifest::path(&changelog.name));
                self.add_entries(loader, &changelog, manifest::ADD).await?;
            }
        }
        Ok(())
    }

    /// Adds everything that a query of a snapshot needs.
    pub async fn add_whole(&mut self, loader: &Loader, snapshot: &Snapshot) -> Result<()> {
        let manifests = self.add_metadata(loader, snapshot).await?;
        for file in loader.live_files(&manifests).await? {
            self.add_data(&file);
        }
        Ok(())
    }

    /// Adds what a tag or a branch keeps.
    pub async fn add_pin(&mut self, loader: &Loader, store: &Store, pin: &Pin) -> Result<()> {
        // A branch's first snapshot is a copy of a tag, whose changelog may have expired.
        if let Some(list) = pin.changelog()
            && store.exists(&manifest::path(list)).await?
        {
            self.add_changelog(loader, &pin.snapshot).await?;
        }
        self.add_whole(loader, &pin.snapshot).await
    }

    /// Adds the data files that one commit added, or those that it removed.
    pub async fn add_delta(&mut self, loader: &Loader, snapshot: &Snapshot, kind: i32) -> Result<()> {
        for delta in loader.records::<ManifestMeta>(&snapshot.delta_manifest_list).await? {
            if kind == manifest::ADD || delta.deleted > 0 {
                self.add_entries(loader, &delta, kind).await?;
            }
        }
        Ok(())
    }

    async fn add_entries(&mut self, loader: &Loader, manifest: &ManifestMeta, kind: i32) -> Result<()> {
        let mut entries = loader.records::<Entry>(&manifest.name).await?;
        entries.retain(|entry| entry.kind == kind);
        loader.files(entries).await?.iter().for_each(|file| self.add_data(file));
        Ok(())
    }
}
