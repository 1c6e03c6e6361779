//! Writes one bucket's rows to files, each sorted by key.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, Int8Array, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, SchemaRef};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use roaring::RoaringBitmap;

use super::stats::{self, ColumnStats};
use super::{DELETE, DataFile, INSERT, KEY_ID_BASE, KIND_ID, Rows, SEQUENCE_ID, UPDATE_BEFORE};
use crate::format::binary_row::{self, Datum};
use crate::format::bucket::Bucket;
use crate::format::manifest::FileMeta;
use crate::format::new_name;
use crate::store::{Spool, Upload};
use crate::{Draft, KEY, Result, Schema};

/// A row group is what a writer, and each input of a merge, holds in memory.
const GROUP_BYTES: usize = 8 << 20;
/// Caps what a row group of very compressible rows decodes to.
const GROUP_RAW_BYTES: usize = 64 << 20;
const PAGE_BYTES: usize = 256 << 10;
/// Finding one key decodes one page.
const KEY_PAGE_ROWS: usize = 1024;
/// A column holds a compressor from its first full page on, which this many columns cannot afford.
const WIDE_COLUMNS: usize = 64;
/// Keeps positions far inside a 32-bit vector, and a vector small.
pub const FILE_ROWS_MAX: usize = 8 << 20;
/// The key's copy, the sequence number and the kind come before the table's columns.
const SYSTEM_COLUMNS: usize = 3;
const SEQUENCE: &str = "_SEQUENCE_NUMBER";
const KIND: &str = "_VALUE_KIND";

/// A data file that no snapshot names yet.
#[derive(Clone, Debug)]
pub struct NewFile {
    pub(crate) file: Arc<DataFile>,
    /// Tombstones stay in the file for streaming readers. Where there are vectors, its own hides them from the others.
    pub(crate) tombstones: RoaringBitmap,
}

impl NewFile {
    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.file.meta.bytes as u64
    }
    /// How many rows it holds, tombstones included.
    pub fn rows(&self) -> u64 {
        self.file.meta.rows as u64
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// New rows, which all get this sequence number.
    Append {
        sequence: i64,
    },
    Compaction,
}

/// Writes batches to as few files as their order, their schemas and the target size allow.
pub(crate) struct BucketWriter {
    draft: Draft,
    bucket: Arc<Bucket>,
    /// What file names start with.
    prefix: &'static str,
    spool: Option<Spool>,
    open: Option<OpenFile>,
    /// Columns in which a NaN was seen. Statistics leave NaN out, so readers would skip such rows.
    unbounded: BTreeSet<i32>,
    finished: Vec<NewFile>,
}

struct OpenFile {
    name: String,
    schema: Arc<Schema>,
    layout: SchemaRef,
    parquet: ArrowWriter<Vec<u8>>,
    upload: Upload,
    min_key: String,
    max_key: String,
    sequences: (i64, i64),
    rows: usize,
    group_raw_bytes: usize,
    tombstones: RoaringBitmap,
}

impl BucketWriter {
    pub fn new(draft: &Draft, bucket: Arc<Bucket>) -> Self {
        let (draft, unbounded) = (draft.clone(), BTreeSet::new());
        Self { draft, bucket, prefix: "data", spool: None, open: None, unbounded, finished: vec![] }
    }

    pub fn changelog(draft: &Draft, bucket: Arc<Bucket>) -> Self {
        Self { prefix: "changelog", ..Self::new(draft, bucket) }
    }

    pub fn spooled(self, spool: Option<Spool>) -> Self {
        Self { spool, ..self }
    }

    /// Adds rows with distinct, rising keys. A batch that starts below the last one begins a new file.
    pub async fn write(&mut self, rows: Rows) -> Result<()> {
        let sequences = self.new_sequences(&rows);
        self.write_numbered(rows, sequences).await
    }

    pub async fn write_numbered(&mut self, rows: Rows, sequences: Int64Array) -> Result<()> {
        let keys = rows.keys();
        assert!((1..keys.len()).all(|row| keys.value(row - 1) < keys.value(row)), "keys must be distinct and rising");
        let mut kinds = vec![INSERT; keys.len()];
        rows.deleted.iter().flat_map(|deleted| deleted.values().set_indices()).for_each(|row| kinds[row] = DELETE);
        self.write_all(rows, sequences, kinds).await
    }

    /// Adds rows of a changelog, where a key can come twice.
    pub async fn write_changes(&mut self, rows: Rows, kinds: Vec<i8>) -> Result<()> {
        let sequences = self.new_sequences(&rows);
        self.write_all(rows, sequences, kinds).await
    }

