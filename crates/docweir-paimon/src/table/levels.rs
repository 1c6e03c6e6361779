//! Gives a bucket's new files their levels.

use std::collections::BTreeSet;

use super::{LiveFile, View};
use crate::data::{DataFile, chains};
use crate::options::LEVELS_MAX;
use crate::upkeep::runs;

const TOP: i32 = LEVELS_MAX - 1;

/// The levels that an append may fill. The others are kept free for the output of compactions.
const APPEND_LEVELS_MAX: usize = 24;
/// The levels that one merge reads at once, each holding a row group in memory.
pub const MERGE_WAYS: usize = 8;

/// `new` on their levels in a bucket that holds `existing`; nothing if it has to be compacted first.
pub fn for_append(view: &View, existing: &[LiveFile], new: &[LiveFile]) -> Option<Vec<LiveFile>> {
    if view.options.vectors {
        let placed = apart(existing, new);
        let levels: BTreeSet<_> = existing.iter().chain(&placed).map(LiveFile::level).collect();
        return (levels.len() <= APPEND_LEVELS_MAX).then_some(placed);
    }
    // Without vectors, newer rows lie on lower levels.
    let highest = existing.iter().map(LiveFile::level).min().map_or(view.options.top_level, |lowest| lowest - 1);
    let chains = chains(new);
    let is_seen = view.options.lowest_level() == 0 || highest >= chains.len() as i32;
    let levels = (0..).map(|depth| (highest - depth).max(0));
    let placed =
        chains.iter().zip(levels).flat_map(|(chain, level)| chain.iter().map(move |file| file.on_level(level)));
    (is_seen && runs(existing).len() + chains.len() <= APPEND_LEVELS_MAX).then(|| placed.collect())
}

/// With vectors a key is visible once, so a level only has to keep overlapping files apart.
pub fn apart(existing: &[LiveFile], new: &[LiveFile]) -> Vec<LiveFile> {
    let levels =
        place(existing.iter().map(|file| &*file.data), &new.iter().map(|file| &*file.data).collect::<Vec<_>>());
    new.iter().zip(levels).map(|(file, level)| file.on_level(level)).collect()
}

/// Puts each new file on the highest level where it overlaps nothing. Too deep a stack goes below 1.
fn place<'a>(existing: impl IntoIterator<Item = &'a DataFile>, new: &[&'a DataFile]) -> Vec<i32> {
    // Each level's files, in key order.
    let mut levels: Vec<Vec<&DataFile>> = vec![vec![]; TOP as usize];
    for file in existing {
        if let Some(level) = levels.get_mut((TOP - file.meta.level) as usize) {
            level.push(file);
        }
    }
    for level in &mut levels {
        level.sort_by_key(|file| &file.min_key);
    }
    let mut order: Vec<usize> = (0..new.len()).collect();
    order.sort_by_key(|&index| &new[index].min_key);
    let mut placed = vec![0; new.len()];
    for index in order {
        let gap = |level: &[&DataFile]| {
            let at = level.partition_point(|other| other.max_key < new[index].min_key);
            level.get(at).is_none_or(|next| !next.overlaps(new[index])).then_some(at)
        };
        let found = levels.iter().enumerate().find_map(|(depth, level)| Some((depth, gap(level)?)));
        let (depth, at) = found.unwrap_or_else(|| {
            levels.push(vec![]);
            (levels.len() - 1, 0)
        });
        levels[depth].insert(at, new[index]);
        placed[index] = TOP - depth as i32;
    }
    placed
}
