//! How a reader learns which of its partitions have news, and waits for records to be committed.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, ready};

use super::{Isolation, Partition, Progress};
use crate::host::Signal;

struct Appetite {
    isolation: Isolation,
    missing: Cell<usize>,
    sated: Signal,
    /// The slots with news, each once.
    stirred: RefCell<Vec<usize>>,
    is_stirred: RefCell<Vec<bool>>,
}

impl Appetite {
    fn stir(&self, slot: usize) {
        if !std::mem::replace(&mut self.is_stirred.borrow_mut()[slot], true) {
            self.stirred.borrow_mut().push(slot);
        }
    }
}

/// A watch, as one of its partitions knows it.
pub(super) struct Watcher {
    appetite: Rc<Appetite>,
    slot: usize,
}

impl Watcher {
    pub(super) fn isolation(&self) -> Isolation {
        self.appetite.isolation
    }

    /// The partition has changed, and shows `bytes` more than before.
    pub(super) fn feed(&self, bytes: usize) {
        let appetite = &self.appetite;
        appetite.stir(self.slot);
        if (1..=bytes).contains(&appetite.missing.replace(appetite.missing.get().saturating_sub(bytes))) {
            appetite.sated.raise();
        }
    }
}

/// Numbered slots, each of which can follow a partition. The work of a reader that keeps its watch is in proportion to
/// the partitions that have news, and not to those that it reads.
pub struct Watch {
    appetite: Rc<Appetite>,
    slots: Vec<Option<Rc<Progress>>>,
}

impl Watch {
    /// What a slot takes, here and in its partition.
    pub const SLOT_BYTES: usize = 2 * size_of::<usize>() + size_of::<Watcher>() + 1;

    pub fn new(isolation: Isolation) -> Self {
        let (missing, sated, stirred, is_stirred) = Default::default();
        Self { appetite: Rc::new(Appetite { isolation, missing, sated, stirred, is_stirred }), slots: Vec::new() }
    }

    pub fn isolation(&self) -> Isolation {
        self.appetite.isolation
    }

    /// New slots follow nothing, and are stirred.
    pub fn resize(&mut self, len: usize) {
        let before = self.slots.len();
        if len < before {
            (len..before).for_each(|slot| self.unfollow(slot));
            self.appetite.stirred.borrow_mut().retain(|&slot| slot < len);
        }
        self.slots.resize(len, None);
        self.appetite.is_stirred.borrow_mut().resize(len, false);
        (before..len).for_each(|slot| self.stir(slot));
    }

    /// From now on the slot is stirred by this partition alone.
    pub fn follow(&mut self, slot: usize, partition: &Partition) {
        let progress = &partition.progress;
        if !self.slots[slot].as_ref().is_some_and(|known| Rc::ptr_eq(known, progress)) {
            self.unfollow(slot);
            progress.readers.borrow_mut().push(Watcher { appetite: self.appetite.clone(), slot });
            self.slots[slot] = Some(progress.clone());
        }
    }

    pub fn unfollow(&mut self, slot: usize) {
        let Some(progress) = self.slots[slot].take() else { return };
        let mut readers = progress.readers.borrow_mut();
        let at = readers.iter().position(|it| it.slot == slot && Rc::ptr_eq(&it.appetite, &self.appetite));
        readers.swap_remove(at.expect("a partition knows who follows it"));
    }

    pub fn stir(&self, slot: usize) {
        self.appetite.stir(slot);
    }

    pub fn is_stirred(&self) -> bool {
        !self.appetite.stirred.borrow().is_empty()
    }

    /// The slots that were stirred since the last call.
    pub fn take_stirred(&self) -> Vec<usize> {
        let (stirred, mut is_stirred) = (self.appetite.stirred.take(), self.appetite.is_stirred.borrow_mut());
        stirred.iter().for_each(|&slot| is_stirred[slot] = false);
        stirred
    }

    /// Completes once the partitions show `bytes` more than at this call, or one of them changes its role.
    pub fn for_bytes(&self, bytes: usize) -> impl Future<Output = ()> {
        self.appetite.missing.set(bytes);
        poll_fn(|cx| {
            while self.appetite.missing.get() > 0 {
                ready!(self.appetite.sated.poll(cx));
            }
            Poll::Ready(())
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.resize(0);
    }
}
