//! A real MongoDB deployment as a [`Source`].

mod catalog;
mod connect;
mod documents;
mod failure;
mod oplog;
mod scan;
mod server;
mod stream;

use async_trait::async_trait;
use bson::rawdoc;
use futures::stream::BoxStream;

use super::{
    Changes, Collection, Documents, History, IdRange, Listing, LogRequest, LogTime, Place, Query, Scanned, Source,
    Survey, Tip, Topology,
};
use crate::{Checkpoint, Error, Namespace, Result, Selection, raw};
use server::Server;

/// How changes are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reader {
    /// The oplog where the cluster and the user's rights allow, else a change stream.
    #[default]
    Auto,
    /// The oplog, which costs the server a tenth as much.
    Oplog,
    /// A change stream, which needs only `read` on the database.
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Log {
    Oplog,
    ClusterStream,
    DatabaseStreams,
}

/// A connection to a replica set, a sharded cluster or a standalone server.
pub struct MongoSource {
    server: Server,
    log: Log,
    default_database: Option<String>,
}

impl MongoSource {
    /// The database that the connection string names.
    pub fn default_database(&self) -> Option<&str> {
        self.default_database.as_deref()
    }
}

fn time_at(reply: &[u8], path: &[&str]) -> Result<LogTime> {
    let value = path[1..].iter().fold(raw::get(reply, path[0]), |value, name| value?.get(name));
    value.and_then(LogTime::of).ok_or_else(|| Error::Unavailable(format!("MongoDB's reply lacks {}", path.join("."))))
}

fn last_write(hello: &[u8]) -> Result<LogTime> {
    time_at(hello, &["lastWrite", "opTime", "ts"])
}

/// The answering process and its election term.
fn incarnation(hello: &[u8]) -> String {
    let process = raw::get(hello, "topologyVersion").and_then(|version| version.get("processId"));
    let term = raw::get(hello, "lastWrite").and_then(|write| write.get("opTime")?.get("t"));
    process.into_iter().chain(term).map(|part| raw::json::hex_text(part.bytes)).collect()
}

#[async_trait]
impl Source for MongoSource {
    fn topology(&self) -> Topology {
        self.server.topology
    }

    fn reads_across_databases(&self) -> bool {
        self.log != Log::DatabaseStreams
    }

    async fn list(&self, selection: &Selection) -> Result<Listing> {
        catalog::list(&self.server, selection).await
    }

    async fn collection(&self, name: &Namespace) -> Result<Collection> {
        catalog::collection(&self.server, name).await
    }

    async fn tip(&self) -> Result<Tip> {
        let hello = self.server.command("admin", rawdoc! {"hello": 1}).await?;
        let path: &[_] = match self.server.topology {
            Topology::Sharded => &["$clusterTime", "clusterTime"],
            _ => &["lastWrite", "majorityOpTime", "ts"],
        };
        let time = time_at(hello.as_bytes(), path)?;
        // A member that has just started knows no commit point yet.
        if time.seconds == 0 {
            return Err(Error::Unavailable("MongoDB has no majority-committed write yet".into()));
        }
        Ok(Tip { time, incarnation: incarnation(hello.as_bytes()) })
    }

    async fn latest(&self, names: &[Namespace]) -> Result<LogTime> {
        if self.server.topology != Topology::Sharded {
            return last_write(self.server.ask_primary("admin", rawdoc! {"hello": 1}).await?.as_bytes());
        }

        // This router learns of writes through another only by hearing from every shard.
        for group in names.chunk_by(|a, b| a.database == b.database) {
            self.server.command(&group[0].database, rawdoc! {"dbStats": 1}).await?;
        }
        Ok(self.tip().await?.time)
    }

    async fn read_log(&self, request: LogRequest<'_>, changes: &mut Changes) -> Result<LogTime> {
        match self.log {
            Log::Oplog => oplog::read(&self.server, request, changes).await,
            Log::ClusterStream | Log::DatabaseStreams => stream::read(&self.server, request, changes).await,
        }
    }

    async fn log_reaches(&self, name: &Namespace, time: LogTime) -> Result<bool> {
        match self.log {
            Log::Oplog => oplog::reaches(&self.server, time).await,
            Log::ClusterStream | Log::DatabaseStreams => stream::reaches(&self.server, name, time).await,
        }
    }

    async fn position_before(&self, name: &Namespace, seconds: u32) -> Result<LogTime> {
        let start = LogTime { seconds, increment: 0 };
        let position = match self.log {
            Log::Oplog => oplog::entry_before(&self.server, start).await?,
            _ => self.log_reaches(name, start).await?.then_some(start.offset(-1)),
        };
        position.ok_or_else(|| {
            let remedy = "give a later time, or scan.startup.mode=initial";
            Error::Refused(format!("the oplog no longer reaches back to {start}; {remedy}"))
        })
    }

    async fn reign(&self) -> Result<Option<String>> {
        if self.server.topology != Topology::ReplicaSet {
            return Ok(None);
        }
        Ok(Some(incarnation(self.server.ask_primary("admin", rawdoc! {"hello": 1}).await?.as_bytes())))
    }

    async fn history(&self, checkpoint: &Checkpoint) -> Result<History> {
        if self.server.topology == Topology::ReplicaSet {
            let hello = self.server.ask_primary("admin", rawdoc! {"hello": 1}).await?;
            // A secondary may only be behind.
            if hello.get_bool("isWritablePrimary").unwrap_or(false)
                && checkpoint.position > Some(last_write(hello.as_bytes())?)
            {
                return Ok(History::Forked);
            }
        }
        Ok(match checkpoint.last_change {
            _ if self.log == Log::Oplog || self.server.topology == Topology::Standalone => History::Sound,
            None => History::Silent,
            Some(time) if stream::lacks(&self.server, &checkpoint.source.name, time).await? => History::Forked,
            Some(_) => History::Sound,
        })
    }

    async fn survey(&self, name: &Namespace) -> Result<Survey> {
        documents::survey(&self.server, name).await
    }

    async fn sample_ids(&self, name: &Namespace, count: u64) -> Result<Vec<Vec<u8>>> {
        documents::sample_ids(&self.server, name, count).await
    }

    async fn id_within(&self, name: &Namespace, range: &IdRange, skip: u64) -> Result<Option<Vec<u8>>> {
        documents::id_within(&self.server, name, range, skip).await
    }

    async fn read(
        &self,
        collection: &Collection,
        query: Query<'_>,
        at: Option<LogTime>,
    ) -> Result<BoxStream<'static, Result<Documents>>> {
        documents::read(&self.server, collection, query, at).await
    }

    async fn scan(
        &self,
        collection: &Collection,
        after: Option<&Place>,
        batch: u32,
        at: LogTime,
    ) -> Result<Option<Scanned>> {
        scan::read(&self.server, collection, after, batch, at).await
    }
}

/// Reads arbitrary bytes as an oplog entry and as a change event. Neither may panic.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    let (mut changes, time) = (Changes::new(usize::MAX), LogTime::from_bits(1));
    changes.watch(&[Namespace::new("d", "c")], time.offset(-1), crate::key::KeySet::new(None, usize::MAX));
    let document = raw::Value { kind: raw::kind::DOCUMENT, bytes };
    _ = oplog::Entry::parse(document).report(time, &mut changes);
    _ = stream::Event::parse(document).report(time, &mut vec![], &mut changes);
}
