//! Counting what a shard has in use against a limit.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::Event;

/// A limit on bytes, or on operations under way. Users wait until there is room and then take what they need, so it
/// is exceeded by at most one user's need, and a need larger than the limit is still met.
#[derive(Clone)]
pub struct Budget(Rc<Account>);

struct Account {
    limit: usize,
    used: Cell<usize>,
    freed: Event,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Rc::new(Account { limit, used: Cell::new(0), freed: Event::default() }))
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

    pub fn is_spent(&self) -> bool {
        self.room() == 0
    }

    /// Takes `amount` whether or not there is room.
    pub fn charge(&self, amount: usize) -> Charge {
        self.0.used.set(self.used() + amount);
        Charge { budget: self.clone(), amount }
    }

    pub fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        if self.is_spent() {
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

/// Gives its amount back when dropped.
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
        let was_spent = self.budget.is_spent();
        account.used.set(account.used.get() - self.amount + amount);
        self.amount = amount;
        if was_spent && !self.budget.is_spent() {
            account.freed.notify();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
