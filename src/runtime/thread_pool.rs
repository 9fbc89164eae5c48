//! A shard's threads for work that would block it. They start with the shard.

use std::io;
use std::thread;

use nix::libc;
use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use super::process;
use crate::host::BlockingJob;

/// When the queue is full, further callers wait, and can still be cancelled.
const QUEUED_MAX: usize = 64;
/// More than one, so that a slow fsync of a small file does not delay every open.
const SYSCALL_THREADS: usize = 4;
const CRYPTO_NICENESS: libc::c_int = 10;

#[derive(Clone)]
pub struct ThreadPool(flume::Sender<BlockingJob>);

impl ThreadPool {
    /// For system calls that may block. The threads run on the shard's CPU.
    pub fn for_syscalls() -> io::Result<Self> {
        Self::start("syscall", SYSCALL_THREADS, || {})
    }

    /// For CPU-bound work that a client waits for: signatures and key derivation. The thread may run on any of the
    /// process's CPUs.
    ///
    /// It runs under SCHED_BATCH, so it does not preempt a shard on wake-up, and it gets about a tenth of a CPU that a
    /// shard saturates. So a burst of handshakes costs other clients little, and full load does not starve handshakes.
    pub fn for_crypto() -> io::Result<Self> {
        Self::start("crypto", 1, unpin_and_lower_priority)
    }

    /// For libraries that wait for a KDC or an OAuth provider. The thread is scheduled like the one above.
    pub fn for_network() -> io::Result<Self> {
        Self::start("network", 1, unpin_and_lower_priority)
    }

    fn start(role: &str, threads: usize, prepare: fn()) -> io::Result<Self> {
        let (sender, queue) = flume::bounded::<BlockingJob>(QUEUED_MAX);
        let name = format!("{}-{role}", thread::current().name().unwrap_or_default());
        for queue in std::iter::repeat_n(queue, threads) {
            thread::Builder::new().name(name.clone()).spawn(move || {
                prepare();
                queue.into_iter().for_each(|work| work());
            })?;
        }
        Ok(Self(sender))
    }

    pub async fn submit(&self, work: BlockingJob) {
        self.0.send_async(work).await.expect("the threads live as long as their shard");
    }

    /// Once `work` is queued, it runs even if this future is dropped.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (sender, result) = flume::bounded(1);
        self.submit(Box::new(move || _ = sender.send(work()))).await;
        result.recv_async().await.expect("queued work is done")
    }
}

/// Copies the affinity of the process's first thread, which is not pinned. If that fails, the work stays on the shard's
/// CPU.
fn unpin_and_lower_priority() {
    _ = sched_getaffinity(Pid::this()).and_then(|cpus| sched_setaffinity(Pid::from_raw(0), &cpus));
    process::lower_thread_priority(libc::SCHED_BATCH, CRYPTO_NICENESS);
}
