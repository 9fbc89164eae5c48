//! Who belongs to the quorum, and where the controllers among them listen.

use std::fmt;

use raft::eraftpb::{ConfChangeSingle, ConfChangeType, ConfState};

use crate::model::{NodeId, Set};
use crate::protocol::wire::message;

/// Voters and learners together.
pub const MEMBERS_MAX: usize = 1024;
/// The longest name that DNS allows.
const HOST_BYTES_MAX: usize = 255;

message! {
    /// It changes by entries of the log, and each of them adds or takes at most one vote.
    pub struct Roster {
        members: Vec<Peer>,
        /// The first voters. One that has missed the founding builds the first snapshot from them.
        founders: Vec<Peer>,
    }

    pub struct Peer {
        node: NodeId,
        raft_id: u64,
        /// Empty if the node is no controller.
        address: Address,
        votes: bool,
        /// A learner that takes over the vote of its node's former Raft id, once it has caught up.
        is_heir: bool,
    }

    /// Of a controller listener.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct Address {
        host: String,
        port: u16,
    }
}

impl Address {
    pub fn is_empty(&self) -> bool {
        self.host.is_empty()
    }

    pub fn is_sound(&self) -> bool {
        self.host.len() <= HOST_BYTES_MAX
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(out, "[{host}]:{port}") } else { write!(out, "{host}:{port}") }
    }
}

impl Roster {
    pub fn founded_by(founders: Vec<Peer>) -> Self {
        let founders: Vec<_> = founders.into_iter().map(|peer| Peer { votes: true, is_heir: false, ..peer }).collect();
        Self { members: founders.clone(), founders }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Whether Raft can work with it. Any that comes from another node is checked.
    pub fn is_sound(&self) -> bool {
        let are_sound = |peers: &[Peer]| {
            let mut ids = Set::default();
            peers.len() <= MEMBERS_MAX
                && peers.iter().any(|peer| peer.votes)
                && peers.iter().all(|peer| peer.raft_id != 0 && ids.insert(peer.raft_id) && peer.address.is_sound())
        };
        are_sound(&self.members) && are_sound(&self.founders)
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

    /// With `peer` added, or in place of what was known of it.
    pub(super) fn with(&self, peer: Peer) -> Self {
        let mut roster = self.without(peer.raft_id);
        roster.members.push(peer);
        roster.members.sort_by_key(|peer| (peer.node, peer.raft_id));
        roster
    }

    pub(super) fn without(&self, raft_id: u64) -> Self {
        let mut roster = self.clone();
        roster.members.retain(|peer| peer.raft_id != raft_id);
        roster
    }

    pub(super) fn conf_state(&self) -> ConfState {
        let ids = |votes| self.members.iter().filter(|peer| peer.votes == votes).map(|peer| peer.raft_id).collect();
        ConfState { voters: ids(true), learners: ids(false), ..ConfState::default() }
    }

    /// What takes Raft from this roster to the `next`. Votes are added first, so that there always is one.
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
