//! Row keys. One encoder serves every path, so two `_id`s share a text only if MongoDB holds them equal.

mod decode;
mod set;

pub use set::{KeySet, Keys, SortedKeys};

use crate::java::{Dialect, text};
use crate::raw::{self, Value, json, kind};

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
    /// As the Java actions spell it when `default.id.generation` is off.
    JavaObjectId,
    /// As the Java actions spell it, which tells the four types apart.
    JavaNumber,
    /// As the Java actions spell it, UUIDs too.
    JavaBinary,
    /// As the Java actions spell it.
    JavaDocument,
    /// As the Java actions spell it.
    JavaDate,
}

/// The kinds among which a table chooses its usual one, in the order that breaks a tie.
#[derive(Clone, Copy)]
pub(crate) struct KeyStyle(&'static [KeyKind]);

impl KeyStyle {
    pub fn of(dialect: Option<&Dialect>) -> Self {
        use KeyKind::*;
        Self(match dialect {
            None => &KeyKind::ALL,
            Some(Dialect { wraps_object_ids: true, .. }) => &KeyKind::JAVA[1..],
            Some(_) => &[ObjectId, String, JavaNumber, JavaBinary, JavaDocument, JavaDate],
        })
    }

    /// The kind of most of `ids`.
    pub fn usual<'a>(self, ids: impl IntoIterator<Item = Value<'a>>) -> KeyKind {
        let mut counts = vec![0_usize; self.0.len()];
        ids.into_iter().filter_map(|id| self.0.iter().position(|kind| kind.holds(id))).for_each(|at| counts[at] += 1);
        self.0[(0..counts.len()).rev().max_by_key(|at| counts[*at]).unwrap_or(0)]
    }
}

impl KeyKind {
    /// The kinds of `sync`, in the order that breaks a tie.
    pub const ALL: [Self; 5] = [Self::ObjectId, Self::String, Self::Integer, Self::Uuid, Self::Document];
    /// The kinds of the Java-style commands.
    pub const JAVA: [Self; 7] = [
        Self::ObjectId,
        Self::JavaObjectId,
        Self::String,
        Self::JavaNumber,
        Self::JavaBinary,
        Self::JavaDocument,
        Self::JavaDate,
    ];

    pub(crate) fn name(self) -> &'static str {
        let names = [
            "objectid",
            "string",
            "integer",
            "uuid",
            "document",
            "java-objectid",
            "java-number",
            "java-binary",
            "java-document",
            "java-date",
        ];
        names[self as usize]
    }

    #[inline]
    fn holds(self, id: Value<'_>) -> bool {
        match self {
            Self::ObjectId | Self::JavaObjectId => id.kind == kind::OBJECT_ID,
            Self::String => matches!(id.kind, kind::STRING | kind::SYMBOL) && str::from_utf8(id.text()).is_ok(),
            Self::Integer => id.as_number().is_some_and(|number| number.exact_integer().is_some()),
            Self::Uuid => id.as_uuid().is_some(),
            Self::Document => id.kind == kind::DOCUMENT,
            Self::JavaNumber => id.as_number().is_some(),
            Self::JavaBinary => id.kind == kind::BINARY && reads_back(id, 0),
            Self::JavaDocument => id.kind == kind::DOCUMENT && reads_back(id, 0),
            Self::JavaDate => id.kind == kind::DATE,
        }
    }

    /// The kind of most of `ids`, among those of `sync`.
    pub fn usual<'a>(ids: impl IntoIterator<Item = Value<'a>>) -> Self {
        KeyStyle::of(None).usual(ids)
    }

    /// Appends the row key of `id`, which is always UTF-8.
    #[inline]
    pub fn write(self, id: Value<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        if self.holds(id) {
            match self {
                Self::String => out.extend_from_slice(id.text()),
                Self::ObjectId | Self::Uuid => _ = id.write_plain(out),
                Self::Integer | Self::Document => json::write_key(out, id),
                _ => text::write(out, id),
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

/// Whether Java's text of a value stands for nothing else.
fn reads_back(value: Value<'_>, depth: usize) -> bool {
    match value.kind {
        kind::DOCUMENT | kind::ARRAY => {
            depth < json::DEPTH_MAX
                && raw::fields(value.bytes)
                    .all(|(name, member)| str::from_utf8(name).is_ok() && reads_back(member, depth + 1))
        }
        kind::STRING => str::from_utf8(value.text()).is_ok(),
        kind::BINARY => value.binary().0 != 2,
        kind::REGEX | kind::DB_POINTER | kind::CODE | kind::SCOPED_CODE | kind::SYMBOL | kind::MALFORMED => false,
        _ => true,
    }
}
