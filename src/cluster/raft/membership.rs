//! The quorum's voters and learners, and the controllers' addresses (Kafka's VoterSet).

use std::fmt;

use raft::eraftpb::{ConfChangeSingle, ConfChangeType, ConfState};

use crate::config::{CONTROLLER_LISTENER_NAME_BYTES_MAX, CONTROLLER_LISTENERS_MAX};
use crate::model::{NodeId, Set};
use crate::protocol::wire::message;

/// The limit on voters and learners together.
pub const MEMBERS_MAX: usize = 1024;
/// The longest name that DNS allows.
const HOST_BYTES_MAX: usize = 255;

message! {
    /// Changes through log entries, each of which adds or removes at most one voter.
    pub struct Membership {
        members: Vec<Peer>,
        /// The voters at bootstrap. One that missed the bootstrap builds the first snapshot from them.
        initial_voters: Vec<Peer>,
    }

    pub struct Peer {
        node: NodeId,
        raft_id: u64,
        /// That of its first controller listener. Empty if the node is not a controller.
        address: Address,
        votes: bool,
        /// A learner that takes over the vote of its node's previous Raft id, once it has caught up.
        is_replacement: bool,
        /// Its controller listeners by name, if it has several.
        listeners: Vec<(String, Address)> [..] tag 0,
    }

    /// The address of a controller listener.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct Address {
        host: String,
        port: u16,
    }
}

impl Peer {
    /// Where to reach it on a controller listener. Nodes may have different names for their only listeners.
    pub fn address_on(&self, listener: &str) -> &Address {
        self.listeners.iter().find(|(name, _)| name == listener).map_or(&self.address, |(_, address)| address)
    }

    pub fn has_addresses_of(&self, other: &Self) -> bool {
        self.address == other.address && self.listeners == other.listeners
    }

    pub(super) fn has_valid_addresses(&self) -> bool {
        let is_valid = |(name, address): &(String, Address)| {
            name.len() <= CONTROLLER_LISTENER_NAME_BYTES_MAX && address.is_valid()
        };
        self.address.is_valid()
            && self.listeners.len() <= CONTROLLER_LISTENERS_MAX
            && self.listeners.iter().all(is_valid)
    }
}

impl Address {
    pub fn is_empty(&self) -> bool {
        self.host.is_empty()
    }

    fn is_valid(&self) -> bool {
        self.host.len() <= HOST_BYTES_MAX
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(out, "[{host}]:{port}") } else { write!(out, "{host}:{port}") }
    }
}

impl Membership {
    pub fn from_initial_voters(initial_voters: Vec<Peer>) -> Self {
        let initial_voters: Vec<_> =
            initial_voters.into_iter().map(|peer| Peer { votes: true, is_replacement: false, ..peer }).collect();
        Self { members: initial_voters.clone(), initial_voters }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Whether Raft can use it. Every membership received from another node is checked.
    pub fn is_valid(&self) -> bool {
        let are_valid = |peers: &[Peer]| {
            let mut ids = Set::default();
            peers.len() <= MEMBERS_MAX
                && peers.iter().any(|peer| peer.votes)
                && peers.iter().all(|peer| peer.raft_id != 0 && ids.insert(peer.raft_id) && peer.has_valid_addresses())
        };
        are_valid(&self.members) && are_valid(&self.initial_voters)
    }

    pub fn member(&self, raft_id: u64) -> Option<&Peer> {
        self.members.iter().find(|peer| peer.raft_id == raft_id)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Peer> {
        self.members.iter().filter(|peer| peer.votes)
    }

    pub fn votes(&self, raft_id: u64) -> bool {
        self.member(raft_id).is_some_and(|peer| peer.votes)
    }

    /// Returns a copy with `peer` added or replaced.
    pub(super) fn with(&self, peer: Peer) -> Self {
        let mut membership = self.without(peer.raft_id);
        membership.members.push(peer);
        membership.members.sort_by_key(|peer| (peer.node, peer.raft_id));
        membership
    }

    pub(super) fn without(&self, raft_id: u64) -> Self {
        let mut membership = self.clone();
        membership.members.retain(|peer| peer.raft_id != raft_id);
        membership
    }

    pub(super) fn conf_state(&self) -> ConfState {
        let ids = |votes| self.members.iter().filter(|peer| peer.votes == votes).map(|peer| peer.raft_id).collect();
        ConfState { voters: ids(true), learners: ids(false), ..ConfState::default() }
    }

    /// The Raft configuration changes that lead from this membership to `next`. Voters are added first, so there is
    /// always at least one.
    pub(super) fn changes_to(&self, next: &Self) -> Vec<ConfChangeSingle> {
        let change =
            |change_type, peer: &Peer| ConfChangeSingle { change_type, node_id: peer.raft_id, ..<_>::default() };
        let is_changed = |peer: &&Peer| self.member(peer.raft_id).is_none_or(|was| was.votes != peer.votes);
        let voters = next.voters().filter(is_changed).map(|peer| change(ConfChangeType::AddNode, peer));
        let learners = next.members.iter().filter(|peer| !peer.votes).filter(is_changed);
        let gone = self.members.iter().filter(|peer| next.member(peer.raft_id).is_none());
        voters
            .chain(learners.map(|peer| change(ConfChangeType::AddLearnerNode, peer)))
            .chain(gone.map(|peer| change(ConfChangeType::RemoveNode, peer)))
            .collect()
    }
}
