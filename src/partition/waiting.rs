//! How a writer waits for its batches to be committed, and a reader for new ones.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Context, Poll};

use super::{Partition, Progress};
use crate::host::{Charge, Signal};

/// The fate of the batches of one request. Their partitions keep it, and so its charge, until they are decided.
pub struct Receipt {
    undecided: Cell<usize>,
    lost: RefCell<Vec<usize>>,
    decided: Signal,
    _memory: Charge,
}

impl Receipt {
    pub fn new(memory: Charge) -> Rc<Self> {
        Rc::new(Self { undecided: Cell::new(0), lost: RefCell::default(), decided: Signal::default(), _memory: memory })
    }

    pub(super) fn expect(&self) {
        self.undecided.set(self.undecided.get() + 1);
    }

    pub(super) fn on_committed(&self) {
        if self.undecided.replace(self.undecided.get() - 1) == 1 {
            self.decided.raise();
        }
    }

    pub(super) fn on_lost(&self, slot: usize) {
        self.lost.borrow_mut().push(slot);
        self.on_committed();
    }

    /// The slots of the batches that were not committed, once all are decided.
    pub fn poll_lost(&self, cx: &Context<'_>) -> Poll<Vec<usize>> {
        while self.undecided.get() > 0 {
            std::task::ready!(self.decided.poll(cx));
        }
        Poll::Ready(self.lost.take())
    }
}

pub(super) struct Appetite {
    missing: Cell<usize>,
    sated: Signal,
}

impl Appetite {
    pub(super) fn feed(&self, bytes: usize) {
        self.missing.set(self.missing.get().saturating_sub(bytes));
        if self.missing.get() == 0 {
            self.sated.raise();
        }
    }
}

/// Counts the bytes that some partitions commit from now on, until it is dropped.
pub struct Watch {
    appetite: Rc<Appetite>,
    watched: Vec<Rc<Progress>>,
}

impl Watch {
    pub fn for_bytes(bytes: usize) -> Self {
        Self {
            appetite: Rc::new(Appetite { missing: Cell::new(bytes), sated: Signal::default() }),
            watched: Vec::new(),
        }
    }

    pub fn add(&mut self, partition: &Partition) {
        partition.progress.readers.borrow_mut().push(self.appetite.clone());
        self.watched.push(partition.progress.clone());
    }

    pub async fn sated(&self) {
        self.appetite.sated.wait().await;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for progress in &self.watched {
            let mut readers = progress.readers.borrow_mut();
            if let Some(at) = readers.iter().position(|reader| Rc::ptr_eq(reader, &self.appetite)) {
                readers.swap_remove(at);
            }
        }
    }
}
