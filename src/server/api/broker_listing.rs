//! The brokers and partition locations that are reported to the clients of one listener.

use std::collections::BTreeMap;

use super::routing;
use crate::cluster::metadata::{Image, PartitionState};
use crate::model::BrokerId;
use crate::protocol::wire::describe_topic_partitions::DescribeTopicPartitionsResponsePartition as DescribedPartition;
use crate::protocol::wire::leader::NodeEndpoint;

/// The brokers that are not fenced and have the listener. All others are offline.
pub struct OnlineBrokers(BTreeMap<BrokerId, NodeEndpoint>);

impl OnlineBrokers {
    pub fn new(image: &Image, listener: &str) -> Self {
        let brokers = image.nodes().flat_map(|node| node.brokers());
        Self(brokers.filter_map(|id| Some((id, routing::address(image, listener, id)?))).collect())
    }

    /// The fullest description that any response needs.
    pub fn partition(&self, partition_index: i32, state: &PartitionState) -> DescribedPartition {
        let offline = state.replicas.iter().filter(|broker| !self.0.contains_key(broker));
        DescribedPartition {
            partition_index,
            leader_id: state.leader.filter(|leader| self.0.contains_key(leader)).map_or(-1, |leader| leader.0),
            leader_epoch: state.leader_epoch.0,
            replica_nodes: ids(&state.replicas),
            isr_nodes: ids(&state.isr),
            eligible_leader_replicas: Some(ids(&state.elr)),
            last_known_elr: Some(ids(&state.last_known_elr)),
            offline_replicas: offline.map(|broker| broker.0).collect(),
            ..Default::default()
        }
    }

    /// Every broker accepts admin requests, so this is the broker that received the request, unless it is shutting
    /// down.
    pub fn controller_id(&self, image: &Image, this_broker: BrokerId) -> i32 {
        let mut live = [this_broker].into_iter().chain(self.0.keys().copied()).filter(|&broker| image.is_live(broker));
        live.next().or_else(|| self.0.keys().next().copied()).map_or(-1, |broker| broker.0)
    }

    pub fn into_endpoints(self) -> impl Iterator<Item = NodeEndpoint> {
        self.0.into_values()
    }
}

pub fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}
