//! Drains one partition for as long as its lease is held.

use std::sync::Arc;
use std::time::Duration;

use bson::{Bson, Document, doc};
use mongodb::ClientSession;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Inner;
use super::feed::Feed;
use super::log::TargetKind;
use super::op::Verb;
use super::target::{Applied, DEAD, Move};
use crate::reply::{DUPLICATE_KEY, WriteError};
use crate::{Error, Result};

/// A smaller limit is a sign of trouble. Batches grow beyond it only while they are quick.
const USUAL_MESSAGES: usize = 1000;
const BATCH_MESSAGES_MAX: usize = 8000;
const QUICK_BATCH: Duration = Duration::from_millis(250);
/// A tenure starts small, because the last one may have ended on a batch that outlasted its lease.
const CAUTIOUS_MESSAGES: usize = 16;
const BATCH_BYTES: usize = 4 << 20;
const RENEW_EVERY: Duration = Duration::from_secs(3);
const PUBLISH_EVERY: Duration = Duration::from_millis(100);
const TRIM_EVERY: Duration = Duration::from_secs(1);
const RETRY_WAITS: std::ops::RangeInclusive<Duration> = Duration::from_millis(20)..=Duration::from_secs(2);
const ILLEGAL_OPERATION: i32 = 20;

pub struct Tenure {
    inner: Arc<Inner>,
    partition: u32,
    epoch: i64,
    stop: CancellationToken,
    /// The session of the last attempt, whose transaction may still be open.
    last_session: Option<Document>,
    /// How many messages the next batch may have. It shrinks after trouble, and grows back.
    limit: usize,
    /// When the rate allows the next batch.
    ready_at: Instant,
    has_problem: bool,
}

impl Tenure {
    pub fn new(inner: Arc<Inner>, partition: u32, epoch: i64, stop: CancellationToken) -> Self {
        Self {
            inner,
            partition,
            epoch,
            stop,
            last_session: None,
            limit: CAUTIOUS_MESSAGES,
            ready_at: Instant::now(),
            has_problem: true,
        }
    }

    pub async fn run(mut self) {
        let mut wait = *RETRY_WAITS.start();
        while !self.stop.is_cancelled()
            && let Err(error) = self.drain().await
        {
            wait = if self.has_problem { (wait * 2).min(*RETRY_WAITS.end()) } else { *RETRY_WAITS.start() };
            if !std::mem::replace(&mut self.has_problem, true) || wait >= *RETRY_WAITS.end() {
                tracing::warn!("buffer {}: partition {} waits: {error}", self.inner.log.name, self.partition);
                _ = self.inner.log.note(self.partition, doc! {"problem": error.to_string()}).await;
            }
            // A batch that never ends in time may only be too large.
            self.limit = (self.limit / 2).max(1);
            self.stop.run_until_cancelled(sleep(wait)).await;
        }
        _ = self.inner.leases.release(self.partition, self.epoch).await;
    }

    /// Starts from the stored cursor, which settles any commit that was in doubt. Returns when the tenure is over.
    async fn drain(&mut self) -> Result<()> {
        let (inner, partition) = (self.inner.clone(), self.partition);
        let mut session = inner.main.transactional_session().await?;
        inner.leases.kill(self.last_session.replace(session.id().clone()).as_ref()).await;
        let Some(cursor) = inner.leases.renew(partition, self.epoch, session.id()).await? else { return Ok(()) };
        // After the lease is taken: a pause that this misses raises the epoch later.
        if inner.log.state().await?.paused {
            return Ok(());
        }
        let Some(mut feed) = Feed::open(&inner, partition, cursor).await? else {
            inner.log.note(partition, doc! {"halted": "gap"}).await?;
            return Err(Error::Unavailable(format!(
                "its cursor {} does not fit the buffer, as after a restore; resume with accept_gap",
                cursor.pos
            )));
        };
        let (mut kind, mut published) = (self.inspect().await?, None);
        let [mut renewed_at, mut published_at, mut trimmed_at] = [Instant::now(); 3];
        while !self.stop.is_cancelled() {
            let wait = if published == Some(feed.offset) { TRIM_EVERY } else { Duration::from_millis(1) };
            let filled =
                self.stop.run_until_cancelled(timeout(wait, feed.fill())).await.and_then(Result::ok).transpose()?;
            if filled.is_some() {
                if kind.is_none() {
                    inner.create(&inner.target).await?;
                    kind = self.inspect().await?;
                }
                let session = kind.as_ref().is_some_and(|kind| kind.is_exact).then_some(&mut session);
                if !self.step(&mut feed, session).await? {
                    return Ok(());
                }
                renewed_at = Instant::now();
            } else if renewed_at.elapsed() >= RENEW_EVERY {
                inner.log.state().await?;
                match inner.leases.renew(partition, self.epoch, session.id()).await? {
                    Some(cursor) if cursor.pos == feed.offset => renewed_at = Instant::now(),
                    _ => return Ok(()),
                }
                // A restore, or a fenced drainer that spoke late. The next tenure tells which.
                if published.is_some_and(|done| done != inner.log.known().parts[partition as usize].done) {
                    return Ok(());
                }
            }
            if published != Some(feed.offset) && (filled.is_none() || published_at.elapsed() >= PUBLISH_EVERY) {
                self.publish(&feed).await?;
                (published, published_at) = (Some(feed.offset), Instant::now());
            }
            if trimmed_at.elapsed() >= TRIM_EVERY.max(inner.log.settings.retain / 1000) {
                inner.log.trim(partition, feed.offset).await?;
                trimmed_at = Instant::now();
            }
        }
        self.publish(&feed).await
    }

