//! What an operator can see and change of the quorum. Kafka's directory id stands for a Raft id.

use super::courier::read_reply;
use super::protocol::Errand;
use super::{Client, Seat};
use crate::cluster::controller::Refusal;
use crate::cluster::raft::{Address, Peer, Progress, VoterRefusal};
use crate::host::Instant;
use crate::model::{NodeId, Timestamp, Uuid};
use crate::protocol::wire::message;

message! {
    #[derive(Copy, Eq)]
    pub struct VoterKey {
        node: NodeId,
        /// Zero fits any.
        directory: Uuid,
    }

    pub struct QuorumState {
        leader: NodeId,
        term: u64,
        committed: u64,
        members: Vec<MemberState>,
    }

    pub struct MemberState {
        key: VoterKey,
        votes: bool,
        address: Address,
        /// The index of its last entry. This and the times are what the leader knows.
        matched: u64,
        heard: Timestamp,
        /// Either is -1 for never.
        caught_up: Timestamp,
    }
}

impl VoterKey {
    /// The Raft id is there whole, because a random id's fixed bits fall on different parts of its two copies.
    fn of(peer: &Peer) -> Self {
        Self { node: peer.node, directory: Uuid::from_random(peer.raft_id, peer.raft_id.rotate_left(32)) }
    }

    pub(super) fn fits(self, peer: &Peer) -> bool {
        self == Self::of(peer) || (self.node, self.directory) == (peer.node, Uuid::ZERO)
    }
}

impl Client {
    pub async fn describe_quorum(&self) -> Result<QuorumState, Refusal> {
        read_reply(&self.send(Errand::DescribeQuorum).await?)
    }

    /// It waits for the node to catch up.
    pub async fn add_voter(&self, key: VoterKey) -> Result<Result<(), VoterRefusal>, Refusal> {
        read_reply(&self.send(Errand::AddVoter(key)).await?)
    }

    /// The node goes on following the log.
    pub async fn remove_voter(&self, key: VoterKey) -> Result<Result<(), VoterRefusal>, Refusal> {
        read_reply(&self.send(Errand::RemoveVoter(key)).await?)
    }
}

impl Seat {
    pub(super) fn quorum_state(&self) -> QuorumState {
        let (member, now, wall_time) = (self.member.borrow(), self.host.now(), self.host.wall_time());
        let on_the_wall = |time: Instant| Timestamp(wall_time.0 - (now - time).as_millis() as i64);
        let state = |Progress { peer, matched, heard, caught_up }| MemberState {
            key: VoterKey::of(&peer),
            votes: peer.votes,
            address: peer.address,
            matched,
            heard: heard.map_or(Timestamp(-1), on_the_wall),
            caught_up: caught_up.map_or(Timestamp(-1), on_the_wall),
        };
        let (committed, progress) = member.progress(now);
        QuorumState {
            leader: self.me.node,
            term: member.term(),
            committed,
            members: progress.into_iter().map(state).collect(),
        }
    }
}
