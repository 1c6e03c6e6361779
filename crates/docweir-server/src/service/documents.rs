//! Versioned documents, in JSON.

use bson::Document;
use docweir::documents::{Documents, Idempotency};
use docweir::{Error, json};
use serde_json::Value;

use super::Service;
use crate::Fault;

/// A document as it is stored.
pub struct Stored {
    /// Its `_id`, as an address spells it.
    pub id: String,
    /// In quotes, as in the header.
    pub etag: String,
    /// As relaxed Extended JSON.
    pub document: Value,
}

/// An edit of a document.
#[derive(Debug)]
pub enum Change {
    /// The whole document.
    Put(Value),
    /// A JSON merge patch.
    Patch(Value),
    /// The document as it was read, and as it should be.
    Merge(Value, Value),
}

/// The ETags of an `If-Match`; `*` stands for whatever is the latest.
#[derive(Clone, Debug)]
pub struct Precondition(pub String);

impl Precondition {
    pub(crate) fn matches(&self, etag: &str) -> bool {
        // A proxy that compresses an answer marks its ETag weak.
        let bare = |tag: &str| tag.trim().trim_start_matches("W/").trim_matches('"').to_owned();
        self.0.split(',').any(|tag| tag.trim() == "*" || bare(tag) == bare(etag))
    }

    fn check(&self, documents: &Documents, current: &Document) -> docweir::Result<()> {
        if self.0 == "*" || self.matches(&documents.etag(current)) {
            Ok(())
        } else {
            Err(Error::Stale { current: current.clone().into() })
        }
    }
}

fn quoted(documents: &Documents, document: &Document) -> String {
    format!("\"{}\"", documents.etag(document))
}

fn answer(documents: &Documents, outcome: docweir::Result<Document>) -> Result<Stored, Fault> {
    let document = outcome.map_err(|error| fault(documents, error))?;
    let id = document.get("_id").and_then(|id| documents.settings().id_type.text(id).ok()).unwrap_or_default();
    Ok(Stored { id, etag: quoted(documents, &document), document: json::render_document(&document) })
}

fn fault(documents: &Documents, error: Error) -> Fault {
    let etag = match &error {
        Error::Stale { current } | Error::Conflict { current, .. } => Some(quoted(documents, current)),
        _ => None,
    };
    let mut fault = Fault::from(error);
    fault.etag = etag;
    fault
}

fn once(key: Option<&str>, request: impl FnOnce() -> String) -> docweir::Result<Option<Idempotency>> {
    key.map(|key| Idempotency::new(key, request().as_bytes())).transpose()
}

impl Service {
    /// Reads a document.
    pub async fn get(&self, collection: &str, id: &str) -> Result<Stored, Fault> {
        let documents = self.documents(collection).await?;
        answer(documents, documents.get(documents.settings().id_type.parse(id)?).await)
    }

    /// Stores a new document.
    pub async fn create(
        &self,
        collection: &str,
        document: Value,
        idempotency_key: Option<&str>,
    ) -> Result<Stored, Fault> {
        let documents = self.documents(collection).await?;
        let (once, settings) = (once(idempotency_key, || format!("create {document}"))?, documents.settings());
        let mut document = json::parse_document(document)?;
        json::read_dates(&mut document, &settings.dates)?;
        let id = match document.get("_id") {
            Some(bson::Bson::String(text)) if settings.id_type != docweir::documents::IdType::Json => {
                settings.id_type.parse(text)?
            }
            Some(id) => id.clone(),
            None => settings.id_type.fresh(),
        };
        settings.id_type.text(&id)?;
        document.insert("_id", id);
        answer(documents, documents.create(document, once.as_ref()).await)
    }

    /// Edits a document, if it is what the precondition says.
    pub async fn change(
        &self,
        collection: &str,
        id: &str,
        change: Change,
        precondition: Precondition,
        idempotency_key: Option<&str>,
    ) -> Result<Stored, Fault> {
        let documents = self.documents(collection).await?;
        let (text, shared) = (change.describe(), documents.clone());
        let once = once(idempotency_key, || format!("{id:?} {precondition:?} {text}"))?;
        let edit = move |current: &Document| {
            precondition.check(&shared, current)?;
            let with_dates =
                |mut document| json::read_dates(&mut document, &shared.settings().dates).map(|()| document);
            match &change {
                Change::Put(document) => with_dates(json::parse_like(document, current)?),
                Change::Patch(patch) => with_dates(json::patch(patch, current)?),
                Change::Merge(base, mine) => {
                    let base = with_dates(json::parse_like(base, current)?)?;
                    shared.merged(&base, with_dates(json::parse_like(mine, &base)?)?, current)
                }
            }
        };
        answer(
            documents,
            documents.edit(documents.settings().id_type.parse(id)?, text.len(), once.as_ref(), edit).await,
        )
    }

    /// Deletes a document, if it is what the precondition says.
    pub async fn delete(
        &self,
        collection: &str,
        id: &str,
        precondition: Precondition,
        idempotency_key: Option<&str>,
    ) -> Result<(), Fault> {
        let documents = self.documents(collection).await?;
        let once = once(idempotency_key, || format!("{id:?} {precondition:?} delete"))?;
        let deleted = documents.delete(documents.settings().id_type.parse(id)?, once.as_ref(), |current| {
            precondition.check(documents, current)
        });
        deleted.await.map_err(|error| fault(documents, error))
    }
}

impl Change {
    fn describe(&self) -> String {
        match self {
            Self::Put(document) => format!("put {document}"),
            Self::Patch(patch) => format!("patch {patch}"),
            Self::Merge(base, mine) => format!("merge {base} {mine}"),
        }
    }
}
