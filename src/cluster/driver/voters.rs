//! DescribeQuorum, AddRaftVoter, RemoveRaftVoter and UnregisterController. Kafka's directory id is derived from the Raft id.

use super::ControllerClient;
use super::protocol::ControllerRequest;
use crate::cluster::controller::{ControllerError, decode_reply};
use crate::cluster::raft::{Address, MemberProgress, Peer, RaftMember, VoterChangeError};
use crate::host::{Host, Instant};
use crate::model::{NodeId, Timestamp, Uuid};
use crate::protocol::wire::message;

message! {
    #[derive(Copy, Eq)]
    pub struct VoterKey {
        node: NodeId,
        /// Zero matches any directory id.
        directory: Uuid,
    }

    pub struct QuorumState {
        leader: NodeId,
        term: u64,
        committed: u64,
        members: Vec<QuorumMemberState>,
    }

    pub struct QuorumMemberState {
        key: VoterKey,
        votes: bool,
        address: Address,
        /// The index of the member's last entry. This and the timestamps are the leader's view.
        matched: u64,
        last_contact: Timestamp,
        /// Like `last_contact`, -1 means never.
        last_caught_up: Timestamp,
        /// Its controller listeners by name, if it has several.
        listeners: Vec<(String, Address)> [..] tag 0,
    }
}

impl VoterKey {
    /// The UUID keeps the whole Raft id, because its fixed version bits overwrite different parts of the id's two
    /// copies.
    fn of(peer: &Peer) -> Self {
        Self { node: peer.node, directory: Uuid::from_random(peer.raft_id, peer.raft_id.rotate_left(32)) }
    }

    pub(super) fn matches(self, peer: &Peer) -> bool {
        self == Self::of(peer) || (self.node, self.directory) == (peer.node, Uuid::ZERO)
    }
}

impl ControllerClient {
    pub async fn describe_quorum(&self) -> Result<QuorumState, ControllerError> {
        decode_reply(&self.send(ControllerRequest::DescribeQuorum).await?)
    }

    /// Waits for the node to catch up first.
    pub async fn add_voter(&self, key: VoterKey) -> Result<Result<(), VoterChangeError>, ControllerError> {
        decode_reply(&self.send(ControllerRequest::AddVoter(key)).await?)
    }

    /// The node stays a learner.
    pub async fn remove_voter(&self, key: VoterKey) -> Result<Result<(), VoterChangeError>, ControllerError> {
        decode_reply(&self.send(ControllerRequest::RemoveVoter(key)).await?)
    }

    pub async fn unregister_controller(&self, node: NodeId) -> Result<Result<(), VoterChangeError>, ControllerError> {
        decode_reply(&self.send(ControllerRequest::UnregisterController(node)).await?)
    }
}

impl QuorumState {
    /// The view of `member`, which is the leader and runs on the node `leader`.
    pub(super) fn of(member: &RaftMember, leader: NodeId, host: &Host) -> Self {
        let (now, wall_time) = (host.now(), host.wall_time());
        let to_wall_time = |time: Instant| Timestamp(wall_time.0 - (now - time).as_millis() as i64);
        let state = |MemberProgress { peer, matched, last_contact, caught_up: last_caught_up }| QuorumMemberState {
            key: VoterKey::of(&peer),
            votes: peer.votes,
            address: peer.address,
            listeners: peer.listeners,
            matched,
            last_contact: last_contact.map_or(Timestamp(-1), to_wall_time),
            last_caught_up: last_caught_up.map_or(Timestamp(-1), to_wall_time),
        };
        let (committed, progress) = member.progress(now);
        Self { leader, term: member.term(), committed, members: progress.into_iter().map(state).collect() }
    }
}
