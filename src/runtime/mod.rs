//! The host seam on Linux: a pinned thread for each shard, with glommio's executor and its io_uring. No other module
//! names glommio.

#![allow(clippy::disallowed_methods, reason = "the real clocks and the real randomness enter here")]

mod aside;
mod background;
mod blocking_file;
mod capacity;
mod checks;
mod clock;
mod descriptor;
mod disk;
mod file;
mod loans;
mod log;
mod memory;
mod mount;
mod net;
mod pace;
mod permissions;
mod process;
mod spare;
#[cfg(test)]
pub mod tests;

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use glommio::{GlommioError, LocalExecutorBuilder, Placement, PoolPlacement, TaskQueueHandle};
use nix::errno::Errno;
use nix::time::{ClockId, clock_gettime};

use self::aside::Aside;
pub use self::capacity::{resident_bytes, usable_memory};
pub use self::checks::{check_direct_io, check_io_uring};
use self::clock::Clock;
pub use self::log::{LogFormat, flush_log, start_log};
pub use self::net::listen_for_metrics;
use self::pace::Pace;
pub use self::permissions::make_private;
pub use self::process::{
    ask_to_stop, block_stop_signals, host_name, on_stop_signal, raise_file_limit, spawn_dependent, usable_cpus,
};
use self::spare::Spare;
use crate::host::{
    Buffer, Computation, Haste, Host, Instant, Job, Listener, LocalFuture, Machine, RawDisk, Socket, SocketOptions,
    TimerId, Watchdog,
};
use crate::model::{Timestamp, Uuid};

const RING_DEPTH: usize = 256;
/// More than one, so that a slow sync of a small file does not hold up every open.
const BLOCKING_THREADS: usize = 4;
/// glommio's preemption timer must never fire. It is armed just before the ready tasks run. If the thread loses the CPU
/// at that point until the timer has fired, glommio runs none of them, takes that to mean that none is ready, and
/// sleeps. When the clock's task is among them, no timer wakes the thread again. `Pace` does the preempting instead.
const PREEMPTION_TIMER: Duration = Duration::from_hours(100 * 365 * 24);

/// Runs `main` on a new thread that is pinned to `cpu`. The thread ends when `main` does. Tasks that remain then are
/// neither polled nor dropped. With nothing to do, it watches its rings for `busy_poll` before it sleeps.
pub fn spawn_shard(
    name: String,
    cpu: usize,
    busy_poll: Duration,
    main: impl FnOnce(Host) -> LocalFuture<'static, ()> + Send + 'static,
) -> io::Result<JoinHandle<Result<(), String>>> {
    process::ignore_write_signals();
    // Unbound threads inherit the pinning, and glommio has no need to understand the machine's topology. But it polls
    // only on a CPU that it has bound.
    let placement = if busy_poll.is_zero() { Placement::Unbound } else { Placement::Fixed(cpu) };
    let builder = LocalExecutorBuilder::new(placement).spin_before_park(busy_poll);
    thread::Builder::new().name(name).spawn(move || process::pin_thread(cpu).and_then(|()| run_executor(builder, main)))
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
        .map_err(|error| checks::explain_ring_failure(&plain(error)))?;
    process::pin_kernel_workers();
    let core = Core::new().map_err(|error| format!("cannot start a shard: {error}"))?;
    executor.run(async {
        let (clock, pace) = (core.clock.clone(), core.pace.clone());
        let host = Host::new(Rc::new(core));
        detach(clock.run());
        detach(pace.clone().run());
        let measured = pace.clone();
        host.spawn(memory::return_unused(host.clone(), move || measured.task_time()));
        pace.govern(Box::pin(async { main(host).await })).await;
    });
    // Dropping it would free buffers that the kernel may still fill, and make a busy blocking thread panic.
    std::mem::forget(executor);
    Ok(())
}

/// `spawn_local` would poll the task at once, in the middle of whatever its caller has borrowed.
fn detach(task: impl Future<Output = ()> + 'static) {
    glommio::spawn_local_into(task, TaskQueueHandle::default()).expect("the default queue exists").detach();
}

struct Core {
    clock: Rc<Clock>,
    pace: Rc<Pace>,
    random: RefCell<fastrand::Rng>,
    spare: Spare,
    watchdog: Watchdog,
    aside: Aside,
}

impl Core {
    fn new() -> io::Result<Self> {
        let clock = Rc::new(Clock::new()?);
        Ok(Self {
            pace: Rc::new(Pace::new(clock.clone())?),
            clock,
            random: fastrand::Rng::new().into(),
            spare: Spare::start()?,
            watchdog: Watchdog::default(),
            aside: Aside::start()?,
        })
    }
}

impl Machine for Core {
    fn now(&self) -> Instant {
        self.clock.now()
    }

    fn turn_began(&self) -> Instant {
        self.pace.turn_began.get()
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
        detach(self.pace.clone().govern(task));
    }

    fn spawn_spare(self: Rc<Self>, haste: Haste, job: Job) {
        self.spare.run(haste, job);
    }

    fn watchdog(&self) -> &Watchdog {
        &self.watchdog
    }

    fn spawn_aside(&self, work: Computation) -> LocalFuture<'_, ()> {
        Box::pin(self.aside.run(work))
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
        &disk::Folders::OffShard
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
async fn off_shard<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    glommio::executor().spawn_blocking(work).await.map_err(quota_as_full)
}

/// The kernel's error, without the path and the descriptor that glommio adds.
fn plain(error: GlommioError<()>) -> io::Error {
    quota_as_full(match error {
        GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    })
}

/// Whether an operation has failed with EINTR or EAGAIN, and should be tried again.
fn is_transient(error: &io::Error) -> bool {
    is(error, Errno::EINTR) || is(error, Errno::EAGAIN)
}

/// Waits for a poll on the ring of a descriptor that is always valid.
async fn await_ready<F: Future<Output = glommio::Result<(), ()>>>(poll: impl Fn() -> F) {
    while let Err(error) = poll().await.map_err(plain) {
        assert!(is_transient(&error) || is(&error, Errno::ENOMEM), "cannot poll a timerfd or an eventfd: {error}");
    }
}

fn quota_as_full(error: io::Error) -> io::Error {
    if is(&error, Errno::EDQUOT) { io::Error::new(io::ErrorKind::StorageFull, error) } else { error }
}

fn is(error: &io::Error, errno: Errno) -> bool {
    error.raw_os_error() == Some(errno as i32)
}
