//! Dynamic buckets: a key's hash keeps the bucket that it was first given.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::View;
use crate::format::manifest::{self, IndexEntry};
use crate::format::new_name;
use crate::{Error, Result};

/// With more partitions than this in memory, those that are not being written are let go.
const PARTITIONS_MAX: usize = 8;

/// The hash indexes of the partitions that were written to, with what has been added since their files.
#[derive(Debug, Default)]
pub(crate) struct Assigner(tokio::sync::Mutex<HashMap<Vec<u8>, Index>>);

#[derive(Debug, Default)]
struct Index {
    /// The halves of a hash and its bucket, sorted: six bytes for a key.
    settled: Vec<[u16; 3]>,
    fresh: HashMap<u32, u16>,
    buckets: BTreeMap<u16, Hashes>,
    /// No bucket below this one has room.
    filling: u16,
    /// Since the last save.
    is_used: bool,
}

#[derive(Debug, Default)]
struct Hashes {
    saved: usize,
    /// Those that follow the saved ones in the next index file.
    unsaved: Vec<u32>,
}

fn entry(hash: u32, bucket: u16) -> [u16; 3] {
    [(hash >> 16) as u16, hash as u16, bucket]
}

impl Index {
    fn assign(&mut self, hash: u32, keys_max: usize, buckets_max: u16) -> u16 {
        let lowest = entry(hash, 0);
        let settled = self.settled.get(self.settled.partition_point(|other| *other < lowest));
        if let Some(bucket) = settled.filter(|found| found[..2] == lowest[..2]).map(|found| &found[2]) {
            return *bucket;
        }
        if let Some(bucket) = self.fresh.get(&hash) {
            return *bucket;
        }
        while self.buckets.get(&self.filling).is_some_and(|hashes| hashes.saved + hashes.unsaved.len() >= keys_max) {
            self.filling += 1;
        }
        let bucket = if self.filling < buckets_max { self.filling } else { (hash % u32::from(buckets_max)) as u16 };
        self.buckets.entry(bucket).or_default().unsaved.push(hash);
        self.fresh.insert(hash, bucket);
        if self.fresh.len() > (self.settled.len() / 16).max(4096) {
            self.settle();
        }
        bucket
    }

    /// Merges from the back, so that the index is never held twice.
    fn settle(&mut self) {
        let mut fresh: Vec<_> =
            std::mem::take(&mut self.fresh).into_iter().map(|(hash, bucket)| entry(hash, bucket)).collect();
        fresh.sort_unstable();
        let mut unmoved = self.settled.len();
        self.settled.reserve_exact(fresh.len());
        self.settled.extend(&fresh);
        for (before, new) in fresh.into_iter().enumerate().rev() {
            while unmoved > 0 && self.settled[unmoved - 1] > new {
                self.settled[unmoved + before] = self.settled[unmoved - 1];
                unmoved -= 1;
            }
            self.settled[unmoved + before] = new;
        }
    }

    async fn load(view: &View, partition: &[u8]) -> Result<Self> {
        let files: Vec<_> = view.state.hashes.iter().filter(|file| *file.partition == partition).collect();
        let mut index = Self::default();
        index.settled.reserve_exact(files.iter().map(|file| file.rows as usize).sum());
        for file in files {
            let bytes = view.store().require(&manifest::index_path(&file.name)).await?;
            let bucket = u16::try_from(file.bucket).map_err(|cause| Error::damaged(&file.name, cause))?;
            index.settled.extend(bytes.as_chunks().0.iter().map(|hash| entry(u32::from_be_bytes(*hash), bucket)));
            index.buckets.insert(bucket, Hashes { saved: bytes.len() / 4, unsaved: vec![] });
        }
        index.settled.sort_unstable();
        Ok(index)
    }
}

impl Assigner {
    /// Replaces each hash by its bucket.
    pub async fn assign(&self, view: &View, partition: &[u8], hashes: &mut [i32]) -> Result<()> {
        let mut partitions = self.0.lock().await;
        if !partitions.contains_key(partition) {
            partitions.insert(partition.to_vec(), Index::load(view, partition).await?);
        }
        let index = partitions.get_mut(partition).expect("it was just loaded");
        index.is_used = true;
        for hash in hashes {
            *hash = index.assign(*hash as u32, view.options.bucket_keys_max, view.options.buckets_max).into();
        }
        Ok(())
    }

    /// Writes the index files that have grown since `view`, and returns all of the table's.
    pub async fn save(&self, view: &View) -> Result<Arc<[IndexEntry]>> {
        let by_bucket = |file: &IndexEntry| ((file.partition.to_vec(), file.bucket), file.clone());
        let mut files: BTreeMap<_, _> = view.state.hashes.iter().map(by_bucket).collect();
        let mut partitions = self.0.lock().await;
        for (partition, index) in partitions.iter_mut() {
            for (bucket, hashes) in &mut index.buckets {
                let key = (partition.clone(), i32::from(*bucket));
                // Only the table tells whether an earlier save was committed.
                let committed = files.get(&key).map_or(0, |file| file.bytes as usize / 4);
                hashes.unsaved.drain(..committed - hashes.saved);
                hashes.saved = committed;
                if hashes.unsaved.is_empty() {
                    hashes.unsaved.shrink_to_fit();
                    continue;
                }
                let mut bytes = match files.get(&key) {
                    Some(file) => view.store().require(&manifest::index_path(&file.name)).await?.into(),
                    None => Vec::new(),
                };
                bytes.extend(hashes.unsaved.iter().flat_map(|hash| hash.to_be_bytes()));
                let file = IndexEntry::hashes(partition, key.1, new_name("index", ""), bytes.len() as i64);
                view.store().put(&manifest::index_path(&file.name), bytes).await?;
                files.insert(key, file);
            }
        }
        let has_room = partitions.len() <= PARTITIONS_MAX;
        partitions.retain(|_, index| {
            std::mem::take(&mut index.is_used)
                || has_room
                || index.buckets.values().any(|hashes| !hashes.unsaved.is_empty())
        });
        Ok(files.into_values().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_keeps_its_bucket_and_a_full_bucket_takes_no_more() {
        let (mut index, hash) = (Index::default(), |n: u32| n.wrapping_mul(2_654_435_761));
        for round in 0..2 {
            for n in 0..1000 {
                assert_eq!(u32::from(index.assign(hash(n), 300, 100)), n / 300, "round {round}");
                if n % 170 == 0 {
                    index.settle();
                }
            }
        }
        assert!((1000..2000).all(|n| index.assign(hash(n), 300, 5) < 5));
    }
}
