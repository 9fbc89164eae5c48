//! Raises the replication factor of the coordinator topics as a cluster grows.
//!
//! The first client triggers their creation, often while only one node has registered. Nobody chose that replication
//! factor, and few operators know that the topics exist.

use super::{Controller, MetadataDelta, reassignment};
use crate::cluster::metadata::{Image, OFFSETS_TOPIC, StaticConfig, TRANSACTIONS_TOPIC};
use crate::config::default_replication_factor;
use crate::host::Instant;
use crate::model::{BrokerId, PartitionId};

impl Controller {
    /// Call only when a node first registers or a coordinator topic is created. An operator who removes replicas to
    /// decommission a node must not get them back.
    pub(super) fn grow_coordinator_topics(&self, now: Instant, delta: &mut MetadataDelta) {
        let (image, own) = (delta.image(), StaticConfig::of(&self.config));
        let is_automatic = |in_file: fn(&StaticConfig) -> bool| {
            image.nodes().map(|node| &node.static_config).chain([&own]).all(in_file)
        };
        let topics = [
            (OFFSETS_TOPIC, is_automatic(|file| file.has_automatic_offsets_replicas)),
            (TRANSACTIONS_TOPIC, is_automatic(|file| file.has_automatic_transaction_replicas)),
        ];
        let automatic = topics.into_iter().filter(|&(_, is_automatic)| is_automatic);
        let targets = Vec::from_iter(automatic.flat_map(|(name, _)| targets(image, name)));
        self.change_partitions(now, delta, targets, |builder, target| _ = reassignment::begin(builder, &target, true));
    }
}

pub(super) fn is_coordinator_topic(name: &str) -> bool {
    [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&name)
}

/// The partitions that have too few replicas, each with its target replicas. Nodes and cores are picked round-robin.
fn targets(image: &Image, name: &str) -> Vec<(PartitionId, Vec<BrokerId>)> {
    let Some(topic) = image.topic(name) else { return Vec::new() };
    let (nodes, mut targets) = (Vec::from_iter(image.nodes()), Vec::new());
    let factor = default_replication_factor(nodes.len()) as usize;
    for (index, state) in topic.partitions.iter().enumerate() {
        let mut target = Vec::from_iter(state.replicas.iter().copied().filter(|it| !state.removing.contains(it)));
        let present = target.len();
        for node in nodes.iter().cycle().skip(index % nodes.len().max(1)).take(nodes.len()) {
            if target.len() < factor && state.replicas.iter().all(|&replica| replica.node != node.id) {
                target.extend(node.brokers().nth(index % usize::from(node.cores)));
            }
        }
        if target.len() > present {
            targets.push((PartitionId { topic: topic.id, index: index as i32 }, target));
        }
    }
    targets
}
