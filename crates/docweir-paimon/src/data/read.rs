//! Reads chosen rows and columns of one data file.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int64Type};
use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, new_null_array};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use roaring::RoaringBitmap;

use super::{DELETE, DataFile, KIND_ID, Rows, SEQUENCE_ID, UPDATE_BEFORE, cast};
use crate::{Error, KEY, Result, Schema, Store};

/// Holds the footer and page index of an ordinary file.
const TAIL_BYTES: u64 = 256 << 10;
const BATCH_BYTES: i64 = 1 << 20;
const BATCH_ROWS: i64 = 4096;
const BATCH_CELLS: i64 = 1 << 18;

/// Rows as a file holds them.
pub(crate) struct Stored {
    pub rows: Rows,
    pub sequences: Int64Array,
}

#[derive(Clone)]
struct Fetcher {
    store: Store,
    path: String,
    bytes: u64,
}

impl AsyncFileReader for Fetcher {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        async move { Ok(self.get_byte_ranges(vec![range]).await?.remove(0)) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        async move { self.store.get_ranges(&self.path, &ranges).await.map_err(|e| ParquetError::External(e.into())) }
            .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        let (reader, bytes) =
            (ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional), self.bytes);
        async move { reader.load_and_finish(self, bytes).await.map(Arc::new) }.boxed()
    }
}

/// A data file whose footer has been read.
pub(crate) struct FileReader {
    fetcher: Fetcher,
    footer: ArrowReaderMetadata,
    /// The Parquet column of the key.
    pub key_column: usize,
}

impl FileReader {
    pub async fn open(store: &Store, file: &DataFile) -> Result<Self> {
        let bytes = file.meta.bytes as u64;
        let mut fetcher = Fetcher { store: store.clone(), path: file.path(), bytes };
        store.get_tail(&fetcher.path, bytes.saturating_sub(TAIL_BYTES)..bytes).await?;
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let footer = ArrowReaderMetadata::try_new(fetcher.get_metadata(None).await?, options)?;
        let key_column = footer.parquet_schema().columns().iter().position(|column| column.name() == KEY);
        let key_column = key_column.ok_or_else(|| Error::damaged(&fetcher.path, "it has no key column"))?;
        Ok(Self { fetcher, footer, key_column })
    }

    pub fn footer(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    /// Every position in the file.
    pub fn all(&self) -> RoaringBitmap {
        let mut positions = RoaringBitmap::new();
        positions.insert_range(0..self.footer().file_metadata().num_rows() as u32);
        positions
    }

    /// The keys at `positions`.
    pub fn keys(&self, positions: &RoaringBitmap) -> Result<BoxStream<'static, Result<StringArray>>> {
        let batches = self.batches(vec![self.key_column], positions)?;
        Ok(batches.map(|batch| Ok(batch?.column(0).as_string().clone())).boxed())
    }

    /// The sequence number of each row at `positions`, and whether it deletes its key.
    pub async fn versions(&self, positions: &RoaringBitmap) -> Result<Vec<(i64, bool)>> {
        let (wanted, read_at) = self.projection(|_| false)?;
        let (mut batches, mut versions) = (self.batches(wanted, positions)?, Vec::new());
        while let Some(batch) = batches.try_next().await? {
            let sequences = batch.column(read_at[&SEQUENCE_ID]).as_primitive::<Int64Type>().values();
            versions.extend(sequences.iter().copied().zip(deletes(batch.column(read_at[&KIND_ID])).values()));
        }
        Ok(versions)
    }

    /// The Parquet columns of the system's and of `wanted` field ids, and where each id will be in a batch.
    fn projection(&self, wanted: impl Fn(i32) -> bool) -> Result<(Vec<usize>, HashMap<i32, usize>)> {
        let system = [SEQUENCE_ID, KIND_ID];
        let columns = self.footer.parquet_schema().columns().iter().map(|column| column.self_type().get_basic_info());
        let ids = columns.enumerate().filter(|(_, column)| column.has_id()).map(|(index, column)| (index, column.id()));
        let (columns, ids): (Vec<_>, Vec<_>) = ids.filter(|(_, id)| system.contains(id) || wanted(*id)).unzip();
        if !system.iter().all(|id| ids.contains(id)) {
            return Err(Error::Refused(format!(
                "{} has no field ids, as before Paimon 1.0; compact the table fully with a later Paimon first",
                self.fetcher.path
            )));
        }
        Ok((columns, ids.into_iter().zip(0..).collect()))
    }

    /// The rows at `positions`, as `schema` sees them.
    pub fn rows(&self, positions: &RoaringBitmap, schema: &Arc<Schema>) -> Result<BoxStream<'static, Result<Stored>>> {
        let (wanted, read_at) = self.projection(|id| schema.column(id).is_some())?;
        let schema = schema.clone();
        let stored = move |batch: RecordBatch| {
            let columns = schema.columns.iter().map(|column| match read_at.get(&column.id) {
                Some(&at) => cast::widen(batch.column(at), column),
                None => Ok(new_null_array(&column.kind.arrow(), batch.num_rows())),
            });
            let deleted = Some(deletes(batch.column(read_at[&KIND_ID]))).filter(|deleted| deleted.true_count() > 0);
            let rows = Rows { columns: columns.collect::<Result<_>>()?, schema: schema.clone(), deleted };
            Ok(Stored { rows, sequences: batch.column(read_at[&SEQUENCE_ID]).as_primitive::<Int64Type>().clone() })
        };
        Ok(self.batches(wanted, positions)?.map(move |batch| stored(batch?)).boxed())
    }

    fn batches(
        &self,
        columns: Vec<usize>,
        positions: &RoaringBitmap,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let mut runs = positions.iter();
        let runs = std::iter::from_fn(|| runs.next_range()).map(|run| *run.start() as usize..*run.end() as usize + 1);
        let selection = RowSelection::from_consecutive_ranges(runs, self.footer().file_metadata().num_rows() as usize);
        let stream = ParquetRecordBatchStreamBuilder::new_with_metadata(self.fetcher.clone(), self.footer.clone())
            .with_batch_size(self.batch_rows(&columns))
            .with_projection(ProjectionMask::leaves(self.footer.parquet_schema(), columns))
            .with_row_selection(selection)
            .build()?;
        Ok(stream.map(|batch| Ok(batch?)).boxed())
    }

    /// Sizes batches by the widest rows, in bytes and in cells, since a null takes memory too.
    fn batch_rows(&self, columns: &[usize]) -> usize {
        let row_bytes = self.footer().row_groups().iter().map(|group| {
            let chunks = columns.iter().map(|&column| group.column(column));
            let bytes =
                chunks.map(|chunk| chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size()));
            bytes.sum::<i64>() / group.num_rows().max(1)
        });
        let by_bytes = BATCH_BYTES / row_bytes.max().unwrap_or(1).max(1);
        by_bytes.min(BATCH_CELLS / columns.len() as i64).clamp(1, BATCH_ROWS) as usize
    }
}

fn deletes(kinds: &ArrayRef) -> BooleanArray {
    BooleanArray::from_unary(kinds.as_primitive::<Int8Type>(), |kind| kind == DELETE || kind == UPDATE_BEFORE)
}
