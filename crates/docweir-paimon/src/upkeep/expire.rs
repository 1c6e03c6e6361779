//! Removes old snapshots, and the files that only they need.

use super::reach::Reach;
use crate::format::manifest::DELETE;
use crate::format::snapshot::{self, Snapshot};
use crate::{Options, Result, Table, iceberg};

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    WhenDue,
    /// Whatever the retention options say.
    Now,
}

/// Whether the oldest of `kept` snapshots expires, given how long ago the next one replaced it.
fn is_due(options: &Options, kept: usize, replaced_ms_ago: i64) -> bool {
    let older_than = |limit: std::time::Duration| replaced_ms_ago > limit.as_millis() as i64;
    kept > options.retained_max
        || (kept > options.retained_min && older_than(options.time_retained))
        || older_than(options.history_max())
}

impl Table {
    pub(super) async fn expire(&self, urgency: Urgency) -> Result<()> {
        if !self.view().state.ours && self.view().state.id() > 0 {
            // Only our own snapshots hold the checkpoint, so the last one has to be ours.
            self.amend(|_| {}).await?;
        }
        let ids = self.store().list_numbers("snapshot").await?;
        let floor = self.store().get_hint(snapshot::EARLIEST).await?.filter(|floor| ids.contains(floor));
        // Snapshots below the hint are left over from a pass that was cut short, and may lack files.
        let (leftover, ids) = ids.split_at(ids.partition_point(|id| Some(*id) < floor));
        if !leftover.is_empty() {
            self.store().delete(leftover.iter().map(|id| snapshot::path(*id)).collect::<Vec<_>>()).await?;
            self.sweep(Urgency::WhenDue).await?;
        }
        let chain = self.expiring(ids, urgency).await?;
        let Some((kept, expired @ [_, ..])) = chain.split_last() else { return Ok(()) };

        let (mut doomed, mut needed) = (Reach::default(), Reach::default());
        for (old, next) in expired.iter().zip(&chain[1..]) {
            doomed.add_metadata(&self.loader, old).await?;
            doomed.add_changelog(&self.loader, old).await?;
            doomed.add_delta(&self.loader, next, DELETE).await?;
        }
        needed.add_whole(&self.loader, kept).await?;
        for pin in self.pins().await? {
            needed.add_pin(&self.loader, self.store(), &pin).await?;
        }
        self.hold_position().await?;
        self.store().put(snapshot::EARLIEST, kept.id.to_string()).await?;
        iceberg::expire(self.store(), kept.id).await?;
        self.store().delete(doomed.0.difference(&needed.0).cloned().collect::<Vec<_>>()).await?;
        self.store().delete(expired.iter().map(|old| snapshot::path(old.id)).collect::<Vec<_>>()).await
    }

    /// The snapshots that expire, oldest first, followed by the first one that stays.
    async fn expiring(&self, ids: &[i64], urgency: Urgency) -> Result<Vec<Snapshot>> {
        let view = self.view();
        let mut bound = self.consumers().await?.iter().map(|(_, next)| *next).fold(view.state.id(), i64::min);
        let is_behind = |version: &i64| *version < view.state.notes.content_snapshot;
        if iceberg::version(self.store()).await?.is_some_and(|version| is_behind(&version)) {
            self.publish().await?;
            // Iceberg readers stay on an older state while a widened column is rewritten.
            bound = iceberg::version(self.store()).await?.filter(is_behind).map_or(bound, |version| version.min(bound));
        }

        let mut chain = Vec::new();
        for (index, id) in ids.iter().enumerate() {
            let Some(snapshot) = self.loader.snapshot(*id).await? else { break };
            let previous_is_due = index <= view.options.expire_limit
                && is_due(&view.options, ids.len() + 1 - index, self.home.now_ms() - snapshot.time_millis);
            if index > 0 && (*id > bound || !(previous_is_due || urgency == Urgency::Now)) {
                break;
            }
            chain.push(snapshot);
        }
        Ok(chain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_snapshots_and_an_hour_stay_unless_erasure_needs_them_gone() {
        let options = Options::parse(&Options::layout()).unwrap();
        let (hour, day) = (3_600_000, 86_400_000);
        assert!(!is_due(&options, 500, hour));
        assert!(is_due(&options, 11, hour + 1));
        assert!(!is_due(&options, 10, 6 * day));
        assert!(is_due(&options, 2, 8 * day));
    }
}
