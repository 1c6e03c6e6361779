//! What a stretch of the log says: which keys changed, and which collections were replaced.

use uuid::Uuid;

use super::{LogRequest, LogTime, Source};
use crate::key::KeySet;
use crate::raw::Value;
use crate::{Namespace, Result};

/// One table's part of a batch.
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
    tables: Vec<Dirty>,
    /// The index of its table, and whether it is that table's first source.
    by_name: foldhash::HashMap<Vec<u8>, (usize, bool)>,
    limit_bytes: usize,
    bytes: usize,
    /// Set where only this collection's end matters, and no key.
    sought: Option<Uuid>,
    spilled: bool,
}

/// Reads the log for one table, from `after` to the latest write, and shows `visit` each batch until it says no more.
pub(crate) async fn read_to_end(
    source: &dyn Source,
    names: &[Namespace],
    mut after: LogTime,
    fresh: impl Fn() -> (Changes, KeySet),
    mut visit: impl FnMut(Dirty) -> Result<bool>,
) -> Result<()> {
    let until = source.latest(names).await?;
    while after < until {
        let (mut changes, keys) = fresh();
        changes.watch(names, after, keys);
        after = source.read_log(LogRequest { names, positions: &[after], until }, &mut changes).await?;
        if !visit(changes.take(&names[0]))? {
            break;
        }
    }
    Ok(())
}

impl Changes {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self { tables: vec![], by_name: Default::default(), limit_bytes, bytes: 0, sought: None, spilled: false }
    }

    /// For a reader that only asks whether the collection with this UUID was dropped or renamed.
    pub(crate) fn seeking_end_of(uuid: Uuid) -> Self {
        Self { sought: Some(uuid), ..Self::new(usize::MAX) }
    }

    pub(crate) fn sought(&self) -> Option<Uuid> {
        self.sought
    }

    /// Collects the keys of one table's sources in `keys`.
    pub(crate) fn watch(&mut self, names: &[Namespace], after: LogTime, keys: KeySet) {
        let places =
            names.iter().enumerate().map(|(at, name)| (name.to_string().into_bytes(), (self.tables.len(), at == 0)));
        self.by_name.extend(places);
        self.tables.push(Dirty { after, keys, last_change: None, replaced: None });
    }

    /// The part of the table that `name` feeds.
    pub(crate) fn take(&mut self, name: &Namespace) -> Dirty {
        let dirty = &mut self.tables[self.by_name[name.to_string().as_bytes()].0];
        Dirty { keys: std::mem::replace(&mut dirty.keys, KeySet::new(None, 0)), ..*dirty }
    }

    /// Whether the batch should end with the current timestamp.
    pub fn is_full(&self) -> bool {
        self.spilled || self.bytes >= self.limit_bytes / 4 * 3
    }

    /// Notes that a document of `database.collection` was inserted, updated or deleted.
    pub fn changed(&mut self, time: LogTime, name: &[u8], id: Value<'_>) -> Result<()> {
        let watched = self.by_name.get(name).map(|(table, is_first)| (&mut self.tables[*table], *is_first));
        let Some((dirty, is_first)) = watched.filter(|(dirty, _)| time > dirty.after) else { return Ok(()) };
        if is_first {
            dirty.last_change = Some(time);
        }
        if self.sought.is_none() {
            let before = dirty.keys.bytes();
            dirty.keys.add(id)?;
            self.bytes += dirty.keys.bytes() - before;
        }
        // A batch cannot end inside a transaction, however large it is.
        if self.bytes > self.limit_bytes {
            self.tables.iter_mut().filter(|dirty| dirty.keys.bytes() > 0).try_for_each(|dirty| dirty.keys.spill())?;
            (self.bytes, self.spilled) = (0, true);
        }
        Ok(())
    }

    /// Notes that `database.collection` was dropped, renamed or renamed over.
    pub fn replaced(&mut self, time: LogTime, name: &[u8]) {
        if let Some(dirty) =
            self.by_name.get(name).map(|(table, _)| &mut self.tables[*table]).filter(|dirty| time > dirty.after)
        {
            dirty.replaced = Some(time);
        }
    }
}
