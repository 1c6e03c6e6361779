//! `docweir sync`

use anyhow::Context;

use super::JobArgs;
use crate::console;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    /// Return once everything written before the start is readable
    #[arg(long)]
    once: bool,
    /// How often to commit changes [default: 10s]
    #[arg(long, value_name = "TIME")]
    commit_interval: Option<String>,
    /// Store a Paimon option in each table
    #[arg(long, value_name = "KEY=VALUE")]
    table_conf: Vec<String>,
    /// Wait until the tables' owner has died
    #[arg(long)]
    standby: bool,
    /// Tag the tables and make them equal to this cluster, though they were copied from another
    #[arg(long)]
    accept_new_source: bool,
}

pub async fn run(args: Args) -> anyhow::Result<u8> {
    let job = args.job.job(|settings, file| {
        (settings.once, settings.standby, settings.accept_new_source) =
            (args.once, args.standby, args.accept_new_source);
        if let Some(text) = args.commit_interval.or(file.commit_interval) {
            let interval =
                text.to_lowercase().parse::<jiff::SignedDuration>().ok().and_then(|time| time.try_into().ok());
            settings.commit_interval =
                interval.with_context(|| format!("{text:?} is no time; write it like 10s or 5m"))?;
        }
        for option in file.table_conf.iter().chain(&args.table_conf) {
            let (key, value) =
                option.split_once('=').with_context(|| format!("write the option {option:?} as KEY=VALUE"))?;
            settings.table_options.insert(key.trim().to_owned(), value.trim().to_owned());
        }
        Ok(())
    });
    let job = job.await?;
    console::attend(&job, job.sync()).await?;
    Ok(0)
}
