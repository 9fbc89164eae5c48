//! A shard's two threads for work that can wait. Each starts with its first job, on the shard's own CPU.
//!
//! The gentle one runs under SCHED_IDLE, so the kernel takes the CPU from it the moment that the shard wakes, and no
//! piece of work is too long for it. On a CPU that is never idle it gets nowhere, and an ordinary user cannot raise a
//! thread again. Hence the hurried one. The threads that either starts inherit its policy, and so do its disk requests.

use std::cell::OnceCell;
use std::thread;

use nix::libc;

use super::{process, run_executor};
use crate::host::{Haste, Host, Job};

/// A quarter of a CPU that the shard could use all of.
const HURRIED_NICENESS: libc::c_int = 5;

/// The queues need no bound, because each of a shard's few background tasks waits for one job at a time.
#[derive(Default)]
pub struct Spare {
    gentle: OnceCell<flume::Sender<Job>>,
    hurried: OnceCell<flume::Sender<Job>>,
}

impl Spare {
    pub fn run(&self, haste: Haste, job: Job) {
        let queue = match haste {
            Haste::Gentle => self.gentle.get_or_init(|| start("spare", libc::SCHED_IDLE, 0)),
            Haste::Hurried => self.hurried.get_or_init(|| start("hurried", libc::SCHED_BATCH, HURRIED_NICENESS)),
        };
        queue.send(job).expect("the thread lives as long as the process");
    }
}

fn start(role: &str, policy: libc::c_int, niceness: libc::c_int) -> flume::Sender<Job> {
    let (sender, jobs) = flume::unbounded::<Job>();
    let serve = async move |host: Host| {
        while let Ok(job) = jobs.recv_async().await {
            host.spawn_boxed(job(host.clone()));
        }
    };
    let name = format!("{}-{role}", thread::current().name().unwrap_or_default());
    let started = thread::Builder::new().name(name).spawn(move || {
        process::lower_thread(policy, niceness);
        run_executor(Default::default(), |host| Box::pin(async move { serve(host).await }))
            .unwrap_or_else(|cause| give_up(cause));
    });
    started.map_or_else(|cause| give_up(cause), |_| sender)
}

fn give_up(cause: impl std::fmt::Display) -> ! {
    tracing::error!("stopping at once: cannot start the thread that deletes and compacts: {cause}");
    process::exit_at_once(1)
}
