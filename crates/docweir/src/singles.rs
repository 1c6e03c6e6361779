//! Inserts single documents in batches, and reads single documents in batches.

use std::collections::HashMap;
use std::sync::Arc;

use bson::{Bson, Document, RawArrayBuf, RawDocumentBuf, doc, rawdoc};
use futures::future::join_all;

use crate::combiner::Batcher;
use crate::db::Db;
use crate::value::Keyed;
use crate::{Error, Result};

pub const ID_INDEX: &str = "_id_";

pub fn insert_command(
    collection: &str,
    documents: impl IntoIterator<Item = RawDocumentBuf>,
    ordered: bool,
) -> RawDocumentBuf {
    rawdoc! {"insert": collection, "documents": documents.into_iter().collect::<RawArrayBuf>(), "ordered": ordered}
}

/// A document whose `_id` is taken gets [`Error::Exists`].
pub struct Inserter {
    pub db: Arc<Db>,
    pub collection: String,
}

impl Batcher for Inserter {
    type Key = ();
    type Call = RawDocumentBuf;
    type Answer = ();

    async fn run(&self, _: &(), documents: Vec<RawDocumentBuf>) -> Result<Vec<Result<()>>> {
        let mut answers = vec![Ok(()); documents.len()];
        for error in self.db.write(insert_command(&self.collection, documents, false)).await?.write_errors() {
            let index = error.index;
            answers[index] = Err(if error.collides_on(ID_INDEX) { Error::Exists } else { error.into() });
        }
        Ok(answers)
    }
}

/// Reads documents by `_id`s that [`crate::value::plain`] has passed.
pub struct Getter {
    pub db: Arc<Db>,
    pub collection: String,
}

impl Batcher for Getter {
    type Key = ();
    type Call = Bson;
    type Answer = Document;

    async fn run(&self, _: &(), ids: Vec<Bson>) -> Result<Vec<Result<Document>>> {
        let mut found = HashMap::new();
        if ids.len() > 1 {
            for raw in
                self.db.read(&doc! {"find": &self.collection, "filter": {"_id": {"$in": &ids}}}).await?.first_batch()
            {
                if let Ok(document) = Document::try_from(raw) {
                    found.insert(Keyed::new(document.get("_id").cloned().unwrap_or_default())?, document);
                }
            }
        }
        // One that is missing may be stored as an equal number, under a collation, or beyond the reply's size.
        let answers = ids.into_iter().map(|id| {
            let known = Keyed::new(id.clone()).ok().and_then(|id| found.get(&id).cloned());
            async move {
                match known {
                    Some(document) => Ok(document),
                    None => self.db.find_one(&self.collection, doc! {"_id": id}).await?.ok_or(Error::NotFound),
                }
            }
        });
        Ok(join_all(answers).await)
    }
}
