use std::collections::BTreeSet;
use std::time::Duration;

use docweir::bson::{Document, doc};
use docweir::sequence::{Layout, Mode};
use docweir_testkit::mongo::Cluster;
use docweir_testkit::proxy::Action;
use futures::future::join_all;

use crate::rig::{Rig, code};

#[tokio::test]
async fn first_uses_at_once_get_distinct_numbers_in_every_layout_and_scope() {
    let rig = Rig::new().await;
    let weirs = [rig.other().await, rig.other().await, rig.other().await];
    for layout in [Layout::Docweir, Layout::Classic, Layout::MongooseSequence, Layout::MongoidAutoinc, Layout::Doctrine]
    {
        let sequences = join_all(weirs.iter().map(|weir| weir.sequence("s").layout(layout).open())).await;
        for scope in [None, Some("eu"), Some("us")] {
            let series: Vec<_> = sequences.iter().map(|sequence| sequence.as_ref().unwrap().scope(scope)).collect();
            let numbers = join_all(series.iter().cycle().take(90).map(|series| series.next())).await;
            assert_eq!(
                numbers.into_iter().map(Result::unwrap).collect::<BTreeSet<_>>(),
                (1..=90).collect(),
                "{layout:?}"
            );
        }
    }
    assert!(rig.all("sequences").await.contains(&doc! {"_id": "s", "seq": 90}));
    assert!(rig.all("auto_increment_counters").await.contains(&doc! {"_id": "s_eu", "c": 90}));
    assert!(rig.all("doctrine_increment_ids").await.contains(&doc! {"_id": "s", "current_id": 90}));
}

