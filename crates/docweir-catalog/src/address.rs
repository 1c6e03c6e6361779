//! Where a catalog is.

use std::str::FromStr;

use crate::{Error, Result};

const USUAL_PORT: u16 = 9083;

/// A catalog of Iceberg tables: `glue`, or a metastore's address.
#[derive(Clone, Debug)]
pub enum Address {
    /// AWS Glue, with the region, endpoint and credentials of the environment.
    Glue,
    /// A Hive metastore.
    Hive(HiveAddress),
}

/// The servers of one Hive metastore: `thrift://HOST:PORT`, with commas between several.
#[derive(Clone, Debug)]
pub struct HiveAddress(pub(crate) Vec<(String, u16)>);

impl HiveAddress {
    pub(crate) fn meets(&self, other: &Self) -> bool {
        self.0.iter().any(|server| other.0.contains(server))
    }
}

impl FromStr for HiveAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let server = |uri: &str| {
            let uri = uri.trim().to_lowercase();
            let server = uri.strip_prefix("thrift://")?.trim_end_matches('/');
            let (host, port) = match server.rsplit_once(':').filter(|_| !server.ends_with(']')) {
                Some((host, port)) => (host, port.parse().ok()?),
                None => (server, USUAL_PORT),
            };
            (!host.is_empty() && !host.contains(['@', '/'])).then(|| (host.trim_matches(['[', ']']).to_owned(), port))
        };
        let servers = text.split(',').map(server).collect::<Option<_>>();
        servers
            .map(Self)
            .ok_or_else(|| Error("write a metastore as thrift://HOST:PORT, with commas between several".into()))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("glue") {
            return Ok(Self::Glue);
        }
        text.parse().map(Self::Hive).map_err(|error| Error(format!("write glue, or {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_have_a_usual_port_and_nothing_but_a_host() {
        let address: HiveAddress = "THRIFT://a, thrift://[::1]:10/".parse().unwrap();
        assert_eq!(address.0, [("a".into(), 9083), ("::1".into(), 10)]);
        assert!(
            ["a:9083", "thrift://", "thrift://u:p@a:1", "thrift://a:x"]
                .iter()
                .all(|text| text.parse::<HiveAddress>().is_err())
        );
    }
}
