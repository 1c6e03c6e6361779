//! Removes a row from the partition that it has left, which neither a delete nor an update names.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int32Array, Int64Array, StringArray, new_null_array};
use futures::TryStreamExt;

use super::View;
use super::hide::KEY_BATCH_BYTES;
use crate::data::{BucketWriter, FileReader};
use crate::format::binary_row::Datum;
use crate::format::bucket::{self, Bucket};
use crate::{Draft, NewFile, Result, Rows};

/// Tombstones for the stored rows whose keys `files` hold in another bucket.
pub(super) async fn evictions(draft: &Draft, view: &View, files: &[NewFile]) -> Result<Vec<NewFile>> {
    let (mut tombstones, mut batch, mut bytes) = (Vec::new(), Vec::new(), 0);
    for NewFile { file, .. } in files {
        if !view.state.files.iter().any(|stored| stored.data.bucket != file.bucket && stored.data.shares_keys(file)) {
            continue;
        }
        let reader = FileReader::open(view.store(), file).await?;
        let mut parts = reader.keys(&reader.all())?;
        while let Some(keys) = parts.try_next().await? {
            bytes += keys.value_data().len() + keys.value_offsets().len() * 32;
            batch.push((keys, &*file.bucket));
            if bytes >= KEY_BATCH_BYTES {
                tombstones.extend(evict(draft, view, &std::mem::take(&mut batch)).await?);
                bytes = 0;
            }
        }
    }
    tombstones.extend(evict(draft, view, &batch).await?);
    Ok(tombstones)
}

async fn evict(draft: &Draft, view: &View, batch: &[(StringArray, &Bucket)]) -> Result<Vec<NewFile>> {
    let mut homes: Vec<_> =
        batch.iter().flat_map(|(keys, home)| keys.iter().flatten().map(move |key| (key, *home))).collect();
    homes.sort_unstable_by_key(|(key, _)| *key);
    let (keys, mut tombstones) = (StringArray::from_iter_values(homes.iter().map(|(key, _)| key)), Vec::new());
    for (bucket, stored) in view.state.buckets() {
        let hits = view.search(&stored, &keys, None).await?.into_iter().flat_map(|located| located.hits);
        let mut left: Vec<_> = hits.map(|hit| homes[hit.asked]).filter(|(_, home)| **home != *bucket).collect();
        if left.is_empty() {
            continue;
        }
        left.sort_unstable_by_key(|(key, _)| *key);
        left.dedup();
        let mut writer = BucketWriter::new(draft, bucket.clone());
        for part in left.chunks(1024) {
            writer.write(deletes(view, &bucket, part.iter().map(|(key, _)| *key).collect())).await?;
        }
        tombstones.extend(writer.finish().await?);
    }
    Ok(tombstones)
}

fn deletes(view: &View, bucket: &Bucket, keys: Vec<&str>) -> Rows {
    let (schema, count) = (view.schema.clone(), keys.len());
    let mut columns: Vec<_> = schema.columns.iter().map(|column| new_null_array(&column.kind.arrow(), count)).collect();
    columns[0] = Arc::new(StringArray::from(keys));
    for (column, value) in schema.partition_columns().zip(bucket::values(&schema, &bucket.partition)) {
        columns[column] = match value {
            Some(Datum::Text(text)) => Arc::new(StringArray::new_repeated(text, count)) as ArrayRef,
            Some(Datum::Int(number)) => Arc::new(Int32Array::from_value(number, count)),
            Some(Datum::Long(number)) => Arc::new(Int64Array::from_value(number, count)),
            Some(Datum::Boolean(truth)) => Arc::new(BooleanArray::from(vec![truth; count])),
            _ => continue,
        };
    }
    Rows { schema, columns, deleted: Some(vec![true; count].into()) }
}
