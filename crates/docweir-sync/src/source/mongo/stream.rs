//! Reads dirty keys from a change stream. Events carry keys only, so none can pass the 16 MB limit.

use std::time::Duration;

use bson::{RawArrayBuf, RawBson, RawDocumentBuf, Timestamp, rawdoc};
use uuid::Uuid;

use super::failure::Failure;
use super::server::{Batches, Reply, Server, WIRE_VERSION_6_0};
use crate::raw::{self, Value};
use crate::source::{Changes, LogRequest, LogTime, Topology};
use crate::{Error, Namespace, Result};

const BATCH_EVENTS: u32 = 10_000;
const TIME_LIMIT_EXPIRED: i32 = 50;

/// A time, not a token, is stored: a token is rejected once the filter no longer admits its event.
fn stream_stage(start: LogTime, whole_cluster: bool, expanded: bool) -> RawDocumentBuf {
    let mut options = rawdoc! {"startAtOperationTime": Timestamp::from(start), "allChangesForCluster": whole_cluster};
    if expanded {
        options.append(bson::cstr!("showExpandedEvents"), true);
    }
    rawdoc! {"$changeStream": options}
}

fn batches(server: &Server, size: u32) -> Batches {
    // A router has to hear from every shard, and an idle one speaks every ten seconds.
    let wait = Duration::from_millis(if server.topology == Topology::Sharded { 500 } else { 1 });
    Batches { size: Some(size), wait: Some(wait), from_primary: false }
}

/// Admits changes to `names`, renames onto them, and the end of a database's stream.
fn filter(names: &[Namespace]) -> RawDocumentBuf {
    let mut choices = RawArrayBuf::new();
    for group in names.chunk_by(|a, b| a.database == b.database) {
        let collections: RawArrayBuf = group.iter().map(|name| name.collection.as_str()).collect();
        choices.push(rawdoc! {"ns.db": group[0].database.as_str(), "ns.coll": {"$in": collections}});
    }
    choices.push(rawdoc! {"operationType": {"$in": ["rename", "invalidate"]}});
    rawdoc! {"$match": {"$or": choices}}
}

pub async fn read(server: &Server, request: LogRequest<'_>, changes: &mut Changes) -> Result<LogTime> {
    let (after, until) = (request.positions[0], request.until);
    let database = request.names[0].database.as_str();
    let whole_cluster = request.names.iter().any(|name| name.database != database);
    // Any cluster may have dropped a collection of this name. Only expanded events say which one it was.
    let sought = changes.sought().filter(|_| server.wire_version >= WIRE_VERSION_6_0);
    let mut kept = rawdoc! {"operationType": 1, "clusterTime": 1, "ns": 1, "to": 1, "documentKey": 1};
    if sought.is_some() {
        kept.append(bson::cstr!("collectionUUID"), 1);
        kept.append(bson::cstr!("operationDescription.dropTarget"), 1);
    }
    let mut pipeline = RawArrayBuf::from_iter([stream_stage(after.offset(1), whole_cluster, sought.is_some())]);
    // A collection's own stream needs no filter, which saves the server a quarter of its work.
    let scope = match request.names {
        [only] if changes.sought().is_none() => RawBson::from(only.collection.as_str()),
        names => {
            pipeline.push(filter(names));
            RawBson::from(1)
        }
    };
    pipeline.push(rawdoc! {"$project": kept});
    let command = rawdoc! {
        "aggregate": scope,
        "pipeline": pipeline,
        "readConcern": {"level": "majority", "afterClusterTime": Timestamp::from(until)},
        "cursor": {"batchSize": i64::from(BATCH_EVENTS)},
    };
    let (database, patience) = (if whole_cluster { "admin" } else { database }, server.patience(after));
    let mut cursor = server.cursor(database, command, batches(server, BATCH_EVENTS), &patience).await?;

    let (mut last, mut name) = (after, Vec::new());
    let end = 'log: loop {
        let reply = cursor.next().await?.ok_or_else(|| Error::Unavailable("the change stream ended".into()))?;
        for event in reply.documents().map(Event::parse) {
            let time = event.time.ok_or_else(|| Error::Unavailable("a change event has no time".into()))?;
            if time > until {
                break 'log until;
            }
            // A transaction's events share one time, so a batch ends only where the time changes.
            if time > last && last > after && changes.is_full() {
                break 'log last;
            }
            if event.operation == b"invalidate" {
                break 'log time;
            }
            if sought.is_none_or(|uuid| event.ends(uuid)) {
                event.report(time, &mut name, changes)?;
            }
            last = time;
        }
        if has_passed(&reply, until, server.topology)? {
            break until;
        }
    };
    patience.reset();
    Ok(end)
}

/// Whether every event through `until` has been delivered. An empty batch alone does not say so.
fn has_passed(reply: &Reply, until: LogTime, topology: Topology) -> Result<bool> {
    let token = reply.in_cursor("postBatchResumeToken").and_then(|token| token.get("_data")?.as_text());
    let scanned = token.and_then(token_time).ok_or_else(|| {
        Error::Refused("this server's resume tokens have a layout that docweir does not know; upgrade docweir".into())
    })?;
    // A new stream's token names its start before anything is read, and a full batch can end inside a time.
    let has_drained = reply.in_cursor("nextBatch").is_some() && reply.documents().next().is_none();
    Ok(scanned > until || (scanned == until && has_drained && topology == Topology::ReplicaSet))
}

