//! Dense append: read the highest number, and insert the next ones in order under a unique index.

use std::collections::VecDeque;
use std::sync::Arc;

use bson::{Document, rawdoc};

use super::{Numbered, Rows, id_of};
use crate::combiner::Batcher;
use crate::db::Backoff;
use crate::error::invalid;
use crate::singles::{ID_INDEX, insert_command};
use crate::value::{Keyed, encode};
use crate::{Error, Result};

const NAMESPACE_NOT_FOUND: i32 = 26;

pub struct Appender {
    rows: Arc<Rows>,
    /// The name of the unique index.
    index: String,
}

impl Appender {
    pub(super) async fn open(rows: Arc<Rows>) -> Result<Self> {
        let (collection, settings) = (&rows.collection, &rows.settings);
        let wanted: Vec<_> = settings.scoped_by.iter().chain([&settings.field]).collect();
        let indexes: Vec<Document> =
            match rows.db.ask(rows.db.database.name(), rawdoc! {"listIndexes": collection.as_str()}).await {
                Err(failure) if failure.code == Some(NAMESPACE_NOT_FOUND) => vec![],
                reply => reply?.first_batch().map(Document::try_from).collect::<Result<_, _>>()?,
            };
        if indexes.iter().any(|index| index.contains_key("expireAfterSeconds")) {
            return invalid(format!("{collection} has a TTL index, whose deletes would leave gaps; drop it"));
        }
        let guards = |index: &&Document| {
            let is_whole = !index.contains_key("partialFilterExpression") && !index.get_bool("sparse").unwrap_or(false);
            is_whole
                && index.get_bool("unique").unwrap_or(false)
                && index.get_document("key").is_ok_and(|key| key.keys().eq(wanted.iter().copied()))
        };
        let Some(index) = indexes.iter().find(guards).and_then(|index| index.get_str("name").ok()) else {
            let keys: Document = wanted.into_iter().map(|field| (field.clone(), 1.into())).collect();
            return invalid(format!(
                "gapless numbers need a unique index; run db.getCollection({collection:?}).createIndex({keys}, {{unique: true}})"
            ));
        };
        Ok(Self { index: index.to_owned(), rows })
    }

    pub async fn head(&self, scope: &Keyed) -> Result<Option<i64>> {
        self.rows.highest(&self.rows.collection, &self.rows.settings.field, scope).await
    }

    /// Answers some of the waiting documents, from the front.
    async fn attempt(
        &self,
        scope: &Keyed,
        waiting: &mut VecDeque<Document>,
        answers: &mut Vec<Result<Numbered>>,
    ) -> Result<()> {
        let Rows { db, collection, settings } = &*self.rows;
        // Reading the head each time also keeps the last winner from having a head start over other processes.
        let head = self.head(scope).await?.unwrap_or(settings.start - 1);
        let count = waiting.len().min(settings.max.saturating_sub(head).max(0) as usize);
        if count == 0 {
            let repeat = self.rows.repeat_of(&waiting[0]).await;
            answers.push(repeat.and_then(|repeat| repeat.ok_or(Error::Exhausted)));
            waiting.pop_front();
            return Ok(());
        }
        let numbered = waiting.iter_mut().take(count).zip(1..).map(|(document, step)| {
            document.insert(&settings.field, head + step);
            encode(document)
        });
        let reply = match db.write(insert_command(collection, numbered.collect::<Result<Vec<_>>>()?, true)).await {
            Err(unknown @ Error::Unknown(_)) => {
                let mut may_have_landed = true;
                for document in waiting.drain(..count) {
                    let stored =
                        if may_have_landed { self.rows.repeat_of(&document).await.ok().flatten() } else { None };
                    may_have_landed = stored.is_some();
                    answers.push(stored.map(|stored| Numbered { is_repeat: false, ..stored }).ok_or(unknown.clone()));
                }
                return Ok(());
            }
            reply => reply?,
        };
        let error = reply.write_errors().next();
        let landed = waiting.drain(..error.as_ref().map_or(count, |error| error.index)).zip(1..);
        answers.extend(
            landed.map(|(document, step)| Ok(Numbered { id: id_of(&document), number: head + step, is_repeat: false })),
        );
        if let Some(error) = error.filter(|error| !error.collides_on(&self.index)) {
            let document = waiting.pop_front().expect("the error is about one of them");
            // A repeat can break any unique index first.
            let repeat =
                if error.code == crate::reply::DUPLICATE_KEY { self.rows.repeat_of(&document).await } else { Ok(None) };
            let refusal = if error.collides_on(ID_INDEX) { Error::Exists } else { error.into() };
            answers.push(repeat.and_then(|repeat| repeat.ok_or(refusal)));
        }
        Ok(())
    }
}

impl Batcher for Appender {
    type Key = Keyed;
    type Call = Document;
    type Answer = Numbered;

    async fn run(&self, scope: &Keyed, documents: Vec<Document>) -> Result<Vec<Result<Numbered>>> {
        let (mut waiting, mut answers) = (VecDeque::from(documents), Vec::new());
        let backoff = Backoff::new(self.rows.db.deadline);
        while !waiting.is_empty() {
            let outcome = if backoff.has_time() {
                self.attempt(scope, &mut waiting, &mut answers).await
            } else {
                Err(Error::Overloaded)
            };
            if let Err(error) = outcome {
                answers.extend(waiting.drain(..).map(|_| Err(error.clone())));
            }
        }
        Ok(answers)
    }
}
