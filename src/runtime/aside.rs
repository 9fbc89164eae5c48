//! A shard's thread for computing that a client waits for: signatures and key derivation. It starts with the shard,
//! and runs on whichever of the process's CPUs the kernel finds best.
//!
//! It never takes the CPU from a shard at the moment that it wakes (SCHED_BATCH), and gets about a tenth of a CPU that
//! a shard could use all of. So a storm of handshakes costs the other clients little, and full load starves none.

use std::io;
use std::thread;

use nix::libc;
use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use super::process;
use crate::host::Computation;

/// When it is full, further tasks wait their turn, and can still give up.
const QUEUED_MAX: usize = 64;
const NICENESS: libc::c_int = 10;

pub struct Aside(flume::Sender<Computation>);

impl Aside {
    pub fn start() -> io::Result<Self> {
        let (sender, queue) = flume::bounded::<Computation>(QUEUED_MAX);
        let name = format!("{}-aside", thread::current().name().unwrap_or_default());
        thread::Builder::new().name(name).spawn(move || {
            // Should this fail, the work stays on the shard's CPU. The process's first thread is not pinned.
            _ = sched_getaffinity(Pid::this()).and_then(|cpus| sched_setaffinity(Pid::from_raw(0), &cpus));
            process::lower_thread(libc::SCHED_BATCH, NICENESS);
            queue.into_iter().for_each(|work| work());
        })?;
        Ok(Self(sender))
    }

    pub async fn run(&self, work: Computation) {
        self.0.send_async(work).await.expect("the thread lives as long as its shard");
    }
}
