//! What Java Paimon does to a table is survived, or undone.

use docweir_testkit::readers::{ICEBERG, PAIMON};
use docweir_testkit::workload::object_id;

use crate::rig::{Rig, numbered};

#[tokio::test]
async fn the_position_survives_javas_compaction_and_expiry() {
    let rig = Rig::new().await;
    let mut orders = rig.orders("c", object_id, 500).await;
    for _ in 0..2 {
        orders.churn(100).await.unwrap();
        rig.sync(&[]).await;
    }
    rig.outside("java-compact", "c", &[]).await;
    rig.outside("java-expire", "c", &[]).await;
    assert!(!rig.list("c", "snapshot").contains(&"snapshot-1".to_owned()));
    assert!(!rig.checkpoint("c").await.exact);
    orders.churn(100).await.unwrap();

    assert!(rig.sync(&[]).await.contains("another engine has changed the table"));
    assert!(rig.checkpoint("c").await.exact);
    rig.assert_equal("c", &[PAIMON, ICEBERG].concat()).await;
}

#[tokio::test]
async fn a_row_that_another_engine_deletes_from_an_idle_table_comes_back() {
    let rig = Rig::new().await;
    rig.insert("c", numbered(0..10)).await;
    let sync = rig.follow(&[]);
    rig.await_equal("c").await;
    // Left running, the sync would remove Java's level-0 file between its two commits, and Java would give up.
    sync.signal("STOP");
    rig.outside("java-delete-row", "c", &["4"]).await;
    sync.signal("CONT");
    sync.await_log("reconciled").await;
    rig.await_equal("c").await;
    sync.stop().await.ok();
    rig.sync(&[]).await;
    rig.assert_equal("c", &["java", "duckdb"]).await;
}
