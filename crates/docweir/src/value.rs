//! Small facts about BSON values that every part needs.

use bson::oid::ObjectId;
use bson::{Bson, Document, RawDocumentBuf, doc};
use sha2::{Digest, Sha256};

use crate::error::invalid;
use crate::{Error, Result};

/// Leaves room in a command of 16 MiB for what surrounds a document.
pub const DOCUMENT_BYTES_MAX: usize = 15 << 20;
const NAME_BYTES_MAX: usize = 1024;

/// A value as a key of a map. Only the same bytes are the same key.
#[derive(Clone)]
pub struct Keyed(pub Bson, Vec<u8>);

impl Keyed {
    pub fn new(value: Bson) -> Result<Self> {
        Ok(Self(value.clone(), doc! {"": value}.to_vec()?))
    }
}

impl PartialEq for Keyed {
    fn eq(&self, other: &Self) -> bool {
        self.1 == other.1
    }
}

impl Eq for Keyed {}

impl std::hash::Hash for Keyed {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.1.hash(state);
    }
}

/// Refuses a value that a filter could take for a pattern or an operator.
pub fn plain(what: &str, value: Bson) -> Result<Bson> {
    let is_plain = match &value {
        Bson::Array(_) | Bson::RegularExpression(_) | Bson::Undefined => false,
        Bson::Document(fields) => fields.keys().all(|name| !name.starts_with('$')),
        _ => true,
    };
    if is_plain {
        Ok(value)
    } else {
        invalid(format!("{what} must be a plain value, not an array, a pattern or an operator"))
    }
}

/// Refuses a name that would be a path or an operator.
pub fn field_name<'a>(setting: &str, name: &'a str) -> Result<&'a str> {
    let is_plain = !name.is_empty() && name != "_id" && !name.starts_with('$') && !name.contains(['.', '\0']);
    if is_plain {
        Ok(name)
    } else {
        invalid(format!("{setting} must name a top-level field other than _id, not {name:?}"))
    }
}

pub fn short_text<'a>(what: &str, text: &'a str) -> Result<&'a str> {
    if (1..=NAME_BYTES_MAX).contains(&text.len()) {
        Ok(text)
    } else {
        invalid(format!("{what} must have 1 to {NAME_BYTES_MAX} bytes"))
    }
}

pub fn encode(document: &Document) -> Result<RawDocumentBuf> {
    let raw = RawDocumentBuf::try_from(document)?;
    if raw.as_bytes().len() > DOCUMENT_BYTES_MAX {
        return Err(Error::TooLarge("the document is over 15 MiB; store large parts apart".into()));
    }
    Ok(raw)
}

pub fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; 32] {
    parts
        .into_iter()
        .fold(Sha256::new(), |hash, part| hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part))
        .finalize()
        .into()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

/// Puts `_id` first, as the server will. A missing one is derived from the idempotency key, or new.
pub fn with_id(mut document: Document, idempotency_key: Option<&str>) -> Result<Document> {
    if let Some(operator) = document.keys().find(|name| name.starts_with('$')) {
        return invalid(format!("a document holds fields, not operators such as {operator}"));
    }
    let id = match (document.remove("_id"), idempotency_key) {
        (Some(id), _) => plain("_id", id)?,
        (None, Some(key)) => {
            let hash = digest([short_text("an idempotency key", key)?.as_bytes()]);
            ObjectId::from_bytes(*hash.first_chunk().expect("a hash is longer")).into()
        }
        (None, None) => ObjectId::new().into(),
    };
    Ok([("_id".to_owned(), id)].into_iter().chain(document).collect())
}

/// Equality of type and value, by which a NaN is itself. The order of fields does not count.
pub fn identical(a: &Bson, b: &Bson) -> bool {
    match (a, b) {
        (Bson::Double(a), Bson::Double(b)) => a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan()),
        (Bson::Array(a), Bson::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| identical(a, b)),
        (Bson::Document(a), Bson::Document(b)) => same_fields(a, b),
        _ => a == b,
    }
}

pub fn same_fields(a: &Document, b: &Document) -> bool {
    a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| identical(a, b)))
}

/// The smallest integer type, so that adding it leaves a stored number's type alone.
pub fn narrow(number: i64) -> Bson {
    i32::try_from(number).map_or(Bson::Int64(number), Bson::Int32)
}

pub fn whole(value: Option<&Bson>) -> Option<i64> {
    match value? {
        Bson::Int32(number) => Some((*number).into()),
        Bson::Int64(number) => Some(*number),
        Bson::Double(number) => Some(number.floor() as i64).filter(|_| number.is_finite()),
        _ => None,
    }
}
