//! Fetches the documents of dirty keys in batches. A key that does not come back is a delete.

use std::collections::VecDeque;

use arrow_array::StringArray;
use futures::TryStreamExt;
use tokio_util::task::AbortOnDropHandle;

use super::output::Output;
use super::{CHUNK_BYTES, HELD_BYTES_MAX, Moved, Transfer, id_of, twins};
use crate::columns::{Converted, Row};
use crate::key::{KeyKind, KeySet, Keys};
use crate::raw::Value;
use crate::source::{Documents, LogTime, Query};
use crate::{Error, Result};

const CHUNK_KEYS_MAX: usize = 5000;
/// Asked for at first, while the size of the documents is unknown.
const CHUNK_KEYS_FIRST: usize = 1000;

enum Fetched {
    Rows {
        batches: Vec<Converted>,
        read_later: Option<LogTime>,
    },
    /// Their documents are too large to hold at once.
    TooMany,
}

impl Transfer {
    /// Brings the rows of `keys` to what the source holds, as one sorted run.
    pub async fn fetch(&self, keys: KeySet) -> Result<Moved> {
        let Some(kind) = keys.kind() else { return Ok(Moved::default()) };
        if self.converter.key_kind(|| kind).await? != kind {
            return Err(Error::Conflict("another process chose the table's kind of key first".into()));
        }
        let _writer = self.job.budget.writer(self.converter.columns().await, 0).await;
        let spare_lanes = self.job.budget.spare_lanes(keys.bytes() / (256 << 10));
        let (mut keys, mut output) = (keys.sorted()?, Output::new(self.sink.clone()));
        // Chunks that were too large, cut smaller. They come before the rest of `keys`.
        let (mut again, mut running) = (VecDeque::<Keys>::new(), VecDeque::new());
        let mut chunk_keys = CHUNK_KEYS_FIRST;
        let mut done: Option<Vec<Converted>> = None;
        loop {
            while running.len() <= spare_lanes.len()
                && let Some(chunk) =
                    next_chunk(&mut again, chunk_keys).map_or_else(|| keys.take(chunk_keys), |c| Ok(Some(c)))?
            {
                let task = tokio::spawn(self.clone().fetch_chunk(kind, chunk.clone()));
                running.push_back((chunk, AbortOnDropHandle::new(task)));
            }
            // The next chunks are on their way while this one is written.
            for batch in done.take().into_iter().flatten() {
                output.push(batch).await?;
            }
            let Some((chunk, task)) = running.pop_front() else { return output.finish().await };
            match task.await.expect("a fetch does not panic")? {
                Fetched::Rows { batches, read_later } => {
                    chunk_keys = fitting_count(&batches, chunk.count());
                    output.moved.read_later = output.moved.read_later.max(read_later);
                    output.moved.documents += chunk.count() as u64;
                    done = Some(batches);
                }
                Fetched::TooMany => {
                    chunk_keys = (chunk.count() / 16).max(1);
                    for later in running.drain(..).map(|(later, _)| later).rev().chain([chunk]) {
                        again.push_front(later);
                    }
                }
            }
        }
    }

    /// Fails if a collection before `member` has a document with any of `ids` too.
    pub(super) async fn refuse_twins(&self, member: usize, kind: KeyKind, ids: &[Value<'_>]) -> Result<()> {
        let mut keys = KeySet::new(Some(kind), usize::MAX);
        ids.iter().try_for_each(|id| keys.add(*id))?;
        let mut keys = keys.sorted()?;
        while let Some(keys) = keys.take(CHUNK_KEYS_MAX)? {
            for collection in &self.collections[..member] {
                let mut stream = self.job.read(collection, Query::Keys(&keys), self.at).await?;
                while let Some(documents) = stream.try_next().await? {
                    if let Some(twin) =
                        match_up(&keys.texts, kind, &[documents])?.iter().find(|row| row.document.is_some())
                    {
                        return Err(twins(twin.key));
                    }
                }
            }
        }
        Ok(())
    }

    async fn fetch_chunk(self, kind: KeyKind, keys: Keys) -> Result<Fetched> {
        let (mut replies, mut bytes) = (Vec::new(), 0);
        for collection in self.collections.iter() {
            let mut stream = self.job.read(collection, Query::Keys(&keys), self.at).await?;
            while let Some(documents) = stream.try_next().await? {
                bytes += documents.array.len();
                if bytes > HELD_BYTES_MAX && keys.count() > 1 {
                    return Ok(Fetched::TooMany);
                }
                replies.push(documents);
            }
        }
        let rows = match_up(&keys.texts, kind, &replies)?;
        let (mut rest, mut batches) = (&rows[..], Vec::new());
        while !rest.is_empty() {
            batches.push(self.converter.convert(&mut rest).await?);
        }
        Ok(Fetched::Rows { batches, read_later: replies.iter().filter_map(|reply| reply.read_later).max() })
    }
}

fn next_chunk(again: &mut VecDeque<Keys>, limit: usize) -> Option<Keys> {
    let chunk = again.pop_front()?;
    if chunk.count() > limit {
        again.push_front(chunk.slice(limit, chunk.count() - limit));
    }
    Some(chunk.slice(0, limit.min(chunk.count())))
}

/// How many keys make a chunk of the wanted size, if the next rows are like these.
fn fitting_count(batches: &[Converted], keys: usize) -> usize {
    let bytes: usize = batches.iter().map(|batch| batch.rows.bytes()).sum();
    (CHUNK_BYTES as usize * keys / bytes.max(1)).clamp(1, CHUNK_KEYS_MAX)
}

/// Pairs each key with the document that has exactly that key.
///
/// A collation can answer `"a"` with `"A"`. That document has a dirty key of its own, and is left out here.
fn match_up<'a>(keys: &'a StringArray, kind: KeyKind, replies: &'a [Documents]) -> Result<Vec<Row<'a>>> {
    let mut rows: Vec<_> = keys.iter().flatten().map(|key| Row { key, document: None }).collect();
    let (mut text, mut expected) = (Vec::new(), 0);
    for document in replies.iter().flat_map(Documents::iter) {
        text.clear();
        kind.write(id_of(document)?, &mut text);
        let is_expected = rows.get(expected).is_some_and(|row| row.key.as_bytes() == text);
        let found = if is_expected { Ok(expected) } else { rows.binary_search_by(|row| row.key.as_bytes().cmp(&text)) };
        if let Ok(index) = found {
            if rows[index].document.replace(document).is_some() {
                return Err(twins(rows[index].key));
            }
            expected = index + 1;
        }
    }
    Ok(rows)
}
