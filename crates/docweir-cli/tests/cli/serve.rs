//! `docweir serve`, and the commands of the write path.

use std::collections::HashSet;
use std::process::Stdio;

use bson::oid::ObjectId;
use bson::{Bson, Document, RawDocumentBuf, doc};
use docweir_testkit::http::Http;
use docweir_testkit::process::free_port;
use docweir_testkit::workload::documents;
use docweir_testkit::{eventually, generate, readers};
use futures::future::join_all;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::rig::{Outcome, Rig, Running};

pub const SECRET: &str = "0000111122223333";

impl Rig {
    /// Writes a configuration file for this rig's database, and returns its path.
    pub fn config(&self, more: &str) -> String {
        let path = self.scratch.path().join(format!("{}.toml", ObjectId::new()));
        std::fs::write(
            &path,
            format!("[mongodb]\nuri = {:?}\n{}", self.uri, more.replace("$LAKE", &format!("{:?}", self.lake))),
        )
        .unwrap();
        path.display().to_string()
    }

    pub async fn serve_on(&self, port: u16, more: &str) -> Running {
        let running =
            self.start(&["serve", "--config", &self.config(&format!("[http]\nlisten = '127.0.0.1:{port}'\n{more}"))]);
        running.await_log("listening on").await;
        running
    }

    pub async fn serve(&self, more: &str) -> (Running, Http) {
        let port = free_port();
        (self.serve_on(port, more).await, Http::new(port))
    }

    /// Runs a command, whose words are split at spaces, with a file.
    pub async fn with_config(&self, path: &str, words: &str) -> Outcome {
        self.run(&words.split(' ').chain(["--config", path]).collect::<Vec<_>>()).await
    }

    pub async fn unique_index(&self, collection: &str, field: &str) {
        let index = doc! {"key": {field: 1}, "name": field, "unique": true};
        self.db.run_command(doc! {"createIndexes": collection, "indexes": [index]}).await.unwrap();
    }
}

