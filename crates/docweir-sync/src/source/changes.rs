//! What a stretch of the log says: which keys changed, and which collections were replaced.

use uuid::Uuid;

use super::LogTime;
use crate::key::{KeyKind, KeySet};
use crate::raw::Value;
use crate::{Namespace, Result};

/// One collection's part of a batch.
pub(crate) struct Dirty {
    /// Changes up to here are in the table already.
    after: LogTime,
    pub keys: KeySet,
    pub last_change: Option<LogTime>,
    /// The last time that the name was dropped, renamed or renamed over.
    pub replaced: Option<LogTime>,
}

/// Collects a batch of changes, within a memory limit.
pub struct Changes {
    by_name: foldhash::HashMap<Vec<u8>, Dirty>,
    limit_bytes: usize,
    bytes: usize,
    /// Set where only this collection's end matters, and no key.
    sought: Option<Uuid>,
    spilled: bool,
}

impl Changes {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self { by_name: Default::default(), limit_bytes, bytes: 0, sought: None, spilled: false }
    }

    /// For a reader that only asks whether the collection with this UUID was dropped or renamed.
    pub(crate) fn seeking_end_of(uuid: Uuid) -> Self {
        Self { sought: Some(uuid), ..Self::new(usize::MAX) }
    }

    pub(crate) fn sought(&self) -> Option<Uuid> {
        self.sought
    }

    pub(crate) fn watch(&mut self, name: &Namespace, after: LogTime, kind: Option<KeyKind>) {
        let dirty = Dirty { after, keys: KeySet::new(kind, usize::MAX), last_change: None, replaced: None };
        self.by_name.insert(name.to_string().into_bytes(), dirty);
    }

    pub(crate) fn take(&mut self, name: &Namespace) -> Dirty {
        self.by_name.remove(name.to_string().as_bytes()).expect("the collection is watched")
    }

    /// Whether the batch should end with the current timestamp.
    pub fn is_full(&self) -> bool {
        self.spilled || self.bytes >= self.limit_bytes / 4 * 3
    }

    /// Notes that a document of `database.collection` was inserted, updated or deleted.
    pub fn changed(&mut self, time: LogTime, name: &[u8], id: Value<'_>) -> Result<()> {
        let Some(dirty) = self.by_name.get_mut(name).filter(|dirty| time > dirty.after) else { return Ok(()) };
        dirty.last_change = Some(time);
        if self.sought.is_none() {
            let before = dirty.keys.bytes();
            dirty.keys.add(id)?;
            self.bytes += dirty.keys.bytes() - before;
        }
        // A batch cannot end inside a transaction, however large it is.
        if self.bytes > self.limit_bytes {
            self.by_name
                .values_mut()
                .filter(|dirty| dirty.keys.bytes() > 0)
                .try_for_each(|dirty| dirty.keys.spill())?;
            (self.bytes, self.spilled) = (0, true);
        }
        Ok(())
    }

    /// Notes that `database.collection` was dropped, renamed or renamed over.
    pub fn replaced(&mut self, time: LogTime, name: &[u8]) {
        if let Some(dirty) = self.by_name.get_mut(name).filter(|dirty| time > dirty.after) {
            dirty.replaced = Some(time);
        }
    }
}