#[tokio::test]
async fn a_counter_stays_above_rows_stops_at_its_max_and_notices_a_restore() {
    let rig = Rig::new().await;
    rig.collection("docweir_sequences").insert_one(doc! {"_id": "s", "seq": 3.0}).await.unwrap();
    rig.collection("rows").insert_many([doc! {"no": 40}, doc! {"no": "text"}, doc! {}]).await.unwrap();
    let sequence = rig.weir.sequence("s").seed_from("rows", "no").range(1..=50).open().await.unwrap();
    assert_eq!(sequence.take(2).await, Ok(41..=42));
    rig.collection("docweir_sequences").update_one(doc! {}, doc! {"$set": {"seq": 5}}).await.unwrap();
    assert_eq!([code(sequence.next().await), code(sequence.next().await)], ["rewound"; 2]);
    assert_eq!((sequence.advance(45).await, sequence.advance(7).await), (Ok(45), Ok(45)));
    let last = join_all([3, 3, 2, 1].map(|count| sequence.take(count))).await;
    assert_eq!(last, [Ok(46..=48), Err(docweir::Error::Exhausted), Ok(49..=50), Err(docweir::Error::Exhausted)]);
    assert_eq!([code(sequence.take(0).await), code(sequence.scope(doc! {"$ne": 1}).next().await)], ["invalid"; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn cached_numbers_rise_within_a_process_and_use_up_the_range() {
    let rig = Rig::new().await;
    let sequence = rig.weir.sequence("s").cached(64).range(1..=4010).open().await.unwrap();
    let take_all = |sequence: docweir::sequence::Sequence| async move {
        let mut numbers = Vec::new();
        while let Ok(number) = sequence.next().await {
            numbers.push(number);
        }
        assert!(numbers.is_sorted());
        numbers
    };
    let mut all: Vec<_> = join_all((0..8).map(|_| tokio::spawn(take_all(sequence.clone()))))
        .await
        .into_iter()
        .flat_map(Result::unwrap)
        .collect();
    all.sort_unstable();
    assert_eq!(all, (1..=4010).collect::<Vec<_>>());
    let scoped = sequence.scope(7);
    assert_eq!((scoped.next().await, scoped.advance(20).await, scoped.next().await), (Ok(1), Ok(64), Ok(21)));
}

#[tokio::test]
async fn gapless_numbers_skip_nothing_for_refused_repeated_or_racing_documents() {
    let rig = Rig::new().await;
    let open = |weir: &docweir::Weir| weir.gapless::<Document>("invoices", "no").scoped_by("year").open();
    assert!(open(&rig.weir).await.err().unwrap().to_string().contains(r#"createIndex({ "year": 1, "no": 1 }"#));
    rig.command(doc! {"create": "invoices", "validator": {"total": {"$gte": 0}}}).await;
    rig.unique_index("invoices", doc! {"year": 1, "no": 1}).await;
    let handles = [open(&rig.weir).await.unwrap(), open(&rig.other().await).await.unwrap()];
    let invoices: Vec<_> = (0..200).map(|n| doc! {"_id": n, "year": 2026 + n / 100, "total": n % 10 - 1}).collect();
    let first =
        join_all(invoices.iter().zip(handles.iter().cycle()).map(|(invoice, handle)| handle.insert(invoice))).await;
    assert_eq!(
        first.iter().filter(|outcome| outcome.as_ref().is_err_and(|error| error.code() == "rejected")).count(),
        20
    );
    let stored: BTreeSet<_> = rig
        .all("invoices")
        .await
        .iter()
        .map(|row| (row.get_i32("year").unwrap(), row.get_i64("no").unwrap()))
        .collect();
    assert_eq!(stored, [2026, 2027].into_iter().flat_map(|year| (1..=90).map(move |no| (year, no))).collect());

    let repeat = handles[0].insert(&invoices[5]).await.unwrap();
    assert_eq!((repeat.number, repeat.is_repeat), (first[5].as_ref().unwrap().number, true));
    assert_eq!(code(handles[0].insert(&doc! {"_id": 5, "year": 2026, "total": 99}).await), "exists");
    let keyed = doc! {"year": 2026, "total": 1};
    let twice = join_all([0, 0, 1].map(|at| handles[at].insert_once(&keyed, "key"))).await;
    assert!(twice.iter().all(|outcome| outcome.as_ref().unwrap().number == 91));
    assert_eq!(
        (handles[0].sequence().scope(2026).last().await, code(handles[0].sequence().next().await)),
        (Ok(Some(91)), "wrong_mode")
    );
    rig.command(
        doc! {"createIndexes": "invoices", "indexes": [{"key": {"at": 1}, "name": "ttl", "expireAfterSeconds": 9}]},
    )
    .await;
    assert!(open(&rig.weir).await.err().unwrap().to_string().contains("TTL"));
}

#[tokio::test]
async fn lost_replies_neither_burn_nor_repeat_a_number() {
    let rig = Rig::new().await;
    rig.unique_index("gapless", doc! {"seq": 1}).await;
    for (name, mode) in [("ordered", Mode::Ordered), ("gapless", Mode::Gapless)] {
        let sequence = rig.weir.sequence(name).mode(mode).open().await.unwrap();
        for expected in 1..=2 {
            rig.on_next(3, "txnNumber", Action::LoseReply);
            assert_eq!(
                sequence.insert(&doc! {"_id": expected}).await.map(|stored| (stored.number, stored.is_repeat)),
                Ok((expected, false))
            );
        }
        assert_eq!(sequence.insert(&doc! {"_id": 1_i64}).await.unwrap().number, 1);
        assert_eq!(rig.all(name).await.len(), 2);
    }
}

#[tokio::test]
async fn a_standalone_server_says_unknown_and_an_absent_one_unavailable() {
    let mut cluster = Cluster::standalone().await;
    let rig = Rig::on(&cluster, Duration::from_secs(2)).await;
    let sequence = rig.weir.sequence("s").open().await.unwrap();
    rig.on_next(1, "$inc", Action::LoseReply);
    assert_eq!(sequence.next().await, Ok(2));
    rig.on_next(1, "insert", Action::LoseReply);
    assert_eq!(code(sequence.insert(&doc! {}).await), "unknown");
    cluster.nodes[0].kill();
    assert_eq!(code(sequence.next().await), "unavailable");
}
