//! Paimon and Iceberg entries in a Hive metastore.

mod iceberg;
mod paimon;
mod session;

use hive_metastore::{FieldSchema, SerDeInfo, StorageDescriptor, Table};

use crate::entry::{Field, Wanted};
pub use iceberg::Iceberg;
pub use paimon::Paimon;
use session::{text, user};

/// The classes through which Hive reads a kind of table.
struct Handler {
    handler: &'static str,
    input_format: &'static str,
    output_format: &'static str,
    serde: &'static str,
}

fn columns(wanted: &Wanted<'_>) -> Vec<FieldSchema> {
    let column = |Field { name, kind, comment }| FieldSchema {
        name: Some(name.into()),
        r#type: Some(kind.into()),
        comment: comment.map(Into::into),
    };
    wanted.fields().into_iter().map(column).collect()
}

/// A new entry, without its columns and its location.
fn bare_table(wanted: &Wanted<'_>, handler: &Handler, is_external: bool) -> Table {
    let now = Some(jiff::Timestamp::now().as_second() as i32);
    let parameters =
        [("storage_handler", handler.handler)].into_iter().chain(is_external.then_some(("EXTERNAL", "TRUE")));
    let serde_info =
        SerDeInfo { name: None, serialization_lib: Some(text(handler.serde)), parameters: Some(Default::default()) };
    Table {
        table_name: Some(text(&wanted.name.table)),
        db_name: Some(text(&wanted.name.database)),
        owner: Some(user()),
        create_time: now,
        last_access_time: now,
        retention: Some(i32::MAX),
        sd: Some(StorageDescriptor {
            input_format: Some(text(handler.input_format)),
            output_format: Some(text(handler.output_format)),
            serde_info: Some(serde_info),
            ..Default::default()
        }),
        partition_keys: Some(vec![]),
        parameters: Some(parameters.map(|(key, value)| (text(key), text(value))).collect()),
        table_type: Some(text(if is_external { "EXTERNAL_TABLE" } else { "MANAGED_TABLE" })),
        ..Default::default()
    }
}

/// Sets the columns, and keeps the comments that people have given them.
fn describe(table: &mut Table, wanted: &Wanted<'_>, parameters: impl IntoIterator<Item = (String, String)>) {
    table
        .parameters
        .get_or_insert_default()
        .extend(parameters.into_iter().map(|(key, value)| (key.into(), value.into())));
    let (known, mut columns) = (table.sd.get_or_insert_default().cols.get_or_insert_default(), columns(wanted));
    for (column, before) in columns.iter_mut().zip(&*known).filter(|(column, before)| column.name == before.name) {
        column.comment = before.comment.clone().or(column.comment.take());
    }
    *known = columns;
}
