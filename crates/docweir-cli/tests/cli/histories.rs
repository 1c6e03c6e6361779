//! What callers of the write path are told through failures, against what is stored. Part of the long suite.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use bson::{Document, doc};
use docweir_testkit::eventually;
use docweir_testkit::http::Http;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::workload::documents;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::chaos::Mishap::{DoubtfulCommits, Election, Freeze, Kill, LostReplies, Outage};
use crate::chaos::{Fleet, SERVERS, insist, is_final, strike};
use crate::rig::Rig;

const CALLERS: usize = SERVERS * 64;
const POSTS: usize = 64;
const SMALL: [&str; 2] = ["--wiredTigerCacheSizeGB", "0.5"];

/// One caller's.
#[derive(Default)]
struct History {
    /// With when it was asked for and when it came.
    ordered: Vec<(i64, Instant, Instant)>,
    cached: Vec<i64>,
    invoices: Vec<(i64, String)>,
    likes: i64,
    likes_in_doubt: i64,
}

impl History {
    async fn call(&mut self, clients: &[Http], caller: usize, round: usize) {
        let (http, key, asked) = (&clients[caller % SERVERS], format!("{caller}-{round}"), Instant::now());
        let take = async |name: &str| {
            let answer = http.send(&format!("POST /v1/sequences/{name}/next"), &[], "").await;
            is_final(&answer).then(|| answer.expect(200)["first"].as_i64().unwrap())
        };
        match (caller / SERVERS + round) % 4 {
            0 => self.ordered.extend(take("ordered").await.map(|number| (number, asked, Instant::now()))),
            1 => self.cached.extend(take("cached").await),
            2 => {
                let (headers, body) = ([("idempotency-key", key.as_str())], json!({"key": key}).to_string());
                let answer = insist(clients, caller, "POST /v1/sequences/invoices/documents", &headers, &body).await;
                self.invoices.push((answer.body["number"].as_i64().unwrap_or_else(|| panic!("{answer:?}")), key));
            }
            _ => {
                let (path, own) = (format!("/v1/docs/posts/{}", caller / 2 % POSTS), format!("by{caller}"));
                let read = insist(clients, caller, &format!("GET {path}"), &[], "").await;
                let raised = |field: &str| read.body[field].as_i64().unwrap_or(0) + 1;
                let (request, patch) =
                    (format!("PATCH {path}"), json!({"likes": raised("likes"), &own: raised(&own)}).to_string());
                let headers = [("if-match", read.header("etag")), ("idempotency-key", &key)];
                // Some callers send a key, and always learn the outcome.
                let answer = match caller % 3 {
                    0 => insist(clients, caller, &request, &headers, &patch).await,
                    _ => http.send(&request, &headers[..1], patch).await,
                };
                match answer.status {
                    200 => self.likes += 1,
                    412 | 503 => {}
                    0 | 504 => self.likes_in_doubt += 1,
                    _ => panic!("{answer:?}"),
                }
            }
        }
    }
}

fn whole(document: &Document, field: &str) -> i64 {
    document.get_i64(field).or(document.get_i32(field).map(i64::from)).unwrap_or(0)
}

async fn check_histories(rig: &Rig, histories: &[History]) {
    let mut ordered: Vec<_> = histories.iter().flat_map(|history| &history.ordered).collect();
    ordered.sort();
    let mut latest_asked = ordered[0].1;
    for pair in ordered.windows(2) {
        latest_asked = latest_asked.max(pair[0].1);
        assert!(
            pair[0].0 < pair[1].0 && pair[1].2 > latest_asked,
            "{} came twice, or before a lower one was asked for",
            pair[1].0
        );
    }
    let cached: Vec<_> = histories.iter().flat_map(|history| &history.cached).collect();
    assert_eq!(cached.iter().collect::<HashSet<_>>().len(), cached.len());

    let mut told: Vec<_> = histories.iter().flat_map(|history| history.invoices.clone()).collect();
    told.sort();
    let row = |row: &Document| (whole(row, "no"), row.get_str("key").unwrap().to_owned());
    let stored: BTreeMap<_, _> = documents(&rig.collection("invoices")).await.iter().map(row).collect();
    assert!(stored.keys().copied().eq(1..=told.len() as i64) && stored.into_iter().eq(told.iter().cloned()));

    let posts = documents(&rig.collection("posts")).await;
    let likes_by = |caller: usize| posts.iter().map(|post| whole(post, &format!("by{caller}"))).sum::<i64>();
    for (caller, history) in histories.iter().enumerate() {
        assert!((history.likes..=history.likes + history.likes_in_doubt).contains(&likes_by(caller)), "{caller}");
    }
    let likes: i64 = posts.iter().map(|post| whole(post, "likes")).sum();
    assert!(posts.iter().all(|post| whole(post, "likes") == whole(post, "_lock_version")));
    assert_eq!(likes, (0..CALLERS).map(likes_by).sum::<i64>());
    let in_doubt: i64 = histories.iter().map(|history| history.likes_in_doubt).sum();
    println!(
        "{} ordered, {} cached, {} gapless, {likes} updates ({in_doubt} in doubt)",
        ordered.len(),
        cached.len(),
        told.len()
    );
    assert!(likes > 500);
}

