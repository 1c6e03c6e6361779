//! Values as the Java actions spell them: MongoDB's legacy Extended JSON, after a trip through Jackson.

use base64::Engine;

use crate::raw::json::{Append, DEPTH_MAX, Spelling, hex, write_quoted};
use crate::raw::{Value, fields, kind};

/// Appends a top-level value: a string as itself, and anything else as JSON.
#[inline]
pub fn write_cell(out: &mut Vec<u8>, value: Value<'_>) {
    match value.kind {
        kind::STRING => out.extend_from_slice(value.text()),
        kind::DOUBLE => write_double(out, f64::from_le_bytes(value.fixed())),
        _ => write(out, value),
    }
}

/// Appends a value as JSON.
#[inline]
pub fn write(out: &mut Vec<u8>, value: Value<'_>) {
    Writer { out }.value(value, 0);
}

/// Java's `Double.toString`, with the shortest digits as from JDK 19.
pub fn write_double(out: &mut Vec<u8>, value: f64) {
    let mut buffer = zmij::Buffer::new();
    match value.abs() {
        0.0 | 1e-3..1e7 => out.extend_from_slice(buffer.format_finite(value).as_bytes()),
        f64::INFINITY => out.extend_from_slice(if value < 0.0 { b"-Infinity" } else { b"Infinity" }),
        _ if value.is_nan() => out.extend_from_slice(b"NaN"),
        _ => {
            let shortest = format!("{value:E}");
            // Java always has two digits, and takes the nearest pair.
            out.extend(if shortest.contains('.') { shortest } else { format!("{value:.1E}") }.bytes());
        }
    }
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
}

impl Append for Writer<'_> {
    #[inline]
    fn buffer(&mut self) -> &mut Vec<u8> {
        self.out
    }
}

impl Writer<'_> {
    #[inline]
    fn string(&mut self, text: &[u8]) -> &mut Self {
        write_quoted(self.out, text, Spelling::Jackson);
        self
    }

    fn object_id(&mut self, bytes: &[u8]) -> &mut Self {
        hex(self.put(r#"{"$oid":""#).out, bytes);
        self.put("\"}")
    }

    fn value(&mut self, value: Value<'_>, depth: usize) -> &mut Self {
        match value.kind {
            kind::STRING => self.string(value.text()),
            kind::INT32 => self.integer(i32::from_le_bytes(value.fixed())),
            kind::INT64 => self.put(r#"{"$numberLong":""#).integer(i64::from_le_bytes(value.fixed())).put("\"}"),
            kind::DATE => self.put(r#"{"$date":"#).integer(i64::from_le_bytes(value.fixed())).put("}"),
            kind::DOUBLE if f64::from_le_bytes(value.fixed()).is_finite() => {
                write_double(self.out, f64::from_le_bytes(value.fixed()));
                self
            }
            kind::DOCUMENT | kind::ARRAY if depth < DEPTH_MAX => self.members(value, depth),
            kind::OBJECT_ID => self.object_id(value.bytes),
            _ => {
                // Every other type is spelt as in today's Extended JSON.
                if self.legacy(value, depth).is_none() {
                    crate::raw::json::write_at(self.out, value, depth);
                }
                self
            }
        }
    }

    fn legacy(&mut self, value: Value<'_>, depth: usize) -> Option<&mut Self> {
        Some(match value.kind {
            kind::BINARY => {
                let (subtype, bytes) = value.binary_content();
                let base64 = base64::engine::general_purpose::STANDARD.encode(bytes);
                self.put(r#"{"$binary":""#).put(&base64).put(&format!(r#"","$type":"{subtype:02X}"}}"#))
            }
            kind::REGEX => {
                let mut parts = value.bytes.split(|byte| *byte == 0);
                let (pattern, mut options) = (parts.next()?, parts.next()?.to_vec());
                options.sort_unstable();
                self.put(r#"{"$regex":"#).string(pattern).put(r#","$options":"#).string(&options).put("}")
            }
            kind::CODE => self.put(r#"{"$code":"#).string(value.text()).put("}"),
            kind::SYMBOL => self.put(r#"{"$symbol":"#).string(value.text()).put("}"),
            kind::SCOPED_CODE => {
                let (code, scope) = value.scoped_code()?;
                self.put(r#"{"$code":"#).string(code).put(r#","$scope":"#).value(scope, depth + 1).put("}")
            }
            kind::DB_POINTER => {
                let (name, id) = value.pointer()?;
                self.put(r#"{"$ref":"#).string(name).put(r#","$id":"#).object_id(id).put("}")
            }
            _ => return None,
        })
    }

    fn members(&mut self, value: Value<'_>, depth: usize) -> &mut Self {
        let is_named = value.kind == kind::DOCUMENT;
        self.out.push(if is_named { b'{' } else { b'[' });
        for (index, (name, member)) in fields(value.bytes).enumerate() {
            if index > 0 {
                self.out.push(b',');
            }
            if is_named {
                self.string(name).out.push(b':');
            }
            self.value(member, depth + 1);
        }
        self.out.push(if is_named { b'}' } else { b']' });
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_are_spelt_as_in_java() {
        let cases = [
            (4.0, "4.0"),
            (-0.0, "-0.0"),
            (0.001, "0.001"),
            (9_999_999.0, "9999999.0"),
            (1e-4, "1.0E-4"),
            (-1e7, "-1.0E7"),
            (123_456_789.125, "1.23456789125E8"),
            (5e-324, "4.9E-324"),
            (f64::NEG_INFINITY, "-Infinity"),
        ];
        for (value, expected) in cases {
            let mut text = Vec::new();
            write_double(&mut text, value);
            assert_eq!(String::from_utf8(text).unwrap(), expected);
        }
    }
}
