//! Optimistic locking: a save applies only if the document is still what was read.
//!
//! ```
//! use docweir::documents::Preset;
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Post {
//!     title: String,
//!     likes: i64,
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> docweir::Result<()> {
//! # let weir = docweir::Weir::connect(&std::env::var("DOCWEIR_EXAMPLE_URI").unwrap()).await?;
//! let posts = weir.versioned::<Post>("posts").preset(Preset::Mongoose).open().await?;
//! let mut post = posts.create(Post { title: "Old".into(), likes: 0 }).await?;
//!
//! let likes = posts.update(post.id(), |post| {
//!     post.likes += 1;
//!     Ok(post.likes)
//! });
//! assert_eq!(likes.await?, 1);
//!
//! // A plain save would be stale now. A merge keeps both changes.
//! post.title = "New".into();
//! posts.save_merging(&mut post).await?;
//! assert_eq!((post.title.as_str(), post.likes), ("New", 1));
//! # Ok(())
//! # }
//! ```

mod editor;
mod merge;
mod receipts;
mod rules;
mod settings;
mod store;
mod untyped;

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bson::{Bson, Document};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
pub use receipts::Idempotency;
pub use settings::{Builder, Guard, IdType, Preset, Settings};
pub use untyped::Documents;

/// A value, with the document that it was read from.
#[derive(Clone, Debug)]
pub struct Loaded<T> {
    value: T,
    stored: Document,
}

impl<T> Deref for Loaded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Loaded<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: Serialize + DeserializeOwned> Loaded<T> {
    /// Starts from a stored document, such as the current one in a stale error.
    pub fn new(stored: Document) -> Result<Self> {
        Ok(Self { value: bson::deserialize_from_document(stored.clone())?, stored })
    }

    /// The document's `_id`.
    pub fn id(&self) -> Bson {
        self.stored.get("_id").cloned().unwrap_or_default()
    }

    /// The document as it was read or last saved, with the fields that `T` lacks.
    pub fn stored(&self) -> &Document {
        &self.stored
    }

    /// The value alone.
    pub fn into_inner(self) -> T {
        self.value
    }

    fn edited(&self) -> Result<Document> {
        let base = bson::serialize_to_document(&Self::new(self.stored.clone())?.value)?;
        Ok(merge::apply(&self.stored, &base, &bson::serialize_to_document(&self.value)?))
    }
}

/// A versioned collection, seen as values of `T`. [`bson::Document`] is such a type too.
pub struct Versioned<T> {
    documents: Documents,
    of: PhantomData<fn(T) -> T>,
}

impl<T> Clone for Versioned<T> {
    fn clone(&self) -> Self {
        Self { documents: self.documents.clone(), of: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> Versioned<T> {
    /// The same collection in whole documents.
    pub fn documents(&self) -> &Documents {
        &self.documents
    }

    /// Reads a document.
    pub async fn get(&self, id: impl Into<Bson>) -> Result<Loaded<T>> {
        Loaded::new(self.documents.get(id.into()).await?)
    }

    /// Stores a new document with its first version.
    pub async fn create(&self, value: T) -> Result<Loaded<T>> {
        Loaded::new(self.documents.create(bson::serialize_to_document(&value)?, None).await?)
    }

    /// Stores the changes, unless the document has changed since it was read. The handle can then be saved again.
    pub async fn save(&self, loaded: &mut Loaded<T>) -> Result<()> {
        *loaded = Loaded::new(self.documents.save(&loaded.stored, loaded.edited()?, None).await?)?;
        Ok(())
    }

    /// The same, and safe to repeat under the same key, even from another process.
    pub async fn save_once(&self, loaded: &mut Loaded<T>, idempotency_key: &str) -> Result<()> {
        let edited = loaded.edited()?;
        let request = Idempotency::new(idempotency_key, &edited.to_vec()?)?;
        *loaded = Loaded::new(self.documents.save(&loaded.stored, edited, Some(&request)).await?)?;
        Ok(())
    }

    /// Saves each, with a result for each.
    pub async fn save_all(&self, all: &mut [Loaded<T>]) -> Vec<Result<()>> {
        futures::future::join_all(all.iter_mut().map(|loaded| self.save(loaded))).await
    }

    /// Saves beside others' changes to other fields. That can break a rule that spans fields.
    pub async fn save_merging(&self, loaded: &mut Loaded<T>) -> Result<()> {
        let (documents, base, mine) = (self.documents.clone(), loaded.stored.clone(), loaded.edited()?);
        let merge = move |current: &Document| Ok((documents.merged(&base, mine.clone(), current)?, ()));
        *loaded = Loaded::new(Arc::unwrap_or_clone(self.documents.queue(loaded.id(), 0, merge).await?.0))?;
        Ok(())
    }

    /// Deletes the document, unless it has changed since it was read.
    pub async fn delete(&self, loaded: &Loaded<T>) -> Result<()> {
        self.documents.store.delete(&loaded.stored).await
    }

    /// Stores what `change` makes of the current document, and returns its output.
    ///
    /// `change` runs again if another process was first, so it must have no side effects. To give up, it returns
    /// an error such as [`crate::Error::Rejected`].
    pub async fn update<R: Send + 'static>(
        &self,
        id: impl Into<Bson>,
        change: impl Fn(&mut T) -> Result<R> + Send + Sync + 'static,
    ) -> Result<R> {
        let edit = move |current: &Document| {
            let mut value: T = bson::deserialize_from_document(current.clone())?;
            let base = bson::serialize_to_document(&value)?;
            let output = change(&mut value)?;
            Ok((merge::apply(current, &base, &bson::serialize_to_document(&value)?), output))
        };
        Ok(self.documents.queue(id.into(), 0, edit).await?.1)
    }
}
