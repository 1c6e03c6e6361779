//! Reads dirty keys from a replica set's oplog. No delta is ever interpreted.

use bson::{RawArrayBuf, Timestamp, rawdoc};

use super::failure::Failure;
use super::server::{Batches, Reply, Server};
use crate::raw::{self, Value};
use crate::source::{Changes, LogRequest, LogTime};
use crate::{Error, Result};

const BATCH_ENTRIES: u32 = 20_000;

/// The fields of an entry, or of an operation wrapped in one, that say what it touched.
#[derive(Default)]
pub struct Entry<'a> {
    time: Option<LogTime>,
    op: &'a [u8],
    name: &'a [u8],
    object: Option<Value<'a>>,
    filter: Option<Value<'a>>,
    collection_uuid: Option<Value<'a>>,
    previous: Option<LogTime>,
    from_migration: bool,
}

impl<'a> Entry<'a> {
    pub fn parse(entry: Value<'a>) -> Self {
        let mut parsed = Self::default();
        for (name, value) in raw::fields(entry.bytes) {
            match name {
                b"ts" => parsed.time = LogTime::of(value),
                b"op" => parsed.op = value.as_text().unwrap_or_default(),
                b"ns" => parsed.name = value.as_text().unwrap_or_default(),
                b"o" => parsed.object = Some(value),
                b"ui" => parsed.collection_uuid = Some(value),
                b"o2" => parsed.filter = Some(value),
                b"prevOpTime" => {
                    parsed.previous = value.get("ts").and_then(LogTime::of).filter(|time| time.seconds > 0)
                }
                b"fromMigrate" => parsed.from_migration = value.bytes == [1],
                _ => {}
            }
        }
        parsed
    }

    fn has(&self, field: &str) -> bool {
        self.op == b"c" && self.object.is_some_and(|command| command.get(field).is_some())
    }

    /// Whether it is part of a transaction that takes effect at a later entry, or never.
    fn is_pending(&self) -> bool {
        self.has("partialTxn") || self.has("prepare")
    }

    /// Whether it commits a transaction whose operations stand in earlier entries.
    fn ends_chain(&self) -> bool {
        (self.has("applyOps") && self.has("count")) || self.has("commitTransaction")
    }

    /// Reports what it did as having happened at `time`.
    pub fn report(&self, time: LogTime, changes: &mut Changes) -> Result<()> {
        let keyed = match self.op {
            _ if self.from_migration => return Ok(()),
            b"i" | b"d" => self.object,
            b"u" => self.filter,
            b"c" => return self.report_command(time, changes),
            _ => return Ok(()),
        };
        match keyed.and_then(|document| document.get("_id")) {
            Some(id) => changes.changed(time, self.name, id),
            None => {
                // Without a key, only a reconcile can tell what changed.
                changes.replaced(time, self.name);
                Ok(())
            }
        }
    }

