//! Errands that wait for their outcomes, by number.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use crate::model::Map;
use crate::protocol::wire::errand::Outcome;

enum Stub {
    Awaited(Waker),
    Settled(Outcome),
}

impl Stub {
    fn settle(&mut self, outcome: Outcome) {
        if let Self::Awaited(waker) = self {
            waker.wake_by_ref();
            *self = Self::Settled(outcome);
        }
    }
}

#[derive(Default)]
pub struct Tickets {
    issued: Cell<u64>,
    stubs: RefCell<Map<u64, Stub>>,
}

/// Dropping it gives the errand up, and its outcome is then ignored.
pub struct Ticket {
    pub number: u64,
    tickets: Rc<Tickets>,
}

impl Tickets {
    pub fn issue(self: &Rc<Self>) -> Ticket {
        let number = self.issued.replace(self.issued.get() + 1);
        self.stubs.borrow_mut().insert(number, Stub::Awaited(Waker::noop().clone()));
        Ticket { number, tickets: self.clone() }
    }

    pub fn is_awaited(&self, number: u64) -> bool {
        matches!(self.stubs.borrow().get(&number), Some(Stub::Awaited(_)))
    }

    pub fn settle(&self, number: u64, outcome: Outcome) {
        if let Some(stub) = self.stubs.borrow_mut().get_mut(&number) {
            stub.settle(outcome);
        }
    }

    pub fn void_all(&self) {
        self.stubs.borrow_mut().values_mut().for_each(|stub| stub.settle(Outcome::Unserved));
    }
}

impl Future for Ticket {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        match &mut self.tickets.stubs.borrow_mut()[&self.number] {
            Stub::Settled(outcome) => Poll::Ready(std::mem::replace(outcome, Outcome::Unserved)),
            Stub::Awaited(waker) => {
                waker.clone_from(cx.waker());
                Poll::Pending
            }
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.tickets.stubs.borrow_mut().swap_remove(&self.number);
    }
}
