//! Which tables share a read of the log, and when an idle one stores its position.

use crate::Namespace;
use crate::source::LogTime;

/// An idle table stores its position when the stored one is this old.
const IDLE_SECONDS_MAX: u32 = 600;
/// It does so sooner if the stored one has used up this part of the oplog's window.
const WINDOW_SHARE: u32 = 4;
/// A table further behind the next than any idle one would be gets its own cursor.
const GAP_SECONDS_MAX: u32 = IDLE_SECONDS_MAX + 300;

/// Tables that one cursor serves.
#[derive(Debug, PartialEq)]
pub struct Cohort {
    /// Sorted.
    pub names: Vec<Namespace>,
    /// Sorted and distinct.
    pub positions: Vec<LogTime>,
}

impl Cohort {
    pub fn has(&self, name: &Namespace) -> bool {
        self.names.binary_search(name).is_ok()
    }
}

pub fn divide(mut tables: Vec<(Namespace, LogTime)>, across_databases: bool) -> Vec<Cohort> {
    let scope = |name: &Namespace| (!across_databases).then(|| name.database.clone());
    tables.sort_by_cached_key(|(name, position)| (scope(name), *position));
    let together = tables.chunk_by(|a, b| scope(&a.0) == scope(&b.0) && b.1.seconds - a.1.seconds <= GAP_SECONDS_MAX);
    let cohort = |tables: &[(Namespace, LogTime)]| {
        let (mut names, mut positions): (Vec<_>, Vec<_>) = tables.iter().cloned().unzip();
        names.sort();
        positions.dedup();
        Cohort { names, positions }
    };
    together.map(cohort).collect()
}

pub fn is_stale(stored: LogTime, tip: LogTime) -> bool {
    tip.seconds.saturating_sub(stored.seconds) >= IDLE_SECONDS_MAX
}

/// How far back the log has to reach for a stored position to be left as it is.
pub fn window_needed(stored: LogTime, tip: LogTime) -> LogTime {
    let age = tip.seconds.saturating_sub(stored.seconds).max(1);
    LogTime { seconds: tip.seconds.saturating_sub(age.saturating_mul(WINDOW_SHARE)).max(1), increment: 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lagging_table_and_another_database_get_their_own_cursors() {
        let table = |name, seconds| (Namespace::parse(name).unwrap(), LogTime { seconds, increment: 1 });
        let tables =
            vec![table("a.idle", 9400), table("a.late", 100), table("a.live", 10_000), table("b.live", 10_000)];
        let sizes = |across| divide(tables.clone(), across).iter().map(|cohort| cohort.names.len()).collect::<Vec<_>>();
        assert_eq!(sizes(true), [1, 3]);
        assert_eq!(sizes(false), [1, 2, 1]);
    }
}
