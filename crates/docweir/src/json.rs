//! Relaxed Extended JSON that survives a trip through JavaScript.

use bson::{Bson, Document};
use serde_json::{Map, Value, json};

use crate::error::invalid;
use crate::{Error, Result};

/// JavaScript rounds integers beyond this.
const SAFE_INTEGER_MAX: u64 = (1 << 53) - 1;

/// A value as relaxed Extended JSON, with integers beyond 2^53 as `$numberLong`.
pub fn render(value: &Bson) -> Value {
    match value {
        Bson::Int64(number) if number.unsigned_abs() > SAFE_INTEGER_MAX => json!({"$numberLong": number.to_string()}),
        Bson::Array(items) => items.iter().map(render).collect(),
        Bson::Document(fields) => render_document(fields),
        Bson::JavaScriptCodeWithScope(code) => json!({"$code": code.code, "$scope": render_document(&code.scope)}),
        other => other.clone().into_relaxed_extjson(),
    }
}

/// The same for a document.
pub fn render_document(document: &Document) -> Value {
    Value::Object(document.iter().map(|(name, value)| (name.clone(), render(value))).collect())
}

/// Reads Extended JSON.
pub fn parse(mut value: Value) -> Result<Bson> {
    put_colons_in_offsets(&mut value);
    Bson::try_from(value).map_err(|cause| Error::Invalid(format!("this is not Extended JSON: {cause}")))
}

/// Older `mongoexport`s and Java write a date's offset as `+0100`.
fn put_colons_in_offsets(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(put_colons_in_offsets),
        Value::Object(fields) => {
            for (name, field) in fields {
                match field {
                    Value::String(text)
                        if name == "$date"
                            && matches!(text.as_bytes(), [.., b'+' | b'-', _, b'0'..=b'9', b'0'..=b'9', _]) =>
                    {
                        text.insert(text.len() - 2, ':');
                    }
                    field => put_colons_in_offsets(field),
                }
            }
        }
        _ => {}
    }
}

/// Reads a document.
pub fn parse_document(value: Value) -> Result<Document> {
    match parse(value)? {
        Bson::Document(document) => Ok(document),
        _ => invalid("a document must be a JSON object"),
    }
}

/// Reads a document that was made from `stored`. What comes back equal keeps its type and its place.
pub fn parse_like(value: &Value, stored: &Document) -> Result<Document> {
    match value.as_object() {
        Some(fields) if !is_wrapper(fields) => fields_like(fields, stored),
        _ => invalid("a document must be a JSON object of fields; operators such as $set are not taken"),
    }
}

/// Applies a JSON merge patch (RFC 7396).
pub fn patch(patch: &Value, stored: &Document) -> Result<Document> {
    let Some(fields) = patch.as_object().filter(|fields| !is_wrapper(fields)) else {
        return invalid("a merge patch must be a JSON object of fields; operators such as $set are not taken");
    };
    let mut patched = stored.clone();
    for (name, value) in fields {
        match value {
            Value::Null => patched.remove(name),
            Value::Object(inner) if !is_wrapper(inner) => {
                patched.insert(name, self::patch(value, stored.get_document(name).unwrap_or(&Document::new()))?)
            }
            _ => patched.insert(name, like(value, stored.get(name))?),
        };
    }
    Ok(patched)
}

/// Turns ISO 8601 text into dates, at paths with dots that pass through arrays.
pub fn read_dates(document: &mut Document, paths: &[String]) -> Result<()> {
    fn convert(value: &mut Bson, path: Option<&str>) -> Option<()> {
        match (&mut *value, path) {
            (Bson::Array(items), _) => items.iter_mut().try_for_each(|item| convert(item, path))?,
            (Bson::Document(fields), Some(path)) => descend(fields, path)?,
            (Bson::String(text), None) => {
                let instant = if text.len() == "2027-01-02".len() { format!("{text}T00:00:00Z") } else { text.clone() };
                *value = bson::DateTime::parse_rfc3339_str(instant).ok()?.into();
            }
            _ => {}
        }
        Some(())
    }
    fn descend(fields: &mut Document, path: &str) -> Option<()> {
        let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
        fields.get_mut(name).map_or(Some(()), |value| convert(value, rest))
    }
    match paths.iter().find(|path| descend(document, path).is_none()) {
        Some(path) => {
            invalid(format!("{path} is no date; write it like 2027-01-02 or, with its zone, 2027-01-02T15:04:05Z"))
        }
        None => Ok(()),
    }
}

/// Whether an object spells one value, as `{"$oid": ...}` does.
fn is_wrapper(fields: &Map<String, Value>) -> bool {
    fields.keys().any(|name| name.starts_with('$')) && !fields.contains_key("$ref")
}

fn fields_like(fields: &Map<String, Value>, stored: &Document) -> Result<Document> {
    // JavaScript moves names that look like integers to the front.
    let kept = stored.keys().filter_map(|name| fields.get_key_value(name));
    let added = fields.iter().filter(|(name, _)| !stored.contains_key(name));
    kept.chain(added).map(|(name, value)| Ok((name.clone(), like(value, stored.get(name))?))).collect()
}

