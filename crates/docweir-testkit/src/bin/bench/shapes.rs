//! The copy and the catch-up on collections and changes unlike the usual orders, and under each feature.

use std::process::Command;

use bson::{Bson, Document, doc};
use docweir_testkit::generate::decimal;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::{Measured, Scratch, cpu_seconds, measure};
use docweir_testkit::workload::{Body, KeyMaker, Orders, integer, object_id, order, random_uuid, scatter, words};
use rand::RngExt;
use rand::rngs::StdRng;

use crate::docweir;
use crate::race::{bare_stream, settled_time};

/// Keeps the loading of tiny documents short.
const DOCUMENTS_MAX: u64 = 3_000_000;

#[derive(Clone, Copy)]
enum Changes {
    Churn,
    HotKey,
    MassDelete,
    Transaction,
}

/// The words after `docweir`, in which `URI`, `HOST`, `LAKE` and `MASKS` are replaced.
type Way = (&'static str, &'static str);
const SYNC: [Way; 1] = [("", "sync URI LAKE db.t")];
const FEATURES: [Way; 5] = [
    SYNC[0],
    (", partitioned", "sync URI LAKE db.t --partition-keys currency"),
    (", masked", "sync --config MASKS"),
    (
        ", `mongodb-sync-table`",
        "mongodb-sync-table --warehouse LAKE --database db --table t --mongodb-conf hosts=HOST \
        --mongodb-conf database=db --mongodb-conf collection=t",
    ),
    (
        ", specified mode",
        "mongodb-sync-table --warehouse LAKE --database db --table t --mongodb-conf hosts=HOST \
        --mongodb-conf database=db --mongodb-conf collection=t --mongodb-conf schema.start.mode=specified \
        --mongodb-conf field.name=_id,status,city --mongodb-conf parser.path=$._id,$.status,$.address.city",
    ),
];

const SHAPES: [(&str, KeyMaker, Body, Changes, &[Way]); 14] = [
    ("orders", object_id, order, Changes::Churn, &FEATURES),
    ("integer keys", integer, order, Changes::Churn, &SYNC),
    ("string keys", |n| format!("user-{:x}", scatter(n)).into(), order, Changes::Churn, &SYNC),
    ("UUID keys", random_uuid, order, Changes::Churn, &SYNC),
    ("compound keys", |n| doc! {"shop": (n % 100) as i32, "no": n as i64}.into(), order, Changes::Churn, &SYNC),
    ("tiny", object_id, |_, id, n| doc! {"_id": id, "n": n as i32}, Changes::Churn, &SYNC),
    ("10 MB", object_id, |rng, id, _| doc! {"_id": id, "text": words(rng, 1_500_000)}, Changes::Churn, &SYNC),
    ("sparse fields", object_id, sparse, Changes::Churn, &SYNC),
    ("deep", object_id, deep, Changes::Churn, &SYNC),
    ("non-ASCII", object_id, foreign, Changes::Churn, &SYNC),
    ("decimals", object_id, decimals, Changes::Churn, &SYNC),
    ("one hot key", object_id, order, Changes::HotKey, &SYNC),
    ("mass delete", object_id, order, Changes::MassDelete, &SYNC),
    ("large transaction", object_id, order, Changes::Transaction, &SYNC),
];

fn sparse(rng: &mut StdRng, id: Bson, _: u64) -> Document {
    let field = |_| match rng.random_range(0..400) {
        n if n % 2 == 0 => (format!("field{n}"), rng.random::<i32>().into()),
        n => (format!("field{n}"), words(rng, 3).into()),
    };
    [("_id".to_owned(), id)].into_iter().chain((0..20).map(field)).collect()
}

fn deep(rng: &mut StdRng, id: Bson, _: u64) -> Document {
    doc! {"_id": id, "tree": (0..20).fold(doc! {}, |inner, n| doc! {"n": n, "s": words(rng, 1), "in": inner})}
}

fn foreign(rng: &mut StdRng, id: Bson, _: u64) -> Document {
    let mut text =
        |first: u32| (0..60).filter_map(|_| char::from_u32(first + rng.random_range(0..60))).collect::<String>();
    doc! {"_id": id, "名前": text(0x4E00), "текст": text(0x410), "more": {"faces": text(0x1F600)}}
}

fn decimals(rng: &mut StdRng, id: Bson, _: u64) -> Document {
    let price = |n| (format!("price{n}"), decimal(&format!("{}E-2", rng.random_range(0..10_000_000))));
    [("_id".to_owned(), id)].into_iter().chain((0..20).map(price)).collect()
}

