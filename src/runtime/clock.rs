//! A shard's monotonic clock, and all its timers multiplexed on one timerfd.
//!
//! The timerfd stays armed while the shard sleeps and wakes. A glommio timer is armed and cancelled around every sleep,
//! which costs two more system calls for each request of a quiet client.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::sync::LazyLock;
use std::task::Waker;
use std::time::Duration;

use glommio::io::PollableFd;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::await_ready;
use crate::host::{Instant, TimerId, TimerQueue};

/// Shared, so that the instants of different shards can be compared.
static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);

pub fn now() -> Instant {
    Instant::default() + START.elapsed()
}

pub struct Clock {
    timers: RefCell<TimerQueue>,
    timerfd: TimerFd,
    /// When the timerfd fires, which is no later than any deadline.
    armed: Cell<Option<Instant>>,
}

impl Clock {
    pub fn new() -> io::Result<Self> {
        let timerfd = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK)?;
        Ok(Self { timers: RefCell::default(), timerfd, armed: Cell::new(None) })
    }

    pub fn now(&self) -> Instant {
        now()
    }

    pub fn set(&self, at: Instant, waker: Waker) -> TimerId {
        if self.armed.get().is_none_or(|armed| at < armed) {
            self.arm(Some(at));
        }
        self.timers.borrow_mut().insert(at, waker)
    }

    /// Leaves the timerfd armed: one spurious wake-up is cheaper than a system call for each cancelled timer.
    pub fn cancel(&self, timer: TimerId) {
        self.timers.borrow_mut().remove(timer);
    }

    /// Fires the timers for as long as the shard runs.
    pub async fn run(self: Rc<Self>) {
        let timerfd = PollableFd::new(self.timerfd.as_fd().as_raw_fd()).expect("this runs on an executor");
        loop {
            await_ready(|| timerfd.readable()).await;
            let now = self.now();
            let mut timers = self.timers.borrow_mut();
            std::iter::from_fn(|| timers.pop_due(now)).for_each(Waker::wake);
            self.arm(timers.earliest());
        }
    }

    /// Rearming also clears an expiration, so the timerfd is never read.
    fn arm(&self, at: Option<Instant>) {
        self.armed.set(at);
        let result = match at {
            // A span of zero would disarm it.
            Some(at) => {
                let span = (at - self.now()).max(Duration::from_nanos(1));
                self.timerfd.set(Expiration::OneShot(span.into()), TimerSetTimeFlags::empty())
            }
            None => self.timerfd.unset(),
        };
        result.expect("a timerfd takes any span");
    }
}
