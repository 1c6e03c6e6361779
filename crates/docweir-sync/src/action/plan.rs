//! Turns an action's arguments into settings. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use docweir_catalog::PaimonEntries;
use docweir_paimon::{KEY, Options, S3Access};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::flags::{Flags, list, truth};
use super::rules::{Affix, Naming, Rules, Start};
use crate::java::{Computed, Dialect, Path};
use crate::namespace::Regexes;
use crate::{Error, Result, Selection, Settings};

type Conf = BTreeMap<String, String>;

/// What an action's arguments ask for.
pub struct Plan {
    /// The settings of the job.
    pub settings: Settings,
    /// What was given and has no effect, one line each.
    pub notices: BTreeSet<String>,
    pub(super) uri: String,
    pub(super) warehouse: String,
    pub(super) s3: S3Access,
}

fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Refused(message.into()))
}

fn required(source: &mut Conf, key: &str) -> Result<String> {
    let value = source.remove(key).filter(|value| !value.is_empty());
    value.map_or_else(|| refuse(format!("--mongodb_conf {key}=... is missing; add it")), Ok)
}

pub fn plan(mut flags: Flags, is_for_database: bool) -> Result<Plan> {
    if flags.one("path")?.is_some() {
        return refuse("--path is not taken; give --warehouse, --database and --table");
    }
    let (mut source, mut catalog) = (flags.pairs("mongodb_conf")?, flags.pairs("catalog_conf")?);
    let warehouse = catalog.remove("warehouse").or(flags.one("warehouse")?);
    let warehouse = warehouse.map_or_else(|| refuse("--warehouse is missing; add it"), Ok)?;
    let metastore = metastore(&mut catalog)?;
    let sensitivity = catalog.remove("allow-upper-case");
    let is_case_sensitive = truth("case-sensitive", catalog.remove("case-sensitive").or(sensitivity))?;
    let dialect = dialect(&mut flags, &mut source, !is_case_sensitive.unwrap_or(metastore.is_none()))?;
    let columns = |text: &str| list(text).iter().map(|name| dialect.fold(name).into_owned()).collect::<Vec<_>>();

    let mut settings = Settings::new(selection(&mut flags, &mut source, is_for_database)?);
    (settings.catalogs.lowers_names, settings.catalogs.paimon) = (metastore.is_some(), metastore);
    settings.partition_keys = columns(&flags.one("partition_keys")?.unwrap_or_default());
    settings.table_options = flags.pairs("table_conf")?;
    let defaults = catalog.extract_if(.., |key, _| key.starts_with("table-default."));
    let mut new_table_options: Conf =
        defaults.map(|(key, value)| (key["table-default.".len()..].into(), value)).collect();
    new_table_options.extend(settings.table_options.clone());
    let unused_options = Options::parse(&new_table_options)?.unused;

    let (mut primary_keys, mut partition_keys) = (Vec::new(), BTreeMap::new());
    let database = dialect.fold(&flags.required("database")?).into_owned();
    let naming = if is_for_database {
        let by_collection = flags.pairs("multiple_table_partition_keys")?;
        partition_keys
            .extend(by_collection.iter().map(|(name, keys)| (dialect.fold(name).into_owned(), columns(keys))));
        primary_keys = columns(&flags.one("primary_keys")?.unwrap_or_default());
        check_primary_keys(
            &mut flags,
            &primary_keys,
            partition_keys.values().flatten().chain(&settings.partition_keys),
        )?;
        let (prefix, suffix) = (affix(&mut flags, "table_prefix")?, affix(&mut flags, "table_suffix")?);
        Naming::PerCollection { prefix, suffix, mapping: lower_keys(flags.pairs("table_mapping")?) }
    } else {
        Naming::One(dialect.fold(&flags.required("table")?).into_owned())
    };
    let start;
    (start, settings.once) = self::start(&mut source)?;
    let dialect = Arc::new(dialect);
    settings.action =
        Some(Arc::new(Rules { database, naming, dialect, start, primary_keys, partition_keys, new_table_options }));

    let (uri, s3) = (uri(&mut source)?, s3(&mut catalog));
    let unread = [
        ("--", flags.unread().collect()),
        ("--mongodb_conf ", source.into_keys().collect()),
        ("--catalog_conf ", catalog.into_keys().collect()),
        ("the table option ", unused_options),
    ];
    let notice =
        |kind, name| format!("{kind}{name} has no effect: it is for Flink or Java, or docweir does not know it");
    let notices = unread.into_iter().flat_map(|(kind, names)| names.into_iter().map(move |name| notice(kind, name)));
    Ok(Plan { settings, notices: notices.collect(), uri, warehouse, s3 })
}