async fn change(orders: &mut Orders, kind: Changes, count: u64) -> mongodb::error::Result<()> {
    let (collection, first) = (orders.collection.clone(), doc! {"_id": {"$lt": object_id(count)}});
    match kind {
        Changes::Churn => orders.churn(count).await,
        Changes::MassDelete => collection.delete_many(first).await.map(drop),
        Changes::HotKey => {
            let updates = vec![doc! {"q": {"_id": object_id(0)}, "u": {"$inc": {"revision": 1}}}; count as usize / 10];
            for _ in 0..10 {
                collection.client().database("db").run_command(doc! {"update": "t", "updates": &updates}).await?;
            }
            Ok(())
        }
        Changes::Transaction => {
            let mut session = collection.client().start_session().await?;
            session.start_transaction().await?;
            collection.update_many(first, doc! {"$inc": {"revision": 1}}).session(&mut session).await?;
            session.commit_transaction().await
        }
    }
}

/// `chosen` is a part of the names of the shapes to run.
pub async fn run(megabytes: u64, chosen: &[String]) {
    println!(
        "| Shape | Copy, s | Against `mongodump` | CPU s, own and mongod's | Catch-up, s | Against the stream | Peak MiB |"
    );
    for (name, key, body, changes, ways) in SHAPES {
        if !chosen.is_empty() && !chosen.iter().any(|part| name.contains(part)) {
            continue;
        }
        let (cluster, scratch) = (Cluster::replica_set(1, &["--wiredTigerCacheSizeGB", "4"]).await, Scratch::default());
        let (database, uri, mongod) = (cluster.client().await.database("db"), cluster.uri(), cluster.nodes[0].pid());
        let mut orders = Orders::shaped(database.collection("t"), key, body);
        let documents = DOCUMENTS_MAX.min(megabytes * 1_000_000 / orders.document_bytes());
        orders.insert(documents).await.unwrap();
        let before = settled_time(&database).await;
        let folder = |name: &str| scratch.path().join(name).display().to_string();
        let masks =
            format!(
"[mongodb]\nuri = {uri:?}\n[sync]\nwarehouse = {:?}\ncollections = ['db.t']\nmask_key = '0123456789abcdef'
            [sync.tables.'db.t']\nhash = ['email']\ndrop = ['address.street']", folder("masked"));
        std::fs::write(folder("masks"), masks).unwrap();
        let words = |way: usize| {
            let line = ways[way].1.replace("URI", &uri).replace("HOST", &cluster.nodes[0].host());
            line.replace("LAKE", &folder(&way.to_string())).replace("MASKS", &folder("masks"))
        };
        let run = |words: &str| measure(&docweir(&words.split(' ').collect::<Vec<_>>()));
        let sync = |way: usize| -> (Measured, f64) {
            let theirs = cpu_seconds(mongod);
            (run(&format!("{} --once", words(way))), cpu_seconds(mongod) - theirs)
        };
        let dump = || {
            measure(Command::new("mongodump").args(["--quiet", "--uri", &uri, "-d", "db", "-o", &folder("dump")]))
                .seconds
        };
        let (dump, copies) = (dump().min(dump()), (0..ways.len()).map(sync).collect::<Vec<_>>());
        change(&mut orders, changes, (documents / 5).min(150_000)).await.unwrap();
        settled_time(&database).await;
        let stream = bare_stream(&database, before).await;
        for (way, (copy, theirs)) in copies.into_iter().enumerate() {
            let (catch_up, _) = sync(way);
            println!(
                "| {name}{} | {:.1} | {:.1} | {:.1}, {theirs:.1} | {:.2} | {:.1} | {} |",
                ways[way].0,
                copy.seconds,
                copy.seconds / dump,
                copy.cpu_seconds,
                catch_up.seconds,
                stream / catch_up.seconds,
                copy.peak_mib.max(catch_up.peak_mib),
            );
            if let Some(rest) = words(way).strip_prefix("sync") {
                run(&format!("verify{}", rest.replace(" --partition-keys currency", "")));
            } else {
                let table = docweir_paimon::Warehouse::open(&folder(&way.to_string())).await.unwrap();
                let table =
                    docweir_paimon::Table::open(&table, &docweir_paimon::TableName::new("db", "t")).await.unwrap();
                assert_eq!(
                    table.unwrap().view().state().rows(),
                    orders.collection.estimated_document_count().await.unwrap()
                );
            }
        }
    }
}
