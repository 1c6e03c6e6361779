//! The hot path: raw BSON into Arrow buffers, with no document in between.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, StringArray,
    TimestampMicrosecondArray, new_null_array,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use docweir_paimon::{ColumnType, Rows};

use super::evolve::FIELDS_MAX;
use super::fit::{self, Cell, Fit};
use super::layout::{Field, Layout};
use super::{Row, java};
use crate::java::text;
use crate::raw::json::Spelling;
use crate::raw::{self, Value, json, kind};

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// Give up at a number that a wider column might hold better.
    None,
    /// The schema has been fitted to these rows.
    Settled,
}

pub struct Built {
    pub rows: Rows,
    /// The largest whole part in each BIGINT and DECIMAL column, by field id.
    pub magnitudes: Vec<(i32, u128)>,
    pub repaired_texts: u64,
}

/// One column's cells. Only the buffer of its type is used, and none until a value comes.
#[derive(Default)]
struct Cells {
    valid: Vec<u8>,
    booleans: Vec<bool>,
    longs: Vec<i64>,
    doubles: Vec<f64>,
    decimals: Vec<i128>,
    /// Where each row up to the last one with a value starts in `bytes`.
    starts: Vec<i32>,
    bytes: Vec<u8>,
}

struct Builder<'a> {
    layout: &'a Layout,
    patience: Patience,
    count: usize,
    columns: Vec<Cells>,
    /// For each field, the last row that had it, counted from 1.
    seen_in: Vec<usize>,
    /// For each field, the one that followed it last time. Documents of one shape need no hashing.
    follower: Vec<usize>,
    repaired_texts: u64,
}

/// Converts `rows`, or returns nothing if the schema has to change first.
pub fn build(layout: &Layout, rows: &[Row<'_>], patience: Patience) -> Option<Built> {
    let mut builder = Builder {
        layout,
        patience,
        count: rows.len(),
        columns: layout.schema.columns.iter().map(|_| Cells::default()).collect(),
        seen_in: vec![0; layout.fields.len()],
        follower: vec![0; layout.fields.len() + 1],
        repaired_texts: 0,
    };
    let reads_fields = layout.dialect.as_ref().is_none_or(|dialect| dialect.specified.is_empty());
    for (index, row) in rows.iter().enumerate() {
        builder.columns[0].text(index, rows.len()).extend_from_slice(row.key.as_bytes());
        if let Some(document) = row.document.filter(|_| reads_fields) {
            builder.document(index, document)?;
        }
    }
    let Builder { columns, mut repaired_texts, .. } = builder;
    let pairs = || layout.schema.columns.iter();
    let magnitudes =
        pairs().zip(&columns).filter_map(|(column, cells)| Some((column.id, cells.magnitude(column.kind)?))).collect();
    let mut columns: Vec<_> = pairs()
        .zip(columns)
        .map(|(column, cells)| cells.finish(column.kind, rows.len(), &mut repaired_texts))
        .collect();
    if let Some(dialect) = &layout.dialect {
        java::derive(dialect, layout, rows, &mut columns)?;
    }
    let deleted = BooleanArray::from(BooleanBuffer::collect_bool(rows.len(), |row| rows[row].document.is_none()));
    let deleted = (deleted.true_count() > 0).then_some(deleted);
    Some(Built { rows: Rows { schema: layout.schema.clone(), columns, deleted }, magnitudes, repaired_texts })
}

impl Builder<'_> {
    fn document(&mut self, row: usize, document: &[u8]) -> Option<()> {
        let layout = self.layout;
        let mut previous = layout.fields.len();
        for (name, value) in raw::fields(document) {
            if value.kind == kind::NULL && name != b"_id" && layout.dialect.is_none() {
                continue;
            }
            let expected = self.follower[previous];
            let found =
                if layout.fields[expected].name.as_bytes() == name { Some(expected) } else { self.look_up(name) };
            match found {
                Some(index) if self.seen_in[index] <= row => {
                    (self.seen_in[index], self.follower[previous], previous) = (row + 1, index, index);
                    if index > 0 {
                        self.value(row, &layout.fields[index], value)?;
                    }
                }
                None if layout.fields.len() < FIELDS_MAX => return None,
                _ => self.extra(row, name, value)?,
            }
        }
        Some(())
    }

    fn look_up(&mut self, name: &[u8]) -> Option<usize> {
        self.layout.by_name.get(name).copied().or_else(|| {
            let Cow::Owned(repaired) = String::from_utf8_lossy(name) else { return None };
            self.repaired_texts += 1;
            self.layout.by_name.get(repaired.as_bytes()).copied()
        })
    }

    #[inline]
    fn value(&mut self, row: usize, field: &Field, value: Value<'_>) -> Option<()> {
        let cells = &mut self.columns[field.column];
        if self.layout.dialect.is_some() {
            return (field.kind == ColumnType::String).then(|| text::write_cell(cells.text(row, self.count), value));
        }
        if field.kind == ColumnType::String {
            let out = cells.text(row, self.count);
            if field.is_json || !value.write_plain(out) {
                json::write(out, value);
            }
            return Some(());
        }
        let fit = fit::fit(value, field.kind);
        let is_exact = matches!(fit, Fit::Exact(_));
        if self.patience == Patience::None && !field.is_declared && fit::may_widen(value, field.kind, is_exact) {
            return None;
        }
        if let Fit::Exact(cell) | Fit::Rounded(cell) = fit {
            cells.set(row, self.count, cell);
        }
        if !is_exact {
            json::write(self.columns[field.sibling?].text(row, self.count), value);
        }
        Some(())
    }

    fn extra(&mut self, row: usize, name: &[u8], value: Value<'_>) -> Option<()> {
        let cells = &mut self.columns[self.layout.extra?];
        if cells.starts.len() > row {
            cells.bytes.pop();
            cells.bytes.push(b',');
        } else {
            cells.text(row, self.count).push(b'{');
        }
        json::write_quoted(&mut cells.bytes, name, Spelling::Ours);
        cells.bytes.push(b':');
        json::write(&mut cells.bytes, value);
        cells.bytes.push(b'}');
        Some(())
    }
}

