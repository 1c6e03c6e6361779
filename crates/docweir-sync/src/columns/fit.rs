//! How a value fits a typed column, and what type some values call for.

use docweir_paimon::ColumnType;

use crate::raw::json::DATE_MS_MAX;
use crate::raw::number::Number;
use crate::raw::{Value, kind};

pub const SCALE_MAX: u8 = 18;
/// The start of the year 1.
const DATE_MS_MIN: i64 = -62_135_596_800_000;

pub enum Cell<'a> {
    Boolean(bool),
    Long(i64),
    Double(f64),
    Decimal(i128),
    Bytes(&'a [u8]),
}

pub enum Fit<'a> {
    Exact(Cell<'a>),
    /// The sibling column gets the exact value as well.
    Rounded(Cell<'a>),
    /// Only the sibling column gets it.
    Misfit,
}

/// How `value` fits any column but a STRING one, which takes everything.
#[inline]
pub fn fit(value: Value<'_>, column: ColumnType) -> Fit<'_> {
    let judge = |cell, exact| if exact { Fit::Exact(cell) } else { Fit::Rounded(cell) };
    match (column, value.kind) {
        (ColumnType::Boolean, kind::BOOLEAN) => Fit::Exact(Cell::Boolean(value.bytes[0] != 0)),
        (ColumnType::Timestamp, kind::DATE) => match i64::from_le_bytes(value.fixed()) {
            millis @ DATE_MS_MIN..=DATE_MS_MAX => Fit::Exact(Cell::Long(millis * 1000)),
            _ => Fit::Misfit,
        },
        (ColumnType::Bytes, kind::BINARY) if value.binary().0 == 0 => Fit::Exact(Cell::Bytes(value.binary().1)),
        _ => match (column, value.as_number()) {
            (ColumnType::BigInt, Some(number)) => {
                number.exact_integer().map_or(Fit::Misfit, |n| Fit::Exact(Cell::Long(n)))
            }
            (ColumnType::Double, Some(number)) => match number.nearest_double() {
                (nearest, false) if nearest.is_infinite() => Fit::Misfit,
                (nearest, exact) => judge(Cell::Double(nearest), exact),
            },
            (ColumnType::Decimal { scale }, Some(number)) => match number.exact_decimal().and_then(|d| d.scaled(scale))
            {
                Some((exact, true)) => Fit::Exact(Cell::Decimal(exact)),
                // Rounding a double's written digits gives 0.1 the same cell at every scale.
                _ => match number.written_decimal().and_then(|written| written.scaled(scale)) {
                    Some((rounded, _)) => Fit::Rounded(Cell::Decimal(rounded)),
                    None => Fit::Misfit,
                },
            },
            _ => Fit::Misfit,
        },
    }
}

/// Whether a wider type might hold `value` better than `column` does. [`widened`] has the last word.
#[inline]
pub fn may_widen(value: Value<'_>, column: ColumnType, is_exact: bool) -> bool {
    match column {
        ColumnType::BigInt => value.kind == kind::DECIMAL || (value.kind == kind::DOUBLE && !is_exact),
        ColumnType::Decimal { scale } => {
            !is_exact && value.as_number().is_some_and(|number| wanted_scale(number) > scale)
        }
        _ => false,
    }
}

/// The scale that holds a number exactly or, failing that, as it is written.
fn wanted_scale(number: Number) -> u8 {
    let scale = |exponent: i32| (-exponent).clamp(0, 255) as u8;
    let exact = number.exact_decimal().map(|exact| scale(exact.exponent)).filter(|scale| *scale <= SCALE_MAX);
    exact.or(number.written_decimal().map(|written| scale(written.normalized().exponent))).unwrap_or(0).min(SCALE_MAX)
}

/// The type of a number column after it has met `values`. `stored` bounds the whole parts that it holds.
pub fn widened(column: ColumnType, values: &[Value<'_>], stored: impl FnOnce() -> u128) -> ColumnType {
    let tempts = |value: &&Value<'_>| may_widen(**value, column, matches!(fit(**value, column), Fit::Exact(_)));
    let newcomers: Vec<_> = values.iter().filter(tempts).filter_map(|value| value.as_number()).collect();
    if newcomers.is_empty() {
        return column;
    }
    let scale = if let ColumnType::Decimal { scale } = column { scale } else { 0 };
    let whole_part =
        |number: Number| Some(number.written_decimal()?.scaled(scale)?.0.unsigned_abs() / 10_u128.pow(scale.into()));
    let numbers = || values.iter().filter_map(|value| value.as_number());
    let stored = stored();
    if column == ColumnType::BigInt && !newcomers.iter().any(|number| matches!(number, Number::Decimal(_))) {
        let integers = numbers().filter(|number| matches!(number, Number::Integer(_))).filter_map(whole_part);
        if integers.fold(stored, u128::max) <= ColumnType::DOUBLE_INTEGER_MAX {
            return ColumnType::Double;
        }
        if newcomers.iter().all(|number| whole_part(*number).is_none()) {
            return column;
        }
    }
    let whole_digits = numbers().filter_map(whole_part).fold(stored, u128::max).checked_ilog10().map_or(0, |n| n + 1);
    let wanted = newcomers.into_iter().map(wanted_scale).max().unwrap_or(0);
    ColumnType::Decimal { scale: wanted.min(38 - whole_digits as u8).max(scale) }
}

/// The type of most of `values`, before any widening, and whether it is a JSON column.
pub fn usual_type(values: &[Value<'_>]) -> (ColumnType, bool) {
    use ColumnType::{BigInt, Boolean, Bytes, Double, String, Timestamp};
    let class = |value: &Value<'_>| match value.kind {
        kind::INT32 | kind::INT64 | kind::DOUBLE | kind::DECIMAL => (BigInt, false),
        kind::BOOLEAN => (Boolean, false),
        kind::DATE => (Timestamp, false),
        kind::BINARY if value.binary().0 == 0 => (Bytes, false),
        kind::STRING | kind::OBJECT_ID => (String, false),
        _ => (String, value.as_uuid().is_none()),
    };
    // A tie goes to the later one here, and the last two take any value.
    let classes =
        [(Bytes, false), (Boolean, false), (Timestamp, false), (BigInt, false), (String, true), (String, false)];
    let count = |wanted: &(ColumnType, bool)| values.iter().filter(|value| class(value) == *wanted).count();
    let usual = classes.into_iter().max_by_key(count).unwrap_or((String, false));
    let doubles = values.iter().filter(|value| value.kind == kind::DOUBLE).count();
    let others = count(&usual).saturating_sub(doubles);
    if usual.0 == BigInt && doubles > others { (Double, false) } else { usual }
}
