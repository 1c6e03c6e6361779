//! Heartbeats, by which a standby tells that the tables' owner has died.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use docweir_paimon::{Table, Warehouse};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{Job, Namespace, Result};

const BEAT_EVERY: Duration = Duration::from_secs(3);
/// Three missed beats. Taking over from a live owner is safe, since its next commit fails.
const SILENCE_MAX: Duration = Duration::from_secs(10);
const WATCH_EVERY: Duration = Duration::from_secs(1);

/// This process, as the owner of tables.
pub struct Owner {
    pub id: String,
    warehouse: Warehouse,
    beating: AbortOnDropHandle<()>,
}

impl Owner {
    pub async fn start(warehouse: &Warehouse) -> Result<Self> {
        let id = uuid::Uuid::new_v4().to_string();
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
        Ok(Self { id, warehouse: warehouse.clone(), beating: AbortOnDropHandle::new(beating) })
    }

    /// Lets a standby take over at once.
    pub async fn leave(self) {
        drop(self.beating);
        if let Err(error) = self.warehouse.remove_heartbeat(&self.id).await {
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
        let watched: Vec<_> = owners(job).await?.difference(&dead).cloned().collect();
        if watched.is_empty() {
            return Ok(());
        }
        let (mut beats, mut changed_at) = (BTreeMap::new(), Instant::now());
        loop {
            for owner in &watched {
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

async fn owners(job: &Job) -> Result<BTreeSet<String>> {
    let mut owners = BTreeSet::new();
    for name in job.warehouse.tables().await? {
        if job.settings.selection.matches(&Namespace::of_table(&name)) {
            match Table::open(&job.warehouse, &name).await {
                Err(docweir_paimon::Error::Refused(_)) => {}
                table => owners.extend(table?.and_then(|table| table.view().state().owner().map(str::to_owned))),
            }
        }
    }
    Ok(owners)
}
