//! Reads documents by range or by key, as of a time.

use bson::spec::BinarySubtype;
use bson::{RawBinaryRef, RawBson, RawDocumentBuf, Timestamp, rawdoc};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::failure::{Failure, INVALID_OPTIONS};
use super::server::{Batches, Cursor, Reply, Server, WIRE_VERSION_6_0};
use super::{catalog, scan};
use crate::raw::number::Number;
use crate::raw::{self, Value, kind};
use crate::source::{Collection, Documents, IdRange, LogTime, Query, Survey, Topology};
use crate::{Error, Namespace, Result};

/// A collation can make two sampled keys equal, and the range between them is then empty.
const EQUAL_BOUNDS: i32 = 51175;
const NAMESPACE_NOT_FOUND: i32 = 26;

/// A smaller collection arrives in one batch, which is a better sample.
const SAMPLE_ABOVE_BYTES: u64 = 2 << 20;
const SAMPLE_BYTES: u64 = 8 << 20;
/// Below this size, reading in `_id` order takes a moment wherever the documents lie.
const SCAN_ABOVE_BYTES: u64 = 32 << 20;
/// A page holds too few larger documents for the order to matter.
const SCAN_DOCUMENT_BYTES_MAX: u64 = 8 << 10;
const SAMPLE_DOCUMENTS: std::ops::RangeInclusive<u64> = 8..=1000;

fn wrap<'a>(name: &str, value: Value<'a>) -> RawDocumentBuf {
    RawDocumentBuf::from_bytes(raw::document([(name, value)])).expect("its length and its end are right")
}

pub fn any_of<'a>(ids: impl Iterator<Item = Value<'a>>) -> RawDocumentBuf {
    let ids = raw::document(ids.zip(0..).map(|(id, index): (_, u32)| (index.to_string(), id)));
    rawdoc! {"_id": wrap("$in", Value { kind: kind::ARRAY, bytes: &ids })}
}

fn find(server: &Server, name: &Namespace, query: &Query<'_>) -> RawDocumentBuf {
    let mut command = rawdoc! {"find": name.collection.as_str(), "hint": {"_id": 1}};
    let key = bson::cstr!("filter");
    match query {
        Query::First => return rawdoc! {"find": name.collection.as_str(), "limit": 1},
        Query::Keys(keys) => command.append(key, any_of(keys.ids())),
        Query::Range(IdRange::MaxKey, _) => command.append(key, rawdoc! {"_id": {"$in": [RawBson::MaxKey]}}),
        // `$gte` would see one type only; `min` and `max` follow the index across types.
        Query::Range(IdRange::Span { from, to, .. }, _) => {
            for (key, bound) in [(bson::cstr!("min"), from), (bson::cstr!("max"), to)] {
                command.append(key, wrap("_id", Value::decode(bound).expect("bounds are checked when they are read")));
            }
            if server.topology == Topology::Sharded {
                command.append(bson::cstr!("sort"), rawdoc! {"_id": 1});
            }
        }
    }
    command
}

/// The read concerns to try in turn. Each filters orphans, and only the first reads at the wanted time itself.
pub struct Concerns(Vec<RawDocumentBuf>);

impl Concerns {
    pub fn snapshots(at: LogTime) -> Self {
        let at = Timestamp::from(at);
        Self(vec![
            rawdoc! {"level": "snapshot", "atClusterTime": at},
            rawdoc! {"level": "snapshot", "afterClusterTime": at},
        ])
    }

    fn any(at: Option<LogTime>) -> Self {
        let Some(at) = at else { return Self(vec![rawdoc! {"level": "local"}]) };
        // Capped collections have no snapshots before 8.0.
        let mut all = Self::snapshots(at);
        all.0.push(rawdoc! {"level": "majority", "afterClusterTime": Timestamp::from(at)});
        all
    }
}

pub struct Reading {
    cursor: Cursor,
    is_later: bool,
}

impl Reading {
    pub async fn next(&mut self) -> Result<Option<(Documents, Reply)>> {
        let Some(reply) = self.cursor.next().await? else { return Ok(None) };
        let read_later = self.is_later.then(|| read_time(&reply)).transpose()?;
        Ok(Some((Documents { array: reply.array(), read_later, is_last: reply.is_last() }, reply)))
    }
}

/// Runs a `find` on this very collection. The inner error is the server's answer to it.
pub async fn open(
    server: &Server,
    collection: &Collection,
    mut command: RawDocumentBuf,
    size: u32,
    concerns: Concerns,
) -> Result<Result<Reading, Failure>> {
    let patience = server.patience(&collection.name);
    command.append(bson::cstr!("batchSize"), i64::from(size));
    // Ends a read that waits on a lagging member after we have given up on it.
    command.append(bson::cstr!("maxTimeMS"), patience.limit().as_millis() as i64 * 4);
    let mut checked_uuid = collection.uuid.filter(|_| server.wire_version >= WIRE_VERSION_6_0);
    let mut attempt = 0;
    let opened = loop {
        let mut command = command.clone();
        command.append(bson::cstr!("readConcern"), concerns.0[attempt].clone());
        if let Some(uuid) = checked_uuid {
            let uuid = RawBinaryRef { subtype: BinarySubtype::Uuid, bytes: uuid.as_bytes() };
            command.append(bson::cstr!("collectionUUID"), uuid);
        }
        let batches = Batches { size: Some(size), ..Batches::default() };
        match server.cursor(&collection.name.database, command, batches, &patience).await {
            Err(failure) if failure.lacks_snapshot() && attempt + 1 < concerns.0.len() => attempt += 1,
            // 6.0 refuses the UUID while its feature compatibility version is still 5.0.
            Err(failure) if failure.code() == Some(INVALID_OPTIONS) && checked_uuid.is_some() => checked_uuid = None,
            opened => break opened.map(|cursor| Reading { cursor, is_later: attempt > 0 }),
        }
    };
    // Without the UUID a dropped collection reads as an empty one, without an error.
    if opened.is_ok() && checked_uuid.is_none() && catalog::collection(server, &collection.name).await? != *collection {
        return Err(Error::Replaced);
    }
    Ok(opened)
}

