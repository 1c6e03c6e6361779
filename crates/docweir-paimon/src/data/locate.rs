//! Finds keys in a data file, reading only the pages of its key column that can hold them.

use std::ops::Range;

use arrow_array::{Array, StringArray};
use futures::TryStreamExt;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use roaring::RoaringBitmap;

use super::FileReader;
use crate::Result;

/// A key that a file holds.
pub(crate) struct Hit {
    /// The key's index among those asked for.
    pub asked: usize,
    pub position: u32,
}

/// Where the file holds any of `keys`, which are sorted. Hidden rows are found too.
pub(crate) async fn locate(file: &FileReader, keys: &StringArray) -> Result<Vec<Hit>> {
    let candidates = candidate_rows(file, keys);
    let mut positions = candidates.iter();
    let mut batches = file.keys(&candidates)?;
    let (mut hits, mut asked) = (Vec::new(), 0);
    while let Some(stored) = batches.try_next().await? {
        let (mut row, mut consumed) = (0, 0);
        while row < stored.len() && asked < keys.len() {
            match stored.value(row).cmp(keys.value(asked)) {
                std::cmp::Ordering::Less => row = first_at_least(&stored, row, keys.value(asked).as_bytes()),
                std::cmp::Ordering::Greater => asked = first_at_least(keys, asked, stored.value(row).as_bytes()),
                std::cmp::Ordering::Equal => {
                    hits.extend(positions.nth(row - consumed).map(|position| Hit { asked, position }));
                    (row, consumed, asked) = (row + 1, row + 1, asked + 1);
                }
            }
        }
        if consumed < stored.len() {
            positions.nth(stored.len() - consumed - 1);
        }
    }
    Ok(hits)
}

/// Gallops from `start`, so that a near key costs a few comparisons and a far one a binary search.
pub(crate) fn first_at_least(keys: &StringArray, start: usize, bound: &[u8]) -> usize {
    let below = |index: usize| keys.value(index).as_bytes() < bound;
    let (mut low, mut step) = (start, 1);
    while low + step <= keys.len() && below(low + step - 1) {
        low += step;
        step *= 2;
    }
    let mut high = keys.len().min(low + step - 1);
    while low < high {
        let middle = low.midpoint(high);
        if below(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

fn candidate_rows(file: &FileReader, keys: &StringArray) -> RoaringBitmap {
    let (mut candidates, mut next_key, mut group_start) = (RoaringBitmap::new(), 0, 0);
    let mut consider = |rows: Range<u32>, min: Option<&[u8]>, max: Option<&[u8]>| {
        // Bounds may be cut short, which only widens them.
        next_key = first_at_least(keys, next_key, min.unwrap_or_default());
        if next_key < keys.len() && max.is_none_or(|max| keys.value(next_key).as_bytes() <= max) {
            candidates.insert_range(rows);
        }
    };
    for (number, group) in file.footer().row_groups().iter().enumerate() {
        let group_end = group_start + group.num_rows() as u32;
        let index = file.footer().page_index_for_row_group(number);
        if let (Some(ColumnIndexMetaData::BYTE_ARRAY(bounds)), Some(offsets)) =
            (index.column_index(file.key_column), index.offset_index(file.key_column))
        {
            let starts = offsets.page_locations().iter().map(|page| group_start + page.first_row_index as u32);
            for (page, (start, end)) in starts.clone().zip(starts.skip(1).chain([group_end])).enumerate() {
                consider(start..end, bounds.min_value(page), bounds.max_value(page));
            }
        } else {
            let bounds = group.column(file.key_column).statistics();
            consider(
                group_start..group_end,
                bounds.and_then(|b| b.min_bytes_opt()),
                bounds.and_then(|b| b.max_bytes_opt()),
            );
        }
        group_start = group_end;
    }
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn galloping_agrees_with_a_linear_search() {
        let keys = StringArray::from_iter_values((0..40).map(|n| format!("{:03}", n * 2)));
        for start in 0..=keys.len() {
            for bound in (0..85).map(|n| format!("{n:03}")) {
                let expected = (start..keys.len()).find(|&at| keys.value(at) >= bound.as_str()).unwrap_or(keys.len());
                assert_eq!(first_at_least(&keys, start, bound.as_bytes()), expected);
            }
        }
    }
}