    fn report_command(&self, time: LogTime, changes: &mut Changes) -> Result<()> {
        let Some(command) = self.object else { return Ok(()) };
        let Some((verb, subject)) = raw::fields(command.bytes).next() else { return Ok(()) };
        // Any cluster may have dropped a collection of this name.
        let ended = [self.collection_uuid, command.get("dropTarget")].map(|uuid| uuid?.as_uuid());
        if changes.sought().is_some_and(|sought| !ended.contains(&Some(sought))) {
            return Ok(());
        }
        match verb {
            b"applyOps" => {
                raw::fields(subject.bytes).try_for_each(|(_, inner)| Entry::parse(inner).report(time, changes))?;
            }
            b"drop" | b"emptycapped" => {
                let database = self.name.strip_suffix(b"$cmd").unwrap_or_default();
                changes.replaced(time, &[database, subject.as_text().unwrap_or_default()].concat());
            }
            b"renameCollection" => {
                for name in [Some(subject), command.get("to")].into_iter().filter_map(|name| name?.as_text()) {
                    changes.replaced(time, name);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

pub async fn read(server: &Server, request: LogRequest<'_>, changes: &mut Changes) -> Result<LogTime> {
    let (after, until) = (request.positions[0], request.until);
    let names: RawArrayBuf = request.names.iter().map(|name| name.to_string()).collect();
    let positions: RawArrayBuf = request.positions.iter().chain([&until]).map(|time| Timestamp::from(*time)).collect();
    let command = rawdoc! {
        "find": "oplog.rs",
        "filter": {
            "ts": {"$gte": Timestamp::from(after), "$lte": Timestamp::from(until)},
            // Wrapped writes stand under admin.$cmd. The positions' own entries prove, in the same read and on
            // the same member, that the log has neither rolled over nor forked.
            "$or": [{"ns": {"$in": names}}, {"op": "c"}, {"ts": {"$in": positions}}],
        },
        "readConcern": {"level": "majority", "afterClusterTime": Timestamp::from(until)},
        "batchSize": i64::from(BATCH_ENTRIES),
    };
    let patience = server.patience(after);
    let batches = Batches { size: Some(BATCH_ENTRIES), ..Batches::default() };
    let mut cursor = server.cursor("local", command, batches, &patience).await?;
    let mut unproven = request.positions.iter().copied().peekable();
    let mut end = after;
    'log: while let Some(reply) = cursor.next().await? {
        for entry in reply.documents().map(Entry::parse) {
            let time = entry.time.ok_or_else(|| Error::Unavailable("an oplog entry has no time".into()))?;
            while unproven.next_if_eq(&time).is_some() {}
            if unproven.peek().is_some_and(|position| *position < time) {
                break 'log;
            }
            if time > after && !entry.is_pending() {
                entry.report(time, changes)?;
                if entry.ends_chain() {
                    report_chain(server, entry.previous, time, changes).await?;
                }
            }
            end = time;
            if changes.is_full() && time > after {
                break 'log;
            }
        }
    }
    patience.reset();
    let is_whole = end == until || changes.is_full();
    match unproven.next_if(|position| *position <= if is_whole { end } else { until }) {
        None if is_whole => Ok(end),
        None => Err(Error::Unavailable("the end of the oplog was rolled back".into())),

        Some(missing) if oldest(server).await?.is_some_and(|(oldest, _)| oldest <= missing) => {
            Err(Error::Forked(missing))
        }
        Some(_) => Err(Error::HistoryLost),
    }
}

/// Follows a transaction's entries backward, even to before the position.
async fn report_chain(
    server: &Server,
    mut link: Option<LogTime>,
    commit: LogTime,
    changes: &mut Changes,
) -> Result<()> {
    let caught_up = rawdoc! {"level": "majority", "afterClusterTime": Timestamp::from(commit)};
    while let Some(time) = link.map(Timestamp::from) {
        let command = rawdoc! {"find": "oplog.rs", "filter": {"ts": {"$gte": time, "$lte": time}}, "limit": 1, "readConcern": caught_up.clone()};
        let replies = server.replies("local", command, Batches::default()).await?;
        let entry = Entry::parse(replies.iter().flat_map(Reply::documents).next().ok_or(Error::HistoryLost)?);
        entry.report(commit, changes)?;
        link = entry.previous;
    }
    Ok(())
}

/// The time of the oldest entry, and whether it is the first that the replica set ever wrote.
pub async fn oldest(server: &Server) -> Result<Option<(LogTime, bool)>, Failure> {
    let command =
        rawdoc! {"find": "oplog.rs", "sort": {"$natural": 1}, "limit": 1, "projection": {"ts": 1, "o.msg": 1}};
    let replies = server.replies("local", command, Batches::default()).await?;
    Ok(replies.iter().flat_map(Reply::documents).map(Entry::parse).find_map(|entry| {
        let message = entry.object.and_then(|object| object.get("msg")?.as_text());
        Some((entry.time?, message == Some(b"initiating set")))
    }))
}

pub async fn reaches(server: &Server, time: LogTime) -> Result<bool> {
    Ok(oldest(server).await?.is_some_and(|(oldest, is_first)| is_first || oldest <= time))
}

/// The time of the last entry before `time`, or of the first that the replica set ever wrote.
pub async fn entry_before(server: &Server, time: LogTime) -> Result<Option<LogTime>> {
    let filter = rawdoc! {"ts": {"$lt": Timestamp::from(time)}};
    let command =
        rawdoc! {"find": "oplog.rs", "filter": filter, "sort": {"$natural": -1}, "limit": 1, "projection": {"ts": 1}};
    let replies = server.replies("local", command, Batches::default()).await?;
    match replies.iter().flat_map(Reply::documents).find_map(|entry| Entry::parse(entry).time) {
        None => Ok(oldest(server).await?.and_then(|(oldest, is_first)| is_first.then_some(oldest))),
        found => Ok(found),
    }
}
