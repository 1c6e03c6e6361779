//! JSON in and out, for the commands of the write path.

use std::io::{BufRead, BufReader, Read, Write};

use anyhow::Context;
use docweir_server::{Fault, body};
use serde::Serialize;
use serde_json::Value;

#[derive(clap::Args)]
pub struct Input {
    /// JSON itself, or a file that holds it [default: standard input]
    #[arg(value_name = "JSON|FILE")]
    source: Option<String>,
}

#[derive(clap::Args)]
pub struct Once {
    /// A repeat under the same key writes nothing, and prints the first answer
    #[arg(long = "idempotency-key", value_name = "KEY", id = "idempotency_key")]
    key: Option<String>,
}

impl Once {
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }
}

impl Input {
    pub fn reader(&self) -> anyhow::Result<impl BufRead> {
        let source: Box<dyn Read + '_> = match self.source.as_deref() {
            None | Some("-") => Box::new(std::io::stdin()),
            Some(json) if json.trim_start().starts_with(['{', '[']) => Box::new(json.as_bytes()),
            Some(path) => Box::new(std::fs::File::open(path).with_context(|| format!("cannot read {path}"))?),
        };
        let mut reader = BufReader::with_capacity(1 << 16, source);
        let start = reader.fill_buf()?;
        let mark = start.len() - body::without_byte_order_mark(start).len();
        reader.consume(mark);
        Ok(reader)
    }

    pub fn value(&self) -> anyhow::Result<Value> {
        let mut bytes = Vec::new();
        self.reader()?.take(2 * body::BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
        anyhow::ensure!(bytes.len() <= 2 * body::BYTES_MAX, "the input is over 16 MiB, which no document can be");
        Ok(body::one(&bytes).map_err(Fault::from)?)
    }
}

pub fn print(answer: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(answer)?)?)
}

/// Ends a command. A refusal is printed as the HTTP interface would answer it, besides the usual message.
pub fn conclude(outcome: anyhow::Result<()>) -> anyhow::Result<u8> {
    if let Err(error) = &outcome {
        let converted = error.downcast_ref::<docweir::Error>().cloned().map(Fault::from);
        error.downcast_ref::<Fault>().or(converted.as_ref()).map(print).transpose()?;
    }
    outcome.map(|()| 0)
}
