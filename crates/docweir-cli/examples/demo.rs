//! Starts a throw-away replica set, changes a collection step by step, and shows its table after each step.
//!
//! Run it with `scripts/demo`, which builds the binary and finds a `mongod`.

use std::process::Command;

use anyhow::ensure;
use bson::doc;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::Scratch;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    println!("Starting a replica set...");
    let (cluster, scratch) = (Cluster::replica_set(1, &[]).await, Scratch::default());
    let (uri, lake) = (cluster.uri(), scratch.path().join("lake").display().to_string());
    let binary = std::env::current_exe()?.with_file_name("../docweir");
    let step = |what: &str| {
        println!("\n# {what}");
        for arguments in [&["sync", &uri, &lake, "shop.users", "--once"][..], &["show", &lake, "shop.users"]] {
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
    step("Three bare documents")?;
    users.update_one(doc! {"_id": &ids[&0]}, doc! {"$set": {"email": "ada@example.com"}}).await?;
    step("One gets an email")?;
    users.update_one(doc! {"_id": &ids[&0]}, doc! {"$set": {"name": "Ada"}}).await?;
    step("And then a name")?;
    users.delete_one(doc! {"_id": &ids[&2]}).await?;
    step("Another is deleted")
}
