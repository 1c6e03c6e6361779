//! Stores a start position, and divides each collection among the tasks.

use std::sync::Arc;

use docweir_paimon::{Table, TableName};

use super::{PLAN, Plan};
use crate::checkpoint::Pass;
use crate::columns::{Converter, removals};
use crate::follow::opening;
use crate::raw::Value;
use crate::source::{Collection, Documents, IdRange, Survey};
use crate::transfer::{RANGE_BYTES_MIN, divide};
use crate::{Checkpoint, Error, Job, Result};

const TASKS_MAX: usize = 10_000;
/// So many sampled keys for each range keep ranges within about a fifth of their mean.
const SAMPLES_PER_RANGE: usize = 25;
/// The most ranges that one task reads side by side.
const TASK_RANGES_MAX: usize = 4;

impl Job {
    /// Plans the first copy of each chosen collection as exactly `tasks` tasks.
    pub async fn plan_copy(&self, tasks: usize) -> Result<()> {
        if !(1..=TASKS_MAX).contains(&tasks) {
            return Err(Error::Refused(format!("--tasks must lie between 1 and {TASKS_MAX}")));
        }
        self.warehouse.store().probe().await?;
        for (name, source) in self.copied_tables().await? {
            let planned = self.plan_table(&name, source, tasks).await.map_err(|error| error.about(&name))?;
            if planned != tasks {
                return Err(Error::Refused(format!(
                    "{name} is planned with --tasks {planned}; use that, or remove the table's folder"
                )));
            }
            tracing::info!("{name}: planned as tasks 0 to {}", tasks - 1);
        }
        Ok(())
    }

    /// Returns how many tasks the table's plan has, whoever made it.
    async fn plan_table(&self, name: &TableName, source: Collection, tasks: usize) -> Result<usize> {
        let table =
            Arc::new(Table::create(&self.warehouse, name, &opening::new_typed_schema(self, &source.name)?).await?);
        if let Some(plan) = table.note::<Plan>(PLAN, PLAN).await? {
            return Ok(plan.tasks.len());
        }
        if table.view().state().id() > 0 {
            return Err(Error::Refused("the table has been written already; let docweir sync go on with it".into()));
        }
        if table.view().needs_one_writer() {
            return Err(Error::Refused(
                "dynamic buckets allow only one writer; remove the table's folder, and give a fixed bucket".into(),
            ));
        }
        opening::adapt(self, &table, &source.name).await?;
        let reign = self.source.reign().await?;
        let position = self.log_tip().await?.map(|tip| tip.time);
        // After the time, so that a later replacement shows in the log.
        let sources = vec![self.source.collection(&source.name).await?];
        self.share_masks(name, &sources[0]).await?;
        let removals = removals(table.view().schema());
        let start = Checkpoint { position, reign, removals, ..Checkpoint::new(sources, self.recipe(&source.name)) };

        let survey = self.survey(&source.name).await?;
        let per_task = (survey.bytes / tasks as u64 / RANGE_BYTES_MIN).clamp(1, TASK_RANGES_MAX as u64) as usize;
        let ids = self.source.sample_ids(&source.name, (tasks * per_task * SAMPLES_PER_RANGE) as u64).await?;
        let converter = Converter::writing(table.clone());
        if !ids.is_empty() {
            converter
                .key_kind(|| self.settings.key_style().usual(ids.iter().filter_map(|id| Value::decode(id))))
                .await?;
        }
        converter.prepare(&survey.sample.iter().flat_map(Documents::iter).collect::<Vec<_>>()).await?;
        let plan = Plan {
            id: format!("copy-{}", uuid::Uuid::new_v4()),
            start,
            tasks: share(&survey, divide(&ids, tasks * per_task), tasks),
        };
        table.create_note(PLAN, PLAN, &plan).await?;
        Ok(table.note::<Plan>(PLAN, PLAN).await?.map_or(tasks, |plan| plan.tasks.len()))
    }
}

/// Gives each task neighbouring ranges. Some get none if there are too few.
fn share(survey: &Survey, mut ranges: Vec<IdRange>, tasks: usize) -> Vec<Pass> {
    let highest = ranges.pop();
    let mut shares: Vec<_> = (0..tasks)
        .map(|task| ranges[task * ranges.len() / tasks..(task + 1) * ranges.len() / tasks].to_vec())
        .collect();
    shares[tasks - 1].extend(highest);
    let pass =
        |ranges| Pass { documents_estimated: survey.documents / tasks as u64, ..Pass::new(survey, ranges, false) };
    shares.into_iter().map(pass).collect()
}
