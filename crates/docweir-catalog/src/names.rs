//! Names that every catalog and engine can hold.

use docweir_paimon::ColumnType;

/// With a hash and [`ICEBERG_SUFFIX`] this stays below the 128 characters of older metastores.
const NAME_CHARS_MAX: usize = 110;
pub const ICEBERG_SUFFIX: &str = "_iceberg";
/// The limit of a comment, and in Glue of a column's name.
const TEXT_CHARS_MAX: usize = 255;

fn is_plain_character(character: char) -> bool {
    matches!(character, 'a'..='z' | '0'..='9' | '_')
}

pub fn is_plain(name: &str) -> bool {
    (1..=NAME_CHARS_MAX).contains(&name.len()) && name.chars().all(is_plain_character)
}

/// A plain name stays. Any other is made plain and gets a hash of itself, so no name depends on which came first.
pub fn plain(name: &str) -> String {
    if is_plain(name) && !name.ends_with(ICEBERG_SUFFIX) {
        return name.to_owned();
    }
    let lower = name.chars().map(|character| character.to_ascii_lowercase());
    let stem: String = lower
        .map(|character| if is_plain_character(character) { character } else { '_' })
        .take(NAME_CHARS_MAX)
        .collect();
    format!("{stem}_{:08x}", mur3::murmurhash3_x86_32(name.as_bytes(), 0))
}

/// Text on one line, of a length that a catalog takes.
pub fn short(text: &str) -> String {
    text.chars().map(|character| if character.is_control() { ' ' } else { character }).take(TEXT_CHARS_MAX).collect()
}

/// A column's type in Hive's words. Iceberg's own entries call both kinds of time `timestamp`.
pub fn hive_type(kind: ColumnType, is_iceberg: bool) -> String {
    match kind {
        ColumnType::Decimal { scale } => format!("decimal(38,{scale})"),
        ColumnType::Timestamp if !is_iceberg => "timestamp with local time zone".into(),
        ColumnType::Timestamp | ColumnType::LocalMillis => "timestamp".into(),
        ColumnType::Bytes => "binary".into(),
        ColumnType::Boolean | ColumnType::Int | ColumnType::BigInt | ColumnType::Double | ColumnType::String => {
            kind.to_string().to_lowercase()
        }
    }
}

/// Whether two addresses are the same folder. Hadoop writes `file:/a` and `s3a://a`.
pub fn same_folder(a: &str, b: &str) -> bool {
    let parts = |url| {
        let (scheme, path) = str::split_once(url, ":/").unwrap_or(("file", url));
        (if scheme == "s3a" { "s3" } else { scheme }, path.trim_matches('/'))
    };
    parts(a) == parts(b)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_are_stable_and_never_collide() {
        assert_eq!(plain("order_2"), "order_2");
        let long = "x".repeat(200);
        let names = ["a_b", "a-b", "a.b", "A_b", "é_b", "a_b_iceberg", &long, &long[1..]];
        let paimon = names.map(plain);
        let all: HashSet<_> =
            paimon.iter().flat_map(|name| [name.clone(), format!("{name}{ICEBERG_SUFFIX}")]).collect();
        assert_eq!(all.len(), 2 * names.len());
        assert!(all.iter().all(|name| name.len() < 128));
        assert_eq!(plain("Hello"), "hello_12da77c8");
    }

    #[test]
    fn hadoops_spellings_are_the_same_folder() {
        assert!(same_folder("file:/w/t/", "file:///w/t") && same_folder("s3a://b/t", "s3://b/t"));
        assert!(!same_folder("s3://w/t", "file:///w/t") && !same_folder("file:/w/t", "file:/w/t2"));
    }
}
