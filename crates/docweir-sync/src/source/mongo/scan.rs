//! Reads a collection in the order in which one member stores it, and goes on from where an earlier read ended.
//!
//! It uses the resume tokens of MongoDB's own initial sync. They hold record ids, which differ between members
//! and can change in a recovery, so a place counts only on the process and in the term that it came from.

use bson::{RawDocumentBuf, cstr, rawdoc};
use futures::{StreamExt, stream};

use super::documents::{Concerns, any_of, open};
use super::failure::{Failure, INVALID_OPTIONS};
use super::server::{Batches, Reply, Server};
use super::{incarnation, last_write};
use crate::raw::{self, Value, json};
use crate::source::{Collection, LogTime, Place, Scanned};
use crate::{Error, Namespace, Result};

/// KeyNotFound, when the record to go on after has been deleted, and two answers to an unknown option.
const CANNOT_SCAN: [i32; 3] = [211, INVALID_OPTIONS, 40415];
/// A member that is this far behind has stopped replicating, and a read would wait for it in vain.
const LAG_SECONDS_MAX: u32 = 30;
/// A member keeps its place through a short silence.
const HELLO_ATTEMPTS: u32 = 3;
/// Of the neighbours among sampled keys, at least one in so many lies against the others' direction in storage.
const SCATTERED_ONE_IN: usize = 20;

fn rules_out_scan(failure: &Failure) -> bool {
    failure.is_refusal() || failure.code().is_some_and(|code| CANNOT_SCAN.contains(&code))
}

/// Whether `ids`, which are in index order, lie all over the storage.
pub async fn is_scattered(server: &Server, name: &Namespace, ids: &[Vec<u8>]) -> Result<bool> {
    let command = rawdoc! {
        "find": name.collection.as_str(),
        "filter": any_of(ids.iter().filter_map(|id| Value::decode(id))),
        "hint": {"_id": 1},
        "projection": {"_id": 1},
        "showRecordId": true,
        "batchSize": ids.len() as i64 + 1,
    };
    let replies = match server.replies(&name.database, command, Batches::default()).await {
        Err(failure) if rules_out_scan(&failure) => return Ok(false),
        replies => replies?,
    };
    // A clustered collection has no numbers here, and is stored in index order.
    let record = |document: Value<'_>| document.get("$recordId")?.as_number()?.exact_integer();
    let records: Vec<_> = replies.iter().flat_map(Reply::documents).filter_map(record).collect();
    let falls = records.windows(2).filter(|pair| pair[0] > pair[1]).count();
    Ok(falls.min(records.len().saturating_sub(falls + 1)) * SCATTERED_ONE_IN > records.len())
}

async fn hello(server: &Server) -> Result<RawDocumentBuf> {
    Ok(server.command("admin", rawdoc! {"hello": 1}).await?)
}

/// Whether the member that gave this `hello` can go on from `place` as of `at`.
fn can_serve(hello: &[u8], place: &Place, at: LogTime) -> bool {
    incarnation(hello) == place.incarnation
        && last_write(hello).is_ok_and(|written| at.seconds.saturating_sub(written.seconds) < LAG_SECONDS_MAX)
}

async fn holds(member: &Server, place: &Place, at: LogTime) -> bool {
    for _ in 0..HELLO_ATTEMPTS {
        if let Ok(answer) = hello(member).await {
            return can_serve(answer.as_bytes(), place, at);
        }
    }
    false
}

pub async fn read(
    server: &Server,
    collection: &Collection,
    after: Option<&Place>,
    size: u32,
    at: LogTime,
) -> Result<Option<Scanned>> {
    // Asked on a resume too, so that an outage of all members is an error and costs no place.
    let answer = hello(server).await?;
    let start = after.cloned().unwrap_or_else(|| Place {
        member: answer.get_str("me").unwrap_or_default().to_owned(),
        incarnation: incarnation(answer.as_bytes()),
        token: String::new(),
    });
    let member = server.only(&start.member);
    let mut command =
        rawdoc! {"find": collection.name.collection.as_str(), "hint": {"$natural": 1}, "$_requestResumeToken": true};
    if after.is_some() {
        let token = json::unhex(&start.token).and_then(|bytes| RawDocumentBuf::from_bytes(bytes).ok());
        let Some(token) = token else { return Ok(None) };
        command.append(cstr!("$_resumeAfter"), token);
    }
    if !holds(&member, &start, at).await {
        return Ok(None);
    }
    let cursor = match open(&member, collection, command, size, Concerns::snapshots(at)).await? {
        Err(failure) if rules_out_scan(&failure) || failure.lacks_snapshot() => return Ok(None),
        opened => opened?,
    };
    // A cursor dies with its process, so one look after it is open holds for all of its batches.
    if !holds(&member, &start, at).await {
        return Ok(None);
    }
    let batches = stream::try_unfold((cursor, start), async |(mut cursor, mut place)| {
        let Some((documents, reply)) = cursor.next().await? else { return Ok(None) };
        let token = reply.in_cursor("postBatchResumeToken").filter(|token| token.kind == raw::kind::DOCUMENT);
        match token {
            Some(token) => place.token = json::hex_text(token.bytes),
            None if documents.is_last => {}
            None => return Err(Error::Unavailable("MongoDB's reply lacks the place of its last document".into())),
        }
        Ok(Some(((documents, place.clone()), (cursor, place))))
    });
    Ok(Some(batches.boxed()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_needs_its_process_and_term_and_a_member_that_keeps_up() {
        let hello = |process: u8, term: i64, time: u32| {
            let written = rawdoc! {"ts": bson::Timestamp { time, increment: 1 }, "t": term};
            let process = bson::oid::ObjectId::from_bytes([process; 12]);
            rawdoc! {"topologyVersion": {"processId": process}, "lastWrite": {"opTime": written}}.into_bytes()
        };
        let place = Place { incarnation: incarnation(&hello(1, 1, 0)), ..Place::default() };
        let answers = [hello(1, 1, 200), hello(1, 1, 71), hello(1, 1, 70), hello(2, 1, 100), hello(1, 2, 100)];
        let at = LogTime { seconds: 100, increment: 1 };
        assert_eq!(answers.map(|hello| can_serve(&hello, &place, at)), [true, true, false, false, false]);
    }
}
