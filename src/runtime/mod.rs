//! Implements `host` on Linux: a pinned thread for each shard, with glommio's executor and io_uring. No other module
//! names glommio.

#![allow(clippy::disallowed_methods, reason = "the real clocks and the real randomness enter here")]

mod background_platform;
mod background_threads;
mod blocking_file;
mod blocking_thread;
mod capacity;
mod checks;
mod clock;
mod descriptor;
mod disk;
mod file;
mod log;
mod memory;
mod mount;
mod net;
mod permissions;
mod process;
mod scheduler;
#[cfg(test)]
pub mod tests;
mod zerocopy_sends;

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use glommio::{GlommioError, LocalExecutorBuilder, Placement, PoolPlacement, TaskQueueHandle};
use nix::errno::Errno;
use nix::time::{ClockId, clock_gettime};

use self::background_threads::BackgroundThreads;
use self::blocking_thread::BlockingThread;
pub use self::capacity::{resident_bytes, usable_memory};
pub use self::checks::{check_direct_io, check_io_uring};
use self::clock::Clock;
pub use self::log::{LogFormat, flush_log, start_log};
pub use self::net::listen_for_metrics;
pub use self::permissions::make_private;
pub use self::process::{
    block_stop_signals, host_name, on_stop_signal, pin_to_cpu, raise_file_limit, send_sigterm, spawn_child, usable_cpus,
};
use self::scheduler::Scheduler;
use crate::host::{
    BackgroundJob, BlockingJob, Buffer, Host, Instant, Listener, LocalFuture, Platform, Priority, RawDisk, Socket,
    SocketOptions, TimerId, Watchdog,
};
use crate::model::{Timestamp, Uuid};

const RING_DEPTH: usize = 256;
/// More than one, so that a slow fsync of a small file does not delay every open.
const BLOCKING_THREADS: usize = 4;
/// glommio's preemption timer must never fire. It is armed just before the ready tasks run. If the thread loses the CPU
/// at that point until the timer has fired, glommio runs none of them, takes that to mean that none is ready, and
/// sleeps. When the clock's task is among them, no timer wakes the thread again. `Scheduler` does the preempting
/// instead.
const PREEMPTION_TIMER: Duration = Duration::from_hours(100 * 365 * 24);

/// Runs `main` on a new thread that is pinned to `cpu`. The thread ends when `main` does, and remaining tasks are
/// neither polled nor dropped. When idle, the thread polls its rings for `busy_poll` before it sleeps.
pub fn spawn_shard(
    name: String,
    cpu: usize,
    busy_poll: Duration,
    main: impl FnOnce(Host) -> LocalFuture<'static, ()> + Send + 'static,
) -> io::Result<JoinHandle<Result<(), String>>> {
    process::ignore_write_signals();
    // With `Unbound`, glommio's threads inherit our pinning and it does not need the machine's topology. But it
    // busy-polls only on a CPU that it has bound itself.
    let placement = if busy_poll.is_zero() { Placement::Unbound } else { Placement::Fixed(cpu) };
    let builder = LocalExecutorBuilder::new(placement).spin_before_park(busy_poll);
    thread::Builder::new().name(name).spawn(move || process::pin_shard(cpu).and_then(|()| run_executor(builder, main)))
}

fn run_executor(
    builder: LocalExecutorBuilder,
    main: impl FnOnce(Host) -> LocalFuture<'static, ()> + 'static,
) -> Result<(), String> {
    let executor = builder
        .blocking_thread_pool_placement(PoolPlacement::Unbound(BLOCKING_THREADS))
        .io_memory(0)
        .preempt_timer(PREEMPTION_TIMER)
        .ring_depth(RING_DEPTH)
        .make()
        .map_err(|error| checks::explain_ring_failure(&to_io_error(error)))?;
    process::pin_kernel_workers();
    let core = ShardPlatform::new().map_err(|error| format!("cannot start a shard: {error}"))?;
    executor.run(async {
        let (clock, scheduler) = (core.clock.clone(), core.scheduler.clone());
        let host = Host::new(Rc::new(core));
        detach(clock.run());
        detach(scheduler.clone().run());
        let measured = scheduler.clone();
        host.spawn(memory::return_unused(host.clone(), move || measured.task_time()));
        scheduler.schedule(Box::pin(async { main(host).await })).await;
    });
    // Dropping it would free buffers that the kernel may still fill, and make a busy blocking thread panic.
    std::mem::forget(executor);
    Ok(())
}

