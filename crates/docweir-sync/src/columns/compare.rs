//! Compares converted rows with stored ones, cell by cell.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayAccessor};
use docweir_paimon::{ColumnType, Found, Rows};

/// Tells `differs` the row of `wanted` and the column of each cell that `stored` holds otherwise.
///
/// Both must follow the same schema.
pub fn differing_cells(wanted: &Rows, stored: &Found, mut differs: impl FnMut(usize, usize)) {
    for (index, column) in wanted.schema.columns.iter().enumerate().skip(1) {
        let (ours, theirs) = (&wanted.columns[index], &stored.rows.columns[index]);
        if ours.null_count() == ours.len() && theirs.null_count() == theirs.len() {
            continue;
        }
        let pairs = Pairs { asked: &stored.asked, differs: &mut |row| differs(row, index) };
        match column.kind {
            ColumnType::Boolean => pairs.compare(ours.as_boolean(), theirs.as_boolean(), |cell| cell),
            // It holds the time of writing.
            ColumnType::LocalMillis => {}
            ColumnType::Int => pairs.compare(ours.as_primitive::<Int32Type>(), theirs.as_primitive(), |cell| cell),
            ColumnType::BigInt => pairs.compare(ours.as_primitive::<Int64Type>(), theirs.as_primitive(), |cell| cell),
            ColumnType::Double => pairs.compare(ours.as_primitive::<Float64Type>(), theirs.as_primitive(), comparable),
            ColumnType::Decimal { .. } => {
                pairs.compare(ours.as_primitive::<Decimal128Type>(), theirs.as_primitive(), |cell| cell);
            }
            ColumnType::Timestamp => {
                pairs.compare(ours.as_primitive::<TimestampMicrosecondType>(), theirs.as_primitive(), |cell| cell);
            }
            ColumnType::Bytes => pairs.compare(ours.as_binary::<i32>(), theirs.as_binary(), |cell| cell),
            ColumnType::String => pairs.compare(ours.as_string::<i32>(), theirs.as_string(), |cell| cell),
        }
    }
}

/// As in MongoDB, NaN equals itself and the two zeros are one.
fn comparable(cell: f64) -> Option<f64> {
    (!cell.is_nan()).then_some(cell)
}

struct Pairs<'a> {
    asked: &'a [usize],
    differs: &'a mut dyn FnMut(usize),
}

impl Pairs<'_> {
    fn compare<A: ArrayAccessor, T: PartialEq>(self, ours: A, theirs: A, key: impl Fn(A::Item) -> T) {
        let cell = |cells: &A, row: usize| cells.is_valid(row).then(|| key(cells.value(row)));
        for (stored, &row) in self.asked.iter().enumerate() {
            if cell(&ours, row) != cell(&theirs, stored) {
                (self.differs)(row);
            }
        }
    }
}
