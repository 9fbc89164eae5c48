//! The cluster fixture for scenarios. `cluster[node]` is the [`Server`], which can be started, stopped, killed, frozen,
//! wiped and have its power cut.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use bytes::Bytes;

use crate::host::Host;
use crate::model::{BrokerId, NodeId};
use crate::protocol::wire::Request;
use crate::protocol::wire::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use crate::protocol::wire::describe_quorum::{DescribeQuorumRequest, asked};
use crate::protocol::wire::elect_leaders::ElectLeadersRequest;
use crate::protocol::wire::metadata::MetadataResponsePartition;
use crate::server::api::code;
use crate::testing::scenarios::client::{PRODUCE, metadata_request, produce_request};
use crate::testing::scenarios::{SECOND, Server, TestConnection};
use crate::testing::sim::World;

/// How long a scenario waits for an expected event, in virtual time.
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The error codes after which a client retries a write: UNKNOWN_TOPIC_OR_PARTITION, LEADER_NOT_AVAILABLE,
/// NOT_LEADER_OR_FOLLOWER, REQUEST_TIMED_OUT, NOT_ENOUGH_REPLICAS, NOT_ENOUGH_REPLICAS_AFTER_APPEND and
/// KAFKA_STORAGE_ERROR.
pub const RETRIABLE: [i16; 7] = [3, 5, 6, 7, 19, 20, 56];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Both,
    Broker,
    Controller,
}

pub fn machine_of(node: NodeId) -> String {
    format!("node{node}")
}

pub fn rack_of(node: NodeId) -> String {
    format!("/az{}/rack{node}", (node.0 - 1) % 3 + 1)
}

pub fn node_of(broker: i32) -> NodeId {
    BrokerId::numbered(broker).node
}

/// The nodes of some brokers, sorted.
pub fn nodes_of(brokers: &[i32]) -> Vec<NodeId> {
    let mut nodes: Vec<_> = brokers.iter().copied().map(node_of).collect();
    nodes.sort();
    nodes
}

pub async fn dial(host: &Host, broker: i32) -> std::io::Result<TestConnection> {
    let BrokerId { node, shard } = BrokerId::numbered(broker);
    TestConnection::dial(host, &machine_of(node), 9092 + 100 * shard.0).await
}

pub fn describe_quorum() -> DescribeQuorumRequest {
    let partitions = vec![asked::PartitionData { partition_index: 0 }];
    DescribeQuorumRequest { topics: vec![asked::TopicData { topic_name: "__cluster_metadata".into(), partitions }] }
}

pub struct Cluster {
    pub world: World,
    servers: BTreeMap<NodeId, Server>,
    /// The settings of every node.
    settings: Vec<String>,
    isolated: BTreeSet<NodeId>,
}

impl Cluster {
    /// Nodes numbered from 1, not yet started, whose controllers bootstrap the quorum. Topics have three replicas, or
    /// one on each broker if there are fewer, and `min.insync.replicas=2`. The timeouts are Kafka's defaults.
    pub fn new(world: &World, roles: &[Role], settings: &[&str]) -> Self {
        let replicas = roles.iter().filter(|role| **role != Role::Controller).count().min(3);
        let usual = [
            format!("default.replication.factor={replicas}"),
            format!("offsets.topic.replication.factor={replicas}"),
            "offsets.topic.num.partitions=2".into(),
            "min.insync.replicas=2".into(),
        ];
        Self::with_defaults(
            world,
            roles,
            &Vec::from_iter(usual.iter().map(String::as_str).chain(settings.iter().copied())),
        )
    }

    /// Like [`Self::new`], without the replication settings.
    pub fn with_defaults(world: &World, roles: &[Role], settings: &[&str]) -> Self {
        let controllers = (1..).map(NodeId).zip(roles).filter(|(_, role)| **role != Role::Broker);
        let voters: Vec<_> = controllers.map(|(node, _)| format!("{node}@{}:9093", machine_of(node))).collect();
        let quorum =
            [format!("controller.quorum.voters={}", voters.join(",")), "controller.listener.names=CONTROLLER".into()];
        let settings = quorum.into_iter().chain(settings.iter().map(ToString::to_string)).collect();
        let mut cluster = Self { world: world.clone(), servers: BTreeMap::new(), settings, isolated: BTreeSet::new() };
        roles.iter().for_each(|role| _ = cluster.add(*role, &[]));
        cluster
    }

