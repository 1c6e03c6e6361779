//! `docweir.toml`, which any command takes in place of its arguments.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use docweir_sync::source::Reader;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub mongodb: Mongodb,
    pub sync: Sync,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mongodb {
    pub uri: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sync {
    pub warehouse: Option<String>,
    pub collections: Vec<String>,
    pub exclude: Vec<String>,
    pub commit_interval: Option<String>,
    pub memory: Option<String>,
    pub changes: Option<Reader>,
    /// `KEY=VALUE`, as on the command line.
    pub table_conf: Vec<String>,
    pub partition_keys: Vec<String>,
    pub hive: Option<String>,
    pub iceberg_catalog: Option<String>,
}

impl Config {
    /// The file, if one is given, under variables such as `DOCWEIR_MONGODB__URI`.
    pub fn load(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
        let variables: BTreeMap<_, _> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, _)| name.contains("__"))
            .collect();
        let mut environment = config::Environment::with_prefix("DOCWEIR").prefix_separator("_").separator("__");
        environment = environment.source(Some(variables.into_iter().collect())).try_parsing(true).list_separator(",");
        for list in ["sync.collections", "sync.exclude", "sync.table_conf", "sync.partition_keys"] {
            environment = environment.with_list_parse_key(list);
        }
        let layers = config::Config::builder().add_source(config::File::from_str(&text, config::FileFormat::Toml));
        layers.add_source(environment).build().and_then(config::Config::try_deserialize).map_err(|error| {
            // A syntax error quotes its line, which may hold the password.
            let message = error.to_string();
            let lines: Vec<_> = message.lines().filter(|line| !line.contains(" |") && !line.is_empty()).collect();
            anyhow::anyhow!("{}: {}", path.display(), lines.join(": "))
        })
    }
}
