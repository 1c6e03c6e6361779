//! Writes and maintains Apache Paimon primary-key tables, with Iceberg metadata over the same files.
//!
//! Rows arrive as Arrow columns sorted by a text key. A [`Draft`] writes them to data files, and
//! [`Table::append`] publishes those files together with an opaque checkpoint. Each replaced row is
//! hidden by a deletion vector, so no reader has to merge.

#![warn(missing_docs)]

mod clock;
mod data;
mod error;
mod format;
mod iceberg;
mod options;
mod store;
mod table;
mod upkeep;
mod warehouse;

pub use clock::{Clock, SystemClock};
pub use data::{Found, NewFile, Rows, RunWriter};
pub use error::{Error, Result};
#[doc(hidden)]
pub use format::fuzz;
pub use format::schema::{Column, ColumnType, KEY, Schema};
pub use format::snapshot::Claim;
pub use options::Options;
pub use store::Store;
pub use table::{Draft, LiveFile, Marks, State, Table, Terms, View};
pub use upkeep::{Blocker, Compaction};
pub use warehouse::{TableName, Warehouse};
