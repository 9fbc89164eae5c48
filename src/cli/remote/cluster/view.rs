//! The cluster's brokers grouped into nodes, since clients may see a broker for each core.

use std::collections::BTreeMap;

use super::plan::{Assignment, NodeInfo};
use crate::cli::client::{self, Client, address, check, check_with};
use crate::cli::exit::{Failure, Status};
use crate::model::BrokerId;
use crate::protocol::wire::describe_cluster::{DescribeClusterBroker, DescribeClusterRequest};
use crate::protocol::wire::describe_log_dirs::{DescribeLogDirsRequest, DescribeLogDirsResult};
use crate::protocol::wire::metadata::{MetadataResponsePartition, MetadataResponseTopic};

pub struct Node {
    /// One for each of `brokers`.
    pub addresses: Vec<String>,
    pub cores: u16,
    pub rack: Option<String>,
    pub is_live: bool,
    pub brokers: Vec<i32>,
}

impl Node {
    /// The log directories, as each of its brokers reports them.
    pub fn log_dirs(&self, client: &mut Client) -> client::Result<Vec<Vec<DescribeLogDirsResult>>> {
        let of_core = |&broker: &i32| {
            let response = client.call(broker, &DescribeLogDirsRequest::default())?;
            check(response.error_code).map(|()| response.results)
        };
        self.brokers.iter().map(of_core).collect()
    }
}

pub struct ClusterView {
    pub cluster_id: String,
    pub nodes: BTreeMap<i32, Node>,
    pub topics: Vec<MetadataResponseTopic>,
    /// The brokers whose ids do not tell their nodes.
    nodes_by_broker: BTreeMap<i32, i32>,
}

impl ClusterView {
    pub fn of(client: &mut Client) -> client::Result<Self> {
        let topics = client.metadata(None)?.topics;
        let request = DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() };
        let mut cluster = client.retry(|client| client.call_any(&request))?;
        check_with(cluster.error_code, cluster.error_message)?;
        cluster.brokers.sort_by_key(|broker| broker.broker_id);
        let named = cluster.brokers.iter().filter(|broker| broker.node_id >= 0);
        let nodes_by_broker = named.map(|broker| (broker.broker_id, broker.node_id)).collect();
        let mut view = Self { cluster_id: cluster.cluster_id, nodes: BTreeMap::new(), topics, nodes_by_broker };
        for DescribeClusterBroker { broker_id, host, port, rack, is_fenced, cores, .. } in cluster.brokers {
            let new = || Node { addresses: Vec::new(), cores: 0, rack, is_live: !is_fenced, brokers: Vec::new() };
            let node = view.nodes.entry(view.node_of(broker_id)).or_insert_with(new);
            node.brokers.push(broker_id);
            node.addresses.push(address(&host, port));
            node.cores = node.cores.saturating_add(cores);
        }
        Ok(view)
    }

    pub fn node_of(&self, broker: i32) -> i32 {
        self.nodes_by_broker.get(&broker).copied().unwrap_or(broker % BrokerId::STEP)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&str, &MetadataResponsePartition)> {
        self.topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|it| (topic.name.as_deref().unwrap_or_default(), it)))
    }

    pub fn placement(&self) -> Vec<Assignment> {
        let placed = |(topic, it): (&str, &MetadataResponsePartition)| Assignment {
            topic: topic.into(),
            index: it.partition_index,
            replicas: it.replica_nodes.iter().map(|&broker| (self.node_of(broker), broker)).collect(),
        };
        self.partitions().filter(|(_, it)| !it.replica_nodes.is_empty()).map(placed).collect()
    }

    pub fn replicas_on(&self, node: i32) -> usize {
        self.partitions().flat_map(|(_, it)| &it.replica_nodes).filter(|&&broker| self.node_of(broker) == node).count()
    }

    /// How many partitions have another leader than in `earlier`.
    pub fn leaders_moved_since(&self, earlier: &Self) -> usize {
        let leaders =
            BTreeMap::from_iter(earlier.partitions().map(|(topic, it)| ((topic, it.partition_index), it.leader_id)));
        let has_moved = |(topic, it): &(&str, &MetadataResponsePartition)| {
            leaders.get(&(*topic, it.partition_index)).is_some_and(|&leader| leader != it.leader_id)
        };
        self.partitions().filter(has_moved).count()
    }

    pub fn node_infos(&self) -> BTreeMap<i32, NodeInfo> {
        let site =
            |node: &Node| NodeInfo { rack: node.rack.clone(), is_live: node.is_live, brokers: node.brokers.clone() };
        self.nodes.iter().map(|(&id, node)| (id, site(node))).collect()
    }
}

pub fn unknown_node() -> Failure {
    Failure(Status::NotFound, "there is no such broker".into())
}
