//! Applies messages to the target collection, together with the move of the cursor where it takes transactions.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bson::{Bson, DateTime, Document, RawArrayBuf, RawDocumentBuf, doc, rawdoc};
use mongodb::ClientSession;

use super::Inner;
use super::lease::Cursor;
use super::log::TargetKind;
use super::op::{Message, Verb};
use crate::db::Topology;
use crate::error::invalid;
use crate::reply::{Failure, Reply, WriteError};
use crate::transaction::Transaction;
use crate::value::{self, Keyed};
use crate::{Error, Result};

pub const DEAD: &str = "docweir_dead";
const NAMESPACE_EXISTS: &str = "code 48";
/// TransactionTooLarge, TransactionTooLargeForCache and the time limit of a transaction.
const TOO_MUCH: [i32; 3] = [257, 388, 290];
/// A batch of many commands is given up for a smaller one after this, well within its lease.
const BATCH_TIME_MAX: Duration = Duration::from_secs(3);

/// Whether an error is the message's own, so that no retry can help. Any other never makes a dead letter.
fn blames_message(code: i32) -> bool {
    // Wrong values, types and paths, conflicting or immutable fields, validators, indexes, size and nesting.
    const OWN: [i32; 26] = [
        2, 9, 14, 15, 28, 34, 40, 52, 53, 54, 55, 56, 57, 61, 66, 72, 121, 171, 201, 224, 241, 10334, 11000, 13026,
        13027, 13068,
    ];
    // Codes from 15,000 name a place in a check.
    OWN.contains(&code) || (code >= 15_000 && code != 46_841)
}

/// How an attempt at some messages ended.
pub enum Applied {
    All,
    /// One is refused. In a transaction nothing was applied, and otherwise those before it were.
    Refused(WriteError),
    /// Fewer at once may pass, or show which one is refused.
    TooMany,
    /// The lease or the cursor is not what this drainer took it for.
    Fenced,
}

/// A move of a partition's cursor.
#[derive(Clone, Copy)]
pub struct Move {
    pub partition: u32,
    pub epoch: i64,
    pub from: i64,
    pub to: i64,
    pub seen: Option<DateTime>,
}

/// A command, and the index of the message that each of its statements stands for.
type Step = (RawDocumentBuf, Vec<usize>);

impl Inner {
    /// What the target is; nothing if it does not exist.
    pub(super) async fn target_kind(&self) -> Result<Option<TargetKind>> {
        let list = rawdoc! {"listCollections": 1, "filter": {"name": self.target.as_str()}};
        let reply = self.main.ask(self.main.database.name(), list).await?;
        let Some(entry) = reply.first_batch().next() else { return Ok(None) };
        if entry.get_str("type")? == "view" {
            return invalid(format!("{} is a view; name a collection as the target", self.target));
        }
        let options = entry.get_document("options")?;
        let time_field =
            options.get_document("timeseries").and_then(|series| series.get_str("timeField")).ok().map(str::to_owned);
        let is_plain = time_field.is_some() || options.get_bool("capped").unwrap_or(false);
        Ok(Some(TargetKind { is_exact: !is_plain && self.main.topology().await? != Topology::Standalone, time_field }))
    }