#[inline]
fn put<T: Clone + Default>(cells: &mut Vec<T>, row: usize, count: usize, value: T) {
    if cells.is_empty() {
        *cells = vec![T::default(); count];
    }
    cells[row] = value;
}

impl Cells {
    #[inline]
    fn mark_valid(&mut self, row: usize, count: usize) {
        if self.valid.is_empty() {
            self.valid = vec![0; count.div_ceil(8)];
        }
        self.valid[row / 8] |= 1 << (row % 8);
    }

    /// Begins a row's text or bytes, which the caller appends.
    #[inline]
    fn text(&mut self, row: usize, count: usize) -> &mut Vec<u8> {
        self.mark_valid(row, count);
        if row == 32 && self.starts.len() == row {
            // The first rows tell the size of the rest, which spares most of the copying as the buffer grows.
            self.bytes.reserve((self.bytes.len() * count / 28).min(1 << 20));
            self.starts.reserve(count);
        }
        while self.starts.len() <= row {
            self.starts.push(self.bytes.len() as i32);
        }
        &mut self.bytes
    }

    #[inline]
    fn set(&mut self, row: usize, count: usize, cell: Cell<'_>) {
        self.mark_valid(row, count);
        match cell {
            Cell::Boolean(value) => put(&mut self.booleans, row, count, value),
            Cell::Long(value) => put(&mut self.longs, row, count, value),
            Cell::Double(value) => put(&mut self.doubles, row, count, value),
            Cell::Decimal(value) => put(&mut self.decimals, row, count, value),
            Cell::Bytes(value) => self.text(row, count).extend_from_slice(value),
        }
    }

    fn magnitude(&self, kind: ColumnType) -> Option<u128> {
        match kind {
            ColumnType::BigInt => Some(self.longs.iter().map(|value| value.unsigned_abs()).max()?.into()),
            ColumnType::Decimal { scale } => {
                Some(self.decimals.iter().map(|value| value.unsigned_abs()).max()? / 10_u128.pow(scale.into()))
            }
            _ => None,
        }
    }

    fn finish(mut self, kind: ColumnType, count: usize, repaired_texts: &mut u64) -> ArrayRef {
        if self.valid.is_empty() {
            return new_null_array(&kind.arrow(), count);
        }
        let nulls = NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(self.valid), 0, count));
        let nulls = (nulls.null_count() > 0).then_some(nulls);
        match kind {
            ColumnType::Int | ColumnType::LocalMillis => unreachable!("no value fits them"),
            ColumnType::Boolean => Arc::new(BooleanArray::new(self.booleans.into(), nulls)),
            ColumnType::BigInt => Arc::new(Int64Array::new(self.longs.into(), nulls)),
            ColumnType::Double => Arc::new(Float64Array::new(self.doubles.into(), nulls)),
            ColumnType::Decimal { .. } => {
                Arc::new(Decimal128Array::new(self.decimals.into(), nulls).with_data_type(kind.arrow()))
            }
            ColumnType::Timestamp => {
                Arc::new(TimestampMicrosecondArray::new(self.longs.into(), nulls).with_data_type(kind.arrow()))
            }
            ColumnType::Bytes | ColumnType::String => {
                self.starts.resize(count + 1, self.bytes.len() as i32);
                let bytes =
                    BinaryArray::new(OffsetBuffer::new(self.starts.into()), Buffer::from_vec(self.bytes), nulls);
                if kind == ColumnType::Bytes { Arc::new(bytes) } else { Arc::new(into_text(bytes, repaired_texts)) }
            }
        }
    }
}

/// Checks a whole column's UTF-8 at once, and goes cell by cell only if that fails.
fn into_text(bytes: BinaryArray, repaired_texts: &mut u64) -> StringArray {
    StringArray::try_from_binary(bytes.clone()).unwrap_or_else(|_| {
        let cells = bytes.iter().map(|cell| cell.map(String::from_utf8_lossy));
        cells.inspect(|cell| *repaired_texts += u64::from(matches!(cell, Some(Cow::Owned(_))))).collect()
    })
}
