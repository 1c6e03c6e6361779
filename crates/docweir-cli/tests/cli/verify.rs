//! `verify` compares contents, and `--repair` writes only what differs.

use std::sync::Arc;

use bson::{Document, doc};
use docweir_paimon::Terms;
use docweir_sync::columns::{Converter, Row};
use docweir_testkit::workload::integer;

use crate::rig::{Rig, while_writing};

/// Puts rows in the table behind the sync's back, as a fault of ours would.
pub async fn corrupt(rig: &Rig, name: &str, rows: &[(&str, Option<Document>)]) {
    let table = Arc::new(rig.table(name).await);
    let encoded: Vec<_> =
        rows.iter().map(|(key, document)| (*key, document.as_ref().map(|d| d.to_vec().unwrap()))).collect();
    let rows: Vec<_> = encoded.iter().map(|(key, document)| Row { key, document: document.as_deref() }).collect();
    let (draft, view) = (table.draft(), table.view());
    let mut writer = draft.writer();
    writer.write(Converter::writing(table.clone()).convert(&mut &rows[..]).await.unwrap().rows).await.unwrap();
    let (files, checkpoint) = (writer.finish().await.unwrap(), view.state().checkpoint());
    table
        .append(&draft, files, Terms { claim: None, expected: checkpoint, checkpoint: checkpoint.unwrap() })
        .await
        .unwrap();
}

#[tokio::test]
async fn verify_names_keys_and_fields_and_a_repair_writes_only_those_rows() {
    let rig = Rig::new().await;
    let document = |n: i32, city: &str| doc! {"_id": n, "n": n, "address": {"city": city}};
    rig.insert("c", (0..3000).map(|n| document(n, "Oslo"))).await;
    assert!(rig.verify(&[]).await.out.contains("could not tell: it has no table yet"));
    rig.sync(&[]).await;
    assert_eq!(rig.verify(&[]).await.ok().out, format!("{}: equal, 3000 documents\n", rig.full("c")));

    corrupt(&rig, "c", &[("1500", Some(document(1500, "Osl0"))), ("7", None), ("x", Some(doc! {}))]).await;
    rig.update("c", 9, doc! {"$set": {"new": 1}}).await;
    let snapshots = rig.list("c", "snapshot").len() + rig.list("c", "schema").len();
    let report = rig.verify(&[]).await;
    let expected = "3 differences in 3000 documents; 1 key changed since the table's position
  1500: differs in [\"address\"]
  7: missing from the table
  x: in the table, but not in MongoDB
";
    assert_eq!((report.code, report.out), (1, format!("{}: {expected}", rig.full("c"))));
    assert_eq!(rig.list("c", "snapshot").len() + rig.list("c", "schema").len(), snapshots, "verify writes nothing");

    assert!(rig.verify(&["--repair"]).await.ok().out.contains("repaired by writing 3 rows"));
    rig.sync(&[]).await;
    assert!(rig.checkpoint("c").await.exact);
    rig.assert_equal("c", &["pypaimon", "duckdb"]).await;
}

#[tokio::test]
async fn verify_and_repair_are_right_beside_a_running_sync_and_live_writes() {
    let rig = Rig::new().await;
    let mut orders = rig.orders("c", integer, 2000).await;
    rig.insert("c", (5000..5050).map(|n| doc! {"_id": -n, "untouched": true})).await;
    rig.sync(&[]).await;
    let lost: Vec<_> = (5000..5050).map(|n| format!("-{n}")).collect();
    corrupt(&rig, "c", &lost.iter().map(|key| (key.as_str(), None)).collect::<Vec<_>>()).await;
    let sync = rig.follow(&["--commit-interval=300ms"]);
    let checks = async {
        assert!(rig.verify(&[]).await.out.contains("50 differences"));
        rig.verify(&["--repair"]).await.ok();
        rig.verify(&["--changes=stream"]).await.ok();
    };
    while_writing(async |_| orders.churn(30).await.unwrap(), checks).await;
    rig.await_equal("c").await;
    sync.stop().await.ok();
    rig.assert_equal("c", &["java"]).await;
}
