//! The rolling change from plaintext to TLS, SCRAM and ACLs in `docs/security.md`, with a producer that never stops.

use std::cell::{Cell, RefCell};
use std::io;
use std::marker::PhantomData;
use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_lite::future;

use super::harness::{RETRIABLE, describe_quorum, machine_of, node_of};
use super::*;
use crate::cluster::driver::QuorumHandshake;
use crate::config::{Config, Login, Mechanism, Secret};
use crate::host::Host;
use crate::model::{BrokerEpoch, BrokerId, NodeId, Uuid};
use crate::protocol::wire::Request;
use crate::protocol::wire::coordinator_rpc::RpcRequests;
use crate::protocol::wire::describe_cluster::DescribeClusterRequest;
use crate::protocol::wire::metadata::{MetadataRequest, MetadataResponsePartition};
use crate::protocol::wire::replicate::{Handshake, HandshakeRequest, PeerProtocol, Push};
use crate::security::acl::Acl;
use crate::security::tls::authority::Authority;
use crate::security::{Operation, ResourceType, Security};
use crate::testing::scenarios::authorization::test_broker::{allow, create_acls_request};
use crate::testing::scenarios::client::{PRODUCE, metadata_request, numbered, produce_request};
use crate::testing::scenarios::txn_producer::{TxnProducer, stable_offset_and_high_watermark};

const PARTITIONS: i32 = 3;
const OLD: (&str, u16) = ("PLAINTEXT", 9092);
const NEW: (&str, u16) = ("SASL_SSL", 9094);
const OLD_CONTROLLER: (&str, u16) = ("CONTROLLER", 9093);
const NEW_CONTROLLER: (&str, u16) = ("CONTROLLER_SSL", 9095);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Open,
    Switch,
    Close,
}

/// The operator's settings for each step.
struct Procedure {
    roles: Vec<Role>,
    tls: Vec<String>,
    has_static_voters: bool,
    /// Kafka's documentation closes the old controller listener in the second roll already.
    closes_controller_listener_early: bool,
}

impl Procedure {
    fn new(roles: &[Role], has_static_voters: bool) -> Self {
        let tls = Authority::new("ours").settings("node", &["node1", "node2", "node3", "node4", "node5", "node6"]);
        Self { roles: roles.into(), tls: tls.into(), has_static_voters, closes_controller_listener_early: false }
    }

    fn nodes_without(&self, role: Role) -> impl Iterator<Item = NodeId> {
        (1..).map(NodeId).zip(&self.roles).filter(move |(_, other)| **other != role).map(|(node, _)| node)
    }

    fn config(&self, node: NodeId, step: Step) -> Config {
        let (clients, controllers): (&[_], &[_]) = match step {
            Step::Open => (&[OLD, NEW], &[OLD_CONTROLLER, NEW_CONTROLLER]),
            Step::Switch if self.closes_controller_listener_early => (&[NEW, OLD], &[NEW_CONTROLLER]),
            Step::Switch => (&[NEW, OLD], &[NEW_CONTROLLER, OLD_CONTROLLER]),
            Step::Close => (&[NEW], &[NEW_CONTROLLER]),
        };
        let (roles, listeners) = match self.roles[node.0 as usize - 1] {
            Role::Both => ("broker,controller", [clients, controllers].concat()),
            Role::Broker => ("broker", clients.into()),
            Role::Controller => ("controller", controllers.into()),
        };
        let listeners = listeners.iter().map(|(name, port)| format!("{name}://{}:{port}", machine_of(node)));
        let id = |voter| if self.has_static_voters { format!("{voter}@") } else { String::new() };
        let voters =
            self.nodes_without(Role::Broker).map(|it| format!("{}{}:{}", id(it), machine_of(it), controllers[0].1));
        let quorum = if self.has_static_voters { "voters" } else { "bootstrap.servers" };
        let own = [
            format!("node.id={node}"),
            format!("process.roles={roles}"),
            format!("listeners={}", Vec::from_iter(listeners).join(",")),
            format!("inter.broker.listener.name={}", clients[0].0),
            format!("controller.listener.names={}", Vec::from_iter(controllers.iter().map(|it| it.0)).join(",")),
            format!("controller.quorum.{quorum}={}", Vec::from_iter(voters).join(",")),
            format!("super.users=User:node{}", if step == Step::Close { "" } else { ";User:ANONYMOUS" }),
        ];
        let usual = [
            "log.dirs=/data",
            "core.memory.bytes=67108864",
            "transaction.state.log.num.partitions=2",
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER_SSL:SASL_SSL",
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "sasl.enabled.mechanisms=SCRAM-SHA-512",
            "sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512",
            "sasl.mechanism.controller.protocol=SCRAM-SHA-512",
            "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=node password=node;",
        ];
        let users =
            "sasl.scram.initial.users=SCRAM-SHA-512=[name=node,password=node],SCRAM-SHA-512=[name=app,password=app]";
        let usual = usual.into_iter().chain((step == Step::Open).then_some(users)).map(String::from);
        Config::load(None, &Vec::from_iter(own.into_iter().chain(usual).chain(self.tls.clone()))).unwrap().0
    }
}

