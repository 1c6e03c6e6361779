//! Iceberg entries in Glue, against moto.

use std::sync::{Arc, Mutex};

use bson::doc;
use docweir_testkit::eventually;
use docweir_testkit::process::{Server, free_port};
use docweir_testkit::proxy::{Action, Proxy, find};
use docweir_testkit::readers::{self, Contents};
use docweir_testkit::s3::S3;
use serde_json::Value;

use crate::rig::{Rig, numbered};

const GLUE: &str = "--iceberg-catalog=glue";

impl Rig {
    /// Starts a Glue that this rig reaches through a proxy.
    async fn glue(&mut self) -> (Server, Proxy) {
        let port = free_port();
        let server =
            Server::start(&readers::script("glue"), &[port.to_string()], &self.scratch.path().join("glue.log"));
        server.await_port(port).await;
        let proxy = Proxy::start(port).await;
        self.variables = S3::variables(proxy.port);
        self.variables.push(("AWS_ENDPOINT_URL_GLUE".into(), format!("http://127.0.0.1:{}", proxy.port)));
        (server, proxy)
    }

    /// Reads a table by its name in a catalog.
    pub async fn by_name(&self, catalog: &str, name: &str) -> Contents {
        let (catalog, name, variables) = (catalog.to_owned(), name.to_owned(), self.variables.clone());
        let read = move || readers::run("pyiceberg-catalog", &catalog, &[&name], &variables);
        readers::parse(&tokio::task::spawn_blocking(read).await.unwrap()).remove(0)
    }

    /// Waits until the table equals its collection and each of its entries passes `check`.
    pub async fn await_entries(&self, name: &str, check: impl Fn(&Value) -> bool) {
        self.await_equal(name).await;
        let passes = async || {
            let entries = self.status(name).await["catalogs"].as_array().unwrap().clone();
            (!entries.is_empty() && entries.iter().all(&check)).then_some(()).ok_or(format!("{entries:?}"))
        };
        eventually("the entries", passes).await;
    }
}

pub fn is_current(entry: &Value) -> bool {
    entry["current"] == true
}

#[tokio::test]
async fn an_entry_follows_each_commit_by_compare_and_swap_and_outlasts_an_outage() {
    let mut rig = Rig::new().await;
    let (_glue, proxy) = rig.glue().await;
    let requests = Arc::new(Mutex::new(String::new()));
    let seen = requests.clone();
    proxy.set(move |piece| (seen.lock().unwrap().push_str(&String::from_utf8_lossy(piece)), Action::Pass).1);
    rig.insert("c", numbered(0..3)).await;
    let running =
        rig.follow(&[GLUE, "--table-conf=snapshot.num-retained.min=1", "--table-conf=snapshot.time-retained=1ms"]);
    rig.await_entries("c", is_current).await;
    rig.update("c", 1, doc! {"$set": {"email": "x"}}).await;
    rig.await_entries("c", is_current).await;
    let before = rig.by_name("glue", &rig.full("c")).await;
    assert_eq!(before.column("email")[1], "x".into());
    let requests = requests.lock().unwrap().clone();
    let updates = requests.matches("AWSGlue.UpdateTable").count();
    assert!(
        updates > 0
            && [r#""SkipArchive":true"#, r#""VersionId":"#]
                .iter()
                .all(|part| requests.matches(part).count() == updates),
        "{requests}"
    );

    // The sync goes on, and neither expiry nor a purge takes what the entry still names.
    proxy.set(|piece| if find(piece, "UpdateTable").is_some() { Action::Cut } else { Action::Pass });
    rig.delete("c", 0).await;
    rig.await_entries("c", |entry| entry["current"] == false && entry["problem"].is_string()).await;
    running.kill().await;
    rig.run(&["compact", &rig.lake, "--purge"]).await.fails_with(&["consumer docweir-iceberg-glue"]);
    assert_eq!(rig.by_name("glue", &rig.full("c")).await.keys(), before.keys());
    rig.try_sync(&[GLUE]).await.fails_with(&["table is written", "Glue"]);

    proxy.set(|_| Action::Pass);
    rig.sync(&[GLUE]).await;
    rig.run(&["compact", &rig.lake, "--purge"]).await.ok();
    assert_eq!(rig.by_name("glue", &rig.full("c")).await.keys(), ["1", "2"]);
}

#[tokio::test]
async fn odd_names_get_entries_of_their_own_and_anothers_entry_is_left_alone() {
    let mut rig = Rig::new().await;
    let _glue = rig.glue().await;
    for (name, id) in [("a_b", 0), ("A-b", 1), ("a.b", 2)] {
        rig.insert(name, [doc! {"_id": id, "Odd-Name.x": 1}]).await;
    }
    rig.sync(&[GLUE]).await;
    let name = rig.status("A-b").await["catalogs"][0]["name"].as_str().unwrap().to_owned();
    assert_eq!(rig.by_name("glue", &name).await.keys(), ["1"]);

    rig.insert("a_b", numbered(5..6)).await;
    rig.lake += "2";
    rig.try_sync(&[GLUE, &rig.full("a_b")]).await.fails_with(&["another table", "left alone"]);
    assert_eq!(rig.by_name("glue", &rig.full("a_b")).await.keys(), ["0"]);
}
