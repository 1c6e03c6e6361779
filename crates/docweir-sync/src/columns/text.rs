//! Cells as a person reads them.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Decimal128Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType, TimestampMillisecondType,
};
use docweir_paimon::{ColumnType, Rows};

use crate::raw::json;

/// The text of one cell; nothing if it is NULL.
pub fn cell_text(rows: &Rows, column: usize, row: usize) -> Option<String> {
    let cells = Some(&rows.columns[column]).filter(|cells| cells.is_valid(row))?;
    let mut bytes = Vec::new();
    match rows.schema.columns[column].kind {
        ColumnType::Boolean => return Some(cells.as_boolean().value(row).to_string()),
        ColumnType::Int => return Some(cells.as_primitive::<Int32Type>().value(row).to_string()),
        ColumnType::LocalMillis => {
            json::write_date(&mut bytes, cells.as_primitive::<TimestampMillisecondType>().value(row));
            // It has no zone.
            bytes.pop();
        }
        ColumnType::BigInt => return Some(cells.as_primitive::<Int64Type>().value(row).to_string()),
        ColumnType::Double => return Some(format!("{:?}", cells.as_primitive::<Float64Type>().value(row))),
        ColumnType::Decimal { .. } => return Some(cells.as_primitive::<Decimal128Type>().value_as_string(row)),
        ColumnType::String => return Some(cells.as_string::<i32>().value(row).to_owned()),
        ColumnType::Timestamp => {
            json::write_date(&mut bytes, cells.as_primitive::<TimestampMicrosecondType>().value(row).div_euclid(1000));
        }
        ColumnType::Bytes => json::hex(&mut bytes, cells.as_binary::<i32>().value(row)),
    }
    String::from_utf8(bytes).ok()
}
