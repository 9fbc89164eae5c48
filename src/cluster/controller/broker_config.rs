//! Settings that the controller needs but that may be set only in the brokers' config files, as is usual with dedicated
//! controllers. A broker's explicit value overrides the controller's own. If brokers disagree, the safer value wins.

use std::time::Duration;

use crate::cluster::metadata::{Image, Node, PartitionState, Topic};
use crate::config::{Config, ConfigLayers, Overrides, default_min_insync_replicas, is_cordoned_by};
use crate::model::{BrokerId, NodeId};

const MIN_INSYNC: &str = "min.insync.replicas";
const UNCLEAN: &str = "unclean.leader.election.enable";

/// The topic settings that govern leader elections.
#[derive(Clone, Copy)]
pub struct ElectionPolicy {
    /// The highest `min.insync.replicas` that any node sets explicitly, or 0.
    explicit_min_insync: i32,
    /// Whether some broker sets no explicit value.
    has_default_min_insync: bool,
    pub allows_unclean: bool,
}

impl ElectionPolicy {
    pub fn of(config: &Config, image: &Image, topic: &Topic) -> Self {
        let own = ConfigLayers { node: &Overrides::new(), ..image.layers(config) }.topic_config(&topic.configs);
        let dynamic_value = |node: &Node, key| {
            let layers = [&topic.configs, image.dynamic_settings(Some(node.id)), image.dynamic_settings(None)];
            layers.into_iter().find_map(|layer| layer.get(key))
        };
        let min_insync = |node: &Node| {
            dynamic_value(node, MIN_INSYNC).and_then(|value| value.parse().ok()).unwrap_or(node.min_insync_replicas)
        };
        let is_forbidden_here = config.is_explicit(UNCLEAN) && !config.topic_defaults.unclean_leader_election;
        let allows_unclean = |node: &Node| {
            let live = dynamic_value(node, UNCLEAN).map(|value| value.eq_ignore_ascii_case("true"));
            let in_file = node.static_config.unclean_leader_election.filter(|&allows| !allows || !is_forbidden_here);
            live.or(in_file).unwrap_or(own.unclean_leader_election)
        };
        Self {
            explicit_min_insync: image.nodes().map(min_insync).fold(own.explicit_min_isr().unwrap_or(0), i32::max),
            has_default_min_insync: image.nodes().any(|node| min_insync(node) == 0),
            allows_unclean: image.nodes().all(allows_unclean),
        }
    }

    /// A leader uses its own node's value. With a lower value the controller would clear the ELR while the leader still
    /// relies on it, so this is the highest value of any node.
    pub fn min_insync(&self, state: &PartitionState) -> usize {
        let default = self.has_default_min_insync.then(|| default_min_insync_replicas(state.replication_factor()));
        self.explicit_min_insync.max(default.unwrap_or(1)) as usize
    }
}

pub fn session_timeout(config: &Config, image: &Image, node: NodeId) -> Duration {
    let explicit = image.node(node).and_then(|node| positive(node.static_config.session_timeout_ms?));
    explicit.map_or(config.cluster.session_timeout, Duration::from_millis)
}

/// If so, a silent node keeps its whole session.
pub fn has_explicit_session_timeout(config: &Config, node: &Node) -> bool {
    node.static_config.session_timeout_ms.is_some() || config.is_explicit("broker.session.timeout.ms")
}

/// `None` if the controller or any broker has switched `auto.leader.rebalance.enable` off.
pub fn leader_rebalance_interval(config: &Config, image: &Image) -> Option<Duration> {
    let brokers = || image.nodes().map(|node| &node.static_config);
    let is_enabled = brokers().all(|broker| broker.auto_leader_rebalance != Some(false));
    let own = config.cluster.leader_rebalance_interval.filter(|_| is_enabled)?;
    let explicit = brokers().filter_map(|broker| positive(broker.leader_rebalance_seconds?)).min();
    Some(explicit.map_or(own, Duration::from_secs))
}

pub fn core_memory_bytes(config: &Config, image: &Image, broker: BrokerId) -> usize {
    let registered = image.node(broker.node).and_then(|node| node.static_config.core_memory_bytes);
    registered.and_then(|bytes| bytes.try_into().ok()).unwrap_or(config.core_memory_bytes)
}

/// The `log.cleanup.policy` in the brokers' config files. The controller's own node wins if it is a broker.
pub fn cleanup_policy<'a>(config: &Config, image: &'a Image) -> Option<&'a String> {
    image
        .node(config.node_id)
        .into_iter()
        .chain(image.nodes())
        .find_map(|node| node.static_config.cleanup_policy.as_ref())
}

/// The nodes that have a log directory which is not cordoned (KIP-1066). An older release reports no directories.
pub fn uncordoned_nodes(image: &Image) -> impl Iterator<Item = &Node> {
    image.nodes().filter(|node| !is_cordoned(image, node))
}

pub fn is_cordoned(image: &Image, node: &Node) -> bool {
    let (dirs, dynamic) = (&node.static_config.log_dirs, image.dynamic_settings(Some(node.id)));
    !dirs.is_empty() && dirs.iter().all(|(dir, in_file)| is_cordoned_by(dynamic, dir.as_ref()).unwrap_or(*in_file))
}

/// Rejects an assignment that adds a replica to a cordoned node. It may keep one of the `current` replicas there.
pub fn check_uncordoned(image: &Image, assigned: &[BrokerId], current: &[BrokerId]) -> Result<(), String> {
    let added = assigned.iter().filter(|broker| current.iter().all(|replica| replica.node != broker.node));
    match added.filter_map(|broker| image.node(broker.node)).find(|node| is_cordoned(image, node)) {
        Some(node) => Err(format!("every log directory of node {} is in cordoned.log.dirs", node.id)),
        None => Ok(()),
    }
}

fn positive(number: i32) -> Option<u64> {
    u64::try_from(number).ok().filter(|&number| number > 0)
}
