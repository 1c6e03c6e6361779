//! Reads the file under the environment, and says where a mistake is without repeating a secret.

use std::path::Path;

use anyhow::{Context, anyhow};
use toml::de::DeTable;

use super::Config;

impl Config {
    /// The file, if one is given, under variables such as `DOCWEIR_MONGODB__URI`.
    pub fn load(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let environment = config::Environment::with_prefix("DOCWEIR").prefix_separator("_").separator("__");
        let environment = environment.source(Some(variables.filter(|(name, _)| name.contains("__")).collect()));
        let layers = config::Config::builder().add_source(config::File::from_str(&text, config::FileFormat::Toml));
        let loaded = layers.add_source(environment).build().and_then(config::Config::try_deserialize);
        loaded.map_err(|error| anyhow!("{}: {}", path.display(), explain(&error.to_string(), &text)))
    }
}

fn explain(message: &str, text: &str) -> String {
    // A syntax error quotes its line, and a type error its value. Either may be a secret.
    let mut message =
        message.lines().filter(|line| !line.contains(" |") && !line.is_empty()).collect::<Vec<_>>().join(": ");
    if let Some((before, (_, after))) =
        message.split_once("string \"").and_then(|(before, rest)| Some((before, rest.rsplit_once("\", expected")?)))
    {
        message = format!("{before}a string, expected{after}");
    }
    let (complaint, key) = message
        .rsplit_once(" for key `")
        .map_or((&*message, ""), |(complaint, key)| (complaint, key.split('`').next().unwrap_or_default()));
    let mut quoted = complaint.split('`').skip(1).step_by(2);
    let unknown = quoted.next().filter(|_| complaint.contains("unknown field"));
    let path = [key, unknown.unwrap_or_default()].join(".");
    let line = DeTable::parse(text).ok().and_then(|table| offset_of(table.get_ref(), path.trim_matches('.')));
    let place = line.map(|offset| format!("line {}: ", text[..offset].matches('\n').count() + 1)).unwrap_or_default();
    let Some(unknown) = unknown else { return format!("{place}{message}") };
    let (known, section) =
        (quoted.collect::<Vec<_>>(), if key.is_empty() { String::new() } else { format!(" under [{key}]") });
    let likeness = |known: &&&str| (strsim::jaro_winkler(known, &unknown.to_lowercase()) * 100.0) as u8;
    let remedy = match known.iter().max_by_key(likeness).filter(|nearest| likeness(nearest) >= 75) {
        Some(nearest) => format!("did you mean {nearest}?"),
        None => format!("the keys there are {}; a name with a dot needs quotes", known.join(", ")),
    };
    format!(
        "{}unknown key {unknown}{section}; {remedy}",
        if place.is_empty() { "in a DOCWEIR_ variable: " } else { &place }
    )
}

/// Where the key at a path stands. A key can hold dots itself.
fn offset_of(table: &DeTable<'_>, path: &str) -> Option<usize> {
    table.iter().find_map(|(key, value)| match path.strip_prefix(key.get_ref().as_ref())? {
        "" => Some(key.span().start),
        rest => offset_of(value.get_ref().as_table()?, rest.strip_prefix('.')?),
    })
}
