//! Giving the coordinators' topics more replicas as a cluster grows.
//!
//! The first client has them created, often while only one node has registered. Nobody chose that number of replicas,
//! and few operators know that the topics exist.

use super::{Controller, Draft, reassignment};
use crate::cluster::metadata::{Image, StaticConfig, node_of};
use crate::config::default_replication_factor;
use crate::host::Instant;
use crate::model::{BrokerId, PartitionId};

const OFFSETS: &str = "__consumer_offsets";
const TRANSACTIONS: &str = "__transaction_state";

impl Controller {
    /// For when a node first registers or such a topic is created, and at no other time: an operator who takes replicas
    /// away in order to remove a node must not get them back.
    pub(super) fn grow_coordinator_topics(&self, now: Instant, draft: &mut Draft) {
        let (image, own) = (draft.image(), StaticConfig::of(&self.config));
        let is_automatic = |in_file: fn(&StaticConfig) -> bool| {
            image.nodes().map(|node| &node.static_config).chain([&own]).all(in_file)
        };
        let topics = [
            (OFFSETS, is_automatic(|file| file.has_automatic_offsets_replicas)),
            (TRANSACTIONS, is_automatic(|file| file.has_automatic_transaction_replicas)),
        ];
        let automatic = topics.into_iter().filter(|&(_, is_automatic)| is_automatic);
        let targets = Vec::from_iter(automatic.flat_map(|(name, _)| targets(image, name)));
        self.revise(now, draft, targets, |revision, target| _ = reassignment::begin(revision, &target, true));
    }
}

pub(super) fn is_coordinator_topic(name: &str) -> bool {
    [OFFSETS, TRANSACTIONS].contains(&name)
}

/// The partitions that have too few replicas, each with those that it should have. Nodes and cores take turns.
fn targets(image: &Image, name: &str) -> Vec<(PartitionId, Vec<BrokerId>)> {
    let Some(topic) = image.topic(name) else { return Vec::new() };
    let (nodes, mut targets) = (Vec::from_iter(image.nodes()), Vec::new());
    let factor = default_replication_factor(nodes.len()) as usize;
    for (index, state) in topic.partitions.iter().enumerate() {
        let mut target = Vec::from_iter(state.replicas.iter().copied().filter(|it| !state.removing.contains(it)));
        let present = target.len();
        for node in nodes.iter().cycle().skip(index % nodes.len().max(1)).take(nodes.len()) {
            if target.len() < factor && state.replicas.iter().all(|&replica| node_of(replica) != node.id) {
                target.extend(node.brokers().nth(index % usize::from(node.cores)));
            }
        }
        if target.len() > present {
            targets.push((PartitionId { topic: topic.id, index: index as i32 }, target));
        }
    }
    targets
}
