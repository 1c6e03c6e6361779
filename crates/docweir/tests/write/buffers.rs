use std::time::Duration;

use docweir::CancellationToken;
use docweir::bson::{DateTime, Document, doc};
use docweir::buffer::{Buffer, Op, Status};
use docweir_testkit::eventually;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::proxy::Action;
use futures::future::join_all;
use tokio_util::task::AbortOnDropHandle;

use crate::rig::{Rig, code};

/// Dropping the result is as a kill.
fn drain(buffer: &Buffer) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(buffer.drainer().run(CancellationToken::new())))
}

async fn await_status(buffer: &Buffer, check: impl Fn(&Status) -> bool) -> Status {
    eventually("the status", async || {
        Some(buffer.status().await.unwrap()).filter(&check).ok_or(format!("{:?}", buffer.status().await))
    })
    .await
}

async fn await_drained(buffer: &Buffer) -> Status {
    await_status(buffer, |status| status.partitions.iter().all(|partition| partition.done == partition.head)).await
}

fn insert(document: Document) -> Op {
    Op::insert(&document).unwrap()
}

fn count(id: i32) -> Op {
    Op::update(id, doc! {"$inc": {"n": 1}}).upsert()
}

#[tokio::test]
async fn writes_keep_their_order_and_only_the_bad_ones_become_dead_letters() {
    let rig = Rig::new().await;
    let buffer = rig.weir.buffer("c").open().await.unwrap();
    rig.command(doc! {"create": "c", "validator": {"bad": {"$exists": false}}}).await;
    let ops = [
        insert(doc! {"_id": 1, "n": 0}),
        insert(doc! {"_id": 1, "n": 0}),
        insert(doc! {"_id": 1, "n": 5}),
        insert(doc! {"_id": 2, "bad": 1}),
        insert(doc! {"_id": 3, "n": "text"}),
        count(1),
        count(3),
        Op::replace(3, doc! {"n": 10}),
        count(3),
        Op::delete(1),
        insert(doc! {"_id": 1, "n": 1}),
        Op::update(9, doc! {"$set": {"n": 1}}),
    ];
    let (receipt, _drainer) = (buffer.send(ops).await.unwrap(), drain(&buffer));
    buffer.drained(&receipt).await.unwrap();
    assert_eq!(rig.all("c").await, [doc! {"_id": 3, "n": 11}, doc! {"_id": 1, "n": 1}]);
    let page = buffer.dead_letters(None, 2).await.unwrap();
    let rest = buffer.dead_letters(page.next.as_deref(), 2).await.unwrap();
    let letters: Vec<_> =
        page.items.iter().chain(&rest.items).map(|letter| (letter.id.as_str(), letter.code)).collect();
    assert_eq!((letters, rest.next), (vec![("0:2", 11000), ("0:3", 121), ("0:6", 14)], None));

    assert_eq!((buffer.drop_dead(Some(&["0:2".into()])).await, buffer.retry_dead(None).await), (Ok(1), Ok(2)));
    assert_eq!(await_drained(&buffer).await.dead, Some(1));
    assert_eq!(rig.all("c").await[0], doc! {"_id": 3, "n": 12});
    for op in [Op::update(1, doc! {"n": 1}), Op::replace(1, doc! {"$set": {}}), Op::delete(doc! {"$ne": 1})] {
        assert_eq!(code(buffer.send([count(1), op]).await), "invalid");
    }
}

#[tokio::test]
async fn what_an_index_or_an_array_cannot_take_becomes_a_dead_letter() {
    let rig = Rig::new().await;
    let buffer = rig.weir.buffer("c").open().await.unwrap();
    rig.command(doc! {"createIndexes": "c", "indexes": [{"key": {"tenant": 1, "body": "text"}, "name": "text"}]}).await;
    let ops = [
        insert(doc! {"_id": 1, "tenant": [], "body": "x"}),
        insert(doc! {"_id": 2, "hits": []}),
        Op::update(2, doc! {"$inc": {"hits.20270102": 1}}),
    ];
    let (receipt, _drainer) = (buffer.send(ops).await.unwrap(), drain(&buffer));
    buffer.drained(&receipt).await.unwrap();
    let letters = buffer.dead_letters(None, 9).await.unwrap().items;
    assert_eq!(letters.iter().map(|letter| letter.code).collect::<Vec<_>>(), [201, 34]);
}

