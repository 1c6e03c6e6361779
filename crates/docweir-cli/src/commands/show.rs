//! `docweir show`

use anyhow::{Context, bail};
use docweir_paimon::{Rows, View};
use docweir_sync::columns::cell_text;
use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};

use super::{WarehouseArgs, open_table};
use crate::grid;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    warehouse: WarehouseArgs,
    /// The table
    #[arg(value_name = "DB.TABLE")]
    table: Option<String>,
    /// Print at most this many rows
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// Print only the row with this _id, as the table spells it
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    id: Option<String>,
    /// Print only these columns
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// Print the table as it was then: 2027-01-02T15:04:05Z, or '10m ago'
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<u8> {
    let (warehouse, names) = args.warehouse.open(args.table.into_iter().collect()).await?;
    let [name] = &names[..] else { bail!("name one table, such as shop.orders") };
    let table = open_table(&warehouse, name).await?;
    let view = match &args.at {
        None => table.view(),
        Some(text) => table.view_at(parse_time(text)?.as_millisecond()).await?.with_context(|| {
            format!("{name} keeps no snapshot from {text} or before; the option snapshot.time-retained keeps more")
        })?,
    };
    let columns = chosen_columns(&view, &args.columns)?;
    let mut lines = Vec::new();
    let add = |lines: &mut Vec<Vec<String>>, rows: &Rows, count: usize| {
        let cell = |row, column: &usize| cell_text(rows, *column, row).unwrap_or_else(|| "NULL".to_owned());
        let line = |row| columns.iter().map(|column| cell(row, column)).collect();
        lines.extend((0..rows.columns[0].len().min(count)).map(line));
    };
    if let Some(key) = &args.id {
        view.find(&vec![key.as_str()].into(), &Default::default(), |found| add(&mut lines, &found.rows, usize::MAX))
            .await?;
        if lines.is_empty() {
            bail!("{name} has no row with the _id {key}");
        }
    } else {
        let mut batches = std::pin::pin!(view.scan());
        while let wanted @ 1.. = args.limit - lines.len()
            && let Some(rows) = batches.try_next().await?
        {
            add(&mut lines, &rows, wanted);
        }
    }
    let (shown, all) = (lines.len() as u64, view.state().rows());
    grid::print(columns.iter().map(|column| view.schema().columns[*column].name.clone()).collect(), lines)?;
    if args.id.is_none() && shown < all && shown == args.limit as u64 {
        eprintln!("{shown} of {}{all} rows; --limit shows more", if view.counts_exactly() { "" } else { "at most " });
    }
    Ok(0)
}

fn chosen_columns(view: &View, wanted: &[String]) -> anyhow::Result<Vec<usize>> {
    let names: Vec<_> = view.schema().columns.iter().map(|column| column.name.as_str()).collect();
    let index = |wanted: &String| {
        let found = names.iter().position(|name| name.trim().to_lowercase() == wanted.trim().to_lowercase());
        let found = names.iter().position(|name| name == wanted).or(found);
        found.with_context(|| format!("there is no column {wanted:?}; the table has {names:?}"))
    };
    if wanted.is_empty() { Ok(view.schema().query_order().collect()) } else { wanted.iter().map(index).collect() }
}

fn parse_time(text: &str) -> anyhow::Result<Timestamp> {
    let relative = || Timestamp::now().checked_sub(text.parse::<SignedDuration>().ok()?.abs()).ok();
    let forms = "write it with its zone, like 2027-01-02T15:04:05Z or 2027-01-02T16:04+01:00, or like '10m ago'";
    text.parse().ok().or_else(relative).with_context(|| format!("cannot place {text:?} in time; {forms}"))
}
