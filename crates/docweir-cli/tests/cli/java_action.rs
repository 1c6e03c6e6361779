//! Beside Paimon's real Flink action. Part of the long suite.

use std::collections::BTreeMap;
use std::process::Stdio;

use bson::oid::ObjectId;
use bson::{Bson, Document, doc};
use docweir_testkit::readers::{self, Contents};
use docweir_testkit::{eventually, generate};
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::process::{Child, Command};

use crate::actions::TABLE;
use crate::rig::{Rig, numbered};

type Cells = BTreeMap<(String, String), Bson>;

fn cells(contents: &Contents) -> Cells {
    let column = |(name, _): &(String, _)| {
        contents.keys().into_iter().map(|key| (key, name.clone())).zip(contents.column(name)).collect::<Vec<_>>()
    };
    contents.columns.iter().flat_map(column).collect()
}

impl Rig {
    pub fn java_action(&self, more: &str) -> Child {
        let mut command = Command::new(readers::script("java-action"));
        command
            .args(self.action_words("mongodb_sync_table", more))
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    }

    /// Waits until the Java action has written a row with this key.
    pub async fn await_java(&self, java: &mut Child, table: &str, key: &str) {
        let check = async || {
            assert!(java.try_wait().unwrap().is_none(), "the Java action has stopped");
            let contents =
                Contents::of(&self.try_table(table).await?.view()).await.map_err(|error| error.to_string())?;
            contents
                .keys()
                .iter()
                .any(|found| found == key)
                .then_some(())
                .ok_or(format!("{} rows", contents.rows.len()))
        };
        eventually("the Java action", check).await;
    }
}

/// Java stops at a double that is not finite, and JDK 17 prints some large ones with more digits than they need.
fn suits_java(value: &Bson) -> bool {
    match value {
        Bson::Double(number) => number.abs() < 1e15,
        Bson::Array(items) => items.iter().all(suits_java),
        Bson::Document(fields) => fields.values().all(suits_java),
        Bson::JavaScriptCodeWithScope(code) => code.scope.values().all(suits_java),
        _ => true,
    }
}

async fn assert_same_as_java(rig: &Rig, more: &str) {
    let last = ObjectId::from_bytes([0xFF; 12]);
    let mut java = rig.java_action(&format!("--table java --mongodb_conf collection=t {more}"));
    // What comes after its first commit comes after its whole copy.
    eventually("a commit", async || rig.list("java", "snapshot").pop().ok_or(String::new())).await;
    let mut marker = rig.collection("t").find_one(doc! {}).await.unwrap().unwrap();
    marker.insert("_id", last);
    rig.insert("t", [marker]).await;
    rig.await_java(&mut java, "java", &last.to_hex()).await;
    java.kill().await.unwrap();
    rig.table_action(more).await.ok();
    let (theirs, ours) = (cells(&rig.read("java", "java").await), cells(&rig.read("java", "t").await));
    let differing: Vec<_> = theirs
        .iter()
        .filter(|(at, cell)| ours.get(at) != Some(cell))
        .map(|(at, cell)| (at, cell, ours.get(at)))
        .collect();
    assert!(
        differing.is_empty() && ours.len() == theirs.len(),
        "{} differ: {:#?}",
        differing.len(),
        &differing[..differing.len().min(9)]
    );
    println!("{} cells are equal", ours.len());
}

#[tokio::test]
#[ignore = "long suite"]
async fn generated_documents_get_the_same_columns_and_text_as_from_java() {
    let (rig, mut rng) = (Rig::new().await, StdRng::seed_from_u64(6));
    let mut document = || -> Document {
        let values = std::iter::repeat_with(|| generate::value(&mut rng, 3)).filter(suits_java);
        ["a", "B", "b", "c.d", "e f", "é"].map(str::to_owned).into_iter().zip(values).collect()
    };
    rig.insert("t", (0..2000).map(|_| document())).await;
    assert_same_as_java(&rig, "").await;
}

#[tokio::test]
#[ignore = "long suite"]
async fn paths_and_computed_columns_give_the_same_cells_as_in_java() {
    let rig = Rig::new().await;
    let fields =
        |n: i32| doc! {"day": format!("2023-{}-5 1:2:3", n % 12 + 1), "a": {"n": null, "x": [n, 2.5], "s": " Ab "}};
    rig.insert("t", (0..30).map(fields)).await;

    let more = "--mongodb_conf schema.start.mode=specified --mongodb_conf field.name=day,_id,n,x,first,sum,big,s,size \
        --mongodb_conf parser.path=$.day,$._id,$.a.n,$.a.x,$.a.x[0],$.a.x.sum(),$.a.x[?(@>20)],$..s,$.a.x.length() \
        --computed_column m=month(day) --computed_column f=date_format(day,yy/MM/dd-HH) --computed_column u=upper(s) \
        --computed_column t=truncate(day,4) --computed_column c=cast(7,INT)";
    assert_same_as_java(&rig, more).await;
}

#[tokio::test]
#[ignore = "long suite"]
async fn a_table_goes_from_java_to_docweir_and_back() {
    let layouts = [
        "--table_conf dynamic-bucket.target-row-num=40",
        "--table_conf bucket=2 --table_conf changelog-producer=lookup",
        "--table_conf bucket=2 --table_conf deletion-vectors.enabled=true",
        "--table_conf bucket=2 --partition_keys odd",
    ];
    for layout in layouts {
        let rig = Rig::new().await;
        let with_parity =
            |range| numbered(range).map(|mut each| (each.insert("odd", each.get_i32("n").unwrap() % 2), each).1);
        rig.insert("t", with_parity(0..100)).await;
        let more = format!("--table t --mongodb_conf collection=t {layout}");
        let mut java = rig.java_action(&more);
        rig.await_java(&mut java, "t", "99").await;
        rig.update("t", 1, doc! {"$set": {"later": "x"}}).await;
        rig.delete("t", 2).await;
        rig.insert("t", with_parity(100..101)).await;
        rig.await_java(&mut java, "t", "100").await;
        java.kill().await.unwrap();

        rig.collection("t").delete_many(doc! {"n": {"$gte": 90}}).await.unwrap();
        rig.collection("t").update_many(doc! {"n": {"$lt": 10}}, doc! {"$set": {"odd": 1, "more": 5}}).await.unwrap();
        rig.insert("t", with_parity(200..300)).await;
        let assert_right = async |fresh: &str| {
            rig.action(TABLE, &format!("--table {fresh} --mongodb_conf collection=t")).await.ok();
            let expected = cells(&rig.read("pypaimon", fresh).await);
            for reader in readers::PAIMON {
                let contents = rig.read(reader, "t").await;
                assert!(
                    cells(&contents) == expected && contents.rows.len() * contents.columns.len() == expected.len(),
                    "{layout}: {reader}"
                );
            }
        };
        let log = rig.action(TABLE, &more).await.ok().err;
        assert!(log.contains("docweir-taken-over"), "{log}");
        assert_right("before").await;

        // Java copies every document again, so a key in the wrong bucket would now show twice.
        rig.collection("t").update_many(doc! {}, doc! {"$inc": {"n": 1000}}).await.unwrap();
        rig.insert("t", with_parity(300..301)).await;
        let mut java = rig.java_action(&more);
        rig.await_java(&mut java, "t", "300").await;
        rig.insert("t", with_parity(301..302)).await;
        rig.await_java(&mut java, "t", "301").await;
        java.kill().await.unwrap();
        assert_right("after").await;
    }
}
