//! Opens a connection, and finds out what the deployment and the user allow.

use std::time::Duration;

use bson::rawdoc;
use mongodb::Client;
use mongodb::options::ClientOptions;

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
        let mut options = parse(uri.trim()).await?;
        options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT);
        options.app_name.get_or_insert_with(|| "docweir".to_owned());
        let default_database = options.default_database.clone();
        let client = Client::with_options(options).map_err(|error| unusable(uri, &error))?;
        let mut server = Server::new(client);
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

async fn parse(uri: &str) -> Result<ClientOptions> {
    // The driver would take part of such a password for a host, and print it.
    if user_info(uri).is_some_and(|info| info.contains(['/', '?', '#', '[', ']', '@']) || info.matches(':').count() > 1)
    {
        return Err(Error::Refused(
            "the user name or password in the connection string holds one of : / ? # [ ] @; percent-encode it".into(),
        ));
    }
    ClientOptions::parse(uri).await.map_err(|error| unusable(uri, &error))
}

/// What stands before the last `@`, unless that `@` is in an option's value.
fn user_info(uri: &str) -> Option<&str> {
    let mut rest = uri.split_once("://")?.1;
    while let Some((before, after)) = rest.rsplit_once('@') {
        let in_option =
            before.split_once('?').is_some_and(|(_, options)| options.contains('=')) && !after.contains('/');
        if !in_option {
            return Some(before);
        }
        rest = before;
    }
    None
}

fn unusable(uri: &str, error: &mongodb::error::Error) -> Error {
    let password = user_info(uri).and_then(|info| Some(info.split_once(':')?.1));
    let options = uri.split(['?', '&']).filter_map(|option| option.split_once('='));
    let is_secret = |name: &str| ["password", "properties"].iter().any(|word| name.to_lowercase().contains(word));
    let secrets =
        options.filter(|(name, _)| is_secret(name)).flat_map(|(_, value)| value.split([',', ':'])).chain(password);
    let message = error.kind.to_string().replace(uri, "the connection string");
    let message = secrets.filter(|secret| !secret.is_empty()).fold(message, |text, secret| text.replace(secret, "***"));
    Error::Refused(format!("cannot use the connection string: {message}; it looks like mongodb://HOST:27017/DATABASE"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_at_sign_in_an_option_is_no_user_name() {
        assert_eq!(user_info("mongodb://h/?appName=a@b"), None);
        assert_eq!(user_info("mongodb://u:p@h/db?appName=a@b"), Some("u:p"));
        assert_eq!(user_info("mongodb://u:p?x=@y@h/db"), Some("u:p?x=@y"));
    }
}
