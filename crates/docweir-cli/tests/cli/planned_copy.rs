//! `docweir copy`

use bson::doc;
use docweir_testkit::readers;
use docweir_testkit::s3::{BUCKET, S3};
use docweir_testkit::workload::{integer, object_id};
use futures::future::join_all;
use tokio::process::Command;

use crate::rig::{Outcome, Rig, numbered, while_writing};

impl Rig {
    async fn copy(&self, step: &str, more: &[&str]) -> Outcome {
        self.run(&[&["copy", step, &self.uri, &self.lake], more].concat()).await
    }

    async fn copy_task(&self, task: usize) -> Outcome {
        self.copy("work", &["--task", &task.to_string()]).await
    }
}

#[tokio::test]
async fn tasks_can_be_killed_repeated_and_raced_under_writes() {
    let rig = Rig::new().await;
    let mut collections = [rig.orders("ids", object_id, 3000).await, rig.orders("integers", integer, 3000).await];
    rig.insert("tiny", numbered(0..1)).await;
    rig.copy("work", &["--task=0"]).await.fails_with(&["copy plan"]);
    for _ in 0..2 {
        rig.copy("plan", &["--tasks=5"]).await.ok();
    }
    rig.copy("plan", &["--tasks=6"]).await.fails_with(&["--tasks 5"]);
    rig.try_sync(&[]).await.fails_with(&["copy commit"]);
    rig.run(&["compact", &rig.lake, &rig.full("ids"), "--purge"]).await.fails_with(&["copy commit"]);
    rig.copy_task(5).await.fails_with(&["between 0 and 4"]);
    let killed = rig.start(&["copy", "work", &rig.uri, &rig.lake, "--task=1"]);
    killed.await_log("copied").await;
    killed.kill().await;
    for tasks in [&[0, 0, 0, 1][..], &[2, 4, 4]] {
        for orders in &mut collections {
            orders.churn(300).await.unwrap();
        }
        join_all(tasks.iter().map(|task| rig.copy_task(*task)))
            .await
            .into_iter()
            .for_each(|outcome| drop(outcome.ok()));
    }
    rig.copy("commit", &[]).await.fails_with(&["no result for task 3;"]);
    rig.copy_task(3).await.ok();
    join_all([rig.copy("commit", &[]), rig.copy("commit", &[])])
        .await
        .into_iter()
        .for_each(|outcome| drop(outcome.ok()));
    rig.copy_task(3).await.ok();
    assert!(!rig.checkpoint("ids").await.exact);
    let log = rig.sync(&[]).await;
    assert!(!log.contains("cop") && !log.contains("reconcil") && rig.checkpoint("ids").await.exact, "{log}");
    for name in ["ids", "integers", "tiny"] {
        rig.assert_equal(name, &["pypaimon", "duckdb"]).await;
    }
}

#[tokio::test]
async fn the_commit_reads_no_data_file() {
    let rig = Rig::new().await;
    rig.orders("c", object_id, 1000).await;
    rig.copy("plan", &["--tasks=12"]).await.ok();
    join_all((0..12).map(|task| rig.copy_task(task))).await.into_iter().for_each(|outcome| drop(outcome.ok()));
    let (folder, aside) = (rig.folder("c/bucket-0"), rig.folder("c/aside"));
    std::fs::rename(&folder, &aside).unwrap();
    rig.copy("commit", &[]).await.fails_with(&["is gone"]);
    std::fs::create_dir(&folder).unwrap();
    for name in rig.list("c", "aside") {
        std::fs::write(format!("{folder}/{name}"), "").unwrap();
    }
    rig.copy("commit", &[]).await.ok();
    std::fs::remove_dir_all(&folder).unwrap();
    std::fs::rename(&aside, &folder).unwrap();
    rig.assert_equal("c", &["java", "pyiceberg"]).await;
}

#[tokio::test]
async fn tasks_that_meet_other_fields_and_types_end_in_one_exact_schema() {
    let rig = Rig::new().await;
    rig.insert("c", numbered(0..100)).await;
    rig.copy("plan", &["--tasks=2"]).await.ok();
    rig.update("c", 0, doc! {"$set": {"n": (1_i64 << 60) + 1, "low": true}}).await;
    rig.update("c", 99, doc! {"$set": {"n": 0.5, "high": "x"}}).await;
    for task in 0..2 {
        rig.copy_task(task).await.ok();
    }
    assert!(rig.copy("commit", &[]).await.ok().err.contains("will reconcile"));
    rig.sync(&[]).await;
    rig.assert_equal("c", &["java", "duckdb"]).await;
}

#[tokio::test]
#[ignore = "long suite"]
async fn spark_copies_under_writes_though_an_executor_dies() {
    let mut rig = crate::s3::on_s3(S3::shared().port).await.optimised();
    rig.lake = format!("s3://{BUCKET}/spark");
    let mut collections = [rig.orders("ids", object_id, 60_000).await, rig.orders("integers", integer, 60_000).await];
    // The limit makes a task last long enough to be killed in.
    let config = rig.config("[sync]\nwarehouse = $LAKE\nmax_read_rate = '4MB'");
    let mut spark = Command::new(readers::script("spark-copy"));
    spark.arg(rig.scratch.path()).arg("--binary").arg(&rig.binary).args(["--tasks", "6", "--config", &config]);
    let churn = async |round: u64| collections[round as usize % 2].churn(20).await.unwrap();
    let output =
        while_writing(churn, spark.envs(rig.variables.clone()).env("KILL_AN_EXECUTOR", "1").output()).await.unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("killed executor"),
        "{output:?}"
    );
    let log = rig.sync(&[]).await;
    assert!(!log.contains("copying") && !log.contains("reconcil"), "{log}");
    for name in ["ids", "integers"] {
        rig.assert_equal(name, &["pypaimon"]).await;
    }
}

#[tokio::test]
#[ignore = "long suite"]
async fn kubernetes_takes_the_manifests() {
    assert!(Command::new(readers::script("kubernetes")).status().await.unwrap().success());
}
