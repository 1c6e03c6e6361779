//! `docweir init`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use docweir_sync::TableOutlook;

use super::job::JobArgs;
use crate::grid::printable;

#[derive(clap::Args)]
pub struct Args {
    /// MongoDB connection string
    uri: String,
    /// Folder, or s3://, gs:// or az:// address
    #[arg(default_value = "lake")]
    warehouse: String,
    /// Collections such as shop.orders, or globs such as 'shop.*' [default: the URI's database, or all]
    #[arg(value_name = "NAMESPACE")]
    namespaces: Vec<String>,
    /// The file to write, which must not exist; - prints it
    #[arg(long, visible_alias = "config", value_name = "FILE", default_value = "docweir.toml")]
    output: PathBuf,
}

pub async fn run(Args { uri, warehouse, mut namespaces, output }: Args) -> anyhow::Result<u8> {
    ensure!(!output.exists(), "{} exists; remove it, or name another with --output", output.display());
    let options = docweir::uri::parse(&uri).await.map_err(anyhow::Error::msg)?;
    if namespaces.is_empty() {
        namespaces.push(format!("{}.*", options.default_database.as_deref().unwrap_or("*")));
    }
    let job = JobArgs {
        uri: Some(uri.clone()),
        warehouse: Some(warehouse.clone()),
        namespaces: namespaces.clone(),
        ..JobArgs::default()
    };
    let outlook = job.connect().await?.job()?.check().await?;
    outlook.problems.iter().for_each(|problem| tracing::warn!("{problem}"));
    let is_secret = options.credential.is_some() || uri.to_lowercase().contains("password");
    let uri = if is_secret {
        "# The connection string holds a login, so it comes from DOCWEIR_MONGODB__URI.".into()
    } else {
        format!("uri = {}", quoted(&uri))
    };
    let collections: Vec<_> = namespaces.iter().map(|name| quoted(name)).collect();
    let tables: String = outlook.tables.iter().map(table).collect();
    let text = format!(
        include_str!("init.toml"),
        uri = uri,
        warehouse = quoted(&warehouse),
        collections = collections.join(", "),
        tables = tables
    );
    if output.as_os_str() == "-" {
        return Ok(std::io::stdout().write_all(text.as_bytes()).map(|()| 0)?);
    }
    let written = std::fs::File::create_new(&output).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", output.display()))?;
    let first = if is_secret { "set DOCWEIR_MONGODB__URI, and " } else { "" };
    eprintln!("Wrote {0}. Next, {first}run: docweir check --config {0}", output.display());
    Ok(0)
}

/// A JSON string is a TOML string too, but for DEL.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7F}', "\\u007F")
}

fn table(table: &TableOutlook) -> String {
    let columns: Vec<_> = table
        .columns
        .iter()
        .map(|(name, kind)| format!("{name} {}", kind.split("(6)").next().unwrap_or(kind)))
        .collect();
    let lines: String = columns.chunks(5).map(|some| format!("#   {}\n", printable(&some.join(", ")))).collect();
    let types: String = table
        .conflicts
        .iter()
        .map(|field| format!("# types.{} = \"JSON\"  # its values have several types\n", quoted(field)))
        .collect();
    format!("\n# About {} documents:\n{lines}# [sync.tables.{}]\n{types}", table.documents, quoted(&table.collection))
}
