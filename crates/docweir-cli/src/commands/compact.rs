//! `docweir compact`

use anyhow::Context;
use docweir_paimon::{Blocker, Table};

use super::{WarehouseArgs, open_table, own_tables};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    warehouse: WarehouseArgs,
    /// The tables [default: all]
    #[arg(value_name = "DB.TABLE")]
    tables: Vec<String>,
    /// Also erase every deleted and replaced row now, with all earlier snapshots
    #[arg(long)]
    purge: bool,
}

pub async fn run(args: Args) -> anyhow::Result<u8> {
    let (warehouse, names) = args.warehouse.open(args.tables).await?;
    let mut tables = if names.is_empty() { own_tables(&warehouse).await? } else { vec![] };
    for name in &names {
        tables.push(open_table(&warehouse, name).await?);
    }
    for table in tables.iter().filter(|table| table.view().state().id() == 0) {
        let remedy = "run docweir copy commit first";
        anyhow::ensure!(!docweir_sync::is_planned(table).await?, "a copy of {} is planned; {remedy}", table.name());
    }
    warehouse.store().probe().await?;
    let mut blocked = Vec::new();
    for table in &tables {
        let blockers = compact(table, args.purge).await.with_context(|| table.name().to_string())?;
        let view = table.view();
        tracing::info!("{}: {} rows in {} files", table.name(), view.state().rows(), view.state().files().len());
        blocked.extend(blockers.iter().map(|blocker| format!("{blocker} of {}", table.name())));
    }
    anyhow::ensure!(
        blocked.is_empty(),
        "deleted rows are still kept by the {}; remove that and purge again",
        blocked.join(", the ")
    );
    Ok(0)
}

async fn compact(table: &Table, purge: bool) -> docweir_paimon::Result<Vec<Blocker>> {
    if purge {
        return table.purge().await;
    }
    table.compact_fully().await?;
    table.tidy().await.map(|()| vec![])
}
