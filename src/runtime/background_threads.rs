//! A shard's two background threads. They start with the shard, on its CPU.
//!
//! The idle-priority thread runs under SCHED_IDLE, so the kernel preempts it as soon as the shard wakes, however long
//! its work is. On a CPU that is never idle it makes no progress, and an unprivileged process cannot raise a thread's
//! priority again. Hence the second, normal-priority thread. The disk requests of each inherit its policy.

use std::io;
use std::thread;

use nix::libc;

use super::{background_platform, process};
use crate::host::{BackgroundJob, Priority};

/// Gives it a quarter of a CPU that the shard saturates.
const NORMAL_NICENESS: libc::c_int = 5;
/// Only a hung thread falls this far behind. A further job is dropped, and the watchdog resubmits it.
const QUEUED_MAX: usize = 64;

pub struct BackgroundThreads {
    idle: flume::Sender<BackgroundJob>,
    normal: flume::Sender<BackgroundJob>,
}

impl BackgroundThreads {
    pub fn start() -> io::Result<Self> {
        Ok(Self {
            idle: start("idle", libc::SCHED_IDLE, 0)?,
            normal: start("batch", libc::SCHED_BATCH, NORMAL_NICENESS)?,
        })
    }

    pub fn run(&self, priority: Priority, job: BackgroundJob) {
        let queue = match priority {
            Priority::Idle => &self.idle,
            Priority::Normal => &self.normal,
        };
        _ = queue.try_send(job);
    }
}

fn start(role: &str, policy: libc::c_int, niceness: libc::c_int) -> io::Result<flume::Sender<BackgroundJob>> {
    let (sender, jobs) = flume::bounded(QUEUED_MAX);
    let name = format!("{}-{role}", thread::current().name().unwrap_or_default());
    thread::Builder::new().name(name).spawn(move || {
        process::lower_thread_priority(policy, niceness);
        background_platform::serve(jobs);
    })?;
    Ok(sender)
}
