//! Raw commands and cursors, under the user's read preference and a deadline.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bson::RawDocumentBuf;
use bytes::Bytes;
use futures::StreamExt;
use mongodb::options::{ReadPreference, SelectionCriteria};
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use mongodb::{Client, ServerInfo};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::failure::Failure;
use crate::raw::{self, Value};
use crate::source::Topology;

pub const WIRE_VERSION_6_0: i32 = 17;

const COMMAND_DEADLINE: Duration = Duration::from_secs(15);
const CURSOR_DEADLINE: Duration = Duration::from_secs(30);
const DOUBLINGS_MAX: u32 = 7;

#[derive(Clone)]
pub struct Server {
    client: Client,
    /// Raw commands ignore the client's own read preference.
    criteria: SelectionCriteria,
    /// It has one server, whose address may not be the one that it gives itself.
    is_direct: bool,
    pub topology: Topology,
    pub wire_version: i32,
    /// How often each unfinished read has missed its deadline.
    missed: Arc<Mutex<HashMap<String, u32>>>,
}

/// A read's deadline. It doubles each time it is missed, since a slow scan looks just like a hung connection.
#[derive(Clone)]
pub struct Patience {
    read: String,
    missed: Arc<Mutex<HashMap<String, u32>>>,
}

impl Patience {
    pub fn limit(&self) -> Duration {
        CURSOR_DEADLINE * (1 << DOUBLINGS_MAX.min(self.missed.lock().unwrap().get(&self.read).copied().unwrap_or(0)))
    }

    /// Notes that the whole read got through, so that the next hang is noticed soon.
    pub fn reset(&self) {
        self.missed.lock().unwrap().remove(&self.read);
    }

    async fn wait<T>(&self, call: impl Future<Output = mongodb::error::Result<T>>) -> Result<T, Failure> {
        let outcome = within(self.limit(), call).await;
        if let Err(Failure::Silent(_)) = outcome {
            *self.missed.lock().unwrap().entry(self.read.clone()).or_default() += 1;
        }
        outcome
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = mongodb::error::Result<T>>) -> Result<T, Failure> {
    Ok(tokio::time::timeout(limit, call).await.map_err(|_| Failure::Silent(limit))??)
}

/// How a cursor's later batches are asked for.
#[derive(Default)]
pub struct Batches {
    pub size: Option<u32>,
    /// How long a change stream waits for news.
    pub wait: Option<Duration>,
    pub from_primary: bool,
}

fn primary() -> SelectionCriteria {
    ReadPreference::PrimaryPreferred { options: None }.into()
}

impl Server {
    pub fn new(client: Client, is_direct: bool) -> Self {
        let criteria = client.selection_criteria().cloned().unwrap_or(ReadPreference::Primary.into());
        Self { client, criteria, is_direct, topology: Topology::Standalone, wire_version: 0, missed: Arc::default() }
    }

    /// The same, but for one member of the replica set.
    pub fn only(&self, member: &str) -> Self {
        let (member, is_direct) = (member.to_owned(), self.is_direct);
        let is_it =
            move |server: &ServerInfo<'_>| is_direct || server.address().to_string().eq_ignore_ascii_case(&member);
        Self { criteria: SelectionCriteria::Predicate(Arc::new(is_it)), ..self.clone() }
    }

    /// The deadline of the read that `read` names, which its retries share.
    pub fn patience(&self, read: impl ToString) -> Patience {
        Patience { read: read.to_string(), missed: self.missed.clone() }
    }

    pub async fn command(&self, database: &str, command: RawDocumentBuf) -> Result<RawDocumentBuf, Failure> {
        let database = self.client.database(database);
        within(COMMAND_DEADLINE, database.run_raw_command(command).selection_criteria(self.criteria.clone()).as_raw())
            .await
    }

    /// For what must not be older than anything that another member has said.
    pub async fn ask_primary(&self, database: &str, command: RawDocumentBuf) -> Result<RawDocumentBuf, Failure> {
        let database = self.client.database(database);
        within(COMMAND_DEADLINE, database.run_raw_command(command).selection_criteria(primary()).as_raw()).await
    }

    pub async fn cursor(
        &self,
        database: &str,
        command: RawDocumentBuf,
        batches: Batches,
        patience: &Patience,
    ) -> Result<Cursor, Failure> {
        let database = self.client.database(database);
        let criteria = if batches.from_primary { primary() } else { self.criteria.clone() };
        let mut action = database.run_raw_cursor_command(command).selection_criteria(criteria);
        if let Some(size) = batches.size {
            action = action.batch_size(size);
        }
        if let Some(wait) = batches.wait {
            action = action.max_time(wait);
        }
        Ok(Cursor::new(patience.wait(action.batch()).await?, patience.clone()))
    }

    /// Every reply of a cursor that is known to be short.
    pub async fn replies(
        &self,
        database: &str,
        command: RawDocumentBuf,
        batches: Batches,
    ) -> Result<Vec<Reply>, Failure> {
        let mut cursor = self.cursor(database, command, batches, &self.patience(database)).await?;
        let mut replies = Vec::new();
        while let Some(reply) = cursor.next().await? {
            replies.push(reply);
        }
        Ok(replies)
    }
}

/// A cursor that fetches one batch ahead, so that the server works while we do.
pub struct Cursor {
    replies: mpsc::Receiver<Result<Reply, Failure>>,
    reader: AbortOnDropHandle<()>,
    ended: bool,
}

impl Cursor {
    fn new(mut batches: RawBatchCursor, patience: Patience) -> Self {
        let (sender, replies) = mpsc::channel(1);
        let reader = tokio::spawn(async move {
            while let Ok(slot) = sender.reserve().await {
                match patience.wait(async { batches.next().await.transpose() }).await {
                    Ok(Some(batch)) => slot.send(Ok(Reply(Bytes::from_owner(Owned(batch))))),
                    Ok(None) => return patience.reset(),
                    Err(failure) => return slot.send(Err(failure)),
                }
            }
        });
        Self { replies, reader: AbortOnDropHandle::new(reader), ended: false }
    }

    pub async fn next(&mut self) -> Result<Option<Reply>, Failure> {
        match self.replies.recv().await {
            Some(reply) => reply.map(Some),
            None => {
                // A reader that died must not look like the end of the documents.
                if !self.ended {
                    self.ended = true;
                    (&mut self.reader).await.expect("the cursor's reader does not panic");
                }
                Ok(None)
            }
        }
    }
}

struct Owned(RawBatch);

impl AsRef<[u8]> for Owned {
    fn as_ref(&self) -> &[u8] {
        self.0.as_raw_document().as_bytes()
    }
}

/// The reply to a cursor command, in the driver's own buffer.
pub struct Reply(Bytes);

impl Reply {
    pub fn get(&self, name: &str) -> Option<Value<'_>> {
        raw::get(&self.0, name)
    }

    pub fn in_cursor(&self, name: &str) -> Option<Value<'_>> {
        self.get("cursor")?.get(name)
    }

    pub fn is_last(&self) -> bool {
        self.in_cursor("id").is_some_and(|id| id.bytes == [0; 8])
    }

    fn batch(&self) -> &[u8] {
        self.in_cursor("nextBatch").or(self.in_cursor("firstBatch")).map_or(&[], |batch| batch.bytes)
    }

    pub fn array(&self) -> Bytes {
        self.0.slice_ref(self.batch())
    }

    pub fn documents(&self) -> impl Iterator<Item = Value<'_>> {
        raw::fields(self.batch()).map(|(_, document)| document)
    }
}
