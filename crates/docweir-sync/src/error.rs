//! What can go wrong in a sync, sorted by what happens next.

use crate::source::LogTime;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a step failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// It may pass, so the step is tried again.
    #[error("{0}")]
    Unavailable(String),
    /// Another process changed the table first, so the step is done again.
    #[error("{0}")]
    Conflict(String),
    /// A person has to act; the message says how.
    #[error("{0}")]
    Refused(String),
    /// A newer process has taken the table, so this one stops.
    #[error("{}", docweir_paimon::Error::Fenced)]
    Fenced,
    /// The log has dropped entries that were not read, so the table is reconciled.
    #[error("the oplog no longer reaches back to the table's position")]
    HistoryLost,
    /// The log covers this position without holding it, so the table is tagged and reconciled.
    #[error("the oplog lacks the entry at {0}: the cluster was restored or rolled back")]
    Forked(LogTime),
    /// The name now belongs to another collection, or to none.
    #[error("the collection was dropped or replaced")]
    Replaced,
}

impl From<docweir_paimon::Error> for Error {
    fn from(error: docweir_paimon::Error) -> Self {
        match error {
            docweir_paimon::Error::Unavailable(message) => Self::Unavailable(message),
            docweir_paimon::Error::Conflict(_) => Self::Conflict(error.to_string()),
            docweir_paimon::Error::Refused(message) => Self::Refused(message),
            docweir_paimon::Error::Fenced => Self::Fenced,
        }
    }
}

impl From<docweir_catalog::Error> for Error {
    fn from(error: docweir_catalog::Error) -> Self {
        Self::Refused(error.to_string())
    }
}

impl Error {
    pub(crate) fn no_log() -> Self {
        Self::Refused(
            "a standalone server has no change log to follow; add --once to copy it, or make it a replica set: \
             restart mongod with --replSet rs0 and run rs.initiate() in mongosh"
                .into(),
        )
    }

    /// For a command that ends with it.
    pub(crate) fn about(self, subject: impl std::fmt::Display) -> Self {
        Self::Refused(format!("{subject}: {self}"))
    }

    /// Whether the log cannot bring a table up to date.
    pub(crate) fn breaks_history(&self) -> bool {
        matches!(self, Self::HistoryLost | Self::Forked(_))
    }
}