/// Spawns a task without polling it. `spawn_local` would poll it at once, while the caller still holds its borrows.
fn detach(task: impl Future<Output = ()> + 'static) {
    glommio::spawn_local_into(task, TaskQueueHandle::default()).expect("the default queue exists").detach();
}

struct ShardPlatform {
    clock: Rc<Clock>,
    scheduler: Rc<Scheduler>,
    random: RefCell<fastrand::Rng>,
    background: BackgroundThreads,
    watchdog: Watchdog,
    blocking: BlockingThread,
}

impl ShardPlatform {
    fn new() -> io::Result<Self> {
        let clock = Rc::new(Clock::new()?);
        Ok(Self {
            scheduler: Rc::new(Scheduler::new(clock.clone())?),
            clock,
            random: fastrand::Rng::new().into(),
            background: BackgroundThreads::start()?,
            watchdog: Watchdog::default(),
            blocking: BlockingThread::start()?,
        })
    }
}

impl Platform for ShardPlatform {
    fn now(&self) -> Instant {
        self.clock.now()
    }

    fn poll_started_at(&self) -> Instant {
        self.scheduler.poll_started_at.get()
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
        detach(self.scheduler.clone().schedule(task));
    }

    fn submit_background(self: Rc<Self>, priority: Priority, job: BackgroundJob) {
        self.background.run(priority, job);
    }

    fn watchdog(&self) -> &Watchdog {
        &self.watchdog
    }

    fn submit_blocking(&self, work: BlockingJob) -> LocalFuture<'_, ()> {
        Box::pin(self.blocking.run(work))
    }

    fn set_timer(&self, at: Instant, waker: Waker) -> TimerId {
        self.clock.set(at, waker)
    }

    fn cancel_timer(&self, timer: TimerId) {
        self.clock.cancel(timer);
    }

    fn allocate(&self, len: usize) -> Buffer {
        memory::allocate(len)
    }

    fn raw_disk(&self) -> &dyn RawDisk {
        &disk::SyscallDisk::BlockingPool
    }

    fn listen(&self, host: &str, port: u16, options: SocketOptions) -> LocalFuture<'_, io::Result<Box<dyn Listener>>> {
        Box::pin(net::listen(host.to_owned(), port, options))
    }

    fn connect(
        &self,
        host: &str,
        port: u16,
        options: SocketOptions,
    ) -> LocalFuture<'static, io::Result<Box<dyn Socket>>> {
        Box::pin(net::connect(host.to_owned(), port, options))
    }

    fn stop_node(&self, reason: &str) {
        stop_node(reason);
    }
}

fn stop_node(reason: &str) -> ! {
    tracing::error!("stopping at once: {reason}");
    process::exit_at_once(1)
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Into::into).unwrap_or_default()
}

pub fn wall_time() -> Timestamp {
    Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64))
}

/// Runs a system call that may block on one of the shard's blocking threads.
async fn on_blocking_pool<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    glommio::executor().spawn_blocking(work).await.map_err(quota_to_storage_full)
}

/// Extracts the kernel's error, without the path and the descriptor that glommio adds.
fn to_io_error(error: GlommioError<()>) -> io::Error {
    quota_to_storage_full(match error {
        GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    })
}

/// Whether an operation has failed with EINTR or EAGAIN, and should be tried again.
fn is_transient(error: &io::Error) -> bool {
    has_errno(error, Errno::EINTR) || has_errno(error, Errno::EAGAIN)
}

/// Waits until io_uring reports readiness of a descriptor that is always valid.
async fn await_ready<F: Future<Output = glommio::Result<(), ()>>>(poll: impl Fn() -> F) {
    while let Err(error) = poll().await.map_err(to_io_error) {
        assert!(
            is_transient(&error) || has_errno(&error, Errno::ENOMEM),
            "cannot poll a timerfd or an eventfd: {error}"
        );
    }
}

fn quota_to_storage_full(error: io::Error) -> io::Error {
    if has_errno(&error, Errno::EDQUOT) { io::Error::new(io::ErrorKind::StorageFull, error) } else { error }
}

fn has_errno(error: &io::Error, errno: Errno) -> bool {
    error.raw_os_error() == Some(errno as i32)
}
