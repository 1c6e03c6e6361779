//! Opens a connection, and finds out what the deployment and the user allow.

use std::time::Duration;

use bson::rawdoc;
use mongodb::Client;

use super::server::Server;
use super::{Log, MongoSource, Reader, oplog, stream};
use crate::source::Topology;
use crate::{Error, Result};

/// Short, so that a wrong address is reported at once. The sync retries on top of it.
const SELECTION_TIMEOUT: Duration = Duration::from_secs(5);
const WIRE_VERSION_5_0: i32 = 13;

impl MongoSource {
    /// Connects with any connection string that the driver takes.
    pub async fn connect(uri: &str, reader: Reader) -> Result<Self> {
        let mut options = docweir::uri::parse(uri).await.map_err(Error::Refused)?;
        options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT);
        let (default_database, is_direct) = (options.default_database.clone(), options.direct_connection == Some(true));
        let client =
            Client::with_options(options).map_err(|error| Error::Refused(docweir::uri::unusable(uri, &error)))?;
        let mut server = Server::new(client, is_direct);
        let hello = server.command("admin", rawdoc! {"hello": 1}).await?;
        server.wire_version = hello.get_i32("maxWireVersion").unwrap_or(0);
        if server.wire_version < WIRE_VERSION_5_0 {
            return Err(Error::Refused("docweir needs MongoDB 5.0 or later; upgrade the server".into()));
        }
        server.topology = match (hello.get_str("msg"), hello.get_str("setName")) {
            (Ok("isdbgrid"), _) => Topology::Sharded,
            (_, Ok(_)) => Topology::ReplicaSet,
            _ => Topology::Standalone,
        };
        let log = choose_log(&server, reader).await?;
        Ok(Self { server, log, default_database })
    }

    /// The user's roles as `role@database`; nothing if the connection has no login.
    pub async fn roles(&self) -> Result<Option<Vec<String>>> {
        let status = self.server.command("admin", rawdoc! {"connectionStatus": 1}).await?;
        let list = |name| {
            status.get_document("authInfo").and_then(|info| info.get_array(name)).into_iter().flatten().flatten()
        };
        let role =
            |role: &bson::RawDocument| Some(format!("{}@{}", role.get_str("role").ok()?, role.get_str("db").ok()?));
        Ok(list("authenticatedUsers")
            .next()
            .map(|_| list("authenticatedUserRoles").filter_map(|each| role(each.as_document()?)).collect()))
    }

    /// How changes are read, in words.
    pub fn reading(&self) -> &'static str {
        match (self.server.topology, self.log) {
            (Topology::Standalone, _) => "a standalone server, which has no change log",
            (_, Log::Oplog) => "the oplog",
            (_, Log::ClusterStream) => "a change stream",
            (_, Log::DatabaseStreams) => "a change stream for each database",
        }
    }
}

async fn choose_log(server: &Server, reader: Reader) -> Result<Log> {
    match (server.topology, reader) {
        (Topology::Standalone, _) => return Ok(Log::DatabaseStreams),
        (Topology::Sharded, Reader::Oplog) => {
            return Err(Error::Refused("a sharded cluster has no single oplog; leave out --changes oplog".into()));
        }
        (Topology::ReplicaSet, Reader::Auto | Reader::Oplog) => match oplog::oldest(server).await {
            Ok(_) => return Ok(Log::Oplog),
            Err(failure) if !failure.is_refusal() => return Err(failure.into()),
            Err(_) if reader == Reader::Oplog => {
                let remedy = "grant the role read on the database local, or leave out --changes oplog";
                return Err(Error::Refused(format!("this user may not read the oplog; {remedy}")));
            }
            Err(_) => {}
        },
        _ => {}
    }
    match stream::probe_cluster(server).await {
        Ok(()) => Ok(Log::ClusterStream),
        Err(failure) if failure.is_refusal() => Ok(Log::DatabaseStreams),
        Err(failure) => Err(failure.into()),
    }
}
