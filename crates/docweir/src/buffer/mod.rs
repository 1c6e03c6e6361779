//! A durable queue of writes in front of one collection. It absorbs bursts, can be paused, and drops nothing.
//!
//! ```
//! use docweir::CancellationToken;
//! use docweir::bson::doc;
//! use docweir::buffer::Op;
//!
//! # #[tokio::main]
//! # async fn main() -> docweir::Result<()> {
//! # let weir = docweir::Weir::connect(&std::env::var("DOCWEIR_EXAMPLE_URI").unwrap()).await?;
//! let metrics = weir.buffer("metrics").open().await?;
//! metrics.insert(&doc! {"_id": "web-1", "hits": 0}).await?;
//! let hit = Op::update("web-1", doc! {"$inc": {"hits": 1}});
//! let receipt = metrics.send([hit]).idempotency_key("request-7").await?;
//!
//! let shutdown = CancellationToken::new();
//! tokio::spawn(metrics.drainer().run(shutdown.clone()));
//! metrics.drained(&receipt).await?;
//! # assert_eq!(metrics.status().await?.partitions[0].done, 2);
//! # Ok(())
//! # }
//! ```

mod control;
mod dead;
mod drainer;
mod enqueue;
mod feed;
mod lease;
mod log;
mod op;
mod settings;
mod target;
mod tenure;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;

use crate::combiner::Combiner;
use crate::db::Db;
use crate::error::invalid;
use crate::{Error, Result, value};
pub use control::{Imported, PartitionStatus, Paused, Status};
pub use dead::{DeadLetter, DeadPage};
pub use drainer::Drainer;
use enqueue::{Enqueuer, Request};
use lease::Leases;
use log::Log;
pub use op::Op;
use op::{Message, Verb};
pub use settings::{Builder, Settings};

const PARTITIONS_MAX: u32 = 256;

/// Where a request's messages are stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Receipt {
    /// Their partition.
    pub partition: u32,
    /// The offset of the first.
    pub offset: i64,
    /// How many there are.
    pub count: i64,
}

struct Inner {
    main: Arc<Db>,
    target: String,
    log: Arc<Log>,
    leases: Leases,
    /// By partition, so that a drainer in this process need not poll.
    enqueued: Vec<Notify>,
    resumed: Notify,
}

/// A queue of writes for one collection.
#[derive(Clone)]
pub struct Buffer {
    inner: Arc<Inner>,
    enqueuer: Arc<Combiner<Enqueuer>>,
}

/// A request that is sent when it is awaited.
#[must_use]
pub struct Sending<'a> {
    buffer: &'a Buffer,
    ops: Vec<Op>,
    key: Option<String>,
    idempotency_key: Option<String>,
}

impl Buffer {
    async fn open(main: Arc<Db>, name: String, settings: Settings) -> Result<Self> {
        if name.is_empty() || name.len() > 100 || name.contains(['$', '\0']) {
            return invalid("a buffer's name must have 1 to 100 bytes, and no $");
        }
        if !(1..=PARTITIONS_MAX).contains(&settings.partitions) || settings.max_rate == Some(0) {
            return invalid(format!("partitions must lie between 1 and {PARTITIONS_MAX}, and max_rate above 0"));
        }
        let db = match &settings.uri {
            Some(uri) => Arc::new(Db::new(uri, main.deadline).await?),
            None => main.clone(),
        };
        let target = settings.target.clone().unwrap_or_else(|| name.clone());
        let enqueued = (0..settings.partitions).map(|_| Notify::new()).collect();
        let log = Arc::new(Log::open(db, name, settings).await?);
        let (leases, enqueuer) = (Leases { db: main.clone(), uuid: log.uuid }, Combiner::new(Enqueuer(log.clone())));
        Ok(Self { inner: Arc::new(Inner { main, target, log, leases, enqueued, resumed: Notify::new() }), enqueuer })
    }

    /// Its settings.
    pub fn settings(&self) -> &Settings {
        &self.inner.log.settings
    }

    /// Fails unless the primary of its own cluster answers.
    pub async fn ping(&self) -> Result<()> {
        self.inner.log.db.ping().await
    }

    /// The time field of its target, once a drainer has found that to be a time series.
    pub fn time_field(&self) -> Option<String> {
        self.inner.log.known().target.as_ref()?.time_field.clone()
    }

