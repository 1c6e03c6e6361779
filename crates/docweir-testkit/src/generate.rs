//! Seeded BSON of every type, leaning on the edges.

use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Decimal128, Document, JavaScriptCodeWithScope, Regex, Timestamp};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

pub fn decimal(text: &str) -> Bson {
    text.parse::<Decimal128>().unwrap().into()
}

fn pick<T: Clone>(rng: &mut StdRng, choices: &[T]) -> T {
    choices.choose(rng).unwrap().clone()
}

pub fn number(rng: &mut StdRng) -> Bson {
    let small = rng.random_range(-3..4);
    match rng.random_range(0..9) {
        0 | 1 => Bson::Int32(small),
        2 => Bson::Int64(pick(rng, &[small.into(), i64::MIN, i64::MAX, 1 << 53, (1 << 53) + 1, 1 << 40])),
        3 => Bson::Double(f64::from(small) / 2.0),
        4 => {
            Bson::Double(pick(rng, &[0.1, -0.0, 1e19, 1e300, 5e-324, 9007199254740992.0, f64::NAN, f64::NEG_INFINITY]))
        }
        5 => Bson::Double(f64::from_bits(rng.random())),
        6 => decimal(&format!("{}E{}", i64::from(small) * pick(rng, &[1, 5, 10, 1000]), rng.random_range(-3..2))),
        7 => decimal(pick(
            rng,
            &["0.1", "-0", "1E+19", "1E+300", "1E-40", "9E+6000", "NaN", "-Infinity", "9007199254740993"],
        )),
        _ => decimal(&format!("{}E{}", rng.random::<i64>(), rng.random_range(-25..15))),
    }
}

pub fn text(rng: &mut StdRng) -> String {
    let pieces = [
        "a",
        "A",
        "1",
        "",
        " ",
        "é",
        "日本",
        "😀",
        "\"",
        "\\",
        "\n",
        "\u{1}",
        "\u{2028}",
        "{\"_id\":",
        "}",
        "null",
        "x.y",
    ];
    (0..rng.random_range(0..4)).map(|_| pick(rng, &pieces)).collect()
}

/// A value that can be an `_id`.
pub fn id(rng: &mut StdRng) -> Bson {
    std::iter::repeat_with(|| value(rng, 2))
        .find(|id| !matches!(id, Bson::Array(_) | Bson::RegularExpression(_) | Bson::Undefined))
        .unwrap()
}

pub fn value(rng: &mut StdRng, depth: u32) -> Bson {
    match rng.random_range(0..if depth == 0 { 13 } else { 17 }) {
        0..=2 => number(rng),
        3 | 4 => text(rng).into(),
        5 => ObjectId::from_bytes([rng.random_range(0..3); 12]).into(),
        6 => rng.random::<bool>().into(),
        7 => {
            let edges =
                [0, -1, 1_767_225_600_120, 253_402_300_799_999, 253_402_300_800_000, -62_135_596_800_000, i64::MIN];
            DateTime::from_millis(pick(rng, &edges)).into()
        }
        8 => {
            let subtype = pick(rng, &[0, 0, 2, 3, 0x80]);
            Binary { subtype: BinarySubtype::from(subtype), bytes: text(rng).into_bytes() }.into()
        }
        9 => bson::Uuid::from_bytes([rng.random_range(0..3); 16]).into(),
        10 => pick(rng, &[Bson::Null, Bson::MinKey, Bson::MaxKey, Timestamp { time: u32::MAX, increment: 2 }.into()]),
        11 => Regex { pattern: text(rng).try_into().unwrap(), options: "im".to_owned().try_into().unwrap() }.into(),
        12 if rng.random() => Bson::JavaScriptCode(text(rng)),
        12 => Bson::Symbol(text(rng)),
        13 => JavaScriptCodeWithScope { code: text(rng), scope: document(rng, 0) }.into(),
        14 => (0..rng.random_range(0..3)).map(|_| value(rng, depth - 1)).collect::<Vec<_>>().into(),
        _ => document(rng, depth - 1).into(),
    }
}

pub fn document(rng: &mut StdRng, depth: u32) -> Document {
    (0..rng.random_range(0..3))
        .map(|_| (pick(rng, &["a", "b", "_id", "é \"q\""]).to_owned(), value(rng, depth)))
        .collect()
}

/// Top-level fields: some that keep to one type, some that drift, and some with awkward names.
pub fn fields(rng: &mut StdRng) -> Document {
    let mut fields = Document::new();
    for _ in 0..rng.random_range(0..6) {
        let (name, value) = match rng.random_range(0..6) {
            0 => ("count", Bson::Int32(rng.random_range(0..100))),
            1 => (pick(rng, &["n", "m"]), if rng.random_ratio(1, 6) { number(rng) } else { Bson::Int32(rng.random()) }),
            2 => ("text", text(rng).into()),
            3 => ("price", decimal(&format!("{}E-{}", rng.random::<i32>(), rng.random_range(0..4)))),
            _ => (
                pick(rng, &["any", "Any", "n__other", "a.b", "rowkind", "_extra", "two words", "_KEY__id"]),
                value(rng, 2),
            ),
        };
        fields.insert(name, value);
    }
    fields
}
