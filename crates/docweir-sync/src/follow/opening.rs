//! Opens or makes a job's table, and decides whether it may be taken and how it starts.

use std::collections::BTreeMap;
use std::time::Duration;

use docweir_paimon::{Options, Schema, Table, TableName};
use futures::TryStreamExt;

use super::identity::{self, Cause, Identity};
use crate::action::Start;
use crate::columns::{key_kind, removals, typed_schema};
use crate::java::Dialect;
use crate::key::KeyKind;
use crate::source::Query;
use crate::{Checkpoint, Error, Job, Namespace, Result};

const LOCATE_MAX: Duration = Duration::from_secs(5);

/// Nothing while the database action waits for a first document.
pub async fn open_or_create(
    job: &Job,
    name: &TableName,
    sources: &[Namespace],
    opened: Option<Table>,
) -> Result<Option<Table>> {
    refuse_merging(job, sources)?;
    if !job.source.reads_across_databases() && sources.iter().any(|source| source.database != sources[0].database) {
        let remedy = "grant readAnyDatabase, or read on local";
        return Err(Error::Refused(format!("this user cannot follow several databases into one table; {remedy}")));
    }
    if let Some(table) = opened {
        table.refresh().await?;
        return Ok(Some(table));
    }
    if let Some(table) = Table::open(&job.warehouse, name).await? {
        return Ok(Some(table));
    }
    let Some(rules) = &job.settings.action else {
        return Ok(Some(Table::create(&job.warehouse, name, &new_typed_schema(job, &sources[0])?).await?));
    };
    let first = first_document(job, sources).await?;
    if first.is_none() && !rules.has_one_table() {
        return Ok(None);
    }
    if let Some(table) = open_as_metastore_says(job, name).await? {
        return Ok(Some(table));
    }
    let schema = rules.new_schema(&sources[0], first.as_deref(), &job.settings.partition_keys)?;
    Ok(Some(Table::create(&job.warehouse, name, &schema).await?))
}

pub fn new_typed_schema(job: &Job, source: &Namespace) -> Result<Schema> {
    let shape = job.shape(source);
    shape.reshape(&typed_schema(&job.settings.table_options, &shape.partition_keys)?)
}

/// Only the Java-style commands feed a table from several collections.
pub fn refuse_merging(job: &Job, sources: &[Namespace]) -> Result<()> {
    match sources {
        [first, second, ..] if job.settings.action.is_none() => Err(Error::Refused(format!(
            "{first} and {second} would share this table; give one another under [sync.tables]"
        ))),
        _ => Ok(()),
    }
}

/// With Java's Hive catalog, the metastore decides where a table lies.
async fn open_as_metastore_says(job: &Job, name: &TableName) -> Result<Option<Table>> {
    let url = match tokio::time::timeout(LOCATE_MAX, job.catalogs.locate(name)).await {
        Ok(Ok(url)) => url,
        // Beside the database's other tables. Without any, a guess could start a second table beside Java's.
        failed => {
            let (mut tables, (database, table)) = (job.warehouse.tables().await?, name.unescaped());
            tables.retain(|other| other.unescaped().0 == database);
            let neighbour = match tables.first() {
                Some(other) => Table::open(&job.warehouse, other).await?,
                None => None,
            };
            let cause =
                failed.ok().and_then(Result::err).map_or("it does not answer".into(), |error| error.to_string());
            let unknown = || Error::Unavailable(format!("only the metastore knows where this database lies: {cause}"));
            neighbour.ok_or_else(unknown)?.url().rsplit_once('/').map(|(folder, _)| format!("{folder}/{table}"))
        }
    };
    let Some(url) = url else { return Ok(None) };
    job.warehouse.relocate(name, &url).await?;
    Ok(Table::open(&job.warehouse, name).await?)
}

/// Gives a table the job's options, masks and declared columns, or refuses it.
pub async fn adapt(job: &Job, table: &Table, source: &Namespace) -> Result<()> {
    let (options, shape) = (options_for(job, table, source)?, job.shape(source));
    if job.settings.action.is_none() {
        shape.reshape(table.view().schema())?;
        table.evolve(|view| shape.reshape(view.schema()).unwrap_or_else(|_| Schema::clone(view.schema()))).await?;
    }
    Ok(table.set_options(&options).await?)
}

async fn first_document(job: &Job, sources: &[Namespace]) -> Result<Option<Vec<u8>>> {
    for name in sources {
        let batch = job.read(&job.source.collection(name).await?, Query::First, None).await?.try_next().await?;
        if let Some(first) = batch.and_then(|batch| batch.iter().next().map(<[u8]>::to_vec)) {
            return Ok(Some(first));
        }
    }
    Ok(None)
}

