//! Writes one task's files, and then its result. Of several runs, the first result counts.

use std::sync::Arc;

use docweir_paimon::Table;

use super::{Done, Plan};
use crate::columns::Converter;
use crate::transfer::{Moved, Sink, Transfer, WAVE_MAX, WaveEnd};
use crate::verify::endure;
use crate::{Error, Job, Result};

impl Job {
    /// Does one task of each planned table, unless it is done.
    pub async fn copy_task(&self, task: usize) -> Result<()> {
        for (table, plan) in self.pending_plans().await? {
            let name = table.name().clone();
            self.work(Arc::new(table), plan, task).await.map_err(|error| error.about(&name))?;
        }
        Ok(())
    }

    async fn work(&self, table: Arc<Table>, plan: Plan, task: usize) -> Result<()> {
        let no_such_task = || Error::Refused(format!("--task must lie between 0 and {}", plan.tasks.len() - 1));
        let (mut pass, source) = (plan.tasks.get(task).ok_or_else(no_such_task)?.clone(), &plan.start.source);
        if table.note::<Done>(&plan.id, &task.to_string()).await?.is_some() {
            tracing::info!("{}: task {task} is done already", table.name());
            return Ok(());
        }
        let (draft, converter) = (table.draft(), Arc::new(Converter::writing(table.clone())));
        let (mut written, mut attempts) = (Moved::default(), 0);
        self.progress.set(0, pass.documents_estimated);
        while !pass.ranges.is_empty() {
            // The plan's position may be hours old, and a server keeps a snapshot for minutes.
            let wave = async {
                let at = self.log_tip().await?.map(|tip| tip.time);
                let (collections, sink) = ([source.clone()].into(), Sink::Write(draft.clone()));
                let transfer = Transfer {
                    job: self.clone(),
                    collections,
                    at: at.max(plan.start.position),
                    converter: converter.clone(),
                    sink,
                };
                let mut rest = pass.clone();
                let (moved, failure) = transfer.wave(&mut rest, &WaveEnd::after(WAVE_MAX)).await?;
                written.add(Moved { read_later: moved.read_later.max(transfer.at), ..moved });
                pass = rest;
                failure.map_or(Ok(()), Err)
            };
            match wave.await {
                Err(error) => endure(error, &mut attempts).await?,
                Ok(()) if self.stop.is_cancelled() && !pass.ranges.is_empty() => {
                    return Err(Error::Refused(format!("stopped before the end; run task {task} again")));
                }
                Ok(()) => attempts = 0,
            }
        }
        let Moved { files, tally, read_later, documents } = written;
        let files = table.flatten(&draft, files).await?;
        let done = Done { files: table.hand_over(&draft, &files), tally, documents, read_until: read_later };
        if table.create_note(&plan.id, &task.to_string(), &done).await? {
            tracing::info!("{}: task {task} copied {documents} documents", table.name());
        } else {
            tracing::info!("{}: another run has finished task {task} first", table.name());
            table.discard(&files).await?;
        }
        Ok(())
    }
}