fn metastore(catalog: &mut Conf) -> Result<Option<PaimonEntries>> {
    match catalog.remove("metastore").map(|kind| kind.to_lowercase()).as_deref() {
        None | Some("filesystem") => return Ok(None),
        Some("hive") => {}
        Some(other) => return refuse(format!("cannot use metastore={other}; give filesystem or hive")),
    }
    let needs_kerberos =
        |(key, value): &(&String, &String)| key.contains("kerberos") || (key.contains("sasl") && *value != "false");
    if let Some((key, _)) = catalog.iter().find(needs_kerberos) {
        return refuse(format!(
            "{key} asks for Kerberos, which docweir does not speak; use a metastore listener without it"
        ));
    }
    let Some(uri) = catalog.remove("uri") else {
        return refuse(
            "metastore=hive needs --catalog_conf uri=thrift://HOST:PORT, because docweir reads no hive-site.xml",
        );
    };
    let is_external = catalog.remove("table.type").is_some_and(|kind| kind.eq_ignore_ascii_case("external"));
    let mut switch = |key| truth(key, catalog.remove(key));
    Ok(Some(PaimonEntries {
        address: uri.parse()?,
        is_external,
        holds_options: switch("sync-all-properties")?.unwrap_or(true),
        hides_location: switch("location-in-properties")?.unwrap_or(false),
        locks: switch("lock.enabled")?,
    }))
}

fn uri(source: &mut Conf) -> Result<String> {
    let scheme = source.remove("scheme").unwrap_or_else(|| "mongodb".into());
    if !["mongodb", "mongodb+srv"].contains(&scheme.as_str()) {
        return refuse("--mongodb_conf scheme= must be mongodb or mongodb+srv");
    }
    let mut part = |key| source.remove(key).map(|text| utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string());
    let login = match (part("username"), part("password")) {
        (Some(user), Some(password)) if !user.is_empty() && !password.is_empty() => format!("{user}:{password}@"),
        _ => String::new(),
    };
    let options = source.remove("connection.options").map(|options| format!("?{options}")).unwrap_or_default();
    Ok(format!("{scheme}://{login}{}/{options}", list(&required(source, "hosts")?).join(",")))
}

/// Paimon's S3 file system takes these under three prefixes, and with dots or dashes.
fn s3(catalog: &mut Conf) -> S3Access {
    let mut take = |name: &str| {
        let names = |key: &String, _: &mut String| {
            ["s3.", "s3a.", "fs.s3a."].iter().any(|prefix| key.replace('-', ".") == format!("{prefix}{name}"))
        };
        catalog.extract_if(.., names).last().map(|(_, value)| value)
    };
    // Paths are how docweir addresses a bucket anyway.
    take("path.style.access");
    S3Access {
        endpoint: take("endpoint"),
        region: take("endpoint.region"),
        key: take("access.key").zip(take("secret.key")),
    }
}

fn selection(flags: &mut Flags, source: &mut Conf, is_for_database: bool) -> Result<Selection> {
    let mut databases = Regexes::new(&required(source, "database")?)?;
    if !is_for_database {
        return Ok(Selection::by_regex(databases, Regexes::new(&required(source, "collection")?)?));
    }
    let mut collections = Regexes::new(&flags.one("including_tables")?.unwrap_or_else(|| ".*".into()))?;
    collections.narrow(None, flags.one("excluding_tables")?)?;
    databases.narrow(flags.one("including_dbs")?, flags.one("excluding_dbs")?)?;
    Ok(Selection::by_regex(databases, collections))
}

/// Where a table without a position starts, and whether the job ends once it has caught up.
fn start(source: &mut Conf) -> Result<(Start, bool)> {
    Ok(match source.remove("scan.startup.mode").map(|mode| mode.to_lowercase()).as_deref() {
        None | Some("initial") => (Start::Copy, false),
        Some("snapshot") => (Start::Copy, true),
        Some("latest-offset") => (Start::Latest, false),
        Some("timestamp") => {
            let millis = required(source, "scan.startup.timestamp-millis")?.parse::<u64>().ok();
            match millis.and_then(|millis| u32::try_from(millis / 1000).ok()) {
                Some(seconds) => (Start::At(seconds), false),
                None => return refuse("scan.startup.timestamp-millis must be milliseconds since 1970"),
            }
        }
        Some(_) => return refuse("scan.startup.mode must be initial, snapshot, latest-offset or timestamp"),
    })
}

fn dialect(flags: &mut Flags, source: &mut Conf, lowers_names: bool) -> Result<Dialect> {
    let mut dialect = Dialect {
        specified: vec![],
        computed: Computed::parse_all(&flags.all("computed_column"))?,
        wraps_object_ids: truth("default.id.generation", source.remove("default.id.generation"))? == Some(false),
        lowers_names,
        retypes: list(&flags.one("type_mapping")?.unwrap_or_default())
            .iter()
            .any(|mode| mode == "allow-non-string-to-string"),
    };
    match source.remove("schema.start.mode").map(|mode| mode.to_lowercase()).as_deref() {
        None | Some("dynamic") => {}
        Some("specified") => {
            let (names, paths) = (list(&required(source, "field.name")?), list(&required(source, "parser.path")?));
            if names.len() != paths.len() {
                return refuse(format!(
                    "field.name has {} names and parser.path {} paths; give one for each",
                    names.len(),
                    paths.len()
                ));
            }
            for (name, path) in names.into_iter().zip(paths) {
                dialect.specified.push((name, Path::parse(&path)?));
            }
            let key = dialect.specified.iter().find(|(name, _)| dialect.fold(name) == KEY);
            match key.and_then(|(_, path)| path.names()).as_deref() {
                Some([KEY]) => {}
                Some([KEY, "$oid"]) => dialect.wraps_object_ids = false,
                _ => return refuse("field.name needs _id with the path $._id, because a delete carries nothing else"),
            }
        }
        Some(_) => return refuse("schema.start.mode must be dynamic or specified"),
    }
    let mut names = BTreeSet::new();
    let all = dialect.specified.iter().map(|(name, _)| name).chain(dialect.computed.iter().map(|column| &column.name));
    if let Some(twice) = all.into_iter().find(|name| !names.insert(dialect.fold(name))) {
        return refuse(format!("two columns would be named {twice}; rename one"));
    }
    let is_unknown = |input: &&String| !dialect.specified.is_empty() && !names.contains(&dialect.fold(input));
    if let Some(input) = dialect.computed.iter().filter_map(|column| column.input.as_ref()).find(is_unknown) {
        return refuse(format!("a computed column reads {input}, which is not in field.name; add it"));
    }
    Ok(dialect)
}

