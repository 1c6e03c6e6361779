//! Tells a collection that was replaced from one on another cluster.

use crate::source::{Changes, LogRequest, LogTime, Source, Topology};
use crate::{Checkpoint, Error, Result};

/// Why a table is read again from its source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// It is new, or its collection has appeared.
    Unread,
    /// The server keeps no log, or kept none when the table was written.
    NoLog,
    HistoryLost,
    Forked,
    /// The log shows a drop or a rename at this time.
    Replaced(LogTime),
    NewSource,
    OtherEngine,
}

impl Cause {
    /// Names the tag that keeps the table's state, where the source may have lost it for good.
    pub fn tag(self) -> Option<&'static str> {
        match self {
            Self::Forked => Some("forked"),
            Self::Replaced(_) => Some("replaced"),
            Self::NewSource => Some("new-source"),
            Self::Unread | Self::NoLog | Self::HistoryLost | Self::OtherEngine => None,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Unread => "the collection is new",
            Self::NoLog => "there is no change log to follow",
            Self::HistoryLost => "the oplog no longer reaches back to the table's position",
            Self::Forked => "the cluster's history has forked, as after a restore",
            Self::Replaced(_) => "the collection was dropped, renamed or replaced",
            Self::NewSource => "--accept-new-source was given",
            Self::OtherEngine => "another engine has changed the table",
        }
    }
}

/// Nothing if the name still stands for the table's collection. Fails if the log cannot explain the difference.
pub async fn assess(source: &dyn Source, checkpoint: &Checkpoint) -> Result<Option<Cause>> {
    let current = source.collection(&checkpoint.source.name).await?;
    if current == checkpoint.source {
        return Ok(None);
    }
    if checkpoint.source.uuid.is_none() {
        return Ok(Some(Cause::Unread));
    }
    match replaced_at(source, checkpoint).await {
        Ok(Some(time)) => Ok(Some(Cause::Replaced(time))),
        Err(error) if !error.breaks_history() => Err(error),
        _ => Err(Error::Refused(
            "the table was copied from another collection of this name, and this cluster's log shows no drop or \
             rename of it; check the connection string, or pass --accept-new-source to tag the table and make it \
             equal to what is here"
                .into(),
        )),
    }
}

async fn replaced_at(source: &dyn Source, checkpoint: &Checkpoint) -> Result<Option<LogTime>> {
    let position = checkpoint.position.filter(|_| source.topology() != Topology::Standalone);
    let Some(mut after) = position else { return Ok(None) };
    let names = std::slice::from_ref(&checkpoint.source.name);
    let until = source.latest(names).await?;
    while after < until {
        let mut changes = Changes::without_keys();
        changes.watch(&names[0], after, None);
        after = source.read_log(LogRequest { names, positions: &[after], until }, &mut changes).await?;
        if let Some(time) = changes.take(&names[0]).replaced {
            return Ok(Some(time));
        }
    }
    Ok(None)
}

/// Whether the cluster has lost changes that the table holds.
pub async fn has_forked(source: &dyn Source, checkpoint: &Checkpoint) -> Result<bool> {
    let name = &checkpoint.source.name;
    if source.topology() == Topology::ReplicaSet
        && checkpoint.position > Some(source.latest(std::slice::from_ref(name)).await?)
    {
        return Ok(true);
    }
    match checkpoint.last_change {
        Some(time) if source.topology() != Topology::Standalone => source.log_lacks(name, time).await,
        _ => Ok(false),
    }
}
