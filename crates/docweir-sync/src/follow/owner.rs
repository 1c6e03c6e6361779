//! Heartbeats, by which a standby tells that the tables' owner has died.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use docweir_paimon::{Claim, Table, Warehouse};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{Job, Result};

const BEAT_EVERY: Duration = Duration::from_secs(3);
/// Three missed beats. Taking over from a live owner is safe, since its next commit fails.
const SILENCE_MAX: Duration = Duration::from_secs(10);
const WATCH_EVERY: Duration = Duration::from_secs(1);

/// This process, as the owner of tables.
pub struct Owner {
    pub claim: Claim,
    warehouse: Warehouse,
    beating: AbortOnDropHandle<()>,
}

impl Owner {
    /// One claim serves all tables, so that of two processes that start together the same one wins everywhere.
    pub async fn start(job: &Job, synced: &[Table]) -> Result<Self> {
        let (warehouse, id) = (&job.warehouse, uuid::Uuid::new_v4().to_string());
        let epoch = claims(synced).last().map_or(0, |highest| highest.epoch) + 1;

        warehouse.beat(&id).await?;
        let (beating_in, beating_as) = (warehouse.clone(), id.clone());
        let beating = tokio::spawn(async move {
            loop {
                sleep(BEAT_EVERY).await;
                if let Err(error) = beating_in.beat(&beating_as).await {
                    tracing::warn!("a standby may take over, because the heartbeat failed: {error}");
                }
            }
        });
        Ok(Self {
            claim: Claim { epoch, owner: id },
            warehouse: warehouse.clone(),
            beating: AbortOnDropHandle::new(beating),
        })
    }

    /// Lets a standby take over at once.
    pub async fn leave(self) {
        drop(self.beating);
        if let Err(error) = self.warehouse.remove_heartbeat(&self.claim.owner).await {
            tracing::warn!("cannot remove the heartbeat: {error}");
        }
    }
}

/// Waits until no owner of a chosen table is alive. False if the job was stopped first.
pub async fn await_vacancy(job: &Job) -> bool {
    tracing::info!("standing by until the tables' owner stops");
    let watch = async {
        while let Err(error) = outlive_owners(job).await {
            tracing::warn!("cannot watch the owner: {error}");
            sleep(WATCH_EVERY).await;
        }
    };
    job.stop.run_until_cancelled(watch).await.is_some()
}

async fn outlive_owners(job: &Job) -> Result<()> {
    let mut dead = BTreeSet::new();
    loop {
        // Another process may have taken over while we watched.
        let watched: Vec<_> = claims(&job.synced_tables().await?).difference(&dead).cloned().collect();
        if watched.is_empty() {
            return Ok(());
        }
        let (mut beats, mut changed_at) = (BTreeMap::new(), Instant::now());
        loop {
            for Claim { owner, .. } in &watched {
                let beat = job.warehouse.heartbeat(owner).await?;
                if beats.insert(owner, beat.clone()) != Some(beat) {
                    changed_at = Instant::now();
                }
            }
            if beats.values().all(Option::is_none) || changed_at.elapsed() >= SILENCE_MAX {
                break;
            }
            sleep(WATCH_EVERY).await;
        }
        dead.extend(watched);
    }
}

fn claims(tables: &[Table]) -> BTreeSet<Claim> {
    tables.iter().map(|table| table.view().state().claim()).filter(|claim| claim.epoch > 0).collect()
}
