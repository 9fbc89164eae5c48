//! A shard's second thread, for work that can wait. It starts with the first such work, on the shard's own CPU.
//!
//! Under SCHED_IDLE the kernel takes the CPU from it the moment that the shard wakes, so no piece of work is too long
//! for it. The threads that it starts inherit that policy, and so does the priority of its disk requests.

use std::cell::OnceCell;
use std::thread;

use nix::libc;

use super::{process, run_executor};
use crate::host::{Host, Job};

/// Its queue needs no bound, because each of a shard's few background tasks waits for one job at a time.
#[derive(Default)]
pub struct Spare(OnceCell<flume::Sender<Job>>);

impl Spare {
    pub fn run(&self, job: Job) {
        self.0.get_or_init(start).send(job).expect("the thread lives as long as the process");
    }
}

fn start() -> flume::Sender<Job> {
    let (sender, jobs) = flume::unbounded::<Job>();
    let serve = async move |host: Host| {
        while let Ok(job) = jobs.recv_async().await {
            host.spawn_boxed(job(host.clone()));
        }
    };
    let name = format!("{}-spare", thread::current().name().unwrap_or_default());
    let started = thread::Builder::new().name(name).spawn(|| {
        // SAFETY: the parameter is valid for the call. Should it fail, the work is merely less polite.
        unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 }) };
        run_executor(|host| Box::pin(async move { serve(host).await })).unwrap_or_else(|cause| give_up(cause));
    });
    started.map_or_else(|cause| give_up(cause), |_| sender)
}

fn give_up(cause: impl std::fmt::Display) -> ! {
    tracing::error!("stopping at once: cannot start the thread that deletes and compacts: {cause}");
    process::exit_at_once(1)
}
