//! Decides the merges of a bucket without deletion vectors. Nothing here touches a store.
//!
//! Readers merge such a bucket themselves. Paimon's own writer relies on its newer runs lying on lower levels,
//! so a merge takes the newest runs and lands just below the next older one.

use super::plan::{Step, is_small, run_bytes, sections};
use crate::data::chains;
use crate::table::MERGE_WAYS;
use crate::{LiveFile, View};

/// Above this many sorted runs, the newest are merged.
const RUNS_MAX: usize = 8;
/// The next older run joins a merge unless it is this many times as large.
const RATIO: u64 = 4;
/// Enough for all of level 0 and every level of a table with Paimon's defaults.
const WAYS_MAX: usize = MERGE_WAYS + 5;

/// Where a merge's output goes.
#[derive(Clone, Copy)]
pub struct Landing {
    pub level: i32,
    /// Nothing older is left for a tombstone to cover.
    pub is_whole: bool,
}

/// A bucket's sorted runs, newest first.
pub fn runs(bucket: &[LiveFile]) -> Vec<Vec<LiveFile>> {
    let (lowest, mut higher): (Vec<_>, Vec<_>) = bucket.iter().cloned().partition(|file| file.level() == 0);
    higher.sort_by_key(LiveFile::level);
    let mut runs = chains(&lowest);
    runs.sort_by_cached_key(|run| run_bytes(run));
    runs.extend(higher.chunk_by(|a, b| a.level() == b.level()).map(<[_]>::to_vec));
    runs
}

/// The files of a bucket in which some row may have been replaced or deleted.
pub fn with_dead_rows(bucket: &[LiveFile]) -> impl Iterator<Item = LiveFile> + use<> {
    sections(bucket, |_| false).into_iter().filter(|section| section.len() > 1 || section[0].has_tombstones()).flatten()
}

pub fn due(view: &View, bucket: &[LiveFile], erase_before: i64) -> Option<Step> {
    let must_erase = with_dead_rows(bucket).any(|file| file.created_ms() <= erase_before);
    if must_erase || bucket.iter().any(|file| view.schema.retypes(&file.schema)) {
        return Some(whole(view, bucket));
    }
    (runs(bucket).len() > RUNS_MAX).then(|| newest(view, bucket))
}

/// Merges at least the two newest runs.
pub fn newest(view: &View, bucket: &[LiveFile]) -> Step {
    let runs = runs(bucket);
    let (mut count, mut sum) = (0, 0);
    while let Some(next) = runs.get(count)
        && (count < 2 || next[0].level() <= 1 || run_bytes(next) <= sum * RATIO)
    {
        (count, sum) = (count + 1, sum + run_bytes(next));
    }
    first_runs(view, runs, count)
}

/// The next step toward one run without dead rows.
pub fn whole(view: &View, bucket: &[LiveFile]) -> Step {
    first_runs(view, runs(bucket), usize::MAX)
}

fn first_runs(view: &View, mut runs: Vec<Vec<LiveFile>>, count: usize) -> Step {
    let older = runs.split_off(count.min(runs.len()).min(WAYS_MAX));
    let top = runs.iter().map(|run| run[0].level()).fold(view.options.top_level, i32::max);
    let level = older.first().map_or(top, |next| (next[0].level() - 1).max(0));
    Step { inputs: runs.concat(), landing: Some(Landing { level, is_whole: older.is_empty() }) }
}

/// Divides a merge's inputs into stretches of keys to rewrite, and files that only change their level.
pub fn divide(view: &View, inputs: &[LiveFile], landing: Landing) -> (Vec<Vec<LiveFile>>, Vec<LiveFile>) {
    let stays = |file: &LiveFile| !(view.schema.retypes(&file.schema) || (landing.is_whole && file.has_tombstones()));
    let (mut stretches, mut moved) = (Vec::new(), Vec::new());
    for section in sections(inputs, |file| is_small(view, file)) {
        match &section[..] {
            [alone] if stays(alone) => moved.push(alone.clone()),
            _ => stretches.push(section),
        }
    }
    (stretches, moved)
}
