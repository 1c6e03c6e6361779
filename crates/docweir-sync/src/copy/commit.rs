//! Publishes all tasks' files in one snapshot.

use docweir_paimon::{Table, Terms};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Done, Plan};
use crate::transfer::plan_pass;
use crate::{Error, Job, Result};

const NAMED_MAX: usize = 20;

impl Job {
    /// Commits each planned table, unless it is committed. Nothing is committed while any task is missing.
    pub async fn commit_copy(&self) -> Result<()> {
        let mut finished = Vec::new();
        for (table, plan) in self.pending_plans().await? {
            finished.push((results(&table, &plan).await.map_err(|error| error.about(table.name()))?, table, plan));
        }
        for (results, table, plan) in finished {
            self.publish(&table, plan, results).await.map_err(|error| error.about(table.name()))?;
        }
        Ok(())
    }

    async fn publish(&self, table: &Table, plan: Plan, results: Vec<Done>) -> Result<()> {
        // A task may have changed the schema after this process opened the table.
        table.reopen().await?;
        let (mut checkpoint, mut files, mut documents) = (plan.start, Vec::new(), 0);
        for done in results {
            files.extend(table.take_over(done.files).await?);
            checkpoint.tally.add(done.tally);
            (checkpoint.read_until, documents) =
                (checkpoint.read_until.max(done.read_until), documents + done.documents);
        }
        table.check_present(&files).await?;
        // A task widens a column without knowing the numbers that the others have written.
        if table.would_round(&files).await? {
            tracing::warn!(
                "{}: some integers do not fit the DOUBLE that their column became, so the sync will reconcile",
                table.name()
            );
            checkpoint.pass =
                Some(plan_pass(&self.survey(&checkpoint.source.name).await?, self.budget.lane_count, true));
        }
        let terms = Terms { claim: None, expected: None, checkpoint: &checkpoint.encode() };
        match table.append(&table.draft(), files, terms).await {
            Ok(()) => {
                tracing::info!("{}: committed {documents} documents; docweir sync goes on from here", table.name())
            }
            Err(error) => {
                table.reopen().await?;
                table.view().state().checkpoint().ok_or(error)?;
                tracing::info!("{}: it is committed already", table.name());
            }
        }
        Ok(())
    }
}

async fn results(table: &Table, plan: &Plan) -> Result<Vec<Done>> {
    let reads: Vec<_> = (0..plan.tasks.len())
        .map(|task| async move { table.note::<Done>(&plan.id, &task.to_string()).await })
        .collect();
    let results: Vec<_> = stream::iter(reads).buffered(16).try_collect().await?;
    let missing: Vec<_> =
        (0..results.len()).filter(|task| results[*task].is_none()).map(|task| task.to_string()).collect();
    results.into_iter().collect::<Option<_>>().ok_or_else(|| {
        let (named, more) = (
            missing[..missing.len().min(NAMED_MAX)].join(", "),
            if missing.len() > NAMED_MAX { " and more" } else { "" },
        );
        Error::Refused(format!("no result for task {named}{more}; run docweir copy work --task for each"))
    })
}