#[tokio::test]
async fn a_repeated_key_gets_its_first_answer_and_a_full_buffer_drops_nothing() {
    let rig = Rig::new().await;
    let buffer = rig.weir.buffer("c").max_backlog(200).open().await.unwrap();
    let other = rig.other().await.buffer("c").open().await.unwrap();
    let send = |buffer: &'_ Buffer, n| {
        let buffer = buffer.clone();
        async move { buffer.send([insert(doc! {"n": n})]).idempotency_key("key").await }
    };
    rig.on_next(2, "txnNumber", Action::LoseReply);
    let answers = join_all([send(&buffer, 1), send(&buffer, 1), send(&other, 1)]).await;
    assert!(answers.iter().all(|answer| answer.as_ref().unwrap().offset == 0));
    assert_eq!(code(send(&other, 2).await), "key_reused");
    buffer.insert(&doc! {"text": "x".repeat(200)}).await.unwrap();
    assert_eq!((code(buffer.insert(&doc! {}).await), &send(&buffer, 1).await), ("full", &answers[0]));
    let _drainer = drain(&other);
    assert_eq!(await_drained(&buffer).await.backlog_bytes, 0);
    buffer.drained(&buffer.insert(&doc! {}).await.unwrap()).await.unwrap();
    assert_eq!(rig.all("c").await.len(), 3);
}

#[tokio::test]
async fn lost_commit_replies_and_a_frozen_drainer_apply_nothing_twice() {
    let rig = Rig::new().await;
    let buffer = rig.weir.buffer("c").open().await.unwrap();
    let _frozen = drain(&buffer);
    rig.on_next(3, "commitTransaction", Action::LoseReply);
    buffer.drained(&buffer.send([count(1)]).await.unwrap()).await.unwrap();
    // Its commit arrives after its lease has ended and its successor has done the same work.
    let (told, mut committing) = tokio::sync::mpsc::unbounded_channel();
    let mut is_frozen = false;
    rig.proxy.set(move |piece| {
        is_frozen |= docweir_testkit::proxy::find(piece, "commitTransaction").is_some() && told.send(()).is_ok();
        if is_frozen { Action::Delay(13_000) } else { Action::Pass }
    });
    let other = rig.other().await.buffer("c").open().await.unwrap();
    let receipt = other.send([count(1)]).await.unwrap();
    committing.recv().await;
    let _successor = drain(&other);
    other.drained(&receipt).await.unwrap();
    rig.proxy.set(|_| Action::Pass);
    tokio::time::sleep(Duration::from_secs(4)).await;
    other.drained(&other.send([count(1)]).await.unwrap()).await.unwrap();
    assert_eq!(rig.all("c").await, [doc! {"_id": 1, "n": 3}]);
}

