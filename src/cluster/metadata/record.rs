//! The records of the metadata log. `docs/internals/metadata.md` describes them.

use super::deletions::PastDeletions;
use super::partition::BulkUpdate;
use super::{BalancerMoves, BrokerState, Node, PartitionState, QuorumId, Topic};
use crate::config::Overrides;
use crate::model::{BrokerEpoch, NodeId, PartitionId, ProducerId, TopicId, Uuid};
use crate::security::acl::Acl;
use crate::security::quota::{Quota, QuotaEntity};
use crate::security::sasl::{ScramChange, TokenChange};

/// One change to the [`Image`](super::Image). What a record means never changes, because logs are kept forever.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Cluster(Uuid),
    /// The `cluster.id` that clients see instead of the generated id.
    ConfiguredClusterId(String),
    /// The quorum was recovered from one node. Only snapshots contain it, and it needs peer version 2.
    QuorumRecovered(QuorumId),
    /// Adds a node, or replaces its registration.
    Node(Node),
    /// Adds a topic.
    Topic(Topic),
    /// Replaces the state of a partition.
    Partition(PartitionId, PartitionState),
    /// Every producer id below this one has been handed out.
    NextProducerId(ProducerId),
    /// Removes a topic, and remembers that it was deleted.
    TopicDeleted(TopicId),
    /// Replaces the history of deleted topics. Only snapshots contain it.
    PastDeletions(PastDeletions),
    /// Appends partitions to a topic.
    PartitionsAdded(TopicId, Vec<PartitionState>),
    /// Replaces a topic's own settings.
    TopicSettings(TopicId, Overrides),
    /// Replaces the dynamic settings of a node or, with `None`, of the whole cluster.
    NodeSettings(Option<NodeId>, Overrides),
    Scram(ScramChange),
    /// Changes only a node's state.
    BrokerState(NodeId, BrokerState),
    NodeRemoved(NodeId),
    /// The highest broker epoch so far, which may belong to a removed node. Only snapshots contain it.
    LastBrokerEpoch(BrokerEpoch),
    /// Changes the leader, ISR and ELR of many partitions. It is small enough to let a node start on a full disk.
    BulkUpdate(BulkUpdate),
    AclAdded(Acl),
    AclRemoved(Acl),
    /// Replaces the quotas of an entity.
    Quota(QuotaEntity, Quota),
    /// Every node supports this peer version, so later records may need it.
    PeerVersion(i16),
    /// Replaces the settings of a group. It needs peer version 1.
    GroupSettings(String, Overrides),
    /// Replaces the list of the balancer's reassignments. It needs peer version 2.
    BalancerMoves(BalancerMoves),
    /// It needs peer version 2.
    DelegationToken(TokenChange),
}
