//! A bucket of a partition: the unit within which keys are sorted, merged and hidden.

use std::cmp::Ordering;
use std::fmt::Write;
use std::hash::{Hash, Hasher};

use super::binary_row::{self, Datum};
use crate::Schema;

const DEFAULT_PARTITION: &str = "__DEFAULT_PARTITION__";

#[derive(Debug)]
pub struct Bucket {
    /// The partition columns' values, as an encoded row.
    pub partition: Vec<u8>,
    pub number: i32,
    /// The table's `bucket` option when the files were written.
    pub total: i32,
    /// Such as `day=2027-01-02/bucket-0`.
    pub folder: String,
}

impl Bucket {
    pub fn new(schema: &Schema, partition: Vec<u8>, number: i32, total: i32) -> Self {
        let unnamed = schema.options.get("partition.default-name").map_or(DEFAULT_PARTITION, String::as_str);
        let mut folder = String::new();
        for (column, value) in schema.partition_columns().zip(values(schema, &partition)) {
            let text = match value {
                Some(Datum::Text(text)) if !text.chars().all(is_java_space) => text,
                Some(Datum::Int(number)) => number.to_string(),
                Some(Datum::Long(number)) => number.to_string(),
                Some(Datum::Boolean(truth)) => truth.to_string(),
                _ => unnamed.to_owned(),
            };
            folder += &format!("{}={}/", escape(&schema.columns[column].name), escape(&text));
        }
        Self { partition, number, total, folder: format!("{folder}bucket-{number}") }
    }

    pub fn path(&self, file: &str) -> String {
        format!("{}/{file}", self.folder)
    }

    fn identity(&self) -> (&[u8], i32) {
        (&self.partition, self.number)
    }
}

/// The values in an encoded partition.
pub fn values<'a>(schema: &'a Schema, partition: &'a [u8]) -> impl Iterator<Item = Option<Datum>> + 'a {
    let columns = schema.partition_columns().enumerate();
    columns.map(|(index, column)| binary_row::field(partition, index, schema.columns[column].kind))
}

/// The hash from which Paimon derives a key's bucket. `row` is only scratch space.
pub fn key_hash(key: &str, row: &mut Vec<u8>) -> i32 {
    row.clear();
    row.resize(16, 0);
    let slot = binary_row::text_slot(key, row);
    row[8..16].copy_from_slice(&slot.to_le_bytes());
    mur3::murmurhash3_x86_32(row, 42) as i32
}

/// Java's `Character.isWhitespace`, which decides whether a value has a folder of its own.
fn is_java_space(character: char) -> bool {
    let unbreaking = ['\u{85}', '\u{A0}', '\u{2007}', '\u{202F}'].contains(&character);
    (character.is_whitespace() && !unbreaking) || ('\u{1C}'..='\u{1F}').contains(&character)
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_ascii_control() || r##""#%'*/:=?\{}[]^"##.contains(character) {
            write!(escaped, "%{:02X}", character as u8).expect("a string takes any text");
        } else {
            escaped.push(character);
        }
    }
    escaped
}

impl PartialEq for Bucket {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Bucket {}

impl PartialOrd for Bucket {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Bucket {
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl Hash for Bucket {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ColumnType;

    #[test]
    fn keys_hash_as_in_java() {
        assert_eq!(key_hash("a", &mut vec![]), 943_281_246);
        assert_eq!(key_hash("650000005f3a9c01d2000001", &mut vec![]), 1_840_581_242);
    }

    #[test]
    fn a_partition_value_stays_one_folder() {
        let mut schema = Schema::bare();
        schema.add("a/b".into(), ColumnType::String, None);
        schema.partition_by(&["a/b".into()], &[]).unwrap();
        let folder =
            |text: &str| Bucket::new(&schema, binary_row::encode(&[Some(Datum::Text(text.into()))]), 3, 4).folder;
        assert_eq!(folder("../x=é"), "a%2Fb=..%2Fx%3Dé/bucket-3");
        assert_eq!(folder(" \t"), "a%2Fb=__DEFAULT_PARTITION__/bucket-3");
    }
}
