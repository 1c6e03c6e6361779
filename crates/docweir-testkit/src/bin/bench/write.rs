//! Sequences and optimistic locking beside the classic recipes and other projects.

use std::time::{Duration, Instant};

use bson::{Document, doc};
use docweir::Weir;
use docweir_testkit::http::Http;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::Scratch;
use docweir_testkit::workload::documents;
use futures::FutureExt;
use mongodb::options::ReturnDocument;
use mongodb::{Collection, Database};
use serde_json::json;

use crate::contest::{Contender, Contest, durable, serve};
use crate::is_chosen;

const SECTIONS: &str = "[sequences.http]\n[sequences.gapless_http]\nmode = 'gapless'\nfield = 'no'
[documents.hot_http]\nid_type = 'string'\n[documents.distinct_http]\nid_type = 'string'";
const GAPLESS: [&str; 4] = ["gapless_transaction", "gapless_highest", "gapless_library", "gapless_http"];

/// `chosen` is a part of the names of the jobs to run.
pub async fn run(seconds: u64, chosen: &[String]) {
    let (cluster, scratch) = (Cluster::replica_set(1, &[]).await, Scratch::default());
    let uri = cluster.uri_as("", "db");
    let (db, weir) = (durable(&uri).await, Weir::connect(&uri).await.unwrap());
    for name in GAPLESS {
        let index = doc! {"key": {"no": 1}, "name": "no", "unique": true};
        db.run_command(doc! {"createIndexes": name, "indexes": [index]}).await.unwrap();
    }
    db.collection("recipes").insert_many(["ordered", "gapless"].map(|id| doc! {"_id": id, "seq": 0})).await.unwrap();
    let (_server, http) = serve(&scratch, &uri, SECTIONS).await;
    let contest = Contest { uri, length: Duration::from_secs(seconds), callers: vec![1, 8, 64] };
    println!("| Calls a second (p99) | | 1 caller | 8 | 64 |");
    if is_chosen("ordered", chosen) {
        ordered(&contest, &db, &weir, &http).await;
    }
    if is_chosen("gapless", chosen) {
        gapless(&contest, &db, &weir, &http).await;
    }
    if is_chosen("hot", chosen) {
        locking(&contest, &db, &weir, &http, "hot", |_| "0".into(), &["mongoose-hot"]).await;
    }
    if is_chosen("distinct", chosen) {
        let peers = ["mongoose-distinct", "eve-distinct"];
        locking(&contest, &db, &weir, &http, "distinct", |caller| caller.to_string(), &peers).await;
    }

    for block in [1000, 100_000].into_iter().filter(|_| is_chosen("cached", chosen)) {
        let (cached, started) =
            (weir.sequence(&format!("cached{block}")).cached(block).open().await.unwrap(), Instant::now());
        for expected in 1..=block * 300 {
            assert_eq!(cached.next().await, Ok(expected));
        }
        println!("a cached number, in blocks of {block}: {} ns", started.elapsed().as_nanos() / (block as u128 * 300));
    }
}

async fn ordered(contest: &Contest, db: &Database, weir: &Weir, http: &Http) {
    let (counters, sequence) = (db.collection::<Document>("recipes"), weir.sequence("library").open().await.unwrap());
    let mut all = [
        Contender::new("an `$inc` for each", counters.clone(), async |counters, _| {
            let add = counters.find_one_and_update(doc! {"_id": "ordered"}, doc! {"$inc": {"seq": 1}});
            add.return_document(ReturnDocument::After).await.unwrap().unwrap();
        }),
        Contender::new("library", sequence.clone(), async |sequence, _| _ = sequence.next().await.unwrap()),
        Contender::new("HTTP", http.clone(), async |http, _| {
            http.send("POST /v1/sequences/http/next", &[], "").await.expect(200);
        }),
    ];
    contest.run("ordered", &mut all, &["mongoose-sequence", "postgres-nextval"]).await;
    let by_recipe = documents(&counters).await[0].get_i32("seq").unwrap().into();
    let by_http = http.get("/v1/sequences/http").await.body["last"].as_i64().unwrap();
    assert_eq!([by_recipe, sequence.last().await.unwrap().unwrap(), by_http], all.map(|each| each.calls));
}

