//! Decides which files to merge next. Nothing here touches a store.

use std::collections::BTreeMap;

use super::tiers::{self, Landing};
use crate::data::FILE_ROWS_MAX;
use crate::table::MERGE_WAYS;
use crate::{LiveFile, View};

/// Above this many sorted runs, the smallest are merged. A small file counts as a run of its own.
const RUNS_MAX: usize = 10;
/// A hidden row costs DuckDB as much as twenty visible ones, so a table may keep this share of them...
const HIDDEN_PERCENT: u64 = 4;
/// ...or this many, which cost a query under a tenth of a second...
const HIDDEN_ROWS_SPARE: u64 = 300_000;
/// ...but never above this share, unless they are too few to be worth a commit.
const HIDDEN_PERCENT_MAX: u64 = 25;
const HIDDEN_ROWS_MIN: u64 = 1000;
/// One rewrite reads this many target sizes, so that a restart loses little.
const STEP_FILES: u64 = 4;

/// Files of one bucket to merge.
pub struct Step {
    pub inputs: Vec<LiveFile>,
    /// Nothing in a table with vectors, where the output goes wherever it fits.
    pub landing: Option<Landing>,
}

impl From<Vec<LiveFile>> for Step {
    fn from(inputs: Vec<LiveFile>) -> Self {
        Self { inputs, landing: None }
    }
}

/// The next merge, chosen from each bucket's files that no other compaction is reading.
pub fn due(view: &View, idle: &[Vec<LiveFile>], now_ms: i64) -> Option<Step> {
    let erase_before =
        view.state.notes.hidden_since_ms.map(|since| since + view.options.hidden_max().as_millis() as i64);
    let erase_before = erase_before.filter(|due_ms| now_ms >= *due_ms).unwrap_or(i64::MIN);
    if !view.options.vectors {
        return idle.iter().find_map(|bucket| tiers::due(view, bucket, erase_before));
    }
    let in_a_bucket = idle.iter().find_map(|bucket| due_in(view, bucket, erase_before));
    in_a_bucket.or_else(|| most_wasteful(&idle.concat())).map(Step::from)
}

/// A merge that frees levels in a bucket.
pub fn for_room(view: &View, idle: &[LiveFile]) -> Option<Step> {
    if !view.options.vectors {
        return Some(tiers::newest(view, idle));
    }
    let inputs = smallest_levels(idle, MERGE_WAYS);
    inputs.iter().any(|input| input.level() != inputs[0].level()).then(|| inputs.into())
}

fn due_in(view: &View, idle: &[LiveFile], erase_before: i64) -> Option<Vec<LiveFile>> {
    let runs = group(idle, |file| is_small(view, file));
    if runs.len() > RUNS_MAX {
        let count = smallest_tier(&runs.iter().map(|run| run_bytes(run)).collect::<Vec<_>>());
        return Some(runs[..count.min(MERGE_WAYS)].concat());
    }

    let must_go = |file: &LiveFile| {
        view.schema.retypes(&file.schema) || (file.hidden_rows() > 0 && file.created_ms() <= erase_before)
    };
    let first = idle.iter().find(|file| must_go(file))?;
    Some(with_neighbours(first, idle, must_go, view.options.target_file_bytes))
}

fn most_wasteful(idle: &[LiveFile]) -> Option<Vec<LiveFile>> {
    let (hidden, rows) = (idle.iter().map(LiveFile::hidden_rows).sum::<u64>(), idle.iter().map(LiveFile::rows).sum());
    if hidden <= hidden_allowed(rows) {
        return None;
    }
    let wasteful = |file: &LiveFile| {
        u128::from(file.hidden_rows()) * u128::from(rows) >= u128::from(hidden) * u128::from(file.rows())
    };

    let worst = idle.iter().filter(|file| wasteful(file)).max_by_key(|file| file.hidden_rows())?;
    Some(vec![worst.clone()])
}

fn hidden_allowed(rows: u64) -> u64 {
    (rows * HIDDEN_PERCENT / 100).max(HIDDEN_ROWS_SPARE).min(rows * HIDDEN_PERCENT_MAX / 100).max(HIDDEN_ROWS_MIN)
}

