//! `docweir verify`

use std::io::Write;

use docweir_sync::Report;

use super::job::JobArgs;
use crate::console;

const EQUAL: u8 = 0;
const DIFFERENT: u8 = 1;
pub const COULD_NOT_TELL: u8 = 2;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    /// Write the rows that differ; safe beside a running sync
    #[arg(long)]
    repair: bool,
}

pub async fn run(args: Args) -> anyhow::Result<u8> {
    let job = args.job.connect().await?.job()?;
    let verdicts = console::attend(&job, job.verify(args.repair)).await?;
    let (mut out, mut differs, mut unsure) = (std::io::stdout().lock(), false, false);
    for (name, verdict) in verdicts {
        match verdict {
            Ok(report) => {
                writeln!(out, "{name}: {}", summary(&report))?;
                report.named.iter().try_for_each(|difference| writeln!(out, "  {difference}"))?;
                differs |= report.differences > 0 && report.repaired.is_none();
            }
            Err(error) => {
                writeln!(out, "{name}: could not tell: {error}")?;
                unsure = true;
            }
        }
    }
    Ok(if differs {
        DIFFERENT
    } else if unsure {
        COULD_NOT_TELL
    } else {
        EQUAL
    })
}

fn summary(report: &Report) -> String {
    let counted = |count: u64, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let mut parts = vec![match report.differences {
        0 => format!("equal, {}", counted(report.documents, "document")),
        count => format!("{} in {}", counted(count, "difference"), counted(report.documents, "document")),
    }];
    if report.excused > 0 {
        parts.push(format!("{} changed since the table's position", counted(report.excused, "key")));
    }
    if let Some(rows) = report.repaired.filter(|_| report.differences > 0) {
        parts.push(format!("repaired by writing {}", counted(rows, "row")));
    }
    parts.join("; ")
}
