//! Reads a collection in the order in which one member stores it, and goes on from where an earlier read ended.
//!
//! It uses the resume tokens of MongoDB's own initial sync. They hold record ids, which differ between members
//! and can change in a recovery, so a place counts only on the process and in the term that it came from.

use bson::{RawDocumentBuf, cstr, rawdoc};
use futures::{StreamExt, stream};

use super::documents::{Concerns, any_of, open};
use super::incarnation;
use super::server::{Batches, Reply, Server};
use crate::raw::{self, Value, json};
use crate::source::{Collection, LogTime, Place, Scanned};
use crate::{Error, Namespace, Result};

/// The record to go on after has been deleted.
const KEY_NOT_FOUND: i32 = 211;
/// Of the neighbours among sampled keys, at least one in so many lies against the others' direction in storage.
const SCATTERED_ONE_IN: usize = 20;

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
        Err(failure) if failure.is_refusal() => return Ok(false),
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

pub async fn read(
    server: &Server,
    collection: &Collection,
    after: Option<&Place>,
    size: u32,
    at: LogTime,
) -> Result<Option<Scanned>> {
    let answer = hello(server).await?;
    let start = after.cloned().unwrap_or_else(|| Place {
        member: answer.get_str("me").unwrap_or_default().to_owned(),
        incarnation: incarnation(answer.as_bytes()),
        token: String::new(),
    });
    let member = server.only(&start.member);
    let is_same = async || hello(&member).await.is_ok_and(|hello| incarnation(hello.as_bytes()) == start.incarnation);
    let mut command =
        rawdoc! {"find": collection.name.collection.as_str(), "hint": {"$natural": 1}, "$_requestResumeToken": true};
    if after.is_some() {
        let token = json::unhex(&start.token).and_then(|bytes| RawDocumentBuf::from_bytes(bytes).ok());
        let Some(token) = token else { return Ok(None) };
        command.append(cstr!("$_resumeAfter"), token);
    }
    if !is_same().await {
        return Ok(None);
    }
    let cursor = match open(&member, collection, command, size, Concerns::snapshots(at)).await? {
        Err(failure) if failure.is_refusal() || failure.lacks_snapshot() || failure.code() == Some(KEY_NOT_FOUND) => {
            return Ok(None);
        }
        opened => opened?,
    };
    // A cursor dies with its process, so one look after it is open holds for all of its batches.
    if !is_same().await {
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
