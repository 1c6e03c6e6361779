//! `docweir sync`

use anyhow::Context;
use docweir_sync::Settings;
use docweir_sync::catalog::PaimonEntries;

use super::JobArgs;
use crate::{config, console};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    follow: FollowArgs,
    /// Store a Paimon option in each table
    #[arg(long, value_name = "KEY=VALUE")]
    table_conf: Vec<String>,
    /// Partition new tables by these top-level fields
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    partition_keys: Vec<String>,
    /// Name the tables in a Hive metastore; commas divide several servers
    #[arg(long, value_name = "thrift://HOST:PORT")]
    hive: Option<String>,
}

/// How to follow, whichever way the collections are named.
#[derive(clap::Args)]
pub struct FollowArgs {
    /// Return once everything written before the start is readable
    #[arg(long)]
    once: bool,
    /// How often to commit changes [default: 10s]
    #[arg(long, value_name = "TIME")]
    commit_interval: Option<String>,
    /// Wait until the tables' owner has died
    #[arg(long)]
    standby: bool,
    /// Tag the tables and make them equal to this cluster, though they were copied from another
    #[arg(long)]
    accept_new_source: bool,
    /// Name the tables as Iceberg tables in AWS Glue or a Hive metastore
    #[arg(long, value_name = "glue|thrift://HOST:PORT")]
    iceberg_catalog: Option<String>,
}

impl FollowArgs {
    pub fn apply(self, settings: &mut Settings, file: config::Sync) -> anyhow::Result<()> {
        settings.catalogs.iceberg =
            self.iceberg_catalog.or(file.iceberg_catalog).map(|text| text.parse()).transpose()?;
        settings.once |= self.once;
        (settings.standby, settings.accept_new_source) = (self.standby, self.accept_new_source);
        if let Some(text) = self.commit_interval.or(file.commit_interval) {
            let interval =
                text.to_lowercase().parse::<jiff::SignedDuration>().ok().and_then(|time| time.try_into().ok());
            settings.commit_interval =
                interval.with_context(|| format!("{text:?} is no time; write it like 10s or 5m"))?;
        }
        Ok(())
    }
}

pub async fn run(args: Args) -> anyhow::Result<u8> {
    let job = args.job.job(|settings, file| {
        for option in file.table_conf.iter().chain(&args.table_conf) {
            let (key, value) =
                option.split_once('=').with_context(|| format!("write the option {option:?} as KEY=VALUE"))?;
            settings.table_options.insert(key.trim().to_owned(), value.trim().to_owned());
        }
        let keys = if args.partition_keys.is_empty() { &file.partition_keys } else { &args.partition_keys };
        settings.partition_keys = keys.iter().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()).collect();
        settings.catalogs.paimon =
            args.hive.as_ref().or(file.hive.as_ref()).map(|text| text.parse()).transpose()?.map(PaimonEntries::new);
        args.follow.apply(settings, file)
    });
    let job = job.await?;
    console::attend(&job, job.sync()).await?;
    Ok(0)
}
