//! Turns a row key back into an `_id`, so that the server can be asked whether it still exists.

use bson::Bson;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::json;

use super::{KeyKind, WRAPPER};
use crate::raw::json::{INVALID_TEXT, unhex};
use crate::raw::{self, Value, kind};

impl KeyKind {
    /// An encoded `_id` whose row key is `text`; nothing if no document can have that key.
    pub fn decode(self, text: &str) -> Option<Vec<u8>> {
        let id = match self {
            _ if text.as_bytes().starts_with(WRAPPER) => json(text.get(WRAPPER.len()..text.len() - 1)?)?,
            Self::ObjectId => encode(bson::oid::ObjectId::parse_str(text).ok()?.into())?,
            Self::String => string(text.as_bytes()),
            Self::Integer => encode(text.parse::<i64>().ok()?.into())?,
            Self::Uuid => encode(bson::Uuid::parse_str(text).ok()?.into())?,
            _ => json(text)?,
        };
        let value = Value::decode(&id).filter(|id| ![kind::ARRAY, kind::REGEX, kind::UNDEFINED].contains(&id.kind))?;
        let mut again = Vec::new();
        self.write(value, &mut again);
        // A document is wrapped for a symbol in it, which comes back as the equal string.
        let was_wrapped = self == Self::JavaDocument && text.as_bytes().starts_with(WRAPPER);
        (was_wrapped || again == text.as_bytes()).then_some(id)
    }
}

fn json(text: &str) -> Option<Vec<u8>> {
    // A key can nest deeper than the parser's own limit, but no deeper than a server allows.
    let brackets = text.bytes().filter(|byte| b"[{".contains(byte)).count();
    let mut parser = serde_json::Deserializer::from_str(text);
    if brackets <= 1000 {
        parser.disable_recursion_limit();
    }
    Node::deserialize(&mut parser).ok()?.encode()
}

fn encode(value: Bson) -> Option<Vec<u8>> {
    Some(raw::get(&bson::doc! {"v": value}.to_vec().ok()?, "v")?.encoded())
}

fn string(text: &[u8]) -> Vec<u8> {
    [&[kind::STRING][..], &(text.len() as u32 + 1).to_le_bytes(), text, &[0]].concat()
}

/// JSON that keeps repeated names, as BSON does.
enum Node {
    Scalar(serde_json::Value),
    Array(Vec<Node>),
    Object(Vec<(String, Node)>),
}

impl Node {
    fn encode(&self) -> Option<Vec<u8>> {
        let (kind, members): (_, Vec<_>) = match self {
            Self::Array(items) => {
                (kind::ARRAY, items.iter().zip(0..).map(|(item, n)| (format!("{n}"), item)).collect())
            }
            Self::Object(members) => match &members[..] {
                [(name, Self::Scalar(hex))] if name == INVALID_TEXT => return Some(string(&unhex(hex.as_str()?)?)),
                // The Java actions' older spellings.
                [(name, Self::Scalar(millis))] if name == "$date" && millis.is_i64() => {
                    return encode(bson::DateTime::from_millis(millis.as_i64()?).into());
                }
                [(name, Self::Scalar(base64)), (_, Self::Scalar(subtype))] if name == "$binary" => {
                    return encode(json!({"$binary": {"base64": base64, "subType": subtype}}).try_into().ok()?);
                }
                [(name, _), ..] if name.starts_with('$') && name != "$ref" && !name.starts_with(INVALID_TEXT) => {
                    return encode(self.plain().try_into().ok()?);
                }
                _ => (kind::DOCUMENT, members.iter().map(|(name, member)| (name.clone(), member)).collect()),
            },
            Self::Scalar(_) => return encode(self.plain().try_into().ok()?),
        };
        let name = |name: String| name.strip_prefix(INVALID_TEXT).and_then(unhex).unwrap_or(name.into_bytes());
        let members: Vec<_> =
            members.into_iter().map(|(n, member)| Some((name(n), member.encode()?))).collect::<Option<_>>()?;
        let values: Vec<_> =
            members.iter().map(|(name, value)| Some((name, Value::decode(value)?))).collect::<Option<_>>()?;
        Some([vec![kind], raw::document(values)].concat())
    }

    fn plain(&self) -> serde_json::Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::Array(items) => items.iter().map(Self::plain).collect(),
            Self::Object(members) => members.iter().map(|(name, member)| (name.clone(), member.plain())).collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($method:ident($kind:ty)),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("JSON")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(serde_json::Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Object)
    }
}