    /// Finds out what the target is, and tells producers.
    async fn inspect(&self) -> Result<Option<TargetKind>> {
        let kind = self.inner.target_kind().await?;
        if kind != self.inner.log.known().target {
            self.inner.log.change_state(doc! {"$set": {"target": bson::serialize_to_bson(&kind)?}}).await?;
            self.inner.log.state().await?;
        }
        Ok(kind)
    }

    async fn publish(&mut self, feed: &Feed) -> Result<()> {
        let state =
            doc! {"done": feed.offset, "done_bytes": feed.done_bytes, "halted": Bson::Null, "problem": Bson::Null};
        self.has_problem = false;
        self.inner.log.note(self.partition, state).await
    }

    /// After trouble, and until the limit has grown back, inserts go in order, so that a refusal names its message.
    fn is_careful(&self) -> bool {
        self.limit < USUAL_MESSAGES
    }

    /// Applies some messages, or buries one. False if the lease is lost.
    async fn step(&mut self, feed: &mut Feed, mut session: Option<&mut ClientSession>) -> Result<bool> {
        let (inner, from, is_exact) = (self.inner.clone(), feed.offset, session.is_some());
        let settings = &inner.log.settings;
        let rate = settings.max_rate.map(|rate| f64::from(rate) / f64::from(settings.partitions));
        if rate.is_some() {
            // A batch without messages keeps the lease through a longer wait.
            sleep_until(self.ready_at.min(Instant::now() + RENEW_EVERY)).await;
        }
        let limit = if Instant::now() < self.ready_at {
            0
        } else {
            self.limit.min(rate.map_or(usize::MAX, |rate| (rate / 10.0).ceil() as usize))
        };
        feed.top_up(limit, BATCH_BYTES)?;
        let (started, mut messages) = (Instant::now(), feed.peek(limit, BATCH_BYTES));
        let cursor = |count: usize| Move {
            partition: self.partition,
            epoch: self.epoch,
            from,
            to: from + count as i64,
            seen: feed.seen,
        };
        let inserts = messages.iter().take_while(|message| message.verb == Verb::Insert).count();
        let mut applied = if is_exact || inserts > 0 || messages.is_empty() {
            messages.truncate(if is_exact { usize::MAX } else { inserts });
            let pending: Vec<_> = messages.iter().copied().map(Some).collect();
            inner.apply(session.as_deref_mut(), cursor(pending.len()), &pending, self.is_careful()).await?
        } else {
            let message = "the target takes no transactions, so only inserts can be applied".into();
            Applied::Refused(WriteError { index: 0, code: ILLEGAL_OPERATION, message })
        };
        // An insert that is stored already counts as done, and where there is one there are usually more.
        if matches!(applied, Applied::Refused(WriteError { index: 0, code: DUPLICATE_KEY, .. })) && inserts > 0 {
            let alike = inner.stored_alike(&messages[..inserts]).await?;
            if alike[0] {
                messages.truncate(inserts);
                let pending: Vec<_> =
                    messages.iter().zip(alike).map(|(message, is_alike)| (!is_alike).then_some(*message)).collect();
                applied = inner.apply(session.as_deref_mut(), cursor(inserts), &pending, true).await?;
            }
        }
        let passed = match applied {
            Applied::Fenced => return Ok(false),
            Applied::All => {
                let most = if started.elapsed() < QUICK_BATCH { BATCH_MESSAGES_MAX } else { USUAL_MESSAGES };
                self.limit = (self.limit * 2).min(most);
                messages.len()
            }
            Applied::TooMany => {
                self.limit = messages.len().div_ceil(2);
                0
            }
            Applied::Refused(error) if error.index > 0 && is_exact => {
                self.limit = error.index;
                0
            }
            Applied::Refused(error) if error.index > 0 => error.index,
            // Only an ordered attempt shows that no later message is to blame.
            Applied::Refused(_) if !self.is_careful() && is_exact && messages.len() > 1 => {
                self.limit = 1;
                0
            }
            Applied::Refused(error) => {
                inner.create(DEAD).await?;
                if let Applied::Fenced = inner.bury(session, cursor(1), messages[0], &error).await? {
                    return Ok(false);
                }
                tracing::warn!(
                    "buffer {}: message {}:{from} is a dead letter (code {})",
                    inner.log.name,
                    self.partition,
                    error.code
                );
                self.limit = CAUTIOUS_MESSAGES;
                1
            }
        };
        feed.skip(passed);
        self.ready_at =
            self.ready_at.max(started + Duration::from_secs_f64(rate.map_or(0.0, |rate| passed as f64 / rate)));
        Ok(true)
    }
}
