//! Looks at tables and buffers at a steady pace, and remembers their lag for the page's plots.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::http::StatusCode;
use docweir::buffer::Status;
use docweir_sync::{LiveTable, Monitor, Phase};
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::Service;

const LOOK_EVERY: Duration = Duration::from_secs(5);
/// Ten minutes.
const POINTS_MAX: usize = 120;

#[derive(Clone, Serialize)]
pub struct LiveBuffer {
    pub name: String,
    #[serde(flatten)]
    pub status: Option<Status>,
    /// Why there is no status.
    pub problem: Option<String>,
}

#[derive(Serialize)]
pub struct Plotted<T> {
    #[serde(flatten)]
    pub now: T,
    /// A table's lag or a buffer's backlog at each look, oldest first.
    pub history: VecDeque<u64>,
}

#[derive(Serialize)]
pub struct Overview {
    pub sync: Option<Phase>,
    pub tables: Vec<Plotted<LiveTable>>,
    pub buffers: Vec<Plotted<LiveBuffer>>,
}

type Histories = BTreeMap<String, VecDeque<u64>>;

#[derive(Default)]
struct Seen {
    buffers: Vec<LiveBuffer>,
    lags: Histories,
    backlogs: Histories,
}

pub struct Watch {
    pub sync: Option<Monitor>,
    seen: Mutex<Seen>,
    /// By the first digit of the status.
    answers: [AtomicU64; 6],
    changed: Notify,
}

fn record(histories: &mut Histories, name: &str, value: u64) {
    let history = histories.entry(name.to_owned()).or_default();
    history.push_back(value);
    history.drain(..history.len().saturating_sub(POINTS_MAX));
}

impl Watch {
    pub fn new(sync: Option<Monitor>) -> Self {
        Self { sync, seen: Mutex::default(), answers: Default::default(), changed: Notify::new() }
    }

    pub async fn run(&self, service: &Service) -> Infallible {
        loop {
            let look = async |name: &str| {
                let status =
                    timeout(LOOK_EVERY, async { Ok::<_, crate::Fault>(service.buffer(name).await?.status().await?) })
                        .await;
                let status = status
                    .map_or(Err("its cluster does not answer".into()), |status| status.map_err(|fault| fault.message));
                LiveBuffer { name: name.to_owned(), problem: status.as_ref().err().cloned(), status: status.ok() }
            };
            self.remember(futures::future::join_all(service.buffer_names().map(look)).await);
            _ = timeout(LOOK_EVERY, self.changed.notified()).await;
        }
    }

    fn remember(&self, buffers: Vec<LiveBuffer>) {
        let mut seen = self.seen.lock().unwrap();
        for (name, status) in buffers.iter().filter_map(|buffer| Some((&buffer.name, buffer.status.as_ref()?))) {
            record(&mut seen.backlogs, name, status.backlog_bytes as u64);
        }
        for table in self.sync.iter().flat_map(Monitor::tables) {
            record(&mut seen.lags, &table.table, table.lag_seconds);
        }
        seen.buffers = buffers;
    }

    pub fn look_again(&self) {
        self.changed.notify_one();
    }

    pub fn overview(&self) -> Overview {
        let seen = self.seen.lock().unwrap();
        let history = |histories: &Histories, name: &str| histories.get(name).cloned().unwrap_or_default();
        Overview {
            sync: self.sync.as_ref().map(Monitor::phase),
            tables: self
                .sync
                .iter()
                .flat_map(Monitor::tables)
                .map(|now| Plotted { history: history(&seen.lags, &now.table), now })
                .collect(),
            buffers: seen
                .buffers
                .iter()
                .map(|now| Plotted { history: history(&seen.backlogs, &now.name), now: now.clone() })
                .collect(),
        }
    }

    pub fn count(&self, status: StatusCode) {
        self.answers[usize::from(status.as_u16() / 100).min(5)].fetch_add(1, Ordering::Relaxed);
    }

    pub fn answers(&self) -> [u64; 6] {
        self.answers.each_ref().map(|count| count.load(Ordering::Relaxed))
    }
}
