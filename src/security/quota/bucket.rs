//! One shard's view of one quota's usage: the node-wide total that it last read, plus what it has counted since.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::node_usage::{Nanos, QuotaKey, Total, Totals};
use super::table::QuotaType;

const NANOS_PER_SECOND: f64 = 1e9;

enum TotalRef {
    Pending,
    Own(Arc<Total>),
    /// The node's table was full, so this is the total of [`QuotaBucket::overflow`].
    Shared(Arc<Total>),
}

pub(super) struct QuotaBucket {
    pub key: QuotaKey,
    /// The key that it is counted under while the node's table is full. Only buckets that clients can create at will
    /// have one.
    pub overflow: Option<QuotaKey>,
    pub quota_type: QuotaType,
    pub rate: f64,
    paid_until: Cell<Nanos>,
    /// The usage not yet reported to the node's total: when it began, and its cost.
    unreported: Cell<(Nanos, Nanos)>,
    total: RefCell<TotalRef>,
    /// Whether it is queued for early reconciliation.
    pub is_urgent: Cell<bool>,
}

impl QuotaBucket {
    pub fn new(key: QuotaKey, overflow: Option<QuotaKey>, quota_type: QuotaType, rate: f64) -> Self {
        let (paid_until, unreported, is_urgent) = Default::default();
        Self {
            key,
            overflow,
            quota_type,
            rate,
            paid_until,
            unreported,
            total: RefCell::new(TotalRef::Pending),
            is_urgent,
        }
    }

    /// How long the quota's rate needs to pay off what was counted so far.
    pub fn debt(&self, now: Nanos) -> Nanos {
        self.paid_until.get().saturating_sub(now)
    }

    /// Counts an amount in the unit of the rate, and returns the cost of all unreported usage.
    pub fn count(&self, now: Nanos, amount: f64) -> Nanos {
        let cost = (amount * NANOS_PER_SECOND / self.rate) as Nanos;
        self.paid_until.update(|until| until.max(now).saturating_add(cost));
        let (since, before) = self.unreported.get();
        let unreported = before.saturating_add(cost);
        self.unreported.set((if before == 0 { now } else { since }, unreported));
        unreported
    }

    pub fn has_own_total(&self) -> bool {
        matches!(*self.total.borrow(), TotalRef::Own(_))
    }

    pub fn find_total(&self, totals: &mut Totals) {
        self.total.replace(match self.overflow.filter(|_| !totals.has_room_for(self.key)) {
            Some(overflow) => TotalRef::Shared(totals.open(overflow)),
            None => TotalRef::Own(totals.open(self.key)),
        });
    }

    /// Reports its usage to the node's total, and reads back what other shards have reported.
    pub fn reconcile(&self) {
        let (TotalRef::Own(total) | TotalRef::Shared(total)) = &*self.total.borrow() else { return };
        let (since, cost) = self.unreported.take();
        if cost > 0 {
            total.add(since, cost);
        }
        self.paid_until.set(total.paid_until());
    }
}
