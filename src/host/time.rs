//! The monotonic clock, and sleeping on it.

use std::collections::BTreeMap;
use std::io;
use std::ops::{Add, Sub};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::Host;

/// Nanoseconds since the host started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(u64);

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl Sub for Instant {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimerId(Instant, u64);

/// The timers of one host, in the order in which they fire.
#[derive(Default)]
pub struct TimerQueue {
    timers: BTreeMap<TimerId, Waker>,
    issued: u64,
}

impl TimerQueue {
    pub fn insert(&mut self, at: Instant, waker: Waker) -> TimerId {
        self.issued += 1;
        let id = TimerId(at, self.issued);
        self.timers.insert(id, waker);
        id
    }

    pub fn remove(&mut self, timer: TimerId) {
        self.timers.remove(&timer);
    }

    pub fn earliest(&self) -> Option<Instant> {
        self.timers.first_key_value().map(|(id, _)| id.0)
    }

    /// Wakes the timers that are due, in order, and returns whether there were any.
    pub fn fire(&mut self, now: Instant) -> bool {
        let before = self.timers.len();
        while let Some(due) = self.timers.first_entry().filter(|first| first.key().0 <= now) {
            due.remove().wake();
        }
        self.timers.len() < before
    }
}

/// Completes at a deadline. Dropping it cancels its timer.
pub struct Sleep {
    host: Host,
    at: Instant,
    armed: Option<(TimerId, Waker)>,
}

impl Sleep {
    fn disarm(&mut self) {
        if let Some((timer, _)) = self.armed.take() {
            self.host.cancel_timer(timer);
        }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.host.now() >= self.at {
            return Poll::Ready(());
        }
        if !self.armed.as_ref().is_some_and(|(_, waker)| waker.will_wake(cx.waker())) {
            self.disarm();
            self.armed = Some((self.host.set_timer(self.at, cx.waker().clone()), cx.waker().clone()));
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.disarm();
    }
}

impl Host {
    pub fn sleep_until(&self, at: Instant) -> Sleep {
        Sleep { host: self.clone(), at, armed: None }
    }

    pub fn sleep(&self, span: Duration) -> Sleep {
        self.sleep_until(self.now() + span)
    }

    /// The future's output, or `None` if the deadline comes first.
    pub async fn timeout_at<T>(&self, deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
        let expiry = async {
            self.sleep_until(deadline).await;
            None
        };
        futures_lite::future::or(async { Some(future.await) }, expiry).await
    }

    /// Retries `attempt` while it fails with `kind`, for at most `timeout`. io_uring can hold a process's files and
    /// ports for a moment after the process has exited.
    pub async fn retry_while<T, F: Future<Output = io::Result<T>>>(
        &self,
        kind: io::ErrorKind,
        timeout: Duration,
        attempt: impl Fn() -> F,
    ) -> io::Result<T> {
        const BACKOFF: Duration = Duration::from_millis(10);
        let deadline = self.now() + timeout;
        loop {
            match attempt().await {
                Err(error) if error.kind() == kind && self.now() < deadline => self.sleep(BACKOFF).await,
                result => return result,
            }
        }
    }
}
