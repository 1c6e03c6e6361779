//! A versioned collection, in whole documents.

use std::sync::Arc;

use bson::{Bson, Document, doc};

use super::editor::{Edit, Editor};
use super::receipts::{Idempotency, Planned, Receipts};
use super::rules::Rules;
use super::store::{Store, update_command};
use super::{Settings, merge};
use crate::combiner::Combiner;
use crate::db::{Db, Topology};
use crate::singles::insert_command;
use crate::value::{self, Keyed};
use crate::{Error, Result};

/// A versioned collection, for callers that hold no document between calls, as over HTTP.
#[derive(Clone)]
pub struct Documents {
    pub(super) store: Arc<Store>,
    editor: Arc<Combiner<Editor>>,
    receipts: Arc<Receipts>,
}

async fn shard_key(db: &Db, collection: &str) -> Result<Vec<String>> {
    if db.topology().await? != Topology::Sharded {
        return Ok(vec![]);
    }
    let find = bson::rawdoc! {"find": "collections", "filter": {"_id": format!("{}.{collection}", db.database.name())}};
    let reply = db.ask("config", find).await.map_err(|failure| match failure.may_pass() {
        true => failure.into(),
        false => {
            Error::Invalid(format!("cannot read the shard key of {collection}; set shard_key, to [] if it has none"))
        }
    })?;
    let key = reply.first_batch().next().map(|entry| Document::try_from(entry.get_document("key")?)).transpose()?;
    Ok(key.unwrap_or_default().into_iter().map(|(path, _)| path).collect())
}

impl Documents {
    pub(super) async fn open(db: Arc<Db>, collection: String, settings: Settings) -> Result<Self> {
        value::field_name("version", &settings.version)?;
        settings.ignore.iter().try_for_each(|field| value::field_name("ignore", field).map(drop))?;
        if settings.ignore.contains(&settings.version) {
            return crate::error::invalid("the version field cannot be ignored");
        }
        let mut shard_key = match settings.shard_key.clone() {
            Some(fields) => fields,
            None => shard_key(&db, &collection).await?,
        };
        shard_key.retain(|path| path.split('.').next() != Some("_id"));
        let store = Arc::new(Store::new(db, Rules { collection, settings, shard_key }));
        Ok(Self { editor: Combiner::new(Editor(store.clone())), store, receipts: Arc::default() })
    }

    /// Its settings.
    pub fn settings(&self) -> &Settings {
        &self.store.rules.settings
    }

    /// A hash of the document, less its ignored fields.
    pub fn etag(&self, document: &Document) -> String {
        self.store.rules.etag(document)
    }

    /// The stored document.
    pub async fn get(&self, id: Bson) -> Result<Document> {
        self.store.get(id).await
    }

    /// Stores a new document with its first version, and returns it.
    pub async fn create(&self, document: Document, once: Option<&Idempotency>) -> Result<Document> {
        let document = self.store.rules.first(value::with_id(document, None)?)?;
        let Some(request) = once else { return self.store.insert(&document).await.map(|()| document) };
        let plan = || async {
            let command = insert_command(&self.store.rules.collection, [value::encode(&document)?], true);
            Ok(Planned { command, result: document.clone(), before: None })
        };
        self.receipts.once(&self.store, request, false, plan).await
    }

    /// Stores what `edit` makes of the current document, and returns that. `edit` runs again if another write was first.
    ///
    /// `bytes` is about what `edit` holds, which counts against the queue's limit.
    pub async fn edit(
        &self,
        id: Bson,
        bytes: usize,
        once: Option<&Idempotency>,
        edit: impl Fn(&Document) -> Result<Document> + Send + Sync + 'static,
    ) -> Result<Document> {
        let Some(request) = once else {
            return Ok(Arc::unwrap_or_clone(self.queue(id, bytes, move |current| Ok((edit(current)?, ()))).await?.0));
        };
        let plan = || async {
            let before = self.get(id.clone()).await?;
            self.plan_save(&before, edit(&before)?)
        };
        self.receipts.once(&self.store, request, true, plan).await
    }

    /// Deletes the document if `check` passes it. `check` runs again if another write was first.
    pub async fn delete(
        &self,
        id: Bson,
        once: Option<&Idempotency>,
        check: impl Fn(&Document) -> Result<()>,
    ) -> Result<()> {
        let checked = || async { self.get(id.clone()).await.and_then(|before| check(&before).map(|()| before)) };
        if let Some(request) = once {
            let plan = || async {
                let before = checked().await?;
                Ok(Planned { command: self.store.rules.delete(&before)?, result: doc! {}, before: Some(before) })
            };
            return self.receipts.once(&self.store, request, true, plan).await.map(drop);
        }
        let mut backoff = crate::db::Backoff::new(self.store.db.deadline);
        loop {
            match self.store.delete(&checked().await?).await {
                Err(Error::Stale { .. }) if backoff.wait().await => {}
                outcome => return outcome,
            }
        }
    }

    /// `current` with the changes from `base` to `mine`, or [`Error::Conflict`]. Nothing is stored.
    pub fn merged(&self, base: &Document, mine: Document, current: &Document) -> Result<Document> {
        let mine = self.store.rules.restrain(base, mine);
        merge::merge(base, &mine, current).map_err(|paths| Error::Conflict { paths, current: current.clone().into() })
    }

    pub(super) async fn queue<R: Send + 'static>(
        &self,
        id: Bson,
        bytes: usize,
        edit: impl Fn(&Document) -> Result<(Document, R)> + Send + Sync + 'static,
    ) -> Result<(Arc<Document>, R)> {
        let edit: Edit = Box::new(move |current| edit(current).map(|(edited, output)| (edited, Box::new(output) as _)));
        let (document, output) = self.editor.call(Keyed::new(id)?, edit, bytes).await?;
        Ok((document, *output.downcast().expect("each call gets its own edit's output")))
    }

    /// Stores `edited` over `before`, and returns what is stored.
    pub(super) async fn save(
        &self,
        before: &Document,
        edited: Document,
        once: Option<&Idempotency>,
    ) -> Result<Document> {
        if let Some(request) = once {
            return self
                .receipts
                .once(&self.store, request, false, || async { self.plan_save(before, edited.clone()) })
                .await;
        }
        let next = self.store.rules.next(before, edited)?;
        self.store.save(before, &next).await.map(|()| next)
    }

    fn plan_save(&self, before: &Document, edited: Document) -> Result<Planned> {
        let rules = &self.store.rules;
        let result = rules.next(before, edited)?;
        Ok(Planned {
            command: update_command(&rules.collection, [rules.save(before, &result)?.statement]),
            result,
            before: Some(before.clone()),
        })
    }
}
