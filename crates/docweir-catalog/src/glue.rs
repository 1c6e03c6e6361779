//! Iceberg entries in AWS Glue.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_glue::Client;
use aws_sdk_glue::config::timeout::TimeoutConfig;
use aws_sdk_glue::error::ProvideErrorMetadata;
use aws_sdk_glue::types::{Column, DatabaseInput, StorageDescriptor, Table, TableInput};
use tokio::sync::OnceCell;

use crate::entry::{Catalog, Field, Wanted};
use crate::{Error, Result, names};

const CALL_MAX: Duration = Duration::from_secs(20);
const NOT_FOUND: Option<&str> = Some("EntityNotFoundException");

#[derive(Default)]
pub struct Glue(OnceCell<Client>);

/// The SDK's own text for a failure holds the whole reply, which differs each time.
fn failure(error: impl std::error::Error + ProvideErrorMetadata) -> Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    let cause = match error.code() {
        Some(code) => format!("{code}: {}", error.message().unwrap_or_default()),
        None => causes.last().map(ToString::to_string).unwrap_or_default(),
    };
    Error(format!("Glue: {cause}; check AWS_REGION, the credentials and their rights"))
}

async fn connect() -> Client {
    let timeouts = TimeoutConfig::builder().operation_timeout(CALL_MAX).build();
    Client::new(&aws_config::defaults(aws_config::BehaviorVersion::latest()).timeout_config(timeouts).load().await)
}

#[async_trait]
impl Catalog for Glue {
    fn label(&self) -> &'static str {
        "iceberg-glue"
    }

    async fn write(&self, wanted: &Wanted<'_>) -> Result<()> {
        let (glue, database) = (self.0.get_or_init(connect).await, &wanted.name.database);
        let existing = match glue.get_table().database_name(database).name(&wanted.name.table).send().await {
            Err(error) if error.code() == NOT_FOUND => None,
            found => found.map_err(failure)?.table,
        };
        let mut parameters = existing.as_ref().map(|table| table.parameters.clone().unwrap_or_default());
        let Some(changes) = wanted.iceberg_move(parameters.as_ref()).await? else { return Ok(()) };
        parameters.get_or_insert_default().extend(changes);
        let input = input(wanted, parameters, existing.as_ref());
        if let Some(existing) = existing {
            // Without `skip_archive`, Glue's limit of 100,000 versions comes in twelve days of commits.
            let update = glue.update_table().set_version_id(existing.version_id).skip_archive(true);
            return update.database_name(database).table_input(input).send().await.map(drop).map_err(failure);
        }
        let create = glue.create_table().database_name(database).table_input(input);
        match create.clone().send().await {
            Err(error) if error.code() == NOT_FOUND => {}
            outcome => return outcome.map(drop).map_err(failure),
        }
        let input = DatabaseInput::builder().name(database).build().expect("it has a name");
        match glue.create_database().database_input(input).send().await {
            Err(error) if error.code() != Some("AlreadyExistsException") => Err(failure(error)),
            _ => create.send().await.map(drop).map_err(failure),
        }
    }
}

fn input(wanted: &Wanted<'_>, parameters: Option<HashMap<String, String>>, existing: Option<&Table>) -> TableInput {
    let column = |Field { name, kind, comment }| {
        Column::builder().name(names::short(&name)).r#type(kind).set_comment(comment).build().expect("it has a name")
    };
    let columns = wanted.fields().into_iter().map(column).collect();
    TableInput::builder()
        .name(&wanted.name.table)
        .table_type("EXTERNAL_TABLE")
        .set_description(existing.and_then(|table| table.description.clone()))
        .set_owner(existing.and_then(|table| table.owner.clone()))
        .set_parameters(parameters)
        .storage_descriptor(
            StorageDescriptor::builder().location(wanted.table.url()).set_columns(Some(columns)).build(),
        )
        .build()
        .expect("it has a name")
}
