//! The one place that decides when a failed step is tried again.

use std::time::Duration;

use tokio::time::Instant;

use crate::Error;

const FIRST_WAIT: Duration = Duration::from_millis(50);
const WAIT_MAX: Duration = Duration::from_secs(5);
/// A table that needs a person is looked at this often, in case one has been.
const STOPPED_WAIT: Duration = Duration::from_secs(300);
/// A run with `--once` has somebody waiting for it.
const ONCE_PATIENCE: Duration = Duration::from_secs(60);

/// Lets a slow read's deadline double a few times first.
const ONCE_ATTEMPTS: u32 = 5;

#[derive(Default)]
pub struct Retry(Option<Failing>);

struct Failing {
    error: Error,
    since: Instant,
    count: u32,
    due_at: Instant,
    given_up: bool,
}

impl Retry {
    pub fn fail(&mut self, subject: &str, error: Error, once: bool) {
        let now = Instant::now();
        let (since, count) = self.0.as_ref().map_or((now, 0), |failing| (failing.since, failing.count + 1));
        let given_up = matches!(error, Error::Refused(_) | Error::Fenced)
            || (once && now - since >= ONCE_PATIENCE && count >= ONCE_ATTEMPTS);
        let wait = if given_up { STOPPED_WAIT } else { WAIT_MAX.min(FIRST_WAIT * (1 << count.min(16))) };
        match &error {
            // The caller reports these as it returns.
            _ if given_up && (once || matches!(error, Error::Fenced)) => {}
            _ if given_up => tracing::error!("{subject}: stopped: {error}"),
            Error::Unavailable(_) => tracing::warn!("{subject}: {error}; trying again in {wait:?}"),
            _ => tracing::debug!("{subject}: {error}"),
        }
        self.0 = Some(Failing { error, since, count, due_at: now + wait, given_up });
    }

    /// Cuts the wait short, unless a person is needed.
    pub fn hurry(&mut self) {
        if let Some(failing) = self.0.as_mut().filter(|failing| !failing.given_up) {
            failing.due_at = Instant::now();
        }
    }

    pub fn due_at(&self) -> Option<Instant> {
        self.0.as_ref().map(|failing| failing.due_at)
    }

    pub fn is_due(&self) -> bool {
        self.due_at().is_none_or(|due_at| due_at <= Instant::now())
    }

    pub fn last_error(&self) -> Option<&Error> {
        self.0.as_ref().map(|failing| &failing.error)
    }

    pub fn given_up(&self) -> Option<&Error> {
        self.0.as_ref().filter(|failing| failing.given_up).map(|failing| &failing.error)
    }
}