    /// Adds a machine, whose node is not yet started and is not an initial voter.
    pub fn add(&mut self, role: Role, settings: &[&str]) -> NodeId {
        let node = NodeId(self.servers.len() as i32 + 1);
        let name = machine_of(node);
        let (clients, controllers) = (format!("PLAINTEXT://{name}:9092"), format!("CONTROLLER://{name}:9093"));
        let (roles, listeners) = match role {
            Role::Both => ("broker,controller", format!("{clients},{controllers}")),
            Role::Broker => ("broker", clients),
            Role::Controller => ("controller", controllers),
        };
        let own = [
            format!("node.id={node}"),
            format!("process.roles={roles}"),
            format!("listeners={listeners}"),
            format!("broker.rack={}", rack_of(node)),
        ];
        let all: Vec<_> =
            own.iter().chain(&self.settings).map(String::as_str).chain(settings.iter().copied()).collect();
        self.servers.insert(node, Server::on(&self.world, self.world.machine(&name), &all));
        node
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        self.servers.keys().copied().collect()
    }

    pub fn brokers(&self) -> Vec<NodeId> {
        self.nodes().into_iter().filter(|&node| self[node].config.cluster.is_broker).collect()
    }

    pub fn host(&self) -> Host {
        self.world.host()
    }

    pub async fn pause(&self, span: Duration) {
        self.host().sleep(span).await;
    }

    /// Starts every node that does not run, all at once, and waits until they serve.
    pub async fn start(&mut self) {
        self.servers.values_mut().filter(|server| !server.is_running()).for_each(Server::boot);
        for (node, server) in &mut self.servers {
            server.await_ready().await.unwrap_or_else(|failure| panic!("node {node} did not start: {failure}"));
        }
    }

    /// Blocks traffic from one node to another, in that direction only.
    pub fn cut(&self, from: NodeId, to: NodeId) {
        self.world.route(&machine_of(from), &machine_of(to)).cut();
    }

    /// Partitions a node from all others, in both directions. Clients still reach it.
    pub fn isolate(&mut self, node: NodeId) {
        self.isolated.insert(node);
        for other in self.nodes().into_iter().filter(|&other| other != node) {
            self.cut(node, other);
            self.cut(other, node);
        }
    }

    pub fn heal(&mut self) {
        self.isolated.clear();
        self.world.heal();
    }

    /// The brokers that can be expected to be up to date: they are serving, and are neither frozen nor isolated.
    pub fn reachable_brokers(&self) -> Vec<NodeId> {
        self.brokers().into_iter().filter(|node| self[*node].is_serving() && !self.isolated.contains(node)).collect()
    }

    /// Polls `check` until it succeeds. On timeout, panics with its last error.
    pub async fn eventually<T, E: Debug>(&self, what: &str, check: impl AsyncFn() -> Result<T, E>) -> T {
        let deadline = self.host().now() + TIMEOUT;
        loop {
            match check().await {
                Ok(found) => return found,
                Err(last) => assert!(self.host().now() < deadline, "timed out waiting for {what}: {last:?}"),
            }
            self.pause(POLL_INTERVAL).await;
        }
    }

    /// Sends one request on a new connection. Returns `None` if that fails, or no response comes within five seconds.
    pub async fn ask<R: Request>(&self, broker: i32, version: i16, request: &R) -> Option<R::Response> {
        let host = self.host();
        let exchange = async { dial(&host, broker).await?.try_call(version, request).await };
        host.timeout_at(host.now() + 5 * SECOND, exchange).await?.ok()
    }

    /// A partition as one node describes it, if it does.
    pub async fn view(&self, node: NodeId, topic: &str, index: i32) -> Option<MetadataResponsePartition> {
        let mut metadata = self.ask(node.0, 12, &metadata_request(topic, false)).await?;
        metadata.topics.remove(0).partitions.into_iter().find(|partition| partition.partition_index == index)
    }

    /// Waits until all reachable brokers describe a partition identically, and the description satisfies `holds`.
    pub async fn await_partition(
        &self,
        topic: &str,
        index: i32,
        what: &str,
        holds: impl Fn(&MetadataResponsePartition) -> bool,
    ) -> MetadataResponsePartition {
        let check = async || {
            let mut views = Vec::new();
            for node in self.reachable_brokers() {
                views.push(self.view(node, topic, index).await);
            }
            views.dedup();
            match &views[..] {
                [Some(agreed)] if holds(agreed) => Ok(agreed.clone()),
                _ => Err(views),
            }
        };
        self.eventually(&format!("{topic}-{index} to have {what}"), check).await
    }

    /// Waits until a reachable broker leads the partition.
    pub async fn await_leader(&self, topic: &str, index: i32) -> MetadataResponsePartition {
        let is_led = |partition: &MetadataResponsePartition| {
            partition.leader_id >= 0 && self.reachable_brokers().contains(&node_of(partition.leader_id))
        };
        self.await_partition(topic, index, "a leader", is_led).await
    }

    pub async fn await_isr(&self, topic: &str, index: i32, nodes: &[NodeId]) {
        let mut nodes = nodes.to_vec();
        nodes.sort();
        let what = format!("the ISR {nodes:?}");
        self.await_partition(topic, index, &what, |partition| nodes_of(&partition.isr_nodes) == nodes).await;
    }

