//! Decides the schema that holds some documents. Nothing here touches a store.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use docweir_paimon::{ColumnType, Schema};

use super::fit::{self, Fit};
use super::layout::{FIELD_COMMENT, Layout, Role};
use super::names::{EXTRA, Names};
use crate::Result;
use crate::raw::{self, Value, kind};

/// Siblings and `_extra` are not counted.
pub const FIELDS_MAX: usize = 1000;

pub struct Seen<'a> {
    pub name: String,
    values: Vec<Value<'a>>,
    last_document: usize,
}

/// The schema of a new table of `sync`. A partition column can never change its type, so it is text.
pub fn typed_schema(options: &BTreeMap<String, String>, partition_fields: &[String]) -> Result<Schema> {
    let mut schema = Schema::bare();
    if !partition_fields.is_empty() && !options.contains_key("bucket") {
        // Paimon before 1.3 opens a table whose rows can change partition only if its buckets are dynamic.
        schema.options.extend(
            [("bucket", "-1"), ("dynamic-bucket.max-buckets", "1")].map(|(key, value)| (key.into(), value.into())),
        );
    }
    schema.options.extend(options.clone());
    let (mut names, mut columns) = (Names::new(&schema), Vec::new());
    for (index, field) in partition_fields.iter().enumerate() {
        // Left as they are, these are refused below.
        if field == docweir_paimon::KEY || partition_fields[..index].contains(field) {
            columns.push(field.clone());
            continue;
        }
        let column = names.take(field);
        schema.add(column.clone(), ColumnType::String, (column != *field).then(|| format!("{FIELD_COMMENT}{field}")));
        columns.push(column);
    }
    schema.partition_by(&columns, &[])?;
    Ok(schema)
}

/// `schema` with the columns and types that `documents` need. `stored` bounds a column's numbers.
pub fn evolve<'a>(
    schema: &Arc<Schema>,
    documents: impl Iterator<Item = &'a [u8]>,
    stored: &dyn Fn(i32) -> u128,
) -> Schema {
    let layout = Layout::new(schema.clone(), None);
    let (seen, overflows) = census(&layout, documents);
    let (mut next, mut names) = (Schema::clone(schema), Names::new(schema));
    for Seen { name, values, .. } in seen {
        let known = layout.by_name.get(name.as_bytes()).map(|field| &layout.fields[*field]);
        let index = known.map_or(next.columns.len(), |field| field.column);
        if known.is_none() {
            let (kind, is_json) = fit::usual_type(&values);
            let column = names.take(&name);
            let comment = (column != name).then(|| format!("{FIELD_COMMENT}{name}"));
            let id = next.add(column, kind, comment);
            if is_json {
                Role::Json.assign(&mut next, id);
            }
        }
        let column = &mut next.columns[index];
        if known.is_none_or(|field| !field.is_declared) {
            column.kind = fit::widened(column.kind, &values, || stored(column.id));
        }
        let is_exact = |value: &Value<'_>| matches!(fit::fit(*value, column.kind), Fit::Exact(_));
        if column.kind != ColumnType::String
            && known.is_none_or(|field| field.sibling.is_none())
            && !values.iter().all(is_exact)
        {
            let sibling = names.take(&format!("{}__other", column.name));
            let id = next.add(sibling, ColumnType::String, Some(format!("{FIELD_COMMENT}{name}")));
            Role::Sibling.assign(&mut next, id);
        }
    }
    if overflows && layout.extra.is_none() {
        let id = next.add(EXTRA.to_owned(), ColumnType::String, None);
        Role::Extra.assign(&mut next, id);
    }
    next
}

/// The values of each field that has a column or room for one, and whether any value belongs in `_extra`.
pub fn census<'a>(layout: &Layout, documents: impl Iterator<Item = &'a [u8]>) -> (Vec<Seen<'a>>, bool) {
    let (mut seen, mut by_name) = (Vec::<Seen<'a>>::new(), HashMap::new());
    let (mut room, mut overflows) = (FIELDS_MAX.saturating_sub(layout.fields.len()), false);
    for (number, document) in documents.enumerate() {
        for (name, value) in raw::fields(document) {
            if value.kind == kind::NULL && name != b"_id" && layout.dialect.is_none() {
                continue;
            }
            let name = String::from_utf8_lossy(name);
            match by_name.get(&name).map(|index: &usize| &mut seen[*index]) {
                // A server stores a repeated name, and its queries see the first.
                Some(field) if field.last_document == number => overflows = true,
                Some(field) => {
                    field.last_document = number;
                    field.values.push(value);
                }
                None if room == 0 && !layout.by_name.contains_key(name.as_bytes()) => overflows = true,
                None => {
                    room -= usize::from(!layout.by_name.contains_key(name.as_bytes()));
                    by_name.insert(name.clone(), seen.len());
                    seen.push(Seen { name: name.into_owned(), values: vec![value], last_document: number });
                }
            }
        }
    }
    (seen, overflows)
}
