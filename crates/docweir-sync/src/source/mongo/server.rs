//! Raw commands and cursors, under the user's read preference and a deadline.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use bson::RawDocumentBuf;
use bytes::Bytes;
use futures::StreamExt;
use mongodb::Client;
use mongodb::options::{ReadPreference, SelectionCriteria};
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::failure::Failure;
use crate::raw::{self, Value};
use crate::source::Topology;

const COMMAND_DEADLINE: Duration = Duration::from_secs(15);
const CURSOR_DEADLINE: Duration = Duration::from_secs(30);
const DOUBLINGS_MAX: u32 = 7;

pub struct Server {
    client: Client,
    /// Raw commands ignore the client's own read preference.
    criteria: SelectionCriteria,
    pub topology: Topology,
    pub wire_version: i32,
    pub log_patience: Patience,
    pub read_patience: Patience,
}

/// A deadline that doubles each time it is missed, since a slow scan looks just like a hung connection.
#[derive(Clone, Default)]
pub struct Patience(Arc<AtomicU32>);

impl Patience {
    pub fn limit(&self) -> Duration {
        CURSOR_DEADLINE * (1 << self.0.load(Ordering::Relaxed))
    }

    /// Notes that a whole read got through, so that the next hang is noticed sooner.
    pub fn relax(&self) {
        self.0.store(self.0.load(Ordering::Relaxed).saturating_sub(1), Ordering::Relaxed);
    }

    async fn wait<T>(&self, call: impl Future<Output = mongodb::error::Result<T>>) -> Result<T, Failure> {
        let doublings = self.0.load(Ordering::Relaxed);
        let outcome = within(self.limit(), call).await;
        if let Err(Failure::Silent(_)) = outcome {
            self.0.store(DOUBLINGS_MAX.min(doublings + 1), Ordering::Relaxed);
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
}

impl Server {
    pub fn new(client: Client) -> Self {
        let criteria = client.selection_criteria().cloned().unwrap_or(ReadPreference::Primary.into());
        let (log_patience, read_patience) = Default::default();
        Self { client, criteria, topology: Topology::Standalone, wire_version: 0, log_patience, read_patience }
    }

    pub async fn command(&self, database: &str, command: RawDocumentBuf) -> Result<RawDocumentBuf, Failure> {
        let database = self.client.database(database);
        within(COMMAND_DEADLINE, database.run_raw_command(command).selection_criteria(self.criteria.clone()).as_raw())
            .await
    }

    pub async fn ask_primary(&self, command: RawDocumentBuf) -> Result<RawDocumentBuf, Failure> {
        let (admin, criteria) = (self.client.database("admin"), ReadPreference::PrimaryPreferred { options: None });
        within(COMMAND_DEADLINE, admin.run_raw_command(command).selection_criteria(criteria.into()).as_raw()).await
    }

    pub async fn cursor(
        &self,
        database: &str,
        command: RawDocumentBuf,
        batches: Batches,
        patience: &Patience,
    ) -> Result<Cursor, Failure> {
        let database = self.client.database(database);
        let mut action = database.run_raw_cursor_command(command).selection_criteria(self.criteria.clone());
        if let Some(size) = batches.size {
            action = action.batch_size(size);
        }
        if let Some(wait) = batches.wait {
            action = action.max_time(wait);
        }
        Ok(Cursor::new(patience.wait(action.batch()).await?, patience.clone()))
    }

    /// Every reply of a cursor that is known to be short.
    pub async fn replies(&self, database: &str, command: RawDocumentBuf) -> Result<Vec<Reply>, Failure> {
        let mut cursor = self.cursor(database, command, Batches::default(), &self.read_patience).await?;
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
                    Ok(None) => return,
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
