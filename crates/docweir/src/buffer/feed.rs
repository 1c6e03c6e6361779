//! Reads a partition's packs ahead of its drainer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bson::DateTime;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Inner;
use super::lease::Cursor;
use super::log::Pack;
use super::op::Message;
use crate::{Error, Result};

const READ_BYTES: usize = 1 << 20;
const PACKS_MAX: usize = 2000;
/// An idle partition is looked at less and less often, unless this process enqueues.
const POLLS: std::ops::RangeInclusive<Duration> = Duration::from_millis(5)..=Duration::from_millis(250);

pub struct Feed {
    packs: VecDeque<Pack>,
    /// The offset of the next message, and where that starts in the first pack's body.
    pub offset: i64,
    start: usize,
    /// The partition's bytes through the last whole pack that is behind `offset`.
    pub done_bytes: i64,
    /// The time of the newest pack that it has held.
    pub seen: Option<DateTime>,
    incoming: mpsc::Receiver<Result<Vec<Pack>>>,
    _reader: AbortOnDropHandle<()>,
}

impl Feed {
    /// Starts at a cursor; nothing if the log does not hold it.
    pub async fn open(
        inner: &Arc<Inner>,
        partition: u32,
        Cursor { pos: cursor, seen }: Cursor,
    ) -> Result<Option<Self>> {
        let pack = inner.log.pack_at(partition, cursor).await?.unwrap_or_default();
        let passed_at = if pack.offset < cursor { pack.at } else { pack.after };
        let is_restored = seen.is_some() && passed_at > seen;
        if cursor > pack.end() || is_restored || cursor < inner.log.state().await?.parts[partition as usize].floor {
            return Ok(None);
        }
        let (sender, incoming) = mpsc::channel(1);
        let reader = tokio::spawn(read(inner.clone(), partition, (pack.offset, pack.after), sender));
        let mut feed = Self {
            packs: VecDeque::new(),
            offset: pack.offset,
            start: 0,
            done_bytes: 0,
            seen,
            incoming,
            _reader: AbortOnDropHandle::new(reader),
        };
        if pack.count > 0 {
            feed.fill().await?;
            feed.done_bytes = pack.end_bytes - feed.packs[0].body.len() as i64;
            feed.skip((cursor - pack.offset) as usize);
        }
        Ok(Some(feed))
    }

    /// Waits until there is a message. It can be cancelled without loss.
    pub async fn fill(&mut self) -> Result<()> {
        if self.packs.is_empty() {
            let packs = self.incoming.recv().await.ok_or_else(damaged)??;
            self.hold(packs);
        }
        Ok(())
    }

    fn hold(&mut self, packs: Vec<Pack>) {
        self.packs.extend(packs);
        self.seen = self.seen.max(self.packs.back().and_then(|pack| pack.at));
    }

    /// Takes what has been read meanwhile, if a batch has room for it.
    pub fn top_up(&mut self, count: usize, bytes_max: usize) -> Result<()> {
        let held = self.packs.back().map_or(0, |last| last.end() - self.offset) as usize;
        if held < count
            && self.packs.iter().map(|pack| pack.body.len()).sum::<usize>() < bytes_max
            && let Ok(more) = self.incoming.try_recv()
        {
            self.hold(more?);
        }
        Ok(())
    }

    /// The next messages, within limits of count and size, and at least one if there is any.
    pub fn peek(&self, count: usize, bytes_max: usize) -> Vec<Message<'_>> {
        let bodies =
            self.packs.iter().enumerate().map(|(index, pack)| &pack.body[if index == 0 { self.start } else { 0 }..]);
        let mut bytes = 0;
        let fits = |message: &Message<'_>| {
            let is_first = bytes == 0;
            bytes += message.statement.as_bytes().len();
            is_first || bytes <= bytes_max
        };
        bodies.flat_map(Message::all).take(count).take_while(fits).collect()
    }

    pub fn skip(&mut self, mut count: usize) {
        while count > 0
            && let Some(pack) = self.packs.front()
        {
            let step = count.min((pack.end() - self.offset) as usize);
            (self.offset, count) = (self.offset + step as i64, count - step);
            if self.offset < pack.end() {
                self.start += Message::all(&pack.body[self.start..])
                    .take(step)
                    .map(|each| 1 + each.statement.as_bytes().len())
                    .sum::<usize>();
            } else {
                (self.done_bytes, self.start) = (pack.end_bytes, 0);
                self.packs.pop_front();
            }
        }
    }
}

fn damaged() -> Error {
    Error::Unavailable("a pack of the buffer is missing or damaged; restore it".into())
}

async fn read(
    inner: Arc<Inner>,
    partition: u32,
    (mut from, mut after): (i64, Option<DateTime>),
    sender: mpsc::Sender<Result<Vec<Pack>>>,
) {
    let (mut count, mut wait) = (1, *POLLS.start());
    while let Ok(room) = sender.reserve().await {
        let enqueued = inner.enqueued[partition as usize].notified();
        let packs = match inner.log.packs(partition, from, count).await {
            Ok(packs) if packs.is_empty() => {
                _ = tokio::time::timeout(wait, enqueued).await;
                wait = (wait * 2).min(*POLLS.end());
                continue;
            }
            Ok(packs) => packs,
            Err(error) => return room.send(Err(error)),
        };
        for pack in &packs {
            if (pack.offset, pack.after) != (from, after) || Message::all(&pack.body).count() as i64 != pack.count {
                return room.send(Err(damaged()));
            }
            (from, after) = (pack.end(), pack.at);
        }
        let bytes: usize = packs.iter().map(|pack| pack.body.len()).sum();
        (count, wait) = ((READ_BYTES * packs.len() / bytes.max(1)).clamp(1, PACKS_MAX), *POLLS.start());
        room.send(Ok(packs));
    }
}
