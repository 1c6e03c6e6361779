//! Many collections under one memory budget, beside one collection; then their changes, and their idle cost.

use std::time::{Duration, Instant};

use bson::doc;
use docweir_testkit::eventually;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::{Scratch, cpu_seconds, measure, peak_mib};
use docweir_testkit::workload::{Orders, object_id};
use mongodb::Database;

use crate::contest::serve;
use crate::docweir;

const IDLE: Duration = Duration::from_secs(40);

async fn bytes(database: &Database) -> f64 {
    let size = database.run_command(doc! {"dbStats": 1}).await.unwrap().remove("dataSize").unwrap();
    size.as_f64().or(size.as_i64().map(|size| size as f64)).unwrap()
}

pub async fn run(collections: u64, documents: u64) {
    let (cluster, scratch) = (Cluster::replica_set(1, &["--wiredTigerCacheSizeGB", "1"]).await, Scratch::default());
    let (client, lake) = (cluster.client().await, scratch.path().join("lake").display().to_string());
    let (many, one) = (client.database("many"), client.database("one"));
    let mut all: Vec<_> = (0..collections).map(|n| Orders::new(many.collection(&format!("c{n}")), object_id)).collect();
    for pair in all.chunks_mut(2) {
        futures::future::try_join_all(pair.iter_mut().map(|orders| orders.insert(documents / collections)))
            .await
            .unwrap();
    }
    Orders::new(one.collection("c"), object_id).insert(documents / 8).await.unwrap();
    client.database("admin").run_command(doc! {"fsync": 1}).await.unwrap();

    let (uri, sections) = (cluster.uri_as("", "many"), format!("[sync]\nwarehouse = {lake:?}\nmemory = '512MiB'"));
    std::fs::create_dir_all(format!("{lake}/many.db/broken/schema")).unwrap();
    std::fs::write(format!("{lake}/many.db/broken/schema/schema-0"), "damaged").unwrap();
    many.collection("broken").insert_one(doc! {}).await.unwrap();
    let started = Instant::now();
    let (server, http) = serve(&scratch, &uri, &sections).await;
    let await_rows = async |rows: u64| {
        let check = async || {
            tokio::time::sleep(Duration::from_millis(250)).await;
            let status = http.get("/v1/status").await.expect(200);
            let tables = status["tables"].as_array().unwrap();
            let count = |state: &str| tables.iter().filter(|table| table["state"] == state).count() as u64;
            let found =
                (count("following"), count("parked"), tables.iter().filter_map(|table| table["rows"].as_u64()).sum());
            if found == (collections, 1, rows) { Ok(()) } else { Err(format!("{found:?}")) }
        };
        eventually("the tables", check).await
    };
    await_rows(documents).await;
    let (seconds, size) = (started.elapsed().as_secs_f64(), bytes(&many).await / 1e6);
    println!("{collections} collections, {size:.0} MB: {seconds:.1} s, {:.0} MB/s", size / seconds);
    for orders in &mut all {
        orders.update(500).await.unwrap();
        orders.insert(100).await.unwrap();
    }
    await_rows(documents + 100 * collections).await;
    tokio::time::sleep(Duration::from_secs(10)).await;
    let before = cpu_seconds(server.pid);
    tokio::time::sleep(IDLE).await;
    let share = (cpu_seconds(server.pid) - before) / IDLE.as_secs_f64();
    println!("peak with changes: {} MiB; idle: {:.2}% of a core", peak_mib(server.pid), share * 100.0);
    drop(server);

    let single = measure(&docweir(&["sync", &uri, &lake, "one.c", "--once", "--memory", "512MiB"]));
    let size = bytes(&one).await / 1e6;
    println!("one collection, {size:.0} MB: {:.1} s, {:.0} MB/s", single.seconds, size / single.seconds);
    measure(&docweir(&["verify", &uri, &lake, "many.c*"]));
}