/// Opens connections to the old listeners, or as a user to the new ones.
struct Client {
    host: Host,
    login: Option<(Config, Security)>,
    brokers: Vec<NodeId>,
}

impl Client {
    async fn new(cluster: &Cluster, procedure: &Procedure, user: Option<&str>) -> Rc<Self> {
        let (host, brokers, mut login) = (cluster.host(), cluster.brokers(), None);
        if let Some(user) = user {
            let mut config = procedure.config(brokers[0], Step::Close);
            let own = Login { mechanism: Mechanism::ScramSha512, user: user.into(), password: Secret::new(user) };
            config.sasl.logins.insert(NEW.0.into(), own.into());
            login = Some((config.clone(), Security::load(&host, &config, None).await.unwrap()));
        }
        Rc::new(Self { host, login, brokers })
    }

    async fn connect(&self, node: NodeId, port: u16) -> io::Result<TestConnection> {
        let (host, machine) = (&self.host, machine_of(node));
        let socket = host.connect(&machine, port, Default::default()).await?;
        let Some((config, security)) = &self.login else { return Ok(TestConnection::over(socket)) };
        let secured = Box::pin(security.client_handshake(host, config, NEW.0, socket, &machine)).await;
        secured.map(TestConnection::over).map_err(io::Error::other)
    }

    async fn broker(&self, broker: i32) -> io::Result<TestConnection> {
        let BrokerId { node, shard } = BrokerId::numbered(broker);
        self.connect(node, if self.login.is_some() { NEW.1 } else { OLD.1 } + 100 * shard.0).await
    }

    async fn ask<R: Request>(&self, broker: i32, version: i16, request: &R) -> Option<R::Response> {
        let exchange = async { self.broker(broker).await?.try_call(version, request).await };
        self.host.timeout_at(self.host.now() + 5 * SECOND, exchange).await?.ok()
    }

    /// As the first broker that responds describes them.
    async fn partitions(&self) -> Vec<MetadataResponsePartition> {
        for node in &self.brokers {
            if let Some(mut metadata) = self.ask(node.0, 12, &metadata_request("t", false)).await {
                return metadata.topics.remove(0).partitions;
            }
        }
        Vec::new()
    }
}

/// An idempotent producer, whose values count up from 0 in each partition.
struct Load {
    client: RefCell<Rc<Client>>,
    producer: i64,
    acknowledged: [Cell<i32>; PARTITIONS as usize],
}

impl Load {
    async fn run(&self) {
        loop {
            let client = self.client.borrow().clone();
            for partition in client.partitions().await.iter().filter(|partition| partition.leader_id >= 0) {
                let next = &self.acknowledged[partition.partition_index as usize];
                let batch = numbered(self.producer, next.get(), &[next.get().to_string()]);
                let request = produce_request("t", partition.partition_index, batch);
                let Some(response) = client.ask(partition.leader_id, PRODUCE, &request).await else { continue };
                match response.responses[0].partition_responses[0].error_code {
                    code::NONE => next.update(|count| count + 1),
                    code => assert!(RETRIABLE.contains(&code), "a write has failed with {code}"),
                }
            }
            client.host.sleep(SECOND / 5).await;
        }
    }

