//! `docweir check`

use std::fmt::Write as _;
use std::io::Write;

use bytesize::ByteSize;
use docweir_sync::Outlook;
use jiff::SignedDuration;
use serde_json::json;

use super::job::{JobArgs, LayoutArgs};
use crate::grid::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    layout: LayoutArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<u8> {
    let mut connected = args.job.connect().await?;
    args.layout.apply(&mut connected.settings)?;
    let (reading, roles) = (connected.source.reading(), connected.source.roles().await?);
    let outlook = connected.job()?.check().await?;
    let text = if args.json {
        let mut report = json!(outlook);
        (report["reading"], report["roles"]) = (reading.into(), roles.into());
        format!("{report:#}\n")
    } else {
        describe(&outlook, reading, roles)?
    };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(u8::from(!outlook.problems.is_empty()))
}

fn time(seconds: u64) -> String {
    format!("{:#}", SignedDuration::from_secs(seconds as i64))
}

fn describe(outlook: &Outlook, reading: &str, roles: Option<Vec<String>>) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    let requests = |(writes, reads)| format!("{writes} writes and {reads} reads");
    let window = match outlook.oplog_window_seconds {
        Some(seconds @ ..2_592_000) => format!("reaches back {}", time(seconds.into())),
        Some(_) => "has dropped nothing of the last 30 days".into(),
        None => "none that can be read".into(),
    };
    writeln!(text, "topology      {}", outlook.topology)?;
    writeln!(text, "privileges    {}", roles.map_or("no login".into(), |roles| roles.join(", ")))?;
    writeln!(text, "changes from  {reading}")?;
    writeln!(text, "oplog window  {window}; the copy should take about {}", time(outlook.copy_seconds))?;
    writeln!(text, "warehouse     {}", if outlook.warehouse_is_safe { "safe to write" } else { "not safe to write" })?;
    writeln!(
        text,
        "requests      from {} a day when idle, to {} when busy",
        requests(outlook.idle_requests),
        requests(outlook.busy_requests)
    )?;
    for table in &outlook.tables {
        let (documents, bytes) = (table.documents, ByteSize(table.bytes));
        writeln!(
            text,
            "\n{}",
            printable(&format!(
                "{} -> {}: {}; {documents} documents, {bytes}",
                table.collection, table.table, table.start
            ))
        )?;
        table.columns.iter().try_for_each(|(name, kind)| writeln!(text, "  {} {kind}", printable(name)))?;
    }
    writeln!(text)?;
    outlook.warnings.iter().try_for_each(|warning| writeln!(text, "warning: {}", printable(warning)))?;
    outlook.problems.iter().try_for_each(|problem| writeln!(text, "problem: {}", printable(problem)))?;
    if outlook.problems.is_empty() {
        writeln!(text, "Nothing stands in the way of a sync.")?;
    }
    Ok(text)
}