async fn numbers_and_updates(mut cluster: Cluster, shard: impl AsyncFn(&Rig)) {
    let rig = Rig::on(&cluster).await.optimised();
    shard(&rig).await;
    rig.unique_index("invoices", "no").await;
    rig.insert("posts", (0..POSTS).map(|id| doc! {"_id": id.to_string(), "likes": 0, "_lock_version": 0})).await;
    let sections = "[sequences.ordered]\n[sequences.cached]\nmode = 'cached'\nblock = 10
        [sequences.invoices]\nmode = 'gapless'\nfield = 'no'\n[documents.posts]\nid_type = 'string'";
    let ((mut fleet, clients), is_over) = (Fleet::start(&rig, sections).await, Cell::new(false));
    let liked = Cell::new(0);
    let mishaps = async {
        let all = [LostReplies, Election, DoubtfulCommits, Kill, LostReplies, Freeze, Election, Kill];
        for (turn, mishap) in all.into_iter().enumerate() {
            strike(&mut cluster, mishap).await;
            let goal = liked.get() + 100;
            eventually("updates after a mishap", async || {
                (liked.get() >= goal).then_some(()).ok_or(format!("{mishap:?}"))
            })
            .await;
            fleet.kill(turn % SERVERS).await;
            fleet.freeze((turn + 1) % SERVERS, 1).await;
        }
        is_over.set(true);
    };
    let caller = async |caller| {
        let mut history = History::default();
        for round in (0..).take_while(|_| !is_over.get()) {
            let before = history.likes;
            history.call(&clients, caller, round).await;
            liked.set(liked.get() + history.likes - before);
            sleep(Duration::from_millis(20)).await;
        }
        history
    };
    let (histories, ()) = tokio::join!(join_all((0..CALLERS).map(caller)), mishaps);
    check_histories(&rig, &histories).await;
}

async fn shard_by_id(rig: &Rig, collection: &str) {
    rig.admin(doc! {"enableSharding": rig.db.name(), "primaryShard": "shard0"}).await;
    rig.admin(doc! {"shardCollection": rig.full(collection), "key": {"_id": "hashed"}}).await;
}

#[tokio::test]
#[ignore = "long suite"]
async fn numbers_and_updates_hold_on_a_replica_set() {
    numbers_and_updates(Cluster::replica_set(3, &SMALL).await, async |_| {}).await;
}

#[tokio::test]
#[ignore = "long suite"]
async fn numbers_and_updates_hold_through_a_router() {
    numbers_and_updates(Cluster::sharded().await, async |rig| shard_by_id(rig, "posts").await).await;
}

const PRODUCERS: usize = 8;
const REQUESTS: usize = 125;
const INCREMENTS: usize = 19;
const INSERTS: usize = 980;

/// 1,000 messages. The inserts have no `_id`, and the array shows each request's place in the order.
fn request(producer: usize, number: usize) -> String {
    let update = |update| json!({"op": "update", "id": format!("p{producer}"), "update": update, "upsert": true});
    let inserts =
        (0..INSERTS).map(|n| json!({"op": "insert", "doc": {"serial": (producer * REQUESTS + number) * INSERTS + n}}));
    let updates = vec![update(json!({"$inc": {"hits": 1}})); INCREMENTS]
        .into_iter()
        .chain([update(json!({"$push": {"order": number}}))]);
    Value::from_iter(inserts.chain(updates)).to_string()
}

