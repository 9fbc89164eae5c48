//! Rate-limited logging, for events that clients or peers can trigger repeatedly.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use super::{Host, Instant};

/// An identical message is logged at most once in this time.
const REPEAT_INTERVAL: Duration = Duration::from_secs(60);

pub struct RateLimitedLog {
    interval: Duration,
    next: Cell<Instant>,
    /// The calls of [`Self::admit`] that were turned down since the last one that was not.
    skipped: Cell<u64>,
    /// Recently logged messages, oldest first. `interval` bounds their number.
    recent: RefCell<VecDeque<(Instant, String)>>,
}

impl RateLimitedLog {
    /// Logs at most one message per `interval`.
    pub fn every(interval: Duration) -> Self {
        Self { interval, next: Cell::default(), skipped: Cell::new(0), recent: RefCell::default() }
    }

    pub fn warn(&self, host: &Host, message: fmt::Arguments<'_>) {
        self.warn_at(host.now(), message);
    }

    /// Like [`Self::warn`], for a state machine, which has no host.
    pub fn warn_at(&self, now: Instant, message: fmt::Arguments<'_>) {
        if now < self.next.get() {
            return;
        }
        let (text, mut recent) = (message.to_string(), self.recent.borrow_mut());
        recent.retain(|(logged, _)| now - *logged < REPEAT_INTERVAL);
        if recent.iter().all(|(_, known)| *known != text) {
            self.next.set(now + self.interval);
            tracing::warn!("{text}");
            recent.push_back((now, text));
        }
    }

    /// For a caller that logs by itself, repeats included. If it may log now, returns how many messages it has skipped.
    pub fn admit(&self, now: Instant) -> Option<u64> {
        if now < self.next.get() {
            self.skipped.update(|count| count + 1);
            return None;
        }
        self.next.set(now + self.interval);
        Some(self.skipped.take())
    }
}
