//! What a comparison found.

use std::fmt;

use serde::Serialize;

use crate::Result;

/// How a row differs from its document.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Difference {
    /// The table lacks the document.
    Missing { key: String },
    /// The table has a row without a document.
    Extra { key: String },
    /// The table has the key more than once.
    Repeated { key: String },
    /// These top-level fields differ.
    Fields { key: String, fields: Vec<String> },
}

impl Difference {
    pub(super) fn key(&self) -> &str {
        let (Self::Missing { key } | Self::Extra { key } | Self::Repeated { key } | Self::Fields { key, .. }) = self;
        key
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.key().escape_debug().to_string().replace("\\\"", "\"");
        match self {
            Self::Missing { .. } => write!(formatter, "{key}: missing from the table"),
            Self::Extra { .. } => write!(formatter, "{key}: in the table, but not in MongoDB"),
            Self::Repeated { .. } => write!(formatter, "{key}: in the table more than once"),
            Self::Fields { fields, .. } => write!(formatter, "{key}: differs in {fields:?}"),
        }
    }
}

/// The result of comparing one table.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// The documents read.
    pub documents: u64,
    /// The keys that differ.
    pub differences: u64,
    /// The first hundred of them.
    pub named: Vec<Difference>,
    /// Keys that differ but changed after the table's position, which the sync has yet to apply.
    pub excused: u64,
    /// The rows that a repair wrote.
    pub repaired: Option<u64>,
}

/// A table's report, or why it could not be compared.
pub type Verdict = Result<Report>;
