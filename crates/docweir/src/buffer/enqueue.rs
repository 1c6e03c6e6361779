//! Packs the requests that arrive together, and appends the pack where the partition ends.

use std::collections::HashMap;
use std::sync::Arc;

use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, DateTime, RawArrayBuf, RawBson, RawDocumentBuf, Timestamp, cstr, doc, rawdoc};

use super::Receipt;
use super::log::{KEYS_INDEX, Log, Pack, pack_id, partition_of};
use crate::combiner::Batcher;
use crate::db::Backoff;
use crate::reply::number;
use crate::singles::{ID_INDEX, insert_command};
use crate::{Error, Result};

/// Messages that are stored whole or not at all.
pub struct Request {
    pub body: Vec<u8>,
    pub count: i64,
    /// An idempotency key, and the hash of the request.
    pub once: Option<(String, String)>,
}

/// By idempotency key, the hash of the request that used it and the answer that it got.
type Known = HashMap<String, (String, Receipt)>;

enum Attempt {
    /// With the time of the write, if it is known.
    Landed(Option<Timestamp>),
    SlotTaken,
    KeyTaken,
}

pub struct Enqueuer(pub Arc<Log>);

impl Enqueuer {
    async fn has_room(&self, partition: u32, head: &Pack) -> Result<bool> {
        let share = self.0.settings.max_backlog / u64::from(self.0.settings.partitions);
        let fits = |done_bytes: i64| ((head.end_bytes - done_bytes).max(0) as u64) < share;
        let index = partition as usize;
        Ok(fits(self.0.known().parts[index].done_bytes) || fits(self.0.state().await?.parts[index].done_bytes))
    }

    /// The first answers to those of the requests' keys that the log holds.
    async fn look_up(&self, requests: &[Request]) -> Result<Known> {
        let keys: Vec<_> = requests.iter().filter_map(|request| Some(&request.once.as_ref()?.0)).collect();
        if keys.is_empty() {
            return Ok(Known::new());
        }
        let wanted = doc! {"$filter": {"input": "$requests", "cond": {"$in": ["$$this.key", {"$literal": &keys}]}}};
        let find =
            doc! {"find": &self.0.collection, "filter": {"keys": {"$in": keys}}, "projection": {"requests": wanted}};
        let (reply, state, mut known) = (self.0.db.read(&find).await?, self.0.state().await?, Known::new());
        for pack in reply.first_batch() {
            let id = number(pack, "_id").unwrap_or(0);
            let (partition, offset) = (partition_of(id), Pack::of(pack).offset);
            // It is being trimmed, or refilled a trimmed slot, and in that case it was never drained.
            if offset < state.parts[partition as usize].floor {
                self.0.remove(doc! {"_id": id}).await?;
                continue;
            }
            for request in pack.get_array("requests")?.into_iter().filter_map(|each| each.ok()?.as_document()) {
                let receipt =
                    Receipt { partition, offset: offset + request.get_i64("from")?, count: request.get_i64("n")? };
                known.insert(request.get_str("key")?.to_owned(), (request.get_str("hash")?.to_owned(), receipt));
            }
        }
        Ok(known)
    }

    async fn insert(&self, id: i64, mut pack: RawDocumentBuf) -> Result<Attempt> {
        let (log, token) = (&self.0, ObjectId::new());
        pack.append(cstr!("token"), token);
        match log.db.write(insert_command(&log.collection, [pack], true)).await {
            Ok(reply) => match reply.write_errors().next() {
                None => Ok(Attempt::Landed(reply.time())),
                Some(error) if error.collides_on(ID_INDEX) => Ok(Attempt::SlotTaken),
                Some(error) if error.collides_on(KEYS_INDEX) => Ok(Attempt::KeyTaken),
                Some(error) => Err(Error::Unavailable(error.message)),
            },
            Err(unknown @ Error::Unknown(_)) => {
                match log.db.find_one(&log.collection, doc! {"_id": id, "token": token}).await {
                    Ok(Some(_)) => Ok(Attempt::Landed(None)),
                    _ => Err(unknown),
                }
            }
            Err(error) => Err(error),
        }
    }
}