#[tokio::test]
async fn sequences_answer_as_their_routes_say() {
    let rig = Rig::new().await;
    let names = "[sequences.foo]\nlayout = 'classic'\nmax = 20\n[sequences.invoices]\nmode = 'gapless'\nfield = 'no'\n[documents.invoices]";
    rig.with_config(&rig.config(names), "seq show invoices").await.fails_with(&["[sequences.invoices]", "createIndex"]);
    rig.unique_index("invoices", "no").await;
    let (server, http) = rig.serve(names).await;
    assert_eq!(http.send("POST /v1/sequences/foo/next", &[], "").await.expect(200), json!({"first": 1, "last": 1}));
    assert_eq!(
        http.post("/v1/sequences/foo/next", json!({"count": 5, "scope": 2027})).await.expect(200),
        json!({"first": 1, "last": 5})
    );
    assert_eq!(http.get("/v1/sequences/foo?scope=2027").await.expect(200), json!({"mode": "ordered", "last": 5}));
    assert_eq!(http.post("/v1/sequences/foo/advance", json!({"to": 20})).await.expect(200), json!({"last": 20}));
    http.post("/v1/sequences/foo/next", json!({})).await.fails(409, "exhausted");
    http.post("/v1/sequences/foo/next", json!({"scope": {"$gt": ""}})).await.fails(400, "invalid");
    http.post("/v1/sequences/foo/next", json!({"cuont": 2})).await.fails(400, "invalid");
    http.post("/v1/sequences/foo/next?scope=2027", json!({})).await.fails(400, "invalid");
    http.post("/v1/docs/invoices", json!({"$set": {"n": 1}})).await.fails(400, "invalid");
    http.post("/v1/sequences/invoices/next", json!({})).await.fails(409, "wrong_mode");
    http.post("/v1/sequences/other/next", json!({})).await.fails(404, "not_found");

    let insert = |body| http.send("POST /v1/sequences/invoices/documents", &[("idempotency-key", "k")], body);
    let first = insert(r#"{"total": 5}"#).await.expect(201);
    assert_eq!((&first["number"], insert(r#"{"total": 5}"#).await.expect(200)), (&json!(1), first.clone()));
    insert(r#"{"total": 6}"#).await.fails(409, "exists");
    let change = async |method: &str, body| {
        http.send(
            &format!("{method} /v1/docs/invoices/{}", first["id"]["$oid"].as_str().unwrap()),
            &[("if-match", "*")],
            body,
        )
        .await
    };
    change("PATCH", r#"{"void": true}"#).await.expect(200);
    change("PATCH", r#"{"no": 7}"#).await.fails(422, "rejected");
    change("DELETE", "").await.fails(422, "rejected");
    server.stop().await.ok();
}

#[tokio::test]
async fn of_two_racers_with_one_etag_one_wins() {
    let rig = Rig::new().await;
    let (_server, http) = rig.serve("[documents.posts]\nid_type = 'string'\ndates = ['at']").await;
    let created = http.post("/v1/docs/posts", json!({"_id": "a/b", "n": 0, "at": "2027-01-02"})).await;
    let (path, etag) = (created.header("location").to_owned(), created.header("etag").to_owned());
    let base = created.expect(201);
    assert_eq!(base, json!({"_id": "a/b", "n": 0, "at": {"$date": "2027-01-02T00:00:00Z"}, "_lock_version": 0}));
    http.post("/v1/docs/posts", json!({"_id": "a/b"})).await.fails(409, "exists");
    let send = async |method: &str, headers: &[(&str, &str)], body: Value| {
        http.send(&format!("{method} {path}"), headers, body.to_string()).await
    };
    assert_eq!(send("GET", &[("if-none-match", &etag)], Value::Null).await.status, 304);
    send("PUT", &[], json!({})).await.fails(428, "precondition_required");

    let guarded = [("if-match", etag.as_str())];
    let mut race = join_all([1, 2].map(|n| send("PATCH", &guarded, json!({"n": n})))).await;
    race.sort_by_key(|answer| answer.status);
    assert_eq!((race[0].header("etag"), &race[0].body), (race[1].header("etag"), &race[1].body["current"]));
    assert_eq!(race.iter().map(|answer| answer.status).collect::<Vec<_>>(), [200, 412]);
    let merge = async |field: &str| {
        let mut mine = base.clone();
        mine[field] = 9.into();
        http.post(&format!("{path}/merge"), json!({"base": base, "doc": mine})).await
    };
    assert_eq!(merge("n").await.fails(409, "conflict")["paths"], json!(["n"]));
    assert_eq!(merge("m").await.expect(200)["n"], race[0].body["n"]);
    send("PUT", &[("if-match", "*")], json!({"$set": {"n": 1}})).await.fails(400, "invalid");
    send("DELETE", &guarded, Value::Null).await.fails(412, "stale");
    for _ in 0..2 {
        assert_eq!(send("DELETE", &[("if-match", "*"), ("idempotency-key", "d")], Value::Null).await.status, 204);
        assert_eq!(http.send("POST /v1/docs/posts", &[("idempotency-key", "c")], "{}").await.status, 201);
    }
    http.get(&path).await.fails(404, "not_found");
    assert_eq!(documents(&rig.collection("posts")).await.len(), 1);
}

#[tokio::test]
async fn a_trip_through_node_changes_one_field_and_the_version() {
    let (rig, mut rng) = (Rig::new().await, StdRng::seed_from_u64(8));
    let mut stored = doc! {"_id": ObjectId::new(), "_lock_version": 4, "title": "old", "9": 5.0, "long": 5_i64, "big": i64::MAX, "zero": -0.0};
    stored.extend((0..600).map(|n| (format!("f{n}"), generate::value(&mut rng, 2))));
    let pointer = json!({"$dbPointer": {"$ref": "a.b", "$id": {"$oid": "0".repeat(24)}}});
    stored.extend(doc! {"undefined": Bson::Undefined, "pointer": Bson::try_from(pointer).unwrap()});
    assert_eq!(stored.values().map(|value| value.element_type() as u8).collect::<HashSet<_>>().len(), 21);
    rig.insert("posts", [stored.clone()]).await;
    let (_server, http) = rig.serve("[documents.posts]").await;
    let url = format!("{}/v1/docs/posts/{}", http.base, stored.get_object_id("_id").unwrap());
    let raw = async || rig.db.collection::<RawDocumentBuf>("posts").find_one(doc! {}).await.unwrap().unwrap();
    let mut expected = Document::try_from(raw().await).unwrap();
    assert!(
        Command::new(readers::script("node")).args(["round-trip", &url, "title"]).status().await.unwrap().success()
    );
    expected.extend(doc! {"title": "edited", "_lock_version": 5});
    assert!(raw().await.as_bytes() == expected.to_vec().unwrap());
}

#[tokio::test]
async fn mongoose_and_docweir_share_counters_and_documents() {
    let (rig, id) = (Rig::new().await, ObjectId::new());
    rig.insert("posts", [doc! {"_id": id, "likes": 0, "__v": 0}]).await;
    let counters = ["tickets]", "regional]\nscoped_by = 'zone'"]
        .map(|name| format!("[sequences.{name}\nlayout = 'mongoose-sequence'\nfield = 'no'\n"));
    let (_server, http) = rig.serve(&format!("{}[documents.posts]\nversion = '__v'", counters.concat())).await;
    let mut command = Command::new(readers::script("node"));
    let mut node = command
        .args(["mongoose", &rig.uri, "60", &id.to_hex()])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    assert_eq!(BufReader::new(node.stdout.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap(), "ready");
    let (path, mut rounds) = (format!("/v1/docs/posts/{id}"), 0);
    while node.try_wait().unwrap().is_none() {
        for name in ["tickets", "regional"] {
            http.post(&format!("/v1/sequences/{name}/documents"), json!({"zone": "eu"})).await.expect(201);
        }
        while let read = http.get(&path).await
            && let liked = json!({"likes": read.body["likes"].as_i64().unwrap() + 1}).to_string()
            && http.send(&format!("PATCH {path}"), &[("if-match", read.header("etag"))], liked).await.status == 412
        {
        }
        rounds += 1;
    }
    assert!(node.wait().await.unwrap().success() && rounds > 0);
    for name in ["tickets", "regional"] {
        let mut numbers: Vec<_> = documents(&rig.collection(name))
            .await
            .iter()
            .map(|row| row.get("no").unwrap().to_string().parse().unwrap())
            .collect::<Vec<i64>>();
        numbers.sort_unstable();
        assert_eq!(numbers, (1..=60 + rounds).collect::<Vec<_>>());
    }
    let post = http.get(&path).await.expect(200);
    assert_eq!((&post["likes"], &post["__v"]), (&json!(60 + rounds), &json!(60 + rounds)));
}

#[tokio::test]
async fn other_sites_cannot_drive_it_and_tokens_reach_only_their_names() {
    let mut rig = Rig::new().await;
    let names = "[sequences.a]\n[sequences.b]\n[buffers.a]";
    let (_open, http) = rig.serve(names).await;
    for header in [("origin", "http://example.com"), ("origin", "null"), ("host", "example.com")] {
        http.send("POST /v1/sequences/a/next", &[header], "").await.fails(403, "forbidden");
    }
    assert_eq!(http.send("POST /v1/sequences/a/next", &[("origin", &http.base)], "").await.expect(200)["last"], 1);
    assert!(http.get("/openapi.json").await.expect(200)["paths"]["/v1/docs/{collection}/{id}"]["patch"].is_object());
    rig.with_config(&rig.config("[http]\nlisten = '0.0.0.0:1'"), "serve").await.fails_with(&["needs tokens"]);

    rig.variables.push(("DOCWEIR_HTTP__TOKENS__APP__SECRET".into(), SECRET.into()));
    let (server, http) = rig.serve(&format!("{names}\n[http.tokens.app]\nread = ['b']\nwrite = ['sequences/a']")).await;
    let bearer = format!("Bearer {SECRET}");
    let cases = [
        ("POST /v1/sequences/a/next", 200),
        ("GET /v1/sequences/b", 200),
        ("POST /v1/sequences/b/next", 403),
        ("GET /v1/buffers/a", 403),
    ];
    for (request, status) in cases {
        assert_eq!(http.send(request, &[("authorization", &bearer)], "").await.status, status, "{request}");
        http.send(request, &[("authorization", &bearer[..20])], "").await.fails(401, "unauthorized");
    }
    assert_eq!(http.send("GET /v1/status", &[("authorization", &bearer)], "").await.expect(200)["buffers"], json!([]));
    assert_eq!(
        [http.get("/metrics").await.status, http.get("/healthz").await.status, http.get("/readyz").await.status],
        [401, 200, 200]
    );
    assert!(!server.stop().await.ok().err.contains(SECRET));
}

#[tokio::test]
async fn a_buffer_takes_every_form_of_json_and_pushes_back_when_full() {
    let rig = Rig::new().await;
    let (_server, http) = rig.serve("[buffers.b]\ntarget = 'c'\nmax_backlog = '1KB'").await;
    assert_eq!(http.post("/v1/buffers/b/pause", json!({})).await.expect(200), json!({"paused": true, "fenced": true}));
    let file = rig.scratch.path().join("lines");
    std::fs::write(&file, "\u{FEFF}{\"_id\": 4}\r\n\r\n{\"_id\": {\"$numberLong\": \"5\"}}\r\n").unwrap();
    let zipped = Command::new("gzip").arg("-c").arg(&file).output().await.unwrap().stdout;
    http.post("/v1/buffers/b/documents", json!({"_id": 1})).await.expect(202);
    http.post("/v1/buffers/b/documents", json!([{"_id": 2}, {"_id": 3}])).await.expect(202);
    let receipt = http.send("POST /v1/buffers/b/documents", &[("content-encoding", "gzip")], zipped).await.expect(202);
    assert_eq!(receipt, json!({"partition": 0, "offset": 3, "count": 2}));
    let ops = json!([{"op": "update", "id": 1, "update": {"$inc": {"n": 2}}}, {"op": "delete", "id": 2}, {"op": "insert", "doc": {"_id": 3, "x": "y".repeat(999)}}]);
    http.post("/v1/buffers/b/ops", json!([{"op": "delete", "id": {"$ne": 0}}])).await.fails(400, "invalid");
    http.send("POST /v1/buffers/b/documents", &[], "{}\n{").await.fails(400, "invalid");
    http.send("POST /v1/buffers/b/documents", &[], " ".repeat((8 << 20) + 1)).await.fails(413, "too_large");
    let encoded = http.send("POST /v1/buffers/b/documents", &[("content-encoding", "compress")], "{}").await;
    assert!(encoded.fails(415, "invalid")["message"].as_str().unwrap().contains("gzip"));
    http.post("/v1/buffers/b/ops", ops).await.expect(202);
    let refused = http.post("/v1/buffers/b/documents", json!({})).await;
    assert_eq!(
        (refused.header("retry-after").to_owned(), refused.fails(429, "full")["message"].is_string()),
        ("1".into(), true)
    );

    http.post("/v1/buffers/b/resume", json!({})).await.expect(200);
    eventually("the drain", async || {
        Some(http.get("/v1/buffers/b").await.body).filter(|status| status["backlog_bytes"] == 0).ok_or(String::new())
    })
    .await;
    assert_eq!(
        documents(&rig.collection("c")).await,
        [doc! {"_id": 1, "n": 2}, doc! {"_id": 3}, doc! {"_id": 4}, doc! {"_id": 5_i64}]
    );
    assert_eq!(http.get("/v1/buffers/b/dead").await.expect(200)["items"][0]["message"]["op"], "insert");
    http.post("/v1/buffers/b/dead/drop", json!({})).await.fails(400, "invalid");
    assert_eq!(http.post("/v1/buffers/b/dead/drop", json!({"all": true})).await.expect(200), json!({"count": 1}));
    assert_eq!(
        http.post("/v1/buffers/b/replay", json!({"partition": 0, "from": 0, "to": 2})).await.expect(200),
        json!({"count": 2})
    );
}

#[tokio::test]
async fn the_commands_print_what_the_routes_answer() {
    let rig = Rig::new().await;
    let config = rig.config("[sequences.s]\n[documents.d]\nid_type = 'integer'\n[buffers.b]");
    let answer = async |words: &str| {
        serde_json::from_str::<Value>(rig.with_config(&config, words).await.ok().out.lines().last().unwrap()).unwrap()
    };
    assert_eq!(answer("seq next s --count 3").await, json!({"first": 1, "last": 3}));
    assert_eq!(answer("seq advance s --to 9").await, json!({"last": 9}));
    assert_eq!(answer(r#"seq insert s {"_id":1}"#).await, json!({"id": 1, "number": 10}));
    let etag = rig.with_config(&config, r#"doc create d {"_id":1}"#).await.ok().err.trim().replace("ETag: ", "");
    let patch = format!(r#"doc patch d 1 {{"n":1}} --if-match {etag}"#);
    assert_eq!(answer(&patch).await, json!({"_id": 1, "_lock_version": 1, "n": 1}));
    assert!(rig.with_config(&config, &patch).await.fails_with(&["has changed"]).out.contains(r#""error":"stale""#));

    let file = rig.scratch.path().join("lines");
    std::fs::write(&file, format!("{{\"text\": \"{}\"}}\n", "x".repeat(1000)).repeat(3000)).unwrap();
    let push = format!("buffer push b {} --idempotency-key k", file.display());
    assert_eq!(answer(&push).await, answer(&push).await);
    assert_eq!(answer("buffer drain b --once").await["partitions"][0]["done"], 3000);
    assert_eq!(answer("buffer dead list b").await, json!({"items": [], "next": null}));
    assert_eq!(rig.collection("b").count_documents(doc! {}).await.unwrap(), 3000);
}
