//! Gives files levels. A key is visible once, so a level only has to keep overlapping files apart.

use crate::data::DataFile;

/// The highest of the 32 levels. Level 0 stays empty, because batch readers skip it.
const TOP: i32 = 31;
/// The levels that an append may fill. The others are kept free for the output of compactions.
pub const APPEND_LEVELS_MAX: usize = 24;
/// The levels that one merge reads at once, each holding a row group in memory.
pub const MERGE_WAYS: usize = 8;

/// Puts each new file on the highest level where it overlaps nothing. Too deep a stack goes below 1.
pub fn place<'a>(existing: impl IntoIterator<Item = &'a DataFile>, new: &[&'a DataFile]) -> Vec<i32> {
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
