//! Decides the schema that holds some documents. Nothing here touches a store.

use std::collections::HashMap;
use std::sync::Arc;

use docweir_paimon::{ColumnType, Schema};

use super::fit::{self, Fit};
use super::layout::{FIELD_COMMENT, Layout, Role};
use super::names::{EXTRA, Names};
use crate::raw::{self, Value, kind};

/// Siblings and `_extra` are not counted.
pub const FIELDS_MAX: usize = 1000;

struct Seen<'a> {
    name: String,
    values: Vec<Value<'a>>,
    last_document: usize,
}

/// `schema` with the columns and types that `documents` need. `stored` bounds a column's numbers.
pub fn evolve<'a>(
    schema: &Arc<Schema>,
    documents: impl Iterator<Item = &'a [u8]>,
    stored: &dyn Fn(i32) -> u128,
) -> Schema {
    let layout = Layout::new(schema.clone());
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
        column.kind = fit::widened(column.kind, &values, || stored(column.id));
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
fn census<'a>(layout: &Layout, documents: impl Iterator<Item = &'a [u8]>) -> (Vec<Seen<'a>>, bool) {
    let (mut seen, mut by_name) = (Vec::<Seen<'a>>::new(), HashMap::new());
    let (mut room, mut overflows) = (FIELDS_MAX.saturating_sub(layout.fields.len()), false);
    for (number, document) in documents.enumerate() {
        for (name, value) in raw::fields(document) {
            if value.kind == kind::NULL && name != b"_id" {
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
