//! Accounts a shard's use of a resource against a limit.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::Event;

/// A limit on bytes, or on operations in flight. Callers wait until there is any room and then take all that they need.
/// So the limit is exceeded by at most one caller's amount, and an amount larger than the limit is still granted.
#[derive(Clone)]
pub struct Budget(Rc<BudgetState>);

struct BudgetState {
    limit: usize,
    used: Cell<usize>,
    freed: Event,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Rc::new(BudgetState { limit, used: Cell::new(0), freed: Event::default() }))
    }

    pub fn used(&self) -> usize {
        self.0.used.get()
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }

    pub fn room(&self) -> usize {
        self.0.limit.saturating_sub(self.used())
    }

    pub fn is_exhausted(&self) -> bool {
        self.room() == 0
    }

    /// Takes `amount` whether or not there is room.
    pub fn charge(&self, amount: usize) -> Charge {
        self.0.used.set(self.used() + amount);
        Charge { budget: self.clone(), amount }
    }

    pub fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        if self.is_exhausted() {
            self.0.freed.register(cx.waker());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    pub async fn acquire(&self, amount: usize) -> Charge {
        std::future::poll_fn(|cx| self.poll_room(cx)).await;
        self.charge(amount)
    }
}

/// An amount taken from a [`Budget`], and released on drop.
pub struct Charge {
    budget: Budget,
    amount: usize,
}

impl Charge {
    pub fn amount(&self) -> usize {
        self.amount
    }

    pub fn set(&mut self, amount: usize) {
        let account = &self.budget.0;
        let was_exhausted = self.budget.is_exhausted();
        account.used.set(account.used.get() - self.amount + amount);
        self.amount = amount;
        if was_exhausted && !self.budget.is_exhausted() {
            account.freed.notify();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
