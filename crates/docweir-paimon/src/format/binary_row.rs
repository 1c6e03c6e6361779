//! Paimon's `BinaryRow`, in which manifests hold keys and statistics.

use crate::ColumnType;

/// A bound in a column's statistics.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Datum {
    Boolean(bool),
    Int(i32),
    Long(i64),
    Double(f64),
    /// Unscaled.
    Decimal(i128),
    Micros(i64),
    Text(String),
}

fn slots_start(fields: usize) -> usize {
    // One header byte precedes the null bits.
    (fields + 8).div_ceil(64) * 8
}

/// The shortest big-endian two's complement, as Java's `BigInteger` writes it.
pub fn shortest_bytes(value: i128) -> Vec<u8> {
    let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
    value.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
}

/// A row, preceded by its field count.
pub fn encode(fields: &[Option<Datum>]) -> Vec<u8> {
    let start = slots_start(fields.len());
    let mut row = vec![0; start + 8 * fields.len()];
    for (index, field) in fields.iter().enumerate() {
        let offset = (row.len() as u64) << 32;
        let slot = match field {
            None => {
                row[1 + index / 8] |= 1 << (index % 8);
                0
            }
            Some(Datum::Boolean(value)) => u64::from(*value),
            Some(Datum::Int(value)) => u64::from(*value as u32),
            Some(Datum::Long(value)) => *value as u64,
            Some(Datum::Double(value)) => value.to_bits(),
            Some(Datum::Decimal(value)) => {
                let bytes = shortest_bytes(*value);
                row.extend(bytes.iter().copied().chain([0; 16]).take(16));
                offset | bytes.len() as u64
            }
            Some(Datum::Micros(value)) => {
                row.extend(value.div_euclid(1000).to_le_bytes());
                offset | (value.rem_euclid(1000) * 1000) as u64
            }
            Some(Datum::Text(text)) => text_slot(text, &mut row),
        };
        row[start + 8 * index..][..8].copy_from_slice(&slot.to_le_bytes());
    }
    [&(fields.len() as u32).to_be_bytes()[..], &row].concat()
}

/// The slot of a text, which is appended to `row` unless it fits in there.
pub fn text_slot(text: &str, row: &mut Vec<u8>) -> u64 {
    if text.len() < 8 {
        let mut inline = [0; 8];
        inline[..text.len()].copy_from_slice(text.as_bytes());
        inline[7] = 0x80 | text.len() as u8;
        return u64::from_le_bytes(inline);
    }
    let offset = row.len() as u64;
    row.extend(text.as_bytes());
    row.resize(row.len().next_multiple_of(8), 0);
    offset << 32 | text.len() as u64
}

/// One field of an encoded row; nothing if it is null, absent or malformed.
pub fn field(encoded: &[u8], index: usize, kind: ColumnType) -> Option<Datum> {
    let (count, row) = encoded.split_first_chunk()?;
    let count = u32::from_be_bytes(*count) as usize;
    if index >= count || row.get(1 + index / 8)? & (1 << (index % 8)) != 0 {
        return None;
    }
    let inline: &[u8; 8] = row.get(slots_start(count) + 8 * index..)?.first_chunk()?;
    let slot = u64::from_le_bytes(*inline);
    let (variable, low) = (row.get((slot >> 32) as usize..), slot as u32 as usize);
    Some(match kind {
        ColumnType::Boolean => Datum::Boolean(inline[0] != 0),
        ColumnType::Int => Datum::Int(slot as i32),
        ColumnType::BigInt | ColumnType::LocalMillis => Datum::Long(slot as i64),
        ColumnType::Double => Datum::Double(f64::from_bits(slot)),
        ColumnType::Decimal { .. } => {
            let (first, rest) = variable?.get(..low)?.split_first()?;
            Datum::Decimal(rest.iter().fold(i128::from(*first as i8), |high, byte| high << 8 | i128::from(*byte)))
        }
        ColumnType::Timestamp => {
            let millis = i64::from_le_bytes(*variable?.first_chunk()?);
            Datum::Micros(millis.checked_mul(1000)?.checked_add(low as i64 / 1000)?)
        }
        ColumnType::String => {
            let bytes =
                if inline[7] & 0x80 != 0 { inline.get(..(inline[7] & 0x7f).into()) } else { variable?.get(..low) };
            Datum::Text(String::from_utf8(bytes?.to_vec()).ok()?)
        }
        ColumnType::Bytes => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_string_has_javas_bytes() {
        let expected = [&[0, 0, 0, 1][..], &[0; 8], &[0x61, 0, 0, 0, 0, 0, 0, 0x81]].concat();
        assert_eq!(encode(&[Some(Datum::Text("a".into()))]), expected);
        assert_eq!(encode(&[]), [0; 12]);
    }

    #[test]
    fn every_kind_reads_back_past_the_first_word_of_null_bits() {
        let decimal = ColumnType::Decimal { scale: 2 };
        let kinds = [
            (ColumnType::Boolean, Some(Datum::Boolean(true))),
            (ColumnType::BigInt, Some(Datum::Long(i64::MIN))),
            (ColumnType::Double, Some(Datum::Double(-2.5))),
            (ColumnType::Double, None),
            (decimal, Some(Datum::Decimal(128))),
            (decimal, Some(Datum::Decimal(-129))),
            (decimal, Some(Datum::Decimal(0))),
            (ColumnType::Timestamp, Some(Datum::Micros(-1))),
            (ColumnType::String, Some(Datum::Text("longer than a slot".into()))),
        ];
        let (types, values): (Vec<_>, Vec<_>) = kinds.into_iter().cycle().take(70).unzip();
        let row = encode(&values);
        assert_eq!((0..70).map(|index| field(&row, index, types[index])).collect::<Vec<_>>(), values);
    }
}
