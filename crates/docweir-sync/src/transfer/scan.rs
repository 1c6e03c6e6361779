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
use crate::budget::lanes_filled;
use crate::checkpoint::{Pass, Scan};
use crate::source::{Documents, Place, Scanned};
use crate::{Error, Result};

/// After this many lost places the ranges are read instead, which is slow but cannot lose its place.
const RESTARTS_MAX: u32 = 3;

struct Feed {
    /// Nothing once the wave is over.
    batches: Option<Scanned>,
    /// Everything up to here is with some lane.
    place: Option<Place>,
    is_done: bool,
    failure: Option<Error>,
}

impl Transfer {
    pub(super) async fn scan(
        &self,
        pass: &mut Pass,
        scan: Scan,
        batch: u32,
        end: &Arc<WaveEnd>,
    ) -> Result<(Moved, Option<Error>)> {
        let (collection, mut moved) = (&self.collections[pass.member], Moved::default());
        let lanes = self.job.budget.lanes(self.job.budget.lane_count).await;
        let opened = match self.at {
            Some(at) => self.job.scan(collection, scan.place.as_ref(), batch, at).await?,
            None => None,
        };
        let Some(batches) = opened else {
            let restarts = scan.restarts + 1;
            pass.scan =
                (scan.place.is_some() && restarts <= RESTARTS_MAX).then(|| Scan { restarts, ..Scan::default() });
            pass.documents_read -= scan.documents;
            let order = if pass.scan.is_some() { "natural" } else { "_id" };
            tracing::warn!(
                "{}: MongoDB cannot go on with the scan, so it starts again in {order} order",
                collection.name
            );
            return Ok((moved, None));
        };

        let feed =
            Arc::new(Mutex::new(Feed { batches: Some(batches), place: scan.place, is_done: false, failure: None }));
        let start =
            |_| AbortOnDropHandle::new(tokio::spawn(self.clone().sort_runs(pass.member, feed.clone(), end.clone())));
        let writers = (lanes.num_permits() / lanes_filled(self.converter.columns().await, pass.document_bytes)).max(1);
        for lane in (0..writers).map(start).collect::<Vec<_>>() {
            moved.add(lane.await.expect("a lane does not panic")?);
        }
        let mut feed = feed.lock().await;
        pass.documents_read += moved.documents;
        pass.scan = Some(Scan { place: feed.place.take(), documents: scan.documents + moved.documents, ..scan });
        if feed.is_done {
            (pass.scan, pass.ranges) = (None, vec![]);
        }
        Ok((moved, feed.failure.take()))
    }

    async fn sort_runs(self, member: usize, feed: Arc<Mutex<Feed>>, end: Arc<WaveEnd>) -> Result<Moved> {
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
    /// As much as a lane can sort at once. A failure of the source keeps what was read before it.
    async fn next_run(&mut self, transfer: &Transfer, end: &WaveEnd) -> Vec<Documents> {
        let (mut run, mut bytes) = (Vec::new(), 0);
        while let Some(batches) = self.batches.as_mut().filter(|_| bytes < HELD_BYTES_MAX) {
            match batches.try_next().await {
                Ok(Some((documents, place))) => {
                    (self.place, self.is_done) = (Some(place), documents.is_last);
                    bytes += documents.array.len();
                    run.push(documents);
                }
                Ok(None) => self.is_done = true,
                Err(failure) => self.failure = Some(failure),
            }
            end.note_progress();
            if self.is_done || self.failure.is_some() || end.has_come(&transfer.job) {
                self.batches = None;
            }
        }
        run
    }
}
