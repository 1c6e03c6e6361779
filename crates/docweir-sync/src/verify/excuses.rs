//! The keys that changed after a table's position, and so may differ.

use super::{Inspection, KEYS_AT_ONCE};
use crate::Result;
use crate::key::{KeySet, SortedKeys};
use crate::source::{Changes, read_to_end};

impl Inspection<'_> {
    /// The keys that the sync will still apply. None if the log cannot bring them to it.
    pub(super) async fn changed_since_position(&self) -> Result<KeySet> {
        let (source, names) = (&*self.job.source, self.checkpoint.source_names());
        let position = self.checkpoint.position.filter(|_| self.job.has_log());
        let (Some(after), mut changed) = (position, self.key_set()) else { return Ok(self.key_set()) };
        let fresh = || (Changes::new(self.job.budget.key_bytes / 2), KeySet::new(Some(self.kind), usize::MAX));
        let read = read_to_end(source, &names, after, fresh, |dirty| {
            let mut keys = dirty.keys.sorted()?;
            while let Some(keys) = keys.take(KEYS_AT_ONCE)? {
                keys.ids().try_for_each(|id| changed.add(id))?;
            }
            Ok(true)
        });
        match read.await {
            Err(error) if error.breaks_history() => Ok(self.key_set()),
            outcome => outcome.map(|()| changed),
        }
    }
}

/// Walks the changed keys alongside the suspects, both in rising order.
pub struct Excuses {
    rest: SortedKeys,
    ahead: std::vec::IntoIter<String>,
}

impl Excuses {
    pub fn new(rest: SortedKeys) -> Self {
        Self { rest, ahead: Vec::new().into_iter() }
    }

    pub fn cover(&mut self, key: &str) -> Result<bool> {
        loop {
            match self.ahead.as_slice().first() {
                Some(next) if next.as_str() < key => _ = self.ahead.next(),
                Some(next) => return Ok(next == key),
                None => match self.rest.take(KEYS_AT_ONCE)? {
                    Some(keys) => {
                        self.ahead = keys.texts.iter().flatten().map(str::to_owned).collect::<Vec<_>>().into_iter()
                    }
                    None => return Ok(false),
                },
            }
        }
    }
}