    fn counts(&self) -> [i32; PARTITIONS as usize] {
        self.acknowledged.each_ref().map(Cell::get)
    }

    async fn await_writes(&self, cluster: &Cluster) {
        let before = self.counts();
        let check = async || self.counts().iter().zip(before).all(|(now, was)| *now > was).then_some(()).ok_or(before);
        cluster.eventually("a write to every partition", check).await;
    }

    async fn await_full_isrs(&self, cluster: &Cluster) {
        let client = self.client.borrow().clone();
        let check = async || {
            cluster.pause(SECOND / 5).await;
            let sizes = Vec::from_iter(client.partitions().await.iter().map(|partition| partition.isr_nodes.len()));
            if sizes == [3; PARTITIONS as usize] { Ok(()) } else { Err(sizes) }
        };
        cluster.eventually("full ISRs", check).await;
    }

    /// Restarts one node. Writes go on while it is down, and when it is back.
    async fn restart(&self, cluster: &mut Cluster, node: NodeId, config: Config) {
        cluster[node].stop().await;
        self.await_writes(cluster).await;
        cluster[node].config = config;
        cluster[node].start().await;
        self.await_full_isrs(cluster).await;
        self.await_writes(cluster).await;
    }
}

/// Markers cross between brokers whatever listener each of them uses.
async fn commit_a_transaction(cluster: &Cluster, topic: &str) {
    cluster.create(topic, PARTITIONS, &[]).await;
    let mut writer = TxnProducer::init(&cluster[cluster.brokers()[0]], topic, true).await;
    for index in 0..PARTITIONS {
        assert_eq!(writer.write(&mut cluster.leader_link(topic, index).await, topic, index, 0).await, Ok(0));
    }
    writer.end(true).await;
    for index in 0..PARTITIONS {
        let ended = async || {
            let ends =
                stable_offset_and_high_watermark(&mut cluster.leader_link(topic, index).await, topic, index).await;
            if ends == (2, 2) { Ok(()) } else { Err(ends) }
        };
        cluster.eventually("the marker", ended).await;
    }
}

/// Why a handshake that claims to be from broker `from` is refused.
async fn refusal<P: PeerProtocol>(link: &mut TestConnection, from: i32, to: i32) -> Option<String> {
    let id = link.call(12, &MetadataRequest::default()).await.cluster_id.unwrap();
    let cluster = Uuid(URL_SAFE_NO_PAD.decode(id).unwrap().try_into().unwrap());
    let (from, to, broker_epoch) = (BrokerId::numbered(from), BrokerId::numbered(to), BrokerEpoch(1000));
    let handshake = HandshakeRequest { cluster, from, to, broker_epoch, ..Default::default() };
    link.call(0, &Handshake::<P>(handshake, PhantomData)).await.error
}

async fn assert_cannot_act_as_a_node(procedure: &Procedure, client: &Client) {
    let (from, to) = (client.brokers[0].0, client.brokers[1].0);
    let pushes = refusal::<Push>(&mut client.broker(to).await.unwrap(), from, to).await;
    let markers = refusal::<RpcRequests>(&mut client.broker(to).await.unwrap(), from, to).await;
    for reason in [pushes.unwrap(), markers.unwrap()] {
        assert!(reason.contains("lacks ClusterAction"), "{reason}");
    }
    for node in procedure.nodes_without(Role::Broker) {
        let mut link = client.connect(node, NEW_CONTROLLER.1).await.unwrap();
        assert!(link.call(0, &QuorumHandshake::default()).await.is_forbidden);
    }
}

/// The ports at which an admin client of one controller listener is told to find the controllers.
async fn controller_ports(client: &Client, node: NodeId, port: u16) -> Vec<i32> {
    let request = DescribeClusterRequest { endpoint_type: 2, ..Default::default() };
    let response = client.connect(node, port).await.unwrap().call(2, &request).await;
    response.brokers.iter().map(|controller| controller.port).collect()
}

