//! One connection to a Hive metastore.

use std::fmt::Debug;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hive_metastore::{
    CheckLockRequest, Database, EnvironmentContext, GetTableRequest, LockComponent, LockLevel, LockRequest, LockState,
    LockType, ShowLocksRequest, Table, ThriftHiveMetastoreClient, ThriftHiveMetastoreClientBuilder,
    ThriftHiveMetastoreCreateDatabaseException, ThriftHiveMetastoreGetDatabaseException,
    ThriftHiveMetastoreGetTableReqException, UnlockRequest,
};
use pilota::FastStr;
use tokio::time::{Instant, sleep};
use volo_thrift::codec::default::DefaultMakeCodec;
use volo_thrift::{ClientError, MaybeException};

use crate::entry::Name;
use crate::{Error, HiveAddress, Result};

const CONNECT_MAX: Duration = Duration::from_secs(3);
const CALL_MAX: Duration = Duration::from_secs(20);
const LOCK_WAIT_MAX: Duration = Duration::from_secs(30);
const AGENT: &str = "docweir";

pub struct Metastore {
    address: HiveAddress,
    /// The server that answered last.
    preferred: AtomicUsize,
}

pub struct Session(ThriftHiveMetastoreClient);

pub fn text(text: &str) -> FastStr {
    FastStr::new(text)
}

/// Who Hadoop would say that we are.
pub fn user() -> FastStr {
    static USER: LazyLock<String> = LazyLock::new(|| {
        let login = || String::from_utf8(Command::new("id").arg("-un").output().ok()?.stdout).ok();
        let name = std::env::var("HADOOP_USER_NAME").ok().or_else(login).filter(|name| !name.trim().is_empty());
        name.map_or(AGENT.to_owned(), |name| name.trim().to_owned())
    });
    text(&USER)
}

fn answer<T, E: Debug>(reply: Result<MaybeException<T, E>, ClientError>) -> Result<T> {
    match reply {
        Ok(MaybeException::Ok(value)) => Ok(value),
        Ok(MaybeException::Exception(refusal)) => Err(Error(format!("the metastore refuses: {refusal:?}"))),
        Err(cause) => Err(Error(format!("the metastore does not answer: {cause}"))),
    }
}

impl Metastore {
    pub fn new(address: HiveAddress) -> Self {
        Self { address, preferred: AtomicUsize::new(0) }
    }

    /// Connects to the first server that answers.
    pub async fn session(&self) -> Result<Session> {
        let (servers, mut causes) = (self.address.0.iter().enumerate().cycle(), Vec::new());
        for (index, (host, port)) in servers.skip(self.preferred.load(Ordering::Relaxed)).take(self.address.0.len()) {
            match Session::open(host, *port).await {
                Ok(session) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(session);
                }
                Err(cause) => causes.push(format!("{host}:{port}: {cause}")),
            }
        }
        Err(Error(format!("{}; check the address, and that it needs no Kerberos", causes.join("; "))))
    }
}

impl Session {
    async fn open(host: &str, port: u16) -> Result<Self> {
        let mut failure = Error("the name has no address".into());
        for address in tokio::net::lookup_host((host, port)).await.map_err(|cause| Error(cause.to_string()))? {
            let builder = ThriftHiveMetastoreClientBuilder::new("metastore").address(address);
            let builder = builder.connect_timeout(Some(CONNECT_MAX)).rpc_timeout(Some(CALL_MAX));
            let client = builder.make_codec(DefaultMakeCodec::buffered()).build();
            match answer(client.set_ugi(user(), vec![]).await) {
                Ok(_) => return Ok(Self(client)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub async fn table(&self, name: &Name) -> Result<Option<Table>> {
        // Hive 4.0.1 has dropped the plain `get_table`.
        let request =
            GetTableRequest { db_name: text(&name.database), tbl_name: text(&name.table), capabilities: None };
        match self.0.get_table_req(request).await {
            Ok(MaybeException::Exception(ThriftHiveMetastoreGetTableReqException::O2(_))) => Ok(None),
            reply => answer(reply).map(|found| Some(found.table)),
        }
    }

    pub async fn database(&self, name: &Name) -> Result<Option<Database>> {
        match self.0.get_database(text(&name.database)).await {
            Ok(MaybeException::Exception(ThriftHiveMetastoreGetDatabaseException::O1(_))) => Ok(None),
            reply => answer(reply).map(Some),
        }
    }

    /// Makes the table, and `database` first if it is missing.
    pub async fn create(&self, name: &Name, database: Database, table: Table) -> Result<()> {
        if self.database(name).await?.is_none() {
            match self.0.create_database(Database { name: Some(text(&name.database)), ..database }).await {
                Ok(MaybeException::Exception(ThriftHiveMetastoreCreateDatabaseException::O1(_))) => {}
                reply => answer(reply)?,
            }
        }
        answer(self.0.create_table(table).await)
    }

    pub async fn alter(&self, name: &Name, table: Table, context: &[(&str, &str)]) -> Result<()> {
        // Otherwise it refuses some widenings, such as bigint to decimal. The setting lasts for this connection.
        answer(
            self.0.set_meta_conf(text("hive.metastore.disallow.incompatible.col.type.changes"), text("false")).await,
        )?;
        let context = EnvironmentContext {
            properties: Some(context.iter().map(|(key, value)| (text(key), text(value))).collect()),
        };
        answer(
            self.0.alter_table_with_environment_context(text(&name.database), text(&name.table), table, context).await,
        )
    }

    /// Runs `work` under the table's exclusive lock, as Paimon's and Iceberg's own catalogs take it.
    pub async fn locked(&self, name: &Name, work: impl Future<Output = Result<()>>) -> Result<()> {
        let component = LockComponent {
            r#type: LockType::EXCLUSIVE,
            level: LockLevel::TABLE,
            dbname: text(&name.database),
            tablename: Some(text(&name.table)),
            ..Default::default()
        };
        let (hostname, agent_info) = (text(AGENT), Some(text(AGENT)));
        let request = LockRequest { component: vec![component], txnid: None, user: user(), hostname, agent_info };
        let lock = answer(self.0.lock(request).await)?;
        let outcome = async {
            if lock.state != LockState::ACQUIRED {
                self.await_lock(name, lock.lockid).await?;
            }
            work.await
        };
        let outcome = outcome.await;
        outcome.and(answer(self.0.unlock(UnlockRequest { lockid: lock.lockid }).await))
    }

    async fn await_lock(&self, name: &Name, lockid: i64) -> Result<()> {
        // A table has one owner, so another lock of docweir's on it is one that a kill has left.
        let request = ShowLocksRequest {
            dbname: Some(text(&name.database)),
            tablename: Some(text(&name.table)),
            ..Default::default()
        };
        let locks = self
            .0
            .show_locks(request)
            .await
            .map_err(|cause| Error(format!("the metastore does not answer: {cause}")))?;
        for left in locks.locks.iter().flatten().filter(|lock| lock.lockid != lockid && lock.hostname == AGENT) {
            answer(self.0.unlock(UnlockRequest { lockid: left.lockid }).await)?;
        }
        let (started, mut wait) = (Instant::now(), Duration::from_millis(50));
        while started.elapsed() < LOCK_WAIT_MAX {
            if answer(self.0.check_lock(CheckLockRequest { lockid, ..Default::default() }).await)?.state
                == LockState::ACQUIRED
            {
                return Ok(());
            }
            sleep(wait).await;
            wait = (wait * 2).min(Duration::from_secs(2));
        }
        Err(Error(format!("another program holds the lock on {name}; SHOW LOCKS names it")))
    }
}
