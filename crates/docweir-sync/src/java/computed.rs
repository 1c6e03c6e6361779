//! Computed columns: `name=function(arguments)`, worked out from another column's text.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, StringArray, TimestampMillisecondArray,
};
use docweir_paimon::ColumnType;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::pattern;
use crate::{Error, Result};

const TIME_PARTS: [&str; 6] = ["year", "month", "day", "hour", "minute", "second"];

#[derive(Debug)]
pub struct Computed {
    /// As it was given.
    pub text: String,
    pub name: String,
    pub kind: ColumnType,
    /// The field, or the other computed column, that it reads.
    pub input: Option<String>,
    function: Function,
}

#[derive(Debug)]
enum Function {
    /// With the digits of a second in an epoch number, if the input is one.
    Part(usize, Option<u32>),
    Format(String, Option<u32>),
    Substring(usize, usize),
    Truncate(usize),
    Upper,
    Lower,
    Trim,
    Constant(String),
    Now,
}

impl Computed {
    /// Reads columns, and orders them so that each follows the one that it reads.
    pub fn parse_all(texts: &[String]) -> Result<Vec<Self>> {
        let mut waiting: Vec<_> = texts.iter().map(|text| Self::parse(text)).collect::<Result<_>>()?;
        let mut ordered = Vec::<Self>::new();
        while !waiting.is_empty() {
            let waits = |column: &Self| {
                waiting.iter().any(|other| other.name != column.name && Some(&other.name) == column.input.as_ref())
            };
            let next = waiting.iter().position(|column| !waits(column)).ok_or_else(|| {
                Error::Refused(format!(
                    "the computed column {} is computed from itself; break the circle",
                    waiting[0].name
                ))
            })?;
            let mut column = waiting.remove(next);
            if column.name == docweir_paimon::KEY || ordered.iter().any(|other| other.name == column.name) {
                return Err(Error::Refused(format!(
                    "the name {} is taken; give the computed column another",
                    column.name
                )));
            }
            let source = ordered.iter().find(|other| Some(&other.name) == column.input.as_ref());
            if let (Function::Truncate(_), Some(source)) = (&column.function, source) {
                column.kind = source.kind;
            }
            ordered.push(column);
        }
        Ok(ordered)
    }

    fn parse(text: &str) -> Result<Self> {
        let parsed = || {
            let (name, call) = text.split_once('=').filter(|(name, _)| !name.trim().is_empty())?;
            let (function, arguments) = call.trim().strip_suffix(')')?.split_once('(')?;
            let arguments: Vec<_> = arguments.split(',').map(str::trim).collect();
            let (function, kind) = Function::parse(&function.trim().to_lowercase(), &arguments)?;
            let input = (!matches!(function, Function::Constant(_) | Function::Now)).then(|| arguments[0].to_owned());
            Some(Self { text: text.to_owned(), name: name.trim().to_owned(), kind, input, function })
        };
        parsed().ok_or_else(|| {
            Error::Refused(format!(
                "cannot read the computed column {text}; write NAME=FUNCTION(ARGUMENTS) with year, month, day, hour, \
                 minute or second(FIELD[,0|3|6|9]), date_format(FIELD,PATTERN[,0|3|6|9]), substring(FIELD,BEGIN[,END]), \
                 truncate(FIELD,WIDTH), upper, lower or trim(FIELD), cast(VALUE[,TYPE]) or now()"
            ))
        })
    }

    /// The text of the column's cell, given that of its input.
    pub fn cell(&self, input: Option<&str>) -> Option<String> {
        let units = |from: usize, to: usize| {
            let units: Vec<_> = input?.encode_utf16().take(to).collect();
            // Java writes half of a surrogate pair as a question mark.
            Some(char::decode_utf16(units.get(from..)?.iter().copied()).map(|unit| unit.unwrap_or('?')).collect())
        };
        match &self.function {
            Function::Part(part, digits) => {
                let time = time(input?, *digits)?;
                let small = [time.month(), time.day(), time.hour(), time.minute(), time.second()];
                Some(part.checked_sub(1).map_or(time.year(), |part| small[part].into()).to_string())
            }
            Function::Format(format, digits) => jiff::fmt::strtime::format(format, time(input?, *digits)?).ok(),
            Function::Substring(from, to) => units(*from, *to),
            Function::Truncate(width) if self.kind == ColumnType::String => units(0, *width),
            Function::Truncate(width) => {
                let number: i64 = input?.parse().ok()?;
                Some(number.checked_sub(number.rem_euclid(*width as i64))?.to_string())
            }
            Function::Upper => Some(input?.to_uppercase()),
            Function::Lower => Some(input?.to_lowercase()),
            Function::Trim => Some(input?.trim_matches(|character| character <= ' ').to_owned()),
            Function::Constant(value) => Some(value.clone()),
            Function::Now => Some(
                TimeZone::UTC
                    .to_timestamp(TimeZone::system().to_datetime(Timestamp::now()))
                    .ok()?
                    .as_millisecond()
                    .to_string(),
            ),
        }
    }

    /// A column of the given type from the texts of its cells.
    pub fn array(kind: ColumnType, cells: &StringArray) -> ArrayRef {
        fn parsed<A: FromIterator<Option<T>>, T: std::str::FromStr>(cells: &StringArray) -> A {
            cells.iter().map(|cell| cell?.to_lowercase().parse().ok()).collect()
        }
        match kind {
            ColumnType::Boolean => Arc::new(parsed::<BooleanArray, bool>(cells)),
            ColumnType::Int => Arc::new(parsed::<Int32Array, i32>(cells)),
            ColumnType::BigInt => Arc::new(parsed::<Int64Array, i64>(cells)),
            ColumnType::Double => Arc::new(parsed::<Float64Array, f64>(cells)),
            ColumnType::LocalMillis => Arc::new(parsed::<TimestampMillisecondArray, i64>(cells)),
            _ => Arc::new(cells.clone()),
        }
    }
}

