//! Benchmarks; `scripts/bench` builds and runs them. They read `/proc`, so they need Linux.

mod buffer;
mod commits;
mod contest;
mod latency;
mod many;
mod race;
mod scattered;
mod shapes;
mod tables;
mod tasks;
mod write;

use std::process::Command;

const USAGE: &str = "usage: scripts/bench race [DOCUMENTS [CHANGES]] | commits [COUNT] | scattered [ROWS] \
    | shapes [MEGABYTES [NAME...]] | latency [SECONDS] | many [COLLECTIONS [DOCUMENTS]] | tasks [DOCUMENTS] | write [SECONDS] | buffer [SECONDS [BACKLOG]]";

#[tokio::main]
async fn main() {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let number = |at: usize, usual| words.get(at).map_or(usual, |word: &String| word.parse().expect(USAGE));
    match words.first().map(String::as_str) {
        Some("race") => race::run(number(1, 1_000_000), number(2, 300_000)).await,
        Some("commits") => commits::run(number(1, 10_000)).await,
        Some("scattered") => scattered::run(number(1, 10_000_000)).await,
        Some("latency") => latency::run(number(1, 60)).await,
        Some("shapes") => shapes::run(number(1, 500), words.get(2..).unwrap_or_default()).await,
        Some("many") => many::run(number(1, 200), number(2, 9_000_000)).await,
        Some("tasks") => tasks::run(number(1, 4_000_000)).await,
        Some("write") => write::run(number(1, 2)).await,
        Some("buffer") => buffer::run(number(1, 2), number(2, 10_000_000)).await,
        _ => panic!("{USAGE}"),
    }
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