fn like(value: &Value, stored: Option<&Bson>) -> Result<Bson> {
    Ok(match (value, stored) {
        (Value::Object(fields), Some(Bson::Document(stored))) if !is_wrapper(fields) => {
            fields_like(fields, stored)?.into()
        }
        (Value::Array(items), Some(Bson::Array(stored))) => {
            let rendered: Vec<_> = stored.iter().map(render).collect();
            let origins = origins(items, &rendered, same);
            items.iter().zip(origins).map(|(item, at)| like(item, at.map(|at| &stored[at]))).collect::<Result<_>>()?
        }
        (_, Some(stored)) if same(value, &render(stored)) => stored.clone(),
        // JavaScript cannot say which type a whole number has.
        (Value::Number(number), Some(Bson::Double(_)))
            if number.as_i64().is_none_or(|whole| whole.unsigned_abs() <= SAFE_INTEGER_MAX) =>
        {
            number.as_f64().into()
        }
        (Value::Number(number), Some(Bson::Int64(_))) if number.is_i64() => number.as_i64().into(),
        _ => parse(value.clone())?,
    })
}

/// For each item of an edited array, the index of the item that it was. Only an edit in place is taken for one.
pub(crate) fn origins<T>(edited: &[T], before: &[T], same: impl Fn(&T, &T) -> bool) -> Vec<Option<usize>> {
    /// How far an item is looked for, which keeps long arrays from taking quadratic time.
    const REACH: usize = 100;
    let (mut is_taken, mut shift) = (vec![false; before.len()], 0_isize);
    let mut find = |(index, item): (usize, &T)| {
        let near = index.saturating_add_signed(shift);
        let mut candidates = (0..=REACH).flat_map(|step| [Some(near + step), near.checked_sub(step + 1)]).flatten();
        let found = candidates.find(|at| before.get(*at).is_some_and(|old| !is_taken[*at] && same(item, old)))?;
        (is_taken[found], shift) = (true, found as isize - index as isize);
        Some(found)
    };
    let mut origins: Vec<_> = edited.iter().enumerate().map(&mut find).collect();
    let stays_in_place = origins.iter().enumerate().all(|(index, origin)| origin.is_none_or(|at| at == index));
    for (index, origin) in origins.iter_mut().enumerate().filter(|_| stays_in_place && edited.len() >= before.len()) {
        *origin = (index < before.len()).then_some(index);
    }
    origins
}

/// Equality as JavaScript sees it.
fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;

    #[test]
    fn what_javascript_blurs_keeps_its_type_and_its_place() {
        let stored = doc! {"z": 5.0, "1": 5_i64, "zero": -0.0, "list": [1.0, 2_i64], "price": 5.0};
        let sent = json!({"1": 5, "z": 5, "zero": 0, "list": [0, 1, 2], "price": 6, "new": 1});
        let expected = doc! {"z": 5.0, "1": 5_i64, "zero": -0.0, "list": [0, 1.0, 2_i64], "price": 6.0, "new": 1};
        assert_eq!(parse_like(&sent, &stored).unwrap().to_vec().unwrap(), expected.to_vec().unwrap());
    }

    #[test]
    fn a_patch_merges_documents_removes_nulls_and_takes_no_operator() {
        let stored = doc! {"a": {"x": 1, "y": 2}, "b": 1};
        let patched = patch(&json!({"a": {"y": null, "n": {"$numberLong": "3"}}, "b": {"c": null}}), &stored);
        assert_eq!(patched.unwrap(), doc! {"a": {"x": 1, "n": 3_i64}, "b": {}});
        assert_eq!(patch(&json!({"$set": {"b": 2}}), &stored).unwrap_err().code(), "invalid");
    }

    #[test]
    fn a_dates_offset_needs_no_colon() {
        let dates =
            json!([{"$date": "1970-01-01T01:00:00.000+0100"}, {"$date": "1970-01-01T01:00:00+01:00"}, "1+0100"]);
        assert_eq!(
            parse(dates).unwrap(),
            bson::bson!([bson::DateTime::from_millis(0), bson::DateTime::from_millis(0), "1+0100"])
        );
    }

    #[test]
    fn dates_are_read_through_arrays_and_need_a_zone() {
        let (mut document, paths) =
            (doc! {"a": [{"at": "1970-01-02"}, {"at": "1970-01-01T01:00:00+01:00"}]}, ["a.at".to_owned()]);
        read_dates(&mut document, &paths).unwrap();
        let date = bson::DateTime::from_millis;
        assert_eq!(document, doc! {"a": [{"at": date(86_400_000)}, {"at": date(0)}]});
        assert!(read_dates(&mut doc! {"a": {"at": "1970-01-01T01:00:00"}}, &paths).is_err());
    }
}
