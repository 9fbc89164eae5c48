//! The seam between the broker and the machine. `runtime` implements it on glommio, and `sim` in memory.
//!
//! A [`Host`] belongs to one shard and never leaves its thread. A future that a host returns for a file or a folder
//! does nothing until it is polled, and is then polled to its end: code that may be dropped halfway spawns a task.

mod budget;
mod buffer;
mod complaints;
mod disk;
pub mod mailbox;
mod net;
mod raw_disk;
mod retry;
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

pub use self::budget::{Budget, Charge};
pub use self::buffer::{BLOCK, Buffer, Held, Memory, Slice};
pub use self::complaints::Complaints;
pub use self::disk::{Entry, File, Open, at_path};
pub use self::net::{Keep, Listener, Socket, SocketOptions};
pub use self::raw_disk::{RawDisk, RawFile};
pub use self::sync::{Event, Guard, Mutex, Signal};
pub use self::time::{Deadlines, Instant, Sleep, TimerId};
pub use self::watchdog::{Stalled, Watchdog};
pub use self::write_cache::FSYNC_TOKEN;
use crate::model::{Timestamp, Uuid};

pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Work that is begun on one thread and done on another, with that thread's host.
pub type Job = Box<dyn FnOnce(Host) -> LocalFuture<'static, ()> + Send>;

/// Work that only computes, on another thread.
pub type Computation = Box<dyn FnOnce() + Send>;

/// How background work goes about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Haste {
    /// So that requests hardly notice. It gets the CPU only while nothing else has a use for it.
    Gentle,
    /// The work is falling behind, which in the end fills the disk. It gets some CPU however busy the shard is.
    Hurried,
}

/// What a shard needs of the machine.
pub trait Machine {
    fn now(&self) -> Instant;
    /// When the running task was last polled. Unlike `now`, it costs no reading of the clock.
    fn turn_began(&self) -> Instant {
        self.now()
    }
    fn wall_time(&self) -> Timestamp;
    /// What the shard's thread has used.
    fn cpu_time(&self) -> Duration {
        Duration::ZERO
    }
    fn random(&self) -> u64;
    /// Changes when the machine reboots or loses power.
    fn boot_id(&self) -> Uuid;

    /// Runs a task to its end. It cannot be cancelled, only told to return.
    fn spawn_boxed(&self, task: LocalFuture<'static, ()>);
    /// Runs a job to its end on another thread of the shard's CPU, where it cannot use sockets. A thread that hangs may
    /// drop it, so everything outside this module uses [`Host::in_spare_time`].
    fn spawn_spare(self: Rc<Self>, haste: Haste, job: Job);
    fn watchdog(&self) -> &Watchdog;
    /// Queues work for another thread, which gets some CPU however busy the shard is. It waits while the queue is
    /// full, and may be dropped.
    fn spawn_aside(&self, work: Computation) -> LocalFuture<'_, ()>;
    fn set_timer(&self, at: Instant, waker: Waker) -> TimerId;
    /// Does nothing if the timer has fired.
    fn cancel_timer(&self, timer: TimerId);

    /// `len` arbitrary bytes, at least one. They can be written to a [`File`] if they are a multiple of [`BLOCK`].
    fn allocate(&self, len: usize) -> Buffer;
    /// Everything outside this module uses [`Host::disk`], which retries.
    fn raw_disk(&self) -> &dyn RawDisk;

    /// Binds a port that nobody else may share. An empty `host` means every interface.
    fn listen(
        &self,
        host: &str,
        port: u16,
        options: SocketOptions,
    ) -> LocalFuture<'_, std::io::Result<Box<dyn Listener>>>;
    /// Dials a peer, and may be dropped at any point. It has no time limit of its own. The error is
    /// [`std::io::ErrorKind::ConnectionRefused`] only if the machine answered that nothing listens on the port.
    fn connect(
        &self,
        host: &str,
        port: u16,
        options: SocketOptions,
    ) -> LocalFuture<'static, std::io::Result<Box<dyn Socket>>>;

    /// Stops every shard of the node at once, as a crash would. The real one does not return.
    fn stop_node(&self, reason: &str);
}

/// A shard's handle on its machine.
#[derive(Clone)]
pub struct Host(Rc<dyn Machine>);

impl Host {
    pub fn new(machine: Rc<dyn Machine>) -> Self {
        Self(machine)
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.spawn_boxed(Box::pin(task));
    }

    /// Runs `work` as a task, so that it ends even if this future is dropped.
    pub async fn to_the_end<T: 'static>(&self, work: impl Future<Output = T> + 'static) -> T {
        let shared = Rc::new((Cell::new(None), Signal::default()));
        let theirs = shared.clone();
        self.spawn(async move {
            theirs.0.set(Some(work.await));
            theirs.1.raise();
        });
        shared.1.wait().await;
        shared.0.take().expect("the signal follows the outcome")
    }

    /// The outcome of a few milliseconds of computing that a client waits for, and the shard's other clients must not.
    /// If this future is dropped before the work begins, the work is skipped.
    pub async fn aside<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (sender, outcome) = flume::bounded(1);
        self.spawn_aside(Box::new(move || {
            if !sender.is_disconnected() {
                _ = sender.send(work());
            }
        }))
        .await;
        outcome.recv_async().await.expect("work that is waited for is done")
    }

    pub fn random_uuid(&self) -> Uuid {
        Uuid::from_random(self.random(), self.random())
    }

    /// Stops the node, because going on could lose records. It never completes.
    pub async fn halt<T>(&self, reason: impl std::fmt::Display) -> T {
        self.stop_node(&reason.to_string());
        std::future::pending().await
    }
}

impl Deref for Host {
    type Target = dyn Machine;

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