/// A bucket's next step toward one sorted run without dead rows. Files that earlier steps made are `settled`.
pub fn full(view: &View, files: &[LiveFile], is_settled: impl Fn(&LiveFile) -> bool) -> Option<Step> {
    let needs_merge = |section: &Vec<LiveFile>| {
        let overlaps = section.windows(2).any(|pair| pair[0].data.overlaps(&pair[1].data));
        let gains = |file: &LiveFile| section.len() > 1 || file.hidden_rows() > 0 || view.schema.retypes(&file.schema);
        overlaps || section.iter().any(|file| file.has_tombstones() || (!is_settled(file) && gains(file)))
    };
    let section = sections(files, |file| is_small(view, file)).into_iter().find(needs_merge)?;
    Some(smallest_levels(&section, MERGE_WAYS).into())
}

/// Divides files, in key order, wherever none reaches further. Small neighbours stay together.
pub fn sections(files: &[LiveFile], is_small: impl Fn(&LiveFile) -> bool) -> Vec<Vec<LiveFile>> {
    let mut files: Vec<_> = files.iter().collect();
    files.sort_by_key(|file| &file.data.min_key);
    let (mut sections, mut reach) = (Vec::<Vec<LiveFile>>::new(), "");
    for file in files {
        match sections.last_mut() {
            Some(open) if *file.data.min_key <= *reach || (is_small(file) && open.last().is_some_and(&is_small)) => {
                open.push(file.clone());
            }
            _ => sections.push(vec![file.clone()]),
        }
        reach = reach.max(&file.data.max_key);
    }
    sections
}

/// The files of the `count` smallest levels.
fn smallest_levels(files: &[LiveFile], count: usize) -> Vec<LiveFile> {
    group(files, |_| false).into_iter().take(count).flatten().collect()
}

/// How many of `sizes`, which rise, to merge: at least two, and as many as are of a size with the sum so far.
///
/// A byte is then rewritten a logarithmic number of times.
pub(crate) fn smallest_tier(sizes: &[u64]) -> usize {
    let (mut sum, mut count) = (0, None);
    for (index, size) in sizes.iter().enumerate() {
        if index > 0 && *size <= sum * 2 {
            count = Some(index + 1);
        } else if count.is_some() {
            break;
        }
        sum += size;
    }
    count.unwrap_or(2)
}

pub fn is_small(view: &View, file: &LiveFile) -> bool {
    live_bytes(file) < view.options.target_file_bytes / 8 && file.rows() < FILE_ROWS_MAX as u64 / 8
}

fn live_bytes(file: &LiveFile) -> u64 {
    file.bytes() - file.bytes() * file.hidden_rows() / file.rows().max(1)
}

pub fn run_bytes(run: &[LiveFile]) -> u64 {
    run.iter().map(live_bytes).sum()
}

/// Files by level, but for those that stand alone; the smallest group first.
fn group(files: &[LiveFile], stands_alone: impl Fn(&LiveFile) -> bool) -> Vec<Vec<LiveFile>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, file) in files.iter().enumerate() {
        groups.entry((file.data.meta.level, stands_alone(file).then_some(index))).or_default().push(file.clone());
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_cached_key(|group| run_bytes(group));
    groups
}

/// `first`, and the files that follow it on its level for as long as they are `wanted` too.
fn with_neighbours(
    first: &LiveFile,
    files: &[LiveFile],
    wanted: impl Fn(&LiveFile) -> bool,
    target: u64,
) -> Vec<LiveFile> {
    let follows =
        |file: &&LiveFile| file.data.meta.level == first.data.meta.level && file.data.min_key >= first.data.min_key;
    let mut level: Vec<_> = files.iter().filter(follows).collect();
    level.sort_by_key(|file| &file.data.min_key);
    let mut bytes = 0;
    let fits = |file: &&LiveFile| {
        let has_room = bytes < target * STEP_FILES;
        bytes += file.bytes();
        has_room && wanted(file)
    };
    level.into_iter().take_while(fits).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_larger_table_keeps_a_smaller_share_of_hidden_rows() {
        assert_eq!([100, 1_000_000, 10_000_000].map(hidden_allowed), [1000, 250_000, 400_000]);
    }

    #[test]
    fn a_tier_stops_short_of_a_much_larger_run() {
        assert_eq!(smallest_tier(&[1, 1, 2, 5, 100, 120]), 4);
        assert_eq!(smallest_tier(&[1, 100, 120, 9000]), 3);
        assert_eq!(smallest_tier(&[1, 100, 9000]), 2);
    }
}
