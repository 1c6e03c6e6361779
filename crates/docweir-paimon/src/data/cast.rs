//! Reads a stored column as the type that it has since widened to.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Decimal128Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType, TimestampMillisecondType,
};
use arrow_array::{ArrayRef, StringArray};
use arrow_schema::{DataType, TimeUnit};

use crate::{Column, ColumnType, Error, Result};

pub fn widen(stored: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    let wanted = column.kind.arrow();
    let impossible = || {
        let (name, from, to) = (&column.name, stored.data_type(), column.kind);
        Error::Refused(format!("the column {name} holds {from} that cannot be read as {to}; sync into a new table"))
    };
    let scaled = |value: i128, digits: u32| value.checked_mul(10_i128.pow(digits)).ok_or_else(impossible);
    Ok(match (stored.data_type(), column.kind) {
        (same, _) if *same == wanted => stored.clone(),
        (DataType::Timestamp(TimeUnit::Microsecond, _), ColumnType::Timestamp) => {
            Arc::new(stored.as_primitive::<TimestampMicrosecondType>().clone().with_data_type(wanted))
        }
        (DataType::Timestamp(TimeUnit::Millisecond, _), ColumnType::LocalMillis) => {
            Arc::new(stored.as_primitive::<TimestampMillisecondType>().clone().with_data_type(wanted))
        }
        (DataType::Int32, _) => {
            let longs = stored.as_primitive::<Int32Type>().unary::<_, Int64Type>(i64::from);
            return widen(&(Arc::new(longs) as ArrayRef), column);
        }
        (DataType::Int64, ColumnType::String) => texts(stored.as_primitive::<Int64Type>()),
        (DataType::Boolean, ColumnType::String) => texts(stored.as_boolean()),
        (DataType::Int64, ColumnType::Double) => {
            Arc::new(stored.as_primitive::<Int64Type>().unary::<_, Float64Type>(|value| value as f64))
        }
        (DataType::Int64, ColumnType::Decimal { scale }) => {
            let values = stored.as_primitive::<Int64Type>();
            let values = values.try_unary::<_, Decimal128Type, _>(|value| scaled(value.into(), scale.into()))?;
            Arc::new(values.with_data_type(wanted))
        }
        (DataType::Decimal128(_, from), ColumnType::Decimal { scale }) if (0..=scale as i8).contains(from) => {
            let values = stored.as_primitive::<Decimal128Type>();
            let values =
                values.try_unary::<_, Decimal128Type, _>(|value| scaled(value, (scale - *from as u8).into()))?;
            Arc::new(values.with_data_type(wanted))
        }
        _ => return Err(impossible()),
    })
}

fn texts(cells: impl IntoIterator<Item = Option<impl ToString>>) -> ArrayRef {
    Arc::new(cells.into_iter().map(|cell| Some(cell?.to_string())).collect::<StringArray>())
}
