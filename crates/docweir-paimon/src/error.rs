//! What can go wrong with a table, sorted by what the caller does next.

use std::error::Error as StdError;
use std::fmt::Display;
use std::io::ErrorKind;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on a table failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The store failed in a way that may pass.
    #[error("{0}")]
    Unavailable(String),
    /// Another process changed the table first. Read it again and redo the work.
    #[error("another process changed the table first ({0})")]
    Conflict(&'static str),
    /// A newer process has taken the table.
    #[error("a newer docweir process has taken this table; run a spare one with --standby")]
    Fenced,
    /// A person has to act; the message says how.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub(crate) fn damaged(what: impl Display, cause: impl Display) -> Self {
        Self::Refused(format!(
            "cannot read {what}: {cause}; restore that file, or remove the table's folder to copy it again"
        ))
    }

    pub(crate) fn from_store(location: &str, error: object_store::Error) -> Self {
        use object_store::Error::{NotImplemented, NotSupported, PermissionDenied, Unauthenticated};
        let causes: Vec<_> = std::iter::successors(Some(&error as &dyn StdError), |cause| (*cause).source()).collect();
        let local_denial = causes.iter().filter_map(|cause| cause.downcast_ref::<std::io::Error>()).any(|io| {
            matches!(io.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::NotADirectory)
        });
        match error {
            PermissionDenied { .. } | Unauthenticated { .. } => {
                Self::Refused(format!("{location} denies access: {error}; check the credentials and their rights"))
            }
            NotImplemented { .. } | NotSupported { .. } => Self::Refused(format!("{location}: {error}")),
            _ if local_denial => Self::Refused(format!("cannot use {location}: {error}; choose a writable folder")),
            _ => Self::Unavailable(format!("{location}: {error}")),
        }
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        match error {
            // The store's errors travel through the Parquet reader in this form.
            parquet::errors::ParquetError::External(cause) => match cause.downcast::<Self>() {
                Ok(ours) => *ours,
                Err(cause) => Self::damaged("a data file", cause),
            },
            error => Self::damaged("a data file", error),
        }
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::Refused(format!("rows do not fit the table's schema: {error}"))
    }
}
