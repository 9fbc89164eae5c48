//! The cluster's metadata: the records of the metadata log, and the image that replaying them builds.

mod deletions;
mod format;
mod history;
mod image;
mod internal_topics;
mod load;
mod node;
mod partition;
mod quorum_id;
mod record;

pub use self::format::{BadRecords, decode, encode};
pub use self::history::{Change, HistoryPosition};
pub use self::image::Image;
pub use self::internal_topics::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, is_internal};
pub use self::load::ReplicaLoad;
pub use self::node::{BrokerState, Endpoint, Node, PEER_VERSIONS, StaticConfig};
pub use self::partition::{BalancerMoves, BulkUpdateBuilder, PartitionState, Replicas};
pub use self::quorum_id::QuorumId;
pub use self::record::Record;
use crate::config::Overrides;
use crate::model::{TopicId, TopicName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub name: TopicName,
    /// The topic's own settings, without the defaults.
    pub configs: Overrides,
    pub partitions: Vec<PartitionState>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&PartitionState> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    /// The lowest replication factor of any partition.
    pub fn replication_factor(&self) -> usize {
        self.partitions.iter().map(PartitionState::replication_factor).min().unwrap_or(0)
    }

    pub fn is_internal(&self) -> bool {
        is_internal(self.name.as_str())
    }
}
