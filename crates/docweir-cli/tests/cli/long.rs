//! The long suite: `scripts/test-long`.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use bson::doc;
use docweir_sync::Checkpoint;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::{Measured, Scratch, measure};
use docweir_testkit::readers::{Contents, ICEBERG, PAIMON};
use docweir_testkit::workload::{Orders, integer, object_id};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use crate::rig::{MODES, Rig, while_writing};

/// Short retention and small files keep expiry and compaction busy, so that kills land in them too.
const BUSY_UPKEEP: [&str; 2] = ["--table-conf=snapshot.time-retained=5s", "--table-conf=target-file-size=1mb"];

#[tokio::test]
#[ignore = "long suite"]
async fn spark_returns_the_collections_rows() {
    crate::readers::readers_agree(Rig::new().await.optimised(), &["spark"]).await;
}

#[tokio::test]
#[ignore = "long suite"]
async fn a_hundred_and_fifty_runs_leave_iceberg_at_most_thirty_files() {
    let rig = Rig::new().await.optimised();
    let mut orders = rig.orders("c", object_id, 50_000).await;
    for _ in 0..150 {
        orders.churn(300).await.unwrap();
        rig.sync(&[]).await;
    }
    let files: serde_json::Value = serde_json::from_str(&rig.outside("iceberg-files", "c", &[]).await).unwrap();
    println!("live files: {files}");
    assert!(files["data"].as_u64().unwrap() + files["deletes"].as_u64().unwrap() <= 30);
    rig.assert_equal("c", &["pyiceberg"]).await;
}

/// Kills the sync 200 times at random moments, calling `elect` after every twentieth, under constant writes.
async fn soak(rig: &Rig, flags: &[&str], life_ms_max: u64, mut orders: Orders, elect: impl AsyncFn()) {
    let (mut rng, mut commits) = (StdRng::seed_from_u64(5), 0);
    let flags = [flags, &BUSY_UPKEEP, &["--commit-interval=50ms"]].concat();
    let kills = async {
        for kill in 1..=200 {
            let sync = rig.follow(&flags);
            if kill % 20 == 10 {
                elect().await;
            }
            sleep(Duration::from_millis(rng.random_range(20..life_ms_max))).await;
            commits += sync.kill().await.err.matches("changed keys").count();
        }
    };
    // A write may fail in an election; the table has to equal whatever the collection ends up as.
    while_writing(async |_| _ = orders.churn(20).await, kills).await;
    println!("{commits} commits of changes between the kills");
    assert!(commits > 100);
    assert!(!rig.sync(&flags).await.contains("reconciling"));
    rig.assert_equal("c", &["pypaimon", "duckdb"]).await;
    rig.verify(&[]).await.ok();
}

async fn elect(rig: &Rig) {
    let step_down = async || {
        let command = doc! {"replSetStepDown": 3, "secondaryCatchUpPeriodSecs": 2};
        rig.client.database("admin").run_command(command).await.map_err(|error| error.to_string())
    };
    docweir_testkit::eventually("a step-down", step_down).await;
}

#[tokio::test]
#[ignore = "long suite"]
async fn soak_on_three_members_in_both_modes() {
    let cluster = Cluster::replica_set(3, &[]).await;
    for mode in MODES {
        let rig = Rig::on(&cluster).await.optimised();
        soak(&rig, &[mode], 700, rig.orders("c", integer, 30_000).await, async || elect(&rig).await).await;
    }
}

#[tokio::test]
#[ignore = "long suite"]
async fn soak_as_a_reader_of_one_database_on_a_tagged_secondary() {
    let keys = Scratch::default();
    let (_cluster, rig) = crate::access::secured(&keys, 3, &[]).await;
    let mut rig = rig.optimised();
    rig.uri += "&readPreference=secondary&readPreferenceTags=use:sync";
    soak(&rig, &[], 700, rig.orders("c", object_id, 30_000).await, async || elect(&rig).await).await;
}

#[tokio::test]
#[ignore = "long suite"]
async fn soak_on_two_shards_with_the_balancer_on() {
    let cluster = Cluster::sharded().await;
    let rig = Rig::on(&cluster).await.optimised();
    let config = rig.client.database("config");
    config.collection("settings").insert_one(doc! {"_id": "chunksize", "value": 1}).await.unwrap();
    // Everything starts on one shard, so the balancer has chunks to move throughout.
    let orders = rig.orders("c", integer, 60_000).await;
    rig.admin(doc! {"enableSharding": rig.db.name()}).await;
    rig.admin(doc! {"shardCollection": rig.full("c"), "key": {"_id": 1}}).await;
    let turn = Cell::new(0);
    let elect = async || {
        let shard = &cluster.nodes[1 + turn.replace(turn.get() + 1) % 2];
        shard.insist(doc! {"replSetStepDown": 1, "force": true}).await;
    };
    // A change takes a second to pass the router, so each sync lives longer here.
    soak(&rig, &[], 2400, orders, elect).await;
    let moves = config
        .collection::<bson::Document>("changelog")
        .count_documents(doc! {"what": "moveChunk.commit"})
        .await
        .unwrap();
    println!("{moves} chunk moves");
    assert!(moves > 0);
}

