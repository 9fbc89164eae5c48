//! The fetches that wait for a share-partition. New records wake them one at a time, the oldest first, and each wakes
//! the next as it leaves. So a record costs one wakeup however many consumers are idle.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use crate::host::Signal;

/// One fetch, in the queues of all its share-partitions on this shard.
#[derive(Default)]
pub struct FetchWaiter {
    pub wakeup: Signal,
    /// It waits for a load or a write, and not for records.
    pub awaits_coordinator: Cell<bool>,
    /// It may leave the records where they are, because they are less than its `min_bytes`.
    pub has_min_bytes: Cell<bool>,
}

#[derive(Default)]
pub(super) struct FetchWaiters(RefCell<VecDeque<Rc<FetchWaiter>>>);

impl FetchWaiters {
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn push(&self, waiter: &Rc<FetchWaiter>) {
        self.0.borrow_mut().push_back(waiter.clone());
    }

    pub fn remove(&self, waiter: &Rc<FetchWaiter>) {
        self.0.borrow_mut().retain(|other| !Rc::ptr_eq(other, waiter));
    }

    /// Wakes the first fetch that is sure to take any record, and those before it.
    pub fn wake_next(&self) {
        for waiter in &*self.0.borrow() {
            waiter.wakeup.notify();
            if !waiter.has_min_bytes.get() && !waiter.awaits_coordinator.get() {
                return;
            }
        }
    }

    pub fn wake_if(&self, is_selected: impl Fn(&FetchWaiter) -> bool) {
        self.0.borrow().iter().filter(|waiter| is_selected(waiter)).for_each(|waiter| waiter.wakeup.notify());
    }
}
