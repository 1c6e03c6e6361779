//! Reads one state of a table.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use arrow_array::StringArray;
use futures::{Stream, TryStreamExt, stream};
use roaring::RoaringBitmap;

use super::State;
use crate::data::{FileReader, Hit, Merge, locate};
use crate::format::binary_row::Datum;
use crate::{ColumnType, Found, NewFile, Options, Result, Rows, Schema, Store};

/// One snapshot of a table, seen through one schema.
#[derive(Clone)]
pub struct View {
    pub(crate) store: Store,
    pub(crate) state: Arc<State>,
    pub(crate) schema: Arc<Schema>,
    pub(crate) options: Arc<Options>,
}

/// The rows that a comparison has met, one bit each.
#[derive(Default)]
pub struct Marks(Mutex<HashMap<String, RoaringBitmap>>);

impl Marks {
    /// Marks every row of files that were just written.
    pub fn cover(&self, files: &[NewFile]) {
        for new in files {
            self.0.lock().unwrap().entry(new.file.name().to_owned()).or_default().insert_range(..new.rows() as u32);
        }
    }

    fn add(&self, file: &str, positions: &RoaringBitmap) {
        let mut marks = self.0.lock().unwrap();
        let marked = marks.entry(file.to_owned()).or_default();
        *marked |= positions;
        marked.optimize();
    }

    fn of(&self, file: &str) -> RoaringBitmap {
        self.0.lock().unwrap().get(file).cloned().unwrap_or_default()
    }
}

impl View {
    /// The snapshot.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The schema that rows are read with.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// The same snapshot through another version of the schema, which must not be older.
    pub fn with_schema(&self, schema: Arc<Schema>) -> Self {
        Self { schema, ..self.clone() }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// Whether a file holds a column in an older type, which keeps Iceberg readers at an earlier state.
    pub fn awaits_rewrite(&self) -> bool {
        self.state.files.iter().any(|file| self.schema.retypes(&file.schema))
    }

    /// A bound on the whole part of the numbers that a BIGINT or DECIMAL column stores, without sign.
    pub fn magnitude(&self, column_id: i32) -> u128 {
        let of_file = |file: &super::LiveFile| {
            let stats = file.stats(column_id);
            let all_null = stats.nulls == Some(file.rows() as i64);
            Some(match (stats.bounds, file.schema.column(column_id)?.kind) {
                (Some((Datum::Long(min), Datum::Long(max))), _) => min.unsigned_abs().max(max.unsigned_abs()).into(),
                (Some((Datum::Decimal(min), Datum::Decimal(max))), ColumnType::Decimal { scale }) => {
                    min.unsigned_abs().max(max.unsigned_abs()) / 10_u128.pow(scale.into())
                }
                (_, ColumnType::BigInt) if !all_null => 1 << 63,
                (_, ColumnType::Decimal { scale }) if !all_null => 10_u128.pow(38 - u32::from(scale)) - 1,
                _ => 0,
            })
        };
        self.state.files.iter().filter_map(of_file).max().unwrap_or(0)
    }

    /// Every row, in key order.
    pub fn scan(&self) -> impl Stream<Item = Result<Rows>> + use<> {
        let merge = Merge::new(self.clone(), &self.state.files);
        stream::try_unfold(merge, |mut merge| async { Ok(merge.next().await?.map(|stored| (stored.rows, merge))) })
    }

    /// Shows `visit` the visible rows with any of `keys`, which are sorted, and marks them.
    pub async fn find(&self, keys: &StringArray, marks: &Marks, mut visit: impl FnMut(Found)) -> Result<()> {
        for file in self.state.files.iter() {
            if !file.may_hold(keys) {
                continue;
            }
            let reader = FileReader::open(&self.store, &file.data).await?;
            let mut hits = locate(&reader, keys).await?;
            if hits.is_empty() {
                continue;
            }
            let hidden = file.hidden(&self.store).await?;
            hits.retain(|hit| !hidden.contains(hit.position));
            let (asked, positions): (Vec<_>, RoaringBitmap) =
                hits.into_iter().map(|Hit { asked, position }| (asked, position)).unzip();
            marks.add(file.name(), &positions);
            let (mut batches, mut asked) = (reader.rows(&positions, &self.schema)?, asked.into_iter());
            while let Some(stored) = batches.try_next().await? {
                let count = stored.sequences.len();
                visit(Found { rows: stored.rows, asked: asked.by_ref().take(count).collect() });
            }
        }
        Ok(())
    }

    /// The lowest keys above `after` of visible rows that are not marked, up to `limit` of them.
    pub async fn unmarked_keys(&self, marks: &Marks, after: Option<&str>, limit: usize) -> Result<Vec<String>> {
        let is_ahead = |key: &str| after.is_none_or(|after| key > after);
        let mut files: Vec<_> = self.state.files.iter().filter(|file| is_ahead(&file.data.max_key)).collect();
        files.sort_by_key(|file| &file.data.min_key);
        let mut lowest = BTreeSet::<String>::new();
        let is_too_high = |lowest: &BTreeSet<String>, key: &str| {
            lowest.len() >= limit && lowest.last().is_some_and(|highest| key > highest.as_str())
        };
        for file in files {
            let mut unmarked = RoaringBitmap::new();
            unmarked.insert_range(..file.rows() as u32);
            unmarked -= marks.of(file.name()) | file.hidden(&self.store).await?;
            if unmarked.is_empty() || is_too_high(&lowest, &file.data.min_key) {
                continue;
            }
            let mut batches = FileReader::open(&self.store, &file.data).await?.keys(&unmarked)?;
            let mut passed = 0;
            'file: while let Some(keys) = batches.try_next().await? {
                for key in keys.iter().flatten() {
                    if !is_ahead(key) {
                        passed += 1;
                    } else if is_too_high(&lowest, key) {
                        break 'file;
                    } else if lowest.insert(key.to_owned()) && lowest.len() > limit {
                        lowest.pop_last();
                    }
                }
            }
            // Marking what lies behind `after` spares the next call from reading it again.
            marks.add(file.name(), &unmarked.iter().take(passed).collect());
        }
        Ok(lowest.into_iter().collect())
    }
}
