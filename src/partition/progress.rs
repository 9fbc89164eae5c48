//! What follows from the fate of a partition's writes.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use super::waiting::{Appetite, Receipt};
use crate::host::{Budget, Host, Signal};
use crate::model::{LeaderEpoch, Offset, PartitionId};
use crate::producer::ProducerTable;
use crate::record::BatchHeader;
use crate::storage::{Ledger, Log};

/// What the partitions of one shard share.
pub struct Commons {
    host: Host,
    producer_entries: Budget,
    /// Repaired partitions with the epochs under which their writes failed. Each is here once at most.
    spent_epochs: RefCell<VecDeque<(PartitionId, LeaderEpoch)>>,
    repaired: Signal,
}

impl Commons {
    pub fn new(host: &Host, producer_entries: usize) -> Rc<Self> {
        Rc::new(Self {
            host: host.clone(),
            producer_entries: Budget::new(producer_entries),
            spent_epochs: RefCell::default(),
            repaired: Signal::default(),
        })
    }

    pub fn producer_tables_are_full(&self) -> bool {
        self.producer_entries.is_spent()
    }

    /// Waits for a partition that needs a new epoch before it takes appends again.
    pub async fn next_spent_epoch(&self) -> (PartitionId, LeaderEpoch) {
        loop {
            if let Some(spent) = self.spent_epochs.borrow_mut().pop_front() {
                return spent;
            }
            self.repaired.wait().await;
        }
    }
}

struct Uncommitted {
    end: Offset,
    receipt: Rc<Receipt>,
    slot: usize,
}

pub struct Progress {
    id: PartitionId,
    commons: Rc<Commons>,
    pub(super) log: RefCell<Weak<Log>>,
    pub(super) leader_epoch: Cell<LeaderEpoch>,
    /// The last epoch that gave out offsets and took them back. An (epoch, offset) is assigned once.
    spent_epoch: Cell<Option<LeaderEpoch>>,
    pub(super) producers: RefCell<ProducerTable>,
    pub(super) high_watermark: Cell<Offset>,
    /// Ordered by their ends.
    uncommitted: RefCell<VecDeque<Uncommitted>>,
    pub(super) readers: RefCell<Vec<Rc<Appetite>>>,
}

impl Progress {
    pub fn new(commons: &Rc<Commons>, id: PartitionId, leader_epoch: LeaderEpoch) -> Rc<Self> {
        Rc::new(Self {
            id,
            commons: commons.clone(),
            log: RefCell::default(),
            leader_epoch: Cell::new(leader_epoch),
            spent_epoch: Cell::new(None),
            producers: RefCell::new(ProducerTable::new(&commons.producer_entries)),
            high_watermark: Cell::default(),
            uncommitted: RefCell::default(),
            readers: RefCell::default(),
        })
    }

    pub(super) fn host(&self) -> &Host {
        &self.commons.host
    }

    pub(super) fn has_fresh_epoch(&self) -> bool {
        self.spent_epoch.get() < Some(self.leader_epoch.get())
    }

    pub(super) fn await_commit(&self, end: Offset, receipt: &Rc<Receipt>, slot: usize) {
        if end <= self.high_watermark.get() {
            return;
        }
        receipt.expect();
        let waiter = Uncommitted { end, receipt: receipt.clone(), slot };
        let mut uncommitted = self.uncommitted.borrow_mut();
        if uncommitted.back().is_none_or(|last| last.end <= end) {
            uncommitted.push_back(waiter);
        } else {
            let at = uncommitted.partition_point(|earlier| earlier.end <= end);
            uncommitted.insert(at, waiter);
        }
    }
}

impl Ledger for Progress {
    fn snapshot(&self) -> Vec<u8> {
        self.producers.borrow().snapshot()
    }

    fn restore(&self, snapshot: &[u8]) -> bool {
        self.producers.borrow_mut().restore(snapshot)
    }

    fn replay(&self, batch: &BatchHeader) {
        if let Some(producer) = batch.producer() {
            let time = batch.append_time().unwrap_or_else(|| self.commons.host.wall_time());
            self.producers.borrow_mut().replay(producer, batch.base_offset(), time);
        }
    }

    fn cut(&self, end: Offset) -> bool {
        self.producers.borrow_mut().cut(end)
    }

    fn clear(&self) {
        self.producers.borrow_mut().clear();
    }

    /// A sole replica serves what is undamaged.
    fn on_damage(&self) {}

    fn on_written(&self, end: Offset, bytes: usize) {
        self.producers.borrow_mut().on_written(end);
        self.producers.borrow_mut().on_committed(end);
        if let Some(log) = self.log.borrow().upgrade() {
            log.commit(end);
            log.set_replicated(end);
        }
        self.high_watermark.set(end);
        // Readers first: a record's latency ends with them.
        self.readers.borrow().iter().for_each(|reader| reader.feed(bytes));
        let mut uncommitted = self.uncommitted.borrow_mut();
        while let Some(waiter) = uncommitted.pop_front_if(|waiter| waiter.end <= end) {
            waiter.receipt.on_committed();
        }
    }

    fn on_rolled_back(&self) {
        self.producers.borrow_mut().roll_back();
        self.spent_epoch.set(Some(self.leader_epoch.get()));
        self.uncommitted.take().into_iter().for_each(|waiter| waiter.receipt.on_lost(waiter.slot));
    }

    fn on_repaired(&self) {
        if !self.has_fresh_epoch() {
            self.commons.spent_epochs.borrow_mut().push_back((self.id, self.leader_epoch.get()));
            self.commons.repaired.raise();
        }
    }
}
