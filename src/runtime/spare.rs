//! A shard's two threads for work that can wait. They start with the shard, on its CPU.
//!
//! The gentle one runs under SCHED_IDLE, so the kernel takes the CPU from it the moment that the shard wakes, and no
//! piece of work is too long for it. On a CPU that is never idle it gets nowhere, and an ordinary user cannot raise a
//! thread again. Hence the hurried one. The disk requests of either inherit its policy.

use std::io;
use std::thread;

use nix::libc;

use super::{background, process};
use crate::host::{Haste, Job};

/// A quarter of a CPU that the shard could use all of.
const HURRIED_NICENESS: libc::c_int = 5;
/// Only a thread that hangs gets so far behind. A further job is dropped, and the watchdog submits it again.
const QUEUED_MAX: usize = 64;

pub struct Spare {
    gentle: flume::Sender<Job>,
    hurried: flume::Sender<Job>,
}

impl Spare {
    pub fn start() -> io::Result<Self> {
        Ok(Self {
            gentle: start("spare", libc::SCHED_IDLE, 0)?,
            hurried: start("hurried", libc::SCHED_BATCH, HURRIED_NICENESS)?,
        })
    }

    pub fn run(&self, haste: Haste, job: Job) {
        let queue = match haste {
            Haste::Gentle => &self.gentle,
            Haste::Hurried => &self.hurried,
        };
        _ = queue.try_send(job);
    }
}

fn start(role: &str, policy: libc::c_int, niceness: libc::c_int) -> io::Result<flume::Sender<Job>> {
    let (sender, jobs) = flume::bounded(QUEUED_MAX);
    let name = format!("{}-{role}", thread::current().name().unwrap_or_default());
    thread::Builder::new().name(name).spawn(move || {
        process::lower_thread(policy, niceness);
        background::serve(jobs);
    })?;
    Ok(sender)
}
