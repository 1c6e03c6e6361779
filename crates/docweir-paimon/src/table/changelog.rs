//! Writes what an append changes, with the rows as they were, for streaming readers.

use arrow_array::Array;
use futures::TryStreamExt;

use super::{LiveFile, View};
use crate::data::{BucketWriter, DELETE, DataFile, FileReader, INSERT, UPDATE_AFTER, UPDATE_BEFORE};
use crate::format::manifest::FileMeta;
use crate::format::new_name;
use crate::{Draft, NewFile, Result, Rows};

/// Bounds both the new rows and the old ones that are held at once.
const BATCH_BYTES: u64 = 8 << 20;
/// What a stored byte is taken to decode to.
const EXPANSION: u64 = 8;

/// The changelog files for appending `files` to `view`.
pub(super) async fn changelog(draft: &Draft, view: &View, files: &[NewFile]) -> Result<Vec<NewFile>> {
    let (buckets, mut written) = (view.state.buckets(), Vec::new());
    for new in files {
        let in_bucket = buckets.get(&new.file.bucket).into_iter().flatten();
        let stored: Vec<_> = in_bucket.filter(|stored| stored.data.overlaps(&new.file)).cloned().collect();
        if stored.is_empty() && new.tombstones.is_empty() {
            written.push(copy(draft, new).await?);
            continue;
        }
        let row_bytes = stored.iter().map(|file| file.bytes() / file.rows().max(1)).max().unwrap_or(0) * EXPANSION;
        let rows_max = (BATCH_BYTES / row_bytes.max(1)).max(1) as usize;
        let mut writer = BucketWriter::changelog(draft, new.file.bucket.clone());
        let reader = FileReader::open(view.store(), &new.file).await?;
        let (mut batches, mut held) = (reader.rows(&reader.all(), &view.schema)?, Vec::<Rows>::new());
        loop {
            let next = batches.try_next().await?;
            let is_last = next.is_none();
            held.extend(next.map(|stored| stored.rows));
            if !held.is_empty() && (is_last || held.iter().map(Rows::bytes).sum::<usize>() as u64 >= BATCH_BYTES) {
                let rows = Rows::concat(&std::mem::take(&mut held).iter().collect::<Vec<_>>())?;
                for start in (0..rows.keys().len()).step_by(rows_max) {
                    let part = rows.slice(start, rows_max.min(rows.keys().len() - start));
                    let (changes, kinds) = changes(view, &stored, &part).await?;
                    writer.write_changes(changes, kinds).await?;
                }
            }
            if is_last {
                break;
            }
        }
        written.extend(writer.finish().await?);
    }
    Ok(written)
}

/// A file of inserts alone is its own changelog, but the two expire at different times.
async fn copy(draft: &Draft, new: &NewFile) -> Result<NewFile> {
    let meta = FileMeta { name: new_name("changelog", ".parquet"), ..new.file.meta.clone() };
    let file = DataFile::new(new.file.bucket.clone(), meta)?;
    draft.files.add(file.path());
    draft.home.store.copy(&new.file.path(), &file.path()).await?;
    Ok(NewFile { file: file.into(), ..new.clone() })
}

async fn changes(view: &View, stored: &[LiveFile], new: &Rows) -> Result<(Rows, Vec<i8>)> {
    let (mut olds, mut before) = (Vec::new(), vec![None; new.keys().len()]);
    let note = |found: crate::Found| {
        found.asked.iter().enumerate().for_each(|(row, asked)| before[*asked] = Some((olds.len() + 1, row)));
        olds.push(found.rows);
    };
    view.find_in(stored, new.keys(), None, note).await?;
    let changes = before.into_iter().enumerate().flat_map(|(row, before)| match (before, new.is_deleted(row)) {
        (None, true) => [None, None],
        (None, false) => [Some(((0, row), INSERT)), None],
        (Some(before), true) => [Some((before, DELETE)), None],
        (Some(before), false) => [Some((before, UPDATE_BEFORE)), Some(((0, row), UPDATE_AFTER))],
    });
    let (picks, kinds): (Vec<_>, _) = changes.flatten().unzip();
    Ok((Rows::interleave(&std::iter::once(new).chain(&olds).collect::<Vec<_>>(), &picks)?, kinds))
}
