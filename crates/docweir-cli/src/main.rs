//! The `docweir` command. It only wires: the work is in the libraries.

mod commands;
mod config;
mod console;
mod grid;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use docweir_sync::Action;

use commands::{action, compact, show, status, sync, verify};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Keeps Apache Paimon tables equal to MongoDB collections, readable as Iceberg too.
#[derive(Parser)]
#[command(name = "docweir", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Copy collections into tables and keep them equal
    Sync(sync::Args),
    /// Compare tables with their collections; exit 0 if equal, 1 if different, 2 if it could not tell
    Verify(verify::Args),
    /// Print rows of a table
    Show(show::Args),
    /// Print each table's position, lag and size
    Status(status::Args),
    /// Merge tables into one sorted run each
    Compact(compact::Args),
    /// Paimon's Flink action of this name, without Flink
    #[command(alias = "mongodb_sync_table")]
    MongodbSyncTable(action::Args),
    /// Paimon's Flink action of this name, without Flink
    #[command(alias = "mongodb_sync_database")]
    MongodbSyncDatabase(action::Args),
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return console::usage(&error),
    };
    console::start_logging();
    let failure = if matches!(cli.command, Command::Verify(_)) { verify::COULD_NOT_TELL } else { 1 };
    // Lanes compute on these threads, so there are enough for the network to be served meanwhile.
    let threads = std::thread::available_parallelism().map_or(1, usize::from) * 2 + 2;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli.command));
        // The driver's tasks panic when a runtime shuts down under them.
        std::mem::forget(runtime);
        outcome
    });
    outcome.unwrap_or_else(|error| console::report(&error, failure))
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Sync(args) => sync::run(args).await,
        Command::Verify(args) => verify::run(args).await,
        Command::Show(args) => show::run(args).await,
        Command::Status(args) => status::run(args).await,
        Command::Compact(args) => compact::run(args).await,
        Command::MongodbSyncTable(args) => action::run(args, Action::table_from_words).await,
        Command::MongodbSyncDatabase(args) => action::run(args, Action::database_from_words).await,
    }
    .map(ExitCode::from)
}
