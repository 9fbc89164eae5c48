//! Waiting between the tasks of one shard.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

/// Wakes every task that waits for some state to change. The waiters look at that state themselves.
#[derive(Default)]
pub struct Event(RefCell<Vec<Waker>>);

impl Event {
    /// The task stays registered until the next `notify`, so this suits events that are sure to come.
    pub fn register(&self, waker: &Waker) {
        let mut waiters = self.0.borrow_mut();
        if !waiters.iter().any(|known| known.will_wake(waker)) {
            waiters.push(waker.clone());
        }
    }

    #[inline]
    pub fn notify(&self) {
        if !self.0.borrow().is_empty() {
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

/// Wakes one task, and is remembered if that task is busy.
#[derive(Default)]
pub struct Signal {
    raised: Cell<bool>,
    waiter: Cell<Option<Waker>>,
}

impl Signal {
    pub fn raise(&self) {
        self.raised.set(true);
        if let Some(waiter) = self.waiter.take() {
            waiter.wake();
        }
    }

    /// Lowers the signal if it is raised.
    pub fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        if self.raised.replace(false) {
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

/// Lets one task at a time through a stretch of code that awaits. Tasks pass in the order in which they came, and
/// one that is waiting must not be dropped.
#[derive(Default)]
pub struct Mutex {
    issued: Cell<u64>,
    served: Cell<u64>,
    released: Event,
}

pub struct Guard<'a>(&'a Mutex);

impl Mutex {
    pub async fn lock(&self) -> Guard<'_> {
        let turn = self.issued.replace(self.issued.get() + 1);
        self.released.until(|| self.served.get() == turn).await;
        Guard(self)
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.served.set(self.0.served.get() + 1);
        self.0.released.notify();
    }
}
