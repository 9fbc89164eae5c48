//! The metadata quorum, as operators and admin clients see it.

mod admin_clients;
mod bootstrap;
mod failover;
mod foreign_nodes;
mod random_faults;
mod recovery;
mod restore;
mod voters;

use super::*;
use crate::cluster::controller::METADATA_TOPIC;
use crate::model::{NodeId, Uuid};
use crate::protocol::wire::create_topics::{CreatableTopic, CreateTopicsRequest};
use crate::protocol::wire::describe_quorum::{DescribeQuorumRequest, PartitionData, ReplicaState, asked};
use crate::protocol::wire::metadata::{MetadataRequest, MetadataResponse};

const ONE: NodeId = NodeId(1);
const TWO: NodeId = NodeId(2);
const THREE: NodeId = NodeId(3);
const MILLISECOND: Duration = Duration::from_millis(1);
const LOG_DIR: &str = "/data/__cluster_metadata";

fn ids(replicas: &[ReplicaState]) -> Vec<i32> {
    let mut ids: Vec<_> = replicas.iter().map(|replica| replica.replica_id).collect();
    ids.sort_unstable();
    ids
}

fn directory_of(replicas: &[ReplicaState], node: NodeId) -> Option<Uuid> {
    replicas.iter().find(|replica| replica.replica_id == node.0).map(|replica| replica.replica_directory_id)
}

fn for_scenarios(seeds: u64, nodes: usize, settings: &[&str], body: impl AsyncFn(&mut Cluster) + Sync) {
    for_seeds(0..seeds, |seed| {
        let world = World::new(seed);
        world.run(body(&mut Cluster::new(&world, &vec![Role::Both; nodes], settings)));
    });
}

impl Cluster {
    async fn await_quorum(&self, what: &str, holds: impl Fn(&PartitionData) -> bool) -> PartitionData {
        let partitions = vec![asked::PartitionData { partition_index: 0 }];
        let request =
            DescribeQuorumRequest { topics: vec![asked::TopicData { topic_name: METADATA_TOPIC.into(), partitions }] };
        let check = async || {
            let mut response = self.ask(self.reachable_brokers()[0].0, 2, &request).await.ok_or(None)?;
            let quorum = response.topics.pop().ok_or(None)?.partitions.remove(0);
            if holds(&quorum) { Ok(quorum) } else { Err(Some(quorum)) }
        };
        self.eventually(what, check).await
    }

    pub(super) async fn quorum(&self) -> PartitionData {
        self.await_quorum("a quorum", |_| true).await
    }

    pub(super) async fn controller(&self) -> NodeId {
        NodeId(self.quorum().await.leader_id)
    }

    fn other_than(&self, node: NodeId) -> NodeId {
        self.reachable_brokers().into_iter().find(|&other| other != node).unwrap()
    }

    async fn all_metadata(&self, node: NodeId) -> Option<MetadataResponse> {
        self.ask(node.0, 12, &MetadataRequest { topics: None, ..Default::default() }).await
    }

    async fn topics(&self, node: NodeId) -> Vec<String> {
        let mut names: Vec<_> =
            self.all_metadata(node).await.unwrap().topics.into_iter().flat_map(|it| it.name).collect();
        names.sort();
        names
    }

    /// Waits until `observer` lists exactly these nodes.
    async fn await_brokers(&self, observer: NodeId, nodes: &[NodeId]) {
        let check = async || {
            let brokers = self.all_metadata(observer).await.ok_or(Vec::new())?.brokers;
            let mut listed = harness::nodes_of(&Vec::from_iter(brokers.iter().map(|broker| broker.node_id)));
            listed.dedup();
            if listed == nodes { Ok(()) } else { Err(listed) }
        };
        self.eventually("the brokers", check).await;
    }

    /// The error code, if there is a reply.
    async fn create_through(&self, node: NodeId, name: &str) -> Option<i16> {
        let topic =
            CreatableTopic { name: name.into(), num_partitions: 1, replication_factor: 1, ..Default::default() };
        let request = CreateTopicsRequest { topics: vec![topic], timeout_ms: 30_000, ..Default::default() };
        Some(self.ask(node.0, 7, &request).await?.topics[0].error_code)
    }

    async fn await_failure(&self, node: NodeId) -> String {
        self.eventually("the node to fail", async || self[node].failure().ok_or(())).await
    }
}