/// A pack after `head` of the requests that `known` has no answer for, if there are any, and every request's answer.
fn pack(
    partition: u32,
    head: &Pack,
    requests: &[Request],
    known: &Known,
) -> (Option<RawDocumentBuf>, Vec<Result<Receipt>>) {
    let (mut body, mut count, mut packed) =
        (Vec::with_capacity(requests.iter().map(|each| each.body.len()).sum()), 0, Known::new());
    let (mut keys, mut keyed) = (RawArrayBuf::new(), RawArrayBuf::new());
    let answer = |request: &Request| {
        let receipt = Receipt { partition, offset: head.end() + count, count: request.count };
        if let Some((key, hash)) = &request.once {
            // The index lets a key repeat within one pack.
            if let Some((first_hash, first)) = known.get(key).or(packed.get(key)) {
                return if first_hash == hash { Ok(*first) } else { Err(Error::KeyReused) };
            }
            packed.insert(key.clone(), (hash.clone(), receipt));
            keys.push(key.as_str());
            keyed.push(rawdoc! {"key": key.as_str(), "hash": hash.as_str(), "from": count, "n": request.count});
        }
        body.extend_from_slice(&request.body);
        count += request.count;
        Ok(receipt)
    };
    let answers = requests.iter().map(answer).collect();
    let mut pack = rawdoc! {
        "_id": pack_id(partition, head.end()),
        "n": count,
        "end_bytes": head.end_bytes + body.len() as i64,
        "at": DateTime::now().max(head.at.unwrap_or(DateTime::MIN)),
        "after": head.at.map_or(RawBson::Null, RawBson::from),
        "body": Binary { subtype: BinarySubtype::Generic, bytes: body },
    };
    // An empty array would be a value in the unique index.
    if !keys.is_empty() {
        pack.append(cstr!("keys"), keys);
        pack.append(cstr!("requests"), keyed);
    }
    ((count > 0).then_some(pack), answers)
}

impl Batcher for Enqueuer {
    type Key = u32;
    type Call = Request;
    type Answer = Receipt;

    async fn run(&self, &partition: &u32, requests: Vec<Request>) -> Result<Vec<Result<Receipt>>> {
        let (backoff, mut known) = (Backoff::new(self.0.db.deadline), Known::new());
        while backoff.has_time() {
            let head = self.0.head(partition).await?;
            let has_room = self.has_room(partition, &head).await?;
            if !has_room {
                known = self.look_up(&requests).await?;
            }
            let (pack, answers) = pack(partition, &head, &requests, &known);
            let is_new = |receipt: &Receipt| receipt.partition == partition && receipt.offset >= head.end();
            let failure = match pack {
                None => None,
                Some(_) if !has_room => Some(Error::Full),
                Some(pack) => match self.insert(pack_id(partition, head.end()), pack).await? {
                    Attempt::SlotTaken => continue,
                    Attempt::KeyTaken => {
                        known = self.look_up(&requests).await?;
                        continue;
                    }
                    // A producer that stalled may have refilled a trimmed slot, which no drainer will read.
                    Attempt::Landed(time) => match self.0.state_after(time).await {
                        Ok(state) if head.end() >= state.parts[partition as usize].floor => None,
                        Ok(_) => {
                            Some(Error::Unknown("the messages were stored where the buffer has been trimmed".into()))
                        }
                        Err(error) => Some(Error::Unknown(error.to_string())),
                    },
                },
            };
            let settle = |answer: Result<Receipt>| {
                answer.and_then(|receipt| failure.clone().filter(|_| is_new(&receipt)).map_or(Ok(receipt), Err))
            };
            return Ok(answers.into_iter().map(settle).collect());
        }
        Err(Error::Overloaded)
    }
}
