//! What a person on call does with a buffer: look, pause, resume, replay and import.

use std::time::Duration;

use bson::{DateTime, Document, doc};
use futures::TryStreamExt;
use futures::future::try_join_all;
use serde::Serialize;
use tokio::time::timeout;

use super::enqueue::Request;
use super::lease::Listed;
use super::op::Message;
use super::{Buffer, Op, Receipt};
use crate::error::invalid;
use crate::reply::Failure;
use crate::{Error, Result};

/// How long the status and a pause wait for the main cluster, which may be why somebody is looking.
const MAIN_WAIT: Duration = Duration::from_secs(3);
const CAPPED_POSITION_LOST: i32 = 136;
const IMPORT_BYTES: usize = 4 << 20;

/// How a buffer stands.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// Whether draining is paused.
    pub paused: bool,
    /// `exact` or `plain`, once a drainer has seen the target.
    pub mode: Option<&'static str>,
    /// `exactly once` or, for a time series, `at least once`.
    pub guarantee: Option<&'static str>,
    /// The bytes that are not drained yet.
    pub backlog_bytes: i64,
    /// The age of the oldest message that is not drained yet.
    pub lag_seconds: f64,
    /// The dead letters; nothing if the main cluster does not answer.
    pub dead: Option<i64>,
    /// Each partition.
    pub partitions: Vec<PartitionStatus>,
}

/// How a partition stands, in offsets.
#[derive(Clone, Debug, Serialize)]
pub struct PartitionStatus {
    /// Where the next message goes.
    pub head: i64,
    /// The messages below this are drained.
    pub done: i64,
    /// The messages below this are trimmed.
    pub floor: i64,
    /// `gap`, if its cursor is outside the buffer.
    pub halted: Option<String>,
    /// Why its drainer waits, if it does.
    pub problem: Option<String>,
}

/// The outcome of a pause or a resume.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Paused {
    /// Whether draining is paused.
    pub paused: bool,
    /// No further `exact` batch can commit.
    pub fenced: bool,
}

/// The outcome of an import.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Imported {
    /// The rows that were enqueued.
    pub count: u64,
    /// The capped collection overwrote rows before they were read.
    pub lost_rows: bool,
}

impl Buffer {
    /// How it stands.
    pub async fn status(&self) -> Result<Status> {
        let (log, state) = (&self.inner.log, self.inner.log.state().await?);
        let look = state.parts.iter().zip(0..).map(async |(part, partition)| {
            let head = log.head(partition).await?;
            let oldest = if part.done < head.end() {
                log.pack_at(partition, part.done).await?.and_then(|pack| pack.at)
            } else {
                None
            };
            let lag_ms = oldest.map_or(0, |at| DateTime::now().timestamp_millis() - at.timestamp_millis());
            let (halted, problem) = (part.halted.clone(), part.problem.clone());
            let status = PartitionStatus { head: head.end(), done: part.done, floor: part.floor, halted, problem };
            Ok::<_, Error>((status, (head.end_bytes - part.done_bytes).max(0), lag_ms))
        });
        let (parts, dead) = tokio::join!(try_join_all(look), timeout(MAIN_WAIT, self.count_dead()));
        let (parts, target) = (parts?, state.target.as_ref());
        Ok(Status {
            paused: state.paused,
            mode: target.map(|target| if target.is_exact { "exact" } else { "plain" }),
            guarantee: target.map(|target| if target.time_field.is_some() { "at least once" } else { "exactly once" }),
            backlog_bytes: parts.iter().map(|(_, bytes, _)| bytes).sum(),
            lag_seconds: parts.iter().map(|(_, _, lag_ms)| *lag_ms).fold(0, i64::max) as f64 / 1000.0,
            dead: dead.ok().and_then(Result::ok),
            partitions: parts.into_iter().map(|(status, ..)| status).collect(),
        })
    }

    /// Stops draining, in every process, until [`Buffer::resume`]. Enqueueing goes on.
    pub async fn pause(&self) -> Result<Paused> {
        let (log, leases) = (&self.inner.log, &self.inner.leases);
        log.change_state(doc! {"$set": {"paused": true}}).await?;
        let fence = async {
            let listed = leases.list().await?;
            let seen = |partition| listed.iter().find(|lease| lease.partition == Some(partition));
            try_join_all((0..log.settings.partitions).map(|partition| leases.fence(partition, seen(partition), None)))
                .await?;
            // A fenced drainer no longer says how far it came.
            try_join_all(
                leases
                    .list()
                    .await?
                    .iter()
                    .filter_map(|lease| Some(log.note(lease.partition?, doc! {"done": lease.pos}))),
            )
            .await
        };
        Ok(Paused { paused: true, fenced: timeout(MAIN_WAIT, fence).await.is_ok_and(|outcome| outcome.is_ok()) })
    }

