//! `docweir buffer`

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use docweir::CancellationToken;
use docweir::buffer::Buffer;
use docweir_server::{Service, body};
use serde_json::{Value, json};

use super::ConfigArg;
use super::exchange::{Input, Once, print};
use crate::console;

/// A longer input goes in several requests. As BSON this stays below the limit of one.
const REQUEST_BYTES: usize = 2 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Push {
    /// The buffer, as the file names it
    name: String,
    #[command(flatten)]
    input: Input,
    /// The input holds {"op", "id", "doc", "update", "upsert"}s instead of documents to insert
    #[arg(long)]
    ops: bool,
    /// Messages with the same key keep their order
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    once: Once,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Enqueue a document, an array or NDJSON
    Push(Push),
    /// Pass messages on to the target, until stopped
    Drain {
        name: String,
        /// Return once what was enqueued before the start is drained
        #[arg(long)]
        once: bool,
    },
    /// Print the backlog, the lag and each partition's offsets
    Status { name: String },
    /// Stop draining, in every process
    Pause { name: String },
    /// Let draining go on
    Resume {
        name: String,
        /// Let a halted partition go on from the oldest message that it has not had
        #[arg(long)]
        accept_gap: bool,
    },
    /// Enqueue retained messages again
    Replay {
        name: String,
        #[arg(long, default_value_t = 0)]
        partition: u32,
        /// The first offset
        #[arg(long)]
        from: i64,
        /// The offset after the last
        #[arg(long)]
        to: i64,
        /// Another buffer to enqueue them in
        #[arg(long, value_name = "BUFFER")]
        into: Option<String>,
    },
    /// Enqueue the `p: false` rows of a collection in the buffer's database, and mark them `p: true`
    Import { name: String, collection: String },
    /// The messages that the target refused
    #[command(subcommand)]
    Dead(Dead),
}

#[derive(clap::Args)]
struct Letters {
    name: String,
    /// As the list prints them
    #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "all")]
    ids: Option<Vec<String>>,
    /// Every letter
    #[arg(long)]
    all: bool,
}

#[derive(clap::Subcommand)]
enum Dead {
    /// Print them
    List {
        name: String,
        /// The `next` of the page before
        #[arg(long, value_name = "ID")]
        after: Option<String>,
        #[arg(long, default_value_t = 100)]
        limit: u32,
    },
    /// Enqueue them again
    Retry(Letters),
    /// Delete them for good
    Drop(Letters),
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let service = args.config.load()?.service().await?;
    let (buffer, count) = (async |name: &str| service.buffer(name).await, |count: i64| print(&json!({"count": count})));
    match args.command {
        Command::Push(args) => push(&service, args).await,
        Command::Drain { name, once } => drain(buffer(&name).await?, once).await,
        Command::Status { name } => print(&buffer(&name).await?.status().await?),
        Command::Pause { name } => print(&buffer(&name).await?.pause().await?),
        Command::Resume { name, accept_gap } => print(&buffer(&name).await?.resume(accept_gap).await?),
        Command::Replay { name, partition, from, to, into } => count(
            buffer(&name).await?.replay(partition, from..to, buffer(into.as_ref().unwrap_or(&name)).await?).await?,
        ),
        Command::Import { name, collection } => print(&buffer(&name).await?.import(&collection).await?),
        Command::Dead(Dead::List { name, after, limit }) => {
            print(&buffer(&name).await?.dead_letters(after.as_deref(), limit).await?)
        }
        Command::Dead(Dead::Retry(letters)) => {
            count(buffer(&letters.name).await?.retry_dead(letters.ids.as_deref()).await?)
        }
        Command::Dead(Dead::Drop(letters)) => {
            count(buffer(&letters.name).await?.drop_dead(letters.ids.as_deref()).await?)
        }
    }
}

async fn push(service: &Service, Push { name, input, ops, key, once }: Push) -> anyhow::Result<()> {
    let (mut values, mut sent) = (serde_json::Deserializer::from_reader(input.reader()?).into_iter::<Value>(), 0);
    let mut send = async |items: docweir::Result<Vec<Value>>| {
        let request = async {
            let messages = service.messages(&name, items?.into_iter().map(Ok), ops).await?;
            let once = once.key().map(|key| if sent == 0 { key.to_owned() } else { format!("{key}/{sent}") });
            service.enqueue(&name, messages, key.as_deref(), once.as_deref()).await
        };
        let receipt = request.await.with_context(|| format!("{sent} messages are known to be enqueued"))?;
        sent += receipt.count;
        print(&receipt)
    };
    let (mut items, mut bytes, mut read, mut is_first) = (Vec::new(), 0, 0, true);
    while let Some(value) = values.next() {
        let some = match value {
            Ok(value) => body::flatten(value),
            Err(cause) => return send(Err(body::unreadable(cause))).await,
        };
        let item_bytes =
            (values.byte_offset() - std::mem::replace(&mut read, values.byte_offset())) / some.len().max(1);
        for item in some {
            items.push(item);
            bytes += item_bytes;
            if bytes >= REQUEST_BYTES {
                send(Ok(std::mem::take(&mut items))).await?;
                (bytes, is_first) = (0, false);
            }
        }
    }
    if is_first || !items.is_empty() { send(Ok(items)).await } else { Ok(()) }
}

async fn drain(buffer: &Buffer, once: bool) -> anyhow::Result<()> {
    let shutdown = CancellationToken::new();
    let catch_up = async {
        let goals = buffer.status().await?.partitions;
        loop {
            let status = buffer.status().await?;
            if status.partitions.iter().zip(&goals).all(|(now, goal)| now.done >= goal.head) {
                return print(&status);
            }
            ensure!(!status.paused, "the buffer is paused; run docweir buffer resume");
            if let Some(halted) = status.partitions.iter().position(|partition| partition.halted.is_some()) {
                bail!("partition {halted} is halted at a gap; run docweir buffer resume --accept-gap");
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let watch = async {
        let outcome = if once {
            shutdown.run_until_cancelled(catch_up).await.context("stopped before it caught up")
        } else {
            return Ok(());
        };
        shutdown.cancel();
        outcome?
    };
    let work = async { tokio::join!(buffer.drainer().run(shutdown.clone()), watch).1 };
    console::until_stopped(|| shutdown.cancel(), work).await?
}
