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
    /// Recently logged messages, oldest first. `interval` bounds their number.
    recent: RefCell<VecDeque<(Instant, String)>>,
}

impl RateLimitedLog {
    /// Logs at most one message per `interval`.
    pub fn every(interval: Duration) -> Self {
        Self { interval, next: Cell::default(), recent: RefCell::default() }
    }

    pub fn warn(&self, host: &Host, message: fmt::Arguments<'_>) {
        let now = host.now();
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
}
