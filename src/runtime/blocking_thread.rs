//! A shard's thread for CPU-bound work that a client waits for: signatures and key derivation. It starts with the
//! shard, and may run on any of the process's CPUs.
//!
//! It runs under SCHED_BATCH, so it does not preempt a shard on wake-up, and it gets about a tenth of a CPU that a
//! shard saturates. So a burst of handshakes costs other clients little, and full load does not starve handshakes.

use std::io;
use std::thread;

use nix::libc;
use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use super::process;
use crate::host::BlockingJob;

/// When the queue is full, further callers wait, and can still be cancelled.
const QUEUED_MAX: usize = 64;
const NICENESS: libc::c_int = 10;

pub struct BlockingThread(flume::Sender<BlockingJob>);

impl BlockingThread {
    pub fn start() -> io::Result<Self> {
        let (sender, queue) = flume::bounded::<BlockingJob>(QUEUED_MAX);
        let name = format!("{}-crypto", thread::current().name().unwrap_or_default());
        thread::Builder::new().name(name).spawn(move || {
            // Copies the affinity of the process's first thread, which is not pinned. If that fails, the work stays on
            // the shard's CPU.
            _ = sched_getaffinity(Pid::this()).and_then(|cpus| sched_setaffinity(Pid::from_raw(0), &cpus));
            process::lower_thread_priority(libc::SCHED_BATCH, NICENESS);
            queue.into_iter().for_each(|work| work());
        })?;
        Ok(Self(sender))
    }

    pub async fn run(&self, work: BlockingJob) {
        self.0.send_async(work).await.expect("the thread lives as long as its shard");
    }
}
