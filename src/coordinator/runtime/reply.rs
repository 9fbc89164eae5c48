//! A one-shot channel for a reply that a later operation may send.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::CoordinatorUnavailable;
use crate::host::Signal;

struct Slot<T> {
    value: Cell<Option<T>>,
    done: Signal,
}

/// The machine's end, for [`CoordinatorOp::reply`](super::CoordinatorOp::reply). Dropping it fails the request with
/// NOT_COORDINATOR.
pub struct ReplySender<T>(Rc<Slot<T>>);

/// The request's end. It may be dropped at any point.
pub struct ReplyFuture<T>(Rc<Slot<T>>);

pub fn reply_channel<T>() -> (ReplySender<T>, ReplyFuture<T>) {
    let slot = Rc::new(Slot { value: Cell::new(None), done: Signal::default() });
    (ReplySender(slot.clone()), ReplyFuture(slot))
}

impl<T> ReplySender<T> {
    pub(super) fn send(self, value: T) {
        self.0.value.set(Some(value));
    }
}

impl<T> Drop for ReplySender<T> {
    fn drop(&mut self) {
        self.0.done.notify();
    }
}

impl<T> Future for ReplyFuture<T> {
    type Output = Result<T, CoordinatorUnavailable>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.done.poll(cx).map(|()| self.0.value.take().ok_or(CoordinatorUnavailable::NotCoordinator))
    }
}
