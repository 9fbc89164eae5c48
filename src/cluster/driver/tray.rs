//! The errands that wait for the active controller, and the way back to those who asked.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;

use super::Seat;
use super::link::Link;
use super::protocol::{Answer, Ask, Errand, Outcome};
use crate::cluster::controller::{Heartbeat, Numbered};
use crate::model::{Incarnation, NodeId};

/// Past this, errands are sent back, and their askers try again. Heartbeats have as much again to themselves.
const BYTES_MAX: usize = 16 << 20;
/// What an errand costs besides its body.
const ERRAND_BYTES: usize = 1 << 10;
const TAKEN_TOGETHER_MAX: usize = 256;

#[derive(Default)]
pub struct Tray {
    errands: RefCell<VecDeque<(Asker, Errand)>>,
    bytes: Cell<usize>,
    /// Processes that are known to be dead.
    pub gone: RefCell<Vec<(NodeId, Incarnation)>>,
}

pub struct Asker {
    pub id: u64,
    /// `None` for this node.
    pub link: Option<Rc<Link>>,
}

impl Tray {
    pub fn is_empty(&self) -> bool {
        self.errands.borrow().is_empty() && self.gone.borrow().is_empty()
    }

    /// An errand whose link has closed is dropped. Its asker has sent it again, or is dead and must not be obeyed.
    pub fn take_errands(&self) -> Vec<(Asker, Errand)> {
        let mut errands = self.errands.borrow_mut();
        let count = errands.len().min(TAKEN_TOGETHER_MAX);
        let mut taken: Vec<_> = errands.drain(..count).collect();
        self.bytes.set(self.bytes.get() - taken.iter().map(|(_, errand)| cost(errand)).sum::<usize>());
        taken.retain(|(asker, _)| asker.link.as_ref().is_none_or(|link| !link.is_closed()));
        taken
    }
}

fn cost(errand: &Errand) -> usize {
    ERRAND_BYTES + errand.bytes()
}

impl Seat {
    pub(super) fn on_ask(&self, link: &Rc<Link>, Ask { id, errand }: Ask) {
        let asker = Asker { id, link: Some(link.clone()) };
        if self.is_guest(link) { self.answer(asker, None) } else { self.hand_in(asker, errand) }
    }

    pub(super) fn hand_in(&self, asker: Asker, errand: Errand) {
        let is_heartbeat = matches!(&errand, Errand::Decide(order) if order.kind == Heartbeat::KIND);
        if self.tray.bytes.get() >= if is_heartbeat { 2 * BYTES_MAX } else { BYTES_MAX } {
            return self.answer(asker, None);
        }
        self.tray.bytes.set(self.tray.bytes.get() + cost(&errand));
        self.tray.errands.borrow_mut().push_back((asker, errand));
        self.changed.notify();
    }

    /// Without a reply, the asker is told to ask again.
    pub(super) fn answer(&self, Asker { id, link }: Asker, reply: Option<Bytes>) {
        let index = self.member.borrow().applied().index;
        let outcome = reply.map_or(Outcome::AskAgain, |reply| Outcome::Done((index, reply)));
        match link {
            Some(link) => link.send(&Answer { id, outcome }),
            None => self.close_call(self.me.raft_id, id, outcome),
        }
    }
}