    fn new_sequences(&self, rows: &Rows) -> Int64Array {
        let Origin::Append { sequence } = self.draft.origin else {
            unreachable!("a compaction keeps sequence numbers")
        };
        Int64Array::from_value(sequence, rows.keys().len())
    }

    async fn write_all(&mut self, rows: Rows, sequences: Int64Array, kinds: Vec<i8>) -> Result<()> {
        let keys = rows.keys();
        if keys.is_empty() {
            return Ok(());
        }

        let meets_nan = self.note_nans(&rows);
        let continues = |open: &OpenFile| open.schema.id == rows.schema.id && open.max_key.as_str() < keys.value(0);
        if meets_nan || !self.open.as_ref().is_some_and(continues) {
            self.close().await?;
        }
        if self.open.is_none() {
            self.open = Some(OpenFile::new(self, &rows)?);
        }
        let (open, target_bytes) =
            (self.open.as_mut().expect("it was just opened"), self.draft.view.options.target_file_bytes);
        open.write(&rows, sequences, kinds, target_bytes).await?;
        if open.parquet.bytes_written() as u64 >= target_bytes || open.rows >= FILE_ROWS_MAX {
            self.close().await?;
        }
        Ok(())
    }

    /// Frees the memory of the rows written so far.
    pub async fn end_row_group(&mut self) -> Result<()> {
        match &mut self.open {
            Some(open) => open.end_row_group().await,
            None => Ok(()),
        }
    }

    /// Ends the last file and returns them all.
    pub async fn finish(mut self) -> Result<Vec<NewFile>> {
        self.close().await?;
        Ok(self.finished)
    }

    pub(crate) fn expect_nan(&mut self, column_id: i32) {
        self.unbounded.insert(column_id);
    }

    fn note_nans(&mut self, rows: &Rows) -> bool {
        let known = self.unbounded.len();
        for (column, values) in rows.schema.columns.iter().zip(&rows.columns) {
            if values.as_primitive_opt::<Float64Type>().is_some_and(|all| all.values().iter().any(|one| one.is_nan())) {
                self.unbounded.insert(column.id);
            }
        }
        self.unbounded.len() > known
    }

    async fn close(&mut self) -> Result<()> {
        if let Some(open) = self.open.take() {
            self.finished.push(open.finish(&self.draft, self.bucket.clone()).await?);
        }
        Ok(())
    }
}

impl OpenFile {
    fn new(writer: &BucketWriter, first: &Rows) -> Result<Self> {
        let name = new_name(writer.prefix, ".parquet");
        writer.draft.files.add(writer.bucket.path(&name));
        let mut upload = Upload::new(&writer.draft.home.store, writer.bucket.path(&name));
        upload.spool_in(writer.spool.clone());
        let layout = file_layout(&first.schema);
        let options = ArrowWriterOptions::new().with_properties(properties(first, &writer.unbounded));
        Ok(Self {
            upload,
            parquet: ArrowWriter::try_new_with_options(vec![], layout.clone(), options.with_skip_arrow_metadata(true))?,
            name,
            schema: first.schema.clone(),
            layout,
            min_key: first.keys().value(0).to_owned(),
            max_key: String::new(),
            sequences: (i64::MAX, i64::MIN),
            rows: 0,
            group_raw_bytes: 0,
            tombstones: RoaringBitmap::new(),
        })
    }

    async fn write(&mut self, rows: &Rows, sequences: Int64Array, kinds: Vec<i8>, target_bytes: u64) -> Result<()> {
        let count = rows.keys().len();
        let tombstones =
            kinds.iter().zip(self.rows as u32..).filter(|(kind, _)| [DELETE, UPDATE_BEFORE].contains(kind));
        self.tombstones.extend(tombstones.map(|(_, position)| position));
        self.sequences = sequences.values().iter().fold(self.sequences, |(min, max), &n| (min.min(n), max.max(n)));
        rows.keys().value(count - 1).clone_into(&mut self.max_key);
        self.rows += count;

        let system: [ArrayRef; SYSTEM_COLUMNS] =
            [rows.columns[0].clone(), Arc::new(sequences), Arc::new(Int8Array::from(kinds))];
        let columns = system.into_iter().chain(rows.schema.query_order().map(|index| rows.columns[index].clone()));
        let batch = RecordBatch::try_new(self.layout.clone(), columns.collect())?;
        self.parquet.write(&batch)?;
        self.group_raw_bytes += batch.get_array_memory_size();
        // The estimate counts open pages uncompressed, so only a flush tells whether the target is reached.
        let (written, pending) = (self.parquet.bytes_written(), self.parquet.in_progress_size());
        let may_be_full = (written + pending) as u64 >= target_bytes + target_bytes / 16;
        if may_be_full || pending >= GROUP_BYTES || self.group_raw_bytes >= GROUP_RAW_BYTES {
            self.end_row_group().await?;
        }
        Ok(())
    }

