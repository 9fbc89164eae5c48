//! One shard's view of one total: what it last saw there, and what it has counted since.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::ledger::{Key, Nanos, Total, Totals};

const NANOS_PER_SECOND: f64 = 1e9;

enum Link {
    Pending,
    Own(Arc<Total>),
    /// The ledger was full, so this is the total of [`Account::overflow`].
    Shared(Arc<Total>),
}

pub(super) struct Account {
    pub key: Key,
    /// Where it is counted while the ledger is full. Only an account that a client can make up has one.
    pub overflow: Option<Key>,
    pub rate: u64,
    paid_until: Cell<Nanos>,
    /// When the first bytes came that the ledger does not know of, and what all of them cost.
    unreported: Cell<(Nanos, Nanos)>,
    link: RefCell<Link>,
    /// Whether it waits to be reconciled ahead of time.
    pub is_urgent: Cell<bool>,
}

impl Account {
    pub fn new(key: Key, overflow: Option<Key>, rate: u64) -> Self {
        let (paid_until, unreported, is_urgent) = Default::default();
        Self { key, overflow, rate, paid_until, unreported, link: RefCell::new(Link::Pending), is_urgent }
    }

    /// How long the rate will take to make up for the bytes so far.
    pub fn debt(&self, now: Nanos) -> Nanos {
        self.paid_until.get().saturating_sub(now)
    }

    /// Returns the cost of all that is unreported.
    pub fn count(&self, now: Nanos, bytes: usize) -> Nanos {
        let cost = (bytes as f64 * NANOS_PER_SECOND / self.rate as f64) as Nanos;
        self.paid_until.update(|until| until.max(now).saturating_add(cost));
        let (since, before) = self.unreported.get();
        let unreported = before.saturating_add(cost);
        self.unreported.set((if before == 0 { now } else { since }, unreported));
        unreported
    }

    pub fn has_own_total(&self) -> bool {
        matches!(*self.link.borrow(), Link::Own(_))
    }

    pub fn find_total(&self, totals: &mut Totals) {
        self.link.replace(match self.overflow.filter(|_| !totals.has_room_for(self.key)) {
            Some(overflow) => Link::Shared(totals.open(overflow)),
            None => Link::Own(totals.open(self.key)),
        });
    }

    /// Reports to its total, and learns what other shards have reported.
    pub fn reconcile(&self) {
        let (Link::Own(total) | Link::Shared(total)) = &*self.link.borrow() else { return };
        let (since, cost) = self.unreported.take();
        if cost > 0 {
            total.add(since, cost);
        }
        self.paid_until.set(total.paid_until());
    }
}
