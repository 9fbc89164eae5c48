//! The platform of a background thread. Its system calls block, and it sleeps on a futex. It has no io_uring, because
//! rings count against the locked memory limit, which zero-copy sends may use up.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::disk::SyscallDisk;
use super::{clock, cpu_time, memory, process, stop_node, wall_time};
use crate::host::{
    BackgroundJob, BlockingJob, Buffer, Host, Instant, Listener, LocalFuture, Platform, Priority, RawDisk, Socket,
    SocketOptions, TimerId, TimerQueue, Watchdog,
};
use crate::model::{Timestamp, Uuid};

/// Runs the jobs concurrently on this thread. Returns only if the queue is closed before the first job.
pub fn serve(jobs: flume::Receiver<BackgroundJob>) {
    let Ok(first) = jobs.recv() else { return };
    let platform = Rc::new(BackgroundPlatform {
        spawned: RefCell::default(),
        timers: RefCell::default(),
        random: fastrand::Rng::new().into(),
        watchdog: Watchdog::default(),
    });
    let host = Host::new(platform.clone());
    host.spawn(memory::return_unused(host.clone(), cpu_time));
    host.spawn_boxed(first(host.clone()));
    host.clone().spawn(async move {
        while let Ok(job) = jobs.recv_async().await {
            host.spawn_boxed(job(host.clone()));
        }
    });
    platform.run_tasks();
}

struct BackgroundPlatform {
    /// The tasks that have yet to be polled.
    spawned: RefCell<Vec<LocalFuture<'static, ()>>>,
    timers: RefCell<TimerQueue>,
    random: RefCell<fastrand::Rng>,
    watchdog: Watchdog,
}

/// A wake-up that arrives before the thread parks makes that park return at once.
struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl BackgroundPlatform {
    fn run_tasks(&self) -> ! {
        let (waker, mut tasks) = (Waker::from(Arc::new(Unpark(thread::current()))), FuturesUnordered::new());
        loop {
            self.timers.borrow_mut().fire(self.now());
            tasks.extend(self.spawned.take());
            let has_ended_one = tasks.poll_next_unpin(&mut Context::from_waker(&waker)) == Poll::Ready(Some(()));
            if !has_ended_one && self.spawned.borrow().is_empty() {
                let earliest = self.timers.borrow().earliest();
                earliest.map_or_else(thread::park, |at| thread::park_timeout(at - self.now()));
            }
        }
    }
}

fn no_sockets<T: 'static>() -> LocalFuture<'static, io::Result<T>> {
    Box::pin(async { Err(io::Error::new(io::ErrorKind::Unsupported, "a background job cannot use sockets")) })
}

impl Platform for BackgroundPlatform {
    fn now(&self) -> Instant {
        clock::now()
    }

    fn wall_time(&self) -> Timestamp {
        wall_time()
    }

    fn cpu_time(&self) -> Duration {
        cpu_time()
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }

    fn boot_id(&self) -> Uuid {
        process::boot_id()
    }

    fn spawn_boxed(&self, task: LocalFuture<'static, ()>) {
        self.spawned.borrow_mut().push(task);
    }

    fn submit_background(self: Rc<Self>, _: Priority, job: BackgroundJob) {
        self.spawn_boxed(job(Host::new(self.clone())));
    }

    fn watchdog(&self) -> &Watchdog {
        &self.watchdog
    }

    fn submit_blocking(&self, work: BlockingJob) -> LocalFuture<'_, ()> {
        Box::pin(async { work() })
    }

    fn set_timer(&self, at: Instant, waker: Waker) -> TimerId {
        self.timers.borrow_mut().insert(at, waker)
    }

    fn cancel_timer(&self, timer: TimerId) {
        self.timers.borrow_mut().remove(timer);
    }

    fn allocate(&self, len: usize) -> Buffer {
        memory::allocate(len)
    }

    fn raw_disk(&self) -> &dyn RawDisk {
        &SyscallDisk::CallingThread
    }

    fn listen(&self, _: &str, _: u16, _: SocketOptions) -> LocalFuture<'_, io::Result<Box<dyn Listener>>> {
        no_sockets()
    }

    fn connect(&self, _: &str, _: u16, _: SocketOptions) -> LocalFuture<'static, io::Result<Box<dyn Socket>>> {
        no_sockets()
    }

    fn stop_node(&self, reason: &str) {
        stop_node(reason);
    }
}
