//! Spawns tasks on glommio's executor, and lets other threads wake them.
//!
//! glommio delivers a wake-up from another thread through its own reactor, which never runs. So each task is polled
//! with a waker that hands such a wake-up to the shard's thread through a lock-free queue. An eventfd is written only
//! if that thread sleeps.
//!
//! A task that wakes itself is yielding between the steps of a long job. It waits in a second queue, from which the
//! event loop resumes it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crossbeam_queue::SegQueue;
use futures_util::task::AtomicWaker;
use glommio::TaskQueueHandle;
use io_uring::opcode;
use io_uring::types::Fd;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::ring::Operation;
use super::{clock, is_transient};
use crate::host::{Instant, LocalFuture};
use crate::metrics;

/// A task poll that takes longer than this is counted as a stall.
const STALL_THRESHOLD: Duration = Duration::from_millis(1);

thread_local! {
    static REMOTE_WAKEUPS: OnceCell<Arc<RemoteWakeups>> = const { OnceCell::new() };
    static IS_STOPPED: Cell<bool> = const { Cell::new(false) };
    static RUNNING: Cell<*const TaskWaker> = const { Cell::new(ptr::null()) };
    static YIELDED: RefCell<VecDeque<Waker>> = const { RefCell::new(VecDeque::new()) };
    static POLLS: Cell<u64> = const { Cell::new(0) };
    static TASK_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static POLL_STARTED_AT: Cell<Instant> = Cell::new(clock::now());
}

/// How often this thread has polled a task.
pub fn polls() -> u64 {
    POLLS.get()
}

/// How long this thread's tasks have run. Unlike its CPU time, it leaves out busy polling.
pub fn task_time() -> Duration {
    TASK_TIME.get()
}

pub fn poll_started_at() -> Instant {
    POLL_STARTED_AT.get()
}

pub fn has_yielded_tasks() -> bool {
    YIELDED.with_borrow(|yielded| !yielded.is_empty())
}

/// Wakes the task that yielded first. Returns false if there is none.
pub fn resume_one() -> bool {
    YIELDED.with_borrow_mut(VecDeque::pop_front).map(Waker::wake).is_some()
}

pub fn resume_all() {
    while resume_one() {}
}

/// Wakes the tasks that other threads have asked for. Returns whether there were any.
pub fn deliver_remote_wakeups() -> bool {
    with_remote_wakeups(|remote| std::iter::from_fn(|| remote.woken.pop()).map(Waker::wake).count() > 0)
}

/// Calls `sleep`, which the next wake-up from another thread ends. Its argument is false if one has come already.
pub fn sleep_unless_woken(sleep: impl FnOnce(bool)) {
    with_remote_wakeups(|remote| {
        remote.is_asleep.store(true, Ordering::Relaxed);
        // With the fence in `push`, either we see the waker or its sender sees the flag.
        fence(Ordering::SeqCst);
        sleep(remote.woken.is_empty());
        remote.is_asleep.store(false, Ordering::Relaxed);
    });
}

fn with_remote_wakeups<T>(action: impl FnOnce(&Arc<RemoteWakeups>) -> T) -> T {
    REMOTE_WAKEUPS.with(|ours| action(ours.get().expect("this runs on a shard")))
}

/// The tasks of one shard that other threads have woken. A task is in the queue at most once per poll.
struct RemoteWakeups {
    woken: SegQueue<Waker>,
    is_asleep: AtomicBool,
    eventfd: EventFd,
}

impl RemoteWakeups {
    fn push(&self, waker: Waker) {
        self.woken.push(waker);
        fence(Ordering::SeqCst);
        if self.is_asleep.load(Ordering::Relaxed) && self.is_asleep.swap(false, Ordering::Relaxed) {
            self.eventfd.write(1).expect("the counter is far from its limit");
        }
    }

    /// Keeps a read of the eventfd on the ring, whose completion ends a sleep.
    async fn read_eventfd(self: Arc<Self>) {
        loop {
            let mut counter = Box::new([0_u8; 8]);
            let read = opcode::Read::new(Fd(self.eventfd.as_raw_fd()), counter.as_mut_ptr(), counter.len() as u32);
            // SAFETY: the entry points into the box.
            let result = unsafe { Operation::start(read.build(), counter) }.await;
            assert!(result.as_ref().err().is_none_or(is_transient), "cannot read an eventfd: {result:?}");
        }
    }
}

struct TaskWaker {
    /// glommio's waker, which only the shard's thread may wake or drop. Empty from a wake-up until the next poll, and
    /// once the task has ended.
    local: AtomicWaker,
    shard: Arc<RemoteWakeups>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let Some(local) = self.local.take() else { return };
        if RUNNING.get() == Arc::as_ptr(self) {
            return YIELDED.with_borrow_mut(|yielded| yielded.push_back(local));
        }
        let is_ours = |ours: &OnceCell<_>| ours.get().is_some_and(|ours| Arc::ptr_eq(ours, &self.shard));
        if REMOTE_WAKEUPS.try_with(is_ours) == Ok(true) { local.wake() } else { self.shard.push(local) }
    }
}

/// Prepares the calling thread for [`spawn`]. It must be running glommio's executor.
pub fn start() -> io::Result<()> {
    let eventfd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
    let wakeups = Arc::new(RemoteWakeups { woken: SegQueue::new(), is_asleep: AtomicBool::new(false), eventfd });
    spawn(Box::pin(REMOTE_WAKEUPS.with(|ours| ours.get_or_init(|| wakeups).clone()).read_eventfd()));
    Ok(())
}

/// No task is polled again. The executor returns only once its run queue is empty.
pub fn stop() {
    IS_STOPPED.set(true);
}

pub fn is_stopped() -> bool {
    IS_STOPPED.get()
}

/// Queues a task without polling it. `spawn_local` would poll it at once, while the caller still holds its borrows.
pub fn spawn(task: LocalFuture<'static, ()>) {
    glommio::spawn_local_into(run(task), TaskQueueHandle::default()).expect("the default queue exists").detach();
}

async fn run(mut task: LocalFuture<'static, ()>) {
    let shard = with_remote_wakeups(Arc::clone);
    let shared = Arc::new(TaskWaker { local: AtomicWaker::new(), shard });
    let waker = Waker::from(shared.clone());
    poll_fn(|cx| {
        if is_stopped() {
            // A task that nothing can wake would be dropped.
            std::mem::forget(cx.waker().clone());
            return Poll::Pending;
        }
        shared.local.register(cx.waker());
        RUNNING.set(Arc::as_ptr(&shared));
        let result = timed(|| task.as_mut().poll(&mut Context::from_waker(&waker)));
        RUNNING.set(ptr::null());
        result
    })
    .await;
    shared.local.take();
}

fn timed(poll: impl FnOnce() -> Poll<()>) -> Poll<()> {
    let start = clock::now();
    POLL_STARTED_AT.set(start);
    let result = poll();
    let took = clock::now() - start;
    POLLS.set(POLLS.get() + 1);
    TASK_TIME.set(TASK_TIME.get() + took);
    if took > STALL_THRESHOLD {
        metrics::with(|meters| {
            meters.stalls.add(1);
            meters.stalled_nanos.add(took.as_nanos() as u64);
        });
    }
    result
}
