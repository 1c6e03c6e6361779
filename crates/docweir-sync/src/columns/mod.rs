//! Documents into typed columns, with the schema growing to fit them.

mod build;
mod compare;
mod declare;
mod evolve;
mod fit;
pub(crate) mod java;
mod layout;
mod names;
mod text;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::Array;
use docweir_paimon::{Rows, Schema, Table, View};

use crate::checkpoint::Tally;
use crate::java::Dialect;
use crate::key::KeyKind;
use crate::{Error, Result};
use build::{Built, Patience};
pub(crate) use compare::differing_cells;
pub(crate) use declare::{Declarations, removals};
pub(crate) use evolve::typed_schema;
use layout::Layout;
pub use layout::key_kind;
pub(crate) use layout::{field_of, is_sibling};
pub use text::cell_text;

/// A batch of this size stays in the processor's cache on its way to Parquet.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_ROWS: usize = 2048;
/// A null takes up to 16 bytes too.
const BATCH_CELLS: usize = 1 << 18;
/// When the schema has to change, this many rows have a say in it.
const CENSUS_ROWS: usize = 8192;

/// A key, and its document unless it was deleted.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// The row key.
    pub key: &'a str,
    /// The raw document.
    pub document: Option<&'a [u8]>,
}

/// Rows that are ready for a data file.
pub struct Converted {
    /// The rows.
    pub rows: Rows,
    layout: Arc<Layout>,
    repaired_texts: u64,
}

impl Converted {
    /// Joins batches of one schema, of which there must be at least one.
    pub(crate) fn concat(parts: &[Self]) -> Result<Self> {
        Ok(Self {
            rows: Rows::concat(&parts.iter().map(|part| &part.rows).collect::<Vec<_>>())?,
            layout: parts[0].layout.clone(),
            repaired_texts: parts.iter().map(|part| part.repaired_texts).sum(),
        })
    }

    pub(crate) fn tally(&self) -> Tally {
        let misfits = self.layout.fields.iter().filter_map(|field| field.sibling).filter_map(|sibling| {
            let cells = &self.rows.columns[sibling];
            let count = (cells.len() - cells.null_count()) as u64;
            (count > 0).then(|| (self.rows.schema.columns[sibling].name.clone(), count))
        });
        Tally { misfits: misfits.collect(), repaired_texts: self.repaired_texts }
    }
}

/// The typed schema that an empty table would get for some documents.
pub(crate) fn fitted<'a>(schema: &Arc<Schema>, documents: impl Iterator<Item = &'a [u8]>) -> Schema {
    evolve::evolve(schema, documents, &|_| 0)
}

enum Schemas {
    /// Each change is published in the table before any file uses it.
    Published(Arc<Table>),
    /// Changes stay in memory, for a reader that only compares.
    Private(View),
}

struct Shared {
    layout: Arc<Layout>,
    /// The largest whole part written to each number column, by field id, committed or not.
    magnitudes: HashMap<i32, u128>,
}

/// Converts one table's documents, from any number of tasks at once.
pub struct Converter {
    schemas: Schemas,
    shared: tokio::sync::Mutex<Shared>,
}

impl Converter {
    /// A converter that changes the table's schema as documents need.
    pub fn writing(table: Arc<Table>) -> Self {
        Self::new(table.view().schema().clone(), Schemas::Published(table))
    }

    /// A converter that writes nothing.
    pub fn reading(view: View) -> Self {
        Self::new(view.schema().clone(), Schemas::Private(view))
    }

    fn new(schema: Arc<Schema>, schemas: Schemas) -> Self {
        Self {
            schemas,
            shared: Shared { layout: Arc::new(Layout::new(schema, None)), magnitudes: HashMap::new() }.into(),
        }
    }

    /// Writes the Java actions' text instead of typed columns, if a dialect is given.
    pub(crate) fn speaking(mut self, dialect: Option<Arc<Dialect>>) -> Self {
        let layout = &mut self.shared.get_mut().layout;
        *layout = Arc::new(Layout::new(layout.schema.clone(), dialect));
        self
    }

