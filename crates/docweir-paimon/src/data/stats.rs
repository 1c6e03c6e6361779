//! A file's bounds and null counts, which let readers skip it.

use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;

use crate::format::binary_row::{self, Datum};
use crate::format::manifest::{FileMeta, Stats};
use crate::{ColumnType, Schema};

/// Paimon's default for value statistics.
const TEXT_CHARS: usize = 16;

#[derive(Default)]
pub struct ColumnStats {
    pub bounds: Option<(Datum, Datum)>,
    pub nulls: Option<i64>,
}

/// Gathers the statistics of the table's columns, which start at Parquet column `first`.
pub fn from_footer(footer: &ParquetMetaData, first: usize, schema: &Schema) -> Stats {
    let columns = schema.query_order().enumerate().map(|(index, column)| {
        let column = &schema.columns[column];
        let mut total = ColumnStats { bounds: None, nulls: Some(0) };
        let mut bounded = true;
        for group in footer.row_groups() {
            let Some(part) = group.column(first + index).statistics() else { return ColumnStats::default() };
            let nulls = part.null_count_opt().map(|nulls| nulls as i64);
            total.nulls = total.nulls.zip(nulls).map(|(sum, nulls)| sum + nulls);
            match (bounds(part, column.kind), &mut total.bounds) {
                (None, _) => bounded &= nulls == Some(group.num_rows()),
                (found, None) => total.bounds = found,
                (Some((low, high)), Some((min, max))) => {
                    if low < *min {
                        *min = low;
                    }
                    if high > *max {
                        *max = high;
                    }
                }
            }
        }
        ColumnStats { bounds: total.bounds.filter(|_| bounded).and_then(shorten), ..total }
    });
    encode(columns)
}

pub fn encode(columns: impl IntoIterator<Item = ColumnStats>) -> Stats {
    let (bounds, nulls): (Vec<_>, _) = columns.into_iter().map(|column| (column.bounds.unzip(), column.nulls)).unzip();
    let (min, max): (Vec<_>, Vec<_>) = bounds.into_iter().unzip();
    Stats { min: binary_row::encode(&min).into(), max: binary_row::encode(&max).into(), null_counts: Some(nulls) }
}

/// The statistics of one column in a manifest entry. `schema` is the one that the file was written with.
pub fn column_stats(file: &FileMeta, schema: &Schema, column_id: i32) -> ColumnStats {
    let found = || {
        let column = schema.column(column_id)?;
        let index = match &file.stats_columns {
            Some(names) => names.iter().position(|name| *name == column.name)?,
            None => schema.query_order().position(|other| schema.columns[other].id == column_id)?,
        };
        let stats = &file.value_stats;
        let bound = |row| binary_row::field(row, index, column.kind);
        let nulls = stats.null_counts.as_ref().and_then(|counts| *counts.get(index)?);
        Some(ColumnStats { bounds: bound(&stats.min).zip(bound(&stats.max)), nulls })
    };
    found().unwrap_or_default()
}

fn bounds(part: &Statistics, kind: ColumnType) -> Option<(Datum, Datum)> {
    let datum = |bytes: &[u8]| {
        Some(match kind {
            ColumnType::Boolean => Datum::Boolean(*bytes.first()? != 0),
            ColumnType::Int => Datum::Int(i32::from_le_bytes(bytes.try_into().ok()?)),
            ColumnType::BigInt | ColumnType::LocalMillis => Datum::Long(i64::from_le_bytes(bytes.try_into().ok()?)),
            ColumnType::Timestamp => Datum::Micros(i64::from_le_bytes(bytes.try_into().ok()?)),
            ColumnType::Double => Datum::Double(f64::from_le_bytes(bytes.try_into().ok()?)),
            ColumnType::Decimal { .. } => Datum::Decimal(i128::from_be_bytes(bytes.try_into().ok()?)),
            ColumnType::String => Datum::Text(str::from_utf8(bytes).ok()?.to_owned()),
            ColumnType::Bytes => return None,
        })
    };
    Some(match (datum(part.min_bytes_opt()?)?, datum(part.max_bytes_opt()?)?) {
        // Some readers order the two zeros and some do not, so the bounds take in both.
        (Datum::Double(min), Datum::Double(max)) => {
            (Datum::Double(if min == 0.0 { -0.0 } else { min }), Datum::Double(if max == 0.0 { 0.0 } else { max }))
        }
        bounds => bounds,
    })
}

/// Cuts long text, rounding a cut maximum up so that it stays a bound.
fn shorten(bounds: (Datum, Datum)) -> Option<(Datum, Datum)> {
    let (Datum::Text(min), Datum::Text(max)) = &bounds else { return Some(bounds) };
    let mut high: String = max.chars().take(TEXT_CHARS).collect();
    if high.len() < max.len() {
        let raised = std::iter::from_fn(|| high.pop()).find_map(|last| char::from_u32(last as u32 + 1))?;
        high.push(raised);
    }
    Some((Datum::Text(min.chars().take(TEXT_CHARS).collect()), Datum::Text(high)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_maximum_stays_above_the_value() {
        let cut = |text: String| shorten((Datum::Text(text.clone()), Datum::Text(text)));
        let text = |text: String| Datum::Text(text);
        assert_eq!(cut("é".repeat(20)), Some((text("é".repeat(16)), text("é".repeat(15) + "ê"))));
        assert_eq!(cut(format!("a{}", "\u{10FFFF}".repeat(20))).unwrap().1, text("b".into()));
        assert_eq!(cut("\u{10FFFF}".repeat(20)), None);
    }
}
