//! Tells a fetch which of its partitions have changed, and lets it wait for committed records. Kafka's counterpart is
//! `DelayedFetch`.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use super::{Isolation, Partition, ReplicaState};
use crate::host::Signal;

struct FetchReadiness {
    isolation: Isolation,
    missing_bytes: Cell<usize>,
    /// Since the last [`DelayedFetch::take_new_bytes`].
    new_bytes: Cell<usize>,
    satisfied: Signal,
    /// The slots whose partitions have changed, without duplicates.
    ready_slots: RefCell<Vec<usize>>,
    is_ready: RefCell<Vec<bool>>,
}

impl FetchReadiness {
    fn mark_ready(&self, slot: usize) {
        if !std::mem::replace(&mut self.is_ready.borrow_mut()[slot], true) {
            self.ready_slots.borrow_mut().push(slot);
        }
    }
}

/// A partition's reference to one slot of a [`DelayedFetch`].
pub(super) struct FetchWatcher {
    readiness: Rc<FetchReadiness>,
    slot: usize,
}

impl FetchWatcher {
    pub(super) fn isolation(&self) -> Isolation {
        self.readiness.isolation
    }

    /// The partition has changed, and `bytes` more are visible.
    pub(super) fn on_change(&self, bytes: usize) {
        let readiness = &self.readiness;
        readiness.mark_ready(self.slot);
        readiness.new_bytes.update(|sum| sum.saturating_add(bytes));
        if (1..=bytes).contains(&readiness.missing_bytes.replace(readiness.missing_bytes.get().saturating_sub(bytes))) {
            readiness.satisfied.notify();
        }
    }
}

/// Numbered slots, each of which can watch a partition. When it is reused across fetches, their cost is proportional to
/// the partitions that changed rather than to all partitions in the fetch.
pub struct DelayedFetch {
    readiness: Rc<FetchReadiness>,
    slots: Vec<Option<Rc<ReplicaState>>>,
}

impl DelayedFetch {
    /// The memory of one slot, here and in its partition.
    pub const SLOT_BYTES: usize = 2 * size_of::<usize>() + size_of::<FetchWatcher>() + 1;

    pub fn new(isolation: Isolation) -> Self {
        let (missing_bytes, new_bytes, satisfied, ready_slots, is_ready) = Default::default();
        Self {
            readiness: Rc::new(FetchReadiness {
                isolation,
                missing_bytes,
                new_bytes,
                satisfied,
                ready_slots,
                is_ready,
            }),
            slots: Vec::new(),
        }
    }

    pub fn isolation(&self) -> Isolation {
        self.readiness.isolation
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// New slots watch nothing, and start out ready.
    pub fn resize(&mut self, len: usize) {
        let before = self.slots.len();
        if len < before {
            (len..before).for_each(|slot| self.unwatch(slot));
            self.readiness.ready_slots.borrow_mut().retain(|&slot| slot < len);
        }
        self.slots.resize(len, None);
        self.readiness.is_ready.borrow_mut().resize(len, false);
        (before..len).for_each(|slot| self.mark_ready(slot));
    }

    /// Makes the slot watch this partition instead of any previous one.
    pub fn watch(&mut self, slot: usize, partition: &Partition) {
        let replica = &partition.replica;
        if !self.slots[slot].as_ref().is_some_and(|known| Rc::ptr_eq(known, replica)) {
            self.unwatch(slot);
            replica.fetch_watchers.borrow_mut().push(FetchWatcher { readiness: self.readiness.clone(), slot });
            self.slots[slot] = Some(replica.clone());
        }
    }

    pub fn unwatch(&mut self, slot: usize) {
        let Some(replica) = self.slots[slot].take() else { return };
        let mut watchers = replica.fetch_watchers.borrow_mut();
        let at = watchers.iter().position(|it| it.slot == slot && Rc::ptr_eq(&it.readiness, &self.readiness));
        watchers.swap_remove(at.expect("a watched partition lists its watcher"));
    }

    pub fn mark_ready(&self, slot: usize) {
        self.readiness.mark_ready(slot);
    }

    pub fn has_ready(&self) -> bool {
        !self.readiness.ready_slots.borrow().is_empty()
    }

    /// The slots that were marked ready since the last call.
    pub fn take_ready(&self) -> Vec<usize> {
        let (ready_slots, mut is_ready) = (self.readiness.ready_slots.take(), self.readiness.is_ready.borrow_mut());
        ready_slots.iter().for_each(|&slot| is_ready[slot] = false);
        ready_slots
    }

    /// The bytes that have become visible since the last call. The task is woken when further ones make `wanted`.
    pub fn take_new_bytes(&self, cx: &Context<'_>, wanted: usize) -> usize {
        let new_bytes = self.readiness.new_bytes.take();
        self.readiness.missing_bytes.set(wanted.saturating_sub(new_bytes).max(1));
        while self.readiness.satisfied.poll(cx).is_ready() {}
        new_bytes
    }

    /// Completes once `bytes` more have become visible in the partitions, or one of them changes its role.
    pub fn wait_for_bytes(&self, bytes: usize) -> impl Future<Output = ()> {
        self.readiness.missing_bytes.set(bytes);
        poll_fn(|cx| {
            while self.readiness.missing_bytes.get() > 0 {
                ready!(self.readiness.satisfied.poll(cx));
            }
            Poll::Ready(())
        })
    }
}

impl Drop for DelayedFetch {
    fn drop(&mut self) {
        self.resize(0);
    }
}
