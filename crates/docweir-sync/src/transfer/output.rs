//! The last step of a lane: comparing with the table where that is wanted, and writing.

use std::collections::BTreeMap;

use arrow_array::{Array, BooleanArray};
use docweir_paimon::{Marks, Rows, RunWriter, View};

use super::{Moved, Sink};
use crate::columns::{Converted, differing_cells, field_of};
use crate::{Difference, Result};

/// Each comparison decodes whole pages of the table, so batches are gathered first.
const COMPARED_BYTES: usize = 16 << 20;

pub struct Output {
    sink: Sink,
    writer: Option<RunWriter>,
    gathered: Vec<Converted>,
    gathered_bytes: usize,
    last_key: Option<String>,
    pub moved: Moved,
}

impl Output {
    pub fn new(sink: Sink) -> Self {
        let writer = match &sink {
            Sink::Write(draft) | Sink::Mend(draft, ..) => Some(draft.writer()),
            Sink::Report(..) => None,
        };
        Self { sink, writer, gathered: vec![], gathered_bytes: 0, last_key: None, moved: Moved::default() }
    }

    /// Whether rows that start at `key` would go on in order.
    pub fn continues_with(&self, key: &str) -> bool {
        self.last_key.as_deref() < Some(key)
    }

    pub async fn push(&mut self, batch: Converted) -> Result<()> {
        let keys = batch.rows.keys();
        let same_schema = self.gathered.last().is_none_or(|last| last.rows.schema == batch.rows.schema);
        if !same_schema || !self.continues_with(keys.value(0)) || self.gathered_bytes >= COMPARED_BYTES {
            self.compare().await?;
        }
        self.last_key = Some(keys.value(keys.len() - 1).to_owned());
        if let Sink::Write(_) = self.sink {
            return self.write(batch).await;
        }
        self.gathered_bytes += batch.rows.bytes();
        self.gathered.push(batch);
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Moved> {
        self.compare().await?;
        if let Some(writer) = self.writer {
            self.moved.files = writer.finish().await?;
        }
        if let Sink::Mend(_, _, marks) = &self.sink {
            marks.cover(&self.moved.files);
        }
        Ok(self.moved)
    }

    async fn write(&mut self, batch: Converted) -> Result<()> {
        self.moved.tally.add(batch.tally());
        if let Some(writer) = &mut self.writer {
            writer.write(batch.rows).await?;
        }
        Ok(())
    }

    async fn compare(&mut self) -> Result<()> {
        let (Sink::Mend(_, view, marks) | Sink::Report(_, view, marks)) = &self.sink else { return Ok(()) };
        if self.gathered.is_empty() {
            return Ok(());
        }
        let mut batch = Converted::concat(&std::mem::take(&mut self.gathered))?;
        self.gathered_bytes = 0;
        let comparison = Comparison::of(&batch.rows, view, marks).await?;
        let differing: Vec<_> = (0..comparison.found.len()).map(|row| comparison.differs(&batch.rows, row)).collect();
        if let Sink::Report(report, ..) = &self.sink {
            let mut rows = (0..differing.len()).filter(|row| differing[*row]);
            return rows.try_for_each(|row| report(comparison.describe(&batch.rows, row)));
        }
        if differing.contains(&true) {
            batch.rows = batch.rows.filter(&BooleanArray::from(differing))?;
            self.write(batch).await?;
        }
        Ok(())
    }
}

struct Comparison {
    /// For each wanted row, how many visible rows have its key.
    found: Vec<u8>,
    /// The columns that differ, by row.
    cells: BTreeMap<usize, Vec<usize>>,
}

impl Comparison {
    async fn of(wanted: &Rows, view: &View, marks: &Marks) -> Result<Self> {
        let mut comparison = Self { found: vec![0; wanted.keys().len()], cells: BTreeMap::new() };
        let visit = |stored: docweir_paimon::Found| {
            for &row in &stored.asked {
                comparison.found[row] = comparison.found[row].saturating_add(1);
            }
            differing_cells(wanted, &stored, |row, column| comparison.cells.entry(row).or_default().push(column));
        };
        view.with_schema(wanted.schema.clone()).find(wanted.keys(), marks, visit).await?;
        Ok(comparison)
    }

    fn differs(&self, wanted: &Rows, row: usize) -> bool {
        self.found[row] != u8::from(!wanted.is_deleted(row)) || self.cells.contains_key(&row)
    }

    fn describe(&self, wanted: &Rows, row: usize) -> Difference {
        let key = wanted.keys().value(row).to_owned();
        match self.found[row] {
            _ if wanted.is_deleted(row) => Difference::Extra { key },
            0 => Difference::Missing { key },
            1 => {
                let columns = self.cells.get(&row).into_iter().flatten();
                let mut fields: Vec<_> =
                    columns.map(|column| field_of(&wanted.schema.columns[*column]).to_owned()).collect();
                fields.sort();
                fields.dedup();
                Difference::Fields { key, fields }
            }
            _ => Difference::Repeated { key },
        }
    }
}
