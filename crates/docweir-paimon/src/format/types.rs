//! The types of columns.

use std::sync::Arc;

use arrow_schema::{DataType, TimeUnit};

const TIMESTAMP: &str = "TIMESTAMP(6) WITH LOCAL TIME ZONE";

/// The type of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// `BOOLEAN`
    Boolean,
    /// `INT`
    Int,
    /// `BIGINT`
    BigInt,
    /// `DOUBLE`
    Double,
    /// `DECIMAL(38, scale)`
    Decimal {
        /// Digits after the point.
        scale: u8,
    },
    /// An instant in microseconds. Iceberg's Java readers silently misread milliseconds.
    Timestamp,
    /// `TIMESTAMP(3)`: a wall-clock time in milliseconds. A table with one is not described to Iceberg.
    LocalMillis,
    /// `BYTES`
    Bytes,
    /// `STRING`
    String,
}

impl ColumnType {
    /// Every integer up to here is a double too.
    pub const DOUBLE_INTEGER_MAX: u128 = 1 << 53;

    /// The type of the Arrow arrays that hold such a column.
    pub fn arrow(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::LocalMillis => DataType::Timestamp(TimeUnit::Millisecond, None),
            Self::BigInt => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Decimal { scale } => DataType::Decimal128(38, scale as i8),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(Arc::from("UTC"))),
            Self::Bytes => DataType::Binary,
            Self::String => DataType::Utf8,
        }
    }

    /// Reads a type as Paimon spells it. Text of a limited length counts as `STRING`.
    pub fn parse(text: &str) -> Option<Self> {
        if text.starts_with("VARCHAR(") || text.starts_with("CHAR(") {
            return Some(Self::String);
        }
        let scale = text.strip_prefix("DECIMAL(38, ").and_then(|rest| rest.strip_suffix(')')?.parse().ok());
        let plain = [
            Self::Boolean,
            Self::Int,
            Self::BigInt,
            Self::Double,
            Self::Timestamp,
            Self::LocalMillis,
            Self::Bytes,
            Self::String,
        ];
        scale.map(|scale| Self::Decimal { scale }).or_else(|| plain.into_iter().find(|kind| kind.to_string() == text))
    }
}

impl std::fmt::Display for ColumnType {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Boolean => "BOOLEAN",
            Self::Int => "INT",
            Self::LocalMillis => "TIMESTAMP(3)",
            Self::BigInt => "BIGINT",
            Self::Double => "DOUBLE",
            Self::Decimal { scale } => return write!(formatter, "DECIMAL(38, {scale})"),
            Self::Timestamp => TIMESTAMP,
            Self::Bytes => "BYTES",
            Self::String => "STRING",
        })
    }
}
