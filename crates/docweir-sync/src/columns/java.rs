//! The schema of a table that holds the Java actions' text, and its columns that are no plain field.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, StringArray};
use docweir_paimon::{ColumnType, KEY, Schema};

use super::Row;
use super::evolve::census;
use super::layout::{FIELD_COMMENT, Layout, Role, claim_option};
use super::names::EXTRA;
use crate::java::{Computed, Dialect};
use crate::raw::{self, Value, kind};
use crate::{Error, Result};

const RESERVED: [&str; 5] = ["rowkind", "_SEQUENCE_NUMBER", "_VALUE_KIND", "_LEVEL", "_ROW_ID"];

/// The name of a specified or computed column.
pub fn column_name(dialect: &Dialect, name: &str) -> String {
    let name = dialect.fold(name);
    match &*name {
        _ if RESERVED.contains(&&*name) => format!("{name}_2"),
        _ if name.trim().is_empty() || name.starts_with("_KEY_") => format!("field{name}"),
        _ => name.into_owned(),
    }
}

fn position(schema: &Schema, name: &str) -> Option<usize> {
    schema.columns.iter().position(|column| column.name == name)
}

/// `schema` with the columns that the dialect and `documents` need.
pub fn evolve<'a>(dialect: &Arc<Dialect>, schema: &Arc<Schema>, documents: impl Iterator<Item = &'a [u8]>) -> Schema {
    let (layout, mut next) = (Layout::new(schema.clone(), Some(dialect.clone())), Schema::clone(schema));
    let retype = |schema: &mut Schema, index: usize| {
        let is_key = schema.partition_keys().contains(&schema.columns[index].name);
        let kind = &mut schema.columns[index].kind;
        if dialect.retypes && !is_key && [ColumnType::Boolean, ColumnType::Int, ColumnType::BigInt].contains(kind) {
            *kind = ColumnType::String;
        }
    };
    for name in dialect.specified.iter().map(|(name, _)| column_name(dialect, name)) {
        match position(&next, &name) {
            Some(index) => retype(&mut next, index),
            None => _ = next.add(name, ColumnType::String, None),
        }
    }
    let computed: Vec<_> = dialect.computed.iter().map(|column| column_name(dialect, &column.name)).collect();
    let mut taken: HashSet<_> = layout.fields.iter().map(|field| schema.columns[field.column].name.clone()).collect();
    taken.extend(computed.iter().cloned().chain(layout.extra.map(|index| schema.columns[index].name.clone())));
    let mut take = |wanted: &str| {
        let base = column_name(dialect, wanted);
        let mut candidates = std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}_{number}")));
        candidates.find(|name| taken.insert(name.clone())).expect("the numbers never run out")
    };
    let (seen, overflows) = census(&layout, documents.filter(|_| dialect.specified.is_empty()));
    for field in seen.into_iter().map(|seen| seen.name) {
        if let Some(known) = layout.by_name.get(field.as_bytes()) {
            retype(&mut next, layout.fields[*known].column);
            continue;
        }
        let name = take(&field);
        // With lower-case names, a column that Java made belongs to the first spelling that comes.
        let index = position(&next, &name).unwrap_or_else(|| {
            let comment = (name != dialect.fold(&field)).then(|| format!("{FIELD_COMMENT}{field}"));
            next.add(name, ColumnType::String, comment);
            next.columns.len() - 1
        });
        retype(&mut next, index);
        if dialect.lowers_names {
            next.options.insert(claim_option(next.columns[index].id), field);
        }
    }
    if overflows && layout.extra.is_none() {
        let name = std::iter::repeat_with(|| take(EXTRA)).find(|name| position(&next, name).is_none());
        let id = next.add(name.expect("the numbers never run out"), ColumnType::String, None);
        Role::Extra.assign(&mut next, id);
    }
    for (column, name) in dialect.computed.iter().zip(computed) {
        if position(&next, &name).is_none() {
            next.add(name, column.kind, None);
        }
    }
    next
}

/// Refuses a column that cannot hold what the dialect, or one of `documents`, has for it.
pub fn check<'a>(layout: &Layout, documents: impl Iterator<Item = &'a [u8]>) -> Result<()> {
    let Some(dialect) = &layout.dialect else { return Ok(()) };
    let fields =
        documents.flat_map(raw::fields).filter_map(|(name, _)| Some(layout.fields[*layout.by_name.get(name)?].column));
    let texts = fields.chain(layout.specified.iter().flatten().copied()).map(|index| (index, ColumnType::String));
    let computed = dialect.computed.iter().zip(&layout.computed).filter_map(|(column, at)| Some(((*at)?, column.kind)));
    for (index, kind) in texts.chain(computed) {
        let (name, stored) = (&layout.schema.columns[index].name, layout.schema.columns[index].kind);
        if stored != kind && stored != ColumnType::String && (kind, stored) != (ColumnType::Int, ColumnType::BigInt) {
            return Err(Error::Refused(format!(
                "the column {name} is {stored} and would have to hold {kind}; alter or drop it, or for a BOOLEAN or \
                 integer one pass --type-mapping allow-non-string-to-string"
            )));
        }
    }
    Ok(())
}

/// Where the dialect's specified and computed columns stand in `schema`, once it has them.
pub fn locate(dialect: &Dialect, schema: &Schema) -> (Vec<Option<usize>>, Vec<Option<usize>>) {
    let find = |name: &String| position(schema, &column_name(dialect, name));
    let specified = dialect.specified.iter().map(|(name, _)| find(name));
    (specified.collect(), dialect.computed.iter().map(|column| find(&column.name)).collect())
}

/// Fills the specified and the computed columns. Nothing if the schema has to change first.
pub fn derive(dialect: &Dialect, layout: &Layout, rows: &[Row<'_>], columns: &mut [ArrayRef]) -> Option<()> {
    check(layout, std::iter::empty()).ok()?;
    let (mut json, mut hex) = (Vec::new(), Vec::new());
    for ((_, path), column) in dialect.specified.iter().zip(&layout.specified).filter(|(_, at)| **at != Some(0)) {
        let cells = rows.iter().map(|row| {
            let id = raw::get(row.document?, KEY).filter(|id| id.kind == kind::OBJECT_ID && !dialect.wraps_object_ids);
            let id = id.and_then(|id| {
                hex = vec![kind::STRING, 25, 0, 0, 0];
                raw::json::hex(&mut hex, id.bytes);
                hex.push(0);
                Value::decode(&hex)
            });
            Some(String::from_utf8_lossy(&path.cell(row.document?, id, &mut json)?).into_owned())
        });
        columns[(*column)?] = Arc::new(cells.collect::<StringArray>());
    }
    let mut computed = Vec::<(&str, StringArray)>::new();
    for (column, index) in dialect.computed.iter().zip(&layout.computed) {
        let input = column.input.as_deref().and_then(|name| {
            let earlier = computed.iter().find(|(other, _)| *other == name).map(|(_, cells)| cells);
            let specified =
                dialect.specified.iter().position(|(other, _)| other == name).and_then(|at| layout.specified[at]);
            let field = specified.or(layout.by_name.get(name.as_bytes()).map(|field| layout.fields[*field].column));
            earlier.or_else(|| columns[field?].as_string_opt()).cloned()
        });
        let inputs = input.iter().flatten().chain(std::iter::repeat(None));
        let cells = rows.iter().zip(inputs).map(|(row, input)| row.document.and_then(|_| column.cell(input))).collect();
        columns[(*index)?] = Computed::array(layout.schema.columns[(*index)?].kind, &cells);
        computed.push((&column.name, cells));
    }
    Some(())
}
