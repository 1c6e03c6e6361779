//! A real MongoDB deployment as a [`Source`].

mod catalog;
mod connect;
mod documents;
mod failure;
mod oplog;
mod server;
mod stream;

use std::hash::{DefaultHasher, Hash, Hasher};

use async_trait::async_trait;
use bson::rawdoc;
use futures::stream::BoxStream;

use super::{
    Changes, Collection, Documents, IdRange, Listing, LogRequest, LogTime, Query, Source, Survey, Tip, Topology,
};
use crate::{Error, Namespace, Result, Selection, raw};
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
        let mut hasher = DefaultHasher::new();
        for (parent, name) in [("topologyVersion", "processId"), ("lastWrite", "majorityOpTime")] {
            let value = raw::get(hello.as_bytes(), parent).and_then(|parent| parent.get(name));
            value.map(|value| value.get("t").unwrap_or(value).bytes).hash(&mut hasher);
        }
        let time = time_at(hello.as_bytes(), path)?;
        // A member that has just started knows no commit point yet.
        if time.seconds == 0 {
            return Err(Error::Unavailable("MongoDB has no majority-committed write yet".into()));
        }
        Ok(Tip { time, incarnation: hasher.finish() })
    }

    async fn latest(&self, names: &[Namespace]) -> Result<LogTime> {
        if self.server.topology != Topology::Sharded {
            return time_at(
                self.server.ask_primary(rawdoc! {"hello": 1}).await?.as_bytes(),
                &["lastWrite", "opTime", "ts"],
            );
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

    async fn log_lacks(&self, name: &Namespace, time: LogTime) -> Result<bool> {
        if self.log == Log::Oplog {
            return Ok(false);
        }
        let mut changes = Changes::without_keys();
        changes.watch(name, time.offset(-1), None);
        let request = LogRequest { names: std::slice::from_ref(name), positions: &[time.offset(-1)], until: time };
        match stream::read(&self.server, request, &mut changes).await {
            Err(Error::HistoryLost) => Ok(false),
            read => read.map(|_| changes.take(name).last_change.is_none()),
        }
    }

    async fn survey(&self, name: &Namespace) -> Result<Survey> {
        documents::survey(&self.server, name).await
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
}
