//! Moves documents from the source into data files: by ranges or by a scan for a copy, and by keys for changes.

mod fetch;
mod lane;
mod output;
mod scan;
mod wave;

use std::sync::Arc;

use docweir_paimon::{Draft, Marks, NewFile, View};

use crate::checkpoint::Tally;
use crate::columns::Converter;
use crate::source::{Collection, LogTime};
use crate::{Difference, Error, Job, Result, raw};
pub(crate) use wave::{RANGE_BYTES_MIN, WAVE_MAX, WaveEnd, divide, next_member, plan_pass, split_long_ranges};

/// How many bytes of documents to ask for at once. More would leave the processor's cache.
const CHUNK_BYTES: u64 = 4 << 20;
/// The most that a lane holds of them, where it has to sort.
const HELD_BYTES_MAX: usize = 20 << 20;

/// Where rows go.
#[derive(Clone)]
pub(crate) enum Sink {
    /// All of them into files.
    Write(Draft),
    /// Into files, if they differ from the table's.
    Mend(Draft, View, Arc<Marks>),
    /// Nowhere, but those that differ from the table's are reported.
    Report(Arc<dyn Fn(Difference) -> Result<()> + Send + Sync>, View, Arc<Marks>),
}

/// One reading of a table's collections as of one time.
#[derive(Clone)]
pub(crate) struct Transfer {
    pub job: Job,
    pub collections: Arc<[Collection]>,
    pub at: Option<LogTime>,
    pub converter: Arc<Converter>,
    pub sink: Sink,
}

/// What a transfer has made.
#[derive(Default)]
pub(crate) struct Moved {
    pub files: Vec<NewFile>,
    pub tally: Tally,
    /// The latest time that was read at, where the server could not read at the one asked for.
    pub read_later: Option<LogTime>,
    pub documents: u64,
}

impl Moved {
    pub fn add(&mut self, other: Self) {
        self.files.extend(other.files);
        self.tally.add(other.tally);
        self.read_later = self.read_later.max(other.read_later);
        self.documents += other.documents;
    }

    pub fn rows_written(&self) -> u64 {
        self.files.iter().map(NewFile::rows).sum()
    }
}

fn id_of(document: &[u8]) -> Result<raw::Value<'_>> {
    raw::get(document, "_id").ok_or_else(|| Error::Refused("a document has no _id; give every document one".into()))
}

fn twins(key: &str) -> Error {
    Error::Refused(format!(
        "two shards or collections hold a document with the _id {key}, and a table has one row for it; change one"
    ))
}
