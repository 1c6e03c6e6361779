//! Compares documents with a table's rows. It knows the documented column rules and none of the converter's code.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bson::spec::BinarySubtype;
use bson::{Bson, Document};

use crate::readers::Contents;

const WRAPPED: &str = r#"{"_id":"#;

/// A number's digits and exponent, whatever its type.
fn exact_number(text: &str) -> String {
    let text = text.to_lowercase();
    if text.contains("nan") || text.contains("inf") {
        return if text.contains("nan") { "nan".into() } else { text.replace("infinity", "inf") };
    }
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    let (whole, fraction) =
        mantissa.trim_start_matches('-').split_once('.').unwrap_or((mantissa.trim_start_matches('-'), ""));
    let all = format!("{whole}{fraction}");
    let digits = all.trim_end_matches('0');
    let exponent = exponent.parse::<i64>().unwrap() - fraction.len() as i64 + (all.len() - digits.len()) as i64;
    match digits.trim_start_matches('0') {
        "" => "0".into(),
        digits => format!("{}{digits}e{exponent}", if text.starts_with('-') { "-" } else { "" }),
    }
}

/// A text that is the same for two values exactly when MongoDB holds them equal.
pub fn canonical(value: &Bson) -> String {
    let all = |values: &mut dyn Iterator<Item = String>| values.collect::<Vec<_>>().join(",");
    match value {
        Bson::Int32(number) => exact_number(&number.to_string()),
        Bson::Int64(number) => exact_number(&number.to_string()),
        Bson::Double(number) => exact_number(&format!("{number:.780e}")),
        Bson::Decimal128(number) => exact_number(&number.to_string()),
        Bson::String(text) | Bson::Symbol(text) => format!("{text:?}"),
        Bson::Array(items) => format!("[{}]", all(&mut items.iter().map(canonical))),
        Bson::Document(fields) => {
            format!("{{{}}}", all(&mut fields.iter().map(|(name, v)| format!("{name:?}:{}", canonical(v)))))
        }
        Bson::JavaScriptCodeWithScope(code) => {
            format!("code {:?} {}", code.code, canonical(&code.scope.clone().into()))
        }
        other => other.clone().into_canonical_extjson().to_string(),
    }
}

fn same(a: &Bson, b: &Bson) -> bool {
    // Documents compare equal whatever their order, so only scalars take the short way.
    (!matches!(a, Bson::Document(_) | Bson::Array(_)) && a == b) || canonical(a) == canonical(b)
}

fn parse(text: &str) -> Option<Bson> {
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.disable_recursion_limit();
    let mut values = parser.into_iter::<serde_json::Value>();
    values.next()?.ok().filter(|_| values.next().is_none())?.try_into().ok()
}

fn plain_text(value: &Bson) -> Option<String> {
    match value {
        Bson::String(text) => Some(text.clone()),
        Bson::ObjectId(id) => Some(id.to_hex()),
        Bson::Binary(binary) if binary.subtype == BinarySubtype::Uuid => Some(binary.to_uuid().ok()?.to_string()),
        _ => None,
    }
}

fn holds(cell: &Bson, value: &Bson) -> bool {
    match cell {
        Bson::String(text) => {
            plain_text(value).as_ref() == Some(text) || parse(text).is_some_and(|parsed| same(&parsed, value))
        }
        Bson::Symbol(decimal) => exact_number(decimal) == canonical(value),
        _ => same(cell, value),
    }
}

/// Whether a number column holds about the number that its sibling holds exactly.
fn rounds(cell: &Bson, value: &Bson) -> bool {
    let (near, step) = match cell {
        Bson::Double(near) => (*near, 0.0),
        Bson::Symbol(text) => {
            (text.parse().unwrap(), 0.1_f64.powi(text.split_once('.').map_or(0, |(_, f)| f.len() as i32)))
        }
        _ => return false,
    };
    canonical(value).parse::<f64>().is_ok_and(|exact| (near - exact).abs() <= step.max(exact.abs() * 1e-15))
}