/// The options to store in a table. Refuses one that the job would write wrongly.
pub fn options_for(job: &Job, table: &Table, source: &Namespace) -> Result<BTreeMap<String, String>> {
    let (view, settings, name) = (table.view(), &job.settings, table.name());
    let stored_keys = view.schema().partition_keys();
    let Some(rules) = &settings.action else {
        settings.refuse_unused(view.options())?;
        let wanted = typed_schema(&BTreeMap::new(), &job.shape(source).partition_keys)?;
        if !wanted.partition_keys().is_empty() && wanted.partition_keys() != stored_keys {
            return Err(Error::Refused(format!(
                "the table is partitioned by {stored_keys:?}, which cannot change; leave --partition-keys out, or \
                 sync into a new table"
            )));
        }
        return Ok(settings.table_options.clone());
    };
    if view.options().erases_late {
        tracing::warn!("{name}: deleted rows are erased within twice snapshot.time-retained, not within 14 days");
    }
    let other_spelling = if rules.dialect.wraps_object_ids { KeyKind::ObjectId } else { KeyKind::JavaObjectId };
    if key_kind(view.schema()) == Some(other_spelling) {
        return Err(Error::Refused(
            "the table's keys were written with another default.id.generation; set it back".into(),
        ));
    }
    if !rules.has_one_table() {
        return Ok(BTreeMap::new());
    }
    if !settings.partition_keys.is_empty() && settings.partition_keys != stored_keys {
        tracing::warn!("{name}: --partition_keys has no effect, because the table exists");
    }
    let mut options = settings.table_options.clone();
    for (key, value) in options.extract_if(.., |key, _| Options::is_fixed(key)) {
        if view.would_change(&key, &value) {
            tracing::warn!("{name}: {key}={value} has no effect, because the table exists");
        }
    }
    Ok(options)
}

/// Why a table that has just been opened has to be read again, if it has.
pub async fn first_cause(job: &Job, table: &Table, sources: &[Namespace], start: Start) -> Result<Option<Cause>> {
    let (view, settings) = (table.view(), &job.settings);
    if !settings.accept_new_masks {
        job.shape(&sources[0]).masks.must_cover(view.schema())?;
    }
    let Some(checkpoint) = Checkpoint::of(view.state())? else {
        if view.state().id() == 0 && crate::copy::is_planned(table).await? {
            return Err(Error::Refused(
                "a copy of it is planned; run docweir copy commit first, or remove the table's folder".into(),
            ));
        }
        return unpositioned_cause(job, table, sources, start).await.map(Some);
    };
    if checkpoint.recipe.as_deref().is_some_and(Dialect::wrote) != settings.action.is_some() {
        let writer = if settings.action.is_some() { "docweir sync" } else { "a Java-style command" };
        return Err(Error::Refused(format!(
            "{writer} writes this table, with other columns; go on with that, or use another table"
        )));
    }
    let is_stranger = |name: &Namespace| !settings.selection.matches(name) || job.table_of(name) != *table.name();
    if let Some(other) = checkpoint.sources().find(|source| source.uuid.is_some() && is_stranger(&source.name)) {
        let remedy = match settings.action {
            Some(_) if settings.accept_new_source => return Ok(Some(Cause::NewSource)),
            Some(_) => "check the arguments, or pass --accept-new-source to tag the table and remove those rows",
            None => "use a file system that tells letter case apart, give one another table, or --exclude one",
        };
        return Err(Error::Refused(format!("its folder holds the table of {}; {remedy}", other.name)));
    }
    let has_log = checkpoint.position.is_some() && job.has_log();
    let has_new_source = sources.iter().any(|name| !checkpoint.follows(name));
    let causes = [
        (!has_log, Cause::NoLog),
        (has_new_source, Cause::Unread),
        (
            checkpoint.recipe != job.recipe(&sources[0]) || checkpoint.removals != removals(view.schema()),
            Cause::NewColumns,
        ),
    ];
    match identity::assess(&*job.source, &checkpoint).await? {
        Identity::Stranger if settings.accept_new_source => Ok(Some(Cause::NewSource)),
        identity => Ok(identity.cause()?.or(causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause)))),
    }
}

async fn unpositioned_cause(job: &Job, table: &Table, sources: &[Namespace], start: Start) -> Result<Cause> {
    let (view, settings) = (table.view(), &job.settings);
    let skipping_to = match start {
        // The rows that would be dropped can only come back from the collection.
        _ if view.state().has_strays() || !job.has_log() => None,
        Start::Copy => None,
        Start::Latest => Some(job.source.tip().await?.time),
        Start::At(seconds) => {
            Some(job.source.position_before(&sources[0], seconds).await?.min(job.source.tip().await?.time))
        }
    };
    let remedy = "pass --accept-new-source to tag the table and make it equal to the collection";
    match (view.state().files(), &settings.action) {
        ([], _) => Ok(skipping_to.map_or(Cause::Unread, Cause::SkippedTo)),
        (_, None) if settings.accept_new_source => Ok(Cause::NewSource),
        (_, None) => Err(Error::Refused(format!(
            "the table holds rows but no position of docweir's; choose another warehouse, or {remedy}"
        ))),
        _ if !settings.accept_new_source && first_document(job, sources).await?.is_none() => {
            Err(Error::Refused(format!(
                "the table holds rows, and {} is empty or missing; check the hosts and names, or {remedy}",
                sources[0]
            )))
        }
        _ => Ok(skipping_to.map_or(Cause::TakenOver, Cause::SkippedTo)),
    }
}