    /// Enqueues one insert. It is durable on return.
    pub async fn insert(&self, document: &impl Serialize) -> Result<Receipt> {
        self.send([Op::insert(document)?]).run().await
    }

    /// Enqueues messages, whole or not at all. They are durable once this is awaited.
    pub fn send(&self, ops: impl IntoIterator<Item = Op>) -> Sending<'_> {
        Sending { buffer: self, ops: ops.into_iter().collect(), key: None, idempotency_key: None }
    }

    /// A drainer, to be run.
    pub fn drainer(&self) -> Drainer {
        Drainer::new(self.inner.clone())
    }

    /// Waits, without a limit, until a request's messages are applied or dead letters.
    pub async fn drained(&self, receipt: &Receipt) -> Result<()> {
        let mut wait = Duration::from_millis(2);
        loop {
            match self.inner.log.state().await?.parts.get(receipt.partition as usize) {
                None => return invalid("the receipt is from another buffer"),
                Some(part) if part.done >= receipt.offset + receipt.count => return Ok(()),
                Some(_) => tokio::time::sleep(wait).await,
            }
            wait = (wait * 2).min(Duration::from_millis(50));
        }
    }

    /// Queues a request at once, so that requests keep the order of the calls.
    fn enqueue(&self, partition: u32, request: Request) -> impl Future<Output = Result<Receipt>> {
        let bytes = request.body.len() + request.once.as_ref().map_or(0, |(key, _)| 2 * key.len() + 128);
        self.enqueuer
            .call(partition, request, bytes)
            .inspect(move |_| self.inner.enqueued[partition as usize].notify_waiters())
    }

    /// Refuses what the target is known not to take.
    fn check(&self, body: &[u8]) -> Result<()> {
        let state = self.inner.log.known();
        let Some(target) = state.target.as_ref().filter(|target| !target.is_exact) else { return Ok(()) };
        Message::all(body).try_for_each(|message| match &target.time_field {
            _ if message.verb != Verb::Insert => {
                invalid("the target takes no transactions, so its buffer takes only inserts")
            }
            Some(field) if message.statement.get_datetime(field).is_err() => {
                invalid(format!("the target is a time series, so {field} must be a date"))
            }
            _ => Ok(()),
        })
    }
}

impl Sending<'_> {
    /// Requests with the same key keep their order. With several partitions, only inserts may go without.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// A repeat under this key, within `retain`, stores nothing and gets the first answer.
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        Self { idempotency_key: Some(key.into()), ..self }
    }

    async fn run(self) -> Result<Receipt> {
        let (partitions, count) = (self.buffer.settings().partitions, self.ops.len() as i64);
        if count == 0 {
            return invalid("the request holds no message");
        }
        let idempotency_key =
            self.idempotency_key.as_deref().map(|key| value::short_text("an idempotency key", key)).transpose()?;
        let (mut body, mut hash) = (
            Vec::new(),
            idempotency_key.map(|_| Sha256::new_with_prefix(value::digest(self.key.as_deref().map(str::as_bytes)))),
        );
        for op in self.ops {
            let verb = op.write(&mut body, &mut |bytes| hash.iter_mut().for_each(|hash| hash.update(bytes)))?;
            if verb != Verb::Insert && partitions > 1 && self.key.is_none() {
                return invalid("with several partitions, anything but an insert needs a key, which keeps its order");
            }
            if body.len() > value::DOCUMENT_BYTES_MAX {
                return Err(Error::TooLarge("the request is over 15 MiB as BSON; send it in parts".into()));
            }
        }
        self.buffer.check(&body)?;
        let partition = match self.key.as_deref().or(idempotency_key) {
            _ if partitions == 1 => 0,
            Some(key) => {
                u32::from_le_bytes(*value::digest([key.as_bytes()]).first_chunk().expect("a hash is longer"))
                    % partitions
            }
            None => rand::random_range(0..partitions),
        };
        let once = idempotency_key.zip(hash).map(|(key, hash)| (key.to_owned(), value::hex(&hash.finalize()[..16])));
        self.buffer.enqueue(partition, Request { body, count, once }).await
    }
}

impl<'a> IntoFuture for Sending<'a> {
    type Output = Result<Receipt>;
    type IntoFuture = BoxFuture<'a, Result<Receipt>>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}