    /// A transaction over several shards cannot make a collection.
    pub(super) async fn create(&self, collection: &str) -> Result<()> {
        match self.main.ensure(&doc! {"create": collection}).await {
            Err(Error::Rejected(cause)) if cause.contains(NAMESPACE_EXISTS) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// One command for each run of messages of one kind. Those that are `None` count as done.
    fn steps(&self, messages: &[Option<Message<'_>>], is_ordered: bool) -> Vec<Step> {
        let pending: Vec<_> =
            messages.iter().enumerate().filter_map(|(index, message)| Some((index, (*message)?))).collect();
        let step = |run: &[(usize, Message<'_>)]| {
            let (target, statements) =
                (self.target.as_str(), run.iter().map(|(_, message)| message.statement).collect::<RawArrayBuf>());
            let command = match run[0].1.verb {
                Verb::Insert => rawdoc! {"insert": target, "documents": statements, "ordered": is_ordered},
                Verb::Update => rawdoc! {"update": target, "updates": statements},
                Verb::Delete => rawdoc! {"delete": target, "deletes": statements},
            };
            (command, run.iter().map(|(index, _)| *index).collect())
        };
        pending.chunk_by(|a, b| a.1.verb == b.1.verb).map(step).collect()
    }

    pub(super) async fn apply(
        &self,
        session: Option<&mut ClientSession>,
        cursor: Move,
        messages: &[Option<Message<'_>>],
        is_careful: bool,
    ) -> Result<Applied> {
        // A router sends ordered inserts one shard at a time. A transaction lands whole or not at all either way.
        let steps = self.steps(messages, is_careful || session.is_none());
        self.run(session, cursor, steps, messages.len() == 1).await
    }

    /// Stores the message at the cursor as a dead letter, and moves past it.
    pub(super) async fn bury(
        &self,
        session: Option<&mut ClientSession>,
        cursor: Move,
        message: Message<'_>,
        error: &WriteError,
    ) -> Result<Applied> {
        let letter = doc! {
            "_id": {"uuid": self.log.uuid, "partition": cursor.partition, "offset": cursor.from},
            "message": bson::Binary { subtype: bson::spec::BinarySubtype::Generic, bytes: message.to_bytes() },
            "code": error.code,
            "error": error.message.chars().take(1000).collect::<String>(),
            "at": DateTime::now(),
        };
        // A restored cursor can pass a message twice.
        let command =
            doc! {"update": DEAD, "updates": [{"q": {"_id": letter.get("_id")}, "u": &letter, "upsert": true}]};
        match self.run(session, cursor, vec![(RawDocumentBuf::try_from(&command)?, vec![0])], true).await? {
            Applied::Refused(error) => Err(error.into()),
            applied => Ok(applied),
        }
    }

    async fn run(
        &self,
        session: Option<&mut ClientSession>,
        cursor: Move,
        steps: Vec<Step>,
        is_single: bool,
    ) -> Result<Applied> {
        let advance = |to| {
            self.leases.advance(cursor.partition, cursor.epoch, cursor.from, Cursor { pos: to, seen: cursor.seen })
        };
        let moved = |reply: Reply| match reply.write_errors().next() {
            Some(error) => Err(Error::from(error)),
            None => Ok(reply.count() == 1),
        };
        let Some(session) = session else {
            let mut outcome = Applied::All;
            for (command, indexes) in steps {
                if let Some(refusal) = judge(Ok(self.main.write(command).await?), &indexes, is_single)? {
                    outcome = refusal;
                    break;
                }
            }
            let to = match &outcome {
                Applied::All => cursor.to,
                Applied::Refused(error) => cursor.from + error.index as i64,
                _ => cursor.from,
            };
            return Ok(if moved(self.main.write(advance(to)?).await?)? { outcome } else { Applied::Fenced });
        };
        let (started, mut transaction) = (Instant::now(), Transaction::start(&self.main, session).await?);
        let outcome = async {
            if !moved(transaction.run(advance(cursor.to)?).await?)? {
                return Ok(Applied::Fenced);
            }
            for (done, (command, indexes)) in steps.into_iter().enumerate() {
                if done > 0 && started.elapsed() > BATCH_TIME_MAX {
                    return Ok(Applied::TooMany);
                }
                if let Some(refusal) = judge(transaction.run(command).await, &indexes, is_single)? {
                    return Ok(refusal);
                }
            }
            Ok(Applied::All)
        };
        match outcome.await {
            Ok(Applied::All) => Ok(transaction.commit().await.map(|()| Applied::All)?),
            outcome => {
                transaction.abort().await;
                outcome
            }
        }
    }

    /// Which of some inserts are stored already, with the same content.
    pub(super) async fn stored_alike(&self, inserts: &[Message<'_>]) -> Result<Vec<bool>> {
        let documents: Vec<_> =
            inserts.iter().map(|message| Document::try_from(message.statement).unwrap_or_default()).collect();
        let id = |document: &Document| document.get("_id").cloned().unwrap_or(Bson::Null);
        let find =
            doc! {"find": &self.target, "filter": {"_id": {"$in": documents.iter().map(id).collect::<Vec<_>>()}}};
        let mut stored = HashMap::new();
        for document in self.main.read(&find).await?.first_batch().filter_map(|raw| Document::try_from(raw).ok()) {
            stored.insert(Keyed::new(id(&document))?, document);
        }
        let is_alike = |document| {
            Ok(stored.get(&Keyed::new(id(document))?).is_some_and(|found| value::same_fields(found, document)))
        };
        documents.iter().map(is_alike).collect()
    }
}

/// Nothing if a command applied all its messages.
fn judge(reply: Result<Reply, Failure>, indexes: &[usize], is_single: bool) -> Result<Option<Applied>> {
    let (failure, index) = match reply.map(|reply| reply.write_errors().min_by_key(|error| error.index)) {
        Ok(None) => return Ok(None),
        Ok(Some(error)) => (error.clone().failure(), Some(indexes[error.index])),
        Err(failure) => (failure, None),
    };
    let code = failure.code.unwrap_or(0);
    // In a transaction, a router reports a statement's error as the command's.
    match index.or(is_single.then_some(0)) {
        Some(at) if blames_message(code) => {
            Ok(Some(Applied::Refused(WriteError { index: at, code, message: failure.message })))
        }
        _ if !is_single && (blames_message(code) || TOO_MUCH.contains(&code)) => Ok(Some(Applied::TooMany)),
        _ => Err(failure.into()),
    }
}
