//! Lets a partition notify a replication connection that it has work to do.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Context;

use crate::host::Signal;
use crate::model::BrokerId;

/// The slots of one connection's partitions that need attention. Each appears at most once.
#[derive(Default)]
pub struct ReadyQueue {
    ready: RefCell<VecDeque<u32>>,
    pushed: Signal,
}

impl ReadyQueue {
    /// Wakes the task when the next slot is queued.
    pub fn register_waker(&self, cx: &Context<'_>) {
        while self.pushed.poll(cx).is_ready() {}
    }

    pub fn len(&self) -> usize {
        self.ready.borrow().len()
    }

    /// The caller must call [`ReplicationHandle::rearm`] to be notified again.
    pub fn next(&self) -> Option<u32> {
        self.ready.borrow_mut().pop_front()
    }
}

/// Connects a partition to one peer for one leader epoch. A connection's reports count only while its handle is valid.
pub struct ReplicationHandle {
    pub peer: BrokerId,
    queue: Rc<ReadyQueue>,
    slot: u32,
    is_queued: Cell<bool>,
    is_valid: Cell<bool>,
    /// The follower has consumers, so it needs every new high watermark immediately.
    pub has_readers: Cell<bool>,
}

impl ReplicationHandle {
    pub fn new(peer: BrokerId, queue: &Rc<ReadyQueue>, slot: u32) -> Rc<Self> {
        Rc::new(Self {
            peer,
            queue: queue.clone(),
            slot,
            is_queued: Cell::new(false),
            is_valid: Cell::new(true),
            has_readers: Cell::new(false),
        })
    }

    pub fn wake(&self) {
        if !self.is_queued.replace(true) {
            let mut ready = self.queue.ready.borrow_mut();
            ready.push_back(self.slot);
            // If the queue was not empty, the connection is waiting for something else or has already woken itself.
            if ready.len() == 1 {
                self.queue.pushed.notify();
            }
        }
    }

    pub fn rearm(&self) {
        self.is_queued.set(false);
    }

    pub fn is_valid(&self) -> bool {
        self.is_valid.get()
    }

    pub(super) fn fence(&self) {
        self.is_valid.set(false);
        self.wake();
    }
}
