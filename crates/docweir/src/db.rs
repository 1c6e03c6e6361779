//! Commands to one database: reads that retry, and writes that are resent until their outcome is known.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use bson::{Document, RawDocumentBuf, Timestamp, cstr, rawdoc};
use mongodb::options::{ClientOptions, ReadPreference};
use mongodb::{Client, ClientSession, Database};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};

use crate::error::invalid;
use crate::reply::{Failure, Reply};
use crate::{Error, Result, uri};

/// The driver has no socket timeout, and a frozen primary is replaced within this time.
const ATTEMPT_MAX: Duration = Duration::from_secs(10);
const WIRE_VERSION_6_0: i32 = 17;

/// The driver hands a session to one caller after another, so its numbers rise only if all come from here.
static NEXT_WRITE: AtomicI64 = AtomicI64::new(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Topology {
    Standalone,
    ReplicaSet,
    Sharded,
}

pub struct Db {
    /// The driver never numbers a write of this client's.
    client: Client,
    pub database: Database,
    options: ClientOptions,
    pub deadline: Duration,
    topology: OnceCell<Topology>,
    /// For transactions, which the driver does number.
    transactional: OnceCell<Client>,
}

/// Waits that grow, with jitter, until a deadline.
pub struct Backoff {
    deadline: Instant,
    wait: Duration,
}

impl Backoff {
    pub fn new(patience: Duration) -> Self {
        Self { deadline: Instant::now() + patience, wait: Duration::from_millis(1) }
    }

    pub fn has_time(&self) -> bool {
        Instant::now() < self.deadline
    }

    /// Says whether there is time for another attempt.
    pub async fn wait(&mut self) -> bool {
        self.wait_at_most(Duration::from_millis(500)).await
    }

    pub async fn wait_at_most(&mut self, longest: Duration) -> bool {
        self.wait = longest.min(self.wait * 2);
        sleep(self.wait.mul_f64(rand::random())).await;
        self.has_time()
    }
}

impl Db {
    pub async fn new(address: &str, deadline: Duration) -> Result<Self> {
        let mut options = uri::parse(address).await.map_err(Error::Invalid)?;
        let Some(name) = options.default_database.clone() else {
            return invalid("the connection string names no database; write it like mongodb://HOST/DATABASE");
        };
        options.server_selection_timeout = Some(deadline.min(ATTEMPT_MAX) / 2);
        (options.selection_criteria, options.retry_writes) = (Some(ReadPreference::Primary.into()), Some(false));
        let client =
            Client::with_options(options.clone()).map_err(|error| Error::Invalid(uri::unusable(address, &error)))?;
        let (topology, transactional) = Default::default();
        Ok(Self { database: client.database(&name), client, options, deadline, topology, transactional })
    }

    pub async fn topology(&self) -> Result<Topology> {
        let ask = async || {
            let Reply(hello) = self.ask("admin", rawdoc! {"hello": 1}).await?;
            match (hello.get_str("msg"), hello.get_str("setName")) {
                _ if hello.get_i32("maxWireVersion").unwrap_or(0) < WIRE_VERSION_6_0 => {
                    invalid("this needs MongoDB 6.0 or later")
                }
                (Ok("isdbgrid"), _) => Ok(Topology::Sharded),
                (_, Ok(_)) => Ok(Topology::ReplicaSet),
                _ => Ok(Topology::Standalone),
            }
        };
        self.topology.get_or_try_init(ask).await.copied()
    }

    pub async fn ping(&self) -> Result<()> {
        Ok(self.ask("admin", rawdoc! {"ping": 1}).await.map(drop)?)
    }

    pub async fn transactional_session(&self) -> Result<ClientSession> {
        let connect = async || Client::with_options(self.options.clone()).map_err(Failure::from);
        let client = self.transactional.get_or_try_init(connect).await?;
        Ok(self.within(client.start_session().causal_consistency(false)).await?)
    }

    /// One attempt at a call of the driver's.
    pub async fn within<T>(&self, call: impl IntoFuture<Output = mongodb::error::Result<T>>) -> Result<T, Failure> {
        Ok(timeout(self.deadline.min(ATTEMPT_MAX), call).await.map_err(|_| Failure::silence())??)
    }

    /// A command that can be repeated freely, on any database.
    pub async fn ask(&self, database: &str, command: RawDocumentBuf) -> Result<Reply, Failure> {
        let (database, mut backoff) = (self.client.database(database), Backoff::new(self.deadline));
        let mut was_sent = false;
        loop {
            let reply = self.within(database.run_raw_command(command.clone()).as_raw()).await.map(Reply);
            match reply.and_then(|reply| reply.doubt().map_or(Ok(reply), Err)) {
                Err(failure) if failure.may_pass() && backoff.wait().await => was_sent |= failure.was_sent,
                outcome => return outcome.map_err(|last| Failure { was_sent: was_sent || last.was_sent, ..last }),
            }
        }
    }

    /// A write that can be repeated freely.
    pub async fn ensure(&self, command: &Document) -> Result<Reply> {
        let reply = match self.ask(self.database.name(), self.durable(command.try_into()?).await?).await {
            Err(failure) if failure.leaves_doubt() => return Err(Error::Unknown(failure.message)),
            reply => reply?,
        };
        reply.write_errors().next().map_or(Ok(()), Err)?;
        Ok(reply)
    }

    /// The first batch of a `find` or an `aggregate`, which nothing can roll back.
    pub async fn read(&self, command: &Document) -> Result<Reply> {
        self.read_after(command, None).await
    }

    /// The same, and never from before a write's time.
    pub async fn read_after(&self, command: &Document, time: Option<Timestamp>) -> Result<Reply> {
        let (mut raw, mut concern) = (RawDocumentBuf::try_from(command)?, rawdoc! {"level": "majority"});
        if command.contains_key("find") {
            raw.append(cstr!("singleBatch"), true);
            raw.append(cstr!("batchSize"), i32::MAX);
        }
        if let Some(time) = time {
            concern.append(cstr!("afterClusterTime"), time);
        }
        raw.append(cstr!("readConcern"), concern);
        Ok(self.ask(self.database.name(), raw).await?)
    }

    pub async fn find_one(&self, collection: &str, filter: Document) -> Result<Option<Document>> {
        let reply = self.read(&bson::doc! {"find": collection, "filter": filter, "limit": 1}).await?;
        Ok(reply.first_batch().next().map(Document::try_from).transpose()?)
    }

    async fn durable(&self, mut command: RawDocumentBuf) -> Result<RawDocumentBuf> {
        let is_alone = self.topology().await? == Topology::Standalone;
        command.append(
            cstr!("writeConcern"),
            if is_alone {
                rawdoc! {"j": true}
            } else {
                rawdoc! {"w": "majority"}
            },
        );
        Ok(command)
    }

    /// A write whose statements are each applied at most once: the server answers a resent one from its record.
    pub async fn write(&self, command: RawDocumentBuf) -> Result<Reply> {
        let (mut command, keeps_record) =
            (self.durable(command).await?, self.topology().await? != Topology::Standalone);
        let mut session = self.within(self.client.start_session().causal_consistency(false)).await?;
        if keeps_record {
            command.append(cstr!("txnNumber"), NEXT_WRITE.fetch_add(1, Ordering::Relaxed));
        }
        let (mut backoff, mut is_in_doubt) = (Backoff::new(self.deadline), false);
        loop {
            let attempt = self.database.run_raw_command(command.clone()).session(&mut session).as_raw();
            let failure =
                match self.within(attempt).await.map(Reply).and_then(|reply| reply.doubt().map_or(Ok(reply), Err)) {
                    Ok(reply) => return Ok(reply),
                    Err(failure) => failure,
                };
            is_in_doubt |= failure.leaves_doubt();
            if !(failure.may_pass() && (keeps_record || !is_in_doubt) && backoff.wait().await) {
                return Err(if is_in_doubt { Error::Unknown(failure.message) } else { failure.into() });
            }
        }
    }
}
