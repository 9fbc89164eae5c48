//! Keeps ready tasks from starving I/O and timers.
//!
//! glommio polls its rings only when no task is ready, or when its preemption timer fires. A short timer reprograms the
//! CPU's timer on every iteration, which took a tenth of a small request's time. So we measure how long tasks run, and
//! after each time slice defer all of them until the rings have been polled.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use glommio::io::PollableFd;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::await_ready;
use super::clock::Clock;
use crate::host::{Instant, LocalFuture, Signal};
use crate::metrics;

const TIME_SLICE: Duration = Duration::from_micros(500);
/// A task poll that takes longer than this is counted as a stall.
const STALL_THRESHOLD: Duration = Duration::from_millis(1);

pub struct Scheduler {
    clock: Rc<Clock>,
    used: Cell<Duration>,
    /// The total of all earlier time slices.
    used_before: Cell<Duration>,
    pub poll_started_at: Cell<Instant>,
    slice_ended: Signal,
    deferred: RefCell<Vec<Waker>>,
    /// Waiting for it takes exactly one poll of the rings.
    always_writable: EventFd,
}

impl Scheduler {
    pub fn new(clock: Rc<Clock>) -> io::Result<Self> {
        let always_writable = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        Ok(Self {
            used: Cell::default(),
            used_before: Cell::default(),
            poll_started_at: Cell::new(clock.now()),
            clock,
            slice_ended: Signal::default(),
            deferred: RefCell::default(),
            always_writable,
        })
    }

    pub fn schedule(self: Rc<Self>, mut task: LocalFuture<'static, ()>) -> impl Future<Output = ()> {
        poll_fn(move |cx| {
            if self.used.get() >= TIME_SLICE {
                self.deferred.borrow_mut().push(cx.waker().clone());
                self.slice_ended.notify();
                return Poll::Pending;
            }
            let start = self.clock.now();
            self.poll_started_at.set(start);
            let result = task.as_mut().poll(cx);
            let took = self.clock.now() - start;
            self.used.set(self.used.get() + took);
            if took > STALL_THRESHOLD {
                metrics::with(|meters| {
                    meters.stalls.add(1);
                    meters.stalled_nanos.add(took.as_nanos() as u64);
                });
            }
            result
        })
    }

    /// How long tasks have run. Unlike the thread's CPU time, it leaves out busy polling.
    pub fn task_time(&self) -> Duration {
        self.used_before.get() + self.used.get()
    }

    /// Starts each new time slice, for as long as the shard runs.
    pub async fn run(self: Rc<Self>) {
        let ring_poll = PollableFd::new(self.always_writable.as_raw_fd()).expect("this runs on an executor");
        loop {
            self.slice_ended.wait().await;
            await_ready(|| ring_poll.writable()).await;
            self.used_before.update(|sum| sum + self.used.take());
            self.deferred.borrow_mut().drain(..).for_each(Waker::wake);
        }
    }
}
