//! Keeps the ends of files in memory: Parquet footers, and small files whole.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Mutex;

use bytes::Bytes;
use object_store::path::Path;

const TOTAL_BYTES_MAX: usize = 24 << 20;
const FILE_BYTES_MAX: usize = 3 << 20;

#[derive(Default)]
pub(super) struct Tails(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    tails: HashMap<Path, (u64, Bytes)>,
    oldest_first: VecDeque<Path>,
    bytes: usize,
}

impl Tails {
    /// All of `ranges`, or nothing.
    pub fn get(&self, path: &Path, ranges: &[Range<u64>]) -> Option<Vec<Bytes>> {
        let kept = self.0.lock().unwrap();
        let (start, bytes) = kept.tails.get(path)?;
        let part = |range: &Range<u64>| {
            let (from, to) = (range.start.checked_sub(*start)? as usize, range.end.checked_sub(*start)? as usize);
            (from <= to && to <= bytes.len()).then(|| bytes.slice(from..to))
        };
        ranges.iter().map(part).collect()
    }

    pub fn keep(&self, path: Path, start: u64, bytes: &[u8]) {
        let mut kept = self.0.lock().unwrap();
        if bytes.len() > FILE_BYTES_MAX || kept.tails.contains_key(&path) {
            return;
        }
        kept.bytes += bytes.len();
        kept.oldest_first.push_back(path.clone());
        // A copy, because the caller's bytes may be part of a far larger allocation.
        kept.tails.insert(path, (start, Bytes::copy_from_slice(bytes)));
        while kept.bytes > TOTAL_BYTES_MAX
            && let Some(oldest) = kept.oldest_first.pop_front()
        {
            kept.bytes -= kept.tails.remove(&oldest).map_or(0, |(_, bytes)| bytes.len());
        }
    }
}
