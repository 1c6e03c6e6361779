//! Reads documents by range or by key, as of a time.

use bson::spec::BinarySubtype;
use bson::{RawBinaryRef, RawBson, RawDocumentBuf, Timestamp, rawdoc};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::catalog;
use super::server::{Batches, Reply, Server, WIRE_VERSION_6_0};
use crate::raw::number::Number;
use crate::raw::{self, Value, kind};
use crate::source::{Collection, Documents, IdRange, LogTime, Query, Survey, Topology};
use crate::{Error, Namespace, Result};

/// SnapshotTooOld, SnapshotUnavailable, StaleChunkHistory and MigrationConflict.
const CANNOT_READ_THEN: [i32; 4] = [239, 246, 250, 272];
/// A collation can make two sampled keys equal, and the range between them is then empty.
const EQUAL_BOUNDS: i32 = 51175;
const NAMESPACE_NOT_FOUND: i32 = 26;

/// A smaller collection arrives in one batch, which is a better sample.
const SAMPLE_ABOVE_BYTES: u64 = 2 << 20;
const SAMPLE_BYTES: u64 = 8 << 20;
const SAMPLE_DOCUMENTS: std::ops::RangeInclusive<u64> = 8..=1000;

fn wrap<'a>(name: &str, value: Value<'a>) -> RawDocumentBuf {
    RawDocumentBuf::from_bytes(raw::document([(name, value)])).expect("its length and its end are right")
}

fn find(server: &Server, name: &Namespace, query: &Query<'_>) -> RawDocumentBuf {
    let mut command = rawdoc! {"find": name.collection.as_str(), "hint": {"_id": 1}};
    let key = bson::cstr!("filter");
    match query {
        Query::First => return rawdoc! {"find": name.collection.as_str(), "limit": 1},
        Query::Keys(keys) => {
            let ids = raw::document(keys.ids().zip(0..).map(|(id, index): (_, u32)| (index.to_string(), id)));
            command.append(key, rawdoc! {"_id": wrap("$in", Value { kind: kind::ARRAY, bytes: &ids })});
        }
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

/// The read concerns to try in turn. Each filters orphans, and only the first reads at `at` itself.
fn read_concerns(at: Option<LogTime>) -> Vec<RawDocumentBuf> {
    let Some(at) = at.map(Timestamp::from) else { return vec![rawdoc! {"level": "local"}] };
    vec![
        rawdoc! {"level": "snapshot", "atClusterTime": at},
        rawdoc! {"level": "snapshot", "afterClusterTime": at},
        // Capped collections have no snapshots before 8.0.
        rawdoc! {"level": "majority", "afterClusterTime": at},
    ]
}

pub async fn read(
    server: &Server,
    collection: &Collection,
    query: Query<'_>,
    at: Option<LogTime>,
) -> Result<BoxStream<'static, Result<Documents>>> {
    let Some(uuid) = collection.uuid else { return Ok(stream::empty().boxed()) };
    let size = match query {
        Query::First => 2,
        Query::Range(_, size) => size,
        Query::Keys(keys) => keys.count() as u32 + 1,
    };
    let patience = server.patience(&collection.name);
    let mut command = find(server, &collection.name, &query);
    command.append(bson::cstr!("batchSize"), i64::from(size));
    // Ends a read that waits on a lagging member after we have given up on it.
    command.append(bson::cstr!("maxTimeMS"), patience.limit().as_millis() as i64 * 4);
    let checks_uuid = server.wire_version >= WIRE_VERSION_6_0;
    if checks_uuid {
        command.append(
            bson::cstr!("collectionUUID"),
            RawBinaryRef { subtype: BinarySubtype::Uuid, bytes: uuid.as_bytes() },
        );
    }
    let mut concerns = read_concerns(at).into_iter().enumerate().peekable();
    let (cursor, is_later) = loop {
        let (attempt, concern) = concerns.next().expect("the last attempt ends the loop");
        let mut command = command.clone();
        command.append(bson::cstr!("readConcern"), concern);
        let batches = Batches { size: Some(size), ..Batches::default() };
        match server.cursor(&collection.name.database, command, batches, &patience).await {
            Err(failure) if failure.code() == Some(EQUAL_BOUNDS) => return Ok(stream::empty().boxed()),
            Err(failure)
                if failure.code().is_some_and(|code| CANNOT_READ_THEN.contains(&code)) && concerns.peek().is_some() => {
            }
            opened => break (opened?, attempt > 0),
        }
    };

    // On 5.0 a dropped collection reads as an empty one, without an error.
    if !checks_uuid && catalog::collection(server, &collection.name).await? != *collection {
        return Err(Error::Replaced);
    }
    let batches = stream::try_unfold(cursor, move |mut cursor| async move {
        let Some(reply) = cursor.next().await? else { return Ok(None) };
        let read_later = is_later.then(|| read_time(&reply)).transpose()?;
        Ok(Some((Documents { array: reply.array(), read_later, is_last: reply.is_last() }, cursor)))
    });
    Ok(batches.boxed())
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