#[tokio::test]
#[ignore = "long suite"]
async fn no_hidden_row_stays_revived_when_java_compacts_and_expires_under_changes() {
    let rig = Rig::new().await.optimised();
    let mut orders = rig.orders("c", object_id, 20_000).await;
    let sync = rig.follow(&["--commit-interval=500ms"]);
    sync.await_log("copied").await;
    let mut landed = 0;
    for _ in 0..12 {
        if landed == 2 {
            break;
        }
        let folder = rig.folder("c");
        let java =
            tokio::task::spawn_blocking(move || docweir_testkit::readers::run("java-compact", &folder, &[], &[]));
        // Few enough commits that our own compaction does not take Java's files first, which makes Java give up.
        for pause_ms in [800, 800, 800, 1200, 1500, 2000] {
            orders.churn(100).await.unwrap();
            sleep(Duration::from_millis(pause_ms)).await;
        }
        landed += u32::from(java.await.is_ok());
        rig.outside("java-expire", "c", &[]).await;
    }
    assert_eq!(landed, 2);

    rig.await_equal("c").await;
    let log = sync.stop().await.ok().err + &rig.sync(&[]).await;
    println!(
        "{}",
        log.lines().filter(|line| line.contains("wrote") || line.contains("removing")).collect::<Vec<_>>().join("\n")
    );
    assert!(log.contains("another engine"));
    rig.assert_equal("c", &[PAIMON, ICEBERG].concat()).await;
}

/// The sum of the balances at each position that a table has committed as exact.
async fn exact_totals(rig: &Rig, name: &str) -> BTreeMap<docweir_sync::source::LogTime, i64> {
    let (table, mut totals) = (rig.table(name).await, BTreeMap::new());
    let mut view = Some(table.view());
    while let Some(now) = view {
        if let Some(checkpoint) = Checkpoint::of(now.state()).unwrap().filter(|checkpoint| checkpoint.exact) {
            let balances = Contents::of(&now).await.unwrap().column("balance");
            totals.insert(checkpoint.position.unwrap(), balances.iter().map(|each| each.as_i64().unwrap()).sum());
        }
        view = table.view_at(now.state().time_ms() - 1).await.unwrap();
    }
    totals
}

#[tokio::test]
#[ignore = "long suite"]
async fn money_moved_in_transactions_adds_up_at_every_exact_position() {
    for mode in MODES {
        let (rig, mut rng) = (Rig::new().await.optimised(), StdRng::seed_from_u64(3));
        for name in ["checking", "savings"] {
            rig.insert(name, (0..50).map(|n| doc! {"_id": n, "balance": 1000})).await;
        }
        let sync = rig.follow(&[mode, "--commit-interval=30ms"]);
        let mut session = rig.client.start_session().await.unwrap();
        for _ in 0..600 {
            let amount = rng.random_range(-100..100);
            session.start_transaction().await.unwrap();
            for (name, amount) in [("checking", -amount), ("savings", amount)] {
                let (account, change) = (doc! {"_id": rng.random_range(0..50)}, doc! {"$inc": {"balance": amount}});
                rig.collection(name).update_one(account, change).session(&mut session).await.unwrap();
            }
            if rng.random_ratio(1, 10) {
                session.abort_transaction().await
            } else {
                session.commit_transaction().await
            }
            .unwrap();
        }
        sync.stop().await.ok();
        let (checking, savings) = (exact_totals(&rig, "checking").await, exact_totals(&rig, "savings").await);
        let sums: Vec<_> =
            checking.iter().filter_map(|(position, total)| Some(total + savings.get(position)?)).collect();
        println!("{} shared exact positions", sums.len());
        assert!(sums.len() > 20 && sums.iter().all(|sum| *sum == 100_000), "{sums:?}");
    }
}

#[tokio::test]
#[ignore = "long suite"]
async fn an_update_of_ten_million_documents_is_followed_within_the_budget() {
    let cluster = Cluster::replica_set(1, &["--oplogSize", "8000", "--wiredTigerCacheSizeGB", "6"]).await;
    let rig = Rig::on(&cluster).await.optimised();
    rig.insert("seed", [doc! {}]).await;
    let count_up = [
        doc! {"$project": {"high": {"$range": [0, 10_000_000, 10_000]}}},
        doc! {"$unwind": "$high"},
        doc! {"$project": {"id": {"$range": ["$high", {"$add": ["$high", 10_000]}]}}},
        doc! {"$unwind": "$id"},
        doc! {"$project": {"_id": "$id"}},
        doc! {"$out": "c"},
    ];
    rig.collection("seed").aggregate(count_up).await.unwrap();

    rig.sync(&[]).await;
    rig.collection("c").update_many(doc! {}, doc! {"$inc": {"n": 1}}).await.unwrap();
    let mut sync = std::process::Command::new(&rig.binary);
    let Measured { log, peak_mib, .. } = measure(sync.args(["sync", &rig.uri, &rig.lake, "--once"]));
    println!("{} commits, peak {peak_mib} MiB", log.matches("changed keys").count());
    assert!(peak_mib <= 512 && !log.contains("reconciling"));
    assert!(rig.verify(&[]).await.ok().out.contains("equal, 10000000 documents\n"));
}

#[tokio::test]
#[ignore = "long suite"]
async fn a_full_disk_is_reported_and_the_sync_goes_on_once_it_has_room() {
    let rig = Rig::new().await.optimised();
    let mut orders = rig.orders("c", object_id, 20_000).await;
    orders.churn(100).await.unwrap();
    let script = r#"mkdir "$3"; mount -t tmpfs -o size=8m tmpfs "$3"; head -c 7M /dev/zero > "$3/filler"
        "$1" sync "$2" "$3" --once 2> "$3.log" &
        until [ "$(grep -c 'No space left' "$3.log")" -ge 3 ]; do kill -0 $!; sleep 0.1; done
        rm "$3/filler"; wait $!; "$1" verify "$2" "$3""#;
    let mut shell = std::process::Command::new("unshare");
    shell.args(["--map-root-user", "--mount", "sh", "-ec", script, "sh"]);
    let output = shell.arg(&rig.binary).args([&rig.uri, &rig.lake]).output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("equal"), "{output:?}");
}
