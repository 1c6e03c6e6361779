//! The `docweir` command. It only wires: the work is in the libraries.

mod commands;
mod config;
mod console;
mod grid;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use docweir_sync::Action;

use commands::{action, buffer, check, compact, copy, doc, exchange, init, seq, serve, show, status, sync, verify};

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
    /// Say what a sync would do, and what would stop it; exit 1 on a problem
    Check(check::Args),
    /// Write a commented docweir.toml from a live cluster
    Init(init::Args),
    /// Run the file's sync, write path, status page and metrics
    Serve(serve::Args),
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
    /// Make the first copy on many machines, in three steps
    #[command(subcommand)]
    Copy(copy::Command),
    /// Take numbers from a sequence
    Seq(seq::Args),
    /// Read and save documents under optimistic locking
    Doc(doc::Args),
    /// Fill, drain and steer a write buffer
    Buffer(buffer::Args),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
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
        Command::Check(args) => check::run(args).await,
        Command::Init(args) => init::run(args).await,
        Command::Serve(args) => serve::run(args).await,
        Command::Copy(command) => copy::run(command).await,
        Command::Seq(args) => exchange::conclude(seq::run(args).await),
        Command::Doc(args) => exchange::conclude(doc::run(args).await),
        Command::Buffer(args) => exchange::conclude(buffer::run(args).await),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "docweir", &mut script);
            Ok(std::io::Write::write_all(&mut std::io::stdout(), &script).map(|()| 0)?)
        }
        Command::Verify(args) => verify::run(args).await,
        Command::Show(args) => show::run(args).await,
        Command::Status(args) => status::run(args).await,
        Command::Compact(args) => compact::run(args).await,
        Command::MongodbSyncTable(args) => action::run(args, Action::table_from_words).await,
        Command::MongodbSyncDatabase(args) => action::run(args, Action::database_from_words).await,
    }
    .map(ExitCode::from)
}
