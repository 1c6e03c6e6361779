//! Merges files of one bucket into one stream in key order, with the newest unhidden row of each key.

use std::collections::VecDeque;

use arrow_array::Array;
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::{FileReader, Rows, Stored};
use crate::{LiveFile, Result, View};

pub(crate) struct Merge {
    view: View,
    cursors: Vec<Cursor>,
    keeps_tombstones: bool,
}

/// Walks files that do not overlap, one after the other.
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

/// Packs files into as few sequences as can be, in each of which no two overlap.
pub(crate) fn chains(files: &[LiveFile]) -> Vec<Vec<LiveFile>> {
    let mut files: Vec<_> = files.iter().collect();
    files.sort_by_key(|file| &file.data.min_key);
    let mut chains = Vec::<Vec<LiveFile>>::new();
    for file in files {
        match chains.iter_mut().find(|chain| chain.last().is_some_and(|last| last.data.max_key < file.data.min_key)) {
            Some(chain) => chain.push(file.clone()),
            None => chains.push(vec![file.clone()]),
        }
    }
    chains
}

impl Merge {
    pub fn new(view: View, files: &[LiveFile], keeps_tombstones: bool) -> Self {
        let cursor = |files: Vec<_>| Cursor { files: files.into(), batches: None, batch: None, row: 0 };
        Self { view, cursors: chains(files).into_iter().map(cursor).collect(), keeps_tombstones }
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
            let mut picks = self.pick_until_a_batch_ends();
            let batches: Vec<&Stored> = self.cursors.iter().flat_map(|cursor| &cursor.batch).collect();
            picks.retain(|(batch, row)| self.keeps_tombstones || !batches[*batch].rows.is_deleted(*row));
            if !picks.is_empty() {
                let rows = Rows::interleave(&batches.iter().map(|batch| &batch.rows).collect::<Vec<_>>(), &picks)?;
                let sequences = picks.iter().map(|(batch, row)| batches[*batch].sequences.value(*row)).collect();
                return Ok(Some(Stored { rows, sequences }));
            }
        }
    }

    fn pick_until_a_batch_ends(&mut self) -> Vec<(usize, usize)> {
        let mut picks = Vec::new();
        // Sorted by current key. Only the front moves, so one insertion restores the order.
        let mut order: Vec<usize> = (0..self.cursors.len()).collect();
        order.sort_by_key(|&index| self.cursors[index].key());
        loop {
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
}
