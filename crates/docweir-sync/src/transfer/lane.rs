//! Turns a cursor's batches into rows in key order, sorting them where they do not come so.

use super::output::Output;
use super::{HELD_BYTES_MAX, Moved, Transfer, id_of, twins};
use crate::Result;
use crate::columns::Row;
use crate::raw::Value;
use crate::source::{Documents, IdRange};

/// A batch with its row keys.
struct Keyed {
    documents: Documents,
    /// Leading documents that an earlier wave has read.
    skipped: usize,
    texts: String,
    ends: Vec<usize>,
}

impl Keyed {
    fn keys(&self) -> impl Iterator<Item = &str> {
        let starts = std::iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).map(|(start, end)| &self.texts[*start..*end])
    }

    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.keys()
            .zip(self.documents.iter().skip(self.skipped))
            .map(|(key, document)| Row { key, document: Some(document) })
    }
}

pub struct Lane<'a> {
    transfer: &'a Transfer,
    member: usize,
    output: Output,
    /// Batches whose keys are not in text order, as integers and collated strings are not.
    held: Vec<Keyed>,
    /// What is left of the range that is being read, if it is one.
    pub rest: Option<IdRange>,
}

impl<'a> Lane<'a> {
    pub fn new(transfer: &'a Transfer, member: usize, rest: Option<IdRange>) -> Self {
        Self { transfer, member, output: Output::new(transfer.sink.clone()), held: vec![], rest }
    }

    pub fn documents(&self) -> u64 {
        self.output.moved.documents
    }

    pub async fn finish(mut self) -> Result<Moved> {
        self.release().await?;
        self.output.finish().await
    }

    pub async fn take(&mut self, documents: Documents) -> Result<()> {
        // An empty batch counts too: it says that the range held nothing then.
        self.output.moved.read_later = self.output.moved.read_later.max(documents.read_later);
        let all: Vec<Value<'_>> = documents.iter().map(id_of).collect::<Result<_>>()?;
        let Some(last) = all.last() else { return Ok(()) };
        let kind = self
            .transfer
            .converter
            .key_kind(|| self.transfer.job.settings.key_style().usual(all.iter().copied()))
            .await?;
        if self.member > 0 {
            self.transfer.refuse_twins(self.member, kind, &all).await?;
        }
        let text = |id: Value<'_>| {
            let mut text = Vec::new();
            kind.write(id, &mut text);
            text
        };
        let mut skipped = 0;
        if let Some(IdRange::Span { from, from_is_read, .. }) = &mut self.rest {
            if *from_is_read && Value::decode(from).map(text) == Some(text(all[0])) {
                if self.output.moved.documents > 0 {
                    return Err(twins(&String::from_utf8_lossy(&text(all[0]))));
                }
                skipped = 1;
            }
            (*from, *from_is_read) = (last.encoded(), true);
        }
        let (mut texts, mut ends) = (Vec::new(), Vec::with_capacity(all.len()));
        for id in &all[skipped..] {
            kind.write(*id, &mut texts);
            ends.push(texts.len());
        }
        self.output.moved.documents += ends.len() as u64;
        self.transfer.job.progress.advance(ends.len() as u64);

        let texts = String::from_utf8(texts).expect("keys are written as UTF-8");
        let keyed = Keyed { documents, skipped, texts, ends };
        let goes_on = keyed.keys().next().is_none_or(|first| self.output.continues_with(first));
        let in_order = self.held.is_empty() && goes_on && keyed.keys().is_sorted();
        self.held.push(keyed);
        if in_order || self.held.iter().map(|keyed| keyed.documents.array.len()).sum::<usize>() >= HELD_BYTES_MAX {
            self.release().await?;
        }
        Ok(())
    }

    pub async fn release(&mut self) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        let mut rows: Vec<_> = held.iter().flat_map(Keyed::rows).collect();
        rows.sort_unstable_by_key(|row| row.key);
        if let Some(pair) = rows.windows(2).find(|pair| pair[0].key == pair[1].key) {
            return Err(twins(pair[0].key));
        }
        let mut rest = &rows[..];
        while !rest.is_empty() {
            self.output.push(self.transfer.converter.convert(&mut rest).await?).await?;
        }
        Ok(())
    }
}
