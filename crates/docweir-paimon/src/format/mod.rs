//! Paimon's files as bytes. Nothing here touches a store.

pub mod avro;
pub mod binary_row;
pub mod manifest;
pub mod schema;
pub mod snapshot;
pub mod vectors;

/// Part of every file name that docweir chooses, so that clean-up can tell them from other engines'.
pub const OURS: &str = "docweir-";

/// A new file name such as `data-docweir-<uuid>.parquet`.
pub fn new_name(kind: &str, extension: &str) -> String {
    format!("{kind}-{OURS}{}{extension}", uuid::Uuid::new_v4())
}
