//! Background jobs, and the shard's watch on them. A job that hangs cannot notice that, so the shard that waits for it
//! checks whether it is still being polled.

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

use super::{Haste, Host, Job, mailbox};

/// A job that has not been polled for this long has stalled. It is woken, and if it has not started, it is moved to the
/// hurried thread. So a job must not sleep for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// A job that may be abandoned is, after so many timeouts in a row.
const TIMEOUTS_MAX: u32 = 2;
/// An abandoned job keeps its memory and its files until it ends. While a shard has so many, it abandons no other.
const ABANDONED_MAX: usize = 4;

/// The job was abandoned. It may still go on later, and its outcome is then dropped.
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

    /// False if too many abandoned jobs have yet to end.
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
    /// The first thread that gets to it takes it.
    unstarted: Mutex<Option<Job>>,
    /// Leaves out the polls that the watchdog causes.
    polls: AtomicU64,
    wakeups: flume::Receiver<()>,
}

impl JobState {
    /// It never waits for the lock, whose holder may be a thread that gets no CPU.
    fn take_unstarted(&self) -> Option<Job> {
        self.unstarted.try_lock().ok()?.take()
    }

    fn is_unstarted(&self) -> bool {
        self.unstarted.try_lock().is_ok_and(|job| job.is_some())
    }

    /// What a thread is given to run the job.
    fn runner(self: &Arc<Self>) -> Job {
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
    /// The outcome of work that must not delay the shard, however long it runs between two awaits. If the work stalls,
    /// that is logged and counted and the work is woken, but the wait goes on.
    pub async fn in_spare_time<T: Send + 'static>(
        &self,
        haste: Haste,
        work: impl AsyncFnOnce(Host) -> T + Send + 'static,
    ) -> T {
        self.watch(haste, work, false).await.expect("it is never abandoned")
    }

    /// Like [`Self::in_spare_time`], but work that stays stalled is abandoned, so that the caller can begin it anew.
    pub async fn try_in_spare_time<T: Send + 'static>(
        &self,
        haste: Haste,
        work: impl AsyncFnOnce(Host) -> T + Send + 'static,
    ) -> Result<T, Stalled> {
        self.watch(haste, work, true).await
    }

    async fn watch<T: Send + 'static>(
        &self,
        haste: Haste,
        work: impl AsyncFnOnce(Host) -> T + Send + 'static,
        may_abandon: bool,
    ) -> Result<T, Stalled> {
        let name = type_name_of_val(&work).trim_end_matches("::{{closure}}");
        let ((sender, outcome), (wake, wakeups)) = (mailbox::queue(1), flume::bounded(1));
        let job: Job = Box::new(|host| Box::pin(async move { sender.offer(work(host).await) }));
        let state = Arc::new(JobState { unstarted: Mutex::new(Some(job)), polls: AtomicU64::new(0), wakeups });
        self.0.clone().spawn_spare(haste, state.runner());
        let (mut polls_seen, mut timeouts) = (0, 0);
        loop {
            match self.until(self.now() + STALL_TIMEOUT, outcome.receive()).await {
                Some(Ok(outcome)) => return Ok(outcome),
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
                self.0.clone().spawn_spare(Haste::Hurried, state.runner());
            } else {
                _ = wake.try_send(());
            }
        }
    }
}