#[tokio::test]
async fn drainers_share_partitions_and_a_pause_stops_them_all() {
    let rig = Rig::new().await;
    let open = async |weir: docweir::Weir| weir.buffer("c").partitions(4).open().await.unwrap();
    let buffers = [open(rig.weir.clone()).await, open(rig.other().await).await];
    assert_eq!(
        (code(buffers[0].send([count(1)]).await), rig.weir.buffer("c").open().await.err().unwrap().code()),
        ("invalid", "invalid")
    );
    let _drainers = buffers.each_ref().map(drain);
    let round = async |n: i32| {
        let set = |id: i32| {
            buffers[0].send([count(id), Op::update(id, doc! {"$push": {"seen": n}})]).key(id.to_string()).into_future()
        };
        assert!(join_all((0..20).map(set)).await.iter().all(Result::is_ok));
    };
    for n in 0..25 {
        round(n).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert!(buffers[1].pause().await.unwrap().fenced);
    let at_pause = rig.all("c").await;
    round(25).await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert!(rig.all("c").await == at_pause && buffers[0].status().await.unwrap().lag_seconds >= 1.0);
    buffers[1].resume(false).await.unwrap();
    await_drained(&buffers[0]).await;
    let stored = rig.all("c").await;
    assert!(
        stored.len() == 20
            && stored
                .iter()
                .all(|row| *row == doc! {"_id": row.get("_id"), "n": 26, "seen": (0..26).collect::<Vec<_>>()})
    );
}

#[tokio::test]
async fn a_producer_that_refills_a_trimmed_slot_is_not_acknowledged() {
    let rig = Rig::new().await;
    let stalled = rig.weir.buffer("c").open().await.unwrap();
    let buffer = rig.other().await.buffer("c").retain(Duration::ZERO).open().await.unwrap();
    let _drainer = drain(&buffer);
    // It has read the head, and its insert arrives after that slot was filled, drained and trimmed.
    let (told, mut inserting) = tokio::sync::mpsc::unbounded_channel();
    rig.proxy.set(move |piece| match docweir_testkit::proxy::find(piece, "txnNumber") {
        Some(_) if told.send(()).is_ok() => Action::Delay(7000),
        _ => Action::Pass,
    });
    let send = async || stalled.send([count(1)]).idempotency_key("key").await;
    let overtake = async {
        inserting.recv().await;
        drop(inserting);
        for _ in 0..2 {
            buffer.send([count(2)]).await.unwrap();
        }
        await_status(&buffer, |status| status.partitions[0].floor == 1).await;
    };
    assert_eq!(code(tokio::join!(send(), overtake).0), "unknown");
    buffer.drained(&send().await.unwrap()).await.unwrap();
    assert_eq!(rig.all("c").await, [doc! {"_id": 2, "n": 2}, doc! {"_id": 1, "n": 1}]);
    assert_eq!(code(buffer.replay(0, 0..2, &buffer).await), "trimmed");
}

#[tokio::test]
async fn a_restored_target_is_refilled_and_a_gap_halts_until_it_is_accepted() {
    let rig = Rig::new().await;
    let (buffer, copy) = (rig.weir.buffer("c").open().await.unwrap(), rig.weir.buffer("copy").open().await.unwrap());
    let _drainers = [drain(&buffer), drain(&copy)];
    buffer.drained(&buffer.send([count(1), count(2), count(3)]).await.unwrap()).await.unwrap();
    assert_eq!(buffer.replay(0, 1..2, &copy).await, Ok(1));
    await_drained(&copy).await;
    assert_eq!(rig.all("copy").await, [doc! {"_id": 2, "n": 1}]);

    let restore = async |pos: i64| {
        rig.collection("docweir_leases").update_one(doc! {"pos": 3}, doc! {"$set": {"pos": pos}}).await.unwrap()
    };
    rig.collection("c").delete_many(doc! {"_id": {"$gt": 1}}).await.unwrap();
    restore(1).await;
    eventually("the refill", async || (rig.all("c").await.len() == 3).then_some(()).ok_or(String::new())).await;
    restore(50).await;
    await_status(&buffer, |status| status.partitions[0].halted.as_deref() == Some("gap")).await;
    buffer.resume(true).await.unwrap();
    buffer.drained(&buffer.send([count(1)]).await.unwrap()).await.unwrap();
    assert_eq!(rig.all("c").await.iter().map(|row| row.get_i32("n").unwrap()).collect::<Vec<_>>(), [2, 1, 1]);
}

#[tokio::test]
async fn a_restored_buffer_halts_and_then_applies_all_that_came_since() {
    let rig = Rig::new().await;
    let buffer = rig.weir.buffer("c").open().await.unwrap();
    let _drainer = drain(&buffer);
    for id in 1..=3 {
        buffer.drained(&buffer.send([count(id)]).await.unwrap()).await.unwrap();
    }
    rig.collection("docweir_log_c").delete_many(doc! {"_id": {"$gte": 1}}).await.unwrap();
    // They fill the offsets below the cursor again, and pass it.
    for id in 4..=6 {
        buffer.send([count(id)]).await.unwrap();
    }
    await_status(&buffer, |status| status.partitions[0].halted.as_deref() == Some("gap")).await;
    buffer.resume(true).await.unwrap();
    await_drained(&buffer).await;
    assert_eq!(rig.all("c").await, (1..=6).map(|id| doc! {"_id": id, "n": 1}).collect::<Vec<_>>());

    // As a fenced drainer that speaks late leaves it.
    rig.collection("docweir_buffers").update_one(doc! {}, doc! {"$set": {"parts.0.done": 1_i64}}).await.unwrap();
    await_drained(&buffer).await;
}

#[tokio::test]
async fn targets_without_transactions_take_inserts_and_say_so() {
    let (standalone, rig) = (Cluster::standalone().await, Rig::new().await);
    rig.command(doc! {"create": "series", "timeseries": {"timeField": "at"}}).await;
    rig.command(doc! {"create": "capped", "capped": true, "size": 100_000}).await;
    let alone = Rig::on(&standalone, Duration::from_secs(30)).await;
    for (rig, name, guarantee, rows) in
        [(&rig, "series", "at least once", 3), (&rig, "capped", "exactly once", 2), (&alone, "new", "exactly once", 2)]
    {
        let buffer = rig.weir.buffer(name).open().await.unwrap();
        let at = |id: i32| insert(doc! {"_id": id, "at": DateTime::from_millis(0)});
        buffer.send([at(1), at(1), count(1), at(2)]).await.unwrap();
        let _drainer = drain(&buffer);
        let status = await_drained(&buffer).await;
        assert_eq!(
            (status.mode, status.guarantee, status.dead, rig.all(name).await.len()),
            (Some("plain"), Some(guarantee), Some(1), rows)
        );
        assert_eq!(
            (code(buffer.send([count(1)]).await), buffer.insert(&doc! {"at": "text"}).await.is_err()),
            ("invalid", name == "series")
        );
    }
}

#[tokio::test]
async fn a_classic_buffer_is_imported_once_at_the_targets_rate() {
    let rig = Rig::new().await;
    rig.command(doc! {"create": "old", "capped": true, "size": 1_000_000}).await;
    rig.collection("old").insert_many((0..1500).map(|id| doc! {"_id": id, "p": id < 300})).await.unwrap();
    let buffer = rig.weir.buffer("c").max_rate(600).open().await.unwrap();
    assert_eq!((buffer.import("old").await.unwrap().count, buffer.import("old").await.unwrap().count), (1200, 0));
    let (started, _drainer) = (std::time::Instant::now(), drain(&buffer));
    await_drained(&buffer).await;
    assert!(started.elapsed() >= Duration::from_millis(1800), "it ran above its rate");
    assert_eq!(rig.all("c").await, (300..1500).map(|id| doc! {"_id": id}).collect::<Vec<_>>());
}
