//! When the log cannot be trusted, the table is reconciled; when the cluster cannot, it is left alone.

use std::process::Command;

use bson::doc;
use docweir_sync::source::LogTime;
use docweir_testkit::eventually;
use docweir_testkit::mongo::{Cluster, version};
use docweir_testkit::workload::object_id;

use crate::rig::{MODES, Rig, SHORT_WAVES, numbered};

/// The oplog holds a megabyte, and is cut soon after it passes that.
async fn short_lived_log() -> Cluster {
    let flags = ["--oplogSize", "1", "--syncdelay", "1", "--setParameter", "minSnapshotHistoryWindowInSeconds=1"];
    Cluster::replica_set(1, &flags).await
}

async fn oldest_entry(rig: &Rig) -> Result<bson::Timestamp, String> {
    let oldest = rig.client.database("local").collection::<bson::Document>("oplog.rs").find_one(doc! {}).await;
    Ok(oldest.map_err(|error| error.to_string())?.unwrap().get_timestamp("ts").unwrap())
}

/// Writes to another database, `pause_ms` apart, until the oplog has dropped `position`, or all that it holds now.
async fn roll_oplog_past(rig: &Rig, position: Option<LogTime>, pause_ms: u64) {
    let now = rig.admin(doc! {"ping": 1}).await.get_timestamp("operationTime").unwrap();
    let fill = async || {
        let filler = rig.client.database("filler").collection("c");
        filler.insert_one(doc! {"pad": "x".repeat(100_000)}).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(pause_ms)).await;
        let oldest = oldest_entry(rig).await?;

        if oldest > position.map_or(now, Into::into) { Ok(()) } else { Err(format!("it starts at {oldest}")) }
    };
    eventually("the oplog to roll over", fill).await;
}

#[tokio::test]
async fn a_position_that_the_oplog_dropped_is_reconciled_and_missed_deletes_are_applied() {
    let cluster = short_lived_log().await;
    for mode in MODES {
        let rig = Rig::on(&cluster).await;
        rig.insert("c", numbered(0..1000)).await;
        rig.sync(&[mode]).await;
        rig.delete("c", 7).await;
        rig.update("c", 8, doc! {"$set": {"n": -1}}).await;
        rig.insert("c", numbered(1000..1001)).await;
        roll_oplog_past(&rig, None, 0).await;

        let report = rig.verify(&[mode]).await;
        assert!(report.code == 1 && report.out.contains("3 differences"), "nothing excuses them now: {report:?}");
        assert!(rig.sync(&[mode]).await.contains("reconciling, because the oplog no longer reaches"));
        rig.assert_equal("c", &["pypaimon", "java-stream"]).await;
        let status = rig.status("c").await;
        assert_eq!(status["hidden_rows"], 3, "only what differs is written: two old rows and a tombstone");
    }
}

#[tokio::test]
async fn a_quiet_table_stores_its_position_before_the_oplog_drops_it() {
    let cluster = short_lived_log().await;
    for mode in MODES {
        let rig = Rig::on(&cluster).await;
        rig.insert("c", numbered(0..10)).await;
        let sync = rig.follow(&[mode]);
        rig.await_equal("c").await;
        for _ in 0..2 {
            roll_oplog_past(&rig, rig.checkpoint("c").await.position, 200).await;
        }
        let log = sync.kill().await.err + &rig.sync(&[mode]).await;
        assert!(!log.contains("reconciling"), "{log}");
    }
}

#[tokio::test]
async fn an_idle_table_does_not_commit_while_the_oplog_is_long() {
    let rig = Rig::new().await;
    rig.insert("idle", numbered(0..10)).await;
    rig.insert("busy", numbered(0..10)).await;
    let sync = rig.follow(&["--commit-interval=20ms"]);
    sync.await_log("idle: copied").await;
    let before = rig.table("idle").await.view().state().id();
    for n in 10..30 {
        rig.insert("busy", numbered(n..n + 1)).await;
        rig.await_equal("busy").await;
    }
    assert_eq!(rig.table("idle").await.view().state().id(), before);
}

#[tokio::test]
async fn a_copy_outlasts_the_oplog_that_it_began_in_and_tells_the_headroom() {
    let cluster = short_lived_log().await;
    let mut rig = Rig::on(&cluster).await;
    let _proxy = rig.slow_down_copies(&cluster).await;
    rig.insert("c", (0..400).map(|n| doc! {"_id": n, "pad": " ".repeat(200_000)})).await;
    let sync = rig.follow(&[SHORT_WAVES, "--memory=256MiB"]);
    sync.await_log(" of about ").await;
    let (began, mut outlasted) = (rig.checkpoint("c").await.position.unwrap().into(), false);
    // The sync is held while the oplog grows, so the oplog always spans several waves, however slow the machine.
    while !outlasted {
        sync.signal("STOP");
        assert!(!sync.log().contains("copied 400 documents"), "the copy ended first");
        let waves = sync.log().matches(" of about ").count();
        rig.insert("c", [doc! {"pad": "x".repeat(300_000)}]).await;
        tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
        outlasted = oldest_entry(&rig).await.is_ok_and(|oldest| oldest > began);
        sync.signal("CONT");
        let turned =
            async || if sync.log().matches(" of about ").count() > waves + 1 { Ok(()) } else { Err(sync.log()) };
        eventually("two more waves", turned).await;
    }
    rig.await_equal("c").await;
    let log = sync.stop().await.ok().err;
    assert!(!log.contains("reconciling") && log.contains("the oplog h"), "{log}");
}

