//! Keeps Apache Paimon tables equal to MongoDB collections.
//!
//! The data's way: a [`source`] says which keys changed, and hands over documents as raw BSON.
//! [`key`] gives each its row key, [`columns`] turns it into Arrow columns, and `docweir-paimon`
//! writes the files and commits them with the [`Checkpoint`].
//!
//! ```no_run
//! # async fn example() -> docweir_sync::Result<()> {
//! use std::sync::Arc;
//!
//! use docweir_paimon::Warehouse;
//! use docweir_sync::source::{MongoSource, Reader};
//! use docweir_sync::{Job, Selection, Settings};
//!
//! let source = MongoSource::connect("mongodb://localhost/?replicaSet=rs0", Reader::Auto).await?;
//! let settings = Settings { once: true, ..Settings::new(Selection::new(&["shop.*"], &[])?) };
//! Job::new(Arc::new(source), Warehouse::open("lake").await?, settings)?.sync().await
//! # }
//! ```

#![warn(missing_docs)]

pub mod action;
mod budget;
mod check;
mod checkpoint;
pub mod columns;
mod copy;
mod discover;
mod error;
mod follow;
mod java;
mod job;
pub mod key;
mod monitor;
mod namespace;
pub mod raw;
mod reading;
mod settings;
mod shape;
pub mod source;
mod status;
mod transfer;
mod verify;

pub use action::Action;
pub use check::{Outlook, TableOutlook};
pub use checkpoint::Checkpoint;
pub use copy::is_planned;
pub use docweir_catalog as catalog;
pub use error::{Error, Result};
pub use job::{Job, Progress};
pub use monitor::{LiveTable, Monitor, Order, Phase, SchemaChange, TableState};
pub use namespace::{Namespace, Selection};
pub use settings::Settings;
pub use shape::{MaskKey, TableSettings};
pub use status::{PassStatus, TableStatus};
pub use verify::{Difference, Report, Verdict};
