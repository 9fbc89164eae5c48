//! The Raft driver, which runs on shard 0. It keeps the node's copy of the metadata and publishes each new image,
//! exchanges messages with the other quorum members, and forwards commands to the active controller. While this node is
//! the Raft leader, it also runs that controller.
//!
//! [`RaftDriver`] assembles the parts. Each owns its state, and no two depend on each other.
//! `docs/internals/raft.md` lists them in dependency order.

mod active_controller;
mod address_change;
mod admin;
mod authorizer;
mod calls;
mod client;
mod connector;
mod context;
mod dispatcher;
mod failure_detector;
mod forwarder;
mod joiner;
mod link;
mod links;
mod listener;
mod loader;
mod metadata_log;
mod prober;
pub mod protocol;
mod raft_client;
mod raft_driver;
mod recovery;
mod request_queue;
mod startup;
mod targets;
#[cfg(test)]
mod tests;
mod voters;
mod writer;

pub use self::admin::{AdminService, QuorumView};
pub use self::client::ControllerClient;
#[cfg(test)]
pub use self::protocol::QuorumHandshake;
pub use self::raft_driver::RaftDriver;
pub use self::recovery::{QuorumRecovery, SurvivorSummary};
pub use self::voters::{QuorumMemberState, QuorumState, VoterKey};
use crate::cluster::metadata::BadRecords;
use crate::cluster::raft;
use crate::model::NodeId;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Quorum(#[from] raft::RaftOpenError),
    #[error(transparent)]
    QuorumFailure(#[from] QuorumFailure),
}

/// A fatal error that stops the node from being part of its cluster.
#[derive(Clone, Debug, thiserror::Error)]
pub enum QuorumFailure {
    #[error("cannot replay the metadata log: {0}")]
    Records(String),
    #[error("{0}")]
    Refused(String),
    #[error(
        "node.id {0} is taken by a running node with other data directories; stop that node, or choose another node.id"
    )]
    NodeIdTaken(NodeId),
    #[error("the cluster has as many nodes as it can take")]
    ClusterFull,
}

impl From<BadRecords> for QuorumFailure {
    fn from(cause: BadRecords) -> Self {
        Self::Records(cause.to_string())
    }
}
