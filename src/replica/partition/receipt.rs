//! How a writer waits for the fate of its batches.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::host::{Charge, Instant, Signal};
use crate::model::Offset;

/// What a writer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assurance {
    /// This replica has written the batch.
    Written,
    /// Every in-sync replica has, within this time. If only the leader is in sync, it has also synced the batch, unless
    /// the topic has a flush setting.
    Committed(Duration),
    /// Every in-sync replica has also synced it and all before it, whatever the topic's `flush.messages` says.
    Synced(Duration),
}

/// Why a writer was not assured. Its batch may be committed all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error("the partition's disk refuses writes")]
    Unwritable,
    #[error("this broker has ceased to lead the partition")]
    Deposed,
    #[error("the in-sync replicas have not all written the batch in time")]
    TimedOut,
    #[error("fewer replicas than min.insync.replicas are left in sync")]
    TooFewReplicas,
}

/// The fate of the batches of one request. Their partitions keep it, and so its charge, until they are decided.
pub struct Receipt {
    assurance: Assurance,
    unwritten: Cell<usize>,
    undecided: Cell<usize>,
    doubts: RefCell<Vec<(usize, Doubt)>>,
    decided: Signal,
    /// When a review first found it waiting, which spares each request a look at the clock.
    waiting_since: Cell<Option<Instant>>,
    memory: RefCell<Charge>,
    /// What stays charged while followers are waited for, so that a slow one does not hold up other partitions.
    lasting_bytes: usize,
}

impl Receipt {
    pub fn new(assurance: Assurance, memory: Charge, lasting_bytes: usize) -> Rc<Self> {
        Rc::new(Self {
            assurance,
            unwritten: Cell::new(0),
            undecided: Cell::new(0),
            doubts: RefCell::default(),
            decided: Signal::default(),
            waiting_since: Cell::new(None),
            memory: RefCell::new(memory),
            lasting_bytes,
        })
    }

    pub(super) fn needs_commit(&self) -> bool {
        self.assurance != Assurance::Written
    }

    pub(super) fn needs_sync(&self) -> bool {
        matches!(self.assurance, Assurance::Synced(_))
    }

    fn patience(&self) -> Duration {
        match self.assurance {
            Assurance::Written => Duration::MAX,
            Assurance::Committed(patience) | Assurance::Synced(patience) => patience,
        }
    }

    fn on_written(&self) {
        if self.unwritten.replace(self.unwritten.get() - 1) == 1 {
            self.memory.borrow_mut().set(self.lasting_bytes);
        }
    }

    fn on_decided(&self) {
        if self.undecided.replace(self.undecided.get() - 1) == 1 {
            self.decided.raise();
        }
    }

    fn is_overdue(&self, now: Instant) -> bool {
        let since = self.waiting_since.get().unwrap_or(now);
        self.waiting_since.set(Some(since));
        now - since >= self.patience() && now > since
    }

    /// The slots of the batches that are in doubt, once all are decided.
    pub fn poll_doubts(&self, cx: &Context<'_>) -> Poll<Vec<(usize, Doubt)>> {
        while self.undecided.get() > 0 {
            std::task::ready!(self.decided.poll(cx));
        }
        Poll::Ready(self.doubts.take())
    }
}

struct Waiter {
    end: Offset,
    receipt: Rc<Receipt>,
    slot: usize,
}

impl Waiter {
    fn doubt(&self, doubt: Doubt) {
        self.receipt.doubts.borrow_mut().push((self.slot, doubt));
        self.receipt.on_decided();
    }

    /// Only a retry is out of order.
    fn join(self, queue: &mut VecDeque<Self>) {
        if queue.back().is_none_or(|last| last.end <= self.end) {
            queue.push_back(self);
        } else {
            queue.insert(queue.partition_point(|earlier| earlier.end <= self.end), self);
        }
    }
}

/// The writers that wait for one partition, ordered by the ends of their batches.
#[derive(Default)]
pub struct Writers {
    unwritten: VecDeque<Waiter>,
    uncommitted: VecDeque<Waiter>,
}

impl Writers {
    /// The batch before `end` is appended, and the log has come as far as the pair says.
    pub fn add(&mut self, end: Offset, (committed, written): (Offset, Offset), receipt: &Rc<Receipt>, slot: usize) {
        let queue = if end > written {
            receipt.unwritten.update(|count| count + 1);
            &mut self.unwritten
        } else if end > committed && receipt.needs_commit() {
            &mut self.uncommitted
        } else {
            return;
        };
        receipt.undecided.update(|count| count + 1);
        Waiter { end, receipt: receipt.clone(), slot }.join(queue);
    }

    pub fn advance(&mut self, committed: Offset, written: Offset) {
        while let Some(waiter) = self.uncommitted.pop_front_if(|waiter| waiter.end <= committed) {
            waiter.receipt.on_decided();
        }
        while let Some(waiter) = self.unwritten.pop_front_if(|waiter| waiter.end <= written) {
            waiter.receipt.on_written();
            if waiter.end > committed && waiter.receipt.needs_commit() {
                waiter.join(&mut self.uncommitted);
            } else {
                waiter.receipt.on_decided();
            }
        }
    }

    pub fn doubt_unwritten(&mut self, doubt: Doubt) {
        for waiter in std::mem::take(&mut self.unwritten) {
            waiter.receipt.on_written();
            waiter.doubt(doubt);
        }
    }

    pub fn doubt_all(&mut self, doubt: Doubt) {
        self.doubt_unwritten(doubt);
        std::mem::take(&mut self.uncommitted).iter().for_each(|waiter| waiter.doubt(doubt));
    }

    /// Ends the waits that are overdue, or all if it `is_hopeless`.
    pub fn review(&mut self, now: Instant, is_hopeless: bool) {
        self.uncommitted.retain(|waiter| {
            let doubt = if is_hopeless {
                Some(Doubt::TooFewReplicas)
            } else {
                waiter.receipt.is_overdue(now).then_some(Doubt::TimedOut)
            };
            doubt.inspect(|&doubt| waiter.doubt(doubt)).is_none()
        });
        if self.uncommitted.is_empty() {
            self.uncommitted.shrink_to(4);
        }
    }
}