fn check_primary_keys<'a>(
    flags: &mut Flags,
    keys: &[String],
    partitions: impl Iterator<Item = &'a String>,
) -> Result<()> {
    const FALLBACK: &str = "sync_primary_keys_from_source_schema";
    let allowed: Vec<_> = partitions.map(String::as_str).chain([KEY]).collect();
    if let Some(other) = keys.iter().find(|key| !allowed.contains(&key.as_str())) {
        return refuse(format!(
            "--primary_keys names {other}; it may name only _id and partition columns, because a delete carries only _id"
        ));
    }
    let falls_back = truth(FALLBACK, flags.one(FALLBACK)?)? != Some(false);
    if !(keys.iter().any(|key| key == KEY) || (keys.is_empty() && falls_back)) {
        return refuse("the primary key has to hold _id; name it in --primary_keys");
    }
    Ok(())
}

fn affix(flags: &mut Flags, name: &str) -> Result<Affix> {
    Ok(Affix {
        usual: flags.one(name)?.unwrap_or_default(),
        by_database: lower_keys(flags.pairs(&format!("{name}_db"))?),
    })
}

fn lower_keys(pairs: Conf) -> Conf {
    pairs.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Namespace;

    fn database(more: &str) -> Result<Plan> {
        let line =
            format!("--warehouse w --database Lake --mongodb_conf hosts=h --mongodb-conf database=s{{1,2}} {more}");
        plan(Flags::parse(&line.split_whitespace().map(str::to_owned).collect::<Vec<_>>())?, true)
    }

    #[test]
    fn names_follow_affixes_mappings_and_the_catalogs_case() {
        let more = "--table-prefix P_ --table_suffix_db SS=_x --table_mapping a=B --excluding_tables (?!keep).*tmp \
                    --catalog_conf case-sensitive=false";
        let settings = database(more).unwrap().settings;
        let table = |name| Some(Namespace::parse(name).unwrap()).filter(|name| settings.selection.matches(name));
        let tables = ["s.Or", "ss.keep_tmp", "s.A", "s.my_tmp", "sss.a"]
            .map(|name| table(name).map(|name| settings.action.as_ref().unwrap().table_of(&name).to_string()));
        assert_eq!(tables.map(Option::unwrap_or_default), ["lake.P_or", "lake.P_keep_tmp_x", "lake.b", "", ""]);
    }

    #[test]
    fn what_has_no_effect_gets_one_notice_and_no_value_is_repeated() {
        let plan = database(
            "--eager_init true -Dx=y --mongodb_conf batch.size=9 --table_conf sink.parallelism=2 \
            --catalog_conf oss.secret=hunter2 --mongodb_conf username=a@b --mongodb_conf password=p/w",
        )
        .unwrap();
        assert_eq!(plan.notices.len(), 5, "{:?}", plan.notices);
        assert!(plan.notices.iter().all(|notice| !notice.contains("hunter2")));
        assert_eq!(plan.uri, "mongodb://a%40b:p%2Fw@h/");
    }

    #[test]
    fn mistakes_are_refused_by_name() {
        let cases = [
            ("--table_conf merge-engine=partial-update", "merge-engine"),
            ("--catalog_conf table-default.file.format=orc", "file.format=orc"),
            ("--primary_keys _id,sku", "sku"),
            ("--primary_keys day --partition_keys day", "_id"),
            ("--catalog_conf metastore=hive --catalog_conf hive.metastore.sasl.enabled=true", "Kerberos"),
            ("--database twice", "--database"),
            ("--mongodb_conf scan.startup.mode=timestamp", "timestamp-millis"),
            ("--including_tables (", "regular expression"),
            ("--mongodb_conf password=a b", "quote"),
            (
                "--mongodb_conf schema.start.mode=specified --mongodb_conf field.name=_id --mongodb_conf parser.path=$.x",
                "$._id",
            ),
        ];
        for (more, named) in cases {
            let error = database(more).err().expect(more).to_string();
            assert!(error.contains(named), "{more}: {error}");
        }
    }
}
