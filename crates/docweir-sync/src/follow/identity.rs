//! Tells a collection that was replaced from one on another cluster.

use crate::key::KeySet;
use crate::source::{Changes, Collection, History, LogTime, Source, Topology, read_to_end};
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
    MayHaveForked,
    /// The log shows a drop or a rename at this time.
    Replaced(LogTime),
    NewSource,
    OtherEngine,
    /// Another program wrote it, and it has no position.
    TakenOver,
    NewColumns,
    Requested,
    /// It is not read at all, and takes the changes after this time.
    SkippedTo(LogTime),
}

impl Cause {
    /// Names the tag that keeps the table's state, where the source may have lost it for good.
    pub fn tag(self) -> Option<&'static str> {
        match self {
            Self::Forked | Self::MayHaveForked => Some("forked"),
            Self::Replaced(_) => Some("replaced"),
            Self::NewSource => Some("new-source"),
            Self::TakenOver => Some("taken-over"),
            Self::Requested
            | Self::NewColumns
            | Self::SkippedTo(_)
            | Self::Unread
            | Self::NoLog
            | Self::HistoryLost
            | Self::OtherEngine => None,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Unread => "the collection is new",
            Self::NoLog => "there is no change log to follow",
            Self::HistoryLost => "the oplog no longer reaches back to the table's position",
            Self::Forked => "the cluster's history has forked, as after a restore",
            Self::Replaced(_) => "the collection was dropped, renamed or replaced",
            Self::MayHaveForked => "the primary has changed, and the log cannot rule out a restore",
            Self::NewSource => "--accept-new-source was given",
            Self::TakenOver => "the table has no position of docweir's",
            Self::Requested => "somebody asked for it",
            Self::NewColumns => "the settings of its columns have changed",
            Self::SkippedTo(_) => "scan.startup.mode says so",
            Self::OtherEngine => "another engine has changed the table",
        }
    }
}

/// What a table's source name stands for now.
pub enum Identity {
    Same,
    Changed(Cause),
    /// Another collection, or none, and the log does not say why.
    Stranger,
}

impl Identity {
    /// Why the table has to be read again, if it has. A stranger is refused.
    pub fn cause(self) -> Result<Option<Cause>> {
        match self {
            Self::Same => Ok(None),
            Self::Changed(cause) => Ok(Some(cause)),
            Self::Stranger => Err(Error::Refused(
                "the table was copied from another collection of this name, and this cluster's log shows no drop or \
                 rename of it; check the connection string, or pass --accept-new-source to tag the table and make it \
                 equal to what is here"
                    .into(),
            )),
        }
    }
}

pub async fn assess(source: &dyn Source, checkpoint: &Checkpoint) -> Result<Identity> {
    let mut identity = Identity::Same;
    for known in checkpoint.sources() {
        if source.collection(&known.name).await? == *known {
            continue;
        }
        identity = match replaced_at(source, checkpoint, known).await {
            _ if known.uuid.is_none() => Identity::Changed(Cause::Unread),
            Ok(Some(time)) if source.history(checkpoint).await? != History::Forked => {
                Identity::Changed(Cause::Replaced(time))
            }
            Err(error) if !error.breaks_history() => return Err(error),
            _ => return Ok(Identity::Stranger),
        };
    }
    Ok(identity)
}

async fn replaced_at(source: &dyn Source, checkpoint: &Checkpoint, known: &Collection) -> Result<Option<LogTime>> {
    let position = checkpoint.position.filter(|_| source.topology() != Topology::Standalone);
    let (Some((after, uuid)), mut replaced) = (position.zip(known.uuid), None) else { return Ok(None) };
    let fresh = || (Changes::seeking_end_of(uuid), KeySet::new(None, 0));
    read_to_end(source, std::slice::from_ref(&known.name), after, fresh, |dirty| {
        replaced = dirty.replaced;
        Ok(replaced.is_none())
    })
    .await?;
    Ok(replaced)
}

/// Why the table has to be read again, if the cluster has lost changes that it holds, or may have.
pub async fn check_history(
    source: &dyn Source,
    checkpoint: &Checkpoint,
    reign: &Option<String>,
) -> Result<Option<Cause>> {
    let history = source.history(checkpoint).await?;
    // The log vouches for nothing past the position, so rows that were read ahead rest on the reign alone.
    let rests_on_reign = history == History::Silent || checkpoint.read_until.is_some();
    let cause = match history {
        History::Forked => Cause::Forked,
        _ if rests_on_reign && *reign != checkpoint.reign => Cause::MayHaveForked,
        _ => return Ok(None),
    };

    Ok(assess(source, checkpoint).await?.cause()?.or(Some(cause)))
}
