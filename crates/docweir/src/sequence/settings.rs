//! What a sequence is, and the builder that says so.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Deserialize;

use super::{Gapless, Sequence};
use crate::Result;
use crate::db::Db;

/// What a sequence promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// A call that starts after another has returned gets a higher number, in any process.
    #[default]
    Ordered,
    /// Numbers rise within a process, which takes them in blocks.
    Cached,
    /// Numbers are stored together with their documents, and none is skipped.
    Gapless,
}

/// Whose counter is used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    /// `docweir_sequences`: `{_id, seq}`
    #[default]
    Docweir,
    /// `sequences`: `{_id, seq}`
    Classic,
    /// `counters`: `{id, reference_value, seq}`
    MongooseSequence,
    /// `auto_increment_counters`: `{_id, c}`
    MongoidAutoinc,
    /// `doctrine_increment_ids`: `{_id, current_id}`
    Doctrine,
}

/// Existing rows that a counter has to stay above.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seed {
    /// Their collection.
    pub collection: String,
    /// The field that holds their numbers.
    pub field: String,
}

/// A sequence, as a configuration file describes it.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// What it promises.
    pub mode: Mode,
    /// Whose counter is used.
    pub layout: Layout,
    /// The first number: 1.
    pub start: i64,
    /// The last number: 2^53 - 1, where a counter that is a double stops counting.
    pub max: i64,
    /// How many numbers a cached sequence takes at once: 1,000.
    pub block: i64,
    /// Rows that the counter has to stay above.
    pub seed_from: Option<Seed>,
    /// Where numbered documents go: the sequence's name.
    pub collection: Option<String>,
    /// The field for their numbers: `seq`.
    pub field: String,
    /// The field whose value is a document's scope.
    pub scoped_by: Option<String>,
    /// Fields that take ISO 8601 text as a date, where documents arrive as JSON.
    pub dates: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::Ordered,
            layout: Layout::Docweir,
            start: 1,
            max: (1 << 53) - 1,
            block: 1000,
            seed_from: None,
            collection: None,
            field: "seq".into(),
            scoped_by: None,
            dates: vec![],
        }
    }
}

/// Describes a [`Sequence`].
#[must_use]
pub struct Builder {
    db: Arc<Db>,
    name: String,
    settings: Settings,
}

impl Builder {
    pub(crate) fn new(db: Arc<Db>, name: &str) -> Self {
        Self { db, name: name.to_owned(), settings: Settings::default() }
    }

    /// All settings at once.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// What it promises.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.settings.mode = mode;
        self
    }

    /// Takes numbers in blocks of this size.
    pub fn cached(mut self, block: i64) -> Self {
        self.settings.block = block;
        self.mode(Mode::Cached)
    }

    /// Uses another tool's counter in place.
    pub fn layout(mut self, layout: Layout) -> Self {
        self.settings.layout = layout;
        self
    }

    /// The first and the last number.
    pub fn range(mut self, numbers: std::ops::RangeInclusive<i64>) -> Self {
        (self.settings.start, self.settings.max) = numbers.into_inner();
        self
    }

    /// Stays above the numbers that rows already have.
    pub fn seed_from(mut self, collection: &str, field: &str) -> Self {
        self.settings.seed_from = Some(Seed { collection: collection.to_owned(), field: field.to_owned() });
        self
    }

    /// Where [`Sequence::insert`] puts documents and their numbers.
    pub fn numbering(mut self, collection: &str, field: &str) -> Self {
        (self.settings.collection, self.settings.field) = (Some(collection.to_owned()), field.to_owned());
        self
    }

    /// Gives each value of a document's field its own series.
    pub fn scoped_by(mut self, field: &str) -> Self {
        self.settings.scoped_by = Some(field.to_owned());
        self
    }

    /// Checks the settings, and a gapless sequence's collection.
    pub async fn open(self) -> Result<Sequence> {
        Sequence::open(self.db, self.name, self.settings).await
    }
}

/// Describes a [`Gapless`].
#[must_use]
pub struct GaplessBuilder<T>(Builder, PhantomData<fn(T)>);

impl<T> GaplessBuilder<T> {
    pub(crate) fn new(builder: Builder) -> Self {
        Self(builder, PhantomData)
    }

    /// Gives each value of a document's field its own series.
    pub fn scoped_by(self, field: &str) -> Self {
        Self::new(self.0.scoped_by(field))
    }

    /// The first and the last number.
    pub fn range(self, numbers: std::ops::RangeInclusive<i64>) -> Self {
        Self::new(self.0.range(numbers))
    }

    /// Fails unless the collection has a unique index on the scope and the number, and no TTL index.
    pub async fn open(self) -> Result<Gapless<T>> {
        Ok(Gapless(self.0.open().await?, PhantomData))
    }
}