async fn gapless(contest: &Contest, db: &Database, weir: &Weir, http: &Http) {
    let invoices = weir.gapless::<Document>(GAPLESS[2], "no").open().await.unwrap();
    let mut all = [
        Contender::new("counter and insert in a transaction", db.clone(), async |db, _| in_transaction(db).await),
        Contender::new("read the highest and insert", db.collection(GAPLESS[1]), async |rows, _| {
            after_highest(rows).await
        }),
        Contender::new("library", invoices, async |invoices, _| _ = invoices.insert(&doc! {"total": 5}).await.unwrap()),
        Contender::new("HTTP", http.clone(), async |http, _| {
            http.post("/v1/sequences/gapless_http/documents", json!({"total": 5})).await.expect(201);
        }),
    ];
    contest.run("gapless", &mut all, &["postgres-counter-row"]).await;
    for (name, contender) in GAPLESS.into_iter().zip(all) {
        let rows = db.collection::<Document>(name);
        let in_series = rows.count_documents(doc! {"no": {"$gte": 1, "$lte": contender.calls}}).await.unwrap();
        assert_eq!([in_series, rows.count_documents(doc! {}).await.unwrap()], [contender.calls as u64; 2]);
    }
}

async fn in_transaction(db: Database) {
    let mut session = db.client().start_session().await.unwrap();
    let transaction = session.start_transaction().and_run(db, |session, db| {
        async move {
            let counters = db.collection::<Document>("recipes");
            let add = counters.find_one_and_update(doc! {"_id": "gapless"}, doc! {"$inc": {"seq": 1}});
            let counter = add.return_document(ReturnDocument::After).session(&mut *session).await?.unwrap();
            db.collection(GAPLESS[0]).insert_one(doc! {"total": 5, "no": counter.get("seq")}).session(session).await
        }
        .boxed()
    });
    transaction.await.unwrap();
}

async fn after_highest(rows: Collection<Document>) {
    for attempt in 0.. {
        let highest = rows.find_one(doc! {}).sort(doc! {"no": -1}).projection(doc! {"_id": 0, "no": 1}).await.unwrap();
        let no = highest.map_or(0, |row| row.get_i32("no").unwrap()) + 1;
        match rows.insert_one(doc! {"total": 5, "no": no}).await {
            Ok(_) => return,
            Err(error) => assert!(error.to_string().contains("E11000"), "{error}"),
        }
        back_off(attempt).await;
    }
}

async fn back_off(attempt: u32) {
    tokio::time::sleep(Duration::from_millis(2 << attempt.min(6)).mul_f64(rand::random())).await;
}

/// Each call reads a document, adds 1 to it and saves it, and starts again if somebody else was first.
async fn locking(
    contest: &Contest,
    db: &Database,
    weir: &Weir,
    http: &Http,
    job: &'static str,
    id_of: fn(usize) -> String,
    peers: &[&str],
) {
    let collections = ["recipe", "library", "http"].map(|way| db.collection::<Document>(&format!("{job}_{way}")));
    for collection in &collections {
        let post = |id: usize| doc! {"_id": id.to_string(), "likes": 0, "title": "t".repeat(200), "_lock_version": 0};
        collection.insert_many((0..64).map(post)).await.unwrap();
    }
    let like = |post: &mut Document| _ = post.insert("likes", post.get_i32("likes").unwrap() + 1);
    let posts = weir.versioned::<Document>(collections[1].name()).open().await.unwrap();
    let mut all = [
        Contender::new("read and replace, with jitter", collections[0].clone(), move |posts, caller| async move {
            for attempt in 0.. {
                let mut post = posts.find_one(doc! {"_id": id_of(caller)}).await.unwrap().unwrap();
                let version = post.get_i32("_lock_version").unwrap();
                like(&mut post);
                post.insert("_lock_version", version + 1);
                match posts
                    .replace_one(doc! {"_id": id_of(caller), "_lock_version": version}, post)
                    .await
                    .unwrap()
                    .matched_count
                {
                    0 => back_off(attempt).await,
                    _ => return,
                }
            }
        }),
        Contender::new("library", posts, move |posts, caller| async move {
            posts
                .update(id_of(caller), move |post| {
                    like(post);
                    Ok(())
                })
                .await
                .unwrap();
        }),
        Contender::new("HTTP, `GET` and `PATCH`", http.clone(), move |http, caller| async move {
            let path = format!("/v1/docs/{job}_http/{}", id_of(caller));
            for attempt in 0.. {
                let read = http.get(&path).await;
                let patch = json!({"likes": read.body["likes"].as_i64().unwrap() + 1}).to_string();
                match http.send(&format!("PATCH {path}"), &[("if-match", read.header("etag"))], patch).await {
                    stale if stale.status == 412 => back_off(attempt).await,
                    saved => return drop(saved.expect(200)),
                }
            }
        }),
    ];
    contest.run(job, &mut all, peers).await;
    for (collection, contender) in collections.iter().zip(all) {
        let likes: i32 = documents(collection).await.iter().map(|post| post.get_i32("likes").unwrap()).sum();
        assert_eq!(i64::from(likes), contender.calls);
    }
}
