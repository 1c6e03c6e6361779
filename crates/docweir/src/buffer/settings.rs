//! What a buffer is, and the builder that says so.

use std::sync::Arc;
use std::time::Duration;

use super::Buffer;
use crate::Result;
use crate::db::Db;

/// A buffer's settings.
#[derive(Clone)]
pub struct Settings {
    /// The cluster and database that hold it: by default the main one.
    pub uri: Option<String>,
    /// The collection that it feeds: by default its own name.
    pub target: Option<String>,
    /// Fixed at creation: 1, which gives total order. At most 256.
    pub partitions: u32,
    /// Above this many undrained bytes it refuses: 10 GiB.
    pub max_backlog: u64,
    /// How long drained messages stay for replay, and idempotency keys are known: an hour.
    pub retain: Duration,
    /// The most messages a second that all drainers together write.
    pub max_rate: Option<u32>,
    /// Fields that take ISO 8601 text as a date, where documents arrive as JSON.
    pub dates: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            uri: None,
            target: None,
            partitions: 1,
            max_backlog: 10 << 30,
            retain: Duration::from_secs(3600),
            max_rate: None,
            dates: vec![],
        }
    }
}

/// Describes a [`Buffer`].
#[must_use]
pub struct Builder {
    main: Arc<Db>,
    name: String,
    settings: Settings,
}

impl Builder {
    pub(crate) fn new(main: Arc<Db>, name: &str) -> Self {
        Self { main, name: name.to_owned(), settings: Settings::default() }
    }

    /// All settings at once.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Keeps it on another cluster, in the database that `uri` names.
    pub fn on(mut self, uri: &str) -> Self {
        self.settings.uri = Some(uri.to_owned());
        self
    }

    /// The collection that it feeds.
    pub fn target(mut self, collection: &str) -> Self {
        self.settings.target = Some(collection.to_owned());
        self
    }

    /// How many drainers can work at once. Order holds within a partition.
    pub fn partitions(mut self, count: u32) -> Self {
        self.settings.partitions = count;
        self
    }

    /// The undrained bytes above which it refuses.
    pub fn max_backlog(mut self, bytes: u64) -> Self {
        self.settings.max_backlog = bytes;
        self
    }

    /// How long drained messages stay.
    pub fn retain(mut self, time: Duration) -> Self {
        self.settings.retain = time;
        self
    }

    /// The most messages a second that reach the target.
    pub fn max_rate(mut self, messages_per_second: u32) -> Self {
        self.settings.max_rate = Some(messages_per_second);
        self
    }

    /// Makes the buffer if it is new. The main cluster need not be up.
    pub async fn open(self) -> Result<Buffer> {
        Buffer::open(self.main, self.name, self.settings).await
    }
}
