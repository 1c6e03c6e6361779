//! Decides which files to merge next. Nothing here touches a store.

use std::collections::BTreeMap;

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

/// The next files to merge, chosen from those that no other compaction is reading.
pub fn due(view: &View, idle: &[LiveFile], now_ms: i64) -> Option<Vec<LiveFile>> {
    let target = view.options.target_file_bytes;
    let runs = group(idle, |file| is_small(view, file));
    if runs.len() > RUNS_MAX {
        let count = smallest_tier(&runs.iter().map(|run| run_bytes(run)).collect::<Vec<_>>());
        return Some(runs[..count.min(MERGE_WAYS)].concat());
    }
    let erase_before =
        view.state.notes.hidden_since_ms.map(|since| since + view.options.hidden_max().as_millis() as i64);
    let erase_before = erase_before.filter(|due_ms| now_ms >= *due_ms).unwrap_or(i64::MIN);
    let must_go = |file: &LiveFile| {
        view.schema.retypes(&file.schema) || (file.hidden_rows() > 0 && file.created_ms() <= erase_before)
    };
    if let Some(first) = idle.iter().find(|file| must_go(file)) {
        return Some(with_neighbours(first, idle, must_go, target));
    }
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

/// The next step toward one sorted run without hidden rows. Files that earlier steps made are `settled`.
pub fn full(view: &View, mut files: Vec<LiveFile>, is_settled: impl Fn(&LiveFile) -> bool) -> Option<Vec<LiveFile>> {
    files.sort_by(|a, b| a.data.min_key.cmp(&b.data.min_key));
    let is_small = |file: &LiveFile| is_small(view, file);

    let mut rest = &files[..];
    while let Some(first) = rest.first() {
        // A section ends where no file reaches further. Small neighbours join it.
        let (mut reach, mut length) = (&first.data.max_key, 1);
        while let Some(next) = rest.get(length)
            && (next.data.min_key <= *reach || (is_small(next) && is_small(&rest[length - 1])))
        {
            (reach, length) = (reach.max(&next.data.max_key), length + 1);
        }
        let section;
        (section, rest) = rest.split_at(length);
        let overlaps = section.windows(2).any(|pair| pair[0].data.overlaps(&pair[1].data));
        let gains = |file: &LiveFile| length > 1 || file.hidden_rows() > 0 || view.schema.retypes(&file.schema);
        if overlaps || section.iter().any(|file| !is_settled(file) && gains(file)) {
            return Some(smallest_levels(section, MERGE_WAYS));
        }
    }
    None
}

/// The files of the `count` smallest levels.
pub(crate) fn smallest_levels(files: &[LiveFile], count: usize) -> Vec<LiveFile> {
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

fn is_small(view: &View, file: &LiveFile) -> bool {
    live_bytes(file) < view.options.target_file_bytes / 8 && file.rows() < FILE_ROWS_MAX as u64 / 8
}

fn live_bytes(file: &LiveFile) -> u64 {
    file.bytes() - file.bytes() * file.hidden_rows() / file.rows().max(1)
}

fn run_bytes(run: &[LiveFile]) -> u64 {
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