#[tokio::test]
async fn a_copy_that_is_held_up_until_the_oplog_has_moved_on_ends_right() {
    let cluster = short_lived_log().await;
    let mut rig = Rig::on(&cluster).await;
    let _proxy = rig.slow_down_copies(&cluster).await;
    rig.insert("c", (0..8000).map(|n| doc! {"_id": n, "pad": format!("{n:3000}")})).await;
    let sync = rig.follow(&[SHORT_WAVES]);
    sync.await_log(" of about ").await;
    sync.signal("STOP");
    rig.collection("c").delete_many(doc! {"_id": {"$mod": [10, 0]}}).await.unwrap();
    roll_oplog_past(&rig, None, 0).await;
    sync.signal("CONT");
    sync.await_log("reconciled").await;
    rig.assert_equal("c", &["pypaimon"]).await;
}

#[tokio::test]
async fn a_restore_from_an_older_disk_image_is_tagged_and_reconciled() {
    for mode in MODES {
        let mut cluster = Cluster::replica_set(1, &[]).await;
        let rig = Rig::on(&cluster).await;
        let (data, image) = (cluster.nodes[0].data(), rig.scratch.path().join("image"));
        rig.insert("c", numbered(0..10)).await;
        rig.insert("quiet", numbered(0..10)).await;
        rig.sync(&[mode, &rig.full("c")]).await;
        rig.admin(doc! {"fsync": 1, "lock": true}).await;
        assert!(Command::new("cp").arg("-R").args([&data, &image]).status().unwrap().success());
        rig.admin(doc! {"fsyncUnlock": 1}).await;
        rig.insert("c", numbered(10..20)).await;
        rig.delete("c", 0).await;
        // This table is copied after its last change, so no change of its own is known to be missing.
        rig.delete("quiet", 0).await;
        let sync = rig.follow(&[mode]);
        rig.await_equal("c").await;
        rig.await_equal("quiet").await;

        cluster.nodes[0].kill();
        std::fs::remove_dir_all(&data).unwrap();
        std::fs::rename(&image, &data).unwrap();
        cluster.nodes[0].restart();
        sync.await_log("history has forked").await;
        rig.await_equal("c").await;
        rig.await_equal("quiet").await;
        assert_eq!(rig.read("pypaimon", "c").await.rows.len(), 10);
        assert!(rig.list("c", "tag")[0].starts_with("tag-docweir-forked-"));
    }
}

#[tokio::test]
async fn a_dropped_renamed_or_rebuilt_collection_is_tagged_and_followed() {
    for mode in MODES {
        let rig = Rig::new().await;
        let rename = async |from: &str, to: &str| {
            rig.admin(doc! {"renameCollection": rig.full(from), "to": rig.full(to), "dropTarget": true}).await
        };
        rig.insert("c", numbered(0..10)).await;
        let sync = rig.follow(&[mode, &rig.full("c")]);
        rig.await_equal("c").await;

        rig.insert("next", numbered(5..15)).await;
        rename("next", "c").await;
        rig.await_equal("c").await;
        assert!(rig.list("c", "tag")[0].starts_with("tag-docweir-replaced-"));

        rig.collection("c").aggregate([doc! {"$match": {"n": {"$gt": 7}}}, doc! {"$out": "c"}]).await.unwrap();
        rig.await_equal("c").await;

        sync.signal("STOP");
        rename("c", "away").await;
        rig.delete("away", 9).await;
        rename("away", "c").await;
        sync.signal("CONT");
        rig.await_equal("c").await;

        rig.db.drop().await.unwrap();
        rig.await_equal("c").await;
        rig.insert("c", [doc! {"_id": object_id(1), "other": true}]).await;
        rig.await_equal("c").await;
        sync.stop().await.ok();

        rig.collection("c").drop().await.unwrap();
        rig.insert("c", numbered(30..32)).await;
        assert!(rig.sync(&[mode]).await.contains("dropped, renamed or replaced"));
        rig.assert_equal("c", &["pypaimon", "duckdb"]).await;
    }
}

#[tokio::test]
async fn another_cluster_empties_nothing_until_it_is_accepted() {
    let mut rig = Rig::new().await;
    for name in ["same_name", "absent"] {
        rig.insert(name, numbered(0..10)).await;
    }
    rig.sync(&[]).await;
    let snapshots = rig.list("same_name", "snapshot");
    let other = Cluster::replica_set(1, &[]).await;
    rig.uri = other.uri_as("", rig.db.name());
    rig.db = other.client().await.database(rig.db.name());
    // A drop of the same name, after our position, is not a drop of our collection.
    rig.insert("same_name", numbered(0..1)).await;
    if version(&rig.client).await >= (6, 0) {
        rig.collection("same_name").drop().await.unwrap();
    }
    rig.insert("same_name", numbered(5..8)).await;
    for mode in MODES {
        rig.try_sync(&[mode]).await.fails_with(&["2 of 2 tables", "another collection", "--accept-new-source"]);
    }
    assert_eq!(rig.verify(&["--repair"]).await.code, 2);
    assert_eq!(rig.list("same_name", "snapshot"), snapshots, "not even the epoch is taken");

    rig.sync(&["--accept-new-source"]).await;
    rig.insert("same_name", numbered(20..21)).await;
    assert!(!rig.sync(&[]).await.contains("reconciling"));
    for name in ["same_name", "absent"] {
        rig.assert_equal(name, &["pypaimon"]).await;
        assert!(rig.list(name, "tag")[0].starts_with("tag-docweir-new-source-"));
    }
}