impl Function {
    fn parse(name: &str, arguments: &[&str]) -> Option<(Self, ColumnType)> {
        let digits = |rest: &[&str]| match rest {
            [] => Some(None),
            [digits @ ("0" | "3" | "6" | "9")] => digits.parse().ok().map(Some),
            _ => None,
        };
        let function = match (name, arguments) {
            ("now", [""]) => return Some((Self::Now, ColumnType::LocalMillis)),
            (_, ["", ..]) => return None,
            ("date_format", [_, format, rest @ ..]) => Self::Format(pattern::to_strftime(format)?, digits(rest)?),
            ("substring", [_, from]) => Self::Substring(from.parse().ok()?, usize::MAX),
            ("substring", [_, from, to]) => {
                let from = from.parse().ok()?;
                Self::Substring(from, to.parse().ok().filter(|to| *to > from)?)
            }
            ("truncate", [_, width]) => Self::Truncate(width.parse::<u32>().ok().filter(|width| *width > 0)? as usize),
            ("upper", [_]) => Self::Upper,
            ("lower", [_]) => Self::Lower,
            ("trim", [_]) => Self::Trim,
            ("cast", [value]) => Self::Constant(value.to_string()),
            ("cast", [value, kind]) => {
                use ColumnType::{BigInt, Boolean, Double, Int, String};
                let kind = ColumnType::parse(&kind.to_uppercase().replace("INTEGER", "INT"))?;
                let is_valid = [Boolean, Int, BigInt, Double, String].contains(&kind)
                    && Computed::array(kind, &vec![*value].into()).is_valid(0);
                return is_valid.then(|| (Self::Constant(value.to_string()), kind));
            }
            (_, [_, rest @ ..]) => {
                return Some((
                    Self::Part(TIME_PARTS.iter().position(|part| *part == name)?, digits(rest)?),
                    ColumnType::Int,
                ));
            }
            _ => return None,
        };
        Some((function, ColumnType::String))
    }
}

/// Reads a BSON date, an epoch number with so many digits of a second, or a written time. Instants are in UTC.
fn time(text: &str, digits: Option<u32>) -> Option<DateTime> {
    let wrapped = |before, after| text.strip_prefix(before)?.strip_suffix(after);
    let epoch = |number: &str, digits: u32| {
        let nanos = i128::from(number.parse::<i64>().ok()?) * 10_i128.pow(9 - digits);
        Some(TimeZone::UTC.to_datetime(Timestamp::from_nanosecond(nanos).ok()?))
    };
    match (wrapped(r#"{"$date":"#, "}"), digits) {
        (Some(millis), _) => epoch(millis, 3),
        (None, Some(digits)) => epoch(wrapped(r#"{"$numberLong":""#, "\"}").unwrap_or(text), digits),
        (None, None) => {
            let written =
                ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d"].iter().find_map(|form| DateTime::strptime(form, text).ok());
            let instant = || text.parse().ok().map(|instant| TimeZone::UTC.to_datetime(instant));
            written.or_else(instant).or_else(|| text.parse().ok())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_function_uses_the_value_or_gives_null() {
        let cases = [
            ("YEAR(f)", "2023-3-5", Some("2023")),
            ("second(f)", "2023-03-05 1:2:3.5", Some("3")),
            ("day(f)", r#"{"$date":-1}"#, Some("31")),
            ("hour(f, 0)", r#"{"$numberLong":"7200"}"#, Some("2")),
            ("hour(f)", "2023-03-05T10:00:00+02:00", Some("8")),
            ("month(f)", "null", None),
            ("date_format(f,yyyy-MM-dd'T'H:mm:ss.SSS 5%,3)", "1700000000020", Some("2023-11-14T22:13:20.020 5%")),
            ("substring(f,1,2)", "😀b", Some("?")),
            ("substring(f,1,9)", "abc", Some("bc")),
            ("substring(f,4)", "abc", None),
            ("truncate(f,5)", "abc", Some("abc")),
            ("trim(f)", "\u{1} a\u{A0}\n", Some("a\u{A0}")),
            ("cast(7, int)", "ignored", Some("7")),
        ];
        for (call, input, expected) in cases {
            assert_eq!(Computed::parse(&format!("c={call}")).unwrap().cell(Some(input)).as_deref(), expected, "{call}");
        }
    }

    #[test]
    fn columns_are_ordered_by_what_they_read_and_mistakes_are_refused() {
        let parse =
            |texts: &[&str]| Computed::parse_all(&texts.iter().map(|text| text.to_string()).collect::<Vec<_>>());
        let columns = parse(&["decade=truncate(y,10)", "y=year(at)"]).unwrap();
        assert_eq!((columns[1].kind, columns[1].cell(Some("1987"))), (ColumnType::Int, Some("1980".into())));
        for bad in [
            &["a=upper(b)", "b=upper(a)"][..],
            &["a=cast(x,int)"],
            &["a=year(f,2)"],
            &["_id=now()"],
            &["a=date_format(f,ww)"],
        ] {
            assert!(parse(bad).is_err(), "{bad:?}");
        }
    }
}
