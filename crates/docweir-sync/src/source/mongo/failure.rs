//! The one place that decides what a driver error means.

use std::time::Duration;

use mongodb::error::ErrorKind;

use crate::Error;

pub const INVALID_OPTIONS: i32 = 72;
const UNAUTHORIZED: i32 = 13;
/// Atlas answers this for what a tier or a role does not allow.
const ATLAS_ERROR: i32 = 8000;
const CAPPED_POSITION_LOST: i32 = 136;
const STREAM_HISTORY_LOST: i32 = 286;
const COLLECTION_UUID_MISMATCH: i32 = 361;
/// BadValue, FailedToParse, IllegalOperation, CommandNotFound, CommandNotSupported, its twin for views,
/// BSONObjectTooLarge, and a change stream on a server that has none.
const NEVER_PASSES: [i32; 8] = [2, 9, 20, 59, 115, 166, 10334, 40573];
/// SnapshotTooOld, SnapshotUnavailable, StaleChunkHistory and MigrationConflict.
const CANNOT_READ_THEN: [i32; 4] = [239, 246, 250, 272];

pub enum Failure {
    Driver(mongodb::error::Error),
    /// The driver has no socket timeout, so each call gets a deadline of ours.
    Silent(Duration),
}

impl From<mongodb::error::Error> for Failure {
    fn from(error: mongodb::error::Error) -> Self {
        Self::Driver(error)
    }
}

impl Failure {
    pub fn code(&self) -> Option<i32> {
        let Self::Driver(error) = self else { return None };
        if let ErrorKind::Command(command) = &*error.kind { Some(command.code) } else { None }
    }

    pub fn lacks_snapshot(&self) -> bool {
        self.code().is_some_and(|code| CANNOT_READ_THEN.contains(&code))
    }

    /// Whether the server understood the command and will never allow it.
    pub fn is_refusal(&self) -> bool {
        self.code().is_some_and(|code| [UNAUTHORIZED, ATLAS_ERROR].contains(&code) || NEVER_PASSES.contains(&code))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let error = match failure {
            Failure::Driver(error) => error,
            Failure::Silent(waited) => return Self::Unavailable(format!("MongoDB gave no answer in {waited:?}")),
        };
        match &*error.kind {
            ErrorKind::Command(command) => {
                // The rest of such a message repeats the command, keys included.
                let message = command.message.split(" to execute command").next().unwrap_or_default();
                match command.code {
                    CAPPED_POSITION_LOST | STREAM_HISTORY_LOST => Self::HistoryLost,
                    COLLECTION_UUID_MISMATCH => Self::Replaced,
                    UNAUTHORIZED | ATLAS_ERROR => Self::Refused(format!(
                        "MongoDB says \"{message}\"; connect as a user with the role read on that database"
                    )),
                    code if NEVER_PASSES.contains(&code) => Self::Refused(format!(
                        "MongoDB cannot do what docweir needs: {message} (code {code}); use MongoDB 5.0 or later"
                    )),
                    code => Self::Unavailable(format!("MongoDB says \"{message}\" (code {code})")),
                }
            }
            // A server that is shutting down refuses logins too. At start, every error ends the command anyway.
            ErrorKind::Authentication { .. } => {
                Self::Unavailable("MongoDB refused the login; check the user name, the password and authSource".into())
            }
            ErrorKind::ServerSelection { message, .. } => Self::Unavailable(format!(
                "cannot reach MongoDB: {}; check the address, replicaSet and TLS settings, and that it runs",
                unreachable_cause(message)
            )),
            ErrorKind::IncompatibleServer { .. } | ErrorKind::InvalidTlsConfig { .. } => {
                Self::Refused(error.kind.to_string())
            }
            kind => Self::Unavailable(format!("lost MongoDB: {kind}")),
        }
    }
}

/// Picks each server's address and error out of the driver's long description of the topology.
fn unreachable_cause(message: &str) -> String {
    let describe = |server: &str| {
        let address = server.split(',').next().unwrap_or_default();
        let after = |label| server.split_once(label).map(|(_, rest)| rest);
        let error = after("Error: Kind: ").and_then(|rest| rest.split(", labels").next());
        let role = after("Type: ").and_then(|rest| rest.split([',', ' ']).next());
        format!("{address} ({})", error.or(role).unwrap_or("no answer"))
    };
    let servers: Vec<_> = message.split("Address: ").skip(1).map(describe).collect();
    if servers.is_empty() { "no server belongs to that replica set".to_owned() } else { servers.join(", ") }
}
