//! Position-delete files, which tell Iceberg readers what the deletion vectors tell Paimon's.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Schema};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use roaring::RoaringBitmap;

use super::manifest::{Entry, FILE_PATH_ID, POSITION_ID};
use super::{local_path, new_path};
use crate::data::field;
use crate::store::Upload;
use crate::table::Hidden;
use crate::upkeep::smallest_tier;
use crate::{LiveFile, Result, Store, View};

const FILES_MAX: usize = 8;
const BATCH_ROWS: usize = 4096;

/// The delete files of `view`: some of `old`, and at most one new one. Without `newly_hidden` all is rewritten.
pub async fn write(view: &View, mut old: Vec<Entry>, newly_hidden: Option<&Hidden>) -> Result<Vec<Entry>> {
    let store = view.store();
    let listed: u64 = old.iter().map(|entry| entry.data_file.record_count as u64).sum();
    let hidden: u64 = view.state.files.iter().map(LiveFile::hidden_rows).sum();
    // Positions in files that were compacted away only slow readers down.
    let newly_hidden = newly_hidden.filter(|_| listed <= hidden + hidden / 8);
    let mut merged = Hidden::default();
    if newly_hidden.is_none() {
        old.clear();
    } else if old.len() >= FILES_MAX {
        old.sort_by_key(|entry| entry.data_file.record_count);
        let count = smallest_tier(&old.iter().map(|entry| entry.data_file.record_count as u64).collect::<Vec<_>>());
        for entry in old.drain(..count) {
            read(store, &entry, &mut merged).await?;
        }
    }

    let mut targets: Vec<_> = view.state.files.iter().filter(|file| file.vector.is_some()).collect();
    targets.sort_by_cached_key(|file| file.data.path());
    let mut writer = Writer::new(store, view.state.notes.content_snapshot)?;
    for file in targets {
        let positions = match newly_hidden {
            Some(new) => [new, &merged]
                .iter()
                .filter_map(|part| part.get(file.name()))
                .fold(RoaringBitmap::new(), |all, part| all | part),
            None => file.hidden(store).await?,
        };
        writer.write(store.url_of(&file.data.path()), &positions).await?;
    }
    old.extend(writer.finish().await?);
    Ok(old)
}

async fn read(store: &Store, entry: &Entry, into: &mut Hidden) -> Result<()> {
    let path = local_path(&entry.data_file.file_path);
    let bytes = store.get_tail(path, 0..entry.data_file.file_size_in_bytes as u64).await?;
    for batch in ParquetRecordBatchReader::try_new(bytes, BATCH_ROWS)? {
        let batch = batch?;
        let urls = batch.column(0).as_string::<i32>().iter().flatten();
        let rows: Vec<_> = urls.zip(batch.column(1).as_primitive::<Int64Type>().values()).collect();
        for group in rows.chunk_by(|a, b| a.0 == b.0) {
            let name = group[0].0.rsplit('/').next().unwrap_or_default();
            into.add(name, group.iter().map(|(_, position)| **position as u32).collect());
        }
    }
    Ok(())
}

struct Writer {
    version: i64,
    url: String,
    layout: Arc<Schema>,
    parquet: ArrowWriter<Vec<u8>>,
    upload: Upload,
    rows: u64,
    targets: Option<(String, String)>,
}

impl Writer {
    fn new(store: &Store, version: i64) -> Result<Self> {
        let fields = vec![
            field("file_path", DataType::Utf8, false, FILE_PATH_ID),
            field("pos", DataType::Int64, false, POSITION_ID),
        ];
        let layout = Arc::new(Schema::new(fields));
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::None)
            .set_column_dictionary_enabled("pos".into(), false);
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let parquet = ArrowWriter::try_new_with_options(vec![], layout.clone(), options)?;
        let path = new_path(version, "deletes.parquet");
        let url = store.url_of(&path);
        Ok(Self { version, url, layout, parquet, upload: Upload::new(store, path), rows: 0, targets: None })
    }

    /// Data files must come in the order of their addresses.
    async fn write(&mut self, target: String, positions: &RoaringBitmap) -> Result<()> {
        if positions.is_empty() {
            return Ok(());
        }
        let urls =
            StringArray::from_iter_values(std::iter::repeat_n(&target, BATCH_ROWS.min(positions.len() as usize)));
        let mut rest = positions.iter().map(i64::from);
        while rest.len() > 0 {
            let chunk = Int64Array::from_iter_values(rest.by_ref().take(BATCH_ROWS));
            let urls = Arc::new(urls.slice(0, chunk.len()));
            self.parquet.write(&RecordBatch::try_new(self.layout.clone(), vec![urls, Arc::new(chunk)])?)?;
        }
        self.rows += positions.len();
        self.targets.get_or_insert_with(|| (target.clone(), String::new())).1 = target.clone();
        self.upload.write(std::mem::take(self.parquet.inner_mut())).await
    }

    async fn finish(mut self) -> Result<Option<Entry>> {
        let Some(targets) = self.targets else { return Ok(None) };
        self.parquet.finish()?;
        self.upload.write(std::mem::take(self.parquet.inner_mut())).await?;
        self.upload.finish().await?;
        Ok(Some(Entry::deletes(self.url, self.rows, self.parquet.bytes_written() as u64, targets, self.version)))
    }
}
