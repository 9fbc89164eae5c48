//! The interface between the broker and the machine. `runtime` implements it on glommio, and `testing::sim` in memory.
//!
//! A [`Host`] belongs to one shard and never leaves its thread. File and directory futures are lazy, and once polled
//! they must be polled to completion. Code that may be cancelled runs them in a spawned task.

mod budget;
mod buffer;
mod disk;
mod foreign;
mod log_dir_health;
pub mod mailbox;
mod memory_pools;
mod net;
mod rate_limited_log;
mod raw_disk;
mod retry;
mod shard_channel;
mod sync;
mod time;
mod watchdog;
mod write_cache;

use std::cell::Cell;
use std::ops::Deref;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

pub use self::budget::{Budget, BudgetLimit, Charge};
pub use self::buffer::{BLOCK, Buffer, ChargedSlice, ForeignSlices, Memory, Slice};
pub use self::disk::{DirEntry, File, FileSystem, OpenMode, at_path, is_disk_failure};
pub use self::foreign::{ForeignRef, ForeignRefs};
pub use self::log_dir_health::LogDirHealth;
pub use self::memory_pools::{MemoryPools, Pool};
pub use self::net::{DetachedSocket, Listener, RetainBuffers, Socket, SocketBuffers, SocketOptions};
pub use self::rate_limited_log::RateLimitedLog;
pub use self::raw_disk::{RawDisk, RawFile, RawFileSystem};
pub use self::shard_channel::{ShardChannel, ShardEndpoint};
pub use self::sync::{Event, Mutex, MutexGuard, Signal};
pub use self::time::{Instant, Sleep, TimerId, TimerQueue};
pub use self::watchdog::{Stalled, Watchdog};
pub use self::write_cache::FSYNC_TOKEN;
use crate::model::{Timestamp, Uuid};

pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// A task that is created on one thread and runs on another, with that thread's host.
pub type BackgroundJob = Box<dyn FnOnce(Host) -> LocalFuture<'static, ()> + Send>;

/// CPU-bound work for another thread.
pub type BlockingJob = Box<dyn FnOnce() + Send>;

/// The scheduling priority of background work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Runs only while the CPU is otherwise idle, so that request latency is hardly affected.
    Idle,
    /// Gets a share of the CPU however busy the shard is. For work that is falling behind, which would fill the disk.
    Normal,
}

/// The clock, timers, tasks, sockets and disk of one shard.
pub trait Platform {
    fn now(&self) -> Instant;
    /// When the current task poll started. Unlike `now`, it does not read the clock.
    fn poll_started_at(&self) -> Instant {
        self.now()
    }
    fn wall_time(&self) -> Timestamp;
    /// The CPU time that the shard's thread has used.
    fn cpu_time(&self) -> Duration {
        Duration::ZERO
    }
    /// How much more memory the shard's cache may take within the next second. Negative if it must give some back.
    fn spare_memory(&self) -> isize {
        isize::MAX
    }
    fn random(&self) -> u64;
    /// Changes when the machine reboots or loses power.
    fn boot_id(&self) -> Uuid;

    /// Spawns a task. It cannot be cancelled: it must be signalled to return.
    fn spawn_boxed(&self, task: LocalFuture<'static, ()>);
    /// Runs a job on a background thread of the shard's CPU, where it cannot use sockets. The job may be dropped if
    /// that thread hangs, so code outside this module uses [`Host::spawn_background`].
    fn submit_background(self: Rc<Self>, priority: Priority, job: BackgroundJob);
    fn watchdog(&self) -> &Watchdog;
    /// Queues work for the blocking thread, which gets CPU however busy the shard is. The future waits while the queue
    /// is full, and is cancel safe.
    fn submit_blocking(&self, work: BlockingJob) -> LocalFuture<'_, ()>;
    /// The same for work that waits for another machine, which must not delay the work above.
    fn submit_blocking_io(&self, work: BlockingJob) -> LocalFuture<'_, ()> {
        self.submit_blocking(work)
    }
    fn set_timer(&self, at: Instant, waker: Waker) -> TimerId;
    /// Does nothing if the timer has fired.
    fn cancel_timer(&self, timer: TimerId);

