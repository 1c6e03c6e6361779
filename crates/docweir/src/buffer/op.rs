//! A message: one write to the target. It is stored as the statement of the command that applies it.

use bson::oid::ObjectId;
use bson::{Bson, Document, RawBsonRef, RawDocument, RawDocumentBuf, cstr, doc};
use serde::Serialize;

use crate::error::invalid;
use crate::{Result, json, value};

/// One write to a buffer's target.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// Inserts a document. One without an `_id` gets one when it is enqueued.
    Insert(RawDocumentBuf),
    /// Replaces the document with this `_id`.
    Replace {
        /// Its `_id`.
        id: Bson,
        /// What it becomes.
        document: Document,
        /// Inserts it if there is none.
        upsert: bool,
    },
    /// Applies update operators to the document with this `_id`.
    Update {
        /// Its `_id`.
        id: Bson,
        /// Operators such as `$inc`.
        update: Document,
        /// Inserts it if there is none.
        upsert: bool,
    },
    /// Deletes the document with this `_id`.
    Delete(Bson),
}

/// The command that applies a message. Its number is the first byte of a stored one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verb {
    Insert = 1,
    Update = 2,
    Delete = 3,
}

/// A stored message, in the bytes of a pack.
#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    pub verb: Verb,
    pub statement: &'a RawDocument,
}

impl Op {
    /// Inserts any value that serialises to a document.
    pub fn insert(document: &impl Serialize) -> Result<Self> {
        Ok(Self::Insert(bson::serialize_to_raw_document_buf(document)?))
    }

    /// Replaces a document, if it exists.
    pub fn replace(id: impl Into<Bson>, document: Document) -> Self {
        Self::Replace { id: id.into(), document, upsert: false }
    }

    /// Updates a document, if it exists.
    pub fn update(id: impl Into<Bson>, update: Document) -> Self {
        Self::Update { id: id.into(), update, upsert: false }
    }

    /// Deletes a document.
    pub fn delete(id: impl Into<Bson>) -> Self {
        Self::Delete(id.into())
    }

    /// Lets a replace or an update insert a missing document.
    #[must_use]
    pub fn upsert(mut self) -> Self {
        if let Self::Replace { upsert, .. } | Self::Update { upsert, .. } = &mut self {
            *upsert = true;
        }
        self
    }

    /// Checks it and appends it to `body`. `hashed` sees it as it was given, before it gets an `_id`.
    pub(super) fn write(self, body: &mut Vec<u8>, hashed: &mut impl FnMut(&[u8])) -> Result<Verb> {
        let filter = |id| value::plain("id", id).map(|id| doc! {"_id": id});
        let is_operator = |name: &String| name.starts_with('$');
        let (verb, statement) = match self {
            Self::Insert(document) => (Verb::Insert, document),
            Self::Replace { document, .. } if document.keys().any(is_operator) => {
                return invalid("a replace takes a document without operators; use an update for those");
            }
            Self::Update { update, .. }
                if update.is_empty()
                    || !update.iter().all(|(name, fields)| is_operator(name) && fields.as_document().is_some()) =>
            {
                return invalid(r#"an update takes operators with their fields, such as {"$set": {"a": 1}}"#);
            }
            Self::Replace { id, document: change, upsert } | Self::Update { id, update: change, upsert } => {
                (Verb::Update, value::encode(&doc! {"q": filter(id)?, "u": change, "upsert": upsert})?)
            }
            Self::Delete(id) => (Verb::Delete, value::encode(&doc! {"q": filter(id)?, "limit": 1})?),
        };
        hashed(&[verb as u8]);
        hashed(statement.as_bytes());
        body.push(verb as u8);
        match (verb, statement.get("_id")?) {
            (Verb::Insert, None) => {
                let mut id = RawDocumentBuf::new();
                id.append(cstr!("_id"), ObjectId::new());
                let (id, rest) = (&id.as_bytes()[4..id.as_bytes().len() - 1], &statement.as_bytes()[4..]);
                body.extend(((4 + id.len() + rest.len()) as u32).to_le_bytes());
                body.extend_from_slice(id);
                body.extend_from_slice(rest);
            }
            (Verb::Insert, Some(id)) if !matches!(id, RawBsonRef::ObjectId(_)) => {
                value::plain("_id", id.try_into()?)?;
                body.extend_from_slice(statement.as_bytes());
            }
            _ => body.extend_from_slice(statement.as_bytes()),
        }
        Ok(verb)
    }
}

impl<'a> Message<'a> {
    /// The messages of a pack's body. It ends early if the body is damaged.
    pub fn all(mut body: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let (verb, rest) = body.split_first()?;
            let verb = [Verb::Insert, Verb::Update, Verb::Delete].into_iter().find(|known| *known as u8 == *verb)?;
            let statement;
            (statement, body) = rest.split_at_checked(u32::from_le_bytes(*rest.first_chunk()?) as usize)?;
            Some(Self { verb, statement: RawDocument::from_bytes(statement).ok()? })
        })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        [&[self.verb as u8], self.statement.as_bytes()].concat()
    }

    /// As the HTTP interface takes it.
    pub fn to_json(self) -> serde_json::Value {
        let Ok(statement) = Document::try_from(self.statement) else { return serde_json::Value::Null };
        let id = statement.get_document("q").ok().and_then(|filter| filter.get("_id"));
        let (change, upsert) = (statement.get_document("u").cloned().unwrap_or_default(), statement.get("upsert"));
        json::render_document(&match self.verb {
            Verb::Insert => doc! {"op": "insert", "doc": &statement},
            Verb::Delete => doc! {"op": "delete", "id": id},
            _ if change.keys().any(|name| name.starts_with('$')) => {
                doc! {"op": "update", "id": id, "update": change, "upsert": upsert}
            }
            _ => doc! {"op": "replace", "id": id, "doc": change, "upsert": upsert},
        })
    }
}
