//! Walks BSON in place. The driver's own walker stops at a name that is not UTF-8, which servers do store.

pub(crate) mod json;
pub(crate) mod number;

pub(crate) mod kind {
    /// Not a BSON type: the unreadable rest of a damaged document.
    pub const MALFORMED: u8 = 0x00;
    pub const DOUBLE: u8 = 0x01;
    pub const STRING: u8 = 0x02;
    pub const DOCUMENT: u8 = 0x03;
    pub const ARRAY: u8 = 0x04;
    pub const BINARY: u8 = 0x05;
    pub const UNDEFINED: u8 = 0x06;
    pub const OBJECT_ID: u8 = 0x07;
    pub const BOOLEAN: u8 = 0x08;
    pub const DATE: u8 = 0x09;
    pub const NULL: u8 = 0x0A;
    pub const REGEX: u8 = 0x0B;
    pub const DB_POINTER: u8 = 0x0C;
    pub const CODE: u8 = 0x0D;
    pub const SYMBOL: u8 = 0x0E;
    pub const SCOPED_CODE: u8 = 0x0F;
    pub const INT32: u8 = 0x10;
    pub const TIMESTAMP: u8 = 0x11;
    pub const INT64: u8 = 0x12;
    pub const DECIMAL: u8 = 0x13;
    pub const MAX_KEY: u8 = 0x7F;
    pub const MIN_KEY: u8 = 0xFF;
}

const UUID_SUBTYPE: u8 = 4;

/// One BSON value, as it stands in a document.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value<'a> {
    pub(crate) kind: u8,
    /// Always as long as `kind` requires.
    pub(crate) bytes: &'a [u8],
}

/// The names and values of a document or array.
pub struct Fields<'a>(&'a [u8]);

/// Walks a whole document, length word included.
pub fn fields(document: &[u8]) -> Fields<'_> {
    Fields(document.get(4..document.len().saturating_sub(1)).unwrap_or_default())
}

/// The first field of a document with this name.
pub fn get<'a>(document: &'a [u8], name: &str) -> Option<Value<'a>> {
    fields(document).find(|(found, _)| *found == name.as_bytes()).map(|(_, value)| value)
}

/// Builds a document from encoded values.
pub(crate) fn document<'a>(fields: impl IntoIterator<Item = (impl AsRef<[u8]>, Value<'a>)>) -> Vec<u8> {
    let mut document = vec![0; 4];
    for (name, value) in fields {
        document.push(value.kind);
        document.extend_from_slice(name.as_ref());
        document.push(0);
        document.extend_from_slice(value.bytes);
    }
    document.push(0);
    let length = document.len() as u32;
    document[..4].copy_from_slice(&length.to_le_bytes());
    document
}

#[inline]
fn c_string_end(bytes: &[u8]) -> Option<usize> {
    bytes.iter().position(|byte| *byte == 0)
}

#[inline]
fn value_length(kind: u8, bytes: &[u8]) -> Option<usize> {
    use kind::*;
    let stated = |least: usize| Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize).filter(|n| *n >= least);
    match kind {
        DOUBLE | DATE | TIMESTAMP | INT64 => Some(8),
        STRING | CODE | SYMBOL => Some(4 + stated(1)?),
        DOCUMENT | ARRAY | SCOPED_CODE => stated(5),
        OBJECT_ID => Some(12),
        INT32 => Some(4),
        BOOLEAN => Some(1),
        NULL | UNDEFINED | MIN_KEY | MAX_KEY => Some(0),
        DECIMAL => Some(16),
        BINARY => Some(5 + stated(0)?),
        DB_POINTER => Some(16 + stated(1)?),
        REGEX => {
            let pattern = c_string_end(bytes)? + 1;
            Some(pattern + c_string_end(&bytes[pattern..])? + 1)
        }
        _ => None,
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = (&'a [u8], Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (&kind, rest) = self.0.split_first()?;
        let field = c_string_end(rest).and_then(|end| Some((&rest[..end], Value::split(kind, &rest[end + 1..])?)));
        let (name, (value, rest)) = field.unwrap_or((b"", (Value { kind: kind::MALFORMED, bytes: self.0 }, &[])));
        self.0 = rest;
        Some((name, value))
    }
}

impl<'a> Value<'a> {
    #[inline]
    fn split(kind: u8, bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (bytes, rest) = bytes.split_at_checked(value_length(kind, bytes)?)?;
        Some((Self { kind, bytes }, rest))
    }

    /// Reads what [`Value::encoded`] made.
    pub fn decode(encoded: &'a [u8]) -> Option<Self> {
        let (&kind, bytes) = encoded.split_first()?;
        Some(Self::split(kind, bytes)?.0)
    }

    /// The type's byte followed by the value's.
    pub fn encoded(self) -> Vec<u8> {
        [&[self.kind], self.bytes].concat()
    }

    #[inline]
    pub(crate) fn fixed<const N: usize>(self) -> [u8; N] {
        *self.bytes.first_chunk().expect("the walker has checked the length")
    }

    /// The content of a string, symbol or code, which need not be UTF-8.
    #[inline]
    pub(crate) fn text(self) -> &'a [u8] {
        &self.bytes[4..self.bytes.len() - 1]
    }

    pub(crate) fn as_text(self) -> Option<&'a [u8]> {
        (self.kind == kind::STRING).then(|| self.text())
    }

    /// A binary's subtype and content.
    pub(crate) fn binary(self) -> (u8, &'a [u8]) {
        (self.bytes[4], &self.bytes[5..])
    }

    /// The same, without the length that the old subtype 2 repeats inside.
    pub(crate) fn binary_content(self) -> (u8, &'a [u8]) {
        let (subtype, bytes) = self.binary();
        let inner = bytes.split_first_chunk().filter(|(n, rest)| u32::from_le_bytes(**n) as usize == rest.len());
        (subtype, inner.filter(|_| subtype == 2).map_or(bytes, |(_, rest)| rest))
    }

    /// The code and the scope.
    pub(crate) fn scoped_code(self) -> Option<(&'a [u8], Self)> {
        let (code, rest) = Self::split(kind::STRING, &self.bytes[4..])?;
        Some((code.text(), Self::split(kind::DOCUMENT, rest)?.0))
    }

    /// A DBPointer's namespace and ObjectId.
    pub(crate) fn pointer(self) -> Option<(&'a [u8], &'a [u8])> {
        Self::split(kind::STRING, self.bytes).map(|(name, id)| (name.text(), id))
    }

    pub(crate) fn as_uuid(self) -> Option<uuid::Uuid> {
        let (subtype, bytes) = (self.kind == kind::BINARY).then(|| self.binary())?;
        uuid::Uuid::from_slice(bytes).ok().filter(|_| subtype == UUID_SUBTYPE)
    }

    /// A field of this value, if it is a document.
    pub(crate) fn get(self, name: &str) -> Option<Self> {
        get(self.bytes, name).filter(|_| self.kind == kind::DOCUMENT)
    }

    /// Appends the plain text of a string, an ObjectId or a UUID, and says whether it was one.
    #[inline]
    pub(crate) fn write_plain(self, out: &mut Vec<u8>) -> bool {
        match self.kind {
            kind::STRING => out.extend_from_slice(self.text()),
            kind::OBJECT_ID => json::hex(out, self.bytes),
            _ => match self.as_uuid() {
                Some(uuid) => out.extend_from_slice(uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes()),
                None => return false,
            },
        }
        true
    }
}
