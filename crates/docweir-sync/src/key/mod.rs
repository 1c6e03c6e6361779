//! Row keys. One encoder serves every path, so two `_id`s share a text only if MongoDB holds them equal.

mod decode;
mod set;

pub use set::{KeySet, Keys, SortedKeys};

use crate::raw::{Value, json, kind};

const WRAPPER: &[u8] = br#"{"_id":"#;

/// The kind of `_id` that a table writes plainly. Any other is written `{"_id":<Extended JSON>}`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// As hex.
    ObjectId,
    /// As itself.
    String,
    /// As digits.
    Integer,
    /// With dashes.
    Uuid,
    /// As JSON.
    Document,
}

impl KeyKind {
    /// Every kind, in the order that breaks a tie.
    pub const ALL: [Self; 5] = [Self::ObjectId, Self::String, Self::Integer, Self::Uuid, Self::Document];

    pub(crate) fn name(self) -> &'static str {
        ["objectid", "string", "integer", "uuid", "document"][self as usize]
    }

    #[inline]
    fn of(id: Value<'_>) -> Option<Self> {
        match id.kind {
            kind::OBJECT_ID => Some(Self::ObjectId),
            kind::STRING | kind::SYMBOL => str::from_utf8(id.text()).is_ok().then_some(Self::String),
            kind::DOCUMENT => Some(Self::Document),
            kind::BINARY => id.as_uuid().map(|_| Self::Uuid),
            _ => id.as_number()?.exact_integer().map(|_| Self::Integer),
        }
    }

    /// The kind of most of `ids`.
    pub fn usual<'a>(ids: impl IntoIterator<Item = Value<'a>>) -> Self {
        let mut counts = [0_usize; Self::ALL.len()];
        for kind in ids.into_iter().filter_map(Self::of) {
            counts[kind as usize] += 1;
        }
        Self::ALL.into_iter().rev().max_by_key(|kind| counts[*kind as usize]).unwrap_or(Self::ObjectId)
    }

    /// Appends the row key of `id`, which is always UTF-8.
    #[inline]
    pub fn write(self, id: Value<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        if Self::of(id) == Some(self) {
            match self {
                Self::String => out.extend_from_slice(id.text()),
                Self::ObjectId | Self::Uuid => _ = id.write_plain(out),
                Self::Integer | Self::Document => json::write_key(out, id),
            }
            if !out[start..].starts_with(WRAPPER) {
                return;
            }
            out.truncate(start);
        }
        out.extend_from_slice(WRAPPER);
        json::write_key(out, id);
        out.push(b'}');
    }
}