    async fn end_row_group(&mut self) -> Result<()> {
        let pending = self.parquet.in_progress_size();
        self.parquet.inner_mut().reserve(pending);
        self.parquet.flush()?;
        self.group_raw_bytes = 0;
        self.upload.write(std::mem::take(self.parquet.inner_mut())).await
    }

    async fn finish(mut self, draft: &Draft, bucket: Arc<Bucket>) -> Result<NewFile> {
        let footer = self.parquet.finish()?;
        self.upload.write(std::mem::take(self.parquet.inner_mut())).await?;
        self.upload.finish().await?;
        let (min_key, max_key) = (Datum::Text(self.min_key.clone()), Datum::Text(self.max_key.clone()));
        let meta = FileMeta {
            name: self.name,
            bytes: self.parquet.bytes_written() as i64,
            rows: self.rows as i64,
            min_key: binary_row::encode(&[Some(min_key.clone())]).into(),
            max_key: binary_row::encode(&[Some(max_key.clone())]).into(),
            key_stats: stats::encode([ColumnStats { bounds: Some((min_key, max_key)), nulls: Some(0) }]),
            value_stats: stats::from_footer(&footer, SYSTEM_COLUMNS, &self.schema),
            min_sequence: self.sequences.0,
            max_sequence: self.sequences.1,
            schema_id: self.schema.id,
            level: 0,
            extra_files: vec![],
            created_ms: Some(draft.home.now_ms()),
            delete_rows: Some(if draft.view.options.vectors { 0 } else { self.tombstones.len() as i64 }),
            embedded_index: None,
            source: Some(matches!(draft.origin, Origin::Compaction).into()),
            stats_columns: None,
            external_path: None,
        };
        let file = DataFile { bucket, meta, min_key: self.min_key, max_key: self.max_key };
        Ok(NewFile { file: Arc::new(file), tombstones: self.tombstones })
    }
}

/// Every column carries its field id; without one DuckDB returns rows of NULL.
pub(crate) fn field(name: &str, kind: DataType, nullable: bool, id: i32) -> Field {
    Field::new(name, kind, nullable).with_metadata([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())])
}

fn file_layout(schema: &Schema) -> SchemaRef {
    let system = [
        field(&format!("_KEY_{KEY}"), DataType::Utf8, false, KEY_ID_BASE + schema.columns[0].id),
        field(SEQUENCE, DataType::Int64, false, SEQUENCE_ID),
        field(KIND, DataType::Int8, false, KIND_ID),
    ];
    let columns = schema
        .query_order()
        .map(|index| &schema.columns[index])
        .map(|each| field(&each.name, each.kind.arrow(), each.name != KEY, each.id));
    Arc::new(arrow_schema::Schema::new(system.into_iter().chain(columns).collect::<Vec<_>>()))
}

fn properties(first: &Rows, unbounded: &BTreeSet<i32>) -> WriterProperties {
    let path = |name: &str| ColumnPath::new(vec![name.to_owned()]);
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_enabled(false)
        .set_dictionary_page_size_limit(PAGE_BYTES)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_column_statistics_enabled(path(KEY), EnabledStatistics::Page)
        .set_column_index_truncate_length(Some(256))
        .set_column_data_page_row_count_limit(path(KEY), KEY_PAGE_ROWS);
    if first.columns.len() >= WIDE_COLUMNS {
        properties = properties.set_data_page_row_count_limit(FILE_ROWS_MAX);
    }
    for (column, values) in first.schema.columns.iter().zip(&first.columns).skip(1) {
        if unbounded.contains(&column.id) {
            properties = properties.set_column_statistics_enabled(path(&column.name), EnabledStatistics::None);
        }
        if repeats_short_values(values) {
            properties = properties.set_column_dictionary_enabled(path(&column.name), true);
        }
    }
    properties.build()
}

/// A dictionary costs a hash for each value, which pays only for short text that repeats.
fn repeats_short_values(column: &ArrayRef) -> bool {
    let Some(texts) = column.as_string_opt::<i32>() else { return false };
    let sample: Vec<_> = texts.iter().flatten().take(256).collect();
    let distinct: HashSet<_> = sample.iter().collect();
    distinct.len() * 4 < sample.len() && sample.iter().all(|text| text.len() <= 64)
}
