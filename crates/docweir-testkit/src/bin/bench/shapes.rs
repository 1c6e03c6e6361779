//! The copy and the catch-up on collections and changes unlike the usual orders.

use bson::{Bson, Document, doc};
use docweir_testkit::generate::decimal;
use docweir_testkit::workload::{Body, KeyMaker, Orders, integer, object_id, order, random_uuid, scatter, words};
use rand::RngExt;
use rand::rngs::StdRng;

use crate::bed::{Bed, Cost};

const CHANGES_MAX: u64 = 300_000;
/// The smallest cache that mongod takes is a quarter of this.
const BEYOND_CACHE_MEGABYTES: u64 = 1100;
const BEYOND_CACHE: &str = "UUID keys, 4 times the cache";

#[derive(Clone, Copy)]
enum Changes {
    Churn,
    HotKey,
    MassDelete,
    Transaction,
}

const SHAPES: [(&str, KeyMaker, Body, Changes); 14] = [
    ("Integer keys", integer, order, Changes::Churn),
    ("String keys", |n| format!("user-{:x}", scatter(n)).into(), order, Changes::Churn),
    ("Random UUID keys", random_uuid, order, Changes::Churn),
    (BEYOND_CACHE, random_uuid, order, Changes::Churn),
    ("Compound keys", |n| doc! {"shop": (n % 100) as i32, "no": n as i64}.into(), order, Changes::Churn),
    (
        "Tiny documents",
        object_id,
        |_, id, n| doc! {"_id": id, "n": n as i64, "at": n as f64, "on": true},
        Changes::Churn,
    ),
    ("10 MB documents", object_id, |rng, id, _| doc! {"_id": id, "text": words(rng, 1_500_000)}, Changes::Churn),
    ("400 sparse fields", object_id, sparse, Changes::Churn),
    ("Deep nesting", object_id, deep, Changes::Churn),
    ("Non-ASCII text", object_id, foreign, Changes::Churn),
    ("Decimals", object_id, decimals, Changes::Churn),
    ("One hot key", object_id, order, Changes::HotKey),
    ("Mass delete", object_id, order, Changes::MassDelete),
    ("Large transaction", object_id, order, Changes::Transaction),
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
    Cost::heading("Shape; a copy's time against `mongodump`'s, a catch-up's speed against the bare stream's");
    for (name, key, body, changes) in SHAPES.into_iter().filter(|shape| crate::is_chosen(shape.0, chosen)) {
        let megabytes = if name == BEYOND_CACHE { BEYOND_CACHE_MEGABYTES } else { megabytes };
        let mut bed = Bed::new("4", key, body).await;
        // The writes are not timed, and get the large cache.
        let resize_cache = async |bed: &Bed, size| {
            if name == BEYOND_CACHE {
                bed.resize_cache(size).await;
            }
        };
        let documents = megabytes * 1_000_000 / bed.orders.document_bytes();
        bed.orders.insert(documents).await.unwrap();
        let (before, lakes) = (bed.settle().await, ["first", "second"].map(|lake| bed.folder(lake)));
        resize_cache(&bed, "256M").await;
        let sync =
            |bed: &Bed| Cost::fastest(lakes.iter().map(|lake| bed.docweir(&format!("sync URI {lake} db.t --once"))));
        let (dump, copy) = (Cost::fastest([bed.dump(), bed.dump()]), sync(&bed));
        copy.report(&format!("{name}, copy of {documents}"), copy.seconds / dump.seconds);

        let count = CHANGES_MAX.min(documents / 5);
        resize_cache(&bed, "4G").await;
        change(&mut bed.orders, changes, count).await.unwrap();
        bed.settle().await;
        resize_cache(&bed, "256M").await;
        let (stream, catch_up) = (bed.bare_stream(before).await, sync(&bed));
        catch_up.report(&format!("{name}, catch-up on {count}"), stream.seconds / catch_up.seconds);
        resize_cache(&bed, "4G").await;
        bed.docweir(&format!("verify URI {} db.t", lakes[0]));
    }
}