    /// The table's kind of key. A table that has none yet takes the proposed one.
    pub async fn key_kind(&self, propose: impl FnOnce() -> KeyKind) -> Result<KeyKind> {
        let mut shared = self.lock().await;
        if key_kind(&shared.layout.schema).is_none() {
            let proposed = propose();
            self.change(&mut shared, |schema, _| layout::with_key_kind(schema, proposed)).await?;
        }
        key_kind(&shared.layout.schema).ok_or_else(|| Error::Refused("the option docweir.key is damaged".into()))
    }

    pub(crate) async fn columns(&self) -> usize {
        self.lock().await.layout.schema.columns.len()
    }

    /// Makes room for the fields of a sample, so that the first files need not differ in schema.
    pub async fn prepare(&self, documents: &[&[u8]]) -> Result<()> {
        let mut shared = self.lock().await;
        self.fit(&mut shared, documents).await
    }

    async fn fit(&self, shared: &mut Shared, documents: &[&[u8]]) -> Result<()> {
        let (dialect, documents) = (shared.layout.dialect.clone(), || documents.iter().copied());
        let evolve = |schema: &Arc<Schema>, stored: &dyn Fn(i32) -> u128| match &dialect {
            Some(dialect) => java::evolve(dialect, schema, documents()),
            None => evolve::evolve(schema, documents(), stored),
        };
        self.change(shared, evolve).await?;
        java::check(&shared.layout, documents())
    }

    /// Converts a batch from the start of `rows`, and moves `rows` past it.
    pub async fn convert(&self, rows: &mut &[Row<'_>]) -> Result<Converted> {
        let ahead = *rows;
        let layout = self.lock().await.layout.clone();
        let hopeful = build::build(&layout, batch(ahead, &layout), Patience::None);
        let mut shared = self.lock().await;
        let built = match hopeful {
            // A column that widened meanwhile was sized without these numbers.
            Some(built) if Arc::ptr_eq(&layout, &shared.layout) => built,
            _ => {
                let documents: Vec<_> = ahead.iter().take(CENSUS_ROWS).filter_map(|row| row.document).collect();
                self.fit(&mut shared, &documents).await?;
                let built = build::build(&shared.layout, batch(ahead, &shared.layout), Patience::Settled);
                built.expect("the schema has just been made to fit these rows")
            }
        };
        let Built { rows: converted, magnitudes, repaired_texts } = built;
        for (id, magnitude) in magnitudes {
            let known = shared.magnitudes.entry(id).or_default();
            *known = magnitude.max(*known);
        }
        *rows = &ahead[converted.keys().len()..];
        Ok(Converted { rows: converted, layout: shared.layout.clone(), repaired_texts })
    }

    async fn lock(&self) -> tokio::sync::MutexGuard<'_, Shared> {
        let mut shared = self.shared.lock().await;
        if let Schemas::Published(table) = &self.schemas {
            shared.adopt(table.view().schema().clone());
        }
        shared
    }

    async fn change(
        &self,
        shared: &mut Shared,
        decide: impl Fn(&Arc<Schema>, &dyn Fn(i32) -> u128) -> Schema,
    ) -> Result<()> {
        let decide = |schema: &Arc<Schema>, view: &View| {
            decide(schema, &|id| view.magnitude(id).max(shared.magnitudes.get(&id).copied().unwrap_or(0)))
        };
        let schema = match &self.schemas {
            Schemas::Published(table) => table.evolve(|view| decide(view.schema(), view)).await?,
            Schemas::Private(view) => Arc::new(decide(&shared.layout.schema, view)),
        };
        shared.adopt(schema);
        Ok(())
    }
}

impl Shared {
    fn adopt(&mut self, schema: Arc<Schema>) {
        if !Arc::ptr_eq(&schema, &self.layout.schema) && schema != self.layout.schema {
            self.layout = Arc::new(Layout::new(schema, self.layout.dialect.clone()));
        }
    }
}

fn batch<'a, 'b>(rows: &'a [Row<'b>], layout: &Layout) -> &'a [Row<'b>] {
    let mut bytes = 0;
    let has_room = |row: &&Row<'_>| {
        let before = bytes;
        bytes += row.document.map_or(0, <[u8]>::len);
        before < BATCH_BYTES
    };
    let count_max = BATCH_ROWS.min(BATCH_CELLS / layout.schema.columns.len());
    &rows[..rows.iter().take(count_max).take_while(has_room).count()]
}
