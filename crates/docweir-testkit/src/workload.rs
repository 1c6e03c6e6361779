//! Seeded orders and changes to them, for tests and benchmarks.

use bson::oid::ObjectId;
use bson::{Bson, DateTime, Document, RawDocumentBuf, doc};
use futures::TryStreamExt;
use mongodb::Collection;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;

const STATUSES: [&str; 5] = ["new", "paid", "packed", "shipped", "returned"];
/// 2026-01-01
pub const START_MS: i64 = 1_767_225_600_000;

/// Makes the n-th `_id`.
pub type KeyMaker = fn(u64) -> Bson;

/// Makes the n-th document, given its `_id`.
pub type Body = fn(&mut StdRng, Bson, u64) -> Document;

/// Spreads consecutive numbers over all 64 bits.
pub fn scatter(n: u64) -> u64 {
    let mixed = (n ^ 0x5851_F42D_4C95_7F2D).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ mixed >> 31).wrapping_mul(0xBF58_476D_1CE4_E5B9)
}

pub fn object_id(n: u64) -> Bson {
    let seconds = (START_MS as u64 / 1000 + n / 100) as u32;
    ObjectId::from_bytes([&seconds.to_be_bytes()[..], &n.to_be_bytes()].concat().try_into().unwrap()).into()
}

pub fn random_uuid(n: u64) -> Bson {
    bson::Uuid::from_bytes((u128::from(scatter(n)) << 64 | u128::from(scatter(!n))).to_be_bytes()).into()
}

pub fn integer(n: u64) -> Bson {
    Bson::Int64(n as i64)
}

/// Words from a vocabulary of 5,000, which compress about as prose does.
pub fn words(rng: &mut StdRng, count: u32) -> String {
    let mut text = String::new();
    for _ in 0..count {
        let letters = scatter(rng.random_range(0..5000)).to_le_bytes();
        text.extend(letters[..3 + usize::from(letters[7]) % 6].iter().map(|byte| char::from(b'a' + byte % 26)));
        text.push(' ');
    }
    text.pop();
    text
}

/// About 550 bytes: eleven scalars, a sub-document and two arrays.
pub fn order(rng: &mut StdRng, id: Bson, n: u64) -> Document {
    let item = |rng: &mut StdRng| {
        doc! {"sku": format!("SKU-{}", rng.random_range(0..50_000)), "count": rng.random_range(1..6), "price": f64::from(rng.random_range(1..9999)) / 100.0}
    };
    let note_words = rng.random_range(0..20);
    doc! {
        "_id": id,
        "number": n as i64,
        "customer": object_id(rng.random_range(0..200_000)),
        "email": words(rng, 2).replace(' ', ".") + "@example.com",
        "status": STATUSES[rng.random_range(0..5)],
        "total": f64::from(rng.random_range(100..100_000)) / 100.0,
        "currency": (["EUR", "USD", "JPY"][rng.random_range(0..3)]),
        "gift": rng.random_ratio(1, 10),
        "revision": 1,
        "created": DateTime::from_millis(START_MS + n as i64 * 1000),
        "updated": DateTime::from_millis(START_MS + n as i64 * 1000 + rng.random_range(0..86_400_000)),
        "note": words(rng, note_words),
        "address": {"street": words(rng, 2), "city": words(rng, 1), "zip": format!("{:05}", rng.random_range(0..99_999))},
        "tags": (0..rng.random_range(0..5)).map(|_| words(rng, 1)).collect::<Vec<_>>(),
        "items": (0..rng.random_range(1..6)).map(|_| item(rng)).collect::<Vec<_>>(),
    }
}

/// Fills a collection with orders and changes them.
pub struct Orders {
    pub collection: Collection<Document>,
    key: KeyMaker,
    body: Body,
    rng: StdRng,
    made: u64,
}

impl Orders {
    pub fn new(collection: Collection<Document>, key: KeyMaker) -> Self {
        Self::shaped(collection, key, order)
    }

    pub fn shaped(collection: Collection<Document>, key: KeyMaker, body: Body) -> Self {
        Self { collection, key, body, rng: StdRng::seed_from_u64(1), made: 0 }
    }

    /// The mean of a few.
    pub fn document_bytes(&self) -> u64 {
        let mut rng = StdRng::seed_from_u64(0);
        (0..20).map(|n| (self.body)(&mut rng, (self.key)(n), n).to_vec().unwrap().len() as u64).sum::<u64>() / 20
    }

    pub async fn insert(&mut self, count: u64) -> mongodb::error::Result<()> {
        let (end, mut sent) = (self.made + count, JoinSet::new());
        while self.made < end {
            let numbers = self.made..end.min(self.made + 5000);
            self.made = numbers.end;
            let order = |n| RawDocumentBuf::try_from((self.body)(&mut self.rng, (self.key)(n), n)).unwrap();
            let (orders, collection): (Vec<_>, _) = (numbers.map(order).collect(), self.collection.clone_with_type());
            // The next batch is made while the server stores this one.
            sent.join_next().await.map_or(Ok(()), Result::unwrap)?;
            sent.spawn(async move { Collection::<RawDocumentBuf>::insert_many(&collection, orders).await.map(drop) });
        }
        sent.join_next().await.map_or(Ok(()), Result::unwrap)
    }

    /// Updates orders chosen at random, some of which may be gone.
    pub async fn update(&mut self, count: u64) -> mongodb::error::Result<()> {
        let update = |id, rng: &mut StdRng| {
            doc! {"q": {"_id": id}, "u": {"$set": {"status": STATUSES[rng.random_range(0..5)]}, "$inc": {"revision": 1}}}
        };
        self.write("update", "updates", count, update).await
    }

    /// Seven updates, two inserts and one delete in every ten changes.
    pub async fn churn(&mut self, count: u64) -> mongodb::error::Result<()> {
        self.update(count * 7 / 10).await?;
        self.insert(count / 5).await?;
        self.delete(count / 10).await
    }

    /// Deletes orders chosen at random, some of which may be gone.
    pub async fn delete(&mut self, count: u64) -> mongodb::error::Result<()> {
        self.write("delete", "deletes", count, |id, _| doc! {"q": {"_id": id}, "limit": 1}).await
    }

    async fn write(
        &mut self,
        verb: &str,
        list: &str,
        count: u64,
        statement: impl Fn(Bson, &mut StdRng) -> Document,
    ) -> mongodb::error::Result<()> {
        let database = self.collection.client().database(&self.collection.namespace().db);
        for start in (0..count).step_by(5000) {
            let one = |_| statement((self.key)(self.rng.random_range(0..self.made)), &mut self.rng);
            let statements: Vec<_> = (start..count.min(start + 5000)).map(one).collect();
            database.run_command(doc! {verb: self.collection.name(), list: statements, "ordered": false}).await?;
        }
        Ok(())
    }
}

/// Every document of a collection.
pub async fn documents(collection: &Collection<Document>) -> Vec<Document> {
    collection.find(doc! {}).await.unwrap().try_collect().await.unwrap()
}
