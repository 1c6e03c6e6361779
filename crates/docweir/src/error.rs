//! What can go wrong, sorted by what the caller does next.

use bson::Document;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Only after [`Error::Unknown`] can anything have been written.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call or the settings are wrong; the text says how.
    #[error("{0}")]
    Invalid(String),
    /// There is no such document.
    #[error("there is no document with this _id")]
    NotFound,
    /// The call is over a limit of size.
    #[error("{0}")]
    TooLarge(String),
    /// The document has changed since it was read.
    #[error("the document has changed since it was read; apply the change to the current one")]
    Stale {
        /// The document as it is now.
        current: Box<Document>,
    },
    /// Both sides of a merge changed the same fields.
    #[error("both sides changed {}; choose the values and save again", paths.join(", "))]
    Conflict {
        /// The fields, with dots between levels.
        paths: Vec<String>,
        /// The document as it is now.
        current: Box<Document>,
    },
    /// Another document has this `_id`.
    #[error("a different document has this _id or idempotency key; give the new one its own")]
    Exists,
    /// MongoDB refuses the document, as a validator or a unique index does, or a closure gave up.
    #[error("{0}")]
    Rejected(String),
    /// The idempotency key has been used for another request.
    #[error("this idempotency key was used for a different request; give each request its own")]
    KeyReused,
    /// The sequence has reached its maximum.
    #[error("the sequence has too few numbers left below its max; raise max")]
    Exhausted,
    /// The counter is below a number that was issued, as after a restore.
    #[error("the counter is below {0}, which was issued already; advance it past every number in use")]
    Rewound(i64),
    /// A gapless sequence issues numbers only together with documents.
    #[error("a gapless sequence has no counter; insert a document to get a number")]
    WrongMode,
    /// The buffer's backlog is at its limit.
    #[error("the buffer is full; try again when it has drained, or raise max_backlog")]
    Full,
    /// Too many calls are waiting.
    #[error("too many calls are waiting; try again shortly")]
    Overloaded,
    /// The buffer no longer holds these messages.
    #[error("the messages below offset {0} are trimmed; start there, or raise retain")]
    Trimmed(i64),
    /// MongoDB cannot be reached, and nothing was written.
    #[error("{0}")]
    Unavailable(String),
    /// The write may or may not have happened.
    #[error("{0}; the write may have happened, so read to find out, or repeat it with an idempotency key")]
    Unknown(String),
}

impl Error {
    /// The name that the HTTP interface gives it.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "invalid",
            Self::NotFound => "not_found",
            Self::TooLarge(_) => "too_large",
            Self::Stale { .. } => "stale",
            Self::Conflict { .. } => "conflict",
            Self::Exists => "exists",
            Self::Rejected(_) => "rejected",
            Self::KeyReused => "key_reused",
            Self::Exhausted => "exhausted",
            Self::Rewound(_) => "rewound",
            Self::WrongMode => "wrong_mode",
            Self::Full => "full",
            Self::Overloaded => "overloaded",
            Self::Trimmed(_) => "trimmed",
            Self::Unavailable(_) => "unavailable",
            Self::Unknown(_) => "unknown",
        }
    }

    /// For a step after which the caller's own write has still not happened.
    pub(crate) fn nothing_written(self) -> Self {
        if let Self::Unknown(cause) = self { Self::Unavailable(cause) } else { self }
    }
}

impl From<bson::error::Error> for Error {
    fn from(error: bson::error::Error) -> Self {
        Self::Invalid(format!("the document does not fit: {error}"))
    }
}

pub(crate) fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Invalid(message.into()))
}
