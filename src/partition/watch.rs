//! How a reader waits for records to be committed.

use std::cell::Cell;
use std::rc::Rc;

use super::{Isolation, Partition, Progress};
use crate::host::Signal;

pub(super) struct Appetite {
    pub(super) isolation: Isolation,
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

/// Counts the bytes that some partitions let a reader see from now on, until it is dropped.
pub struct Watch {
    appetite: Rc<Appetite>,
    watched: Vec<Rc<Progress>>,
}

impl Watch {
    pub fn for_bytes(bytes: usize, isolation: Isolation) -> Self {
        Self {
            appetite: Rc::new(Appetite { isolation, missing: Cell::new(bytes), sated: Signal::default() }),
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
