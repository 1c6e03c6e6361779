//! Runs a command with a throw-away replica set in `DOCWEIR_EXAMPLE_URI`, which the documentation's examples use.

use std::process::{Command, ExitCode};

use docweir_testkit::mongo::Cluster;

#[tokio::main]
async fn main() -> ExitCode {
    let (words, cluster): (Vec<_>, _) = (std::env::args().skip(1).collect(), Cluster::replica_set(1, &[]).await);
    let status =
        Command::new(&words[0]).args(&words[1..]).env("DOCWEIR_EXAMPLE_URI", cluster.uri_as("", "examples")).status();
    if status.unwrap().success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
