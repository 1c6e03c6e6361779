//! Reads ranges of `_id`s in parallel, for a limited time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::lane::Lane;
use super::{CHUNK_BYTES, Moved, Transfer};
use crate::checkpoint::{Pass, Scan};
use crate::raw::kind;
use crate::source::{Collection, IdRange, Query, Survey};
use crate::{Error, Job, Namespace, Result};

/// Well inside the five minutes for which a server keeps a snapshot.
pub const WAVE_MAX: Duration = Duration::from_secs(60);
/// A smaller range would make a file too small to be worth its own lane.
pub const RANGE_BYTES_MIN: u64 = 48 << 20;
const BATCH_DOCUMENTS_MAX: u64 = 30_000;

/// Divides a collection, given some of its `_id`s, into ranges that share their bounds and are open at both ends.
pub fn divide(ids: &[Vec<u8>], parts: usize) -> Vec<IdRange> {
    let (parts, mut bounds) = (parts.min(ids.len()), vec![vec![kind::MIN_KEY]]);
    bounds.extend((1..parts).map(|part| ids[part * ids.len() / parts].clone()));
    bounds.push(vec![kind::MAX_KEY]);
    bounds.dedup();
    let span = |pair: &[Vec<u8>]| IdRange::Span { from: pair[0].clone(), from_is_read: false, to: pair[1].clone() };
    bounds.windows(2).map(span).chain([IdRange::MaxKey]).collect()
}

pub fn plan_pass(survey: &Survey, lanes: usize, reconciles: bool) -> Pass {
    let parts = (survey.bytes.div_ceil(RANGE_BYTES_MIN) as usize).min(2 * lanes);
    // A comparison needs the table's order: scattered keys would each cost it a page too.
    let scan = (survey.suits_scan && !reconciles).then(Scan::default);
    Pass { scan, ..Pass::new(survey, divide(&survey.ids, parts), reconciles) }
}

/// Once a source is read, turns to the next, if there is one.
pub async fn next_member(job: &Job, sources: &[Collection], pass: &mut Pass) -> Result<()> {
    let Some(next) = sources.get(pass.member + 1).filter(|_| pass.ranges.is_empty()) else { return Ok(()) };
    let survey = job.survey(&next.name).await?;
    *pass = Pass {
        member: pass.member + 1,
        documents_read: pass.documents_read,
        documents_estimated: pass.documents_read + survey.documents,
        ..plan_pass(&survey, job.budget.lane_count, pass.reconciles)
    };
    Ok(())
}

fn batch_documents(pass: &Pass) -> u64 {
    (CHUNK_BYTES / pass.document_bytes.max(1)).clamp(2, BATCH_DOCUMENTS_MAX)
}

/// Gives idle lanes a share of the ranges that are left, each about `documents` long.
pub async fn split_long_ranges(job: &Job, name: &Namespace, pass: &mut Pass, documents: u64) -> Result<()> {
    let (documents, ranges) = (documents.max(batch_documents(pass)), &mut pass.ranges);
    let mut index = 0;
    while pass.scan.is_none()
        && ranges.len() < job.budget.lane_count
        && let Some(range) = ranges.get(index)
    {
        if let IdRange::Span { from, from_is_read, to } = range.clone()
            && let Some(middle) = job.source.id_within(name, range, documents).await?
        {
            ranges[index] = IdRange::Span { from, from_is_read, to: middle.clone() };
            ranges.insert(index + 1, IdRange::Span { from: middle, from_is_read: false, to });
        }
        index += 1;
    }
    Ok(())
}

/// When the waves of one round end. At least one batch is read, however short the time.
pub struct WaveEnd {
    deadline: Instant,
    begun: AtomicBool,
}

impl WaveEnd {
    pub fn after(length: Duration) -> Arc<Self> {
        Arc::new(Self { deadline: Instant::now() + length, begun: AtomicBool::new(false) })
    }

    pub fn has_come(&self, job: &Job) -> bool {
        job.stop.is_cancelled() || (Instant::now() >= self.deadline && self.begun.load(Ordering::Relaxed))
    }

    pub fn note_progress(&self) {
        self.begun.store(true, Ordering::Relaxed);
    }
}

/// A lane's result. A failure of the source keeps what was read before it.
struct Leg {
    moved: Moved,
    rest: Option<IdRange>,
    failure: Option<Error>,
}

impl Transfer {
    /// Reads some of a pass's ranges and leaves the rest in it. Also returns what cut a range short, if anything.
    pub async fn wave(&self, pass: &mut Pass, end: &Arc<WaveEnd>) -> Result<(Moved, Option<Error>)> {
        // Under a low rate, a whole batch would outlast its wave and keep the other tables waiting.
        let affordable =
            self.job.settings.read_bytes_per_second.map_or(u64::MAX, |rate| rate / 8 / pass.document_bytes.max(1));
        let batch = batch_documents(pass).min(affordable.max(2)) as u32;
        let (member, document_bytes) = (pass.member, pass.document_bytes);
        if let Some(scan) = pass.scan.clone() {
            return self.scan(pass, scan, batch, end).await;
        }
        let start = |range: IdRange| {
            AbortOnDropHandle::new(tokio::spawn(self.clone().leg(member, range, batch, document_bytes, end.clone())))
        };
        let legs: Vec<_> = std::mem::take(&mut pass.ranges).into_iter().map(start).collect();
        let (mut moved, mut failure) = (Moved::default(), None);
        for leg in legs {
            let leg = leg.await.expect("a lane does not panic")?;
            moved.add(leg.moved);
            pass.ranges.extend(leg.rest);
            failure = failure.or(leg.failure);
        }
        pass.documents_read += moved.documents;
        Ok((moved, failure))
    }

    async fn leg(
        self,
        member: usize,
        range: IdRange,
        batch: u32,
        document_bytes: u64,
        end: Arc<WaveEnd>,
    ) -> Result<Leg> {
        let _lanes = self.job.budget.writer(self.converter.columns().await, document_bytes).await;
        let mut lane = Lane::new(&self, member, Some(range.clone()));
        let mut batches = None;
        let stopped = loop {
            // A resumed range's first batch may hold only the document that was read last.
            if end.has_come(&self.job) && (batches.is_none() || lane.documents() > 0) {
                break Ok(false);
            }
            let next = async {
                if batches.is_none() {
                    batches =
                        Some(self.job.read(&self.collections[member], Query::Range(&range, batch), self.at).await?);
                }
                batches.as_mut().expect("it was just opened").try_next().await
            };
            match next.await {
                // Left to the next wave, the end of a range would keep moving away under inserts.
                Ok(Some(documents)) if documents.is_last => break lane.take(documents).await.map(|()| Ok(true))?,
                Ok(Some(documents)) => lane.take(documents).await?,
                other => break other.map(|_| true),
            }
            end.note_progress();
        };
        drop(batches);
        end.note_progress();
        let rest = lane.rest.take().filter(|_| !matches!(stopped, Ok(true)));
        Ok(Leg { moved: lane.finish().await?, rest, failure: stopped.err() })
    }
}
