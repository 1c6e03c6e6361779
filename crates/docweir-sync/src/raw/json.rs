//! Relaxed Extended JSON, written straight from BSON.

use base64::Engine;
use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::temporal::DateTimePrinter;

use super::number::Number;
use super::{Value, fields, kind};

/// Above the 200 levels that a server allows.
pub const DEPTH_MAX: usize = 256;
/// The last millisecond of the year 9999.
pub const DATE_MS_MAX: i64 = 253_402_300_799_999;
/// Marks bytes in a key that are not UTF-8. No `_id` can hold such a name itself.
pub const INVALID_TEXT: &str = "$invalidUtf8";

/// Appends a value. Bytes that are not UTF-8 pass through, for the caller to repair.
#[inline]
pub fn write(out: &mut Vec<u8>, value: Value<'_>) {
    write_at(out, value, 0);
}

/// Appends a value that lies so deep in another.
#[inline]
pub fn write_at(out: &mut Vec<u8>, value: Value<'_>, depth: usize) {
    Writer::<false> { out }.value(value, depth);
}

/// Appends a value so that two texts are the same exactly when MongoDB holds the values equal.
pub fn write_key(out: &mut Vec<u8>, value: Value<'_>) {
    Writer::<true> { out }.value(value, 0);
}

/// How control characters are escaped.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    Ours,
    /// With `\b`, `\f` and upper-case digits.
    Jackson,
}

/// Appends a JSON string.
#[inline]
pub fn write_quoted(out: &mut Vec<u8>, mut text: &[u8], spelling: Spelling) {
    out.push(b'"');
    // Without an early exit this compiles to vector instructions, and most text needs no escape.
    if text.iter().fold(false, |any, byte| any | needs_escape(*byte)) {
        while let Some(at) = text.iter().position(|byte| needs_escape(*byte)) {
            out.extend_from_slice(&text[..at]);
            match (text[at], spelling) {
                (special @ (b'"' | b'\\'), _) => out.extend([b'\\', special]),
                (b'\n', _) => out.extend(b"\\n"),
                (b'\r', _) => out.extend(b"\\r"),
                (b'\t', _) => out.extend(b"\\t"),
                (0x08, Spelling::Jackson) => out.extend(b"\\b"),
                (0x0C, Spelling::Jackson) => out.extend(b"\\f"),
                (control, Spelling::Jackson) => out.extend(format!("\\u{control:04X}").bytes()),
                (control, Spelling::Ours) => out.extend(format!("\\u{control:04x}").bytes()),
            }
            text = &text[at + 1..];
        }
    }
    out.extend_from_slice(text);
    out.push(b'"');
}

#[inline]
pub fn hex(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    faster_hex::hex_encode(bytes, &mut out[start..]).expect("the room is exact");
}

pub fn hex_text(bytes: &[u8]) -> String {
    let mut text = Vec::new();
    hex(&mut text, bytes);
    String::from_utf8(text).expect("hex digits are ASCII")
}

pub fn unhex(text: &str) -> Option<Vec<u8>> {
    let mut bytes = vec![0; text.len() / 2];
    faster_hex::hex_decode(text.as_bytes(), &mut bytes).ok()?;
    Some(bytes)
}

/// Appends `2026-01-01T00:00:00Z`, with milliseconds if there are any. The year must lie within ±9999.
pub fn write_date(out: &mut Vec<u8>, millis: i64) {
    const WHOLE: DateTimePrinter = DateTimePrinter::new().precision(Some(0));
    const FRACTIONAL: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    let time = DateTime::constant(1970, 1, 1, 0, 0, 0, 0).saturating_add(SignedDuration::from_millis(millis));
    let printer = if millis % 1000 == 0 { &WHOLE } else { &FRACTIONAL };
    printer.print_datetime(&time, &mut *out).expect("a vector takes any bytes");
    out.push(b'Z');
}

#[inline]
fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

/// What the writers of JSON share: appending text, in a chain of calls.
pub trait Append {
    fn buffer(&mut self) -> &mut Vec<u8>;

    #[inline]
    fn put(&mut self, text: &str) -> &mut Self {
        self.buffer().extend_from_slice(text.as_bytes());
        self
    }

    fn integer(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.put(itoa::Buffer::new().format(value))
    }
}

struct Writer<'a, const KEY: bool> {
    out: &'a mut Vec<u8>,
}

impl<const KEY: bool> Append for Writer<'_, KEY> {
    #[inline]
    fn buffer(&mut self) -> &mut Vec<u8> {
        self.out
    }
}

