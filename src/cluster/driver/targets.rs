//! The addresses that this node connects to, each with the result of the last attempt.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;

use super::protocol::{JoinResponse, NodeIdentity, PeerMismatch};
use crate::cluster::raft::{Address, Peer};

const TARGETS_MAX: usize = 64;

pub enum TargetState {
    Pending,
    Error(String),
    Mismatch(PeerMismatch),
    /// The node that is connected, and its latest response.
    Node(NodeIdentity, JoinResponse),
}

impl TargetState {
    pub fn is_myself(&self) -> bool {
        matches!(self, Self::Mismatch(PeerMismatch::Myself))
    }
}

/// An address has at most one connection task, and is listed for as long as it has.
#[derive(Default)]
pub struct Targets {
    states: RefCell<BTreeMap<Address, TargetState>>,
    responses: Cell<u64>,
    backoff_resets: Cell<u64>,
}

impl Targets {
    /// Returns whether the caller must start the address's connection task.
    pub fn try_add(&self, address: &Address) -> bool {
        let mut states = self.states.borrow_mut();
        let is_added = states.len() < TARGETS_MAX && !states.contains_key(address);
        if is_added {
            states.insert(address.clone(), TargetState::Pending);
        }
        is_added
    }

    pub fn set_state(&self, address: &Address, state: TargetState) {
        self.responses.update(|count| count + u64::from(matches!(state, TargetState::Node(..))));
        *self.states.borrow_mut().get_mut(address).expect("only its connection task reports on an address") = state;
    }

    pub fn remove(&self, address: &Address) {
        self.states.borrow_mut().remove(address);
    }

    pub fn states(&self) -> Ref<'_, BTreeMap<Address, TargetState>> {
        self.states.borrow()
    }

    /// The voters according to the connected nodes, whose membership may be newer than ours.
    pub fn reported_voters(&self) -> Vec<Peer> {
        let mut voters = Vec::new();
        for state in self.states().values() {
            if let TargetState::Node(_, response) = state {
                voters.extend(response.membership.voters().cloned());
            }
        }
        voters
    }

    /// Increases whenever [`Self::reported_voters`] may have grown.
    pub fn responses(&self) -> u64 {
        self.responses.get()
    }

    /// Ends every backoff, because some node has come up.
    pub fn reset_backoff(&self) {
        self.backoff_resets.update(|count| count + 1);
    }

    pub fn backoff_resets(&self) -> u64 {
        self.backoff_resets.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_added_once_and_only_while_there_is_room() {
        let (targets, address) = (Targets::default(), |port| Address { host: "h".into(), port });
        assert_eq!([1, 1].map(|port| targets.try_add(&address(port))), [true, false]);
        assert_eq!((2..1000).filter(|&port| targets.try_add(&address(port))).count(), TARGETS_MAX - 1);
        targets.remove(&address(1));
        assert!(targets.try_add(&address(1)));
    }
}
