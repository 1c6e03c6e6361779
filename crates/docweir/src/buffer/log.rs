//! What the buffer's cluster stores: packs of messages, and one document of state.

use std::sync::{Arc, Mutex};

use bson::{Bson, DateTime, Document, RawDocument, Timestamp, Uuid, doc};
use serde::Deserialize;

use super::Settings;
use super::lease::Cursor;
use crate::db::Db;
use crate::error::invalid;
use crate::reply::{DUPLICATE_KEY, number};
use crate::{Error, Result};

const BUFFERS: &str = "docweir_buffers";
const FORMAT: i32 = 1;
const OFFSET_BITS: u32 = 48;
pub const KEYS_INDEX: &str = "keys_1";

#[derive(Clone, Deserialize)]
pub struct State {
    format: i32,
    pub uuid: Uuid,
    pub paused: bool,
    pub parts: Vec<Part>,
    /// What a drainer last found the target to be.
    pub target: Option<TargetKind>,
}

#[derive(Clone, Deserialize)]
pub struct Part {
    /// No drainer reads below this offset again.
    pub floor: i64,
    /// As a drainer last said. The cursor itself is on the main cluster.
    pub done: i64,
    pub done_bytes: i64,
    pub halted: Option<String>,
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, serde::Serialize)]
pub struct TargetKind {
    /// It takes transactions.
    pub is_exact: bool,
    /// For a time series.
    pub time_field: Option<String>,
}

/// A pack, perhaps without its body.
#[derive(Clone, Default)]
pub struct Pack {
    pub offset: i64,
    pub count: i64,
    /// The partition's bytes through this pack.
    pub end_bytes: i64,
    /// Never before the previous pack's.
    pub at: Option<DateTime>,
    /// The previous pack's time.
    pub after: Option<DateTime>,
    pub body: Vec<u8>,
}

impl Pack {
    pub fn of(stored: &RawDocument) -> Self {
        let field = |name| number(stored, name).unwrap_or(0);
        Self {
            offset: field("_id") & ((1 << OFFSET_BITS) - 1),
            count: field("n"),
            end_bytes: field("end_bytes"),
            at: stored.get_datetime("at").ok(),
            after: stored.get_datetime("after").ok(),
            body: stored.get_binary("body").map(|body| body.bytes.to_vec()).unwrap_or_default(),
        }
    }

    pub fn end(&self) -> i64 {
        self.offset + self.count
    }
}

pub fn pack_id(partition: u32, offset: i64) -> i64 {
    (i64::from(partition) << OFFSET_BITS) + offset
}

pub fn partition_of(pack_id: i64) -> u32 {
    (pack_id >> OFFSET_BITS) as u32
}

/// The packs of a partition that start at `from` or later, and before `to`.
pub fn between(partition: u32, from: i64, to: Option<i64>) -> Document {
    doc! {"_id": {"$gte": pack_id(partition, from), "$lt": pack_id(partition, to.unwrap_or(i64::MAX).min(1 << OFFSET_BITS))}}
}

pub struct Log {
    pub db: Arc<Db>,
    pub name: String,
    pub collection: String,
    pub uuid: Uuid,
    pub settings: Settings,
    /// The state as it was last read.
    known: Mutex<Arc<State>>,
}

async fn read_state(db: &Db, name: &str, after: Option<Timestamp>) -> Result<State> {
    let reply = db.read_after(&doc! {"find": BUFFERS, "filter": {"_id": name}, "limit": 1}, after).await?;
    let stored = reply.first_batch().next().ok_or_else(|| removed(name))?;
    let state: State = bson::deserialize_from_slice(stored.as_bytes())?;
    if state.format > FORMAT {
        invalid(format!("a newer docweir made the buffer {name}; upgrade this one"))
    } else {
        Ok(state)
    }
}

fn removed(name: &str) -> Error {
    Error::Unavailable(format!("the buffer {name} was removed from its cluster; restart this process to use a new one"))
}

impl Log {
    pub async fn open(db: Arc<Db>, name: String, settings: Settings) -> Result<Self> {
        let collection = format!("docweir_log_{name}");
        let index = doc! {"key": {"keys": 1}, "name": KEYS_INDEX, "unique": true, "sparse": true};
        db.ensure(&doc! {"createIndexes": &collection, "indexes": [index]}).await?;
        let parts = vec![doc! {"floor": 0_i64, "done": 0_i64, "done_bytes": 0_i64}; settings.partitions as usize];
        let new = doc! {"$setOnInsert": {"format": FORMAT, "uuid": Uuid::new(), "paused": false, "parts": parts}};
        match db.ensure(&doc! {"update": BUFFERS, "updates": [{"q": {"_id": &name}, "u": new, "upsert": true}]}).await {
            Err(Error::Rejected(cause)) if cause.contains(&format!("code {DUPLICATE_KEY}")) => {}
            outcome => drop(outcome?),
        }
        let state = read_state(&db, &name, None).await?;
        if state.parts.len() != settings.partitions as usize {
            return invalid(format!(
                "the buffer {name} was made with partitions = {}, which cannot change",
                state.parts.len()
            ));
        }
        Ok(Self { db, name, collection, uuid: state.uuid, settings, known: Mutex::new(state.into()) })
    }

