//! Orders written straight to a table, with no server in between.

use std::path::Path;
use std::sync::Arc;

use docweir_paimon::{NewFile, Schema, Store, Table, TableName, Terms, Warehouse};
use docweir_sync::columns::{Converter, Row};
use docweir_testkit::faulty::{Faults, TestClock};
use docweir_testkit::workload::{object_id, order};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub struct Orders {
    pub faults: Faults,
    pub clock: Arc<TestClock>,
    pub table: Arc<Table>,
    pub rng: StdRng,
    folder: String,
    /// More than a page holds, so that reusing them does not help compression.
    documents: Vec<Vec<u8>>,
}

impl Orders {
    pub async fn create(folder: &Path) -> Self {
        let (faults, clock, mut rng) = (Faults::default(), TestClock::new(), StdRng::seed_from_u64(1));
        let folder = folder.display().to_string();
        let warehouse = Warehouse::new(faults.wrap(Store::open(&folder).await.unwrap()), clock.clone());
        let table = Arc::new(Table::create(&warehouse, &TableName::new("db", "t"), &Schema::bare()).await.unwrap());
        let documents = (0..50_000).map(|n| order(&mut rng, object_id(n), n).to_vec().unwrap()).collect();
        Self { faults, clock, table, rng, folder, documents }
    }

    /// Forgets what a running process would have in memory.
    pub async fn reopen(&mut self) {
        let warehouse = Warehouse::new(self.faults.wrap(Store::open(&self.folder).await.unwrap()), self.clock.clone());
        self.table = Arc::new(Table::open(&warehouse, self.table.name()).await.unwrap().unwrap());
    }

    pub fn path(&self) -> String {
        format!("{}/db.db/t", self.folder)
    }

    /// Commits an order under each of `keys`, which are sorted, and returns the bytes of the new data files.
    pub async fn put(&mut self, keys: &[&str]) -> u64 {
        let (converter, draft, view) = (Converter::writing(self.table.clone()), self.table.draft(), self.table.view());
        let (mut writer, mut next) = (draft.writer(), self.rng.random_range(0..self.documents.len()));
        for chunk in keys.chunks(100_000) {
            let row = |key| {
                next = (next + 1) % self.documents.len();
                Row { key, document: Some(&self.documents[next]) }
            };
            let rows: Vec<_> = chunk.iter().copied().map(row).collect();
            let mut rest = &rows[..];
            while !rest.is_empty() {
                writer.write(converter.convert(&mut rest).await.unwrap().rows).await.unwrap();
            }
        }
        let files = writer.finish().await.unwrap();
        let bytes = files.iter().map(NewFile::bytes).sum();
        self.table
            .append(&draft, files, Terms { claim: None, expected: view.state().checkpoint(), checkpoint: "" })
            .await
            .unwrap();
        bytes
    }

    /// Replaces about `count` orders, chosen uniformly.
    pub async fn update(&mut self, keys: &[String], count: usize) -> u64 {
        let mut chosen: Vec<_> = (0..count).map(|_| self.rng.random_range(0..keys.len())).collect();
        chosen.sort_unstable();
        chosen.dedup();
        self.put(&chosen.into_iter().map(|at| keys[at].as_str()).collect::<Vec<_>>()).await
    }

    /// Does what a sync does in the background.
    pub async fn keep_up(&self) {
        while let Some(compaction) = self.table.due_compaction() {
            self.table.compact(compaction).await.unwrap();
        }
        if self.table.tidy_is_due() {
            self.table.tidy().await.unwrap();
        }
    }
}

pub fn object_id_key(n: u64) -> String {
    object_id(n).as_object_id().unwrap().to_hex()
}
