//! A first copy in three steps that any scheduler can run. They share only the warehouse, and each can be repeated.

mod commit;
mod plan;
mod work;

use docweir_paimon::{Table, TableName};
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Pass, Tally};
use crate::source::{Collection, LogTime};
use crate::{Checkpoint, Error, Job, Result};

/// The kind of note that a table's plan is.
const PLAN: &str = "copy-plan";

#[derive(Serialize, Deserialize)]
struct Plan {
    /// Names the kind of note that its tasks' results are.
    id: String,
    /// What the table's first checkpoint will be, but for how late its rows were read.
    start: Checkpoint,
    tasks: Vec<Pass>,
}

/// What one task has written.
#[derive(Serialize, Deserialize)]
struct Done {
    files: serde_json::Value,
    tally: Tally,
    documents: u64,
    read_until: Option<LogTime>,
}

/// Whether a copy of the table is planned. Once it is committed, the table has a checkpoint.
pub async fn is_planned(table: &Table) -> Result<bool> {
    Ok(table.note::<serde::de::IgnoredAny>(PLAN, PLAN).await?.is_some())
}

impl Job {
    async fn copied_tables(&self) -> Result<Vec<(TableName, Collection)>> {
        let feeds = self.discover(&self.synced_tables().await?).await?;
        let single = |(name, mut sources): (TableName, Vec<Collection>)| match sources.len() {
            1 if self.settings.action.is_none() => Ok((name, sources.remove(0))),
            _ => Err(Error::Refused(format!(
                "{name}: a planned copy takes one collection for each table of docweir sync"
            ))),
        };
        feeds.into_iter().map(single).collect()
    }

    /// The planned tables that are not committed yet. A collection that came after the plan is left to the sync.
    async fn pending_plans(&self) -> Result<Vec<(Table, Plan)>> {
        let (mut pending, mut any_planned) = (Vec::new(), false);
        for (name, source) in self.copied_tables().await? {
            let Some(table) = Table::open(&self.warehouse, &name).await? else { continue };
            let Some(plan) = table.note::<Plan>(PLAN, PLAN).await? else { continue };
            any_planned = true;
            if table.view().state().checkpoint().is_some() {
                continue;
            }
            self.shape(&source.name).masks.must_cover(table.view().schema())?;
            if plan.start.recipe != self.recipe(&source.name) || plan.start.source != source {
                return Err(Error::Refused(format!(
                    "{name}: the plan was made with other table settings, or for a collection that has been replaced; \
                     use the same --config, or remove the table's folder and plan again"
                )));
            }
            pending.push((table, plan));
        }
        if any_planned {
            Ok(pending)
        } else {
            Err(Error::Refused("no copy is planned here; run docweir copy plan first".into()))
        }
    }
}
