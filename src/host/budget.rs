//! Accounts a shard's use of a resource against a limit.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::{Event, MemoryPools, Pool, Signal};

/// The limit of a [`Budget`] in a memory pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BudgetLimit {
    /// For a queue, whose progress must not depend on any other use of memory.
    Fixed(usize),
    /// This much, or two thirds of what its pool could give it if that is more. So one budget never leaves the others
    /// with nothing to borrow.
    AtLeast(usize),
}

/// A limit on bytes, or on operations in flight. Callers wait until there is any room and then take all that they need.
/// So the limit is exceeded by at most one caller's amount, and an amount larger than the limit is still granted.
#[derive(Clone)]
pub struct Budget(Rc<BudgetState>);

struct BudgetState {
    limit: BudgetLimit,
    used: Cell<usize>,
    account: Option<Account>,
    freed: Event,
    waiter_arrived: Signal,
}

struct Account {
    pools: MemoryPools,
    pool: Pool,
    /// The memory of one unit of the budget.
    unit_bytes: usize,
}

impl Budget {
    /// A budget that is in no memory pool.
    pub fn new(limit: usize) -> Self {
        Self::of(BudgetLimit::Fixed(limit), None)
    }

    /// A budget of bytes in `pool`.
    pub fn in_pool(pools: &MemoryPools, pool: Pool, limit: BudgetLimit) -> Self {
        Self::of_entries(pools, pool, limit, 1)
    }

    /// A budget that counts entries, each of which takes `unit_bytes` of `pool`.
    pub fn of_entries(pools: &MemoryPools, pool: Pool, limit: BudgetLimit, unit_bytes: usize) -> Self {
        Self::of(limit, Some(Account { pools: pools.clone(), pool, unit_bytes }))
    }

    /// Only counts bytes in `pool`, for memory that is limited in another way.
    pub fn unlimited(pools: &MemoryPools, pool: Pool) -> Self {
        Self::in_pool(pools, pool, BudgetLimit::Fixed(usize::MAX))
    }

    fn of(limit: BudgetLimit, account: Option<Account>) -> Self {
        let (used, freed, waiter_arrived) = Default::default();
        Self(Rc::new(BudgetState { limit, used, account, freed, waiter_arrived }))
    }

    pub fn used(&self) -> usize {
        self.0.used.get()
    }

    /// The part of the limit that does not depend on other budgets.
    pub fn guaranteed(&self) -> usize {
        let (BudgetLimit::Fixed(amount) | BudgetLimit::AtLeast(amount)) = self.0.limit;
        amount
    }

    pub fn limit(&self) -> usize {
        let (BudgetLimit::AtLeast(guaranteed), Some(account)) = (self.0.limit, &self.0.account) else {
            return self.guaranteed();
        };
        let Account { pools, pool, unit_bytes } = account;
        let available = pools.limit_of(*pool).saturating_sub(pools.used(*pool) - self.used() * unit_bytes);
        guaranteed.max(available / 3 * 2 / unit_bytes)
    }

    /// A limit for what must not be refused merely because others have borrowed: all that its pool could ever have.
    pub fn ceiling(&self) -> usize {
        match (self.0.limit, &self.0.account) {
            (BudgetLimit::AtLeast(_), Some(Account { pools, pool, unit_bytes })) => {
                pools.ceiling_of(*pool) / unit_bytes
            }
            _ => self.guaranteed(),
        }
    }

    pub fn room(&self) -> usize {
        self.limit().saturating_sub(self.used())
    }

    #[inline]
    pub fn has_room(&self, amount: usize) -> bool {
        amount <= self.guaranteed().saturating_sub(self.used()) || amount <= self.room()
    }

    #[inline]
    pub fn is_exhausted(&self) -> bool {
        !self.has_room(1)
    }

    /// Takes `amount` whether or not there is room.
    pub fn charge(&self, amount: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), amount: 0 };
        charge.set(amount);
        charge
    }

    pub fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        if self.is_exhausted() {
            self.0.freed.register(cx.waker());
            self.0.waiter_arrived.notify();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    pub async fn until_room(&self) {
        std::future::poll_fn(|cx| self.poll_room(cx)).await;
    }

    pub async fn acquire(&self, amount: usize) -> Charge {
        self.until_room().await;
        self.charge(amount)
    }

    pub fn has_waiters(&self) -> bool {
        self.0.freed.has_waiters()
    }

    /// For the one task that frees this budget's memory on demand.
    pub async fn until_waiters(&self) {
        while !self.has_waiters() {
            self.0.waiter_arrived.wait().await;
        }
    }

    /// Waiters are woken when this budget's own charges shrink. Call this now and then for a budget that borrows, whose
    /// limit also rises when other budgets shrink.
    #[inline]
    pub fn wake_if_room(&self) {
        if self.has_waiters() && !self.is_exhausted() {
            self.0.freed.notify();
        }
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
        let (state, before) = (&self.budget.0, std::mem::replace(&mut self.amount, amount));
        if amount == before {
            return;
        }
        state.used.set(state.used.get() - before + amount);
        if let Some(Account { pools, pool, unit_bytes }) = &state.account {
            pools.update(*pool, before * unit_bytes, amount * unit_bytes);
        }
        if amount < before {
            self.budget.wake_if_room();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_borrows_two_thirds_of_what_is_left_and_always_has_its_guarantee() {
        let pools = MemoryPools::new(9600);
        let bytes = Budget::in_pool(&pools, Pool::State, BudgetLimit::AtLeast(300));
        let entries = Budget::of_entries(&pools, Pool::State, BudgetLimit::AtLeast(30), 10);
        assert_eq!((bytes.limit(), entries.limit()), (3200, 320));
        let mut charge = entries.charge(300);
        assert_eq!((bytes.limit(), entries.room(), pools.used(Pool::State)), (1200, 20, 3000));
        charge.set(1000);
        assert_eq!((bytes.limit(), entries.is_exhausted(), entries.ceiling()), (300, true, 480));
        drop(charge);
        assert_eq!((bytes.limit(), pools.used(Pool::State)), (3200, 0));
    }
}
