//! Reads and guarded writes of one collection, each in batches.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use bson::{Bson, Document, RawArrayBuf, RawDocumentBuf, rawdoc};

use super::rules::{GUARD_FAILED, Rules};
use crate::combiner::{Batcher, Combiner};
use crate::db::Db;
use crate::reply::{Reply, WriteError};
use crate::singles::{Getter, Inserter};
use crate::value::{self, Keyed};
use crate::{Error, Result};

/// The server runs the statements of one command on one core, so several are in flight.
const SAVE_LANES: u64 = 3;

pub struct Store {
    pub db: Arc<Db>,
    pub rules: Rules,
    getter: Arc<Combiner<Getter>>,
    saver: Arc<Combiner<Saver>>,
    inserter: Arc<Combiner<Inserter>>,
}

pub fn update_command(collection: &str, statements: impl IntoIterator<Item = RawDocumentBuf>) -> RawDocumentBuf {
    rawdoc! {"update": collection, "updates": statements.into_iter().collect::<RawArrayBuf>(), "ordered": false}
}

fn lane_of(document: &Document) -> Result<u64> {
    let id = Keyed::new(document.get("_id").cloned().unwrap_or_default())?;
    Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one(id) % SAVE_LANES)
}

fn unless_guard(error: WriteError) -> Result<bool> {
    if error.code == GUARD_FAILED { Ok(false) } else { Err(error.into()) }
}

/// Whether the one statement of a command passed its guard.
pub fn has_passed(reply: &Reply) -> Result<bool> {
    reply.write_errors().next().map_or(Ok(reply.count() > 0), unless_guard)
}

impl Store {
    pub fn new(db: Arc<Db>, rules: Rules) -> Self {
        let collection = || rules.collection.clone();
        Self {
            getter: Combiner::new(Getter { db: db.clone(), collection: collection() }),
            saver: Combiner::new(Saver { db: db.clone(), collection: collection() }),
            inserter: Combiner::new(Inserter { db: db.clone(), collection: collection() }),
            db,
            rules,
        }
    }

    pub async fn get(&self, id: Bson) -> Result<Document> {
        let id = value::plain("_id", id)?;
        let bytes = if let Bson::ObjectId(_) = id { 16 } else { bson::doc! {"": &id}.to_vec()?.len() };
        self.getter.call((), id, bytes).await
    }

    pub async fn insert(&self, document: &Document) -> Result<()> {
        let raw = value::encode(document)?;
        let bytes = raw.as_bytes().len();
        self.inserter.call((), raw, bytes).await
    }

    /// Stores `next`, if the document is still `before`.
    pub async fn save(&self, before: &Document, next: &Document) -> Result<()> {
        let save = self.rules.save(before, next)?;
        let bytes = save.statement.as_bytes().len();
        let has_passed = match save.goes_alone {
            true => has_passed(&self.db.write(update_command(&self.rules.collection, [save.statement])).await?)?,
            false => self.saver.call(lane_of(before)?, save.statement, bytes).await?,
        };
        if has_passed { Ok(()) } else { Err(self.why_not(before).await) }
    }

    /// Deletes the document, if it is still `before`.
    pub async fn delete(&self, before: &Document) -> Result<()> {
        if has_passed(&self.db.write(self.rules.delete(before)?).await?)? {
            Ok(())
        } else {
            Err(self.why_not(before).await)
        }
    }

    /// Tells a changed document from a deleted one.
    pub async fn why_not(&self, before: &Document) -> Error {
        let current = self.get(before.get("_id").cloned().unwrap_or_default()).await;
        current.map_or_else(|error| error, |current| Error::Stale { current: current.into() })
    }
}

struct Saver {
    db: Arc<Db>,
    collection: String,
}

impl Batcher for Saver {
    type Key = u64;
    type Call = RawDocumentBuf;
    /// Whether it passed its guard.
    type Answer = bool;

    async fn run(&self, _: &u64, statements: Vec<RawDocumentBuf>) -> Result<Vec<Result<bool>>> {
        let mut answers = vec![Ok(true); statements.len()];
        for error in self.db.write(update_command(&self.collection, statements)).await?.write_errors() {
            let index = error.index;
            answers[index] = unless_guard(error);
        }
        Ok(answers)
    }
}
