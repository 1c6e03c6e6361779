//! `docweir seq`

use serde_json::Value;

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
struct Series {
    /// The sequence, as the file names it
    name: String,
    /// A series of its own under that name, named by text
    #[arg(long)]
    scope: Option<String>,
    /// The same, named by a number or a document
    #[arg(long, value_name = "JSON", conflicts_with = "scope", value_parser = |text: &str| text.parse::<Value>())]
    scope_json: Option<Value>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Take the next numbers
    Next {
        #[command(flatten)]
        series: Series,
        /// How many
        #[arg(long, default_value_t = 1)]
        count: i64,
    },
    /// Print the highest number taken
    Show(Series),
    /// Raise the counter; it is never lowered
    Advance {
        #[command(flatten)]
        series: Series,
        /// The last number that is in use
        #[arg(long, value_name = "N")]
        to: i64,
    },
    /// Store a document with the next number
    Insert {
        /// The sequence, as the file names it
        name: String,
        #[command(flatten)]
        document: Input,
        #[command(flatten)]
        once: Once,
    },
}

impl Series {
    fn scope(&self) -> Option<Value> {
        self.scope.clone().map(Value::from).or(self.scope_json.clone())
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let service = args.config.load()?.service().await?;
    print(&match args.command {
        Command::Next { series, count } => service.next(&series.name, series.scope(), count).await?,
        Command::Show(series) => service.last(&series.name, series.scope()).await?,
        Command::Advance { series, to } => service.advance(&series.name, series.scope(), to).await?,
        Command::Insert { name, document, once } => {
            service.insert_numbered(&name, document.value()?, once.key()).await?.0
        }
    })
}
