//! Sequences, optimistic locking and a write buffer for MongoDB 6.0 and later.
//!
//! Calls that arrive together share one round trip, and every write is applied at most once, through lost replies
//! and elections. Handles are cheap to clone, and only clones of one handle batch together.
//!
//! ```
//! use docweir::Weir;
//! use docweir::bson::{Document, doc};
//!
//! # #[tokio::main]
//! # async fn main() -> docweir::Result<()> {
//! # let uri = std::env::var("DOCWEIR_EXAMPLE_URI").expect("scripts/test sets it");
//! let weir = Weir::connect(&uri).await?;
//!
//! let tickets = weir.sequence("tickets").open().await?;
//! assert_eq!((tickets.next().await?, tickets.next().await?), (1, 2));
//!
//! let notes = weir.versioned::<Document>("notes").open().await?;
//! let mut mine = notes.create(doc! {"text": "first"}).await?;
//! let mut theirs = notes.get(mine.id()).await?;
//! theirs.insert("text", "second");
//! notes.save(&mut theirs).await?;
//! mine.insert("text", "too late");
//! assert!(matches!(notes.save(&mut mine).await, Err(docweir::Error::Stale { .. })));
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

pub mod buffer;
mod combiner;
mod db;
pub mod documents;
mod error;

pub mod json;
mod reply;
pub mod sequence;
mod singles;
mod transaction;
#[doc(hidden)]
pub mod uri;
mod value;

use std::sync::Arc;
use std::time::Duration;

pub use bson;
pub use error::{Error, Result};
pub use tokio_util::sync::CancellationToken;

use db::Db;

/// How long a call goes on trying.
const DEADLINE: Duration = Duration::from_secs(30);

/// A connection to one database.
#[derive(Clone)]
pub struct Weir {
    db: Arc<Db>,
}

impl Weir {
    /// Takes a connection string that names a database. The server need not be up yet.
    pub async fn connect(uri: &str) -> Result<Self> {
        Self::connect_with_deadline(uri, DEADLINE).await
    }

    /// The same, with calls that give up after `deadline` instead of 30 s.
    pub async fn connect_with_deadline(uri: &str, deadline: Duration) -> Result<Self> {
        Ok(Self { db: Arc::new(Db::new(uri, deadline).await?) })
    }

    /// Fails unless the primary answers.
    pub async fn ping(&self) -> Result<()> {
        self.db.ping().await
    }

    /// A series of numbers.
    pub fn sequence(&self, name: &str) -> sequence::Builder {
        sequence::Builder::new(self.db.clone(), name)
    }

    /// Documents that are numbered in `field` without a gap.
    pub fn gapless<T>(&self, collection: &str, field: &str) -> sequence::GaplessBuilder<T> {
        sequence::GaplessBuilder::new(
            self.sequence(collection).mode(sequence::Mode::Gapless).numbering(collection, field),
        )
    }

    /// Documents that are saved only if nobody else has changed them.
    pub fn versioned<T>(&self, collection: &str) -> documents::Builder<T> {
        documents::Builder::new(self.db.clone(), collection)
    }

    /// A queue of writes for one collection.
    pub fn buffer(&self, name: &str) -> buffer::Builder {
        buffer::Builder::new(self.db.clone(), name)
    }
}
