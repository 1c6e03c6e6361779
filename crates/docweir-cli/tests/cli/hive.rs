//! Entries in a real Hive metastore. Part of the long suite, which has a network of its own.

use std::time::Duration;

use bson::doc;
use bson::oid::ObjectId;
use docweir_testkit::generate::decimal;
use docweir_testkit::process::{Server, free_port};
use docweir_testkit::proxy::{Action, Proxy, find};
use docweir_testkit::{eventually, readers};
use serde_json::Value;

use crate::actions::TABLE;
use crate::glue::is_current;
use crate::rig::{Rig, numbered};

const PORT: u16 = 9083;
const URI: &str = "thrift://127.0.0.1:9083";
const IN_HIVE: &str = "--catalog_conf metastore=hive --catalog_conf uri=thrift://127.0.0.1:9083";

async fn hive(arguments: &[&str]) -> String {
    let output = tokio::process::Command::new(readers::script("hive")).args(arguments).output().await.unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Rig {
    async fn with_metastore() -> (Self, Server) {
        let mut rig = Self::new().await;
        rig.lake = rig.scratch.path().join("warehouse").display().to_string();
        let metastore = rig.start_hive("metastore", PORT).await;
        (rig, metastore)
    }

    async fn start_hive(&self, part: &str, port: u16) -> Server {
        let arguments = [part.to_owned(), self.scratch.path().display().to_string()];
        let server =
            Server::start(&readers::script("hive"), &arguments, &self.scratch.path().join(format!("{part}.log")));
        server.await_port(port).await;
        server
    }

    /// Beeline's lines, the names first and the rows sorted.
    async fn sql(&self, sql: &str) -> Vec<String> {
        let answer = hive(&["sql", self.scratch.path().to_str().unwrap(), sql]).await;
        let mut lines: Vec<_> = answer.lines().map(|line| line.replace("temp.", "")).collect();
        lines[1..].sort();
        lines
    }
}

async fn await_columns(database: &str, table: &str, count: usize) -> Value {
    let check = async || {
        let output = tokio::process::Command::new(readers::script("hive"))
            .args(["entry", database, table])
            .output()
            .await
            .unwrap();
        let entry: Value = serde_json::from_slice(&output.stdout).map_err(|_| "no entry")?;
        (entry["sd"]["cols"].as_array().unwrap().len() == count).then(|| entry.clone()).ok_or(entry.to_string())
    };
    eventually("the entry", check).await
}

#[tokio::test]
#[ignore = "long suite"]
async fn beeline_sees_each_new_field_through_both_commands() {
    let (rig, _metastore) = Rig::with_metastore().await;
    let _server = rig.start_hive("server", 10_000).await;
    let ids = [1, 2, 3].map(|byte| ObjectId::from_bytes([byte; 12]));
    rig.insert("temp", ids.map(|id| doc! {"_id": id})).await;
    let mut words = rig
        .action_words(TABLE, &format!("--table temp --mongodb_conf collection=temp {IN_HIVE} --commit-interval 100ms"));
    words[4] = "default".into();
    let _action = rig.start(&words.iter().map(String::as_str).collect::<Vec<_>>());
    let _sync = rig.follow(&["--hive", &format!("thrift://127.0.0.1:{},{URI}", free_port())]);
    let (mut names, mut cells) = (vec!["_id"], vec![]);
    for step in [None, Some(("email", "example@example.com")), Some(("name", "user_1"))] {
        if let Some((name, value)) = step {
            rig.update("temp", ids[0], doc! {"$set": {name: value}}).await;
            names.push(name);
            cells.push(value);
        }
        let row = |id: ObjectId| {
            [vec![id.to_hex().as_str()], cells.iter().map(|cell| if id == ids[0] { cell } else { "NULL" }).collect()]
                .concat()
                .join(",")
        };
        let expected: Vec<_> = [names.join(",")].into_iter().chain(ids.map(row)).collect();
        for (database, table) in [("default", "temp".to_owned()), (rig.db.name(), rig.full("temp"))] {
            await_columns(database, "temp", names.len()).await;
            let select = async || {
                Some(rig.sql(&format!("select * from {table}")).await)
                    .filter(|lines| *lines == expected)
                    .ok_or(table.clone())
            };
            eventually("the rows", select).await;
        }
    }
    assert!(rig.run(&["show", &rig.lake, "default.temp"]).await.ok().out.contains("user_1"));
}

#[tokio::test]
#[ignore = "long suite"]
async fn hive_reads_typed_widened_partitioned_and_oddly_named_columns() {
    let (rig, _metastore) = Rig::with_metastore().await;
    let _server = rig.start_hive("server", 10_000).await;
    let odd = doc! {"_id": 1, "n": 1, "zone": "eu", "Odd-Name": true, "a.b": 1.5, "A.b": "x", "at": bson::DateTime::from_millis(0)};
    rig.insert("My-Temp", [odd]).await;
    let flags = ["--hive", URI, "--partition-keys", "zone"];
    rig.sync(&flags).await;
    rig.insert("My-Temp", [doc! {"_id": 2, "n": decimal("2.50")}]).await;
    rig.sync(&flags).await;
    let name = rig.status("My-Temp").await["catalogs"][0]["name"].as_str().unwrap().to_owned();
    let lines = rig.sql(&format!("select `_id`, n, zone, `odd-name`, a_b, a_b_2, `at` is null from {name}")).await;
    assert_eq!(lines[1..], ["1,1.00,eu,true,1.5,x,false", "2,2.50,NULL,NULL,NULL,NULL,true"]);
}

#[tokio::test]
#[ignore = "long suite"]
async fn our_entry_is_javas_and_each_side_opens_the_others_table() {
    let (rig, _metastore) = Rig::with_metastore().await;
    rig.insert("t", [doc! {"_id": 1, "Zone": "eu"}]).await;
    let layouts = [
        "",
        "--partition_keys zone --table_conf bucket=2 --catalog_conf table.type=external --catalog_conf lock.enabled=true",
    ];
    for (index, layout) in layouts.iter().enumerate() {
        let more = |table: &str| format!("--table {table}{index} --mongodb_conf collection=t {IN_HIVE} {layout}");
        let mut java = rig.java_action(&more("java"));
        rig.await_java(&mut java, &format!("java{index}"), "1").await;
        java.kill().await.unwrap();
        rig.action(TABLE, &more("ours")).await.ok();
        let mut entries = Vec::new();
        for table in [format!("java{index}"), format!("ours{index}")] {
            let mut entry = await_columns(rig.db.name(), &table, 2).await;
            // Times, and what the metastore counts by itself.
            entry["parameters"]
                .as_object_mut()
                .unwrap()
                .retain(|key, _| !["numFiles", "totalSize", "transient_lastDdlTime"].contains(&key.as_str()));
            (entry["createTime"], entry["lastAccessTime"]) = Default::default();
            entries.push(serde_json::from_str::<Value>(&entry.to_string().replace(&table, "table")).unwrap());
        }
        assert_eq!(entries[0], entries[1]);
        rig.action(TABLE, &more("java")).await.ok();
        for table in [format!("java{index}"), format!("ours{index}")] {
            let contents = readers::parse(&hive(&["java-open", &rig.lake, rig.db.name(), &table]).await).remove(0);
            assert_eq!(contents.column("zone"), ["eu".into()]);
        }
    }
}

#[tokio::test]
#[ignore = "long suite"]
async fn both_entries_end_right_after_a_kill_and_after_a_minute_without_the_metastore() {
    let (rig, metastore) = Rig::with_metastore().await;
    let proxy = Proxy::start(PORT).await;
    let uri = format!("thrift://127.0.0.1:{}", proxy.port);
    let (flags, iceberg) = (["--hive", &uri, "--iceberg-catalog", &uri], rig.full("c_iceberg"));
    rig.insert("c", numbered(0..2)).await;
    rig.sync(&flags).await;
    assert_eq!(rig.by_name(URI, &iceberg).await.keys(), ["0", "1"]);

    // It is killed after the commit, while it holds the table's lock.
    let (told, mut hung) = tokio::sync::mpsc::unbounded_channel();
    proxy.set(move |piece| match find(piece, "alter_table") {
        Some(_) => (told.send(find(piece, "c_iceberg").is_some()), Action::Hang).1,
        None => Action::Pass,
    });
    let running = rig.follow(&flags);
    rig.insert("c", [doc! {"_id": 2, "email": "x"}]).await;
    while !hung.recv().await.unwrap() {}
    running.kill().await;
    proxy.set(|_| Action::Pass);
    let _running = rig.follow(&flags);
    rig.await_entries("c", is_current).await;
    await_columns(rig.db.name(), "c", 3).await;
    assert_eq!(rig.by_name(URI, &iceberg).await.column("email")[2], "x".into());

    drop(metastore);
    rig.insert("c", [doc! {"_id": 3, "name": "y"}]).await;
    rig.await_entries("c", |entry| entry["problem"].is_string()).await;
    tokio::time::sleep(Duration::from_secs(60)).await;
    rig.delete("c", 0).await;
    rig.await_equal("c").await;
    let _metastore = rig.start_hive("metastore", PORT).await;
    rig.await_entries("c", is_current).await;
    await_columns(rig.db.name(), "c", 4).await;
    assert_eq!(rig.by_name(URI, &iceberg).await.keys(), ["1", "2", "3"]);
}

#[tokio::test]
#[ignore = "long suite"]
async fn a_hive_table_of_the_same_name_is_left_alone() {
    let (rig, _metastore) = Rig::with_metastore().await;
    hive(&["create-foreign", rig.db.name(), "c"]).await;
    let before = hive(&["entry", rig.db.name(), "c"]).await;
    rig.insert("c", numbered(0..2)).await;
    for flag in ["--hive", "--iceberg-catalog"] {
        rig.try_sync(&[flag, URI]).await.fails_with(&["another table"]);
    }
    assert_eq!(hive(&["entry", rig.db.name(), "c"]).await, before);
    rig.assert_equal("c", &["pypaimon"]).await;
}
