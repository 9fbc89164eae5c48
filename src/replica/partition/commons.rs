//! What the partitions of one shard share.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use crate::host::{Budget, Event, Host, LocalFuture, Signal};
use crate::model::{LeaderEpoch, PartitionId, Set};

/// How many logs are cut, trimmed or synced at once. A failover may ask it of thousands.
const CHORES_MAX: usize = 16;

pub struct Commons {
    host: Host,
    pub producer_entries: Budget,
    /// Repaired partitions with the epochs under which their writes failed. Each is here once at most.
    spent_epochs: RefCell<VecDeque<(PartitionId, LeaderEpoch)>>,
    repaired: Signal,
    /// Partitions in which corruption has been found since the last look.
    corrupt: RefCell<Set<PartitionId>>,
    corruption_found: Signal,
    /// At most one of each kind for each partition.
    chores: RefCell<VecDeque<LocalFuture<'static, ()>>>,
    workers: Cell<usize>,
    worker_ended: Event,
}

impl Commons {
    pub fn new(host: &Host, producer_entries: usize) -> Rc<Self> {
        Rc::new(Self {
            host: host.clone(),
            producer_entries: Budget::new(producer_entries),
            spent_epochs: RefCell::default(),
            repaired: Signal::default(),
            corrupt: RefCell::default(),
            corruption_found: Signal::default(),
            chores: RefCell::default(),
            workers: Cell::new(0),
            worker_ended: Event::default(),
        })
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn producer_tables_are_full(&self) -> bool {
        self.producer_entries.is_spent()
    }

    pub(super) fn on_epoch_spent(&self, partition: PartitionId, epoch: LeaderEpoch) {
        self.spent_epochs.borrow_mut().push_back((partition, epoch));
        self.repaired.raise();
    }

    /// Waits for partitions that need new epochs before they take appends again, and returns `most` of them.
    pub async fn next_spent_epochs(&self, most: usize) -> Vec<(PartitionId, LeaderEpoch)> {
        while self.spent_epochs.borrow().is_empty() {
            self.repaired.wait().await;
        }
        let mut spent = self.spent_epochs.borrow_mut();
        std::iter::from_fn(|| spent.pop_front()).take(most).collect()
    }

    pub(super) fn on_corruption(&self, partition: PartitionId) {
        self.corrupt.borrow_mut().insert(partition);
        self.corruption_found.raise();
    }

    pub async fn next_corrupt(&self) -> Set<PartitionId> {
        while self.corrupt.borrow().is_empty() {
            self.corruption_found.wait().await;
        }
        self.corrupt.take()
    }

    /// Has work on a log's files done to its end, when its turn comes.
    pub fn add_chore(self: &Rc<Self>, chore: impl Future<Output = ()> + 'static) {
        self.chores.borrow_mut().push_back(Box::pin(chore));
        if self.workers.get() < CHORES_MAX {
            self.workers.update(|workers| workers + 1);
            self.host.spawn(self.clone().work());
        }
    }

    async fn work(self: Rc<Self>) {
        let next = || self.chores.borrow_mut().pop_front();
        while let Some(chore) = next() {
            chore.await;
        }
        self.workers.update(|workers| workers - 1);
        self.worker_ended.notify();
    }

    pub async fn finish_chores(&self) {
        self.worker_ended.until(|| self.workers.get() == 0).await;
    }
}
