//! Elections, rollbacks, lagging members and broken connections delay the sync, and change no result.

use bson::doc;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::proxy::{Action, find};
use mongodb::options::{CollectionOptions, WriteConcern};

use crate::rig::{MODES, Rig, numbered};

fn pause_replication(on: bool) -> bson::Document {
    doc! {"configureFailPoint": "stopReplProducer", "mode": if on { "alwaysOn" } else { "off" }}
}

#[tokio::test]
async fn a_write_that_an_election_rolls_back_never_reaches_the_table() {
    let mut cluster = Cluster::replica_set(3, &[]).await;
    let rigs = [Rig::on(&cluster).await, Rig::on(&cluster).await];
    let mut syncs = Vec::new();
    for (rig, mode) in rigs.iter().zip(MODES) {
        rig.insert("c", numbered(0..10)).await;
        syncs.push(rig.follow(&[mode]));
        rig.await_equal("c").await;
        rig.delete("c", 0).await;
        rig.await_equal("c").await;
    }
    let primary = cluster.primary().await;
    let others: Vec<_> = (0..3).filter(|index| *index != primary).collect();
    for other in &others {
        let reply = cluster.nodes[*other].insist(pause_replication(true)).await;
        let entered = reply.get_i64("count").or(reply.get_i32("count").map(i64::from)).unwrap();

        let wait = doc! {"waitForFailPoint": "stopReplProducer", "timesEntered": entered + 1, "maxTimeMS": 60_000};
        cluster.nodes[*other].insist(wait).await;
    }
    for rig in &rigs {
        let unsafe_write = CollectionOptions::builder().write_concern(WriteConcern::nodes(1)).build();
        rig.db.collection_with_options("c", unsafe_write).insert_one(doc! {"_id": 99, "doomed": true}).await.unwrap();
    }
    // Several rounds pass in which a sync that read uncommitted writes would store them.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    cluster.nodes[primary].kill();
    for other in &others {
        cluster.nodes[*other].insist(pause_replication(false)).await;
    }
    for (rig, sync) in rigs.iter().zip(syncs) {
        rig.insert("c", numbered(10..20)).await;
        rig.await_equal("c").await;
        assert!(!sync.stop().await.ok().err.contains("reconciling"));
        assert_eq!(rig.read("pypaimon", "c").await.columns.len(), 2, "the rolled-back field was never seen");
    }
}

#[tokio::test]
async fn a_lagging_tagged_secondary_is_waited_for_and_never_read_stale() {
    let cluster = Cluster::replica_set(3, &[]).await;
    for mode in MODES {
        let mut rig = Rig::on(&cluster).await;
        rig.uri += "&readPreference=secondary&readPreferenceTags=use:sync";
        rig.insert("c", numbered(0..10)).await;
        rig.collection("c").delete_one(doc! {"_id": 0}).write_concern(WriteConcern::nodes(3)).await.unwrap();
        rig.sync(&[mode]).await;
        cluster.nodes[2].insist(pause_replication(true)).await;
        rig.delete("c", 1).await;
        rig.update("c", 2, doc! {"$inc": {"n": 1}}).await;
        let resume = async {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            cluster.nodes[2].insist(pause_replication(false)).await
        };
        tokio::join!(async { rig.sync(&[mode]).await }, resume);
        rig.assert_equal("c", &["pypaimon"]).await;
    }
    let on_tagged = cluster.nodes[2].insist(doc! {"serverStatus": 1}).await;
    let aggregates = on_tagged.get_document("metrics").unwrap().get_document("aggStageCounters").unwrap();
    assert!(aggregates.get_i64("$changeStream").unwrap() > 0, "the tagged member was not the one read");
}

#[tokio::test]
async fn cut_and_hung_connections_are_retried_and_the_position_only_grows() {
    let cluster = Cluster::shared();
    let run = async |mode| {
        let mut rig = Rig::new().await;
        let proxy = rig.through_proxy(cluster).await;

        rig.insert("c", numbered(0..10)).await;
        let sync = rig.follow(&[mode]);
        rig.await_equal("c").await;
        for (n, action) in (0..).zip([Action::Cut, Action::LoseReply, Action::Hang]) {
            let (before, mut action) = (rig.checkpoint("c").await.position, Some(action));
            proxy.set(move |request| {
                action.take_if(|_| find(request, "atClusterTime").is_some()).unwrap_or(Action::Pass)
            });
            rig.delete("c", n).await;
            rig.await_equal("c").await;
            assert!(rig.checkpoint("c").await.position > before);
        }
        let log = sync.stop().await.ok().err;
        assert!(
            log.contains("lost MongoDB") && log.contains("gave no answer") && !log.contains("reconciling"),
            "{log}"
        );
    };
    tokio::join!(run(MODES[0]), run(MODES[1]));
}
