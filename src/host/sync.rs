//! Synchronisation between the tasks of one shard.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

/// How many of an event's latest waiters are searched for a task that registers again.
const SEARCHED_WAITERS_MAX: usize = 16;

/// A condition variable: wakes every waiting task, and each rechecks its own condition.
#[derive(Default)]
pub struct Event(RefCell<Vec<Waker>>);

impl Event {
    /// The task stays registered until the next `notify`, so use this only for events that are sure to come.
    pub fn register(&self, waker: &Waker) {
        let mut waiters = self.0.borrow_mut();
        if waiters.iter().rev().take(SEARCHED_WAITERS_MAX).any(|known| known.will_wake(waker)) {
            return;
        }
        // Thousands of connections may wait, so other duplicates are removed only when the list would have to grow.
        if waiters.len() > SEARCHED_WAITERS_MAX && waiters.len() == waiters.capacity() {
            let mut tasks = BTreeSet::new();
            waiters.retain(|known| tasks.insert((known.data(), std::ptr::from_ref(known.vtable()))));
            waiters.reserve(tasks.len());
        }
        waiters.push(waker.clone());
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct WakeCount(AtomicUsize);

    impl Wake for WakeCount {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    #[test]
    fn tasks_that_register_repeatedly_are_all_woken_and_take_bounded_memory() {
        let (event, tasks) = (Event::default(), Vec::from_iter((0..1000).map(|_| Arc::<WakeCount>::default())));
        let wakers = Vec::from_iter(tasks.iter().cloned().map(Waker::from));
        wakers.iter().cycle().take(50 * tasks.len()).for_each(|waker| event.register(waker));
        assert!(event.0.borrow().capacity() <= 4 * tasks.len());
        event.notify();
        assert!(tasks.iter().all(|task| task.0.load(Ordering::Relaxed) > 0));
    }
}