pub async fn read(
    server: &Server,
    collection: &Collection,
    query: Query<'_>,
    at: Option<LogTime>,
) -> Result<BoxStream<'static, Result<Documents>>> {
    if collection.uuid.is_none() {
        return Ok(stream::empty().boxed());
    }
    let size = match query {
        Query::First => 2,
        Query::Range(_, size) => size,
        Query::Keys(keys) => keys.count() as u32 + 1,
    };
    let reading =
        match open(server, collection, find(server, &collection.name, &query), size, Concerns::any(at)).await? {
            Err(failure) if failure.code() == Some(EQUAL_BOUNDS) => return Ok(stream::empty().boxed()),
            opened => opened?,
        };
    let next = async |mut reading: Reading| Ok(reading.next().await?.map(|(documents, _)| (documents, reading)));
    Ok(stream::try_unfold(reading, next).boxed())
}

fn read_time(reply: &Reply) -> Result<LogTime> {
    let time = reply.in_cursor("atClusterTime").or(reply.get("operationTime")).and_then(LogTime::of);
    time.ok_or_else(|| Error::Unavailable("MongoDB's reply lacks the time of the read".into()))
}

pub async fn id_within(server: &Server, name: &Namespace, range: &IdRange, skip: u64) -> Result<Option<Vec<u8>>> {
    let mut command = find(server, name, &Query::Range(range, 1));
    command.append(bson::cstr!("projection"), rawdoc! {"_id": 1});
    command.append(bson::cstr!("skip"), skip as i64);
    command.append(bson::cstr!("limit"), 1);
    let replies = server.replies(&name.database, command, Batches::default()).await?;
    Ok(replies.iter().flat_map(Reply::documents).find_map(|document| Some(document.get("_id")?.encoded())))
}

pub async fn survey(server: &Server, name: &Namespace) -> Result<Survey> {
    let stats = match server.command(&name.database, rawdoc! {"collStats": name.collection.as_str()}).await {
        Err(failure) if failure.code() == Some(NAMESPACE_NOT_FOUND) => return Ok(Survey::default()),
        stats => stats?,
    };
    let stat = |name| raw::get(stats.as_bytes(), name).and_then(Value::as_number).and_then(Number::exact_integer);
    let (documents, bytes) = (stat("count").unwrap_or(0).max(0) as u64, stat("size").unwrap_or(0).max(0) as u64);
    let mut survey = Survey { documents, bytes, ..Survey::default() };
    if bytes <= SAMPLE_ABOVE_BYTES {
        return Ok(survey);
    }
    // From a twentieth of the collection on, the server would scan all of it to sample.
    let size = (SAMPLE_BYTES / (bytes / documents.max(1)).max(1)).min(documents / 25);
    let size = size.clamp(*SAMPLE_DOCUMENTS.start(), *SAMPLE_DOCUMENTS.end()) as i64;
    let command = rawdoc! {
        "aggregate": name.collection.as_str(),
        // The server sorts, because the index follows the collection's collation.
        "pipeline": [{"$sample": {"size": size}}, {"$sort": {"_id": 1}}],
        "allowDiskUse": true,
        "cursor": {"batchSize": size + 1},
    };
    let mut cursor = server.cursor(&name.database, command, Batches::default(), &server.patience(name)).await?;
    while let Some(reply) = cursor.next().await? {
        survey.ids.extend(reply.documents().filter_map(|document| Some(document.get("_id")?.encoded())));
        if survey.sample.is_empty() {
            survey.sample.push(Documents { array: reply.array(), read_later: None, is_last: reply.is_last() });
        }
    }
    let cached = raw::get(stats.as_bytes(), "wiredTiger")
        .and_then(|engine| engine.get("cache")?.get("bytes currently in the cache")?.as_number()?.exact_integer());
    survey.suits_scan = server.topology == Topology::ReplicaSet
        && bytes > SCAN_ABOVE_BYTES
        && bytes <= documents * SCAN_DOCUMENT_BYTES_MAX
        && cached.is_some_and(|cached| (cached as u64) < bytes / 4 * 3)
        && scan::is_scattered(server, name, &survey.ids).await?;
    Ok(survey)
}

pub async fn sample_ids(server: &Server, name: &Namespace, count: u64) -> Result<Vec<Vec<u8>>> {
    let pipeline =
        bson::rawbson!([{"$sample": {"size": count as i64}}, {"$project": {"_id": 1}}, {"$sort": {"_id": 1}}]);
    let command =
        rawdoc! {"aggregate": name.collection.as_str(), "pipeline": pipeline, "allowDiskUse": true, "cursor": {}};
    let replies = server.replies(&name.database, command, Batches::default()).await?;
    Ok(replies.iter().flat_map(Reply::documents).filter_map(|document| Some(document.get("_id")?.encoded())).collect())
}
