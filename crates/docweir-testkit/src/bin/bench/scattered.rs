//! Scattered updates of a large table as its hidden rows grow, and what those rows cost a query.

use std::time::Instant;

use docweir_paimon::LiveFile;
use docweir_testkit::process::Scratch;
use docweir_testkit::readers;
use docweir_testkit::workload::scatter;

use crate::percentile;
use crate::tables::{Orders, object_id_key};

fn uuid_key(n: u64) -> String {
    bson::Uuid::from_bytes((u128::from(scatter(n)) << 64 | u128::from(scatter(!n))).to_be_bytes()).to_string()
}

fn query_seconds(orders: &Orders) -> f64 {
    readers::run("duckdb-time", &orders.path(), &["SELECT status, count(*), sum(total) FROM t GROUP BY status"], &[])
        .trim()
        .parse()
        .unwrap()
}

pub async fn run(rows: u64) {
    println!("| Keys | Hidden rows | Files | Commit of 1,000 updates: median s | slowest s | DuckDB aggregate s |");
    for (name, key) in [("ObjectId", object_id_key as fn(u64) -> String), ("UUID", uuid_key)] {
        let scratch = Scratch::default();
        let (mut orders, mut keys) = (Orders::create(scratch.path()).await, (0..rows).map(key).collect::<Vec<_>>());
        keys.sort_unstable();
        orders.put(&keys.iter().map(String::as_str).collect::<Vec<_>>()).await;
        // Each step updates a twentieth of the rows, so the last ones run at the threshold of compaction.
        for step in 0..=4 {
            let mut seconds = Vec::new();
            for _ in 0..9 {
                let started = Instant::now();
                orders.reopen().await;
                orders.update(&keys, 1000).await;
                seconds.push(started.elapsed().as_secs_f64());
                orders.keep_up().await;
            }
            let view = orders.table.view();
            let (files, hidden) =
                (view.state().files(), view.state().files().iter().map(LiveFile::hidden_rows).sum::<u64>());
            let share = hidden as f64 * 100.0 / (hidden + rows) as f64;
            let (median, slowest) = (percentile(&mut seconds, 50), percentile(&mut seconds, 100));
            println!(
                "| {name} | {share:.1}% | {} | {median:.2} | {slowest:.2} | {:.3} |",
                files.len(),
                query_seconds(&orders)
            );
            if step < 4 {
                orders.update(&keys, rows as usize / 20).await;
                orders.keep_up().await;
            }
        }
        orders.table.compact_fully().await.unwrap();
        println!(
            "| {name} | compacted | {} | | | {:.3} |",
            orders.table.view().state().files().len(),
            query_seconds(&orders)
        );
    }
}
