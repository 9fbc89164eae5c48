//! The settings that the controller acts on although they may stand only in the brokers' files, as they do beside
//! dedicated controllers. A broker's explicit value counts before the controller's own. Where brokers differ, the safer
//! value does.

use std::time::Duration;

use crate::cluster::metadata::{Image, Node, PartitionState, Topic, node_of};
use crate::config::{Config, Layers, Overrides, default_min_insync_replicas};
use crate::model::{BrokerId, NodeId};

const MIN_INSYNC: &str = "min.insync.replicas";
const UNCLEAN: &str = "unclean.leader.election.enable";

/// The settings of a topic that elections go by.
#[derive(Clone, Copy)]
pub struct Policy {
    /// The greatest `min.insync.replicas` that is explicit for any node, or 0.
    explicit_min_insync: i32,
    /// Whether some broker has none.
    has_default_min_insync: bool,
    pub allows_unclean: bool,
}

impl Policy {
    pub fn of(config: &Config, image: &Image, topic: &Topic) -> Self {
        let own = Layers { node: &Overrides::new(), ..image.layers(config) }.topic_config(&topic.configs);
        let set_live = |node: &Node, key| {
            let layers = [&topic.configs, image.live_settings(Some(node.id)), image.live_settings(None)];
            layers.into_iter().find_map(|layer| layer.get(key))
        };
        let min_insync = |node: &Node| {
            set_live(node, MIN_INSYNC).and_then(|value| value.parse().ok()).unwrap_or(node.min_insync_replicas)
        };
        let is_forbidden_here = config.is_explicit(UNCLEAN) && !config.topic_defaults.unclean_leader_election;
        let allows_unclean = |node: &Node| {
            let live = set_live(node, UNCLEAN).map(|value| value.eq_ignore_ascii_case("true"));
            let in_file = node.static_config.unclean_leader_election.filter(|&allows| !allows || !is_forbidden_here);
            live.or(in_file).unwrap_or(own.unclean_leader_election)
        };
        Self {
            explicit_min_insync: image.nodes().map(min_insync).fold(own.explicit_min_in_sync().unwrap_or(0), i32::max),
            has_default_min_insync: image.nodes().any(|node| min_insync(node) == 0),
            allows_unclean: image.nodes().all(allows_unclean),
        }
    }

    /// A leader goes by its own node's value. With a lower one the controller would forget eligible replicas while the
    /// leader still counts on them, so the greatest of any node counts here.
    pub fn min_insync(&self, state: &PartitionState) -> usize {
        let default = self.has_default_min_insync.then(|| default_min_insync_replicas(state.replication_factor()));
        self.explicit_min_insync.max(default.unwrap_or(1)) as usize
    }
}

pub fn session_timeout(config: &Config, image: &Image, node: NodeId) -> Duration {
    let explicit = image.node(node).and_then(|node| positive(node.static_config.session_timeout_ms?));
    explicit.map_or(config.cluster.session_timeout, Duration::from_millis)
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
    let registered = image.node(node_of(broker)).and_then(|node| node.static_config.core_memory_bytes);
    registered.and_then(|bytes| bytes.try_into().ok()).unwrap_or(config.core_memory_bytes)
}

/// The `log.cleanup.policy` of the brokers' files: that of the controller's own node if it is one of them.
pub fn cleanup_policy<'a>(config: &Config, image: &'a Image) -> Option<&'a String> {
    image
        .node(config.node_id)
        .into_iter()
        .chain(image.nodes())
        .find_map(|node| node.static_config.cleanup_policy.as_ref())
}

fn positive(number: i32) -> Option<u64> {
    u64::try_from(number).ok().filter(|&number| number > 0)
}
