//! `docweir status`

use std::io::Write;

use bytesize::ByteSize;
use docweir_sync::TableStatus;
use futures::{StreamExt, TryStreamExt, stream};

use super::{WarehouseArgs, own_tables};
use crate::grid;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    warehouse: WarehouseArgs,
    /// Print {"tables": [...]}
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<u8> {
    let (warehouse, more) = args.warehouse.open(vec![]).await?;
    anyhow::ensure!(more.is_empty(), "give either a warehouse or --config");
    let tables = own_tables(&warehouse).await?;
    let reads = stream::iter(&tables).map(|table| TableStatus::of(&warehouse, table)).buffered(16);
    let statuses: Vec<_> = reads.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
    if args.json {
        writeln!(std::io::stdout(), "{:#}", serde_json::json!({"tables": statuses}))?;
        return Ok(0);
    }
    let header = ["table", "state", "position", "lag", "rows", "files", "size", "misfits", "oldest unerased delete"];
    grid::print(header.map(str::to_owned).into(), statuses.iter().map(line).collect())?;
    for status in &statuses {
        for entry in &status.catalogs {
            let state = entry.problem.as_deref().unwrap_or(if entry.current { "current" } else { "behind" });
            writeln!(std::io::stdout(), "{}: named {} in {}: {state}", status.table, entry.name, entry.catalog)?;
        }
        for blocker in &status.erasure_blocked_by {
            writeln!(std::io::stdout(), "{}: {blocker} keeps deleted rows from being erased; remove it", status.table)?;
        }
    }
    Ok(0)
}

fn line(status: &TableStatus) -> Vec<String> {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    let state = match &status.copy {
        Some(copy) => format!("{} {}%", status.state, (copy.done * 100 / copy.total.max(1)).min(99)),
        None if status.exact => status.state.to_owned(),
        None => format!("{}, inexact", status.state),
    };
    vec![
        status.table.clone(),
        state,
        or_dash(status.position.map(|position| position.to_string())),
        or_dash(status.lag_seconds.map(|seconds| format!("{:#}", jiff::SignedDuration::from_secs(seconds)))),
        status.rows.to_string(),
        status.files.to_string(),
        ByteSize(status.bytes).to_string(),
        status.misfits.values().sum::<u64>().to_string(),
        or_dash(status.oldest_unerased_delete.map(|time| format!("{time:.0}"))),
    ]
}
