//! Paimon's files as bytes. Nothing here touches a store.

pub mod avro;
pub mod binary_row;
pub mod bucket;
pub mod manifest;
pub mod schema;
pub mod snapshot;
pub mod types;
pub mod vectors;

/// Part of every file name that docweir chooses, so that clean-up can tell them from other engines'.
pub const OURS: &str = "docweir-";

/// A new file name such as `data-docweir-<uuid>.parquet`.
pub fn new_name(kind: &str, extension: &str) -> String {
    format!("{kind}-{OURS}{}{extension}", uuid::Uuid::new_v4())
}

/// Runs every decoder of ours over arbitrary bytes. None may panic.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    use crate::ColumnType::{BigInt, Boolean, Decimal, Double, Int, String, Timestamp};
    let Some((&[index, length], bytes)) = bytes.split_first_chunk() else { return };
    for kind in [Boolean, Int, BigInt, Double, Decimal { scale: 2 }, Timestamp, String] {
        binary_row::field(bytes, index.into(), kind);
    }
    let (offset, length) = (i32::from(index as i8), i32::from(length as i8));
    vectors::decode(bytes, &manifest::VectorRange { data_file: "".into(), offset, length, cardinality: None });
}
