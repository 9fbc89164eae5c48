//! The node's seat in the quorum, on shard 0. It keeps the node's copy of the metadata and publishes each new image,
//! talks to the other members, takes orders to the active controller, and is that controller while it leads.

mod calls;
mod client;
mod courier;
mod desk;
mod dial;
mod door;
mod joining;
mod link;
mod links;
mod probe;
pub mod protocol;
mod revocation;
mod seat;
#[cfg(test)]
mod tests;
mod tray;
mod upkeep;
mod voters;

pub use self::client::Client;
#[cfg(test)]
pub use self::protocol::Hello;
pub use self::seat::Seat;
pub use self::voters::{MemberState, QuorumState, VoterKey};
use crate::cluster::metadata::BadRecords;
use crate::cluster::raft;
use crate::model::NodeId;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Quorum(#[from] raft::OpenError),
    #[error(transparent)]
    Failure(#[from] Failure),
}

/// Why the node cannot stay in its cluster.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot replay the metadata log: {0}")]
    Records(String),
    #[error("{0}")]
    Refused(String),
    #[error(
        "node.id {0} is taken by a running node with other data folders; stop that node, or choose another node.id"
    )]
    Taken(NodeId),
    #[error("the cluster has as many nodes as it can take")]
    Full,
}

impl From<BadRecords> for Failure {
    fn from(cause: BadRecords) -> Self {
        Self::Records(cause.to_string())
    }
}
