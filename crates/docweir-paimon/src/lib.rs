//! Writes and maintains Apache Paimon primary-key tables, with Iceberg metadata over the same files.
//!
//! Rows arrive as Arrow columns sorted by a text key. A [`Draft`] writes them to data files, and
//! [`Table::append`] publishes those files together with an opaque checkpoint. With deletion vectors each
//! replaced row is hidden, so no reader has to merge; a table without them is kept as Paimon's own writer keeps it.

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
pub use format::schema::{Column, KEY, Schema};
pub use format::snapshot::Claim;
pub use format::types::ColumnType;
pub use options::Options;
pub use store::{S3Access, Store};
pub use table::{Draft, LiveFile, Marks, State, Table, Terms, View};
pub use upkeep::{Blocker, Compaction};
pub use warehouse::{TableName, Warehouse};
