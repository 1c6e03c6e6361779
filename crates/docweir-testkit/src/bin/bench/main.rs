//! Benchmarks; `scripts/bench` builds and runs them. They read `/proc`, so they need Linux.

mod bed;
mod buffer;
mod commands;
mod commits;
mod contest;
mod features;
mod java_action;
mod latency;
mod many;
mod olake;
mod race;
mod scattered;
mod shapes;
mod tables;
mod tasks;
mod write;

use std::process::Command;

const USAGE: &str = "usage: scripts/bench [race [DOCUMENTS [CHANGES]] | shapes [MEGABYTES [NAME...]] \
    | features [DOCUMENTS [NAME...]] | commands [MESSAGES] | write [SECONDS [NAME...]] | buffer [SECONDS [BACKLOG]] \
    | commits [COUNT] | scattered [ROWS] | latency [SECONDS] | many [COLLECTIONS [DOCUMENTS]] | tasks [DOCUMENTS]]";
#[tokio::main]
async fn main() {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let number = |at: usize, usual| words.get(at).map_or(usual, |word: &String| word.parse().expect(USAGE));
    let names = words.get(2..).unwrap_or_default();
    match words.first().expect(USAGE).as_str() {
        "race" => race::run(number(1, 1_000_000), number(2, 300_000)).await,
        "shapes" => shapes::run(number(1, 500), names).await,
        "features" => features::run(number(1, 1_000_000), names).await,
        "commands" => commands::run(&[10_000, 10, 1].map(|share| number(1, 10_000_000) / share)).await,
        "write" => write::run(number(1, 2), names).await,
        "buffer" => buffer::run(number(1, 2), number(2, 10_000_000)).await,
        "commits" => commits::run(number(1, 10_000)).await,
        "scattered" => scattered::run(number(1, 10_000_000)).await,
        "latency" => latency::run(number(1, 60)).await,
        "many" => many::run(number(1, 200), number(2, 9_000_000)).await,
        "tasks" => tasks::run(number(1, 4_000_000)).await,
        _ => panic!("{USAGE}"),
    }
}

/// With no part of a name given, all are.
fn is_chosen(name: &str, parts: &[String]) -> bool {
    parts.is_empty() || parts.iter().any(|part| name.to_lowercase().contains(&part.to_lowercase()))
}

/// The binary that was built beside this one.
fn docweir(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap().with_file_name("docweir"));
    command.args(arguments);
    command
}

/// The value that `percent` of `values` do not exceed.
fn percentile(values: &mut [f64], percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}
