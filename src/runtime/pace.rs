//! Keeps ready tasks from shutting out I/O and timers.
//!
//! glommio turns to its rings only when no task is ready, or when its preemption timer fires. A short timer
//! reprograms the CPU's timer on every turn, which took a tenth of a small request's time. So we count the time that
//! tasks run, and after each slice hold all of them back until the rings have had a turn.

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

const SLICE: Duration = Duration::from_micros(500);
/// A task that holds the shard for longer is counted.
const STALL: Duration = Duration::from_millis(1);

pub struct Pace {
    clock: Rc<Clock>,
    used: Cell<Duration>,
    /// The slices that have ended.
    used_before: Cell<Duration>,
    pub turn_began: Cell<Instant>,
    slice_ended: Signal,
    held_back: RefCell<Vec<Waker>>,
    /// Waiting for it takes exactly one turn of the rings.
    always_writable: EventFd,
}

impl Pace {
    pub fn new(clock: Rc<Clock>) -> io::Result<Self> {
        let always_writable = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        Ok(Self {
            used: Cell::default(),
            used_before: Cell::default(),
            turn_began: Cell::new(clock.now()),
            clock,
            slice_ended: Signal::default(),
            held_back: RefCell::default(),
            always_writable,
        })
    }

    pub fn govern(self: Rc<Self>, mut task: LocalFuture<'static, ()>) -> impl Future<Output = ()> {
        poll_fn(move |cx| {
            if self.used.get() >= SLICE {
                self.held_back.borrow_mut().push(cx.waker().clone());
                self.slice_ended.raise();
                return Poll::Pending;
            }
            let start = self.clock.now();
            self.turn_began.set(start);
            let outcome = task.as_mut().poll(cx);
            let took = self.clock.now() - start;
            self.used.set(self.used.get() + took);
            if took > STALL {
                metrics::with(|meters| {
                    meters.stalls.add(1);
                    meters.stalled_nanos.add(took.as_nanos() as u64);
                });
            }
            outcome
        })
    }

    /// How long tasks have run. Unlike the thread's CPU time, it leaves out busy polling.
    pub fn task_time(&self) -> Duration {
        self.used_before.get() + self.used.get()
    }

    /// Starts each new slice, for as long as the shard runs.
    pub async fn run(self: Rc<Self>) {
        let turn = PollableFd::new(self.always_writable.as_raw_fd()).expect("this runs on an executor");
        loop {
            self.slice_ended.wait().await;
            await_ready(|| turn.writable()).await;
            self.used_before.update(|sum| sum + self.used.take());
            self.held_back.borrow_mut().drain(..).for_each(Waker::wake);
        }
    }
}
