//! What a planned copy costs in all, as one task and as many.

use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::{Scratch, cpu_seconds, measure};
use docweir_testkit::workload::{Orders, object_id};

use crate::docweir;

pub async fn run(documents: u64) {
    let (cluster, scratch) = (Cluster::replica_set(1, &["--wiredTigerCacheSizeGB", "4"]).await, Scratch::default());
    let (client, uri, mongod) = (cluster.client().await, cluster.uri(), cluster.nodes[0].pid());
    Orders::new(client.database("db").collection("t"), object_id).insert(documents).await.unwrap();
    client.database("admin").run_command(bson::doc! {"fsync": 1}).await.unwrap();
    println!("| {documents} orders, tasks | Own CPU s | mongod's CPU s | Commit, seconds | Peak MiB |");
    for (run, tasks) in [1, 64, 1, 64].into_iter().enumerate() {
        let (lake, before) = (scratch.path().join(run.to_string()).display().to_string(), cpu_seconds(mongod));
        let step = |verb, more: &[&str]| measure(&docweir(&[&["copy", verb, &uri, &lake, "db.t"], more].concat()));
        let mut steps = vec![step("plan", &["--tasks", &tasks.to_string()])];
        steps.extend((0..tasks).map(|task| step("work", &["--task", &task.to_string()])));
        steps.push(step("commit", &[]));
        let (own, theirs) = (steps.iter().map(|step| step.cpu_seconds).sum::<f64>(), cpu_seconds(mongod) - before);
        let (commit, peak) = (steps[tasks + 1].seconds, steps.iter().map(|step| step.peak_mib).max().unwrap());
        println!("| {tasks} | {own:.2} | {theirs:.2} | {commit:.2} | {peak} |");
        measure(&docweir(&["sync", &uri, &lake, "db.t", "--once"]));
        measure(&docweir(&["verify", &uri, &lake, "db.t"]));
    }
}
