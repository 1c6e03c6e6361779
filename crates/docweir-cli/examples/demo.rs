//! Starts a throw-away replica set, changes a collection step by step, and shows its table after each step.
//! Then posts arrive over HTTP, wait in a paused buffer, and reach MongoDB and their table.
//!
//! Run it with `scripts/demo`, which builds the binary and finds a `mongod`.

use std::process::Command;

use anyhow::ensure;
use bson::doc;
use docweir_testkit::eventually;
use docweir_testkit::http::Http;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::{Scratch, Server, free_port};
use serde_json::json;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    println!("Starting a replica set...");
    let (cluster, scratch) = (Cluster::replica_set(1, &[]).await, Scratch::default());
    let (uri, lake) = (cluster.uri(), scratch.path().join("lake").display().to_string());
    let binary = std::env::current_exe()?.with_file_name("../docweir");
    let step = |what: &str, collection: &str| {
        println!("\n# {what}");
        for arguments in [&["sync", &uri, &lake, collection, "--once"][..], &["show", &lake, collection]] {
            println!("$ docweir {}", arguments.join(" ").replace(&uri, "$URI").replace(&lake, "lake"));
            ensure!(
                Command::new(&binary).args(arguments).env("DOCWEIR_LOG", "warn").status()?.success(),
                "docweir failed"
            );
        }
        Ok(())
    };

    let users = cluster.client().await.database("shop").collection("users");
    let ids = users.insert_many([doc! {}, doc! {}, doc! {}]).await?.inserted_ids;
    step("Three bare documents", "shop.users")?;
    users.update_one(doc! {"_id": &ids[&0]}, doc! {"$set": {"email": "ada@example.com"}}).await?;
    step("One gets an email", "shop.users")?;
    users.update_one(doc! {"_id": &ids[&0]}, doc! {"$set": {"name": "Ada"}}).await?;
    step("And then a name", "shop.users")?;
    users.delete_one(doc! {"_id": &ids[&2]}).await?;
    step("Another is deleted", "shop.users")?;

    let (port, config) = (free_port(), scratch.path().join("docweir.toml").display().to_string());
    let uri = cluster.uri_as("", "shop");
    std::fs::write(
        &config,
        format!("[mongodb]\nuri = {uri:?}\n[http]\nlisten = '127.0.0.1:{port}'\n[buffers.posts]\n[sequences.posts]"),
    )?;
    println!("\n# Posts take numbers, and wait in a paused buffer\n$ docweir serve --config docweir.toml &");
    let arguments = ["serve".into(), "--config".into(), config];
    let (server, http) =
        (Server::start(&binary.display().to_string(), &arguments, &scratch.path().join("log")), Http::new(port));
    server.await_port(port).await;
    let post = async |path: &str, body: serde_json::Value| {
        let answer = http.post(path, body.clone()).await.body;
        println!("POST {path} {body}\n  {answer}");
        answer
    };
    post("/v1/buffers/posts/pause", json!({})).await;
    for text in ["Hello", "Anybody there?"] {
        let number = &post("/v1/sequences/posts/next", json!({})).await["first"];
        post("/v1/buffers/posts/documents", json!({"_id": number, "text": text})).await;
    }
    let posts = users.client().database("shop").collection::<bson::Document>("posts");
    println!("MongoDB has {} posts", posts.count_documents(doc! {}).await?);
    post("/v1/buffers/posts/resume", json!({})).await;
    let drained = async || posts.count_documents(doc! {}).await.ok().filter(|count| *count == 2).ok_or(String::new());
    println!("MongoDB has {} posts", eventually("the posts", drained).await);
    step("They are in the table", "shop.posts")
}