    /// Allocates `len` uninitialised bytes, at least one. The buffer can be written to a [`File`] if `len` is a
    /// multiple of [`BLOCK`].
    fn allocate(&self, len: usize) -> Buffer;
    /// Everything outside this module uses [`Host::disk`], which retries.
    fn raw_disk(&self) -> &dyn RawDisk;

    /// Binds a port exclusively. An empty `host` means every interface.
    fn listen(
        &self,
        host: &str,
        port: u16,
        options: SocketOptions,
    ) -> LocalFuture<'_, std::io::Result<Box<dyn Listener>>>;
    /// Connects to a peer. Cancel safe, with no timeout of its own. The error is
    /// [`std::io::ErrorKind::ConnectionRefused`] only if the remote machine reported that nothing listens on the port.
    fn connect(
        &self,
        host: &str,
        port: u16,
        options: SocketOptions,
    ) -> LocalFuture<'static, std::io::Result<Box<dyn Socket>>>;

    /// Stops every shard of the node at once, as a crash would. In production it does not return.
    fn stop_node(&self, reason: &str);
}

/// A shard's handle on its [`Platform`].
#[derive(Clone)]
pub struct Host(Rc<dyn Platform>, Option<Rc<LogDirHealth>>);

impl Host {
    pub fn new(platform: Rc<dyn Platform>) -> Self {
        Self(platform, None)
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.spawn_boxed(Box::pin(task));
    }

    /// Runs `work` as a task, so that it completes even if this future is dropped.
    pub async fn uncancellable<T: 'static>(&self, work: impl Future<Output = T> + 'static) -> T {
        let shared = Rc::new((Cell::new(None), Signal::default()));
        let theirs = shared.clone();
        self.spawn(async move {
            theirs.0.set(Some(work.await));
            theirs.1.notify();
        });
        shared.1.wait().await;
        shared.0.take().expect("the signal follows the result")
    }

    /// Runs a few milliseconds of CPU-bound work on another thread, so that it does not stall the shard's other
    /// clients. If this future is dropped before the work starts, the work is skipped.
    pub async fn spawn_blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        run_elsewhere(|job| self.submit_blocking(job), work).await
    }

    /// Like [`Self::spawn_blocking`], for a library that waits for another machine.
    pub async fn spawn_blocking_io<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        run_elsewhere(|job| self.submit_blocking_io(job), work).await
    }

    /// Yields if the task has run for a time slice. For a loop over many items, most of which cost less than a yield.
    pub async fn yield_if_due(&self) {
        const TIME_SLICE: Duration = Duration::from_micros(100);
        if self.now() - self.poll_started_at() >= TIME_SLICE {
            yield_now().await;
        }
    }

    pub fn random_uuid(&self) -> Uuid {
        Uuid::from_random(self.random(), self.random())
    }

    /// Stops the node, because continuing could lose records. The future never completes.
    pub async fn halt<T>(&self, reason: impl std::fmt::Display) -> T {
        self.stop_node(&reason.to_string());
        std::future::pending().await
    }
}

async fn run_elsewhere<'a, T: Send + 'static>(
    submit: impl FnOnce(BlockingJob) -> LocalFuture<'a, ()>,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let (sender, result) = flume::bounded(1);
    submit(Box::new(move || {
        if !sender.is_disconnected() {
            _ = sender.send(work());
        }
    }))
    .await;
    result.recv_async().await.expect("work that is waited for is done")
}

impl Deref for Host {
    type Target = dyn Platform;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// Lets the shard's other ready tasks run first.
pub async fn yield_now() {
    let mut yielded = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
