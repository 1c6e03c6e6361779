//! A table's contents, as other projects' readers and our own see them.

use std::process::Command;

use bson::{Binary, Bson, DateTime, spec::BinarySubtype};
use docweir_paimon::{ColumnType, View};
use docweir_sync::columns::cell_text;
use futures::TryStreamExt;
use serde_json::Value;

pub const PAIMON: [&str; 2] = ["pypaimon", "java"];
pub const ICEBERG: [&str; 2] = ["duckdb", "pyiceberg"];

/// Rows, with each cell as the BSON value of its column's type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    /// Names and comments.
    pub columns: Vec<(String, Option<String>)>,
    pub rows: Vec<Vec<Bson>>,
}

/// The path of a script in `readers/`.
pub fn script(name: &str) -> String {
    format!("{}/../../readers/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Runs `readers/read` and returns what it prints.
pub fn run(verb: &str, folder: &str, arguments: &[&str], variables: &[(String, String)]) -> String {
    let mut command = Command::new(script("read"));
    let output = command.args([verb, folder]).args(arguments).envs(variables.iter().cloned()).output().unwrap();
    assert!(output.status.success(), "{verb} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The result of each query in a reader's output.
pub fn parse(output: &str) -> Vec<Contents> {
    let mut results = Vec::<Contents>::new();
    for line in output.split_terminator('\n') {
        match serde_json::from_str(line).unwrap() {
            Value::Array(cells) => results.last_mut().unwrap().rows.push(cells.iter().map(cell).collect()),
            header => {
                let column =
                    |each: &Value| (each["name"].as_str().unwrap().into(), each["comment"].as_str().map(Into::into));
                results.push(Contents {
                    columns: header["columns"].as_array().unwrap().iter().map(column).collect(),
                    rows: vec![],
                });
            }
        }
    }
    results
}

fn bytes(hex: &str) -> Bson {
    let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
    Binary { subtype: BinarySubtype::Generic, bytes }.into()
}

/// A column holds 38 digits and a decimal128 only 34, so the digits travel as a symbol.
fn decimal(text: &str) -> Bson {
    Bson::Symbol(text.to_owned())
}

fn cell(cell: &Value) -> Bson {
    match cell {
        Value::Object(tagged) => match tagged.iter().next().map(|(tag, value)| (tag.as_str(), value)).unwrap() {
            ("double", text) => Bson::Double(text.as_str().unwrap().parse().unwrap()),
            ("decimal", text) => decimal(text.as_str().unwrap()),
            ("micros", micros) => DateTime::from_millis(micros.as_i64().unwrap().div_euclid(1000)).into(),
            (_, hex) => bytes(hex.as_str().unwrap()),
        },
        Value::Number(number) => Bson::Int64(number.as_i64().unwrap()),
        plain => plain.clone().try_into().unwrap(),
    }
}

impl Contents {
    /// Through docweir's own reader, which is quick enough to poll with.
    pub async fn of(view: &View) -> docweir_paimon::Result<Self> {
        let columns = &view.schema().columns;
        let mut contents =
            Self { columns: columns.iter().map(|c| (c.name.clone(), c.comment.clone())).collect(), rows: vec![] };
        let mut batches = std::pin::pin!(view.scan());
        while let Some(rows) = batches.try_next().await? {
            let cell = |row, index: usize| match (cell_text(&rows, index, row), columns[index].kind) {
                (None, _) => Bson::Null,
                (Some(text), ColumnType::Boolean) => Bson::Boolean(text == "true"),
                (Some(text), ColumnType::LocalMillis) => DateTime::parse_rfc3339_str(text + "Z").unwrap().into(),
                (Some(text), ColumnType::Int | ColumnType::BigInt) => Bson::Int64(text.parse().unwrap()),
                (Some(text), ColumnType::Double) => Bson::Double(text.parse().unwrap()),
                (Some(text), ColumnType::Decimal { .. }) => decimal(&text),
                (Some(text), ColumnType::Timestamp) => DateTime::parse_rfc3339_str(text).unwrap().into(),
                (Some(text), ColumnType::Bytes) => bytes(&text),
                (Some(text), ColumnType::String) => Bson::String(text),
            };
            contents
                .rows
                .extend((0..rows.columns[0].len()).map(|row| (0..columns.len()).map(|at| cell(row, at)).collect()));
        }
        // A scan merges repeated keys, which other readers would show twice.
        assert!(
            view.state().foreign_snapshot().is_some()
                || !view.counts_exactly()
                || contents.rows.len() as u64 == view.state().rows(),
            "a key repeats"
        );
        Ok(contents)
    }

    /// One column's cells, in key order.
    pub fn column(&self, name: &str) -> Vec<Bson> {
        let [index, key] = [name, "_id"].map(|name| {
            let index = self.columns.iter().position(|(found, _)| found == name);
            index.unwrap_or_else(|| panic!("no column {name} in {:?}", self.columns))
        });
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|row| row[key].as_str());
        rows.into_iter().map(|row| row[index].clone()).collect()
    }

    pub fn keys(&self) -> Vec<String> {
        self.column("_id").iter().map(|key| key.as_str().unwrap().to_owned()).collect()
    }
}
