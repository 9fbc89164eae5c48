//! Implements `host` on Linux: a pinned thread for each shard, with glommio's executor over an io_uring of our own.
//! No other module names glommio.

#![allow(clippy::disallowed_methods, reason = "the real clocks and the real randomness enter here")]

mod background_platform;
mod background_threads;
mod blocking_file;
mod capacity;
mod checks;
mod clock;
mod descriptor;
mod disk;
mod event_loop;
mod file;
mod file_system;
mod log;
mod memory;
mod mount;
mod net;
mod permissions;
mod process;
mod readiness;
mod ring;
mod task;
#[cfg(test)]
pub mod tests;
mod thread_pool;
mod zerocopy_sends;

use std::cell::{OnceCell, RefCell};
use std::io;
use std::rc::{Rc, Weak};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use glommio::{LocalExecutor, LocalExecutorBuilder, Placement, PoolPlacement};
use nix::errno::Errno;
use nix::time::{ClockId, clock_gettime};

use self::background_threads::BackgroundThreads;
pub use self::capacity::{cpu_quota, resident_bytes, usable_memory};
pub use self::checks::{KERNEL_MIN, check_direct_io, check_io_uring};
use self::clock::Timers;
pub use self::descriptor::is_in_memory;
pub use self::log::{LogFormat, flush_log, set_log_levels, start_log};
pub use self::memory::set_memory_budget;
pub use self::net::listen_for_metrics;
pub use self::permissions::make_private;
pub use self::process::{
    block_stop_signals, can_run_on, host_name, on_stop_signal, pin_to_cpu, raise_file_limit, send_sigterm, spawn_child,
    usable_cpus,
};
use self::thread_pool::ThreadPool;
use crate::host::{
    BackgroundJob, BlockingJob, Buffer, Host, Instant, Listener, LocalFuture, Platform, Priority, RawDisk, Socket,
    SocketOptions, TimerId, Watchdog,
};
use crate::model::{Timestamp, Uuid};

/// glommio's own rings stay unused.
const GLOMMIO_RING_DEPTH: usize = 8;
/// glommio's preemption timer must never fire, because the executor would then leave the event loop for its reactor.
const PREEMPTION_TIMER: Duration = Duration::from_hours(100 * 365 * 24);

thread_local!(static SYSCALL_POOL: OnceCell<ThreadPool> = const { OnceCell::new() });

/// Runs `main` on a new thread that is pinned to `cpu`. The thread ends when `main` does, and remaining tasks are
/// neither polled nor dropped. When idle, the thread polls its ring for `busy_poll` before it sleeps.
pub fn spawn_shard(
    name: String,
    cpu: usize,
    busy_poll: Duration,
    main: impl FnOnce(Host) -> LocalFuture<'static, ()> + Send + 'static,
) -> io::Result<JoinHandle<Result<(), String>>> {
    process::ignore_write_signals();
    thread::Builder::new().name(name).spawn(move || {
        process::pin_shard(cpu)?;
        let executor = ring::start().and_then(|()| executor()).map_err(|error| checks::explain_ring_failure(&error))?;
        let result = executor.run(run_shard(busy_poll, main));
        // Dropping it would drop the remaining tasks.
        std::mem::forget(executor);
        result.map_err(|error| format!("cannot start a shard: {error}"))
    })
}

fn executor() -> io::Result<LocalExecutor> {
    // With `Unbound`, glommio's threads inherit our pinning and it does not need the machine's topology.
    let builder = LocalExecutorBuilder::new(Placement::Unbound)
        .blocking_thread_pool_placement(PoolPlacement::Unbound(1))
        .io_memory(0)
        .preempt_timer(PREEMPTION_TIMER)
        .ring_depth(GLOMMIO_RING_DEPTH);
    Ok(builder.make()?)
}