async fn follow_the_procedure(cluster: &mut Cluster, procedure: &Procedure, load: &Load, order: &[i32]) {
    let order = Vec::from_iter(order.iter().copied().map(NodeId));
    let controllers = Vec::from_iter(procedure.nodes_without(Role::Broker));
    let anonymous = load.client.borrow().clone();
    let admin = Client::new(cluster, procedure, Some("node")).await;
    let app = Client::new(cluster, procedure, Some("app")).await;
    for &node in &order {
        load.restart(cluster, node, procedure.config(node, Step::Open)).await;
    }
    for (client, (_, port)) in [(&anonymous, OLD_CONTROLLER), (&admin, NEW_CONTROLLER)] {
        assert_eq!(controller_ports(client, controllers[0], port).await, vec![i32::from(port); controllers.len()]);
    }
    let voters = admin.ask(app.brokers[0].0, 2, &describe_quorum()).await.unwrap().nodes;
    let listeners = voters.iter().flat_map(|voter| &voter.listeners).map(|it| (&*it.name, it.port));
    assert_eq!(Vec::from_iter(listeners), [OLD_CONTROLLER, NEW_CONTROLLER].repeat(controllers.len()));
    assert_cannot_act_as_a_node(procedure, &app).await;

    let acl = Acl { principal: "User:app".into(), ..allow(ResourceType::Topic, Operation::Write, "t") };
    admin.ask(app.brokers[0].0, 3, &create_acls_request(&[acl])).await.unwrap();
    cluster.pause(SECOND).await;
    load.client.replace(app.clone());
    for &node in &order {
        load.restart(cluster, node, procedure.config(node, Step::Switch)).await;
        commit_a_transaction(cluster, &format!("txn-{node}")).await;
        assert_cannot_act_as_a_node(procedure, &app).await;
    }
    for &node in &order {
        load.restart(cluster, node, procedure.config(node, Step::Close)).await;
    }
    assert_cannot_act_as_a_node(procedure, &app).await;
    for node in cluster.nodes() {
        for port in [OLD.1, OLD.1 + 100, OLD_CONTROLLER.1] {
            let error = anonymous.connect(node, port).await.err().map(|error| error.kind());
            assert_eq!(error, Some(io::ErrorKind::ConnectionRefused), "port {port} of node {node}");
        }
    }

    // Nothing depends on a connection or an address from before.
    order.iter().for_each(|&node| cluster[node].kill());
    cluster.start().await;
    load.await_full_isrs(cluster).await;
    load.await_writes(cluster).await;
}

fn secure_a_running_cluster(procedure: Procedure, order: &[i32]) {
    scenario_of(&procedure.roles, &[], async |cluster| {
        cluster.create("t", PARTITIONS, &[]).await;
        let producer = cluster.leader_link("t", 0).await.producer_id().await;
        let client = Client::new(cluster, &procedure, None).await.into();
        let load = Load { client, producer, acknowledged: Default::default() };
        future::or(Box::pin(follow_the_procedure(cluster, &procedure, &load, order)), Box::pin(load.run())).await;

        let admin = Client::new(cluster, &procedure, Some("node")).await;
        let partitions = admin.partitions().await;
        assert_eq!(partitions.len(), PARTITIONS as usize);
        for MetadataResponsePartition { partition_index, leader_id, .. } in partitions {
            let values = admin.broker(leader_id).await.unwrap().values_of("t", partition_index).await;
            assert!(values.len() as i32 >= load.counts()[partition_index as usize], "on node {}", node_of(leader_id));
            assert_eq!(values, Vec::from_iter((0..values.len()).map(|value| value.to_string().into_bytes())));
        }
    });
}

const DEDICATED: [Role; 6] =
    [Role::Controller, Role::Controller, Role::Controller, Role::Broker, Role::Broker, Role::Broker];

#[test]
fn combined_nodes_with_static_voters_are_secured_one_at_a_time() {
    secure_a_running_cluster(Procedure::new(&[Role::Both; 3], true), &[1, 2, 3]);
}

