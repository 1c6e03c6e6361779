//! `docweir mongodb-sync-table` and `docweir mongodb-sync-database`

use clap::{CommandFactory, Parser};
use docweir_sync::Action;

use super::job::{FollowArgs, ReadArgs};
use crate::console;

#[derive(clap::Args)]
#[command(
    after_help = "docweir adds --commit-interval, --memory, --max-read-rate, --changes, --iceberg-catalog, --once, --standby and --accept-new-source, \
as in `docweir sync`."
)]
pub struct Args {
    /// The action's own flags: --warehouse, --database, --mongodb_conf KEY=VALUE and so on
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "FLAG")]
    words: Vec<String>,
}

/// The flags that docweir adds, which may stand anywhere among the action's.
#[derive(Parser)]
#[command(name = "docweir", no_binary_name = true)]
struct Added {
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    follow: FollowArgs,
}

pub async fn run(args: Args, parse: fn(&[String]) -> docweir_sync::Result<Action>) -> anyhow::Result<u8> {
    let (added, mut words) = (Added::command(), args.words.into_iter());
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    while let Some(word) = words.next() {
        let (flag, value) = word.split_once('=').map_or((word.as_str(), None), |(flag, value)| (flag, Some(value)));
        let flag = flag.replace('_', "-");
        match added.get_arguments().find(|known| known.get_long() == flag.strip_prefix("--")) {
            Some(known) => {
                let value =
                    value.map(str::to_owned).or_else(|| known.get_action().takes_values().then(|| words.next())?);
                ours.extend([flag].into_iter().chain(value));
            }
            None => theirs.push(word),
        }
    }
    let (Added { read, follow }, mut plan) = (Added::try_parse_from(ours)?, parse(&theirs)?.plan()?);
    read.apply(&mut plan.settings);
    follow.apply(&mut plan.settings)?;
    let job = plan.connect(read.reader().unwrap_or_default()).await?;
    console::attend(&job, job.sync()).await?;
    Ok(0)
}
