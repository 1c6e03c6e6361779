//! Where documents and news of changes come from. The sync sees only [`Source`].

mod changes;
mod mongo;

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::key::Keys;
use crate::raw::{self, Value, kind};
use crate::{Checkpoint, Namespace, Result, Selection};
pub use changes::Changes;
pub(crate) use changes::{Dirty, read_to_end};
#[doc(hidden)]
pub use mongo::fuzz;
pub use mongo::{MongoSource, Reader};

/// A point in a cluster's log: a BSON timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogTime {
    /// Seconds since the Unix epoch.
    #[serde(rename = "t")]
    pub seconds: u32,
    /// The order within that second.
    #[serde(rename = "i")]
    pub increment: u32,
}

impl LogTime {
    fn from_bits(bits: u64) -> Self {
        Self { seconds: (bits >> 32) as u32, increment: bits as u32 }
    }

    pub(crate) fn of(value: Value<'_>) -> Option<Self> {
        (value.kind == kind::TIMESTAMP).then(|| Self::from_bits(u64::from_le_bytes(value.fixed())))
    }

    /// The time `steps` increments later or earlier.
    pub(crate) fn offset(self, steps: i64) -> Self {
        Self::from_bits((u64::from(self.seconds) << 32 | u64::from(self.increment)).saturating_add_signed(steps))
    }
}

impl fmt::Display for LogTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = jiff::Timestamp::from_second(self.seconds.into()).unwrap_or_default();
        write!(formatter, "{time}#{}", self.increment)
    }
}

impl From<LogTime> for bson::Timestamp {
    fn from(time: LogTime) -> Self {
        Self { time: time.seconds, increment: time.increment }
    }
}

/// How a deployment is built, which decides what can be promised.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    /// It has no log, so it can only be copied.
    Standalone,
    /// It can be read as of one instant.
    ReplicaSet,
    /// Its tables converge, but no commit is an exact image.
    Sharded,
}

/// The end of the part of the log that cannot roll back.
#[derive(Clone, Debug)]
pub struct Tip {
    /// On a replica set, the time of an entry.
    pub time: LogTime,
    /// Changes when the server restarts or an election passes, either of which may hide a restore.
    pub incarnation: String,
}

/// What a cluster's log can say of a restore, apart from what reading on will show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum History {
    /// It leads up to the position, or reading on will show that it does not.
    Sound,
    /// It has lost changes that the table holds.
    Forked,
    /// It has nothing to tell by.
    Silent,
}

/// A name, and the collection that it stood for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collection {
    /// The name.
    #[serde(flatten)]
    pub name: Namespace,
    /// Nothing if there was no such collection.
    pub uuid: Option<uuid::Uuid>,
}

/// What a selection matches.
#[derive(Default)]
pub struct Listing {
    /// The collections that can be followed.
    pub collections: Vec<Collection>,
    /// The others, each with what it is: "a view".
    pub unfit: Vec<(Namespace, &'static str)>,
}

/// A look at a collection before it is read whole.
#[derive(Default)]
pub struct Survey {
    /// An estimate of its documents.
    pub documents: u64,
    /// An estimate of their bytes.
    pub bytes: u64,
    /// The encoded `_id`s of a sample, in the server's order.
    pub ids: Vec<Vec<u8>>,
    /// Some of that sample's documents.
    pub sample: Vec<Documents>,
    /// Reading it in `_id` order would send the server to its disk for most documents.
    pub suits_scan: bool,
}

/// Where a read in natural order has come to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The address of the member that was read.
    pub member: String,
    /// As in [`Tip`].
    pub incarnation: String,
    /// The member's name for the last document that was read.
    pub token: String,
}

/// Batches in natural order, each with the place at its end.
pub type Scanned = BoxStream<'static, Result<(Documents, Place)>>;

/// A part of a collection, in the order of its `_id` index. Bounds are encoded `_id`s.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IdRange {
    /// The keys from one bound up to another, whatever their types.
    Span {
        /// Included.
        #[serde(with = "hex")]
        from: Vec<u8>,
        /// The document at `from` has been read already.
        from_is_read: bool,
        /// Not included.
        #[serde(with = "hex")]
        to: Vec<u8>,
    },
    /// The one key that no span can hold.
    MaxKey,
}

