//! Sends each row to its partition and bucket.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef};

use super::{BucketWriter, NewFile, Rows};
use crate::format::binary_row::{self, Datum};
use crate::format::bucket::{Bucket, key_hash};
use crate::options::Buckets;
use crate::store::Spool;
use crate::{ColumnType, Draft, Error, Result, View};

/// Rows for several buckets are gathered up to this size, so that each gets row groups worth having.
const GATHERED_BYTES: usize = 16 << 20;
/// Each open file's footer stays in memory, with an entry for every column of every row group.
const OPEN_CHUNKS_MAX: usize = 20_000;
/// File systems allow a name of 255 bytes.
const FOLDER_BYTES_MAX: usize = 255;
/// Stands in for the bucket of a delete in a partitioned table, which only the table's rows can tell.
pub(crate) const HOMELESS: i32 = -1;

/// An encoded partition and a bucket's number.
type Address = (Vec<u8>, i32);
type Partitions = HashMap<Vec<u8>, Vec<usize>>;

/// Writes batches to as few files as their order, their schemas, their buckets and the target size allow.
pub struct RunWriter {
    draft: Draft,
    writers: BTreeMap<Address, BucketWriter>,
    gathered: Vec<Rows>,
    gathered_bytes: usize,
    /// The batches and rows in `gathered`.
    picks: BTreeMap<Address, Vec<(usize, usize)>>,
    spool: Spool,
    open_chunks: usize,
    finished: Vec<NewFile>,
}

impl RunWriter {
    pub(crate) fn new(draft: Draft) -> Self {
        let (writers, picks, spool) = Default::default();
        Self { draft, writers, gathered: vec![], gathered_bytes: 0, picks, spool, open_chunks: 0, finished: vec![] }
    }

    /// Adds rows with distinct, rising keys. A batch that starts below the last one begins new files.
    pub async fn write(&mut self, rows: Rows) -> Result<()> {
        if rows.keys().is_empty() {
            return Ok(());
        }
        let goes_on = |last: &Rows| last.schema == rows.schema && last.last_key() < rows.keys().value(0);
        if !self.gathered.last().is_none_or(goes_on) {
            self.deal().await?;
        }
        let mut routes = Self::route(&self.draft.view, &rows).await?;
        if let [(only, _)] = &routes[..]
            && self.gathered.is_empty()
            && self.writers.keys().all(|open| open == only)
        {
            return self.writer(routes.remove(0).0)?.write(rows).await;
        }
        for (address, members) in routes {
            self.picks.entry(address).or_default().extend(members.into_iter().map(|row| (self.gathered.len(), row)));
        }
        self.gathered_bytes += rows.bytes();
        self.gathered.push(rows);
        if self.gathered_bytes >= GATHERED_BYTES {
            self.deal().await?;
        }
        Ok(())
    }

    /// Ends the last files and returns them all.
    pub async fn finish(mut self) -> Result<Vec<NewFile>> {
        self.deal().await?;
        self.close().await?;
        Ok(self.finished)
    }

    async fn route(view: &View, rows: &Rows) -> Result<Vec<(Address, Vec<usize>)>> {
        let (mut routes, mut scratch) = (Vec::new(), Vec::new());
        let (partitions, homeless) = partitions(rows)?;
        let is_single = view.options.buckets.total() <= 1 && !view.needs_one_writer();
        if !homeless.is_empty() {
            routes.push(((vec![], HOMELESS), homeless));
        }
        for (partition, members) in partitions {
            if is_single {
                routes.push(((partition, 0), members));
                continue;
            }
            let keys = rows.keys();
            let mut numbers: Vec<_> = members.iter().map(|row| key_hash(keys.value(*row), &mut scratch)).collect();
            match view.options.buckets {
                Buckets::Fixed(count) => numbers.iter_mut().for_each(|hash| *hash = (*hash % count).abs()),
                Buckets::Dynamic => view.state.assigner.assign(view, &partition, &mut numbers).await?,
            }
            let mut buckets = BTreeMap::<_, Vec<_>>::new();
            numbers.into_iter().zip(members).for_each(|(number, row)| buckets.entry(number).or_default().push(row));
            routes.extend(buckets.into_iter().map(|(number, members)| ((partition.clone(), number), members)));
        }
        Ok(routes)
    }

