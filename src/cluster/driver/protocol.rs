//! The protocol between nodes on the controller listener: Kafka's framing with private API keys.
//!
//! The handshake is a request with a response, always in version 0. After it, both ends send one-way requests in the
//! negotiated version, with no Kafka-style responses.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::voters::VoterKey;
use crate::cluster::controller::EncodedCommand;
use crate::cluster::metadata::{PEER_VERSIONS, QuorumId};
use crate::cluster::raft::{Address, JoinStatus, Membership, Message};
use crate::model::{NodeId, Uuid};
use crate::protocol::wire::{Request, choice, message};

impl Request for QuorumHandshake {
    const KEY: i16 = 10_000;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = NodeIdentity;
}

macro_rules! one_way {
    ($($key:literal $message:ty,)*) => {
        $(impl Request for $message {
            const KEY: i16 = $key;
            const VERSIONS: RangeInclusive<i16> = PEER_VERSIONS;
            const FIRST_FLEXIBLE: i16 = 0;
            type Response = ();
        })*

        pub const PRIVATE_APIS: &[(i16, RangeInclusive<i16>)] = &[(QuorumHandshake::KEY, QuorumHandshake::VERSIONS), $(($key, PEER_VERSIONS)),*];
    };
}

one_way! {
    10_001 RaftMessage,
    10_002 JoinRequest,
    10_003 JoinResponse,
    10_004 Forward,
    10_005 ForwardResponse,
}

message! {
    pub struct QuorumHandshake {
        identity: NodeIdentity,
        /// The sender's connection counter.
        serial: u64,
    }

    /// Each end checks the other's identity in the same way, so a rejection needs no message.
    #[derive(Copy)]
    pub struct NodeIdentity {
        /// Zero while the node belongs to no cluster. It may change after the handshake, so later messages repeat it.
        cluster: Uuid,
        node: NodeId,
        raft_id: u64,
        /// Random, and new at each startup.
        process: u64,
        version_min: i16,
        version_max: i16,
        /// Set in the response to a principal without ClusterAction. All other fields are then blank.
        is_forbidden: bool [..] tag 0,
        /// Blank unless the quorum has been recovered.
        recovered_quorum: QuorumId [..] tag 1,
    }

    pub struct RaftMessage {
        cluster: Uuid,
        message: Message,
    }

    /// Asks for the voter set, and to be added as a member. Sent on each new link, and repeatedly while no leader is
    /// known.
    pub struct JoinRequest {
        cluster: Uuid,
        address: Address,
        term: u64,
        leads: bool,
        /// Whether the sender has been told for some time that its id is taken.
        is_final_attempt: bool,
        /// The sender's controller listeners by name, if it has several.
        listeners: Vec<(String, Address)> [..] tag 0,
        /// Whether the sender is at a new address, and waits for a node that is not.
        has_moved: bool [..] tag 1,
    }

    pub struct JoinResponse {
        /// Zero if the sender's directories are empty.
        cluster: Uuid,
        /// The sender's `controller.quorum.voters`, in ascending order.
        configured_voters: Vec<NodeId>,
        /// Without the learners. Empty if the sender has moved, because its addresses may be another cluster's.
        membership: Membership,
        admission: JoinStatus,
        /// Copied from the [`JoinRequest`].
        is_final_attempt: bool,
    }

    pub struct Forward {
        id: u64,
        request: ControllerRequest,
    }

    pub struct ForwardResponse {
        id: u64,
        result: ForwardResult,
    }
}

choice! {
    /// A request that only the leader can serve. The reply is an encoded `Result` with a `ControllerError`.
    pub enum ControllerRequest {
        /// A no-op, whose reply brings the sender's image up to date.
        CatchUp = 0,
        Decide(EncodedCommand) = 1,
        DescribeQuorum = 2,
        AddVoter(VoterKey) = 3,
        RemoveVoter(VoterKey) = 4,
        UnregisterController(NodeId) = 5,
    }
}

choice! {
    pub enum ForwardResult {
        /// The node is not the leader, or is busy. The request may still have been executed.
        Retry = 0,
        /// The log index that the sender must apply to see the effect, and the reply.
        Done((u64, Bytes)) = 1,
    }
}

impl ControllerRequest {
    /// The peer version that the leader needs in order to read the request.
    pub fn peer_version(&self) -> i16 {
        match self {
            Self::Decide(command) => command.peer_version(),
            Self::UnregisterController(_) => 1,
            _ => 0,
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Decide(command) = self { command.body.len() } else { 0 }
    }
}

/// Why two nodes cannot communicate. The message describes the other node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PeerMismatch {
    #[error("it is this very node")]
    Myself,
    #[error("it runs on a copy of this node's data directories; empty one of the two, and give it another node.id")]
    Cloned,
    #[error(
        "it belongs to cluster {theirs}, and this node's data directories to cluster {ours}; correct \
         controller.quorum.voters or log.dirs, or empty the directories of the node that should join the other"
    )]
    Cluster { ours: Uuid, theirs: Uuid },
    #[error("it belongs to a new quorum, which `ringmill recover-quorum` has made")]
    NewerQuorum(QuorumId),
    #[error("it still belongs to the quorum from before `ringmill recover-quorum`")]
    OlderQuorum,
    #[error(
        "it speaks versions {} to {} of the peer protocol, and this node {} to {}; run releases that have one in \
         common",
        theirs.0, theirs.1, ours.0, ours.1
    )]
    Versions { ours: (i16, i16), theirs: (i16, i16) },
}

impl NodeIdentity {
    fn quorum_id(&self) -> QuorumId {
        Some(self.recovered_quorum).filter(|id| id.recoveries > 0).unwrap_or(QuorumId::first(self.cluster))
    }

    /// Returns the protocol version to use.
    pub fn negotiate(&self, other: &Self) -> Result<i16, PeerMismatch> {
        let version = self.version_max.min(other.version_max);
        if other.raft_id == self.raft_id {
            Err(if other.process == self.process { PeerMismatch::Myself } else { PeerMismatch::Cloned })
        } else if other.quorum_id().replaces(self.quorum_id()) {
            Err(PeerMismatch::NewerQuorum(other.quorum_id()))
        } else if self.quorum_id().replaces(other.quorum_id()) {
            Err(PeerMismatch::OlderQuorum)
        } else if are_different_clusters(self.cluster, other.cluster) {
            Err(PeerMismatch::Cluster { ours: self.cluster, theirs: other.cluster })
        } else if version < self.version_min.max(other.version_min) {
            let range = |it: &Self| (it.version_min, it.version_max);
            Err(PeerMismatch::Versions { ours: range(self), theirs: range(other) })
        } else {
            Ok(version)
        }
    }
}

pub fn are_different_clusters(cluster: Uuid, other: Uuid) -> bool {
    cluster != other && cluster != Uuid::ZERO && other != Uuid::ZERO
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_nodes_negotiate_their_highest_common_version() {
        let node =
            |raft_id, version_min, version_max| NodeIdentity { raft_id, version_min, version_max, ..<_>::default() };
        let (old, next, far) = (node(1, 0, 1), node(2, 1, 3), node(3, 2, 3));
        assert_eq!([old.negotiate(&next), next.negotiate(&old), next.negotiate(&far)], [Ok(1), Ok(1), Ok(3)]);
        assert!(old.negotiate(&far).unwrap_err().to_string().contains("versions 2 to 3 of the peer protocol"));
        assert_eq!(old.negotiate(&NodeIdentity { process: 1, ..old }), Err(PeerMismatch::Cloned));
    }
}
