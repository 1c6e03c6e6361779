//! Reads the JSON of a request or a file.

use docweir::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The most that a request may hold, after decompression.
pub const BYTES_MAX: usize = 8 << 20;

/// The error for JSON that does not parse.
pub fn unreadable(cause: serde_json::Error) -> Error {
    let hint = if cause.is_data() { "" } else { ", which must be UTF-8" };
    Error::Invalid(format!("cannot read the JSON{hint}: {cause}"))
}

/// Editors on Windows put this first.
pub fn without_byte_order_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes)
}

/// One value. Nothing at all counts as an empty object.
pub fn options<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    one(if without_byte_order_mark(bytes).trim_ascii().is_empty() { b"{}" } else { bytes })
}

/// One value.
pub fn one<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(without_byte_order_mark(bytes)).map_err(unreadable)
}

/// The items of an array, the lines of NDJSON, or a single value.
pub fn items(bytes: &[u8]) -> impl Iterator<Item = Result<Value>> {
    serde_json::Deserializer::from_slice(without_byte_order_mark(bytes)).into_iter().flat_map(|value| match value {
        Ok(value) => flatten(value).into_iter().map(Ok).collect(),
        Err(cause) => vec![Err(unreadable(cause))],
    })
}

/// An array's items, or any other value alone.
pub fn flatten(value: Value) -> Vec<Value> {
    if let Value::Array(items) = value { items } else { vec![value] }
}
