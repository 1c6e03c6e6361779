use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Int64Array, StringArray};
use docweir_paimon::{ColumnType, Draft, NewFile, Result, Rows, Schema, Store, Table, TableName, Terms, Warehouse};
use docweir_testkit::faulty::{Faults, TestClock};
use docweir_testkit::readers;
use futures::TryStreamExt;
use tempfile::TempDir;

pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);

/// A table of keys and numbers, on disk.
pub struct Rig {
    pub faults: Faults,
    pub clock: Arc<TestClock>,
    pub table: Table,
    root: TempDir,
}

pub type Model = BTreeMap<String, i64>;

pub fn key(number: i64) -> String {
    format!("k{number:05}")
}

async fn warehouse(root: &TempDir, faults: &Faults, clock: &Arc<TestClock>) -> Warehouse {
    Warehouse::new(faults.wrap(Store::open(root.path().to_str().unwrap()).await.unwrap()), clock.clone())
}

impl Rig {
    pub async fn new(options: &[(&str, &str)]) -> Self {
        Self::create(Schema::bare(), false, options).await
    }

    /// A partitioned one has a partition for each number.
    pub async fn with_paimon_defaults(is_partitioned: bool, options: &[(&str, &str)]) -> Self {
        Self::create(Schema::with_paimon_defaults(), is_partitioned, options).await
    }

    async fn create(mut schema: Schema, is_partitioned: bool, options: &[(&str, &str)]) -> Self {
        let (root, faults, clock) = (tempfile::tempdir().unwrap(), Faults::default(), TestClock::new());
        schema.add("n".into(), ColumnType::BigInt, None);
        if is_partitioned {
            schema.partition_by(&["n".into()], &[]).unwrap();
        }
        schema.options.extend(options.iter().map(|(key, value)| (key.to_string(), value.to_string())));
        let table =
            Table::create(&warehouse(&root, &faults, &clock).await, &TableName::new("db", "t"), &schema).await.unwrap();
        Self { faults, clock, table, root }
    }

    /// The table as another process has it.
    pub async fn other(&self) -> Table {
        Table::open(&warehouse(&self.root, &self.faults, &self.clock).await, self.table.name()).await.unwrap().unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("db.db/t").join(name)
    }

    pub fn count(&self, folder: &str) -> usize {
        std::fs::read_dir(self.path(folder)).map_or(0, Iterator::count)
    }

    /// The data and changelog files on disk, in any partition and bucket.
    pub fn data_files(&self) -> usize {
        let (mut paths, mut count) = (vec![self.path("")], 0);
        while let Some(path) = paths.pop() {
            count += usize::from(path.is_file() && path.to_str().unwrap().contains("/bucket-"));
            paths.extend(path.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()));
        }
        count
    }

    pub fn outside(&self, verb: &str, arguments: &[&str]) -> String {
        readers::run(verb, self.path("").to_str().unwrap(), arguments, &[])
    }

    /// The keys that another project's reader sees.
    pub fn keys(&self, reader: &str) -> Vec<String> {
        readers::parse(&self.outside(reader, &[]))[0].keys()
    }

    pub async fn contents(&self) -> Model {
        let view = self.other().await.view();
        let batches: Vec<_> = view.scan().try_collect().await.unwrap();
        let rows = batches.iter().flat_map(|rows| rows.keys().iter().zip(rows.columns[1].as_primitive::<Int64Type>()));
        let model: Model = rows.map(|(key, number)| (key.unwrap().to_owned(), number.unwrap())).collect();
        let scanned = batches.iter().map(|rows| rows.columns[0].len() as u64).sum();
        assert_eq!(
            model.len() as u64,
            if view.counts_exactly() { view.state().rows() } else { scanned },
            "a key is visible twice"
        );
        model
    }
}

/// Writes batches of keys with their numbers, or nothing for a delete.
pub async fn write(table: &Table, batches: &[Vec<(i64, Option<i64>)>]) -> Result<(Draft, Vec<NewFile>)> {
    let draft = table.draft();
    let mut writer = draft.writer();
    for batch in batches {
        let keys = StringArray::from_iter_values(batch.iter().map(|(number, _)| key(*number)));
        let numbers: Int64Array = batch.iter().map(|(_, number)| *number).collect();
        let deleted = Some(batch.iter().map(|(_, number)| Some(number.is_none())).collect());
        writer
            .write(Rows {
                schema: table.view().schema().clone(),
                columns: vec![Arc::new(keys), Arc::new(numbers)],
                deleted,
            })
            .await?;
    }
    Ok((draft, writer.finish().await?))
}

pub async fn commit(table: &Table, (draft, files): (Draft, Vec<NewFile>)) -> Result<()> {
    let view = table.view();
    table
        .append(&draft, files, Terms { claim: None, expected: view.state().checkpoint(), checkpoint: "position" })
        .await
}

pub async fn put(table: &Table, keys: impl IntoIterator<Item = i64>, number: Option<i64>) -> Result<()> {
    commit(table, write(table, &[keys.into_iter().map(|key| (key, number)).collect()]).await?).await
}

pub fn model(keys: impl IntoIterator<Item = i64>, number: i64) -> Model {
    keys.into_iter().map(|each| (key(each), number)).collect()
}

pub async fn keep_up(table: &Table) {
    while let Some(compaction) = table.due_compaction() {
        table.compact(compaction).await.unwrap();
    }
    table.tidy().await.unwrap();
}
