//! `docweir doc`

use anyhow::Context;
use docweir_server::{Change, Precondition};

use super::ConfigArg;
use super::exchange::{Input, Once, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Address {
    /// The collection, as the file names it
    collection: String,
    /// The _id, as the collection's id_type writes it
    #[arg(allow_negative_numbers = true)]
    id: String,
}

#[derive(clap::Args)]
struct Guarded {
    #[command(flatten)]
    at: Address,
    /// The ETag that `doc get` printed on standard error, or '*' for the latest
    #[arg(long, value_name = "ETAG")]
    if_match: String,
    #[command(flatten)]
    once: Once,
}

#[derive(clap::Args)]
struct Edit {
    #[command(flatten)]
    guarded: Guarded,
    #[command(flatten)]
    input: Input,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a document
    Get(Address),
    /// Store a new document
    Create {
        /// The collection, as the file names it
        collection: String,
        #[command(flatten)]
        document: Input,
        #[command(flatten)]
        once: Once,
    },
    /// Replace a document, unless it has changed
    Put(Edit),
    /// Apply a JSON merge patch, unless the document has changed
    Patch(Edit),
    /// Save {"base": ..., "doc": ...} beside others' changes to other fields
    Merge {
        #[command(flatten)]
        at: Address,
        #[command(flatten)]
        sides: Input,
        #[command(flatten)]
        once: Once,
    },
    /// Delete a document, unless it has changed
    Delete(Guarded),
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let service = args.config.load()?.service().await?;
    let change = async |Guarded { at, if_match, once }, change| {
        service.change(&at.collection, &at.id, change, Precondition(if_match), once.key()).await
    };
    let stored = match args.command {
        Command::Get(at) => service.get(&at.collection, &at.id).await?,
        Command::Create { collection, document, once } => {
            service.create(&collection, document.value()?, once.key()).await?
        }
        Command::Put(edit) => change(edit.guarded, Change::Put(edit.input.value()?)).await?,
        Command::Patch(edit) => change(edit.guarded, Change::Patch(edit.input.value()?)).await?,
        Command::Merge { at, sides, once } => {
            let sides = sides.value()?;
            let side = |name| sides.get(name).cloned().context(r#"a merge takes {"base": ..., "doc": ...}"#);
            change(Guarded { at, if_match: "*".into(), once }, Change::Merge(side("base")?, side("doc")?)).await?
        }
        Command::Delete(Guarded { at, if_match, once }) => {
            return Ok(service.delete(&at.collection, &at.id, Precondition(if_match), once.key()).await?);
        }
    };
    eprintln!("ETag: {}", stored.etag);
    print(&stored.document)
}