    /// Lets draining go on. With `accept_gap`, a halted partition goes on from the oldest message that it has not had.
    pub async fn resume(&self, accept_gap: bool) -> Result<Paused> {
        let (log, leases) = (&self.inner.log, &self.inner.leases);
        for partition in (0..log.settings.partitions).filter(|_| accept_gap) {
            // In this order, a cursor that is only moving on never looks out of range.
            let floor = log.state().await?.parts[partition as usize].floor;
            let lease = leases.of(partition).await?;
            let cursor = lease.as_ref().map(Listed::cursor).unwrap_or_default();
            let unseen = log.first_unseen(partition, cursor).await?;
            let nearest =
                unseen.map_or(cursor.pos, |pack| pack.offset).max(floor).min(log.head(partition).await?.end());
            if nearest != cursor.pos {
                leases.fence(partition, lease.as_ref(), Some((cursor.pos, nearest))).await?;
                log.note(partition, doc! {"halted": null, "problem": null, "done": nearest}).await?;
            }
        }
        log.change_state(doc! {"$set": {"paused": false}}).await?;
        self.inner.resumed.notify_waiters();
        Ok(Paused { paused: false, fenced: false })
    }

    /// Enqueues a partition's messages at `offsets` again, into this buffer or another, and returns their count.
    pub async fn replay(&self, partition: u32, offsets: std::ops::Range<i64>, into: &Buffer) -> Result<i64> {
        let log = &self.inner.log;
        if partition >= log.settings.partitions || offsets.start < 0 || offsets.start > offsets.end {
            return invalid(format!(
                "give a partition below {}, and offsets with 0 <= from <= to",
                log.settings.partitions
            ));
        }
        let (mut next, end) = (offsets.start, offsets.end.min(log.head(partition).await?.end()));
        while next < end {
            next += match self.replay_some(partition, next..end, into).await {
                // Repeating the whole call would enqueue the first part twice.
                Err(error) if next > offsets.start => {
                    return Err(Error::Unknown(format!("the offsets below {next} are replayed, and then: {error}")));
                }
                receipt => receipt?.count,
            };
        }
        Ok((end - offsets.start).max(0))
    }

    /// Enqueues as many from the start of `offsets` as fit one request.
    async fn replay_some(&self, partition: u32, offsets: std::ops::Range<i64>, into: &Buffer) -> Result<Receipt> {
        let (log, mut next, end) = (&self.inner.log, offsets.start, offsets.end);
        let floor = log.state().await?.parts[partition as usize].floor;
        let first = log.pack_at(partition, next).await?.filter(|_| next >= floor).ok_or(Error::Trimmed(floor))?;
        let mut request = Request { body: vec![], count: 0, once: None };
        for pack in log.packs(partition, first.offset, 100).await?.iter().take_while(|pack| pack.offset < end) {
            if pack.offset > next || (request.count > 0 && request.body.len() + pack.body.len() > IMPORT_BYTES) {
                break;
            }
            let (messages, count) =
                (Message::all(&pack.body).skip((next - pack.offset) as usize), pack.end().min(end) - next);
            request.body.extend(messages.take(count as usize).flat_map(Message::to_bytes));
            (request.count, next) = (request.count + count, next + count);
        }
        if request.count == 0 {
            return Err(Error::Trimmed(log.state().await?.parts[partition as usize].floor));
        }
        into.enqueue(partition % into.settings().partitions, request).await
    }

    /// Enqueues the `p: false` rows of a classic buffer's collection, beside this buffer, and marks them `p: true`.
    ///
    /// Rows keep their `_id`, so running it again after a crash duplicates nothing.
    pub async fn import(&self, collection: &str) -> Result<Imported> {
        let (db, mut imported) = (&self.inner.log.db, Imported::default());
        let list = bson::rawdoc! {"listCollections": 1, "filter": {"name": collection}, "nameOnly": true};
        if db.ask(db.database.name(), list).await?.first_batch().next().is_none() {
            return invalid(format!("the buffer's database has no collection {collection}; check the name"));
        }
        let rows = db.database.collection::<Document>(collection);
        let open = async || {
            rows.find(doc! {"p": false})
                .hint(mongodb::options::Hint::Keys(doc! {"$natural": 1}))
                .await
                .map_err(Failure::from)
        };
        let (mut cursor, mut ids, mut ops, mut bytes) = (open().await?, Vec::new(), Vec::new(), 0);
        loop {
            let row = cursor.try_next().await.map_err(Failure::from);
            if let Ok(Some(mut row)) = row.clone() {
                row.remove("p");
                let raw = crate::value::encode(&row)?;
                bytes += raw.as_bytes().len();
                ids.extend(row.remove("_id"));
                ops.push(Op::Insert(raw));
            }
            if !ops.is_empty() && (ops.len() >= 1000 || bytes >= IMPORT_BYTES || !matches!(row, Ok(Some(_)))) {
                imported.count += self.send(std::mem::take(&mut ops)).key(collection).await?.count as u64;
                let mark =
                    doc! {"q": {"_id": {"$in": std::mem::take(&mut ids)}}, "u": {"$set": {"p": true}}, "multi": true};
                db.ensure(&doc! {"update": collection, "updates": [mark]}).await?;
                bytes = 0;
            }
            match row {
                Ok(Some(_)) => {}
                Ok(None) => return Ok(imported),
                Err(failure) if failure.code == Some(CAPPED_POSITION_LOST) => {
                    tracing::warn!(
                        "{collection} overwrote rows before they were imported; they are lost, so stop its writers"
                    );
                    (imported.lost_rows, cursor) = (true, open().await?);
                }
                Err(failure) => return Err(failure.into()),
            }
        }
    }
}
