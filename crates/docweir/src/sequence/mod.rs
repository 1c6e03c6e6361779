//! Numbers that are never issued twice.
//!
//! ```
//! use docweir::bson::doc;
//!
//! # #[tokio::main]
//! # async fn main() -> docweir::Result<()> {
//! # let weir = docweir::Weir::connect(&std::env::var("DOCWEIR_EXAMPLE_URI").unwrap()).await?;
//! let orders = weir.sequence("orders").numbering("orders", "no").seed_from("orders", "no").open().await?;
//! assert_eq!(orders.insert(&doc! {"total": 5}).await?.number, 1);
//! assert_eq!(orders.take(100).await?, 2..=101);
//! # Ok(())
//! # }
//! ```

mod cache;
mod counter;
mod gapless;
mod settings;

use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bson::{Bson, Document, doc};
use serde::Serialize;

use crate::combiner::Combiner;
use crate::db::Db;
use crate::error::invalid;
use crate::singles::Inserter;
use crate::value::{self, Keyed};
use crate::{Error, Result};
use cache::{Cache, Caches};
use counter::Counter;
use gapless::Appender;
pub use settings::{Builder, GaplessBuilder, Layout, Mode, Seed, Settings};

const SCOPE_BYTES_MAX: usize = 1024;
/// The most numbers that one call takes, and the largest block.
const COUNT_MAX: i64 = 1_000_000_000;

/// A document that is stored with its number.
#[derive(Clone, Debug, PartialEq)]
pub struct Numbered {
    /// Its `_id`.
    pub id: Bson,
    /// Its number.
    pub number: i64,
    /// An earlier call had stored it.
    pub is_repeat: bool,
}

/// The collection that numbered documents go to.
struct Rows {
    db: Arc<Db>,
    collection: String,
    settings: Settings,
}

enum Issuer {
    Counter { counter: Arc<Combiner<Counter>>, inserter: Arc<Combiner<Inserter>>, caches: Caches },
    Gapless(Arc<Combiner<Appender>>),
}

/// One series of numbers. [`Sequence::scope`] gives others under the same name.
#[derive(Clone)]
pub struct Sequence {
    rows: Arc<Rows>,
    issuer: Arc<Issuer>,
    /// Null for the series without a scope.
    scope: Result<Keyed>,
    cache: Option<Arc<Cache>>,
}

impl Sequence {
    async fn open(db: Arc<Db>, name: String, settings: Settings) -> Result<Self> {
        value::short_text("a sequence's name", &name)?;
        value::field_name("field", &settings.field)?;
        settings.scoped_by.as_deref().map(|field| value::field_name("scoped_by", field)).transpose()?;
        if settings.start > settings.max || settings.start < i64::MIN / 2 || !(1..=COUNT_MAX).contains(&settings.block)
        {
            return invalid(format!("start must not be above max, and block must lie between 1 and {COUNT_MAX}"));
        }
        let collection = settings.collection.clone().unwrap_or_else(|| name.clone());
        let rows = Arc::new(Rows { db: db.clone(), collection: collection.clone(), settings });
        let issuer = match rows.settings.mode {
            Mode::Gapless => Issuer::Gapless(Combiner::new(Appender::open(rows.clone()).await?)),
            _ => Issuer::Counter {
                counter: Combiner::new(Counter::open(rows.clone(), name).await?),
                inserter: Combiner::new(Inserter { db, collection }),
                caches: Caches::default(),
            },
        };
        Ok(Self { rows, issuer: Arc::new(issuer), scope: Err(Error::WrongMode), cache: None }.scope(Bson::Null))
    }

    /// Its settings.
    pub fn settings(&self) -> &Settings {
        &self.rows.settings
    }

    /// The series for one tenant, year or other value.
    pub fn scope(&self, scope: impl Into<Bson>) -> Self {
        let scope = value::plain("a scope", scope.into()).and_then(|scope| {
            match value::encode(&doc! {"": &scope})?.as_bytes().len() {
                ..=SCOPE_BYTES_MAX => Keyed::new(scope),
                _ => invalid(format!("a scope may have {SCOPE_BYTES_MAX} bytes as BSON")),
            }
        });
        let cache = match (&*self.issuer, &scope) {
            (Issuer::Counter { caches, .. }, Ok(scope)) if self.settings().mode == Mode::Cached => {
                Some(caches.of(scope))
            }
            _ => None,
        };
        Self { rows: self.rows.clone(), issuer: self.issuer.clone(), scope, cache }
    }

    /// The next number.
    pub async fn next(&self) -> Result<i64> {
        Ok(*self.take(1).await?.end())
    }

    /// The next numbers, all in a row.
    pub async fn take(&self, count: i64) -> Result<RangeInclusive<i64>> {
        let (counter, scope) = self.counter()?;
        if !(1..=COUNT_MAX).contains(&count) {
            return invalid(format!("count must lie between 1 and {COUNT_MAX}"));
        }
        let last = match &self.cache {
            Some(cache) => cache.take(counter, scope, count).await?,
            None => counter.call(scope.clone(), count, 0).await?,
        };
        Ok(last - (count - 1)..=last)
    }

    /// The highest number that was taken, by any process.
    pub async fn last(&self) -> Result<Option<i64>> {
        match &*self.issuer {
            Issuer::Counter { counter, .. } => counter.batcher.read(self.scoped()?).await,
            Issuer::Gapless(appender) => appender.batcher.head(self.scoped()?).await,
        }
    }

