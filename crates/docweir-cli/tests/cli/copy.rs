//! The first copy reads every document once, whatever the keys and whatever happens meanwhile.

use bson::{Bson, doc};
use docweir_testkit::eventually;
use docweir_testkit::mongo::{Cluster, version};
use docweir_testkit::proxy::{Action, find};
use docweir_testkit::workload::{KeyMaker, integer, object_id, random_uuid, scatter};
use mongodb::options::{Collation, CollationStrength};

use crate::rig::{Rig, SHORT_WAVES, numbered, while_writing};

const COUNT: u64 = 8000;
/// About six batches of documents.
async fn fill(rig: &Rig, key: KeyMaker) {
    rig.insert("c", (0..COUNT).map(|n| doc! {"_id": key(n), "n": 0, "pad": format!("{n:3000}")})).await;
}

async fn copies_in_waves_under_writes(mut rig: Rig, key: KeyMaker, mode: &str) {
    let _proxy = rig.slow_down_copies(Cluster::shared()).await;
    fill(&rig, key).await;
    let write = async |round: u64| {
        let some = |salt: u64| (0..20).map(|n| key(scatter(round * 100 + salt + n) % COUNT)).collect::<Vec<_>>();
        let collection = rig.collection("c");
        collection.update_many(doc! {"_id": {"$in": some(0)}}, doc! {"$inc": {"n": 1}}).await.unwrap();
        collection.delete_many(doc! {"_id": {"$in": &some(50)[..3]}}).await.unwrap();
        collection.insert_one(doc! {"_id": key(COUNT + round), "fresh": true}).await.unwrap();
    };
    let log = while_writing(write, rig.sync(&[SHORT_WAVES, mode])).await;
    assert!(log.contains(" of about ") && log.contains("changed keys"), "the copy took no turns: {log}");
    assert!(log.matches(" of about ").count() < 20, "the copy chased the inserts: {log}");
    rig.sync(&[mode]).await;
    assert!(rig.checkpoint("c").await.exact);
    rig.assert_equal("c", &["pypaimon", "java-stream"]).await;
    rig.outside("java-compact", "c", &[]).await;
    rig.assert_equal("c", &["java"]).await;
}

#[tokio::test]
async fn integer_keys_copy_in_waves_under_writes() {
    copies_in_waves_under_writes(Rig::new().await, |n| Bson::Int64(n as i64 * 7 - 9000), "--changes=oplog").await;
}

#[tokio::test]
async fn uuid_keys_copy_in_waves_under_writes() {
    copies_in_waves_under_writes(Rig::new().await, random_uuid, "--changes=stream").await;
}

#[tokio::test]
async fn string_keys_copy_in_waves_under_writes() {
    let key = |n| format!("{}{:x}", ["", "é", "😀", "\u{ffff}"][n as usize % 4], scatter(n)).into();
    copies_in_waves_under_writes(Rig::new().await, key, "--changes=oplog").await;
}

#[tokio::test]
async fn collated_keys_copy_in_waves_under_writes() {
    let rig = Rig::new().await;
    let collation = Collation::builder().locale("en").strength(CollationStrength::Secondary).build();
    rig.db.create_collection("c").collation(collation).await.unwrap();
    let key = |n| if n % 2 == 0 { format!("k{:x}", scatter(n)) } else { format!("K{:X}", scatter(n)) }.into();
    copies_in_waves_under_writes(rig, key, "--changes=stream").await;
}

#[tokio::test]
async fn mixed_keys_copy_in_waves_under_writes() {
    let key = |n| match n {
        0..4 => [Bson::MinKey, Bson::MaxKey, Bson::Null, doc! {}.into()][n as usize].clone(),
        _ => match n % 6 {
            0 => integer(n),
            1 => (n - 1).to_string().into(),
            2 => object_id(n),
            3 => (n as f64 + 0.5).into(),
            4 => doc! {"a": n as i64, "b": "x"}.into(),
            _ => bson::DateTime::from_millis(n as i64).into(),
        },
    };
    copies_in_waves_under_writes(Rig::new().await, key, "--changes=oplog").await;
}

