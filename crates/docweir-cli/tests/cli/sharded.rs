//! Through mongos: chunk moves, orphans, shard-key changes, transactions and twins.

use bson::doc;
use docweir_testkit::mongo::Cluster;

use crate::rig::Rig;

/// Shards a collection on `zone`: below 100 on `shard0`, the rest on `shard1`.
pub async fn shard_by_zone(rig: &Rig, name: &str) {
    rig.admin(doc! {"enableSharding": rig.db.name(), "primaryShard": "shard0"}).await;
    rig.admin(doc! {"shardCollection": rig.full(name), "key": {"zone": 1}}).await;
    rig.admin(doc! {"split": rig.full(name), "middle": {"zone": 100}}).await;
    rig.admin(doc! {"moveChunk": rig.full(name), "find": {"zone": 100}, "to": "shard1", "_waitForDelete": true}).await;
}

#[tokio::test]
async fn a_sharded_collection_converges_and_twins_stop_only_their_table() {
    let cluster = Cluster::sharded().await;
    let rig = Rig::on(&cluster).await;
    rig.admin(doc! {"balancerStop": 1}).await;
    for name in ["c", "twins"] {
        shard_by_zone(&rig, name).await;
        rig.insert(name, (0..200).map(|n| doc! {"_id": n, "zone": n, "n": 0})).await;
    }
    // The donor keeps this chunk's documents as orphans for a quarter of an hour.
    rig.admin(doc! {"split": rig.full("c"), "middle": {"zone": 50}}).await;
    rig.admin(doc! {"moveChunk": rig.full("c"), "find": {"zone": 50}, "to": "shard1"}).await;
    let donor = cluster.nodes[1].client().await.database(rig.db.name()).collection::<bson::Document>("c");
    assert_eq!(donor.estimated_document_count().await.unwrap(), 100);
    rig.collection("c").delete_one(doc! {"_id": 60, "zone": 60}).await.unwrap();
    rig.try_sync(&["--changes=oplog"]).await.fails_with(&["no single oplog"]);
    assert!(rig.run(&["check", &rig.uri, &rig.lake]).await.ok().out.contains("has dropped nothing"));
    rig.sync(&[]).await;
    rig.assert_equal("c", &["pypaimon"]).await;
    assert!(!rig.checkpoint("c").await.exact);

    let sync = rig.follow(&[]);
    let collection = rig.collection("c");
    for n in 0..20 {
        collection.update_one(doc! {"_id": n, "zone": n}, doc! {"$set": {"zone": n + 150}}).await.unwrap();
    }
    let mut session = rig.client.start_session().await.unwrap();
    session.start_transaction().await.unwrap();
    collection.update_many(doc! {}, doc! {"$inc": {"n": 1}}).session(&mut session).await.unwrap();
    collection
        .update_one(doc! {"_id": 30, "zone": 30}, doc! {"$set": {"zone": 130}})
        .session(&mut session)
        .await
        .unwrap();
    session.commit_transaction().await.unwrap();
    rig.admin(doc! {"moveChunk": rig.full("c"), "find": {"zone": 100}, "to": "shard0"}).await;
    rig.insert("twins", [doc! {"_id": 1, "zone": 101}]).await;
    sync.await_log("twins: stopped: two shards or collections hold a document with the _id 1").await;
    collection.delete_one(doc! {"_id": 5, "zone": 155}).await.unwrap();
    rig.await_equal("c").await;
    sync.stop().await.fails_with(&["1 of 2 tables", "twins"]);
    rig.assert_equal("c", &["pypaimon"]).await;
    rig.verify(&[&rig.full("c")]).await.ok();

    std::fs::remove_dir_all(rig.folder("twins")).unwrap();
    rig.try_sync(&[&rig.full("twins")]).await.fails_with(&["two shards or collections hold a document with the _id 1"]);
}
