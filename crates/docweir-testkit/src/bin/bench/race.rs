//! The first copy beside `mongodump`, the catch-up beside a bare `updateLookup` stream, and `verify`.

use std::process::Command;
use std::time::{Duration, Instant};

use bson::{Timestamp, doc};
use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::{Measured, Scratch, measure};
use docweir_testkit::workload::{Orders, object_id};
use futures::TryStreamExt;
use mongodb::Database;

use crate::docweir;

fn report(what: &str, run: &Measured) {
    println!("| {what} | {:.2} | {:.2} | {} |", run.seconds, run.cpu_seconds, run.peak_mib);
}

fn fastest(runs: impl Iterator<Item = Measured>) -> Measured {
    runs.min_by(|a, b| a.seconds.total_cmp(&b.seconds)).unwrap()
}

pub async fn settled_time(database: &Database) -> Timestamp {
    let reply = database.client().database("admin").run_command(doc! {"fsync": 1}).await.unwrap();
    reply.get_timestamp("operationTime").unwrap()
}

/// The least that a tool which looks up each updated document has to do: it throws the events away.
pub async fn bare_stream(database: &Database, after: Timestamp) -> f64 {
    let start = Timestamp { increment: after.increment + 1, ..after };
    let stage = doc! {"$changeStream": {"fullDocument": "updateLookup", "startAtOperationTime": start}};
    let (started, command) = (Instant::now(), doc! {"aggregate": "t", "pipeline": [stage], "cursor": {}});
    let mut batches = database.run_cursor_command(command).max_time(Duration::from_millis(1)).batch().await.unwrap();
    while !batches.try_next().await.unwrap().unwrap().doc_slices().unwrap().is_empty() {}
    started.elapsed().as_secs_f64()
}

pub async fn run(documents: u64, changes: u64) {
    let cluster = Cluster::replica_set(1, &["--oplogSize", "8000", "--wiredTigerCacheSizeGB", "4"]).await;
    let (database, uri, scratch) = (cluster.client().await.database("db"), cluster.uri(), Scratch::default());
    let mut orders = Orders::new(database.collection("t"), object_id);
    orders.insert(documents).await.unwrap();
    settled_time(&database).await;
    let folder = |name: &str| scratch.path().join(name).display().to_string();
    let sync = |mode: &str| measure(&docweir(&["sync", &uri, &folder(mode), "db.t", "--once", "--changes", mode]));
    let modes = ["oplog", "stream"];

    println!("| {documents} orders, {changes} changes | Seconds | Own CPU s | Peak MiB |");
    let dump =
        |_| measure(Command::new("mongodump").args(["--quiet", "--uri", &uri, "--db", "db", "--out", &folder("dump")]));
    report("mongodump", &fastest(modes.iter().map(dump)));
    report("first copy", &fastest(modes.into_iter().map(sync)));
    let verify = |mode: &str| measure(&docweir(&["verify", &uri, &folder(mode), "db.t"]));
    report("verify", &fastest(modes.into_iter().map(verify)));

    let before = settled_time(&database).await;
    orders.churn(changes).await.unwrap();
    settled_time(&database).await;
    println!("| bare stream | {:.2} | | |", bare_stream(&database, before).await);
    for mode in modes {
        report(&format!("catch-up from the {mode}"), &sync(mode));
        verify(mode);
    }
    orders.update(1000).await.unwrap();
    report("1,000 scattered updates", &sync("oplog"));
    report("nothing to do", &sync("oplog"));
}
