//! The brokers as the clients of one listener see them. Broker ids are translated here and nowhere else.
//!
//! Each node's own registration says whether it is one broker on the listener, or one for each core. So a cluster can
//! change `advertised.brokers` one node at a time.

use std::collections::BTreeMap;

use super::{Call, Caller};
use crate::cluster::metadata::{Image, Node, PartitionState};
use crate::config::AdvertisedBrokers;
use crate::model::{BrokerId, NodeId, PartitionId, Set, ShardId};
use crate::protocol::wire::describe_topic_partitions::DescribeTopicPartitionsResponsePartition as DescribedPartition;
use crate::protocol::wire::leader::NodeEndpoint;

#[derive(Clone, Copy)]
pub struct BrokerView<'a> {
    image: &'a Image,
    listener: &'a str,
    /// Applies to the nodes that are not registered, or lack the listener.
    is_one_broker_by_default: bool,
}

impl Call {
    pub(super) fn brokers<'a>(&'a self, image: &'a Image) -> BrokerView<'a> {
        BrokerView::new(image, &self.caller)
    }
}

impl<'a> BrokerView<'a> {
    pub fn new(image: &'a Image, caller: &'a Caller) -> Self {
        Self { image, listener: &caller.listener, is_one_broker_by_default: caller.brokers == AdvertisedBrokers::Nodes }
    }

    fn is_one_broker(self, node: Option<&Node>) -> bool {
        node.and_then(|node| node.endpoint(self.listener)).map_or(self.is_one_broker_by_default, |it| it.is_one_broker)
    }

    /// The id by which clients know the shard.
    pub fn id(self, broker: BrokerId) -> i32 {
        match self.image.node(broker.node) {
            node if self.is_one_broker(node) => broker.node.0,
            Some(node) => node.broker_number(broker.shard),
            None => broker.default_number().unwrap_or(broker.node.0),
        }
    }

    pub fn ids(self, brokers: &[BrokerId]) -> Vec<i32> {
        brokers.iter().map(|&broker| self.id(broker)).collect()
    }

    /// The first shard of each of the node's brokers.
    pub fn brokers_of(self, node: &Node) -> impl Iterator<Item = BrokerId> {
        node.brokers().take(if self.is_one_broker(Some(node)) { 1 } else { usize::MAX })
    }

    /// Resolves the ids that a client sends.
    pub fn resolver(self) -> BrokerResolver {
        let of_node = |node: &'a Node| {
            let is_whole_node = self.is_one_broker(Some(node)) && node.cores > 1;
            let resolved = move |broker| if is_whole_node { node.id.broker(ShardId::ANY) } else { broker };
            self.brokers_of(node).map(move |broker| (self.id(broker), resolved(broker)))
        };
        BrokerResolver(self.image.nodes().flat_map(of_node).collect())
    }

    /// Where clients reach a shard, whether it is fenced or not.
    pub fn endpoint(self, broker: BrokerId) -> Option<NodeEndpoint> {
        let (node, (host, port)) = (self.image.node_with(broker)?, self.image.address(broker, self.listener)?);
        Some(NodeEndpoint { node_id: self.id(broker), host: host.into(), port: port.into(), rack: node.rack.clone() })
    }

    /// A broker is online if it is not fenced, and has the listener.
    fn is_online(self, broker: BrokerId) -> bool {
        self.image.node_with(broker).is_some_and(|node| !node.is_fenced() && node.endpoint(self.listener).is_some())
    }

    pub fn online_endpoint(self, broker: BrokerId) -> Option<NodeEndpoint> {
        self.endpoint(broker).filter(|_| self.is_online(broker))
    }

    fn online(self) -> impl Iterator<Item = BrokerId> {
        self.image.nodes().flat_map(move |node| self.brokers_of(node)).filter(move |&broker| self.is_online(broker))
    }

    /// Ordered by id.
    pub fn online_endpoints(self) -> Vec<NodeEndpoint> {
        let mut endpoints: Vec<_> = self.online().filter_map(|broker| self.endpoint(broker)).collect();
        endpoints.sort_by_key(|endpoint| endpoint.node_id);
        endpoints
    }

    /// The addresses of the leaders that a response hints at. -1 means no hint.
    pub fn hinted_endpoints(self, leaders: impl Iterator<Item = i32>) -> Vec<NodeEndpoint> {
        let leaders: Set<_> = leaders.filter(|&id| id >= 0).collect();
        if leaders.is_empty() {
            return Vec::new();
        }
        self.online().filter(|&broker| leaders.contains(&self.id(broker))).filter_map(|it| self.endpoint(it)).collect()
    }

    /// The fullest description that any response needs.
    pub fn partition(self, id: PartitionId, state: &PartitionState) -> DescribedPartition {
        let offline = state.replicas.iter().filter(|&&it| !self.is_online(it) || self.image.is_in_offline_dir(it, id));
        DescribedPartition {
            partition_index: id.index,
            leader_id: state.leader.filter(|&leader| self.is_online(leader)).map_or(-1, |leader| self.id(leader)),
            leader_epoch: state.leader_epoch.0,
            replica_nodes: self.ids(&state.replicas),
            isr_nodes: self.ids(&state.isr),
            eligible_leader_replicas: Some(self.ids(&state.elr)),
            last_known_elr: Some(self.ids(&state.last_known_elr)),
            offline_replicas: offline.map(|&broker| self.id(broker)).collect(),
            ..Default::default()
        }
    }

    /// Every broker accepts admin requests, so this is the broker that received the request, unless it is shutting
    /// down.
    pub fn controller_id(self, this_broker: BrokerId) -> i32 {
        let mut live = [this_broker].into_iter().chain(self.online()).filter(|&broker| self.image.is_live(broker));
        live.next().or_else(|| self.online().next()).map_or(-1, |broker| self.id(broker))
    }
}

/// The registered brokers, by the ids that the clients of one listener use.
pub struct BrokerResolver(BTreeMap<i32, BrokerId>);

impl BrokerResolver {
    pub fn node(&self, id: i32) -> Option<NodeId> {
        self.0.get(&id).map(|broker| broker.node)
    }

    /// An assignment of replicas. An unknown id becomes a broker that the controller reports by that id.
    pub fn replicas(&self, ids: &[i32]) -> Vec<BrokerId> {
        ids.iter().map(|id| self.0.get(id).copied().unwrap_or(NodeId(*id).broker(ShardId::ANY))).collect()
    }
}
