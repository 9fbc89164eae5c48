//! A shard's io_uring, through which it polls sockets, does direct I/O and sleeps.
//!
//! glommio's own reactor has three rings, and enters the kernel about six times around each sleep. Here operations are
//! queued while tasks run, and one `io_uring_enter` submits them all and waits.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use io_uring::types::Timespec;
use io_uring::{EnterFlags, IoUring, opcode, squeue};
use nix::errno::Errno;
use nix::libc;
use slab::Slab;

use super::{has_errno, is_transient, quota_to_storage_full};

/// Operations beyond this many wait for the next turn, and the shard does not sleep before it.
const SUBMISSIONS: u32 = 256;
/// The kernel keeps completions beyond this many in a slower overflow list.
const COMPLETIONS: u32 = 2048;
/// The `user_data` of a cancellation, whose result does not matter.
const IGNORED: u64 = u64::MAX;

thread_local! {
    /// Never dropped, because that would free buffers that the kernel may still fill.
    static RING: ManuallyDrop<OnceCell<RefCell<Ring>>> = const { ManuallyDrop::new(OnceCell::new()) };
}

struct Ring {
    uring: IoUring,
    /// Not yet in the submission queue. There is at most one entry, and one cancellation, for each operation.
    queued: VecDeque<squeue::Entry>,
    operations: Slab<State>,
    /// The high half of each `user_data`, so that a late cancellation cannot hit the next user of a slab key.
    started: u32,
}

enum State {
    Awaited(Option<Waker>),
    Completed(i32),
    /// Nobody waits for the result. This keeps alive whatever the kernel may still use.
    Detached(Box<dyn Any>),
}

/// Creates the calling thread's ring.
pub fn start() -> io::Result<()> {
    let builder = || {
        let mut builder = IoUring::builder();
        builder.setup_cqsize(COMPLETIONS);
        builder
    };
    // Since Linux 6.1, the kernel can put off its part of a completion until we enter, instead of interrupting a task.
    let deferred = builder().setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag().build(SUBMISSIONS);
    let uring = match deferred {
        Err(error) if has_errno(&error, Errno::EINVAL) => builder().build(SUBMISSIONS),
        other => other,
    }?;
    pin_kernel_workers(&uring);
    let ring = Ring { uring, queued: VecDeque::new(), operations: Slab::new(), started: 0 };
    RING.with(|cell| assert!(cell.set(RefCell::new(ring)).is_ok(), "a thread has one ring"));
    Ok(())
}

/// Pins the io_uring workers that do this thread's fsyncs and allocating writes to its CPU. Before Linux 5.14 it fails,
/// and they run on any CPU.
fn pin_kernel_workers(uring: &IoUring) {
    // SAFETY: a `cpu_set_t` is an array of integers, and the call fills no more of it than the size that it is given.
    let (set, result) = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        let result = libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (set, result)
    };
    if result == 0 {
        _ = uring.submitter().register_iowq_aff(&set);
    }
}

fn with_ring<T>(action: impl FnOnce(&mut Ring) -> T) -> T {
    RING.with(|cell| action(&mut cell.get().expect("this runs on a shard").borrow_mut()))
}

/// Submits the queued operations, and wakes the tasks whose operations have completed. With `may_sleep`, it first waits
/// for a completion or a signal.
pub fn turn(may_sleep: bool) {
    with_ring(|ring| {
        ring.enter(may_sleep);
        ring.reap();
    });
}

/// Submits every queued operation.
pub fn flush() {
    while with_ring(|ring| !ring.queued.is_empty()) {
        turn(false);
    }
}

