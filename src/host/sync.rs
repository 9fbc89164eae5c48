//! Synchronisation between the tasks of one shard.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

/// A condition variable: wakes every waiting task, and each rechecks its own condition.
#[derive(Default)]
pub struct Event(RefCell<Vec<Waker>>);

impl Event {
    /// The task stays registered until the next `notify`, so use this only for events that are sure to come.
    pub fn register(&self, waker: &Waker) {
        let mut waiters = self.0.borrow_mut();
        if !waiters.iter().any(|known| known.will_wake(waker)) {
            waiters.push(waker.clone());
        }
    }

    /// Includes tasks that have stopped waiting since the last `notify`.
    #[inline]
    pub fn has_waiters(&self) -> bool {
        !self.0.borrow().is_empty()
    }

    #[inline]
    pub fn notify(&self) {
        if self.has_waiters() {
            self.0.take().into_iter().for_each(Waker::wake);
        }
    }

    pub async fn until(&self, mut holds: impl FnMut() -> bool) {
        poll_fn(|cx| {
            if holds() {
                return Poll::Ready(());
            }
            self.register(cx.waker());
            Poll::Pending
        })
        .await;
    }
}

/// Wakes one task. A notification that arrives while the task is busy is kept for its next wait.
#[derive(Default)]
pub struct Signal {
    is_notified: Cell<bool>,
    waiter: Cell<Option<Waker>>,
}

impl Signal {
    pub fn notify(&self) {
        self.is_notified.set(true);
        if let Some(waiter) = self.waiter.take() {
            waiter.wake();
        }
    }

    /// Consumes the notification, if there is one.
    pub fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        if self.is_notified.replace(false) {
            return Poll::Ready(());
        }
        let known = self.waiter.take().filter(|known| known.will_wake(cx.waker()));
        self.waiter.set(known.or_else(|| Some(cx.waker().clone())));
        Poll::Pending
    }

    pub async fn wait(&self) {
        poll_fn(|cx| self.poll(cx)).await;
    }
}

/// An async mutex for the tasks of one shard. It is fair (FIFO), and not cancel safe: a waiting task must not be
/// dropped.
#[derive(Default)]
pub struct Mutex {
    issued: Cell<u64>,
    served: Cell<u64>,
    released: Event,
}

pub struct MutexGuard<'a>(&'a Mutex);

impl Mutex {
    pub async fn lock(&self) -> MutexGuard<'_> {
        let position = self.issued.replace(self.issued.get() + 1);
        self.released.until(|| self.served.get() == position).await;
        MutexGuard(self)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_>> {
        (self.issued.get() == self.served.get()).then(|| {
            self.issued.update(|issued| issued + 1);
            MutexGuard(self)
        })
    }
}

impl Drop for MutexGuard<'_> {
    fn drop(&mut self) {
        self.0.served.set(self.0.served.get() + 1);
        self.0.released.notify();
    }
}
