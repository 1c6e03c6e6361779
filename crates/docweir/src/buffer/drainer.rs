//! Takes this process's share of a buffer's partitions, and drains each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bson::Uuid;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Inner;
use super::tenure::Tenure;
use crate::Result;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A stop waits this long for the batches in flight. Cutting one short is safe.
const STOP_WAIT: Duration = Duration::from_secs(5);

/// Passes a buffer's messages on to its target. Any number can run, in any processes.
pub struct Drainer {
    inner: Arc<Inner>,
    id: Uuid,
    held: BTreeMap<u32, (CancellationToken, AbortOnDropHandle<()>)>,
}

impl Drainer {
    pub(super) fn new(inner: Arc<Inner>) -> Self {
        Self { inner, id: Uuid::new(), held: BTreeMap::new() }
    }

    /// Drains until `shutdown`, waiting out any failure, and then hands its partitions over.
    pub async fn run(mut self, shutdown: CancellationToken) {
        let (inner, mut was_failing) = (self.inner.clone(), false);
        let work = async {
            loop {
                let resumed = inner.resumed.notified();
                let outcome = self.rebalance(&shutdown).await;
                if let (Err(error), false) = (&outcome, was_failing) {
                    tracing::warn!("buffer {}: cannot drain: {error}", inner.log.name);
                }
                was_failing = outcome.is_err();
                tokio::select! {
                    () = sleep(LOOK_EVERY) => {}
                    () = resumed => {}
                }
            }
        };
        shutdown.run_until_cancelled(work).await;
        let tenures = futures::future::join_all(std::mem::take(&mut self.held).into_values().map(|(_, tenure)| tenure));
        _ = timeout(STOP_WAIT, futures::future::join(tenures, inner.leases.leave(Some(self.id)))).await;
    }

    async fn rebalance(&mut self, shutdown: &CancellationToken) -> Result<()> {
        let Inner { leases, log, .. } = &*self.inner;
        self.held.retain(|_, (_, tenure)| !tenure.is_finished());
        if log.state().await?.paused {
            self.held.values().for_each(|(stop, _)| stop.cancel());
            return Ok(());
        }
        if log.settings.partitions > 1 {
            leases.show_life(self.id).await?;
        }
        let (partitions, drainers): (Vec<_>, Vec<_>) =
            leases.list().await?.into_iter().partition(|each| each.partition.is_some());
        if drainers.iter().any(|drainer| !drainer.is_live) {
            leases.leave(None).await?;
        }
        let share =
            (log.settings.partitions as usize).div_ceil(drainers.iter().filter(|each| each.is_live).count().max(1));
        self.held.values().skip(share).for_each(|(stop, _)| stop.cancel());
        for partition in 0..log.settings.partitions {
            let lease = partitions.iter().find(|lease| lease.partition == Some(partition));
            if lease.is_some_and(|lease| lease.is_live)
                || (self.held.len() >= share && !self.held.contains_key(&partition))
            {
                continue;
            }
            // A tenure of ours whose lease has ended is stuck or fenced, and is replaced like anybody's.
            if let Some(epoch) = leases.take(partition, lease).await? {
                let stop = shutdown.child_token();
                let tenure = tokio::spawn(Tenure::new(self.inner.clone(), partition, epoch, stop.clone()).run());
                self.held.insert(partition, (stop, AbortOnDropHandle::new(tenure)));
            }
        }
        Ok(())
    }
}