async fn a_million_messages(mut main: Cluster, shard: impl AsyncFn(&Rig)) {
    let (mut side, rig) = (Cluster::replica_set(3, &SMALL).await, Rig::on(&main).await.optimised());
    shard(&rig).await;
    let sections = format!("[buffers.b]\nuri = {:?}\ntarget = 'c'\npartitions = 4", side.uri_as("", "side"));
    let ((mut fleet, clients), allowed) = (Fleet::start(&rig, &sections).await, Cell::new(0));
    let mishaps = async {
        let all = [
            (DoubtfulCommits, LostReplies),
            (Election, Kill),
            (Kill, Election),
            (Freeze, DoubtfulCommits),
            (Outage, Freeze),
        ];
        for (turn, (on_main, on_side)) in all.into_iter().enumerate() {
            // Each mishap meets messages on their way.
            let release = async |count| {
                allowed.set(allowed.get() + count);
                sleep(Duration::from_millis(300)).await;
            };
            release(9).await;
            strike(&mut main, on_main).await;
            release(8).await;
            strike(&mut side, on_side).await;
            insist(&clients, 0, "GET /v1/buffers/b", &[], "").await.expect(200);
            release(8).await;
            // A freeze outlasts the leases.
            if turn % 2 == 0 {
                fleet.kill(turn % SERVERS).await
            } else {
                fleet.freeze(turn % SERVERS, 13).await
            }
            sleep(Duration::from_secs(5)).await;
        }
    };
    let produce = async |producer| {
        for number in 0..REQUESTS {
            while number >= allowed.get() {
                sleep(Duration::from_millis(20)).await;
            }
            let (path, key) = (format!("POST /v1/buffers/b/ops?key={producer}"), format!("{producer}-{number}"));
            insist(&clients, producer + number, &path, &[("idempotency-key", &key)], &request(producer, number))
                .await
                .expect(202);
        }
    };
    tokio::join!(join_all((0..PRODUCERS).map(produce)), mishaps);
    let (mut status, mut moved_at) = (Value::Null, Instant::now());
    while status["backlog_bytes"] != 0 {
        sleep(Duration::from_millis(500)).await;
        let now = insist(&clients, 0, "GET /v1/buffers/b", &[], "").await.expect(200);
        moved_at = if now["backlog_bytes"] == status["backlog_bytes"] { moved_at } else { Instant::now() };
        assert!(moved_at.elapsed() < Duration::from_secs(180), "the drain has stalled: {now}");
        status = now;
    }
    let heads: i64 = status["partitions"].as_array().unwrap().iter().map(|part| part["head"].as_i64().unwrap()).sum();
    assert_eq!((heads, &status["dead"]), (1_000_000, &json!(0)));

    let (counters, inserted): (Vec<_>, Vec<_>) =
        documents(&rig.collection("c")).await.into_iter().partition(|row| row.contains_key("hits"));
    let mut serials: Vec<_> = inserted.iter().map(|row| whole(row, "serial")).collect();
    serials.sort();
    assert!(serials.into_iter().eq(0..(PRODUCERS * REQUESTS * INSERTS) as i64) && counters.len() == PRODUCERS);
    for counter in counters {
        assert_eq!(whole(&counter, "hits") as usize, REQUESTS * INCREMENTS);
        assert_eq!(
            counter.get_array("order").unwrap(),
            &(0..REQUESTS as i32).map(bson::Bson::from).collect::<Vec<_>>()
        );
    }
}

#[tokio::test]
#[ignore = "long suite"]
async fn a_million_messages_are_applied_once_and_in_order() {
    a_million_messages(Cluster::replica_set(3, &SMALL).await, async |_| {}).await;
}

#[tokio::test]
#[ignore = "long suite"]
async fn a_million_messages_reach_a_sharded_target_once_and_in_order() {
    a_million_messages(Cluster::sharded().await, async |rig| shard_by_id(rig, "c").await).await;
}
