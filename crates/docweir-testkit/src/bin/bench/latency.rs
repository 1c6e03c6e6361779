//! The time from a write's acknowledgement until a reader of the table sees it, at 2,000 changes a second.

use std::process::Stdio;
use std::time::{Duration, Instant};

use bson::doc;
use docweir_paimon::{Table, TableName, Warehouse};
use docweir_sync::Checkpoint;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::{Scratch, measure};
use docweir_testkit::workload::{Orders, object_id};

use crate::{docweir, percentile};

const BATCHES_A_SECOND: u32 = 50;
const BATCH: u64 = 40;

pub async fn run(seconds: u64) {
    let (cluster, scratch) = (Cluster::replica_set(1, &["--wiredTigerCacheSizeGB", "4"]).await, Scratch::default());
    let (database, lake) = (cluster.client().await.database("db"), scratch.path().display().to_string());
    let mut orders = Orders::new(database.collection("t"), object_id);
    orders.insert(1_000_000).await.unwrap();
    let arguments = ["sync", &cluster.uri(), &lake, "db.t", "--commit-interval=1s"];
    measure(docweir(&arguments).arg("--once"));
    let mut sync = docweir(&arguments).stderr(Stdio::null()).spawn().unwrap();
    let table = Table::open(&Warehouse::open(&lake).await.unwrap(), &TableName::new("db", "t")).await.unwrap().unwrap();

    let (acknowledge, mut acknowledged) = tokio::sync::mpsc::unbounded_channel();
    let write = async move {
        let (started, mut ticks) = (Instant::now(), tokio::time::interval(Duration::from_secs(1) / BATCHES_A_SECOND));
        for _ in 0..seconds * u64::from(BATCHES_A_SECOND) {
            ticks.tick().await;
            orders.churn(BATCH).await.unwrap();
            let at = Instant::now();
            let hello = database.run_command(doc! {"hello": 1}).await.unwrap();
            let time =
                hello.get_document("lastWrite").and_then(|write| write.get_document("opTime")?.get_timestamp("ts"));
            acknowledge.send((at, time.unwrap())).unwrap();
        }
        (seconds * u64::from(BATCHES_A_SECOND) * BATCH) as f64 / started.elapsed().as_secs_f64()
    };
    let read = async {
        let mut waits = Vec::new();
        while let Some((at, time)) = acknowledged.recv().await {
            while Checkpoint::of(table.view().state()).unwrap().unwrap().position.map(bson::Timestamp::from)
                < Some(time)
            {
                tokio::time::sleep(Duration::from_millis(10)).await;
                table.refresh().await.unwrap();
            }
            waits.push(at.elapsed().as_secs_f64());
        }
        waits
    };
    let (rate, mut waits) = tokio::join!(write, read);
    sync.kill().unwrap();
    sync.wait().unwrap();
    let [median, p99, slowest] = [50, 99, 100].map(|percent| percentile(&mut waits, percent));
    println!(
        "{rate:.0} changes a second: readable after {median:.2} s (median), {p99:.2} s (p99), {slowest:.2} s (slowest)"
    );
}
