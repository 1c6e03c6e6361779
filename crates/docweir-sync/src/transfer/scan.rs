//! Copies a collection in the server's natural order, with one cursor that the lanes take turns at.
//!
//! In `_id` order, each document of a collection with random keys costs the server a page, which beyond its
//! cache is a read from disk. Here each lane sorts what it holds, and the commit merges those files.

use std::sync::Arc;

use futures::TryStreamExt;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::lane::Lane;
use super::{HELD_BYTES_MAX, Moved, Transfer, WaveEnd};
use crate::checkpoint::{Pass, Scan};
use crate::source::{Documents, Place, Scanned};
use crate::{Error, Result};

/// After this many lost places the ranges are read instead, which is slow but cannot lose its place.
const RESTARTS_MAX: u32 = 3;

/// The cursor of one wave. The first lane that gets its share of the budget opens it.
struct Feed {
    member: usize,
    batch: u32,
    batches: Option<Scanned>,
    /// Everything up to here is with some lane.
    place: Option<Place>,
    stop: Option<Stop>,
}

enum Stop {
    WaveEnd,
    Done,
    PlaceLost,
    /// What was read before it is kept.
    Failed(Error),
}

impl Transfer {
    pub(super) async fn scan(
        &self,
        pass: &mut Pass,
        scan: Scan,
        batch: u32,
        end: &Arc<WaveEnd>,
    ) -> Result<(Moved, Option<Error>)> {
        let feed = Feed { member: pass.member, batch, batches: None, place: scan.place, stop: None };
        let (feed, mut moved) = (Arc::new(Mutex::new(feed)), Moved::default());
        let start = |_| {
            let runs = self.clone().sort_runs(pass.member, pass.document_bytes, feed.clone(), end.clone());
            AbortOnDropHandle::new(tokio::spawn(runs))
        };
        for lane in (0..self.job.budget.lane_count).map(start).collect::<Vec<_>>() {
            moved.add(lane.await.expect("a lane does not panic")?);
        }
        let mut feed = feed.lock().await;
        pass.documents_read += moved.documents;
        pass.scan = Some(Scan { place: feed.place.take(), documents: scan.documents + moved.documents, ..scan });
        match feed.stop.take() {
            Some(Stop::Failed(failure)) => return Ok((moved, Some(failure))),
            Some(Stop::Done) => (pass.scan, pass.ranges) = (None, vec![]),
            Some(Stop::PlaceLost) => {
                let restarts = scan.restarts + 1;
                pass.scan = (restarts <= RESTARTS_MAX).then(|| Scan { restarts, ..Scan::default() });
                pass.documents_read -= scan.documents;
                let order = if pass.scan.is_some() { "natural" } else { "_id" };
                tracing::warn!(
                    "{}: MongoDB cannot go on with the scan, so it starts again in {order} order",
                    self.collections[pass.member].name
                );
            }
            Some(Stop::WaveEnd) | None => {}
        }
        Ok((moved, None))
    }

    async fn sort_runs(
        self,
        member: usize,
        document_bytes: u64,
        feed: Arc<Mutex<Feed>>,
        end: Arc<WaveEnd>,
    ) -> Result<Moved> {
        let _lanes = self.job.budget.writer(self.converter.columns().await, document_bytes).await;
        let mut lane = Lane::new(&self, member, None);
        loop {
            let run = feed.lock().await.next_run(&self, &end).await;
            if run.is_empty() {
                return lane.finish().await;
            }
            for documents in run {
                lane.take(documents).await?;
            }
            lane.release().await?;
        }
    }
}

impl Feed {
    /// As much as a lane can sort at once.
    async fn next_run(&mut self, transfer: &Transfer, end: &WaveEnd) -> Vec<Documents> {
        let (mut run, mut bytes) = (Vec::new(), 0);
        while self.stop.is_none() && bytes < HELD_BYTES_MAX {
            let next = if end.has_come(&transfer.job) { Err(Stop::WaveEnd) } else { self.next_batch(transfer).await };
            end.note_progress();
            match next {
                Ok(documents) => {
                    self.stop = documents.is_last.then_some(Stop::Done);
                    bytes += documents.array.len();
                    run.push(documents);
                }
                Err(stop) => (self.stop, self.batches) = (Some(stop), None),
            }
        }
        run
    }

    async fn next_batch(&mut self, transfer: &Transfer) -> Result<Documents, Stop> {
        if let (None, Some(at)) = (&self.batches, transfer.at) {
            let opening = transfer.job.scan(&transfer.collections[self.member], self.place.as_ref(), self.batch, at);
            self.batches = opening.await.map_err(Stop::Failed)?;
        }
        let batches = self.batches.as_mut().ok_or(Stop::PlaceLost)?;
        let (documents, place) = batches.try_next().await.map_err(Stop::Failed)?.ok_or(Stop::Done)?;
        self.place = Some(place);
        Ok(documents)
    }
}
