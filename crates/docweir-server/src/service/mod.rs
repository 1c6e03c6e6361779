//! The configured sequences, collections and buffers, each opened at its first use.

mod buffers;
mod documents;
mod sequences;

use std::collections::BTreeMap;
use std::time::Duration;

use docweir::buffer::{self, Buffer};
use docweir::documents::{self as versioned, Documents};
use docweir::sequence::{self, Mode, Sequence};
use docweir::{CancellationToken, Error, Weir};
use futures::future::join_all;
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use crate::Fault;
pub use documents::{Change, Precondition, Stored};

/// How long a start waits for clusters before it leaves their names to their first use.
const OPEN_WAIT: Duration = Duration::from_secs(3);

/// What a configuration file names. Nothing else can be reached.
#[derive(Default)]
pub struct Names {
    /// `[sequences.NAME]`
    pub sequences: BTreeMap<String, sequence::Settings>,
    /// `[documents.COLLECTION]`
    pub documents: BTreeMap<String, versioned::Settings>,
    /// `[buffers.NAME]`
    pub buffers: BTreeMap<String, buffer::Settings>,
}

struct Named<S, T> {
    section: &'static str,
    all: BTreeMap<String, (S, OnceCell<T>)>,
}

impl<S: Clone, T> Named<S, T> {
    fn new(section: &'static str, settings: BTreeMap<String, S>) -> Self {
        Self {
            section,
            all: settings.into_iter().map(|(name, settings)| (name, (settings, OnceCell::new()))).collect(),
        }
    }

    async fn get<F: Future<Output = docweir::Result<T>>>(
        &self,
        name: &str,
        open: impl FnOnce(S) -> F,
    ) -> Result<&T, Fault> {
        let section = self.section;
        let (settings, cell) = self
            .all
            .get(name)
            .ok_or_else(|| Fault::not_found(format!("the configuration has no [{section}.{name}]")))?;
        if let Some(opened) = cell.get() {
            return Ok(opened);
        }
        // Outside the cell, so that during an outage callers wait side by side and not in turn.
        let opened = Box::pin(open(settings.clone())).await.map_err(|error| match error {
            Error::Invalid(cause) => Error::Invalid(format!("[{section}.{name}]: {cause}")),
            other => other,
        })?;
        Ok(cell.get_or_init(async || opened).await)
    }
}

/// The operations of the write path, in JSON.
pub struct Service {
    weir: Option<Weir>,
    sequences: Named<sequence::Settings, Sequence>,
    documents: Named<versioned::Settings, Documents>,
    buffers: Named<buffer::Settings, Buffer>,
}

impl Service {
    /// `uri` has to name a database, unless `names` is empty.
    pub async fn new(uri: &str, mut names: Names) -> docweir::Result<Self> {
        for (name, gapless) in names.sequences.iter().filter(|(_, sequence)| sequence.mode == Mode::Gapless) {
            let collection = gapless.collection.as_ref().unwrap_or(name);
            if let Some(documents) = names.documents.get_mut(collection) {
                documents.numbered.extend(gapless.scoped_by.iter().chain([&gapless.field]).cloned());
            }
            if let Some((buffer, _)) =
                names.buffers.iter().find(|(name, buffer)| buffer.target.as_ref().unwrap_or(name) == collection)
            {
                return Err(Error::Invalid(format!(
                    "the buffer {buffer} could leave gaps in the numbers of {collection}; give it another target"
                )));
            }
        }
        let is_empty = names.sequences.is_empty() && names.documents.is_empty() && names.buffers.is_empty();
        Ok(Self {
            weir: if is_empty { None } else { Some(Weir::connect(uri).await?) },
            sequences: Named::new("sequences", names.sequences),
            documents: Named::new("documents", names.documents),
            buffers: Named::new("buffers", names.buffers),
        })
    }

    fn weir(&self) -> &Weir {
        self.weir.as_ref().expect("there is one if anything is named")
    }

    async fn sequence(&self, name: &str) -> Result<&Sequence, Fault> {
        self.sequences.get(name, |settings| self.weir().sequence(name).settings(settings).open()).await
    }

    async fn documents(&self, name: &str) -> Result<&Documents, Fault> {
        let open = async |settings| {
            Ok(self.weir().versioned::<bson::Document>(name).settings(settings).open().await?.documents().clone())
        };
        self.documents.get(name, open).await
    }

    /// A configured buffer.
    pub async fn buffer(&self, name: &str) -> Result<&Buffer, Fault> {
        self.buffers.get(name, |settings| self.weir().buffer(name).settings(settings).open()).await
    }

    /// The configured buffers' names.
    pub fn buffer_names(&self) -> impl Iterator<Item = &str> {
        self.buffers.all.keys().map(String::as_str)
    }

    /// Fails on a name whose settings are wrong. One whose cluster is down is left for later.
    pub async fn open_all(&self) -> Result<(), Fault> {
        let opens = futures::future::join3(
            join_all(self.sequences.all.keys().map(async |name| self.sequence(name).await.err())),
            join_all(self.documents.all.keys().map(async |name| self.documents(name).await.err())),
            join_all(self.buffer_names().map(async |name| self.buffer(name).await.err())),
        );
        let Ok((sequences, documents, buffers)) = timeout(OPEN_WAIT, opens).await else {
            tracing::warn!("MongoDB does not answer yet; requests that need it will wait for it");
            return Ok(());
        };
        [sequences, documents, buffers]
            .into_iter()
            .flatten()
            .flatten()
            .find(|fault| fault.error != "unavailable")
            .map_or(Ok(()), Err)
    }

    /// Drains a buffer until `shutdown`, once it can be opened.
    pub async fn drain(&self, name: &str, shutdown: CancellationToken) {
        while let Some(opened) = shutdown.run_until_cancelled(self.buffer(name)).await {
            match opened {
                Ok(buffer) => return buffer.drainer().run(shutdown).await,
                Err(fault) => tracing::warn!("buffer {name}: cannot open it: {fault}"),
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Whether the clusters that writes go to answer: each buffer's own, or without buffers the main one.
    pub(crate) async fn is_ready(&self) -> bool {
        let buffers = join_all(self.buffer_names().map(async |name| self.buffer(name).await.ok()?.ping().await.ok()));
        let main = async { self.weir.is_none() || !self.buffers.all.is_empty() || self.weir().ping().await.is_ok() };
        timeout(OPEN_WAIT, futures::future::join(buffers, main))
            .await
            .is_ok_and(|(buffers, main)| main && !buffers.contains(&None))
    }
}
