//! The quota usage of a whole node. Shards access it between requests, never during one.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::model::Map;

/// Beyond this many totals, a client id that no quota names shares an overflow total.
pub(super) const TOTALS_MAX: usize = 16_384;
const SWEEP_INTERVAL: Nanos = 1_000_000_000;

/// An instant on the clock that a node's shards share, or a duration.
pub(super) type Nanos = u64;

/// Identifies a quota and the clients that share it. It is a keyed hash, so that a long client id takes no space, and a
/// client cannot find an id that collides with another's quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct QuotaKey(u64);

/// The time until which the bytes so far use up a quota's rate. Once that has passed, it is equivalent to a new total.
#[derive(Default)]
pub(super) struct Total(AtomicU64);

impl Total {
    pub fn paid_until(&self) -> Nanos {
        self.0.load(Ordering::Relaxed)
    }

    pub fn add(&self, since: Nanos, cost: Nanos) {
        let pay = |until: Nanos| Some(until.max(since).saturating_add(cost));
        let _ = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, pay);
    }
}

#[derive(Default)]
pub struct NodeUsage {
    secret: RandomState,
    totals: Mutex<Totals>,
}

#[derive(Default)]
pub(super) struct Totals {
    by_key: Map<QuotaKey, Arc<Total>>,
    next_sweep: Nanos,
}

impl NodeUsage {
    pub(super) fn key(&self, of: impl Hash) -> QuotaKey {
        QuotaKey(self.secret.hash_one(of))
    }

    pub(super) fn totals(&self) -> MutexGuard<'_, Totals> {
        self.totals.lock().expect("a panic aborts")
    }
}

impl Totals {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn has_room_for(&self, key: QuotaKey) -> bool {
        self.len() < TOTALS_MAX || self.by_key.contains_key(&key)
    }

    pub fn open(&mut self, key: QuotaKey) -> Arc<Total> {
        self.by_key.entry(key).or_default().clone()
    }

    /// Removes unused totals, but only those that are paid off.
    pub fn sweep(&mut self, now: Nanos) {
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            self.by_key.retain(|_, total| Arc::strong_count(total) > 1 || total.paid_until() > now);
        }
    }
}
