//! The monotonic clock, and a shard's timers.
//!
//! The event loop fires the timers. The ring only has to end a sleep in time, for which it gets a timeout that stays
//! armed while the shard sleeps and wakes: one spurious wake-up is cheaper than reprogramming the CPU's timer for each
//! request.

use std::cell::RefCell;
use std::sync::LazyLock;
use std::task::Waker;

use super::ring;
use crate::host::{Instant, TimerId, TimerQueue};

/// Shared, so that the instants of different shards can be compared.
static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);

pub fn now() -> Instant {
    Instant::default() + START.elapsed()
}

#[derive(Default)]
pub struct Timers {
    queue: RefCell<TimerQueue>,
    /// The deadlines of the timeouts on the ring, latest first.
    armed: RefCell<Vec<Instant>>,
}

impl Timers {
    pub fn set(&self, at: Instant, waker: Waker) -> TimerId {
        self.queue.borrow_mut().insert(at, waker)
    }

    pub fn cancel(&self, timer: TimerId) {
        self.queue.borrow_mut().remove(timer);
    }

    /// Returns whether any timer was due.
    pub fn fire(&self, now: Instant) -> bool {
        self.queue.borrow_mut().fire(now)
    }

    /// Makes sure that a sleep on the ring ends by the earliest timer. The ring's completions must not have been reaped
    /// since `now` was read, or a timeout that has fired could count as armed.
    pub fn arm(&self, now: Instant) {
        let mut armed = self.armed.borrow_mut();
        while armed.pop_if(|deadline| *deadline <= now).is_some() {}
        let is_uncovered = |at: &Instant| armed.last().is_none_or(|deadline| at < deadline);
        if let Some(at) = self.queue.borrow().earliest().filter(is_uncovered) {
            ring::timeout(at - now).detach();
            armed.push(at);
        }
    }
}
