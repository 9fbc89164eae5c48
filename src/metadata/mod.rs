//! What the cluster knows about itself: the records of the metadata log, and the image that replaying them builds.

mod deletions;
mod image;
mod record;

use smallvec::SmallVec;

pub use self::image::Image;
pub use self::record::{BadRecords, Record, decode, encode};
use crate::config::Overrides;
use crate::model::{BrokerId, LeaderEpoch, NodeId, ShardId, TopicId, TopicName};
use crate::wire::message;

message! {
    /// A node as it last registered.
    pub struct Node {
        id: NodeId,
        rack: Option<String>,
        cores: u16,
        port_step: u16,
        endpoints: Vec<Endpoint>,
    }

    /// The advertised address of one listener on shard 0.
    pub struct Endpoint {
        listener: String,
        host: String,
        port: u16,
    }
}

impl Node {
    pub fn brokers(&self) -> impl Iterator<Item = BrokerId> {
        (0..self.cores).map(|shard| self.id.broker(ShardId(shard)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub name: TopicName,
    /// The topic's own settings, without the defaults.
    pub configs: Overrides,
    pub partitions: Vec<PartitionState>,
}

impl Topic {
    pub fn is_internal(&self) -> bool {
        is_internal(&self.name)
    }
}

/// Whether a coordinator keeps its state in the topic.
pub fn is_internal(name: &TopicName) -> bool {
    matches!(name.as_str(), "__consumer_offsets" | "__transaction_state" | "__share_group_state")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionState {
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    pub replicas: SmallVec<[BrokerId; 3]>,
    pub isr: SmallVec<[BrokerId; 3]>,
}

/// The shard that `broker` is, if it belongs to `node`.
pub fn shard_on(node: NodeId, broker: BrokerId) -> Option<ShardId> {
    broker.split().filter(|&(its_node, _)| its_node == node).map(|(_, shard)| shard)
}