fn row_faults(
    document: &Document,
    row: &[Bson],
    columns_of: &BTreeMap<&str, Vec<usize>>,
    extra: Option<usize>,
) -> Vec<String> {
    let extra = extra.and_then(|index| parse(row[index].as_str()?)?.as_document().cloned()).unwrap_or_default();
    let fields: BTreeSet<_> =
        document.keys().chain(extra.keys()).map(String::as_str).chain(columns_of.keys().copied()).collect();
    let fault = |field: &str| {
        let cells = columns_of.get(field).into_iter().flatten().map(|index| &row[*index]);
        let cells: Vec<_> = cells.filter(|cell| **cell != Bson::Null).collect();
        let right = match (document.get(field).filter(|value| **value != Bson::Null), &cells[..], extra.get(field)) {
            (None, [], None) => true,
            (Some(value), [], Some(kept)) => same(kept, value),
            (Some(value), [cell], None) => holds(cell, value),
            (Some(value), [near, exact], None) => rounds(near, value) && holds(exact, value),
            _ => false,
        };
        (!right).then(|| format!("{field}: MongoDB has {:?}, the table has {cells:?}", document.get(field)))
    };
    fields.into_iter().filter(|field| *field != "_id").filter_map(fault).collect()
}

/// Every way in which `table` is not `documents`.
pub fn differences(documents: &[Document], table: &Contents) -> Vec<String> {
    let (mut columns_of, mut extra) = (BTreeMap::<_, Vec<_>>::new(), None);
    for (index, (name, comment)) in table.columns.iter().enumerate() {
        match comment.as_deref().and_then(|comment| comment.strip_prefix("field: ")) {
            None if name == "_extra" => extra = Some(index),
            field => columns_of.entry(field.unwrap_or(name)).or_default().push(index),
        }
    }
    let mut rows: HashMap<_, _> = table.rows.iter().map(|row| (row[0].as_str().unwrap().to_owned(), row)).collect();
    let mut faults = Vec::new();
    if rows.len() < table.rows.len() {
        faults.push(format!("{} rows repeat a key", table.rows.len() - rows.len()));
    }
    let as_json = rows.keys().filter(|text| text.starts_with('{'));
    let as_json: HashMap<_, _> = as_json
        .filter_map(|text| Some(((text.starts_with(WRAPPED), canonical(&parse(text)?)), text.clone())))
        .collect();
    for document in documents {
        let id = document.get("_id").unwrap();
        let digits = || {
            canonical(id)
                .split_once('e')
                .map_or(Some("0".into()), |(digits, zeros)| Some(digits.to_owned() + &"0".repeat(zeros.parse().ok()?)))
        };
        let json = |wrapped, value: &Bson| as_json.get(&(wrapped, canonical(value))).cloned();
        let text = json(true, &bson::bson!({"_id": id})).or_else(|| match id {
            Bson::Document(_) => json(false, id),
            Bson::Int32(_) | Bson::Int64(_) | Bson::Double(_) | Bson::Decimal128(_) => digits(),
            Bson::Symbol(text) => Some(text.clone()),
            _ => plain_text(id),
        });
        match text.and_then(|text| rows.remove(&text)) {
            Some(row) => {
                faults.extend(row_faults(document, row, &columns_of, extra).iter().map(|f| format!("{id}: {f}")))
            }
            None => faults.push(format!("{id}: missing from the table")),
        }
    }
    faults.extend(rows.keys().map(|text| format!("{text}: in the table, not in MongoDB")));
    faults
}

/// The first few differences, for a message.
pub fn check(documents: &[Document], table: &Contents) -> Result<(), String> {
    let faults = differences(documents, table);
    let shown: Vec<String> = faults.iter().take(5).map(|fault| fault.chars().take(400).collect()).collect();
    if faults.is_empty() { Ok(()) } else { Err(format!("{} differences:\n{}", faults.len(), shown.join("\n"))) }
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;

    #[test]
    fn the_oracle_sees_a_wrong_value_a_lost_row_and_a_stale_one() {
        let row = |key: &str, n: Bson| vec![key.into(), n];
        let rows = vec![row("1", 7.0.into()), row("2", 0.1.into()), row("4", Bson::Null)];
        let table = Contents { columns: vec![("_id".into(), None), ("n".into(), None)], rows };
        let tenth: bson::Decimal128 = "0.1".parse().unwrap();
        let faults = differences(&[doc! {"_id": 1.0, "n": 7}, doc! {"_id": 2, "n": tenth}, doc! {"_id": 3}], &table);
        assert_eq!(faults.iter().map(|fault| &fault[..2]).collect::<Vec<_>>(), ["2:", "3:", "4:"]);
    }
}
