//! What the clients of a whole node have used. Shards come here between requests, never during one.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::model::Map;

/// Beyond this many totals, a client id that no quota names gets none of its own.
pub(super) const TOTALS_MAX: usize = 16_384;
const SWEEP_INTERVAL: Nanos = 1_000_000_000;

/// A time on the clock that the shards of a node share, or a span of it.
pub(super) type Nanos = u64;

/// Stands for a rate and those who share it. It is a secret hash, so that a long client id takes no room, and
/// nobody can find one that spends another's quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key(u64);

/// The time until which the bytes so far use up a rate. Once that has passed, it is as good as a new one.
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
pub struct Ledger {
    secret: RandomState,
    totals: Mutex<Totals>,
}

#[derive(Default)]
pub(super) struct Totals {
    by_key: Map<Key, Arc<Total>>,
    next_sweep: Nanos,
}

impl Ledger {
    pub(super) fn key(&self, of: impl Hash) -> Key {
        Key(self.secret.hash_one(of))
    }

    pub(super) fn totals(&self) -> MutexGuard<'_, Totals> {
        self.totals.lock().expect("a panic aborts")
    }
}

impl Totals {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn has_room_for(&self, key: Key) -> bool {
        self.len() < TOTALS_MAX || self.by_key.contains_key(&key)
    }

    pub fn open(&mut self, key: Key) -> Arc<Total> {
        self.by_key.entry(key).or_default().clone()
    }

    /// Only what is paid off is ever forgotten.
    pub fn sweep(&mut self, now: Nanos) {
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            self.by_key.retain(|_, total| Arc::strong_count(total) > 1 || total.paid_until() > now);
        }
    }
}
