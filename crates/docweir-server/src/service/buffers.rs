//! Enqueueing, in JSON.

use docweir::buffer::{Op, Receipt};
use docweir::{Error, json};
use serde::Deserialize;
use serde_json::Value;

use super::Service;
use crate::Fault;

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase", deny_unknown_fields)]
enum Message {
    Insert { doc: Value, id: Option<Value> },
    Replace { id: Value, doc: Value, upsert: Option<bool> },
    Update { id: Value, update: Value, upsert: Option<bool> },
    Delete { id: Value },
}

fn document(value: Value, dates: &[String]) -> docweir::Result<bson::Document> {
    let mut document = json::parse_document(value)?;
    json::read_dates(&mut document, dates).map(|()| document)
}

fn insert(document: &bson::Document) -> docweir::Result<Op> {
    Ok(Op::Insert(document.try_into()?))
}

fn op(value: Value, dates: &[String]) -> docweir::Result<Op> {
    Ok(match serde_json::from_value(value).map_err(|cause| Error::Invalid(cause.to_string()))? {
        Message::Insert { doc, id } => {
            let mut document = document(doc, dates)?;
            if let Some(id) = id.map(json::parse).transpose()?
                && document.insert("_id", id.clone()).is_some_and(|own| own != id)
            {
                return Err(Error::Invalid("id and the document's _id differ; give one".into()));
            }
            insert(&document)?
        }
        Message::Replace { id, doc, upsert } => {
            Op::Replace { id: json::parse(id)?, document: document(doc, dates)?, upsert: upsert == Some(true) }
        }
        Message::Update { id, update, upsert } => {
            let setters = ["$set", "$setOnInsert", "$min", "$max", "$push", "$addToSet"];
            let dates: Vec<_> = setters
                .iter()
                .flat_map(|operator| dates.iter().map(move |path| format!("{operator}.{path}")))
                .collect();
            Op::Update { id: json::parse(id)?, update: document(update, &dates)?, upsert: upsert == Some(true) }
        }
        Message::Delete { id } => Op::Delete(json::parse(id)?),
    })
}

impl Service {
    /// Turns documents, or with `are_ops` messages that name their operation, into a buffer's messages.
    pub async fn messages(
        &self,
        name: &str,
        items: impl Iterator<Item = docweir::Result<Value>>,
        are_ops: bool,
    ) -> Result<Vec<Op>, Fault> {
        let buffer = self.buffer(name).await?;
        let dates: Vec<_> = buffer.settings().dates.iter().cloned().chain(buffer.time_field()).collect();
        let message = |(index, item): (usize, docweir::Result<Value>)| {
            let message =
                item.and_then(|item| if are_ops { op(item, &dates) } else { insert(&document(item, &dates)?) });
            message.map_err(|error| Fault::invalid(format!("message {}: {error}", index + 1)))
        };
        items.enumerate().map(message).collect()
    }

    /// Enqueues messages, whole or not at all.
    pub async fn enqueue(
        &self,
        name: &str,
        messages: Vec<Op>,
        key: Option<&str>,
        idempotency_key: Option<&str>,
    ) -> Result<Receipt, Fault> {
        let sending = self.buffer(name).await?.send(messages);
        let sending = key.into_iter().fold(sending, |sending, key| sending.key(key));
        Ok(idempotency_key.into_iter().fold(sending, |sending, key| sending.idempotency_key(key)).await?)
    }
}
