//! `check`, `init`, the settings of single tables, metrics and steering.

use bson::{Bson, doc};
use docweir_testkit::eventually;
use docweir_testkit::generate::decimal;
use docweir_testkit::http::Http;
use docweir_testkit::mongo::Cluster;
use serde_json::{Value, json};

use crate::rig::{Rig, numbered};
use crate::serve::SECRET;

impl Rig {
    /// A file with settings for the collection `c`.
    fn table_config(&self, settings: &str) -> String {
        self.config(&format!(
            "[sync]\nwarehouse = $LAKE\nmask_key = '{SECRET}'\n[sync.tables.{:?}]\n{settings}",
            self.full("c")
        ))
    }
}

/// Waits until the overview has a table in a state.
pub async fn await_state(http: &Http, table: &str, state: &str) -> Value {
    let find = async || {
        let overview = http.get("/v1/status").await.expect(200);
        let found =
            overview["tables"].as_array().unwrap().iter().find(|each| each["table"] == table && each["state"] == state);
        found.cloned().ok_or(overview.to_string())
    };
    eventually(state, find).await
}

#[tokio::test]
async fn a_new_mask_erases_old_values_and_no_command_writes_without_it() {
    let rig = Rig::new().await;
    let person = |id: i32| doc! {"_id": id, "email": "ada@secret.example", "phone": 5_550_123_456_i64, "ssn": "secret-1", "cards": [{"pan": "secret-2", "kind": "visa"}]};
    rig.insert("c", (0..5).map(person)).await;
    rig.sync(&[]).await;
    let config = rig.table_config("drop = ['ssn', 'cards.pan']\nhash = ['email', 'phone']");
    let log = rig.with_config(&config, "sync --once").await.ok().err;
    rig.insert("c", [person(5)]).await;
    rig.with_config(&config, "sync --once").await.ok();
    assert!(log.contains("erased") && !log.contains("secret"), "{log}");
    for text in ["secret", "5550123456", SECRET] {
        assert_eq!(rig.outside("grep", "c", &[text]).await, "", "{text}");
    }
    for reader in ["java", "duckdb"] {
        let contents = rig.read(reader, "c").await;
        assert_eq!(
            contents.columns.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>(),
            ["_id", "email", "cards", "phone"]
        );
        assert_eq!(contents.column("cards"), vec![Bson::from(r#"[{"kind":"visa"}]"#); 6]);
        assert_eq!(
            contents.column("email"),
            vec![Bson::from("9c0c2db694144d89a62d8e1e49b2c3473dc8bde924497a3f5b425d7d2df72499"); 6]
        );
    }
    rig.with_config(&config, "verify").await.ok();

    let snapshots = rig.list("c", "snapshot");
    rig.try_sync(&[]).await.fails_with(&["masks cards.pan, ssn, email, phone", "--config"]);
    assert!(rig.verify(&["--repair"]).await.out.contains("masks cards.pan"));
    let other_key = std::fs::read_to_string(&config).unwrap().replace(SECRET, "another secret key");
    std::fs::write(&config, other_key).unwrap();
    rig.with_config(&config, "sync --once").await.fails_with(&["masks email, phone"]);
    assert_eq!(rig.list("c", "snapshot"), snapshots);
    rig.sync(&["--accept-new-masks"]).await;
    assert_eq!(rig.read("pypaimon", "c").await.column("ssn"), vec![Bson::from("secret-1"); 6]);
}

#[tokio::test]
async fn masks_reach_folder_names_and_other_tables_of_the_collection() {
    let rig = Rig::new().await;
    rig.insert("c", [doc! {"_id": 1, "at": {"mail": "secret"}}]).await;
    let settings = "table = 'renamed'\npartition_keys = ['mail']\npaths.mail = 'at.mail'";
    rig.with_config(&rig.table_config(settings), "sync --once").await.ok();
    assert!(rig.list("renamed", "").contains(&"mail=secret".into()));
    rig.with_config(&rig.table_config(&format!("{settings}\nhash = ['mail']")), "sync --once").await.ok();
    assert!(!rig.list("renamed", "").concat().contains("secret"));
    assert_eq!(rig.outside("grep", "renamed", &["secret"]).await, "");
    rig.try_sync(&[]).await.fails_with(&["renamed", "masks at.mail"]);
    assert_eq!(rig.outside("grep", "c", &["secret"]).await, "");
}

#[tokio::test]
async fn declared_types_paths_names_and_partitions_hold_and_a_change_reconciles() {
    let rig = Rig::new().await;
    rig.insert("c", [doc! {"_id": 1, "price": 5, "at": {"city": "Oslo"}}, doc! {"_id": 2, "price": decimal("1.239")}])
        .await;
    let settings = |kind: &str| {
        format!("table = 'renamed'\npartition_keys = ['city']\npaths.city = 'at.city'\ntypes.price = '{kind}'")
    };
    rig.with_config(&rig.table_config(&settings("decimal(38, 2)")), "sync --once").await.ok();
    let contents = rig.read("java", "renamed").await;
    assert_eq!(contents.column("price"), ["5.00", "1.24"].map(|text| Bson::Symbol(text.into())));
    assert_eq!(
        (contents.column("city"), rig.list("renamed", "city=Oslo")),
        (vec!["Oslo".into(), Bson::Null], vec!["bucket-0".into()])
    );
    let config = rig.table_config(&settings("STRING"));
    assert!(rig.with_config(&config, "sync --once").await.ok().err.contains("settings of its columns"));
    for reader in ["pypaimon", "pyiceberg"] {
        assert_eq!(
            rig.read(reader, "renamed").await.column("price"),
            ["5", r#"{"$numberDecimal":"1.239"}"#].map(Bson::from)
        );
    }
    rig.with_config(&config, "verify").await.ok();
}

#[tokio::test]
async fn a_mistake_in_the_file_gets_its_line_and_a_remedy() {
    let rig = Rig::new().await;
    rig.insert("c", numbered(0..1)).await;
    let cases = [
        ("hsah = ['a']", &["line 7", "did you mean hash?"][..]),
        ("commit_interval = 'soon'", &["line 7", "like 10s"]),
        ("types.n = 'money'", &["money is no type"]),
        ("drop = ['_id']", &["_id"]),
        ("[sync.tables.'shop.oders']\ndrop = ['a']", &["shop.oders", "matches no collection"]),
        ("[sequences.s]\nMode = 'cached'", &["line 8", "did you mean mode?"]),
        ("[http.tokens]\napp = 'hunter2'", &["line 8"]),
    ];
    for (settings, parts) in cases {
        assert!(
            !rig.with_config(&rig.table_config(settings), "sync --once")
                .await
                .fails_with(parts)
                .err
                .contains("hunter2")
        );
    }
}

#[tokio::test]
async fn init_and_check_describe_a_cluster_and_leave_no_trace() {
    let rig = Rig::new().await;
    rig.insert("My \"c\"\n", [doc! {"n": 1}, doc! {"n": 2}, doc! {"n": "n/a"}]).await;
    let path = rig.scratch.path().join("docweir.toml").display().to_string();
    let init = ["init", &rig.uri, &rig.lake, "--output", &path];
    rig.run(&init).await.ok();
    rig.run(&init).await.fails_with(&["exists"]);
    let report = rig.with_config(&path, "check").await.ok().out;
    assert!(
        ["replica set", "the oplog", "n BIGINT", "values of n do not fit", "safe to write"]
            .iter()
            .all(|part| report.contains(part)),
        "{report}"
    );
    assert!(!std::path::Path::new(&rig.lake).exists());
    let text = std::fs::read_to_string(&path).unwrap();
    std::fs::write(
        &path,
        text.replace("\n# [sync.tables", "\n[sync.tables").replace("\n# types.\"", "\ntypes.\"") + "drop = ['emial']",
    )
    .unwrap();
    let report: Value = serde_json::from_str(&rig.with_config(&path, "check --json").await.ok().out).unwrap();
    assert_eq!(
        (&report["tables"][0]["columns"][1], report["warnings"].to_string().contains("mask emial")),
        (&json!(["n", "STRING"]), true)
    );

    let standalone = Cluster::standalone().await;
    let outcome = rig.run(&["check", &standalone.uri(), &path, "shop.*"]).await;
    assert!(
        outcome.code == 1
            && ["writable folder", "no collection matches", "rs.initiate()"]
                .iter()
                .all(|part| outcome.out.contains(part)),
        "{outcome:?}"
    );
}

#[tokio::test]
async fn a_broken_table_is_parked_and_the_others_are_shown_and_steered() {
    let rig = Rig::new().await;
    for name in ["good", "bad", "slow"] {
        rig.insert(name, numbered(0..3)).await;
    }
    std::fs::create_dir_all(rig.folder("bad/schema")).unwrap();
    std::fs::write(rig.folder("bad/schema/schema-0"), "damaged").unwrap();
    let [good, bad, slow] = ["good", "bad", "slow"].map(|name| rig.full(name));
    let config = format!(
        "[sync]\nwarehouse = $LAKE\nchanges = 'stream'\ncommit_interval = '100ms'\n[sync.tables.{slow:?}]\ncommit_interval = '1h'"
    );
    let (server, http) = rig.serve(&config).await;
    assert!(await_state(&http, &bad, "parked").await["problem"].as_str().unwrap().contains("schema-0"));
    await_state(&http, &slow, "following").await;
    for name in ["slow", "good"] {
        rig.insert(name, [doc! {"_id": 9, "new": true}]).await;
    }
    rig.await_equal("good").await;
    let measured = async || {
        Some(http.get("/metrics").await.expect(200).as_str().unwrap().to_owned())
            .filter(|text| text.contains("headroom_seconds{") && text.contains(&format!("rows{{table=\"{good}\"}} 4")))
            .ok_or(String::new())
    };
    let metrics = eventually("the metrics", measured).await;
    assert!(
        metrics.contains(&format!("docweir_table_parked{{table=\"{bad}\"}} 1"))
            && metrics.contains(&format!("rows{{table=\"{slow}\"}} 3")),
        "{metrics}"
    );
    assert!(await_state(&http, &good, "following").await["schema_changes"].to_string().contains("added new BOOLEAN"));

    http.post(&format!("/v1/tables/{good}/pause"), json!({})).await.expect(202);
    await_state(&http, &good, "paused").await;
    server.stop().await.ok();
    rig.delete("good", 9).await;
    let (server, http) = rig.serve(&config).await;
    assert_eq!(await_state(&http, &good, "paused").await["rows"], 4);
    await_state(&http, &bad, "parked").await;
    std::fs::remove_dir_all(rig.folder("bad")).unwrap();
    for (table, verb) in [(&good, "recopy"), (&bad, "resume")] {
        http.post(&format!("/v1/tables/{table}/{verb}"), json!({})).await.expect(202);
    }
    rig.await_equal("good").await;
    rig.await_equal("bad").await;
    server.await_log("somebody asked").await;
    http.post("/v1/tables/no.such/pause", json!({})).await.fails(404, "not_found");
}

#[tokio::test]
async fn a_server_whose_sync_is_refused_after_a_takeover_goes_on_taking_writes() {
    let rig = Rig::new().await;
    let [synced, other] = ["c", "other"].map(|name| rig.full(name));
    for name in ["c", "other"] {
        rig.insert(name, numbered(0..3)).await;
    }
    let sync = format!("warehouse = $LAKE\ncommit_interval = '100ms'\ncollections = [{synced:?}]");
    let (server, http) =
        rig.serve(&format!("[sequences.s]\n[sync]\n{sync}\n[sync.tables.{other:?}]\ndrop = ['n']")).await;
    await_state(&http, &synced, "following").await;
    assert!(http.get("/metrics").await.body.as_str().unwrap().contains("docweir_sync_phase{phase=\"running\"} 1"));
    rig.collection("other").drop().await.unwrap();
    rig.sync(&[&synced]).await;
    server.await_log("the sync cannot start").await;
    http.post("/v1/sequences/s/next", json!({})).await.expect(200);
}

#[tokio::test]
async fn a_copy_keeps_within_its_read_rate() {
    let (rig, started) = (Rig::new().await, std::time::Instant::now());
    rig.insert("c", (0..400).map(|id| doc! {"_id": id, "text": "x".repeat(1000)})).await;
    rig.sync(&["--max-read-rate", "200KB"]).await;
    assert!(started.elapsed().as_secs_f64() >= 2.0, "it ran above its rate");
    rig.await_equal("c").await;
}