    /// Raises the counter to `to`, never lowers it, and returns it. Other processes still use up their blocks.
    pub async fn advance(&self, to: i64) -> Result<i64> {
        let (counter, scope) = self.counter()?;
        if to > self.settings().max {
            return invalid(format!("the sequence ends at {}", self.settings().max));
        }
        let last = counter.batcher.raise(scope, to).await?;
        if let Some(cache) = &self.cache {
            cache.skip_past(to).await;
        }
        Ok(last)
    }

    /// Stores a document with the next number. Repeating it with the same `_id` returns the same number.
    pub async fn insert(&self, document: &impl Serialize) -> Result<Numbered> {
        self.insert_document(bson::serialize_to_document(document)?, None).await
    }

    /// The same. A document without an `_id` gets one that is derived from the key, so a repeat is safe.
    pub async fn insert_document(&self, document: Document, idempotency_key: Option<&str>) -> Result<Numbered> {
        let (mut document, settings) = (value::with_id(document, idempotency_key)?, self.settings());
        if document
            .get(&settings.field)
            .is_some_and(|given| *given != Bson::Null && value::whole(Some(given)) != Some(0))
        {
            return invalid(format!("the sequence sets {}; leave it out, or make it null or 0", settings.field));
        }
        let series = match settings.scoped_by.as_ref().map(|field| (field, document.get(field))) {
            Some((field, None | Some(Bson::Null))) => {
                return invalid(format!("the document needs its scope in {field}"));
            }
            Some((_, Some(scope))) => &self.scope(scope),
            None => self,
        };
        let inserter = match &*self.issuer {
            Issuer::Counter { inserter, .. } => inserter,
            Issuer::Gapless(appender) => {
                let bytes = value::encode(&document)?.as_bytes().len();
                return appender.call(series.scoped()?.clone(), document, bytes).await;
            }
        };
        let number = series.next().await?;
        document.insert(&settings.field, number);
        let raw = value::encode(&document)?;
        let bytes = raw.as_bytes().len();
        match inserter.call((), raw, bytes).await {
            Ok(()) => Ok(Numbered { id: id_of(&document), number, is_repeat: false }),
            // Another unique index may turn a repeat away before that of `_id` does.
            Err(error @ (Error::Exists | Error::Rejected(_))) => self.rows.repeat_of(&document).await?.ok_or(error),
            Err(error) => Err(error),
        }
    }

    fn scoped(&self) -> Result<&Keyed> {
        self.scope.as_ref().map_err(Error::clone)
    }

    fn counter(&self) -> Result<(&Arc<Combiner<Counter>>, &Keyed)> {
        let Issuer::Counter { counter, .. } = &*self.issuer else { return Err(Error::WrongMode) };
        Ok((counter, self.scoped()?))
    }
}

fn id_of(document: &Document) -> Bson {
    document.get("_id").cloned().unwrap_or_default()
}

impl Rows {
    /// The number that an earlier call gave this document, if it is stored.
    async fn repeat_of(&self, document: &Document) -> Result<Option<Numbered>> {
        let (id, field) = (id_of(document), &self.settings.field);
        let Some(mut stored) = self.db.find_one(&self.collection, doc! {"_id": {"$eq": &id}}).await? else {
            return Ok(None);
        };
        let (number, mut document) = (value::whole(stored.remove(field).as_ref()), document.clone());
        document.remove(field);
        let number = number.filter(|_| value::same_fields(&stored, &document)).ok_or(Error::Exists)?;
        Ok(Some(Numbered { id, number, is_repeat: true }))
    }

    /// The highest number that a collection's rows have in a scope.
    async fn highest(&self, collection: &str, field: &str, scope: &Keyed) -> Result<Option<i64>> {
        let mut filter = doc! {field: {"$gte": self.settings.start}};
        filter.extend(self.settings.scoped_by.clone().map(|name| (name, doc! {"$eq": &scope.0}.into())));
        let find = doc! {"find": collection, "filter": filter, "sort": {field: -1}, "limit": 1, "projection": {"_id": 0, field: 1}};
        let reply = self.db.read(&find).await?;
        let highest = reply.first_batch().next().map(|row| {
            let number = Document::try_from(row).ok().and_then(|row| {
                field.split('.').try_fold(Bson::from(row), |at, name| at.as_document()?.get(name).cloned())
            });
            value::whole(number.as_ref())
                .ok_or_else(|| Error::Rejected(format!("the highest {field} in {collection} is no integer or double")))
        });
        highest.transpose()
    }
}

/// Documents of one type, numbered without a gap. Whoever sees a number can see all below it.
pub struct Gapless<T>(Sequence, PhantomData<fn(T)>);

impl<T> Clone for Gapless<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: Serialize> Gapless<T> {
    /// Stores a document with the next number. A document that is refused uses none.
    pub async fn insert(&self, document: &T) -> Result<Numbered> {
        self.0.insert(document).await
    }

    /// The same, and safe to repeat under the same key.
    pub async fn insert_once(&self, document: &T, idempotency_key: &str) -> Result<Numbered> {
        self.0.insert_document(bson::serialize_to_document(document)?, Some(idempotency_key)).await
    }

    /// The series, to ask for its last number.
    pub fn sequence(&self) -> &Sequence {
        &self.0
    }
}
