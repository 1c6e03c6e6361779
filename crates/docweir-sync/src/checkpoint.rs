//! Where a table stands. It is stored in each snapshot, so data and position land together.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use docweir_paimon::State;
use serde::{Deserialize, Serialize};

use crate::source::{Collection, IdRange, LogTime, Place, Survey};
use crate::{Error, Namespace, Result};

/// Format 2 adds `more_sources`, `recipe`, `removals`, `skipped_copy` and `must_erase`.
const FORMAT: u32 = 2;

/// A table's source, position and unfinished work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub(crate) format: u32,
    /// The collection that the table follows.
    pub source: Collection,
    /// The others, where several feed one table.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) more_sources: Vec<Collection>,
    /// The settings that decide a row's cells, where they are not `sync`'s usual ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) recipe: Option<String>,
    /// How many columns the table had lost when it was last read whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) removals: Option<NonZeroU32>,
    /// It holds only what has changed since some time, so it is never exact.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) skipped_copy: bool,
    /// Its files and its history may hold values that a new mask hides.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) must_erase: bool,
    /// Every change up to and including this time is applied. A standalone server has none.
    pub position: Option<LogTime>,
    /// Whether the table is the collection as it was at `position`.
    pub exact: bool,
    /// The last change to `source` that was seen. A log that lacks it has forked.
    pub(crate) last_change: Option<LogTime>,
    /// The primary's reign in which the table was last known not to have forked.
    pub(crate) reign: Option<String>,
    /// Some rows were read as late as this, ahead of the position.
    pub(crate) read_until: Option<LogTime>,
    pub(crate) pass: Option<Pass>,
    /// Other engines' changes up to this snapshot are undone, or will be by `pass`.
    pub(crate) foreign_snapshot: Option<i64>,
    #[serde(flatten)]
    pub(crate) tally: Tally,
}

/// A first copy or a reconcile that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pass {
    /// Compare with the stored rows and write only differences.
    pub reconciles: bool,
    /// The index of the source that is being read. Those after it are still to come.
    #[serde(default)]
    pub member: usize,
    /// What is still to be read of it.
    pub ranges: Vec<IdRange>,
    /// While there is one, it is read in place of the ranges, which stay whole in case it cannot go on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scan: Option<Scan>,
    /// After the ranges, a reconcile looks for rows without a document. It has passed this key.
    pub swept_to: Option<String>,
    pub documents_read: u64,
    pub documents_estimated: u64,
    pub document_bytes: u64,
}

/// A copy in the server's natural order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scan {
    /// Nothing at the start.
    pub place: Option<Place>,
    /// How many lie before it.
    pub documents: u64,
    /// How often the place was lost.
    pub restarts: u32,
}

impl Pass {
    pub fn new(survey: &Survey, ranges: Vec<IdRange>, reconciles: bool) -> Self {
        let (documents_estimated, document_bytes) = (survey.documents, survey.bytes / survey.documents.max(1));
        Self {
            reconciles,
            member: 0,
            ranges,
            scan: None,
            swept_to: None,
            documents_read: 0,
            documents_estimated,
            document_bytes,
        }
    }
}

/// Counts of the written values that needed special care.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    /// By the name of the sibling column that took them.
    pub misfits: BTreeMap<String, u64>,
    /// Texts and names that were not UTF-8.
    pub repaired_texts: u64,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        for (column, count) in other.misfits {
            *self.misfits.entry(column).or_default() += count;
        }
        self.repaired_texts += other.repaired_texts;
    }
}

impl Checkpoint {
    /// There must be at least one source.
    pub(crate) fn new(mut sources: Vec<Collection>, recipe: Option<String>) -> Self {
        Self {
            format: if recipe.is_some() { FORMAT } else { 1 },
            source: sources.remove(0),
            more_sources: sources,
            recipe,
            removals: None,
            skipped_copy: false,
            must_erase: false,
            position: None,
            exact: false,
            last_change: None,
            reign: None,
            read_until: None,
            pass: None,
            foreign_snapshot: None,
            tally: Tally::default(),
        }
    }

    /// The checkpoint of a snapshot, if a sync has stored one.
    pub fn of(state: &State) -> Result<Option<Self>> {
        let parse = |text| match serde_json::from_str::<Self>(text) {
            Ok(checkpoint) if checkpoint.format <= FORMAT => {
                let exact = checkpoint.exact && checkpoint.foreign_snapshot == state.foreign_snapshot();
                Ok(Self { exact, ..checkpoint })
            }
            _ => Err(Error::Refused("the table's checkpoint is from a newer docweir, or damaged; upgrade".into())),
        };
        state.checkpoint().map(parse).transpose()
    }

    /// Every collection that the table follows.
    pub fn sources(&self) -> impl Iterator<Item = &Collection> {
        std::iter::once(&self.source).chain(&self.more_sources)
    }

    pub(crate) fn source_names(&self) -> Vec<Namespace> {
        self.sources().map(|source| source.name.clone()).collect()
    }

    pub(crate) fn follows(&self, name: &Namespace) -> bool {
        self.sources().any(|source| source.name == *name)
    }

    pub(crate) fn encode(&self) -> String {
        serde_json::to_string(self).expect("a checkpoint is plain data")
    }

    /// Derives `exact`. `undisturbed` says that the source reads exactly and no other engine has interfered.
    pub(crate) fn settle(&mut self, undisturbed: bool) {
        self.read_until = self.read_until.filter(|read| Some(*read) > self.position);
        self.exact = undisturbed
            && !self.skipped_copy
            && self.position.is_some()
            && self.pass.is_none()
            && self.read_until.is_none();
    }
}
