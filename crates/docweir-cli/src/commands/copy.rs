//! `docweir copy`

use super::job::{JobArgs, LayoutArgs};
use crate::console;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a start position, and divide the collections into tasks
    Plan {
        #[command(flatten)]
        job: JobArgs,
        #[command(flatten)]
        layout: LayoutArgs,
        /// How many tasks; they are numbered from 0
        #[arg(long, value_name = "N")]
        tasks: usize,
    },
    /// Write one task's files; safe to repeat
    Work {
        #[command(flatten)]
        job: JobArgs,
        /// The task's number
        #[arg(long, value_name = "I")]
        task: usize,
    },
    /// Publish every task's files; `docweir sync` goes on from there
    Commit {
        #[command(flatten)]
        job: JobArgs,
    },
}

pub async fn run(command: Command) -> anyhow::Result<u8> {
    match command {
        Command::Plan { job, layout, tasks } => {
            let mut connected = job.connect().await?;
            layout.apply(&mut connected.settings)?;
            connected.job()?.plan_copy(tasks).await?;
        }
        Command::Work { job, task } => {
            let job = job.connect().await?.job()?;
            console::attend(&job, job.copy_task(task)).await?;
        }
        Command::Commit { job } => job.connect().await?.job()?.commit_copy().await?,
    }
    Ok(0)
}
