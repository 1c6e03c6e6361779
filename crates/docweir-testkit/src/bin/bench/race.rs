//! The first copy and the catch-up of the usual orders, beside the yardsticks and the peers.

use docweir_testkit::workload::{object_id, order};

use crate::bed::{Bed, Cost, table_totals};
use crate::java_action;
use crate::olake::OLake;

const LAKES: [&str; 3] = ["first", "second", "third"];

pub async fn run(documents: u64, changes: u64) {
    let mut bed = Bed::new("4", object_id, order).await;
    let olake = std::env::var("OLAKE").ok().map(OLake);
    bed.orders.insert(documents).await.unwrap();
    bed.settle().await;
    let sync = |bed: &Bed, lake, more| bed.docweir(&format!("sync URI {} db.t --once {more}", bed.folder(lake)));

    Cost::heading(&format!("Copy of {documents} orders; the ratio is to docweir's time"));
    let (dumps, copies): (Vec<_>, Vec<_>) = LAKES.map(|lake| (bed.dump(), sync(&bed, lake, ""))).into_iter().unzip();
    let ours = Cost::fastest(copies);
    let report = |cost: Cost, what| cost.report(what, cost.seconds / ours.seconds);
    report(Cost::fastest(dumps), "`mongodump`");
    report(ours, "docweir");
    if let Some(olake) = &olake {
        olake.prepare(&bed).await;
        report(olake.sync(&bed), "OLake");
    }
    report(java_action::copy(&bed), "Java action");

    let before = bed.settle().await;
    let since = java_action::next_second().await;
    // Deletes go first, because both peers stop at an update whose document is gone by the time of its lookup.
    bed.orders.delete(changes / 10).await.unwrap();
    bed.orders.update(changes * 7 / 10).await.unwrap();
    bed.orders.insert(changes / 5 - 1).await.unwrap();
    // OLake ends a run at the first event that has the log's last time, and inserts of one batch share theirs.
    bed.orders.insert(1).await.unwrap();
    bed.settle().await;
    let totals = bed.totals().await;

    Cost::heading(&format!("Catch-up on {changes} changes; the ratio is to docweir's time"));
    let ours = Cost::fastest([sync(&bed, LAKES[0], ""), sync(&bed, LAKES[1], "")]);
    let report = |cost: Cost, what| cost.report(what, cost.seconds / ours.seconds);
    report(ours, "docweir");
    report(sync(&bed, LAKES[2], "--changes stream"), "docweir, `--changes stream`");
    report(bed.bare_stream(before).await, "Bare stream");
    if let Some(olake) = &olake {
        report(olake.sync(&bed), "OLake");
        assert_eq!(OLake::totals(&bed), totals);
    }
    let last = object_id(documents + changes / 5 - 1).as_object_id().unwrap();
    report(java_action::catch_up(&bed, since, &last.to_hex()).await, "Java action");
    assert_eq!(table_totals(&bed.folder(java_action::LAKE)).await, totals);
    for lake in LAKES {
        bed.docweir(&format!("verify URI {} db.t", bed.folder(lake)));
    }
}
