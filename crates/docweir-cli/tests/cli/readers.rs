//! Paimon's and Iceberg's readers return the collection's rows, with and without filters.

use bson::{DateTime, Document, doc};
use docweir_testkit::generate::decimal;
use docweir_testkit::readers::{ICEBERG, PAIMON, parse};
use docweir_testkit::workload::{START_MS, documents, object_id};

use crate::rig::Rig;

/// Small files, so that statistics decide what a filter reads.
const SMALL_FILES: &str = "--table-conf=target-file-size=100kb";

/// Asserts that each reader's filters find what MongoDB's do.
async fn assert_filters_agree(rig: &Rig, readers: &[&str]) {
    let (from, id) = (START_MS + 2_000_000, object_id(1234));
    let cases: [(&str, &str, String, Document); 8] = [
        ("created", ">=", format!(r#"{{"micros":{from}000}}"#), doc! {"$gte": DateTime::from_millis(from)}),
        ("created", "<", format!(r#"{{"micros":{from}000}}"#), doc! {"$lt": DateTime::from_millis(from)}),
        ("_id", "=", format!("\"{}\"", id.as_object_id().unwrap()), doc! {"$eq": &id}),
        ("number", "<=", r#"{"double":"40.5"}"#.into(), doc! {"$lte": 40.5}),
        ("revision", ">", r#"{"decimal":"1.25"}"#.into(), doc! {"$gt": 1.25}),
        ("status", "=", r#""paid""#.into(), doc! {"$eq": "paid"}),
        ("gift", "=", "true".into(), doc! {"$eq": true}),
        (
            "late",
            ">",
            r#""a long text that statistics cut short""#.into(),
            doc! {"$gt": "a long text that statistics cut short"},
        ),
    ];
    let arguments: Vec<_> =
        cases.iter().flat_map(|(column, op, cell, _)| ["--then", "--where", column, op, cell]).skip(1).collect();
    for reader in readers {
        let results = parse(&rig.outside(reader, "c", &arguments).await);
        assert_eq!(results.len(), cases.len());
        for ((column, _, _, filter), found) in cases.iter().zip(results) {
            let matching = rig.collection("c").distinct("_id", doc! {*column: filter}).await.unwrap();
            let mut expected: Vec<_> = matching.iter().map(|id| id.as_object_id().unwrap().to_hex()).collect();
            expected.sort();
            assert!(
                !expected.is_empty() && found.keys() == expected,
                "{reader} on {column}: {} of {}",
                found.rows.len(),
                expected.len()
            );
        }
    }
    rig.assert_equal("c", readers).await;
}

/// After churn and widened columns, with deletes pending and again after a compaction.
pub async fn readers_agree(mut rig: Rig, readers: &[&str]) {
    let mut orders = rig.orders("c", object_id, 4000).await;
    rig.variables.push(("TZ".into(), "Pacific/Kiritimati".into()));
    rig.sync(&[SMALL_FILES]).await;
    rig.variables.push(("TZ".into(), "America/Los_Angeles".into()));
    let late = "a long text that statistics cut short, and more";
    rig.update("c", object_id(1234), doc! {"$set": {"number": 0.5, "revision": decimal("1.50"), "late": late}}).await;
    for _ in 0..3 {
        orders.churn(200).await.unwrap();
        rig.sync(&[]).await;
    }
    assert!(rig.status("c").await["hidden_rows"].as_u64() > Some(200));
    assert_filters_agree(&rig, readers).await;
    rig.run(&["compact", &rig.lake]).await.ok();
    assert_eq!(rig.status("c").await["hidden_rows"], 0);
    assert_filters_agree(&rig, readers).await;
}

#[tokio::test]
async fn paimon_readers_return_the_collections_rows() {
    readers_agree(Rig::new().await, &PAIMON).await;
}

#[tokio::test]
async fn iceberg_readers_return_the_collections_rows() {
    readers_agree(Rig::new().await, &ICEBERG).await;
}

#[tokio::test]
async fn many_commits_leave_few_files_and_javas_stream_replays_them() {
    let rig = Rig::new().await;
    let mut orders = rig.orders("c", object_id, 1000).await;
    for _ in 0..40 {
        orders.churn(30).await.unwrap();
        rig.sync(&[]).await;
    }
    let files: serde_json::Value = serde_json::from_str(&rig.outside("iceberg-files", "c", &[]).await).unwrap();
    assert!(files["data"].as_u64() <= Some(11) && files["deletes"].as_u64() <= Some(8), "{files}");
    assert_eq!(rig.status("c").await["rows"], documents(&orders.collection).await.len());
    rig.assert_equal("c", &["java-stream", "java", "duckdb", "pyiceberg"]).await;
}
