//! Background jobs and their watchdog. A hung job cannot detect that itself, so the shard that awaits it checks whether
//! it is still being polled.

use std::any::type_name_of_val;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::Poll;
use std::time::Duration;

use futures_lite::Stream;

use super::{BackgroundJob, Host, Priority, mailbox};

/// A job that has not been polled for this long has stalled. It is woken or, if it has not started, resubmitted at
/// normal priority. So a job must not sleep for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// An abandonable job is abandoned after this many consecutive timeouts.
const TIMEOUTS_MAX: u32 = 2;
/// An abandoned job keeps its memory and its files until it ends. A shard with this many abandons no more.
const ABANDONED_MAX: usize = 4;

/// The job was abandoned. It may still resume later, and its result is then dropped.
#[derive(Debug, thiserror::Error)]
#[error("a background job has made no progress for {:?}", STALL_TIMEOUT * TIMEOUTS_MAX)]
pub struct Stalled;

impl From<Stalled> for io::Error {
    fn from(stalled: Stalled) -> Self {
        Self::new(io::ErrorKind::TimedOut, stalled)
    }
}

/// One shard's record of its stalled jobs.
#[derive(Default)]
pub struct Watchdog {
    stalls: Cell<u64>,
    abandoned: RefCell<Vec<Weak<JobState>>>,
}

impl Watchdog {
    /// How many times a job has gone a whole timeout without progress.
    pub fn stalls(&self) -> u64 {
        self.stalls.get()
    }

    /// Returns false if too many abandoned jobs are still running.
    fn abandon(&self, job: &Arc<JobState>) -> bool {
        let mut abandoned = self.abandoned.borrow_mut();
        abandoned.retain(|job| job.strong_count() > 0);
        if job.take_unstarted().is_some() {
            return true;
        }
        let has_room = abandoned.len() < ABANDONED_MAX;
        abandoned.extend(has_room.then(|| Arc::downgrade(job)));
        has_room
    }
}

/// What a job shares with the shard that waits for it.
struct JobState {
    /// The job itself, until the first thread that dequeues it takes it.
    unstarted: Mutex<Option<BackgroundJob>>,
    /// Counts polls, except those that the watchdog forces.
    polls: AtomicU64,
    wakeups: flume::Receiver<()>,
}

impl JobState {
    /// Never waits for the lock, whose holder may be a thread that gets no CPU.
    fn take_unstarted(&self) -> Option<BackgroundJob> {
        self.unstarted.try_lock().ok()?.take()
    }

    fn is_unstarted(&self) -> bool {
        self.unstarted.try_lock().is_ok_and(|job| job.is_some())
    }

    /// The closure that a background thread calls to run the job.
    fn runner(self: &Arc<Self>) -> BackgroundJob {
        let state = self.clone();
        Box::new(|host| Box::pin(async move { state.run(host).await }))
    }

    async fn run(&self, host: Host) {
        let Some(job) = self.unstarted.lock().expect("a panic aborts").take() else { return };
        let (mut job, mut wakeups) = (job(host), pin!(self.wakeups.stream()));
        poll_fn(|cx| {
            let mut is_forced = false;
            while let Poll::Ready(Some(())) = wakeups.as_mut().poll_next(cx) {
                is_forced = true;
            }
            self.polls.fetch_add(u64::from(!is_forced), Ordering::Relaxed);
            job.as_mut().poll(cx)
        })
        .await;
    }
}

impl Host {
    /// Runs `work` on a background thread, so that it cannot delay the shard however long it runs between awaits. If it
    /// stalls, it is logged, counted and woken, and the wait continues.
    pub async fn spawn_background<T: Send + 'static>(
        &self,
        priority: Priority,
        work: impl AsyncFnOnce(Host) -> T + Send + 'static,
    ) -> T {
        self.run_with_watchdog(priority, work, false).await.expect("it is never abandoned")
    }

    /// Like [`Self::spawn_background`], but a job that stays stalled is abandoned, so that the caller can restart it.
    pub async fn try_spawn_background<T: Send + 'static>(
        &self,
        priority: Priority,
        work: impl AsyncFnOnce(Host) -> T + Send + 'static,
    ) -> Result<T, Stalled> {
        self.run_with_watchdog(priority, work, true).await
    }

    async fn run_with_watchdog<T: Send + 'static>(
        &self,
        priority: Priority,
        work: impl AsyncFnOnce(Host) -> T + Send + 'static,
        may_abandon: bool,
    ) -> Result<T, Stalled> {
        let name = type_name_of_val(&work).trim_end_matches("::{{closure}}");
        let ((sender, result), (wake, wakeups)) = (mailbox::queue(1), flume::bounded(1));
        let job: BackgroundJob = Box::new(|host| Box::pin(async move { sender.try_send(work(host).await) }));
        let state = Arc::new(JobState { unstarted: Mutex::new(Some(job)), polls: AtomicU64::new(0), wakeups });
        self.0.clone().submit_background(priority, state.runner());
        let (mut polls_seen, mut timeouts) = (0, 0);
        loop {
            match self.timeout_at(self.now() + STALL_TIMEOUT, result.receive()).await {
                Some(Ok(result)) => return Ok(result),
                Some(Err(mailbox::Closed)) => std::future::pending().await,
                None => {}
            }
            let polls = state.polls.load(Ordering::Relaxed);
            if std::mem::replace(&mut polls_seen, polls) != polls {
                timeouts = 0;
                continue;
            }
            timeouts += 1;
            self.watchdog().stalls.update(|count| count + 1);
            let idle = STALL_TIMEOUT * timeouts;
            if may_abandon && timeouts >= TIMEOUTS_MAX && self.watchdog().abandon(&state) {
                tracing::warn!("the background job of {name} has made no progress for {idle:?}, and is abandoned");
                return Err(Stalled);
            }
            tracing::warn!("the background job of {name} has made no progress for {idle:?}, and is woken");
            if state.is_unstarted() {
                self.0.clone().submit_background(Priority::Normal, state.runner());
            } else {
                _ = wake.try_send(());
            }
        }
    }
}