    pub fn known(&self) -> Arc<State> {
        self.known.lock().unwrap().clone()
    }

    pub async fn state(&self) -> Result<Arc<State>> {
        self.state_after(None).await
    }

    pub async fn state_after(&self, time: Option<Timestamp>) -> Result<Arc<State>> {
        let state = Arc::new(read_state(&self.db, &self.name, time).await?);
        if state.uuid != self.uuid {
            return Err(removed(&self.name));
        }
        *self.known.lock().unwrap() = state.clone();
        Ok(state)
    }

    pub async fn change_state(&self, update: Document) -> Result<()> {
        self.db
            .ensure(&doc! {"update": BUFFERS, "updates": [{"q": {"_id": &self.name, "uuid": self.uuid}, "u": update}]})
            .await
            .map(drop)
    }

    /// Sets fields of a partition's state.
    pub async fn note(&self, partition: u32, fields: Document) -> Result<()> {
        let fields: Document =
            fields.into_iter().map(|(name, value)| (format!("parts.{partition}.{name}"), value)).collect();
        self.change_state(doc! {"$set": fields}).await
    }

    /// The first pack that a filter finds, in rising (1) or falling (-1) order, without its body.
    pub async fn header(&self, filter: Document, order: i32) -> Result<Option<Pack>> {
        let kept = doc! {"n": 1, "end_bytes": 1, "at": 1, "after": 1};
        let find =
            doc! {"find": &self.collection, "filter": filter, "sort": {"_id": order}, "limit": 1, "projection": kept};
        Ok(self.db.read(&find).await?.first_batch().next().map(Pack::of))
    }

    /// The newest pack, or an empty one at offset 0.
    pub async fn head(&self, partition: u32) -> Result<Pack> {
        Ok(self.header(between(partition, 0, None), -1).await?.unwrap_or_default())
    }

    /// The last pack that starts at or before an offset.
    pub async fn pack_at(&self, partition: u32, offset: i64) -> Result<Option<Pack>> {
        self.header(between(partition, 0, Some(offset + 1)), -1).await
    }

    /// The first pack below a cursor that is newer than all that was read up to it: it was stored after a restore.
    pub async fn first_unseen(&self, partition: u32, cursor: Cursor) -> Result<Option<Pack>> {
        let Some(seen) = cursor.seen else { return Ok(None) };
        let mut filter = between(partition, 0, Some(cursor.pos));
        filter.insert("at", doc! {"$gt": seen});
        self.header(filter, 1).await
    }

    /// Up to `count` packs from the one that starts at `from`, and at most 16 MiB.
    pub async fn packs(&self, partition: u32, from: i64, count: usize) -> Result<Vec<Pack>> {
        let (filter, left_out) = (between(partition, from, None), doc! {"keys": 0, "requests": 0});
        let find = doc! {"find": &self.collection, "filter": filter, "sort": {"_id": 1}, "limit": count as i64, "projection": left_out};
        Ok(self.db.read(&find).await?.first_batch().map(Pack::of).collect())
    }

    /// Removes drained packs that are older than `retain`. The floor rises first, and the newest pack stays.
    pub async fn trim(&self, partition: u32, done: i64) -> Result<()> {
        /// Bounds one delete.
        const STEP_MESSAGES: i64 = 200_000;
        let Some(oldest) = self.header(between(partition, 0, None), 1).await? else { return Ok(()) };
        let Some(kept) = self.pack_at(partition, done.min(oldest.end() + STEP_MESSAGES)).await? else { return Ok(()) };
        let mut young = between(partition, 0, Some(kept.offset));
        let cutoff =
            DateTime::now().timestamp_millis().saturating_sub_unsigned(self.settings.retain.as_millis() as u64);
        young.insert("at", doc! {"$gt": Bson::from(DateTime::from_millis(cutoff))});
        let floor = self.header(young, 1).await?.unwrap_or(kept).offset;
        if floor > oldest.offset {
            self.change_state(doc! {"$max": {format!("parts.{partition}.floor"): floor}}).await?;
            self.remove(between(partition, 0, Some(floor))).await?;
        }
        Ok(())
    }

    pub async fn remove(&self, filter: Document) -> Result<()> {
        self.db.ensure(&doc! {"delete": &self.collection, "deletes": [{"q": filter, "limit": 0}]}).await.map(drop)
    }
}
