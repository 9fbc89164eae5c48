//! A reply that is given in a later turn than its request's.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::Unavailable;
use crate::host::Signal;

struct Slot<T> {
    value: Cell<Option<T>>,
    settled: Signal,
}

/// The machine's end, for [`Turn::reply`](super::Turn::reply). Dropping it sends the client to find its coordinator.
pub struct Promise<T>(Rc<Slot<T>>);

/// The request's end. It may be dropped at any point.
pub struct Later<T>(Rc<Slot<T>>);

pub fn promise<T>() -> (Promise<T>, Later<T>) {
    let slot = Rc::new(Slot { value: Cell::new(None), settled: Signal::default() });
    (Promise(slot.clone()), Later(slot))
}

impl<T> Promise<T> {
    pub(super) fn keep(self, value: T) {
        self.0.value.set(Some(value));
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.0.settled.raise();
    }
}

impl<T> Future for Later<T> {
    type Output = Result<T, Unavailable>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.settled.poll(cx).map(|()| self.0.value.take().ok_or(Unavailable::NotCoordinator))
    }
}
