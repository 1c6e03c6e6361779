//! Works out which stored rows a commit hides, and writes the vectors that say so.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::{Array, StringArray};
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;

use super::state::Vector;
use super::{LiveFile, View};
use crate::data::{DataFile, FileReader, first_at_least, locate};
use crate::format::manifest::{self, IndexEntry};
use crate::format::new_name;
use crate::format::vectors::IndexFile;
use crate::options::Buckets;
use crate::{Result, Store};

/// A commit rewrites every index file that it touches, so they stay small.
const INDEX_FILE_BYTES: usize = 1 << 20;
/// Keys are looked up in batches of this size, so that no table needs them all in memory.
pub(super) const KEY_BATCH_BYTES: usize = 8 << 20;
const FILES_AT_ONCE: usize = 4;

/// Rows to hide, by the name of their data file.
#[derive(Clone, Default)]
pub(crate) struct Hidden(HashMap<String, RoaringBitmap>);

impl Hidden {
    pub fn add(&mut self, file: &str, positions: RoaringBitmap) {
        if !positions.is_empty() {
            *self.0.entry(file.to_owned()).or_default() |= positions;
        }
    }

    pub fn get(&self, file: &str) -> Option<&RoaringBitmap> {
        self.0.get(file)
    }

    /// Adds the rows of `targets` whose keys `source` holds at `positions`, or at any position.
    pub async fn add_keys_of(
        &mut self,
        store: &Store,
        source: &DataFile,
        positions: Option<&RoaringBitmap>,
        targets: &[LiveFile],
    ) -> Result<()> {
        let targets: Vec<_> = targets.iter().filter(|target| target.data.overlaps(source)).collect();
        if targets.is_empty() {
            return Ok(());
        }
        let reader = FileReader::open(store, source).await?;
        let mut batches = reader.keys(positions.unwrap_or(&reader.all()))?.fuse();
        loop {
            let (mut parts, mut bytes) = (Vec::new(), 0);
            while bytes < KEY_BATCH_BYTES
                && let Some(part) = batches.try_next().await?
            {
                bytes += part.get_array_memory_size();
                parts.push(part);
            }
            if parts.is_empty() {
                return Ok(());
            }
            let keys = StringArray::from_iter_values(parts.iter().flatten().flatten().collect::<Vec<_>>());
            let searches: Vec<_> = targets
                .iter()
                .filter(|target| target.may_hold(&keys))
                .map(|target| visible_positions(store.clone(), LiveFile::clone(target), keys.clone()))
                .collect();
            let mut found = stream::iter(searches).map(tokio::spawn).buffered(FILES_AT_ONCE);
            while let Some(search) = found.next().await {
                let (file, positions) = search.expect("a search does not panic")?;
                self.add(file.name(), positions);
            }
        }
    }

    /// Gives `files` their new vectors. The other vectors of a touched index file move along.
    pub async fn write(&self, base: &View, files: &mut [LiveFile], removed: &[LiveFile]) -> Result<()> {
        // In any other table, Java's next commit would keep one index file of a bucket and revive the rest's rows.
        let may_split = base.options.buckets == Buckets::Fixed(1) && base.schema.partition_keys().is_empty();
        let unit = |file: &LiveFile| {
            let index_file = file.vector.as_ref().filter(|_| may_split).map(|vector| vector.index_file.clone());
            (file.data.bucket.clone(), index_file)
        };
        let changed = files.iter().filter(|file| self.0.contains_key(file.name()));
        let touched: HashSet<_> =
            changed.chain(removed.iter().filter(|file| file.vector.is_some())).map(unit).collect();
        let moves = |file: &LiveFile| file.vector.is_some() && touched.contains(&unit(file));
        let (store, mut index, mut owners) = (base.store(), IndexFile::default(), Vec::new());
        let mut rewritten: Vec<_> =
            files.iter_mut().filter(|file| self.0.contains_key(file.name()) || moves(file)).collect();
        rewritten.sort_by(|a, b| a.data.bucket.cmp(&b.data.bucket));
        let mut rewritten = rewritten.into_iter().peekable();
        while let Some(file) = rewritten.next() {
            let mut hidden = file.hidden(store).await?;
            if let Some(more) = self.get(file.name()) {
                hidden |= more;
            }
            index.push(file.name().to_owned(), hidden);
            let ends_bucket = rewritten.peek().is_none_or(|next| next.data.bucket != file.data.bucket);
            owners.push(file);
            if ends_bucket || (may_split && index.bytes.len() >= INDEX_FILE_BYTES) {
                let IndexFile { bytes, ranges } = std::mem::take(&mut index);
                let (index_file, index_bytes) = (new_name("index", ""), bytes.len() as i64);
                store.put_and_keep(&manifest::index_path(&index_file), bytes.into()).await?;
                for (owner, range) in owners.drain(..).zip(ranges) {
                    owner.vector = Some(Arc::new(Vector { index_file: index_file.clone(), index_bytes, range }));
                }
            }
        }
        Ok(())
    }
}

async fn visible_positions(store: Store, file: LiveFile, keys: StringArray) -> Result<(LiveFile, RoaringBitmap)> {
    let hits = locate(&FileReader::open(&store, &file.data).await?, &keys).await?;
    let mut positions: RoaringBitmap = hits.iter().map(|hit| hit.position).collect();
    if !positions.is_empty() {
        positions -= file.hidden(&store).await?;
    }
    Ok((file, positions))
}

impl LiveFile {
    /// Whether any of `keys`, which are sorted, lies in the file's range.
    pub(super) fn may_hold(&self, keys: &StringArray) -> bool {
        let first = first_at_least(keys, 0, self.data.min_key.as_bytes());
        first < keys.len() && keys.value(first) <= self.data.max_key.as_str()
    }
}

/// The entries for the vectors of `files` in an index manifest.
pub(super) fn index_entries(files: &[LiveFile]) -> Vec<IndexEntry> {
    let mut vectors: Vec<_> = files.iter().filter_map(|file| Some((file.vector.as_deref()?, &*file.data))).collect();
    vectors.sort_by_key(|(vector, _)| (&vector.index_file, vector.range.offset));
    let entry = |group: &[(&Vector, &DataFile)]| {
        let ((first, file), ranges) = (group[0], group.iter().map(|(vector, _)| vector.range.clone()).collect());
        IndexEntry::vectors(&file.bucket, first.index_file.clone(), first.index_bytes, ranges)
    };
    vectors.chunk_by(|a, b| a.0.index_file == b.0.index_file).map(entry).collect()
}
