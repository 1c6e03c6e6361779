//! A counter that holds the last number issued, in our layout or another tool's.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bson::{Bson, Document, doc};

use super::{Layout, Rows};
use crate::combiner::Batcher;
use crate::reply::{DUPLICATE_KEY, number};
use crate::value::{Keyed, narrow, whole};
use crate::{Error, Result};

/// Past this many scopes, what was seen of them is forgotten.
pub const SCOPES_MAX: usize = 100_000;

pub struct Counter {
    rows: Arc<Rows>,
    name: String,
    collection: &'static str,
    field: &'static str,
    /// The highest value of each scope that this process has seen.
    seen: Mutex<HashMap<Keyed, i64>>,
}

impl Counter {
    pub(super) async fn open(rows: Arc<Rows>, name: String) -> Result<Self> {
        let (collection, field) = match rows.settings.layout {
            Layout::Docweir => ("docweir_sequences", "seq"),
            Layout::Classic => ("sequences", "seq"),
            Layout::MongooseSequence => ("counters", "seq"),
            Layout::MongoidAutoinc => ("auto_increment_counters", "c"),
            Layout::Doctrine => ("doctrine_increment_ids", "current_id"),
        };
        if rows.settings.layout == Layout::MongooseSequence {
            // The plugin makes the same index, without which a race would leave two counters.
            let index = doc! {"key": {"id": 1, "reference_value": 1}, "name": "id_1_reference_value_1", "unique": true};
            rows.db.ensure(&doc! {"createIndexes": collection, "indexes": [index]}).await?;
        }
        Ok(Self { rows, name, collection, field, seen: Mutex::default() })
    }

    pub fn block(&self) -> i64 {
        self.rows.settings.block
    }

    fn filter(&self, scope: &Keyed) -> Document {
        let (name, settings) = (&self.name, &self.rows.settings);
        match (settings.layout, &scope.0, &settings.scoped_by) {
            (Layout::MongooseSequence, scope, Some(field)) if *scope != Bson::Null => {
                doc! {"id": name, "reference_value": {"$eq": {field: scope}}}
            }
            (Layout::MongooseSequence, scope, _) => doc! {"id": name, "reference_value": {"$eq": scope}},
            (_, Bson::Null, _) => doc! {"_id": name},
            (Layout::MongoidAutoinc, Bson::String(scope), _) => doc! {"_id": format!("{name}_{scope}")},
            (Layout::MongoidAutoinc, scope, _) if let Some(scope) = whole(Some(scope)) => {
                doc! {"_id": format!("{name}_{scope}")}
            }
            (_, scope, _) => doc! {"_id": {"$eq": {"name": name, "scope": scope}}},
        }
    }

    pub async fn read(&self, scope: &Keyed) -> Result<Option<i64>> {
        let value = |counter: Document| {
            whole(counter.get(self.field)).ok_or_else(|| {
                Error::Rejected(format!(
                    "the counter in {} has no number in {}; check the layout",
                    self.collection, self.field
                ))
            })
        };
        self.rows.db.find_one(self.collection, self.filter(scope)).await?.map(value).transpose()
    }

    /// Makes the counter at least `to`, and returns it.
    pub async fn raise(&self, scope: &Keyed, to: i64) -> Result<i64> {
        let (settings, seed) = (&self.rows.settings, self.seed(scope).await?);
        let value =
            self.upsert(scope, doc! {"$max": {self.field: narrow(to.max(seed.unwrap_or(settings.start - 1)))}}).await?;
        // Whoever advances a counter after a restore answers for the numbers between.
        self.note(scope, value);
        Ok(value)
    }

    async fn seed(&self, scope: &Keyed) -> Result<Option<i64>> {
        let Some(seed) = &self.rows.settings.seed_from else { return Ok(None) };
        self.rows.highest(&seed.collection, &seed.field, scope).await
    }

    async fn upsert(&self, scope: &Keyed, update: Document) -> Result<i64> {
        let command = doc! {"findAndModify": self.collection, "query": self.filter(scope), "update": update, "upsert": true, "new": true};
        let reply = match self.rows.db.ensure(&command).await {
            // Somebody else has made it meanwhile.
            Err(Error::Rejected(cause)) if cause.contains(&format!("code {DUPLICATE_KEY}")) => {
                self.rows.db.ensure(&command).await?
            }
            reply => reply?,
        };
        match reply.value().and_then(|counter| number(counter, self.field)) {
            Some(value) => Ok(value),
            None => self.read(scope).await?.ok_or(Error::NotFound),
        }
    }

    fn note(&self, scope: &Keyed, value: i64) {
        let mut seen = self.seen.lock().unwrap();
        if seen.len() >= SCOPES_MAX {
            seen.clear();
        }
        seen.insert(scope.clone(), value);
    }

    /// Makes the counter if it is missing, and lifts it above the rows.
    async fn prepare(&self, scope: &Keyed) -> Result<i64> {
        let update = match self.seed(scope).await? {
            Some(highest) => doc! {"$max": {self.field: narrow(highest)}},
            None => doc! {"$setOnInsert": {self.field: narrow(self.rows.settings.start - 1)}},
        };
        self.upsert(scope, update).await
    }

    /// Adds `count`, and returns the last of the new numbers.
    async fn add(&self, scope: &Keyed, count: i64) -> Result<i64> {
        let known = self.seen.lock().unwrap().get(scope).copied();
        let seen = match known {
            Some(seen) => seen,
            None => self.prepare(scope).await?,
        };
        let (mut query, highest) = (self.filter(scope), self.rows.settings.max.saturating_sub(count));
        query.insert(self.field, doc! {"$gte": seen, "$lte": highest});
        let command = doc! {"findAndModify": self.collection, "query": query, "update": {"$inc": {self.field: narrow(count)}}, "new": true};
        let reply = match self.rows.db.write((&command).try_into()?).await {
            // Nobody has those numbers, so they can be left unused.
            Err(Error::Unknown(_)) => self.rows.db.write((&command).try_into()?).await,
            reply => reply,
        };
        if let Some(last) =
            reply.map_err(Error::nothing_written)?.value().and_then(|counter| number(counter, self.field))
        {
            self.note(scope, last);
            return Ok(last);
        }
        Err(if seen > highest || self.read(scope).await? > Some(highest) {
            Error::Exhausted
        } else {
            Error::Rewound(seen)
        })
    }
}

impl Batcher for Counter {
    type Key = Keyed;
    /// How many numbers.
    type Call = i64;
    /// The last of them.
    type Answer = i64;

    async fn run(&self, scope: &Keyed, counts: Vec<i64>) -> Result<Vec<Result<i64>>> {
        let total = counts.iter().sum();
        match self.add(scope, total).await {
            Err(Error::Exhausted) if counts.len() > 1 => {
                let (mut answers, mut too_many) = (Vec::new(), i64::MAX);
                for count in counts {
                    let answer = if count < too_many { self.add(scope, count).await } else { Err(Error::Exhausted) };
                    too_many = if answer == Err(Error::Exhausted) { too_many.min(count) } else { too_many };
                    answers.push(answer);
                }
                Ok(answers)
            }
            last => {
                let mut dealt = last? - total;
                Ok(counts.into_iter().map(|count| (dealt += count, Ok(dealt)).1).collect())
            }
        }
    }
}
