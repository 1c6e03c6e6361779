//! What keeps a table small and quick, and erases what was deleted.

mod compact;
mod expire;
mod pins;
mod plan;
mod reach;
mod sweep;
mod tiers;

pub use compact::Compaction;
pub use pins::Blocker;
pub(crate) use plan::smallest_tier;
pub(crate) use tiers::{runs, with_dead_rows};

use crate::{Error, Result, Table};
use expire::Urgency;

/// Tidying lists several folders, so it waits until there is a batch of work.
const TIDY_EVERY_SNAPSHOTS: i64 = 100;

impl Table {
    /// Whether enough has happened since [`Table::tidy`] last ran.
    pub fn tidy_is_due(&self) -> bool {
        let view = self.view();
        self.tidied.lock().unwrap().is_none_or(|(time_ms, id)| {
            let (commits, waited_ms) = (view.state.id() - id, self.home.now_ms() - time_ms);
            commits >= TIDY_EVERY_SNAPSHOTS
                || (commits > 0 && waited_ms >= view.options.time_retained.as_millis() as i64 / 12)
        })
    }

    /// Expires what is due of snapshots and of our own tags, and once a day removes orphaned files.
    pub async fn tidy(&self) -> Result<()> {
        *self.tidied.lock().unwrap() = Some((self.home.now_ms(), self.view().state.id()));
        self.expire_consumers().await?;
        let dropped_tags = self.drop_own_tags(Urgency::WhenDue).await?;
        self.expire(Urgency::WhenDue).await?;
        if dropped_tags || self.sweep_is_due().await? {
            self.sweep(Urgency::WhenDue).await?;
        }
        Ok(())
    }

    /// Erases every hidden row now, history included. Returns what still keeps some alive.
    pub async fn purge(&self) -> Result<Vec<Blocker>> {
        self.erase_before(self.drop_hidden_rows().await?).await
    }

    /// The first half of a purge. Returns a snapshot that holds no hidden row.
    pub async fn drop_hidden_rows(&self) -> Result<i64> {
        self.compact_fully().await?;
        Ok(self.amend(|change| change.merge_manifests = true).await?.id())
    }

    /// The second half, which can be repeated cheaply.
    pub async fn erase_before(&self, clean: i64) -> Result<Vec<Blocker>> {
        self.renew_holds().await?;
        self.drop_own_tags(Urgency::Now).await?;
        self.expire(Urgency::Now).await?;
        self.sweep(Urgency::Now).await?;
        let blockers = self.blockers_before(|snapshot| snapshot.id < clean).await?;
        if blockers.is_empty() && self.store().list_numbers("snapshot").await?.first() < Some(&clean) {
            return Err(Error::Conflict("Iceberg readers still need the old files; purge again"));
        }
        Ok(blockers)
    }
}