async fn run_shard(
    busy_poll: Duration,
    main: impl FnOnce(Host) -> LocalFuture<'static, ()> + 'static,
) -> io::Result<()> {
    task::start()?;
    let syscall_pool = ThreadPool::for_syscalls()?;
    SYSCALL_POOL.with(|pool| _ = pool.set(syscall_pool));
    let platform = ShardPlatform::new()?;
    let host = Host::new(platform.clone());
    host.spawn(memory::return_unused(host.clone(), task::task_time));
    host.clone().spawn(async move {
        main(host).await;
        task::stop();
    });
    event_loop::run(&platform.timers, busy_poll).await;
    Ok(())
}

struct ShardPlatform {
    this: Weak<Self>,
    timers: Timers,
    random: RefCell<fastrand::Rng>,
    background: BackgroundThreads,
    watchdog: Watchdog,
    crypto: ThreadPool,
    network: ThreadPool,
}

impl ShardPlatform {
    fn new() -> io::Result<Rc<Self>> {
        let (background, crypto) = (BackgroundThreads::start()?, ThreadPool::for_crypto()?);
        let network = ThreadPool::for_network()?;
        Ok(Rc::new_cyclic(|this| Self {
            this: this.clone(),
            timers: Timers::default(),
            random: fastrand::Rng::new().into(),
            background,
            watchdog: Watchdog::default(),
            crypto,
            network,
        }))
    }

    fn host(&self) -> Host {
        Host::new(self.this.upgrade().expect("the caller has a reference"))
    }
}

impl Platform for ShardPlatform {
    fn now(&self) -> Instant {
        clock::now()
    }

    fn poll_started_at(&self) -> Instant {
        task::poll_started_at()
    }

    fn wall_time(&self) -> Timestamp {
        wall_time()
    }

    fn cpu_time(&self) -> Duration {
        cpu_time()
    }

    fn spare_memory(&self) -> isize {
        memory::spare()
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }

    fn boot_id(&self) -> Uuid {
        process::boot_id()
    }

    fn spawn_boxed(&self, task: LocalFuture<'static, ()>) {
        task::spawn(task);
    }

    fn submit_background(self: Rc<Self>, priority: Priority, job: BackgroundJob) {
        self.background.run(priority, job);
    }

    fn watchdog(&self) -> &Watchdog {
        &self.watchdog
    }

    fn submit_blocking(&self, work: BlockingJob) -> LocalFuture<'_, ()> {
        Box::pin(self.crypto.submit(work))
    }

    fn submit_blocking_io(&self, work: BlockingJob) -> LocalFuture<'_, ()> {
        Box::pin(self.network.submit(work))
    }

    fn set_timer(&self, at: Instant, waker: Waker) -> TimerId {
        self.timers.set(at, waker)
    }

    fn cancel_timer(&self, timer: TimerId) {
        self.timers.cancel(timer);
    }

    fn allocate(&self, len: usize) -> Buffer {
        memory::allocate(len)
    }

    fn raw_disk(&self) -> &dyn RawDisk {
        &disk::SyscallDisk::BlockingPool
    }

    fn listen(&self, host: &str, port: u16, options: SocketOptions) -> LocalFuture<'_, io::Result<Box<dyn Listener>>> {
        Box::pin(net::listen(self.host(), host.to_owned(), port, options))
    }

    fn connect(
        &self,
        host: &str,
        port: u16,
        options: SocketOptions,
    ) -> LocalFuture<'static, io::Result<Box<dyn Socket>>> {
        Box::pin(net::connect(self.host(), host.to_owned(), port, options))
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
    let pool = SYSCALL_POOL.with(|pool| pool.get().expect("this runs on a shard").clone());
    pool.run(work).await.map_err(quota_to_storage_full)
}

/// Whether an operation has failed with EINTR or EAGAIN, and should be tried again.
fn is_transient(error: &io::Error) -> bool {
    has_errno(error, Errno::EINTR) || has_errno(error, Errno::EAGAIN)
}

fn quota_to_storage_full(error: io::Error) -> io::Error {
    if has_errno(&error, Errno::EDQUOT) { io::Error::new(io::ErrorKind::StorageFull, error) } else { error }
}

fn has_errno(error: &io::Error, errno: Errno) -> bool {
    error.raw_os_error() == Some(errno as i32)
}