    fn writer(&mut self, address: Address) -> Result<&mut BucketWriter> {
        if !self.writers.contains_key(&address) {
            let view = &self.draft.view;
            let mut bucket = Bucket::new(&view.schema, address.0.clone(), address.1, view.options.buckets.total());
            if address.1 == HOMELESS {
                bucket.folder = "index".into();
            }
            if let Some(long) = bucket.folder.split('/').find(|folder| folder.len() > FOLDER_BYTES_MAX) {
                return Err(Error::Refused(format!(
                    "a value of the partition column {} is too long to name a folder; partition by a shorter field",
                    long.split('=').next().unwrap_or_default()
                )));
            }
            // One file streams to the store. The others would each hold a part in memory, so they wait on disk.
            let spool = (!self.writers.is_empty()).then(|| self.spool.clone());
            self.writers.insert(address.clone(), BucketWriter::new(&self.draft, Arc::new(bucket)).spooled(spool));
        }
        Ok(self.writers.get_mut(&address).expect("it was just added"))
    }

    /// Gives each bucket its share of the gathered rows, as one row group.
    async fn deal(&mut self) -> Result<()> {
        let gathered = std::mem::take(&mut self.gathered);
        let batches: Vec<_> = gathered.iter().collect();
        self.gathered_bytes = 0;
        for (address, picks) in std::mem::take(&mut self.picks) {
            let writer = self.writer(address)?;
            for part in picks.chunks(4096) {
                writer.write(Rows::interleave(&batches, part)?).await?;
            }
            writer.end_row_group().await?;
            self.open_chunks += batches[0].columns.len();
            if self.open_chunks > OPEN_CHUNKS_MAX {
                self.close().await?;
            }
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        for writer in std::mem::take(&mut self.writers).into_values() {
            self.finished.extend(writer.finish().await?);
        }
        (self.open_chunks, self.spool) = Default::default();
        Ok(())
    }
}

/// The rows of each encoded partition, and the deletes whose partition is unknown.
fn partitions(rows: &Rows) -> Result<(Partitions, Vec<usize>)> {
    let (schema, all) = (&rows.schema, 0..rows.keys().len());
    let columns: Vec<_> = schema.partition_columns().collect();
    if columns.is_empty() {
        return Ok(([(binary_row::encode(&[]), all.collect())].into(), vec![]));
    }
    let (homeless, housed): (Vec<_>, Vec<_>) = all.partition(|row| rows.is_deleted(*row));
    let mut partitions = HashMap::<_, Vec<_>>::new();
    for row in housed {
        let value = |&index: &usize| match (datum(&rows.columns[index], schema.columns[index].kind, row), index) {
            (None, _) if schema.columns[index].is_required() => Err(Error::Refused(format!(
                "the row {} has no {}, which is in the table's primary key; set that field, or sync into a table \
                 whose primary key is _id alone",
                rows.keys().value(row),
                schema.columns[index].name
            ))),
            (value, _) => Ok(value),
        };
        let values: Vec<_> = columns.iter().map(value).collect::<Result<_>>()?;
        partitions.entry(binary_row::encode(&values)).or_default().push(row);
    }
    Ok((partitions, homeless))
}

fn datum(cells: &ArrayRef, kind: ColumnType, row: usize) -> Option<Datum> {
    cells.is_valid(row).then(|| match kind {
        ColumnType::Boolean => Datum::Boolean(cells.as_boolean().value(row)),
        ColumnType::Int => Datum::Int(cells.as_primitive::<Int32Type>().value(row)),
        ColumnType::BigInt => Datum::Long(cells.as_primitive::<Int64Type>().value(row)),
        _ => Datum::Text(cells.as_string::<i32>().value(row).to_owned()),
    })
}