#[test]
fn combined_nodes_with_bootstrap_servers_are_secured_one_at_a_time() {
    secure_a_running_cluster(Procedure::new(&[Role::Both; 3], false), &[3, 1, 2]);
}

#[test]
fn dedicated_controllers_with_static_voters_are_secured_before_their_brokers() {
    secure_a_running_cluster(Procedure::new(&DEDICATED, true), &[1, 2, 3, 4, 5, 6]);
}

#[test]
fn dedicated_controllers_with_bootstrap_servers_are_secured_after_their_brokers() {
    secure_a_running_cluster(Procedure::new(&DEDICATED, false), &[6, 5, 4, 3, 2, 1]);
}

#[test]
fn combined_nodes_can_replace_their_controller_listener_in_two_rolls() {
    let procedure = Procedure { closes_controller_listener_early: true, ..Procedure::new(&[Role::Both; 3], true) };
    secure_a_running_cluster(procedure, &[2, 3, 1]);
}

#[test]
fn a_lone_controller_lists_itself_on_a_listener_that_it_has_added() {
    let procedure = Procedure::new(&[Role::Both], true);
    scenario(1, &[], async |cluster| {
        let (node, admin) = (NodeId(1), Client::new(cluster, &procedure, Some("node")).await);
        cluster[node].stop().await;
        cluster[node].config = procedure.config(node, Step::Open);
        cluster[node].start().await;
        assert_eq!(controller_ports(&admin, node, NEW_CONTROLLER.1).await, [i32::from(NEW_CONTROLLER.1)]);
    });
}

#[test]
fn without_an_authorizer_another_listener_accepts_only_a_running_broker_that_has_registered_it() {
    let listeners = [
        "listeners=OLD://:9092,NEW://:9094,APPS://:9096,CONTROLLER://:9093",
        "listener.security.protocol.map=OLD:PLAINTEXT,NEW:PLAINTEXT,APPS:PLAINTEXT,CONTROLLER:PLAINTEXT",
    ];
    scenario(3, &listeners, async |cluster| {
        let connect =
            async |cluster: &Cluster, port| TestConnection::dial(&cluster.host(), "node1", port).await.unwrap();
        // Whether node 1 accepts brokers 2 and 3 on OLD, NEW and APPS.
        let accepted = async |cluster: &Cluster| {
            cluster.pause(SECOND).await;
            let mut accepted = [[false; 2]; 3];
            for (port, row) in [9092, 9094, 9096].into_iter().zip(&mut accepted) {
                for (from, cell) in (2..).zip(row) {
                    *cell = refusal::<Push>(&mut connect(cluster, port).await, from, 1).await.is_none();
                    assert_eq!(
                        refusal::<RpcRequests>(&mut connect(cluster, port).await, from, 1).await.is_none(),
                        *cell
                    );
                }
            }
            accepted
        };
        let switch = async |cluster: &mut Cluster, node| {
            cluster[NodeId(node)].config.cluster.inter_broker_listener = "NEW".into();
            cluster[NodeId(node)].crash_and_restart().await;
        };
        assert_eq!(accepted(cluster).await, [[true, true], [false, false], [false, false]]);
        switch(cluster, 2).await;
        assert_eq!(accepted(cluster).await, [[true, true], [true, false], [false, false]]);
        switch(cluster, 1).await;
        assert_eq!(accepted(cluster).await, [[false, true], [true, true], [false, false]]);

        // The connection ends with that registration, even though it is still in use.
        let mut link = connect(cluster, 9092).await;
        assert_eq!(refusal::<Push>(&mut link, 3, 1).await, None);
        cluster[NodeId(3)].stop().await;
        let (host, closed) = (cluster.host(), async { while link.frame().await.is_ok() {} });
        assert!(host.timeout_at(host.now() + 2 * SECOND, closed).await.is_some());
        assert_eq!(accepted(cluster).await, [[false, false], [true, true], [false, false]]);
        cluster[NodeId(3)].start().await;
        switch(cluster, 3).await;
        assert_eq!(accepted(cluster).await, [[false, false], [true, true], [false, false]]);
    });
}
