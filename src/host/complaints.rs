//! Logging what others can make happen again and again.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use super::{Host, Instant};

/// The same words are not logged twice in this time.
const MEMORY: Duration = Duration::from_secs(60);

pub struct Complaints {
    pause: Duration,
    next: Cell<Instant>,
    /// The oldest first. The pause bounds their number.
    recent: RefCell<VecDeque<(Instant, String)>>,
}

impl Complaints {
    /// At most one is logged in each `pause`.
    pub fn every(pause: Duration) -> Self {
        Self { pause, next: Cell::default(), recent: RefCell::default() }
    }

    pub fn log(&self, host: &Host, complaint: fmt::Arguments<'_>) {
        let now = host.now();
        if now < self.next.get() {
            return;
        }
        let (text, mut recent) = (complaint.to_string(), self.recent.borrow_mut());
        recent.retain(|(logged, _)| now - *logged < MEMORY);
        if recent.iter().all(|(_, known)| *known != text) {
            self.next.set(now + self.pause);
            tracing::warn!("{text}");
            recent.push_back((now, text));
        }
    }
}
