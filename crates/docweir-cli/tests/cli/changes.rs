//! Every kind of write reaches the table, from the oplog and from a change stream.

use bson::{Document, doc};
use docweir_testkit::eventually;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::proxy::{Action, find};
use docweir_testkit::workload::object_id;
use mongodb::options::{Collation, CollationStrength};

use crate::rig::{MODES, Rig, numbered, while_writing};

/// In each mode: `prepare`, sync, `change`, sync, compare.
async fn follows(prepare: impl AsyncFn(&Rig), change: impl AsyncFn(&Rig)) -> Vec<Rig> {
    let mut rigs = Vec::new();
    for mode in MODES {
        let rig = Rig::new().await;
        prepare(&rig).await;
        rig.sync(&[mode]).await;
        change(&rig).await;
        let log = rig.sync(&[mode]).await;
        assert!(!log.contains("reconciling"), "{log}");
        rig.assert_equal("c", &["pypaimon"]).await;
        rigs.push(rig);
    }
    rigs
}

async fn ten_documents(rig: &Rig) {
    rig.insert("c", numbered(0..10)).await;
}

#[tokio::test]
async fn a_running_sync_follows_churn_and_commits_once_more_when_stopped() {
    for mode in MODES {
        let rig = Rig::new().await;
        let mut orders = rig.orders("c", object_id, 2000).await;
        let sync = rig.follow(&[mode, "--commit-interval=1h"]);
        sync.await_log("copied 2000").await;
        orders.churn(1500).await.unwrap();
        sync.stop().await.ok();
        assert!(rig.checkpoint("c").await.exact);
        rig.assert_equal("c", &["pypaimon", "duckdb"]).await;
    }
}

#[tokio::test]
async fn every_form_of_update_and_wrapped_write_is_followed() {
    let change = async |rig: &Rig| {
        let collection = rig.collection("c");
        rig.insert("c", numbered(10..600)).await;
        collection.delete_many(doc! {"n": {"$gte": 300}}).await.unwrap();
        collection.update_many(doc! {"n": {"$lt": 3}}, vec![doc! {"$set": {"diff": ["$n", {"u": 1}]}}]).await.unwrap();
        collection.replace_one(doc! {"_id": 4}, doc! {"other": 1}).await.unwrap();
        collection
            .find_one_and_update(doc! {"_id": 1}, doc! {"$pop": {"diff": 1}, "$rename": {"n": "m"}})
            .await
            .unwrap();
        collection.update_one(doc! {"_id": "new"}, doc! {"$set": {"n": 1}}).upsert(true).await.unwrap();
        rig.update("c", 5, doc! {"$inc": {"n": 1}}).await;
        rig.delete("c", 5).await;
        rig.db.run_command(doc! {"createIndexes": "c", "indexes": [{"key": {"n": 1}, "name": "n"}]}).await.unwrap();
    };
    follows(ten_documents, change).await;
}

