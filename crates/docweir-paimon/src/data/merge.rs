//! Merges the visible rows of several files into one stream in key order.

use std::collections::{BTreeMap, VecDeque};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_select::interleave::interleave;
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::{FileReader, Rows, Stored};
use crate::{LiveFile, Result, View};

pub(crate) struct Merge {
    view: View,
    cursors: Vec<Cursor>,
}

/// Walks the files of one level, which do not overlap, one after the other.
struct Cursor {
    files: VecDeque<LiveFile>,
    batches: Option<BoxStream<'static, Result<Stored>>>,
    batch: Option<Stored>,
    row: usize,
}

impl Cursor {
    fn key(&self) -> Option<&str> {
        let keys = self.batch.as_ref()?.rows.keys();
        (self.row < keys.len()).then(|| keys.value(self.row))
    }

    fn sequence(&self) -> Option<i64> {
        Some(self.batch.as_ref()?.sequences.value(self.row))
    }

    async fn refill(&mut self, view: &View) -> Result<()> {
        while self.key().is_none() {
            (self.batch, self.row) = (None, 0);
            if let Some(batches) = &mut self.batches {
                self.batch = batches.try_next().await?;
            }
            if self.batch.is_none() {
                let Some(file) = self.files.pop_front() else { break };
                let reader = FileReader::open(view.store(), &file.data).await?;
                self.batches = Some(reader.rows(&(reader.all() - file.hidden(view.store()).await?), view.schema())?);
            }
        }
        Ok(())
    }
}

impl Merge {
    pub fn new(view: View, files: &[LiveFile]) -> Self {
        let mut levels: BTreeMap<i32, Vec<_>> = BTreeMap::new();
        for file in files {
            levels.entry(file.data.meta.level).or_default().push(file.clone());
        }
        let cursors = levels.into_values().map(|mut files| {
            files.sort_by(|a, b| a.data.min_key.cmp(&b.data.min_key));
            Cursor { files: files.into(), batches: None, batch: None, row: 0 }
        });
        Self { view, cursors: cursors.collect() }
    }

    pub async fn next(&mut self) -> Result<Option<Stored>> {
        loop {
            for cursor in &mut self.cursors {
                cursor.refill(&self.view).await?;
            }
            self.cursors.retain(|cursor| cursor.batch.is_some());
            if self.cursors.is_empty() {
                return Ok(None);
            }
            let picks = self.pick_until_a_batch_ends();
            if !picks.is_empty() {
                return self.gather(&picks).map(Some);
            }
        }
    }

    fn pick_until_a_batch_ends(&mut self) -> Vec<(usize, usize)> {
        let mut picks = Vec::new();
        // Sorted by current key. Only the front moves, so one insertion restores the order.
        let mut order: Vec<usize> = (0..self.cursors.len()).collect();
        order.sort_by_key(|&index| self.cursors[index].key());
        loop {
            // Only another engine's commit leaves a key visible twice. The newer row wins.
            let twice = order.get(1).is_some_and(|&second| self.cursors[second].key() == self.cursors[order[0]].key());
            if !twice {
                picks.push((order[0], self.cursors[order[0]].row));
            } else if self.cursors[order[0]].sequence() > self.cursors[order[1]].sequence() {
                order.swap(0, 1);
            }
            self.cursors[order[0]].row += 1;
            let Some(key) = self.cursors[order[0]].key() else { return picks };
            let passed = order[1..].iter().take_while(|&&other| self.cursors[other].key() < Some(key)).count();
            order[..=passed].rotate_left(1);
        }
    }

    fn gather(&self, picks: &[(usize, usize)]) -> Result<Stored> {
        let batches: Vec<&Stored> = self.cursors.iter().flat_map(|cursor| &cursor.batch).collect();
        let gather = |column: &dyn Fn(&Stored) -> &dyn Array| -> Result<ArrayRef> {
            Ok(interleave(&batches.iter().map(|batch| column(batch)).collect::<Vec<_>>(), picks)?)
        };
        let schema = self.view.schema().clone();
        let columns = (0..schema.columns.len()).map(|index| gather(&|batch| &batch.rows.columns[index]));
        Ok(Stored {
            rows: Rows { columns: columns.collect::<Result<_>>()?, schema, deleted: None },
            sequences: gather(&|batch| &batch.sequences)?.as_primitive().clone(),
        })
    }
}
