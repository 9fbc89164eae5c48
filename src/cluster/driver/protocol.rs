//! What nodes say to each other on the controller listener, in Kafka's framing under private API keys.
//!
//! The greeting is a request with a response, always in version 0. After it both ends send requests in the version that
//! they have agreed on, and none has a response of Kafka's kind.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::voters::VoterKey;
use crate::cluster::controller::Order;
use crate::cluster::metadata::PEER_VERSIONS;
use crate::cluster::raft::{Address, Admission, Message, Roster};
use crate::model::{NodeId, Uuid};
use crate::protocol::wire::{Request, choice, message};

impl Request for Hello {
    const KEY: i16 = 10_000;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = Identity;
}

macro_rules! one_way {
    ($($key:literal $message:ty,)*) => {
        $(impl Request for $message {
            const KEY: i16 = $key;
            const VERSIONS: RangeInclusive<i16> = PEER_VERSIONS;
            const FIRST_FLEXIBLE: i16 = 0;
            type Response = ();
        })*

        pub const PRIVATE_APIS: &[(i16, RangeInclusive<i16>)] = &[(Hello::KEY, Hello::VERSIONS), $(($key, PEER_VERSIONS)),*];
    };
}

one_way! {
    10_001 RaftMessage,
    10_002 Seek,
    10_003 Directions,
    10_004 Ask,
    10_005 Answer,
}

message! {
    pub struct Hello {
        identity: Identity,
        /// Counts the sender's dials.
        serial: u64,
    }

    /// Each end judges the other's in the same way, so that a refusal needs no message.
    #[derive(Copy)]
    pub struct Identity {
        /// Zero while the node belongs to none. It may change after the greeting, so later messages repeat it.
        cluster: Uuid,
        node: NodeId,
        raft_id: u64,
        /// Drawn at each start.
        process: u64,
        version_min: i16,
        version_max: i16,
        /// The answer to a principal without ClusterAction, in which all else is blank.
        is_forbidden: bool [..] tag 0,
    }

    pub struct RaftMessage {
        cluster: Uuid,
        message: Message,
    }

    /// Asks where the quorum is, and to be taken in. It is sent on each new link, and again while no leader is known.
    pub struct Seek {
        cluster: Uuid,
        address: Address,
        term: u64,
        leads: bool,
        /// Whether the sender has been told for some time that its id is taken.
        is_last_try: bool,
    }

    pub struct Directions {
        /// Zero if the sender's folders are empty.
        cluster: Uuid,
        /// The sender's `controller.quorum.voters`, in ascending order.
        configured: Vec<NodeId>,
        /// Without the learners.
        roster: Roster,
        admission: Admission,
        /// That of the [`Seek`] which it answers.
        is_last_try: bool,
    }

    pub struct Ask {
        id: u64,
        errand: Errand,
    }

    pub struct Answer {
        id: u64,
        outcome: Outcome,
    }
}

choice! {
    /// What only the leader can do. Each is answered with an encoded `Result`, whose error is a `Refusal`.
    pub enum Errand {
        /// It does nothing, and so brings the asker's image up to date.
        CatchUp = 0,
        Decide(Order) = 1,
        DescribeQuorum = 2,
        AddVoter(VoterKey) = 3,
        RemoveVoter(VoterKey) = 4,
    }
}

choice! {
    pub enum Outcome {
        /// The node does not lead, or is busy. The errand may have been done all the same.
        AskAgain = 0,
        /// The reply, and the index up to which the asker must apply the log to see its effect.
        Done((u64, Bytes)) = 1,
    }
}

impl Errand {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Decide(order) = self { order.body.len() } else { 0 }
    }
}

/// Why two nodes cannot talk. Its text is about the other one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("it is this very node")]
    Myself,
    #[error("it runs on a copy of this node's data folders; empty one of the two, and give it another node.id")]
    Twin,
    #[error(
        "it belongs to cluster {theirs}, and this node's data folders to cluster {ours}; correct \
         controller.quorum.voters or log.dirs, or empty the folders of the node that should join the other"
    )]
    Cluster { ours: Uuid, theirs: Uuid },
    #[error(
        "it speaks versions {} to {} of the peer protocol, and this node {} to {}; run releases that have one in common",
        theirs.0, theirs.1, ours.0, ours.1
    )]
    Versions { ours: (i16, i16), theirs: (i16, i16) },
}

impl Identity {
    /// The version in which to talk.
    pub fn agree_with(&self, other: &Self) -> Result<i16, Mismatch> {
        let version = self.version_max.min(other.version_max);
        if other.raft_id == self.raft_id {
            Err(if other.process == self.process { Mismatch::Myself } else { Mismatch::Twin })
        } else if are_at_odds(self.cluster, other.cluster) {
            Err(Mismatch::Cluster { ours: self.cluster, theirs: other.cluster })
        } else if version < self.version_min.max(other.version_min) {
            let range = |it: &Self| (it.version_min, it.version_max);
            Err(Mismatch::Versions { ours: range(self), theirs: range(other) })
        } else {
            Ok(version)
        }
    }
}

pub fn are_at_odds(cluster: Uuid, other: Uuid) -> bool {
    cluster != other && cluster != Uuid::ZERO && other != Uuid::ZERO
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_nodes_speak_the_highest_version_that_they_share() {
        let node = |raft_id, version_min, version_max| Identity { raft_id, version_min, version_max, ..<_>::default() };
        let (old, next, far) = (node(1, 0, 1), node(2, 1, 3), node(3, 2, 3));
        assert_eq!([old.agree_with(&next), next.agree_with(&old), next.agree_with(&far)], [Ok(1), Ok(1), Ok(3)]);
        assert!(old.agree_with(&far).unwrap_err().to_string().contains("versions 2 to 3 of the peer protocol"));
        assert_eq!(old.agree_with(&Identity { process: 1, ..old }), Err(Mismatch::Twin));
    }
}