mod hex {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&crate::raw::json::hex_text(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        let bytes = crate::raw::json::unhex(&String::deserialize(deserializer)?);
        bytes.filter(|id| crate::raw::Value::decode(id).is_some()).ok_or_else(|| D::Error::custom("a damaged _id"))
    }
}

/// The documents to read.
pub enum Query<'a> {
    /// Those of a range, in index order, so many to a batch.
    Range(&'a IdRange, u32),
    /// Those with these keys, in any order. A collation can bring others too.
    Keys(&'a Keys),
    /// The first in the server's natural order.
    First,
}

/// A batch of documents, as the server sent it.
#[derive(Clone)]
pub struct Documents {
    /// A BSON array.
    pub array: Bytes,
    /// The time that they were read at, if the server could not read at the one asked for.
    pub read_later: Option<LogTime>,
    /// Whether the read ends with them.
    pub is_last: bool,
}

impl Documents {
    /// Each raw document.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        raw::fields(&self.array).map(|(_, document)| document.bytes)
    }
}

/// A stretch of the log to read.
pub struct LogRequest<'a> {
    /// The collections of interest.
    pub names: &'a [Namespace],
    /// The positions of their tables, rising. Reading starts after the first.
    pub positions: &'a [LogTime],
    /// Where reading ends, unless the batch fills first.
    pub until: LogTime,
}

/// A MongoDB deployment, or a model of one.
#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// How it is built.
    fn topology(&self) -> Topology;

    /// Whether one read of the log can serve several databases.
    fn reads_across_databases(&self) -> bool;

    /// The collections that `selection` matches.
    async fn list(&self, selection: &Selection) -> Result<Listing>;

    /// What a name stands for now.
    async fn collection(&self, name: &Namespace) -> Result<Collection>;

    /// The end of the durable log on the member that is read.
    async fn tip(&self) -> Result<Tip>;

    /// A time at or after every write to `names` that has been acknowledged.
    async fn latest(&self, names: &[Namespace]) -> Result<LogTime>;

    /// Reports changes to `changes`, and returns the time through which all are reported.
    ///
    /// Fails with `HistoryLost` or `Forked` if the log does not continue from the positions.
    async fn read_log(&self, request: LogRequest<'_>, changes: &mut Changes) -> Result<LogTime>;

    /// Whether the log still goes back to `time`.
    async fn log_reaches(&self, name: &Namespace, time: LogTime) -> Result<bool>;

    /// A position from which reading finds every change at or after a second, and none before.
    async fn position_before(&self, name: &Namespace, seconds: u32) -> Result<LogTime>;

    /// Names the primary's process and term. While it stays the same, no restore can have happened.
    async fn reign(&self) -> Result<Option<String>>;

    /// Looks for a fork that `read_log` would not notice.
    async fn history(&self, checkpoint: &Checkpoint) -> Result<History>;

    /// Sizes and samples a collection.
    async fn survey(&self, name: &Namespace) -> Result<Survey>;

    /// About `count` encoded `_id`s from all over a collection, in the server's order.
    async fn sample_ids(&self, name: &Namespace, _count: u64) -> Result<Vec<Vec<u8>>> {
        Ok(self.survey(name).await?.ids)
    }

    /// The encoded `_id` that lies `skip` documents into a range, if the range is that long.
    async fn id_within(&self, name: &Namespace, range: &IdRange, skip: u64) -> Result<Option<Vec<u8>>>;

    /// Reads documents as of `at`, or later. Fails with `Replaced` if the name stands for another collection.
    async fn read(
        &self,
        collection: &Collection,
        query: Query<'_>,
        at: Option<LogTime>,
    ) -> Result<BoxStream<'static, Result<Documents>>>;

    /// Reads in natural order from one snapshot, at `at` or later. Nothing if it cannot, or not from that place.
    async fn scan(&self, _: &Collection, _after: Option<&Place>, _batch: u32, _at: LogTime) -> Result<Option<Scanned>> {
        Ok(None)
    }
}
