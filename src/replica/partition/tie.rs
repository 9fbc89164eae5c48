//! How a partition tells a peer connection that there is news for it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Context;

use crate::host::Signal;
use crate::model::BrokerId;

/// The feeds of one connection that want looking at. Each is here once at most.
#[derive(Default)]
pub struct Agenda {
    due: RefCell<VecDeque<u32>>,
    grown: Signal,
}

impl Agenda {
    /// The task is woken when a feed is added from now on.
    pub fn watch(&self, cx: &Context<'_>) {
        while self.grown.poll(cx).is_ready() {}
    }

    pub fn len(&self) -> usize {
        self.due.borrow().len()
    }

    /// The caller must [`Tie::listen`] again.
    pub fn next(&self) -> Option<u32> {
        self.due.borrow_mut().pop_front()
    }
}

/// Joins a partition to one peer under one leader epoch. What a connection says counts only while its tie holds.
pub struct Tie {
    pub peer: BrokerId,
    agenda: Rc<Agenda>,
    feed: u32,
    is_due: Cell<bool>,
    holds: Cell<bool>,
    /// The follower has consumers, who wait for each new high watermark.
    pub has_readers: Cell<bool>,
}

impl Tie {
    pub fn new(peer: BrokerId, agenda: &Rc<Agenda>, feed: u32) -> Rc<Self> {
        Rc::new(Self {
            peer,
            agenda: agenda.clone(),
            feed,
            is_due: Cell::new(false),
            holds: Cell::new(true),
            has_readers: Cell::new(false),
        })
    }

    pub fn ring(&self) {
        if !self.is_due.replace(true) {
            let mut due = self.agenda.due.borrow_mut();
            due.push_back(self.feed);
            // A connection that leaves feeds on its agenda waits for something else, or has woken itself.
            if due.len() == 1 {
                self.agenda.grown.raise();
            }
        }
    }

    pub fn listen(&self) {
        self.is_due.set(false);
    }

    pub fn holds(&self) -> bool {
        self.holds.get()
    }

    pub(super) fn sever(&self) {
        self.holds.set(false);
        self.ring();
    }
}