#[tokio::test]
async fn an_id_that_changes_type_in_place_keeps_its_row() {
    let prepare = async |rig: &Rig| rig.insert("c", [doc! {"_id": 1}, doc! {"_id": 2}, doc! {"_id": {"a": 1}}]).await;
    let change = async |rig: &Rig| {
        for id in [1.0.into(), docweir_testkit::generate::decimal("2.00"), doc! {"a": 1.0}.into()] {
            rig.collection("c").replace_one(doc! {"_id": &id}, doc! {"_id": &id, "changed": true}).await.unwrap();
        }
    };
    for rig in follows(prepare, change).await {
        assert_eq!(rig.read("java", "c").await.keys(), ["1", "2", r#"{"_id":{"a":1}}"#]);
    }
}

#[tokio::test]
async fn a_fetch_that_a_collation_answers_with_another_key_deletes_the_one_asked_for() {
    let prepare = async |rig: &Rig| {
        let collation = Collation::builder().locale("en").strength(CollationStrength::Secondary).build();
        rig.db.create_collection("c").collation(collation).await.unwrap();
        rig.insert("c", [doc! {"_id": "a"}]).await;
    };
    let change = async |rig: &Rig| {
        rig.delete("c", "a").await;
        rig.insert("c", [doc! {"_id": "A"}]).await;
    };
    follows(prepare, change).await;
}

#[tokio::test]
async fn events_and_batches_beyond_sixteen_megabytes_are_followed() {
    let key = |n: i32| format!("{n}{}", "k".repeat(10_000));
    let prepare = async |rig: &Rig| rig.insert("c", (0..4).map(|n| doc! {"_id": key(n)})).await;
    let change = async |rig: &Rig| {
        for n in 0..3 {
            rig.update("c", key(n), doc! {"$set": {"big": "x".repeat(9 << 20)}}).await;
        }
        rig.insert("c", [doc! {"_id": key(9), "big": "y".repeat((16 << 20) - 11_000)}]).await;
    };
    follows(prepare, change).await;
}

#[tokio::test]
async fn a_capped_collections_evictions_are_deletes() {
    let prepare = async |rig: &Rig| {
        rig.db.create_collection("c").capped(true).size(100_000).max(10).await.unwrap();
        ten_documents(rig).await;
    };
    follows(prepare, async |rig: &Rig| {
        for n in 10..15 {
            rig.insert("c", numbered(n..n + 1)).await
        }
    })
    .await;
}

#[tokio::test]
async fn a_transaction_lands_whole_at_its_commit_and_an_aborted_one_never() {
    // Two operations to an entry make a small transaction a chain, as 16 MB would.
    let chained = ["--setParameter", "maxNumberOfTransactionOperationsInSingleOplogEntry=2"];
    let cluster = Cluster::replica_set(1, &chained).await;
    for mode in MODES {
        let rig = Rig::on(&cluster).await;
        ten_documents(&rig).await;
        let sync = rig.follow(&[mode, "--commit-interval=10ms"]);
        rig.await_equal("c").await;
        for (first, commits) in [(100, false), (200, true)] {
            let mut session = rig.client.start_session().await.unwrap();
            session.start_transaction().await.unwrap();
            rig.collection("c").insert_many(numbered(first..first + 30)).session(&mut session).await.unwrap();
            rig.collection("c").delete_many(doc! {"n": {"$lt": 5}}).session(&mut session).await.unwrap();
            if commits { session.commit_transaction().await } else { session.abort_transaction().await }.unwrap();
        }
        rig.await_equal("c").await;
        let log = sync.stop().await.ok().err;
        assert!(log.matches("changed keys").count() == 1 && log.contains("committed 35 changed keys"), "{log}");
    }
}

#[tokio::test]
async fn one_reader_serves_several_databases_and_a_changed_list_of_collections() {
    for mode in MODES {
        let (rig, mut other) = (Rig::new().await, Rig::new().await);
        other.lake = rig.lake.clone();
        let both = [mode, &rig.full("*"), &other.full("*")];
        for each in [&rig, &other] {
            ten_documents(each).await;
        }
        rig.sync(&both).await;
        other.delete("c", 1).await;
        rig.delete("c", 2).await;
        // The last event that this run sees is one that the next run's filter leaves out.
        rig.sync(&[mode]).await;
        rig.delete("c", 3).await;
        assert!(!rig.sync(&both).await.contains("reconciling"));
        for each in [&rig, &other] {
            each.assert_equal("c", &["pypaimon"]).await;
        }
    }
}

#[tokio::test]
async fn a_read_that_cannot_be_made_at_the_position_is_marked_inexact_until_the_log_passes_it() {
    let cluster = Cluster::replica_set(1, &[]).await;
    let mut rig = Rig::on(&cluster).await;

    ten_documents(&rig).await;
    let only = rig.full("c");
    rig.sync(&[&only]).await;
    let proxy = rig.through_proxy(&cluster).await;

    // Every read at the position asks for one from before the server's oldest snapshot instead.
    proxy.set(|request| {
        if let Some(at) = find(request, "\x11atClusterTime\0") {
            request[at + 19..at + 23].copy_from_slice(&1000_u32.to_le_bytes());
        }
        Action::Pass
    });
    let noise = async |_| rig.insert("noise", (0..50).map(|_| Document::new())).await;
    let inexact = async || {
        rig.update("c", 1, doc! {"$inc": {"n": 1}}).await;
        rig.sync(&[&only]).await;
        if rig.checkpoint("c").await.exact { Err("no write fell between position and read".to_owned()) } else { Ok(()) }
    };
    while_writing(noise, eventually("a read ahead of the position", inexact)).await;

    rig.sync(&[&only]).await;
    assert!(rig.checkpoint("c").await.exact);
    rig.assert_equal("c", &["pypaimon"]).await;
}

#[tokio::test]
async fn a_transaction_whose_keys_exceed_the_budget_lands_in_one_commit() {
    for mode in MODES {
        let rig = Rig::new().await;
        rig.insert("c", [doc! {"_id": "first"}]).await;
        rig.sync(&[mode]).await;
        let mut session = rig.client.start_session().await.unwrap();
        session.start_transaction().await.unwrap();
        // Each key is held twice, as text and as BSON, which passes the 32 MiB that this budget has for keys.
        let documents = (0..2000).map(|n| doc! {"_id": format!("{n:<10000}")});
        rig.collection("c").insert_many(documents).session(&mut session).await.unwrap();
        session.commit_transaction().await.unwrap();
        assert!(rig.sync(&[mode, "--memory=256MiB"]).await.contains("committed 2000 changed keys"));
        rig.await_equal("c").await;
    }
}

#[tokio::test]
async fn a_prepared_transaction_lands_at_its_commit_though_it_began_before_the_position() {
    let cluster = Cluster::replica_set(1, &[]).await;
    for mode in MODES {
        let rig = Rig::on(&cluster).await;
        ten_documents(&rig).await;
        rig.sync(&[mode]).await;
        let (admin, mut session) = (rig.client.database("admin"), rig.client.start_session().await.unwrap());
        session.start_transaction().await.unwrap();
        rig.collection("c").insert_many(numbered(10..20)).session(&mut session).await.unwrap();
        let prepare = doc! {"prepareTransaction": 1, "writeConcern": {"w": "majority"}};
        let at =
            admin.run_command(prepare).session(&mut session).await.unwrap().get_timestamp("prepareTimestamp").unwrap();
        assert!(!rig.sync(&[mode]).await.contains("changed keys"));
        admin.run_command(doc! {"commitTransaction": 1, "commitTimestamp": at}).session(&mut session).await.unwrap();
        assert!(rig.sync(&[mode]).await.contains("committed 10 changed keys"));
        rig.await_equal("c").await;
    }
}

#[tokio::test]
async fn a_batch_of_many_changes_ends_at_a_byte_limit() {
    for mode in MODES {
        let rig = Rig::new().await;
        rig.insert("c", (0..2000).map(|n| doc! {"_id": format!("{n:<10000}")})).await;
        rig.sync(&[mode]).await;
        rig.collection("c").update_many(doc! {}, doc! {"$set": {"n": 1}}).await.unwrap();
        assert_eq!(rig.sync(&[mode, "--memory=256MiB"]).await.matches("changed keys").count(), 2);
        rig.await_equal("c").await;
    }
}