/// A token is hex: `82`, eight digits of seconds, eight of increment, and a tail that varies by version.
fn token_time(token: &[u8]) -> Option<LogTime> {
    let digits = str::from_utf8(token.strip_prefix(b"82")?.get(..16)?).ok()?;
    u64::from_str_radix(digits, 16).ok().map(LogTime::from_bits)
}

#[derive(Default)]
pub struct Event<'a> {
    time: Option<LogTime>,
    operation: &'a [u8],
    name: Option<Value<'a>>,
    renamed_to: Option<Value<'a>>,
    id: Option<Value<'a>>,
    /// The collection that it is about, and the one that a rename dropped.
    uuids: [Option<Uuid>; 2],
}

impl<'a> Event<'a> {
    pub fn parse(event: Value<'a>) -> Self {
        let mut parsed = Self::default();
        for (name, value) in raw::fields(event.bytes) {
            match name {
                b"clusterTime" => parsed.time = LogTime::of(value),
                b"operationType" => parsed.operation = value.as_text().unwrap_or_default(),
                b"ns" => parsed.name = Some(value),
                b"collectionUUID" => parsed.uuids[0] = value.as_uuid(),
                b"operationDescription" => parsed.uuids[1] = value.get("dropTarget").and_then(Value::as_uuid),
                b"to" => parsed.renamed_to = Some(value),
                b"documentKey" => parsed.id = value.get("_id"),
                _ => {}
            }
        }
        parsed
    }

    /// Whether the collection with this UUID lost its name here.
    fn ends(&self, uuid: Uuid) -> bool {
        matches!(self.operation, b"drop" | b"rename" | b"reshardCollection") && self.uuids.contains(&Some(uuid))
    }

    /// An event without a key is a drop or a rename.
    pub fn report(&self, time: LogTime, name: &mut Vec<u8>, changes: &mut Changes) -> Result<()> {
        for parts in self.name.iter().chain(&self.renamed_to) {
            let part = |field| parts.get(field).and_then(Value::as_text).unwrap_or_default();
            name.clear();
            name.extend([part("db"), b".", part("coll")].into_iter().flatten());
            match self.id {
                Some(id) => changes.changed(time, name, id)?,
                None => changes.replaced(time, name),
            }
        }
        Ok(())
    }
}

/// Fails unless the user may watch the whole cluster.
pub async fn probe_cluster(server: &Server) -> Result<(), Failure> {
    let pipeline = bson::rawbson!([{"$changeStream": {"allChangesForCluster": true}}]);
    let command = rawdoc! {"aggregate": 1, "pipeline": pipeline, "cursor": {"batchSize": 0}};
    server.cursor("admin", command, Batches::default(), &server.patience("admin")).await.map(drop)
}

/// A start that the oplog has dropped fails at once, so a scan that takes a while has passed the test.
pub async fn reaches(server: &Server, name: &Namespace, time: LogTime) -> Result<bool> {
    let pipeline = bson::rawbson!([stream_stage(time, false, false), {"$project": {"_id": 1}}]);
    let command = rawdoc! {"aggregate": 1, "pipeline": pipeline, "cursor": {"batchSize": 1}, "maxTimeMS": 200};
    let probe = async {
        let mut cursor = server.cursor(&name.database, command, batches(server, 1), &server.patience(time)).await?;
        // A router's first reply is empty: its shards read nothing until it asks for more.
        if server.topology == Topology::Sharded {
            cursor.next().await?;
            cursor.next().await?;
        }
        Ok::<_, Failure>(())
    };
    match probe.await {
        Err(failure) if failure.code() != Some(TIME_LIMIT_EXPIRED) => match Error::from(failure) {
            Error::HistoryLost => Ok(false),
            error => Err(error),
        },
        _ => Ok(true),
    }
}

/// Whether the log covers `time` and has no change to `name` then. One event is enough to tell.
pub async fn lacks(server: &Server, name: &Namespace, time: LogTime) -> Result<bool> {
    let command = rawdoc! {
        "aggregate": 1,
        "pipeline": [stream_stage(time, false, false), filter(std::slice::from_ref(name)), {"$project": {"clusterTime": 1}}],
        "cursor": {"batchSize": 1},
    };
    let first_time = async {
        let mut cursor = server.cursor(&name.database, command, batches(server, 1), &server.patience(time)).await?;
        while let Some(reply) = cursor.next().await? {
            let event = reply.documents().next().map(Event::parse);
            if event.is_some() || has_passed(&reply, time, server.topology)? {
                return Ok(event.and_then(|event| event.time));
            }
        }
        Ok(None)
    };
    match first_time.await {
        Err(Error::HistoryLost) => Ok(false),
        first_time => Ok(first_time? != Some(time)),
    }
}
