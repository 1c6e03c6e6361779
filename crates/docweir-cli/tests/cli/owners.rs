//! One process writes a table at a time.

use crate::rig::{Rig, numbered};

#[tokio::test]
async fn a_newer_process_takes_the_table_and_the_older_one_stops() {
    let rig = Rig::new().await;
    rig.insert("c", numbered(0..10)).await;
    let older = rig.follow(&[]);
    rig.await_equal("c").await;
    let _newer = rig.follow(&[]);
    older.wait().await.fails_with(&["a newer docweir process", "--standby"]);
    rig.insert("c", numbered(10..20)).await;
    rig.await_equal("c").await;
}

#[tokio::test]
async fn a_standby_takes_over_from_a_frozen_owner_which_cannot_commit_when_it_wakes() {
    let rig = Rig::new().await;
    rig.insert("c", numbered(0..10)).await;
    let owner = rig.follow(&[]);
    rig.await_equal("c").await;
    let standby = rig.follow(&["--standby"]);
    standby.await_log("standing by").await;
    rig.insert("c", numbered(10..20)).await;
    rig.await_equal("c").await;
    assert_eq!(rig.table("c").await.view().state().claim().epoch, 1, "the standby waits while the owner lives");

    owner.signal("STOP");
    rig.delete("c", 1).await;
    rig.await_equal("c").await;
    standby.stop().await.ok();
    // With the old snapshots expired, the number that the frozen owner would try is free again.
    rig.run(&["compact", &rig.lake, "--purge"]).await.ok();
    let snapshots = rig.list("c", "snapshot");
    rig.delete("c", 2).await;
    owner.signal("CONT");
    owner.wait().await.fails_with(&["a newer docweir process"]);
    assert_eq!(rig.list("c", "snapshot"), snapshots);
    assert_eq!(rig.read("pypaimon", "c").await.rows.len(), 19);
}