#[tokio::test]
async fn a_killed_copy_resumes_without_reading_finished_ranges_again() {
    let mut rig = Rig::new().await;
    let _proxy = rig.slow_down_copies(Cluster::shared()).await;
    fill(&rig, |n| if n % 2 == 0 { integer(n) } else { object_id(n) }).await;
    let first = rig.follow(&[SHORT_WAVES]);
    first.await_log(" of about ").await;
    first.kill().await;
    let status = rig.status("c").await;
    assert_eq!(
        (&status["state"], &status["exact"], &status["copy"]["done"]),
        (&"copying".into(), &false.into(), &status["rows"])
    );

    assert!(rig.sync(&[]).await.contains(&format!("copied {COUNT} documents")));
    assert_eq!(rig.status("c").await["hidden_rows"], 0);
    rig.assert_equal("c", &["pypaimon"]).await;
}

#[tokio::test]
async fn random_keys_beyond_the_cache_copy_in_natural_order_through_restarts_and_deletes() {
    let mut cluster = Cluster::replica_set(1, &[]).await;
    let mut rig = Rig::on(&cluster).await;
    for (name, key) in [("c", random_uuid as KeyMaker), ("parted", random_uuid), ("ordered", object_id)] {
        rig.insert(name, (0..2 * COUNT).map(|n| doc! {"_id": key(n), "n": 0, "pad": format!("{n:3000}")})).await;
    }
    rig.admin(doc! {"fsync": 1}).await;
    cluster.nodes[0].restart();
    cluster.primary().await;
    assert!(!rig.sync(&[&rig.full("ordered")]).await.contains("natural"));
    assert!(!rig.sync(&["--partition-keys=n", &rig.full("parted")]).await.contains("natural"));

    let (to_the_set, proxy, name) = (rig.uri.clone(), rig.through_proxy(&cluster).await, rig.full("c"));
    proxy.set(|request| if find(request, "$_resumeAfter").is_some() { Action::Hang } else { Action::Pass });
    rig.insert("small", numbered(0..10)).await;
    let first = rig.follow(&[SHORT_WAVES, "--max-read-rate=20MB", &name, &rig.full("small")]);
    first.await_log(" of about ").await;
    // The scan's second wave hangs, so the small table has had its turn in the first.
    first.await_log("small: copied 10 documents").await;
    assert!(first.kill().await.err.contains("in natural order"));
    let one_wave = async |rig: &Rig| {
        let mut resumes = 0;
        proxy.set(move |request| {
            resumes += u32::from(find(request, "$_resumeAfter").is_some());
            if resumes > 1 { Action::Hang } else { Action::Pass }
        });
        let sync = rig.follow(&[SHORT_WAVES, "--max-read-rate=20MB", &name]);
        let is_wave = |line: &str| line.contains(" of about ") && !line.contains("copied 0 ");
        eventually("a wave", async || sync.log().lines().any(is_wave).then_some(()).ok_or(sync.log())).await;
        sync.kill().await.err
    };
    assert!(!one_wave(&rig).await.contains("starts again"));
    assert_eq!(rig.status("c").await["hidden_rows"], 0);

    let read: Vec<_> = (0..rig.status("c").await["rows"].as_u64().unwrap()).map(random_uuid).collect();
    rig.collection("c").delete_many(doc! {"_id": {"$in": read}}).await.unwrap();
    assert!(one_wave(&rig).await.contains("starts again in natural order"));

    rig.uri = to_the_set;
    let write = async |round: u64| {
        let some: Vec<_> = (0..20).map(|n| random_uuid(scatter(round * 100 + n) % (2 * COUNT))).collect();
        rig.collection("c").update_many(doc! {"_id": {"$in": some}}, doc! {"$inc": {"n": 1}}).await.unwrap();
        rig.insert("c", [doc! {"_id": random_uuid(2 * COUNT + round)}]).await;
    };
    // A recovery can give documents other record ids.
    cluster.nodes[0].restart();
    cluster.primary().await;
    let log = while_writing(write, rig.sync(&[SHORT_WAVES, &name])).await;
    assert!(log.contains("starts again in natural order"), "{log}");
    rig.sync(&[&name]).await;
    rig.assert_equal("c", &["pypaimon", "duckdb"]).await;
}

#[tokio::test]
async fn a_server_whose_upgrade_is_not_finished_is_copied_and_followed() {
    let cluster = Cluster::replica_set(1, &[]).await;
    let rig = Rig::on(&cluster).await;
    let (major, minor) = version(&rig.client).await;
    let earlier = if minor == 0 { (major - 1).max(5) } else { major };
    let mut hold_back = doc! {"setFeatureCompatibilityVersion": format!("{earlier}.0")};
    hold_back.extend((major >= 7).then(|| ("confirm".to_owned(), true.into())));
    rig.admin(hold_back).await;
    for (ids, mode) in [(0..3, "--changes=oplog"), (3..6, "--changes=oplog"), (6..9, "--changes=stream")] {
        rig.insert("c", numbered(ids)).await;
        rig.sync(&[mode]).await;
    }
    rig.assert_equal("c", &["pypaimon"]).await;
}

