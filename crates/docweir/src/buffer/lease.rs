//! The only fencing: a partition's lease holds its cursor, on the cluster that the cursor protects.
//!
//! `until` decides only when to take over. Safety comes from each transaction's matching the epoch and the cursor.

use std::sync::Arc;

use bson::{Bson, DateTime, Document, RawDocumentBuf, Uuid, doc};
use serde::Deserialize;

use crate::db::Db;
use crate::{Result, value};

const LEASES: &str = "docweir_leases";
const TERM_MS: i64 = 10_000;

/// A partition's lease, or a drainer's sign of life.
#[derive(Deserialize)]
pub struct Listed {
    pub partition: Option<u32>,
    #[serde(default)]
    pub epoch: i64,
    #[serde(default)]
    pub pos: i64,
    seen: Option<DateTime>,
    pub session: Option<Document>,
    #[serde(default)]
    pub is_live: bool,
}

/// How far a partition is drained.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub pos: i64,
    /// The time of the newest pack that was read on the way. No pack below `pos` is newer, unless the log was restored.
    pub seen: Option<DateTime>,
}

impl Listed {
    pub fn cursor(&self) -> Cursor {
        Cursor { pos: self.pos, seen: self.seen }
    }
}

/// The leases of one buffer.
pub struct Leases {
    pub db: Arc<Db>,
    pub uuid: Uuid,
}

fn renewed() -> Document {
    doc! {"$add": ["$$NOW", TERM_MS]}
}

fn next_epoch() -> Document {
    doc! {"$add": [{"$ifNull": ["$epoch", 0_i64]}, 1_i64]}
}

impl Leases {
    fn id(&self, partition: u32) -> Document {
        doc! {"uuid": self.uuid, "partition": partition}
    }

    async fn set(&self, filter: Document, fields: Document, upsert: bool) -> Result<Option<Listed>> {
        let command = doc! {"findAndModify": LEASES, "query": filter, "update": [{"$set": fields}], "upsert": upsert, "new": true};
        let reply = self.db.write(value::encode(&command)?).await?;
        Ok(reply.value().map(|lease| bson::deserialize_from_slice(lease.as_bytes())).transpose()?)
    }

    pub async fn list(&self) -> Result<Vec<Listed>> {
        let shown = doc! {"partition": "$_id.partition", "epoch": 1, "pos": 1, "seen": 1, "session": 1, "is_live": {"$gt": ["$until", "$$NOW"]}};
        let reply =
            self.db.read(&doc! {"find": LEASES, "filter": {"_id.uuid": self.uuid}, "projection": shown}).await?;
        reply.first_batch().map(|lease| Ok(bson::deserialize_from_slice(lease.as_bytes())?)).collect()
    }

    pub async fn of(&self, partition: u32) -> Result<Option<Listed>> {
        Ok(self.list().await?.into_iter().find(|lease| lease.partition == Some(partition)))
    }

    /// Tells other drainers that this one wants its share.
    pub async fn show_life(&self, drainer: Uuid) -> Result<()> {
        self.set(doc! {"_id": {"uuid": self.uuid, "drainer": drainer}}, doc! {"until": renewed()}, true).await.map(drop)
    }

    /// Removes this drainer's sign of life, and those of the dead.
    pub async fn leave(&self, drainer: Option<Uuid>) -> Result<()> {
        let gone = [doc! {"_id.drainer": drainer}, doc! {"$expr": {"$lt": ["$until", "$$NOW"]}}];
        let filter = doc! {"_id.uuid": self.uuid, "_id.drainer": {"$exists": true}, "$or": gone.to_vec()};
        self.db.ensure(&doc! {"delete": LEASES, "deletes": [{"q": filter, "limit": 0}]}).await.map(drop)
    }

    /// Ends a holder's open transaction, which would block the lease for a minute. Where that is refused, callers wait.
    pub async fn kill(&self, session: Option<&Document>) {
        if let Some(Ok(command)) = session.map(|session| RawDocumentBuf::try_from(&doc! {"killSessions": [session]})) {
            _ = self.db.ask("admin", command).await;
        }
    }

    /// Takes a lease that has ended and is still as it was seen, and returns its new epoch.
    pub async fn take(&self, partition: u32, seen: Option<&Listed>) -> Result<Option<i64>> {
        if seen.is_none() {
            let first = doc! {"$setOnInsert": {"epoch": 0_i64, "pos": 0_i64, "until": DateTime::MIN}};
            self.db.ensure(&doc! {"update": LEASES, "updates": [{"q": {"_id": self.id(partition)}, "u": first, "upsert": true}]}).await?;
        }
        self.kill(seen.and_then(|lease| lease.session.as_ref())).await;
        let filter = doc! {"_id": self.id(partition), "epoch": seen.map_or(0, |lease| lease.epoch), "$expr": {"$lte": ["$until", "$$NOW"]}};
        Ok(self.set(filter, doc! {"epoch": next_epoch(), "until": renewed()}, false).await?.map(|lease| lease.epoch))
    }

    /// Keeps a lease, and returns its cursor; nothing if it is lost. It waits for any transaction that is in doubt.
    pub async fn renew(&self, partition: u32, epoch: i64, session: &Document) -> Result<Option<Cursor>> {
        let fields = doc! {"until": renewed(), "session": {"$literal": session}};
        Ok(self.set(doc! {"_id": self.id(partition), "epoch": epoch}, fields, false).await?.map(|lease| lease.cursor()))
    }

    /// The command that moves a cursor and keeps its lease. It matches nothing if either has changed.
    pub fn advance(&self, partition: u32, epoch: i64, from: i64, to: Cursor) -> Result<RawDocumentBuf> {
        let filter = doc! {"_id": self.id(partition), "epoch": epoch, "pos": from};
        value::encode(
            &doc! {"update": LEASES, "updates": [{"q": filter, "u": [{"$set": {"pos": to.pos, "seen": to.seen, "until": renewed()}}]}]},
        )
    }

    pub async fn release(&self, partition: u32, epoch: i64) -> Result<()> {
        self.set(doc! {"_id": self.id(partition), "epoch": epoch}, doc! {"until": DateTime::MIN}, false).await.map(drop)
    }

    /// Makes sure that whoever holds a lease commits nothing more. With `jump`, also moves the cursor from and to there.
    pub async fn fence(&self, partition: u32, seen: Option<&Listed>, jump: Option<(i64, i64)>) -> Result<()> {
        self.kill(seen.and_then(|lease| lease.session.as_ref())).await;
        let mut fields = doc! {"epoch": next_epoch(), "until": DateTime::MIN, "pos": {"$ifNull": ["$pos", 0_i64]}};
        if let Some((from, to)) = jump {
            let if_at_from =
                |moved: Bson, kept: &str| doc! {"$cond": [{"$eq": [{"$ifNull": ["$pos", 0_i64]}, from]}, moved, kept]};
            fields.extend(doc! {"pos": if_at_from(to.into(), "$pos"), "seen": if_at_from(Bson::Null, "$seen")});
        }
        self.set(doc! {"_id": self.id(partition)}, fields, true).await.map(drop)
    }
}
