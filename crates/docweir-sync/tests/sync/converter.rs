use std::sync::Arc;

use bson::{Document, doc};
use docweir_paimon::{Schema, Store, SystemClock, Table, TableName, Terms, Warehouse};
use docweir_sync::columns::{Converter, Row};
use docweir_testkit::readers::Contents;
use docweir_testkit::{generate, oracle};
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

async fn new_table() -> Arc<Table> {
    let warehouse = Warehouse::new(Store::new(Arc::new(InMemory::new()), "memory://lake"), Arc::new(SystemClock));
    Arc::new(Table::create(&warehouse, &TableName::new("db", "t"), &Schema::bare()).await.unwrap())
}

/// Commits raw documents under the keys from `first` on, through a converter that knows only the table.
async fn append(table: &Arc<Table>, first: usize, documents: &[Vec<u8>]) {
    let keys: Vec<_> = (first..first + documents.len()).map(|n| format!("{n:04}")).collect();
    let rows: Vec<_> =
        keys.iter().zip(documents).map(|(key, document)| Row { key, document: Some(document) }).collect();
    let (converter, draft, mut rest) = (Converter::writing(table.clone()), table.draft(), &rows[..]);
    let mut writer = draft.writer();
    while !rest.is_empty() {
        writer.write(converter.convert(&mut rest).await.unwrap().rows).await.unwrap();
    }
    let terms = Terms { claim: None, expected: (first > 0).then_some(""), checkpoint: "" };
    table.append(&draft, writer.finish().await.unwrap(), terms).await.unwrap();
}

#[tokio::test]
async fn every_value_is_recoverable_whatever_order_the_types_arrive_in() {
    for seed in 0..150 {
        let (table, mut rng, mut all) = (new_table().await, StdRng::seed_from_u64(seed), Vec::<Document>::new());
        for _ in 0..5 {
            let first = all.len();
            for n in first..first + rng.random_range(1..5) {
                let numbers =
                    doc! {"_id": format!("{n:04}"), "x": generate::number(&mut rng), "y": generate::number(&mut rng)};
                all.push(numbers.into_iter().chain(generate::fields(&mut rng)).collect());
            }
            append(&table, first, &all[first..].iter().map(|document| document.to_vec().unwrap()).collect::<Vec<_>>())
                .await;
        }
        let contents = Contents::of(&table.view()).await.unwrap();
        oracle::check(&all, &contents).unwrap_or_else(|faults| panic!("seed {seed}: {faults}"));
    }
}

#[tokio::test]
async fn damaged_bson_never_panics_and_json_stays_valid() {
    let (table, mut rng) = (new_table().await, StdRng::seed_from_u64(2));
    let damaged = |_| {
        let mut bytes =
            doc! {"deep": {"v": generate::value(&mut rng, 3), "w": generate::value(&mut rng, 3)}}.to_vec().unwrap();
        let at = rng.random_range(14..bytes.len());
        bytes[at] = rng.random();
        bytes
    };
    append(&table, 0, &(0..3000).map(damaged).collect::<Vec<_>>()).await;
    let cells = Contents::of(&table.view()).await.unwrap().column("deep");
    assert!(cells.iter().all(|cell| serde_json::from_str::<serde_json::Value>(cell.as_str().unwrap()).is_ok()));
    assert!(cells.iter().any(|cell| cell.as_str().unwrap().contains("$malformed")));
}