impl<const KEY: bool> Writer<'_, KEY> {
    fn hex(&mut self, bytes: &[u8]) -> &mut Self {
        hex(self.out, bytes);
        self
    }

    fn value(&mut self, value: Value<'_>, depth: usize) -> &mut Self {
        match value.kind {
            kind::STRING => self.string(value.text()),
            kind::SYMBOL if KEY => self.string(value.text()),
            kind::INT32 | kind::INT64 | kind::DOUBLE | kind::DECIMAL => self.number(value),
            kind::DOCUMENT if depth < DEPTH_MAX => self.members::<true>(value.bytes, depth),
            kind::ARRAY if depth < DEPTH_MAX => self.members::<false>(value.bytes, depth),
            kind::OBJECT_ID => self.put(r#"{"$oid":""#).hex(value.bytes).put("\"}"),
            kind::BOOLEAN => self.put(if value.bytes[0] == 0 { "false" } else { "true" }),
            kind::NULL => self.put("null"),
            kind::DATE => match i64::from_le_bytes(value.fixed()) {
                millis @ 0..=DATE_MS_MAX => {
                    write_date(self.put(r#"{"$date":""#).out, millis);
                    self.put("\"}")
                }
                millis => self.put(r#"{"$date":{"$numberLong":""#).integer(millis).put("\"}}"),
            },
            _ => match self.rare(value, depth) {
                Some(()) => self,
                None => self.put(r#"{"$malformed":""#).hex(&[value.kind]).hex(value.bytes).put("\"}"),
            },
        }
    }

    /// Writes nothing, and returns nothing, if the value is malformed.
    #[cold]
    fn rare(&mut self, value: Value<'_>, depth: usize) -> Option<()> {
        match value.kind {
            kind::BINARY => {
                let (subtype, bytes) = value.binary_content();
                let base64 = base64::engine::general_purpose::STANDARD.encode(bytes);
                self.put(r#"{"$binary":{"base64":""#).put(&base64).put(r#"","subType":""#).hex(&[subtype]).put("\"}}")
            }
            kind::TIMESTAMP => {
                let bits = u64::from_le_bytes(value.fixed());
                self.put(r#"{"$timestamp":{"t":"#).integer(bits >> 32).put(r#","i":"#).integer(bits as u32).put("}}")
            }
            kind::REGEX => {
                let mut parts = value.bytes.split(|byte| *byte == 0);
                let (pattern, options) = (parts.next()?, parts.next()?);
                self.put(r#"{"$regularExpression":{"pattern":"#).string(pattern);
                self.put(r#","options":"#).string(options).put("}}")
            }
            kind::CODE => self.put(r#"{"$code":"#).string(value.text()).put("}"),
            kind::SYMBOL => self.put(r#"{"$symbol":"#).string(value.text()).put("}"),
            kind::SCOPED_CODE => {
                let (code, scope) = value.scoped_code()?;
                self.put(r#"{"$code":"#).string(code).put(r#","$scope":"#).value(scope, depth + 1).put("}")
            }
            kind::DB_POINTER => {
                let (name, id) = value.pointer()?;
                self.put(r#"{"$dbPointer":{"$ref":"#).string(name);
                self.put(r#","$id":{"$oid":""#).hex(id).put("\"}}}")
            }
            kind::UNDEFINED => self.put(r#"{"$undefined":true}"#),
            kind::MIN_KEY => self.put(r#"{"$minKey":1}"#),
            kind::MAX_KEY => self.put(r#"{"$maxKey":1}"#),
            _ => return None,
        };
        Some(())
    }

    fn members<const NAMED: bool>(&mut self, document: &[u8], depth: usize) -> &mut Self {
        self.out.push(if NAMED { b'{' } else { b'[' });
        for (index, (name, value)) in fields(document).enumerate() {
            if index > 0 {
                self.out.push(b',');
            }
            if NAMED && KEY && str::from_utf8(name).is_err() {
                self.put("\"").put(INVALID_TEXT).hex(name).put("\":");
            } else if NAMED {
                self.string(name).out.push(b':');
            }
            self.value(value, depth + 1);
        }
        self.out.push(if NAMED { b'}' } else { b']' });
        self
    }

    #[inline]
    fn number(&mut self, value: Value<'_>) -> &mut Self {
        let number = value.as_number().expect("the caller has checked the type");
        match number {
            Number::Integer(integer) => self.integer(integer),
            _ if KEY => match (number.exact_integer(), number.nearest_double(), number) {
                (Some(integer), ..) => self.integer(integer),
                (None, (_, false), Number::Decimal(decimal)) => {
                    let decimal = decimal.normalized();
                    self.put(r#"{"$numberDecimal":""#).integer(decimal.coefficient);
                    self.put("E").integer(decimal.exponent).put("\"}")
                }
                (None, (double, _), _) => self.double(double),
            },
            Number::Double(double) => self.double(double),
            _ => self
                .put(r#"{"$numberDecimal":""#)
                .put(&bson::Decimal128::from_bytes(value.fixed()).to_string())
                .put("\"}"),
        }
    }

    fn double(&mut self, value: f64) -> &mut Self {
        match value {
            _ if value.is_finite() => self.put(zmij::Buffer::new().format_finite(value)),
            f64::INFINITY => self.put(r#"{"$numberDouble":"Infinity"}"#),
            f64::NEG_INFINITY => self.put(r#"{"$numberDouble":"-Infinity"}"#),
            _ => self.put(r#"{"$numberDouble":"NaN"}"#),
        }
    }

    #[inline]
    fn string(&mut self, text: &[u8]) -> &mut Self {
        if KEY && str::from_utf8(text).is_err() {
            return self.put("{\"").put(INVALID_TEXT).put("\":\"").hex(text).put("\"}");
        }
        write_quoted(self.out, text, Spelling::Ours);
        self
    }
}
