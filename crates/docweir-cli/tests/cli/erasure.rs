//! Deleted means erased, and what prevents that is named.

use bson::doc;
use docweir_testkit::readers::{ICEBERG, PAIMON};

use crate::rig::Rig;

/// It sorts last in its columns and is short, so statistics hold it whole.
const SECRET: &str = "zz-secret";

async fn table_with_a_deleted_secret() -> Rig {
    let rig = Rig::new().await;
    rig.insert("c", (0..100).map(|n| doc! {"_id": format!("k{n}"), "name": format!("n{n}")})).await;
    rig.insert("c", [doc! {"_id": SECRET, "name": SECRET, "deep": {"name": SECRET}}]).await;
    rig.sync(&[]).await;
    rig
}

#[tokio::test]
async fn after_a_purge_no_file_holds_a_deleted_documents_values() {
    let rig = table_with_a_deleted_secret().await;
    let data = format!("{}/bucket-0", rig.folder("c"));
    let written = format!("{data}/{}", rig.list("c", "bucket-0")[0]);
    for crash_left in ["data-docweir-whole.parquet", "data-docweir-half.parquet#1", "../metadata/2-docweir-half#1"] {
        std::fs::copy(&written, format!("{data}/{crash_left}")).unwrap();
    }
    rig.table("c").await.tag("replaced").await.unwrap();
    rig.delete("c", SECRET).await;
    rig.sync(&[]).await;
    let holders = rig.outside("grep", "c", &[SECRET]).await;
    assert!(["bucket-0/", "manifest/", "metadata/"].iter().all(|folder| holders.contains(folder)), "{holders}");
    assert!(rig.status("c").await["oldest_unerased_delete"].is_string());

    rig.run(&["compact", &rig.lake, &rig.full("c"), "--purge"]).await.ok();
    assert_eq!(rig.outside("grep", "c", &[SECRET]).await, "");
    assert!(rig.status("c").await["oldest_unerased_delete"].is_null());
    assert!(!rig.sync(&[]).await.contains("reconciling"));
    rig.assert_equal("c", &[PAIMON, ICEBERG].concat()).await;
}

#[tokio::test]
async fn a_tag_or_consumer_that_blocks_a_purge_is_named_and_left_whole() {
    let rig = table_with_a_deleted_secret().await;
    rig.outside("java-tag", "c", &["audit"]).await;
    let (tag, consumer) = (rig.folder("c") + "/tag/tag-audit", rig.folder("c") + "/consumer/consumer-flink");
    let tagged = rig.table("c").await.view().state().id().to_string();
    rig.delete("c", SECRET).await;
    rig.sync(&[]).await;
    std::fs::write(&consumer, format!(r#"{{"nextSnapshot": {tagged}}}"#)).unwrap();

    let purge = ["compact", &rig.lake, "--purge"];
    rig.run(&purge).await.fails_with(&["tag audit", "consumer flink"]);
    assert!(rig.outside("java", "c", &["--snapshot", &tagged]).await.contains(SECRET));
    std::fs::remove_file(consumer).unwrap();
    rig.run(&purge).await.fails_with(&["tag audit"]);
    assert!(rig.outside("grep", "c", &[SECRET]).await.contains("bucket-0/"));
    std::fs::remove_file(tag).unwrap();
    rig.run(&purge).await.ok();
    assert_eq!(rig.outside("grep", "c", &[SECRET]).await, "");
}

#[tokio::test]
async fn purges_beside_a_running_sync_lose_nothing() {
    let rig = Rig::new().await;
    let mut orders = rig.orders("c", docweir_testkit::workload::integer, 1000).await;
    let sync = rig.follow(&["--commit-interval=200ms"]);
    rig.await_equal("c").await;
    let purges = async {
        for _ in 0..5 {
            rig.run(&["compact", &rig.lake, "--purge"]).await.ok();
        }
    };
    crate::rig::while_writing(async |_| orders.churn(20).await.unwrap(), purges).await;
    rig.await_equal("c").await;
    sync.stop().await.ok();
    rig.assert_equal("c", &["pypaimon", "duckdb"]).await;
}
