//! Divides one memory budget among all tables.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, Result};

const MIB: u64 = 1 << 20;
const MEMORY_MIN: u64 = 256 * MIB;
/// The program, its caches, and one compaction.
const RESERVED: u64 = 176 * MIB;
/// One cursor's replies, their Arrow columns, and the row group that they go into.
const LANE: u64 = 64 * MIB;
/// Each column of an open file has its own buffers.
const COLUMN: u64 = 96 << 10;
/// A document that is larger than a batch is held this many times on its way.
const COPIES: u64 = 6;

pub(crate) struct Budget {
    /// How many cursors may be open at once.
    pub lane_count: usize,
    /// The changed keys that one batch may hold.
    pub key_bytes: usize,
    lanes: Arc<Semaphore>,
    pub compaction: Semaphore,
}

impl Budget {
    pub fn new(memory_bytes: u64) -> Result<Self> {
        if memory_bytes < MEMORY_MIN {
            return Err(Error::Refused("--memory is below the minimum; give at least 256MiB".into()));
        }
        let key_bytes = (memory_bytes / 8).min(1024 * MIB);
        // Two for each core, since a lane waits for the server half of the time.
        let useful = std::thread::available_parallelism().map_or(1, usize::from).max(2) * 2;
        let lane_count = (((memory_bytes - key_bytes - RESERVED) / LANE) as usize).clamp(1, useful);
        let lanes = Arc::new(Semaphore::new(lane_count));
        Ok(Self { lane_count, key_bytes: key_bytes as usize, lanes, compaction: Semaphore::new(1) })
    }

    /// Waits for the lanes that one cursor and its writer fill: several, if the rows are very wide or large.
    pub async fn writer(&self, columns: usize, document_bytes: u64) -> OwnedSemaphorePermit {
        let lanes = 1 + ((columns as u64 * COLUMN + document_bytes * COPIES + LANE / 2) / LANE) as usize;
        let lanes = lanes.min(self.lane_count) as u32;
        self.lanes.clone().acquire_many_owned(lanes).await.expect("the semaphore is never closed")
    }

    pub async fn lane(&self) -> OwnedSemaphorePermit {
        self.writer(0, 0).await
    }

    /// Up to `wanted` lanes, if they are free now.
    pub fn spare_lanes(&self, wanted: usize) -> Vec<OwnedSemaphorePermit> {
        (0..wanted).map_while(|_| self.lanes.clone().try_acquire_owned().ok()).collect()
    }
}