impl Ring {
    fn enter(&mut self, may_sleep: bool) {
        let mut submissions = self.uring.submission();
        // SAFETY: by the contract of `Operation::start`, what an entry points to stays valid until it has completed.
        while self.queued.pop_front_if(|entry| unsafe { submissions.push(entry) }.is_ok()).is_some() {}
        submissions.sync();
        let (count, sleeps) = (submissions.len() as u32, may_sleep && self.queued.is_empty());
        let has_kernel_work = submissions.taskrun() || submissions.cq_overflow();
        drop(submissions);
        if count == 0 && !sleeps && !has_kernel_work {
            return;
        }
        let flags = EnterFlags::GETEVENTS.bits();
        // SAFETY: the call passes no argument by pointer.
        let result = unsafe { self.uring.submitter().enter::<libc::sigset_t>(count, sleeps.into(), flags, None) };
        if let Err(error) = result {
            // Entries that the kernel has not taken stay in the submission queue for the next turn.
            let may_pass = is_transient(&error) || has_errno(&error, Errno::EBUSY) || has_errno(&error, Errno::ENOMEM);
            assert!(may_pass, "cannot enter io_uring: {error}");
        }
    }

    fn reap(&mut self) {
        for completion in self.uring.completion().filter(|completion| completion.user_data() != IGNORED) {
            let key = key_of(completion.user_data());
            match std::mem::replace(&mut self.operations[key], State::Completed(completion.result())) {
                State::Awaited(waker) => waker.into_iter().for_each(Waker::wake),
                State::Detached(_resources) => _ = self.operations.remove(key),
                State::Completed(_) => unreachable!("an operation completes once"),
            }
        }
    }

    fn push(&mut self, entry: squeue::Entry) -> u64 {
        self.started = self.started.wrapping_add(1);
        let user_data = u64::from(self.started) << 32 | self.operations.insert(State::Awaited(None)) as u64;
        self.queued.push_back(entry.user_data(user_data));
        user_data
    }
}

fn key_of(user_data: u64) -> usize {
    user_data as u32 as usize
}

/// An operation that fails with ETIME after `span`.
pub fn timeout(span: Duration) -> Operation<Box<Timespec>> {
    let span = Box::new(Timespec::from(span));
    // SAFETY: the entry points into the box.
    unsafe { Operation::start(opcode::Timeout::new(&raw const *span).build(), span) }
}

/// An operation on the ring, with the resources that the kernel uses for it. Dropping it cancels the operation, and the
/// resources then live until the kernel is done.
pub struct Operation<R: 'static> {
    user_data: u64,
    resources: Option<R>,
}

impl<R> Operation<R> {
    /// # Safety
    ///
    /// Any memory that `entry` points to must stay valid, and unused by anything else that conflicts with the
    /// operation, for as long as `resources` lives, wherever it is moved. Dropping `resources` must not use the ring.
    pub unsafe fn start(entry: squeue::Entry, resources: R) -> Self {
        Self { user_data: with_ring(|ring| ring.push(entry)), resources: Some(resources) }
    }

    /// Lets the operation run on. Returns false if it has completed.
    pub fn detach(&mut self) -> bool {
        let Some(resources) = self.resources.take() else { return false };
        let key = key_of(self.user_data);
        with_ring(|ring| {
            let is_running = matches!(ring.operations[key], State::Awaited(_));
            if is_running {
                ring.operations[key] = State::Detached(Box::new(resources));
            } else {
                ring.operations.remove(key);
            }
            is_running
        })
    }
}

impl<R: Unpin> Future for Operation<R> {
    type Output = io::Result<(usize, R)>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let key = key_of(self.user_data);
        assert!(self.resources.is_some(), "an operation is not polled after its result");
        let result = std::task::ready!(with_ring(|ring| match &mut ring.operations[key] {
            State::Awaited(Some(waker)) => {
                waker.clone_from(cx.waker());
                Poll::Pending
            }
            &mut State::Completed(result) => {
                ring.operations.remove(key);
                Poll::Ready(result)
            }
            state => {
                *state = State::Awaited(Some(cx.waker().clone()));
                Poll::Pending
            }
        }));
        let resources = self.resources.take().expect("just checked");
        let error = |_| quota_to_storage_full(io::Error::from_raw_os_error(-result));
        Poll::Ready(usize::try_from(result).map(|count| (count, resources)).map_err(error))
    }
}

impl<R> Drop for Operation<R> {
    fn drop(&mut self) {
        if self.detach() {
            let cancellation = opcode::AsyncCancel::new(self.user_data).build().user_data(IGNORED);
            with_ring(|ring| ring.queued.push_back(cancellation));
        }
    }
}