#[tokio::test]
async fn a_killed_cursor_resumes_after_its_last_key() {
    let mut rig = Rig::new().await;
    fill(&rig, object_id).await;
    rig.uri += "&appName=killed-cursor";
    let failure = doc! {"failCommands": ["getMore"], "errorCode": 43, "appName": "killed-cursor"};
    rig.admin(doc! {"configureFailPoint": "failCommand", "mode": {"times": 2}, "data": failure}).await;
    let log = rig.sync(&[]).await;
    assert!(log.contains("code 43") && log.contains(&format!("copied {COUNT} documents")), "{log}");
    rig.assert_equal("c", &["pypaimon"]).await;
}

#[tokio::test]
async fn a_long_range_is_split_for_idle_lanes() {
    let mut rig = Rig::new().await;
    let _proxy = rig.slow_down_copies(Cluster::shared()).await;
    fill(&rig, object_id).await;
    let sync = rig.follow(&[SHORT_WAVES]);
    sync.await_log(" of about ").await;
    sync.kill().await;
    let first_wave = rig.list("c", "snapshot").into_iter().filter(|name| name.starts_with("snapshot-"));
    let spans = first_wave.map(|name| std::fs::read_to_string(format!("{}/snapshot/{name}", rig.folder("c"))).unwrap());
    assert!(spans.map(|snapshot| snapshot.matches("span").count()).max() > Some(1));
}

#[tokio::test]
async fn globs_take_new_and_empty_collections_and_skip_what_has_no_log() {
    let rig = Rig::new().await;
    for name in ["a.b-c", "aXb-c", "a/../up", "docweir_sequences", "tmp_1"] {
        rig.insert(name, [doc! {"_id": name}]).await;
    }
    rig.db.create_collection("empty").await.unwrap();
    rig.db.run_command(doc! {"create": "view", "viewOn": "tmp_1", "pipeline": []}).await.unwrap();
    rig.db.run_command(doc! {"create": "series", "timeseries": {"timeField": "at"}}).await.unwrap();
    let sync = rig.follow(&[&rig.full("*"), "--exclude", "tmp_*"]);
    sync.await_log("view: skipped, because it is a view").await;
    rig.insert("late", numbered(0..3)).await;
    rig.insert("empty", numbered(0..3)).await;
    for name in ["late", "empty", "a.b-c", "a/../up"] {
        rig.await_equal(name).await;
    }
    assert!(sync.stop().await.ok().err.contains("series: skipped, because it is a time series"));

    assert_eq!(rig.list("", ""), ["a.b-c", "aXb-c", "a_x2F_.._x2F_up", "empty", "late"]);
    rig.assert_equal("a.b-c", &["pypaimon", "java"]).await;
    rig.try_sync(&[&rig.full("view")]).await.fails_with(&["is a view", "ordinary collections"]);
}

#[tokio::test]
async fn one_broken_table_fails_the_run_by_name_and_the_others_go_on() {
    let rig = Rig::new().await;
    for name in ["broken", "sound"] {
        rig.insert(name, numbered(0..3)).await;
    }
    rig.sync(&[]).await;
    std::fs::write(rig.folder("broken") + "/schema/schema-9", "{").unwrap();
    rig.insert("sound", numbered(3..5)).await;
    rig.try_sync(&[]).await.fails_with(&["1 of 2 tables", "broken: cannot read", "schema-9", "restore that file"]);
    rig.assert_equal("sound", &["pypaimon"]).await;

    let sync = rig.follow(&[]);
    sync.await_log("broken: stopped").await;
    rig.insert("sound", numbered(5..7)).await;
    rig.await_equal("sound").await;
}

#[tokio::test]
async fn a_standalone_server_is_copied_once_and_a_fresh_copy_drops_deleted_rows() {
    let cluster = Cluster::standalone().await;
    let rig = Rig::on(&cluster).await;
    rig.insert("c", numbered(0..10)).await;
    rig.follow(&[]).wait().await.fails_with(&["standalone", "--once", "--replSet", "rs.initiate()"]);
    rig.sync(&[]).await;
    rig.delete("c", 3).await;
    rig.update("c", 4, doc! {"$inc": {"n": 1}}).await;
    rig.sync(&[]).await;
    rig.assert_equal("c", &["pypaimon"]).await;
    rig.verify(&[]).await.ok();
}
