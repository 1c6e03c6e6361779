//! Finds the visible rows of given keys, and the keys that a comparison has not met.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;

use arrow_array::{Array, StringArray};
use futures::TryStreamExt;
use roaring::RoaringBitmap;

use super::{LiveFile, View};
use crate::data::{FileReader, Hit, locate};
use crate::{Found, NewFile, Result};

/// The rows that a comparison has met, one bit each.
#[derive(Default)]
pub struct Marks(Mutex<HashMap<String, RoaringBitmap>>);

impl Marks {
    /// Marks every row of files that were just written.
    pub fn cover(&self, files: &[NewFile]) {
        for new in files {
            self.0.lock().unwrap().entry(new.file.name().to_owned()).or_default().insert_range(..new.rows() as u32);
        }
    }

    fn add(&self, file: &str, positions: &RoaringBitmap) {
        let mut marks = self.0.lock().unwrap();
        let marked = marks.entry(file.to_owned()).or_default();
        *marked |= positions;
        marked.optimize();
    }

    fn of(&self, file: &str) -> RoaringBitmap {
        self.0.lock().unwrap().get(file).cloned().unwrap_or_default()
    }
}

/// The visible rows that a search found in one file.
pub(super) struct Located {
    reader: FileReader,
    pub hits: Vec<Hit>,
}

fn positions(hits: &[Hit]) -> RoaringBitmap {
    hits.iter().map(|hit| hit.position).collect()
}

impl View {
    /// Shows `visit` the visible rows with any of `keys`, which are sorted, and marks them.
    pub async fn find(&self, keys: &StringArray, marks: &Marks, mut visit: impl FnMut(Found)) -> Result<()> {
        for files in self.state.buckets().values() {
            self.find_in(files, keys, Some(marks), &mut visit).await?;
        }
        Ok(())
    }

    pub(super) async fn find_in(
        &self,
        bucket: &[LiveFile],
        keys: &StringArray,
        marks: Option<&Marks>,
        mut visit: impl FnMut(Found),
    ) -> Result<()> {
        for Located { reader, hits } in self.search(bucket, keys, marks).await? {
            let (mut batches, mut asked) = (reader.rows(&positions(&hits), &self.schema)?, hits.iter());
            while let Some(stored) = batches.try_next().await? {
                let asked = asked.by_ref().take(stored.sequences.len()).map(|hit| hit.asked).collect();
                visit(Found { rows: stored.rows, asked });
            }
        }
        Ok(())
    }

    /// Where the files of one bucket hold visible rows with any of `keys`, which are sorted.
    pub(super) async fn search(
        &self,
        bucket: &[LiveFile],
        keys: &StringArray,
        marks: Option<&Marks>,
    ) -> Result<Vec<Located>> {
        let (mut located, mut is_plain) = (Vec::new(), true);
        for file in bucket.iter().filter(|file| file.may_hold(keys)) {
            let reader = FileReader::open(&self.store, &file.data).await?;
            let mut hits = locate(&reader, keys).await?;
            if hits.is_empty() {
                continue;
            }
            let hidden = file.hidden(&self.store).await?;
            hits.retain(|hit| !hidden.contains(hit.position));
            marks.inspect(|marks| marks.add(file.name(), &positions(&hits)));
            is_plain &= located.is_empty() && !file.has_tombstones();
            located.push(Located { reader, hits });
        }
        if !self.options.vectors && !is_plain {
            keep_newest(&mut located, keys.len()).await?;
        }
        located.retain(|file| !file.hits.is_empty());
        Ok(located)
    }

    /// The lowest keys above `after` of visible rows that are not marked, up to `limit` of them.
    pub async fn unmarked_keys(&self, marks: &Marks, after: Option<&str>, limit: usize) -> Result<Vec<String>> {
        let mut candidates = self.lowest_unmarked(marks, after, limit).await?;
        if self.options.vectors {
            return Ok(candidates);
        }
        // Without vectors a deleted key stays in the files.
        let mut visible = BTreeSet::new();
        while !candidates.is_empty() {
            let keys = StringArray::from_iter_values(&candidates);
            for files in self.state.buckets().values() {
                let hits = self.search(files, &keys, None).await?.into_iter().flat_map(|located| located.hits);
                visible.extend(hits.map(|hit| candidates[hit.asked].clone()));
            }
            if visible.len() >= limit || candidates.len() < limit {
                break;
            }
            candidates = self.lowest_unmarked(marks, candidates.last().map(String::as_str), limit).await?;
        }
        Ok(visible.into_iter().take(limit).collect())
    }

    async fn lowest_unmarked(&self, marks: &Marks, after: Option<&str>, limit: usize) -> Result<Vec<String>> {
        let is_ahead = |key: &str| after.is_none_or(|after| key > after);
        let mut files: Vec<_> = self.state.files.iter().filter(|file| is_ahead(&file.data.max_key)).collect();
        files.sort_by_key(|file| &file.data.min_key);
        let mut lowest = BTreeSet::<String>::new();
        let is_too_high = |lowest: &BTreeSet<String>, key: &str| {
            lowest.len() >= limit && lowest.last().is_some_and(|highest| key > highest.as_str())
        };
        for file in files {
            let mut unmarked = RoaringBitmap::new();
            unmarked.insert_range(..file.rows() as u32);
            unmarked -= marks.of(file.name()) | file.hidden(&self.store).await?;
            if unmarked.is_empty() || is_too_high(&lowest, &file.data.min_key) {
                continue;
            }
            let mut batches = FileReader::open(&self.store, &file.data).await?.keys(&unmarked)?;
            let mut passed = 0;
            'file: while let Some(keys) = batches.try_next().await? {
                for key in keys.iter().flatten() {
                    if !is_ahead(key) {
                        passed += 1;
                    } else if is_too_high(&lowest, key) {
                        break 'file;
                    } else if lowest.insert(key.to_owned()) && lowest.len() > limit {
                        lowest.pop_last();
                    }
                }
            }
            // Marking what lies behind `after` spares the next call from reading it again.
            marks.add(file.name(), &unmarked.iter().take(passed).collect());
        }
        Ok(lowest.into_iter().collect())
    }
}

/// Leaves for each key the row with the highest sequence number, unless that one deletes it.
async fn keep_newest(located: &mut [Located], key_count: usize) -> Result<()> {
    let mut newest = vec![None; key_count];
    for (index, file) in located.iter().enumerate() {
        for (hit, (sequence, deletes)) in file.hits.iter().zip(file.reader.versions(&positions(&file.hits)).await?) {
            newest[hit.asked] = newest[hit.asked].max(Some((sequence, (!deletes).then_some(index))));
        }
    }
    for (index, file) in located.iter_mut().enumerate() {
        file.hits.retain(|hit| newest[hit.asked].is_some_and(|(_, holder)| holder == Some(index)));
    }
    Ok(())
}