    pub async fn await_full_isr(&self, topic: &str, index: i32) {
        let is_full = |it: &MetadataResponsePartition| it.isr_nodes.len() == it.replica_nodes.len();
        self.await_partition(topic, index, "a full ISR", is_full).await;
    }

    pub async fn leader(&self, topic: &str, index: i32) -> NodeId {
        node_of(self.await_leader(topic, index).await.leader_id)
    }

    /// The other replicas, in their order, in sync or not.
    pub async fn followers(&self, topic: &str, index: i32) -> Vec<NodeId> {
        let partition = self.await_leader(topic, index).await;
        partition.replica_nodes.into_iter().filter(|&broker| broker != partition.leader_id).map(node_of).collect()
    }

    /// Connects to the core that holds a node's replica of a partition.
    pub async fn replica(&self, node: NodeId, topic: &str, index: i32) -> TestConnection {
        let replicas = self.view(node, topic, index).await.expect("the node knows the partition").replica_nodes;
        let broker = replicas.into_iter().find(|&broker| node_of(broker) == node).expect("the node has a replica");
        dial(&self.host(), broker).await.unwrap()
    }

    pub async fn leader_link(&self, topic: &str, index: i32) -> TestConnection {
        self.replica(self.leader(topic, index).await, topic, index).await
    }

    /// Creates a topic wherever the controller puts it, and waits for its leaders.
    pub async fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        self.create_as(topic, CreatableTopic { num_partitions: partitions, ..Default::default() }, settings).await;
    }

    /// Creates a topic with these broker ids for each partition, the first of which leads.
    pub async fn place(&self, topic: &str, replicas: &[&[i32]], settings: &[(&str, &str)]) {
        let assignments = (0..).zip(replicas).map(|(partition_index, brokers)| CreatableReplicaAssignment {
            partition_index,
            broker_ids: brokers.to_vec(),
        });
        let shape = CreatableTopic { num_partitions: -1, assignments: assignments.collect(), ..Default::default() };
        self.create_as(topic, shape, settings).await;
    }

    async fn create_as(&self, topic: &str, shape: CreatableTopic, settings: &[(&str, &str)]) {
        let partitions = shape.num_partitions.max(shape.assignments.len() as i32);
        let configs =
            settings.iter().map(|&(name, value)| CreatableTopicConfig { name: name.into(), value: Some(value.into()) });
        let asked = CreatableTopic { name: topic.into(), replication_factor: -1, configs: configs.collect(), ..shape };
        let request = CreateTopicsRequest { topics: vec![asked], timeout_ms: 30_000, ..Default::default() };
        let result = self[self.reachable_brokers()[0]].connect(0).await.call(7, &request).await.topics.remove(0);
        assert_eq!(result.error_code, code::NONE, "{topic} was not created: {:?}", result.error_message);
        for index in 0..partitions {
            self.await_leader(topic, index).await;
        }
    }

    /// Runs an unclean election for every partition that has no leader.
    pub async fn elect_uncleanly(&self) {
        let request = ElectLeadersRequest { election_type: 1, ..Default::default() };
        assert_eq!(self[self.reachable_brokers()[0]].connect(0).await.call(2, &request).await.error_code, code::NONE);
    }

    /// Writes with acks=all as a client would, following the leader. Returns the base offset, or a non-retriable error.
    pub async fn produce_to(&self, topic: &str, index: i32, records: Bytes) -> Result<i64, i16> {
        let request = produce_request(topic, index, records);
        let attempt = async || {
            let leader = self.await_leader(topic, index).await.leader_id;
            let mut response = self.ask(leader, PRODUCE, &request).await.ok_or(None)?;
            let answer = response.responses.remove(0).partition_responses.remove(0);
            match answer.error_code {
                code::NONE => Ok(Ok(answer.base_offset)),
                code if RETRIABLE.contains(&code) => Err(Some(code)),
                code => Ok(Err(code)),
            }
        };
        self.eventually(&format!("{topic}-{index} to take a write"), attempt).await
    }

    pub async fn produce(&self, topic: &str, records: Bytes) -> Result<i64, i16> {
        self.produce_to(topic, 0, records).await
    }

    /// The values of partition 0, once its leader knows its high watermark.
    pub async fn texts(&self, topic: &str) -> Vec<String> {
        let settled = async || {
            let mut link = self.leader_link(topic, 0).await;
            let code = link.list_offset(topic, -1).await.error_code;
            if code == code::NONE { Ok(link) } else { Err(code) }
        };
        self.eventually(&format!("the end of {topic}-0"), settled).await.texts(topic).await
    }
}

impl Index<NodeId> for Cluster {
    type Output = Server;

    fn index(&self, node: NodeId) -> &Server {
        &self.servers[&node]
    }
}

impl IndexMut<NodeId> for Cluster {
    fn index_mut(&mut self, node: NodeId) -> &mut Server {
        self.servers.get_mut(&node).expect("a node of the cluster")
    }
}
