//! `docweir sync`

use super::job::{FollowArgs, JobArgs, LayoutArgs, apply_hive};
use crate::console;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    follow: FollowArgs,
    #[command(flatten)]
    layout: LayoutArgs,
    /// Name the tables in a Hive metastore; commas divide several servers
    #[arg(long, value_name = "thrift://HOST:PORT")]
    hive: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<u8> {
    let mut connected = args.job.connect().await?;
    args.follow.apply(&mut connected.settings)?;
    args.layout.apply(&mut connected.settings)?;
    apply_hive(args.hive, &mut connected.settings)?;
    let job = connected.job()?;
    console::attend(&job, job.sync()).await?;
    Ok(0)
}
