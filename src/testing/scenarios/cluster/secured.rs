//! Clusters in which every listener requires TLS and SASL, and only the nodes' own user has any permissions.

use std::marker::PhantomData;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::*;
use crate::config::{Login, Mechanism, Secret};
use crate::model::{BrokerEpoch, BrokerId, NodeId, Uuid};
use crate::protocol::wire::Request;
use crate::protocol::wire::add_raft_voter::AddRaftVoterRequest;
use crate::protocol::wire::api_versions::ApiVersionsRequest;
use crate::protocol::wire::coordinator_rpc::RpcRequests;
use crate::protocol::wire::describe_cluster::DescribeClusterRequest;
use crate::protocol::wire::metadata::MetadataRequest;
use crate::protocol::wire::replicate::{Handshake, HandshakeRequest, PeerProtocol, Push};
use crate::security::acl::Acl;
use crate::security::tls::authority::Authority;
use crate::security::{Operation, Security};
use crate::testing::scenarios::authorization::probes::probes;
use crate::testing::scenarios::authorization::resources::{TestResources, TxnIdentity};
use crate::testing::scenarios::authorization::test_broker::{
    any_acl, create_acls_request, delete_acls_request, on_cluster,
};
use crate::testing::scenarios::client::TestCredentials;
use crate::testing::scenarios::sasl::authenticate;
use crate::testing::scenarios::txn_producer::{TxnProducer, stable_offset_and_high_watermark};

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";
const SCRAM: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";
const NODE: (Mechanism, &str, &str) = (Mechanism::Plain, "node", "n");
const CLIENT: (Mechanism, &str, &str) = (Mechanism::Plain, "client", "c");

/// The scenario's own connections authenticate as the nodes do.
fn scenario(settings: &[&str], body: impl AsyncFnOnce(&mut Cluster)) {
    let own = [
        format!("sasl.jaas.config={SCRAM} username=node password=n;"),
        format!("plain.sasl.jaas.config={PLAIN} username=node password=n user_node=n user_client=c;"),
    ];
    let usual = [
        "listeners=INSIDE://:9092,OUTSIDE://:9094,CONTROLLER://:9093",
        "listener.security.protocol.map=INSIDE:SASL_SSL,OUTSIDE:SASL_SSL,CONTROLLER:SASL_SSL",
        "inter.broker.listener.name=INSIDE",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512",
        "sasl.mechanism.controller.protocol=SCRAM-SHA-256",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:node",
        "transaction.state.log.num.partitions=2",
        "transaction.state.log.replication.factor=3",
    ];
    let (world, tls) = (World::new(1), Authority::new("ours").settings("node", &["node1", "node2", "node3", "node4"]));
    let all: Vec<_> = own.iter().chain(&tls).map(String::as_str).chain(usual).chain(settings.iter().copied()).collect();
    let mut cluster = Cluster::new(&world, &[Role::Both; 3], &all);
    world.run(async {
        let config = cluster[NodeId(1)].config.clone();
        let security = Security::load(&world.host(), &config, None).await.unwrap();
        let _credentials = TestCredentials::install(config, security, "INSIDE");
        cluster.start().await;
        body(&mut cluster).await;
    });
}

#[test]
fn a_secured_cluster_replicates_commits_a_transaction_and_survives_its_leader() {
    replicate_commit_and_fail_over("advertised.brokers=cores");
}

/// The connections between brokers move to their cores after their TLS and SASL handshakes.
#[test]
fn a_secured_cluster_does_the_same_with_one_port_per_node() {
    replicate_commit_and_fail_over("advertised.brokers=nodes");
}

fn replicate_commit_and_fail_over(view: &str) {
    scenario(&["connections.max.reauth.ms=3000", view], async |cluster| {
        cluster.place("t", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]).await;
        let mut writer = TxnProducer::init(&cluster[NodeId(2)], "app", true).await;
        for index in 0..3 {
            assert_eq!(writer.write(&mut cluster.leader_link("t", index).await, "t", index, 0).await, Ok(0));
        }
        // Several SASL session lifetimes pass, which ends no connection between nodes.
        cluster.pause(20 * SECOND).await;
        writer.end(true).await;
        for index in 0..3 {
            let ended =
                async || match stable_offset_and_high_watermark(&mut cluster.leader_link("t", index).await, "t", index)
                    .await
                {
                    (2, 2) => Ok(()),
                    other => Err(other),
                };
            cluster.eventually("the marker", ended).await;
        }
        cluster[NodeId(1)].kill();
        cluster.await_isr("t", 0, &[NodeId(2), NodeId(3)]).await;
        assert_eq!(cluster.produce("t", batch(&["after"])).await, Ok(2));
        cluster[NodeId(1)].wipe();
        cluster.start().await;
        cluster.await_full_isr("t", 0).await;
    });
}

/// A connection to node 1, authenticated as `who` if that is given.
async fn connect_as(cluster: &Cluster, port: u16, who: Option<(Mechanism, &str, &str)>) -> TestConnection {
    let mut link = TestConnection::dial_unauthenticated(&cluster.host(), "node1", port).await.unwrap();
    if let Some(who) = who {
        authenticate(&mut link, &cluster[NodeId(1)], who).await.unwrap();
    }
    link
}

/// Why a handshake that claims to be from broker 2 is rejected.
async fn handshake_error<C: PeerProtocol>(cluster: &Cluster, mut link: TestConnection) -> Option<String> {
    let id = cluster.ask(1, 12, &MetadataRequest::default()).await.unwrap().cluster_id.unwrap();
    let id = Uuid(URL_SAFE_NO_PAD.decode(id).unwrap().try_into().unwrap());
    let (from, to, broker_epoch) = (BrokerId::numbered(2), BrokerId::numbered(1), BrokerEpoch(1000));
    let handshake = HandshakeRequest { cluster: id, from, to, broker_epoch, ..Default::default() };
    let response = link.try_call(0, &Handshake::<C>(handshake, PhantomData)).await;
    response.map_or(Some("closed".into()), |response| response.error)
}

const WITHOUT_TLS: &str =
    "listener.security.protocol.map=INSIDE:SASL_PLAINTEXT,OUTSIDE:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT";

#[test]
fn a_broker_handshake_needs_cluster_action_and_the_inter_broker_listener() {
    scenario(&[WITHOUT_TLS], async |cluster| {
        for (port, who, words) in [
            (9092, None, "closed"),
            (9092, Some(CLIENT), "User:client lacks ClusterAction"),
            (9094, Some(NODE), "on the listener INSIDE only"),
            (9093, Some(NODE), "closed"),
        ] {
            let pushes = handshake_error::<Push>(cluster, connect_as(cluster, port, who).await).await.unwrap();
            let rpcs = handshake_error::<RpcRequests>(cluster, connect_as(cluster, port, who).await).await.unwrap();
            assert!(pushes.contains(words) && rpcs.contains(words), "{port}: {pushes}; {rpcs}");
        }
        assert_eq!(handshake_error::<Push>(cluster, connect_as(cluster, 9092, Some(NODE)).await).await, None);

        // The quorum handshake, here all zeros, is answered only after authentication and only on the controller
        // listener.
        let handshake = [&[0, 0, 0, 61, 0x27, 0x10][..], &[0; 59]].concat();
        for (port, who, is_answered) in [(9093, Some(NODE), true), (9093, None, false), (9092, Some(NODE), false)] {
            let mut link = connect_as(cluster, port, who).await;
            link.write(&handshake).await.unwrap();
            assert_eq!(link.frame().await.is_ok(), is_answered, "{port}");
        }
    });
}

#[test]
fn a_rejected_node_says_why_and_causes_no_leader_change() {
    scenario(&["initial.broker.registration.timeout.ms=5000"], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        let (before, node) = (cluster.await_leader("t", 0).await, NodeId(4));
        cluster.add(Role::Broker, &["listeners=INSIDE://:9092"]);
        for (user, password, words) in [
            ("node", "wrong", "Invalid username or password"),
            ("client", "c", "does not allow this node's user ClusterAction"),
        ] {
            let login = Login { mechanism: Mechanism::Plain, user: user.into(), password: Secret::new(password) };
            cluster[node].config.sasl.logins.insert("CONTROLLER".into(), login.into());
            let failure = cluster[node].try_start().await.unwrap_err();
            assert!(failure.contains(words) && !failure.contains("wrong"), "{failure}");
        }
        assert!(cluster.quorum().await.observers.is_empty());

        // The node joins the quorum, and so is unfenced, but cannot replicate to any other.
        let logins = cluster[NodeId(1)].config.sasl.logins.clone();
        let wrong = Login { password: Secret::new("wrong"), ..logins["INSIDE"].password().unwrap().clone() };
        cluster[node].config.sasl.logins = logins;
        cluster[node].config.sasl.logins.insert("INSIDE".into(), wrong.into());
        cluster[node].start().await;
        cluster.place("u", &[&[4, 1]], &[]).await;
        cluster.await_isr("u", 0, &[node]).await;
        assert_eq!(cluster.await_leader("t", 0).await, before);
    });
}

/// A fourth node, whose user is no super user.
fn add_client_as_node(cluster: &mut Cluster, role: Role) -> NodeId {
    cluster.add(role, if role == Role::Broker { &["listeners=INSIDE://:9092"] } else { &[] });
    for listener in ["INSIDE", "CONTROLLER"] {
        let login = Login { mechanism: CLIENT.0, user: CLIENT.1.into(), password: Secret::new(CLIENT.2) };
        cluster[NodeId(4)].config.sasl.logins.insert(listener.into(), login.into());
    }
    NodeId(4)
}

#[test]
fn a_node_that_loses_cluster_action_is_cut_off() {
    scenario(&[WITHOUT_TLS, "broker.session.timeout.ms=600000", "replica.lag.time.max.ms=5000"], async |cluster| {
        let permission = Acl { principal: "User:client".into(), ..on_cluster(Operation::ClusterAction) };
        cluster.ask(1, 3, &create_acls_request(&[permission])).await.unwrap();
        let node = add_client_as_node(cluster, Role::Broker);
        cluster[node].start().await;
        cluster.place("t", &[&[4, 1]], &[]).await;
        cluster.pause(5 * SECOND).await;
        let mut leader = cluster.leader_link("t", 0).await;
        assert_eq!(leader.produce("t", batch(&["replicated"])).await, Ok(0));

        cluster.ask(1, 3, &delete_acls_request(&[any_acl()])).await.unwrap();
        cluster.pause(3 * SECOND).await;
        // It can neither push the batch, nor ask the controller to shrink the ISR.
        assert!(leader.produce("t", batch(&["stranded"])).await.is_err());
    });
}

#[test]
fn a_controller_that_has_not_caught_up_does_not_treat_missing_acls_as_permission() {
    scenario(&[WITHOUT_TLS, "allow.everyone.if.no.acl.found=true"], async |cluster| {
        let is_forbidden = async |cluster: &Cluster, who| {
            let handshake = crate::cluster::driver::QuorumHandshake::default();
            connect_as(cluster, 9093, Some(who)).await.try_call(0, &handshake).await.unwrap().is_forbidden
        };
        assert!(!is_forbidden(cluster, CLIENT).await);
        (1..=3).for_each(|node| cluster[NodeId(node)].kill());
        cluster[NodeId(1)].wipe();
        cluster[NodeId(1)].boot();
        cluster.pause(SECOND).await;
        assert!(is_forbidden(cluster, CLIENT).await && !is_forbidden(cluster, NODE).await);
    });
}

#[test]
fn a_follower_that_loses_cluster_action_gets_no_more_records_or_metadata_even_as_a_voter() {
    for role in [Role::Broker, Role::Both] {
        scenario(&[WITHOUT_TLS, "broker.session.timeout.ms=600000"], async |cluster| {
            let permission = Acl { principal: "User:client".into(), ..on_cluster(Operation::ClusterAction) };
            cluster.ask(1, 3, &create_acls_request(std::slice::from_ref(&permission))).await.unwrap();
            let node = add_client_as_node(cluster, role);
            cluster[node].start().await;
            if role == Role::Both {
                let request =
                    AddRaftVoterRequest { cluster_id: None, voter_id: 4, timeout_ms: 30_000, ..Default::default() };
                assert_eq!(cluster.ask(1, 0, &request).await.unwrap().error_code, code::NONE);
            }
            cluster.place("t", &[&[1, 2, 4]], &[]).await;
            cluster.produce("t", batch(&["replicated"])).await.unwrap();

            cluster.ask(1, 3, &delete_acls_request(&[any_acl()])).await.unwrap();
            cluster.pause(3 * SECOND).await;
            // A node that starts later has never seen it with the permission.
            cluster[NodeId(3)].crash_and_restart().await;
            cluster.pause(3 * SECOND).await;
            let mut leader = cluster.replica(NodeId(1), "t", 0).await;
            assert_eq!(leader.produce("t", batch(&["secret record"])).await, Ok(1));
            leader.create_topic("secret-topic", 1, &[]).await;
            cluster.pause(10 * SECOND).await;
            let has_secret = |cluster: &Cluster| {
                cluster[node].copy_files().values().any(|bytes| bytes.windows(6).any(|word| word == b"secret"))
            };
            assert!(!has_secret(cluster), "{role:?}");

            cluster.ask(1, 3, &create_acls_request(&[permission])).await.unwrap();
            cluster.await_full_isr("t", 0).await;
            assert!(has_secret(cluster));
        });
    }
}

#[test]
fn an_admin_client_of_the_controller_listener_is_authenticated_and_authorized() {
    scenario(&["connections.max.reauth.ms=60000"], async |cluster| {
        let describe = DescribeClusterRequest { endpoint_type: 2, ..Default::default() };
        let connect = async |who| {
            let (host, settings) = (cluster.host(), &cluster[NodeId(1)].config);
            let security = Security::load(&host, settings, None).await.unwrap();
            let socket = cluster.world.connect("node1", 9093).await.unwrap();
            let mut link = TestConnection::over(
                security.tls("CONTROLLER").unwrap().connect(&host, socket, "node1").await.unwrap(),
            );
            if let Some(who) = who {
                authenticate(&mut link, &cluster[NodeId(1)], who).await.unwrap();
            }
            link
        };
        assert!(connect(None).await.try_call(2, &describe).await.is_err());

        let mut link = connect(Some(CLIENT)).await;
        assert_eq!(link.call(2, &describe).await.error_code, code::CLUSTER_AUTHORIZATION_FAILED);
        let offered = link.call(0, &ApiVersionsRequest::default()).await.api_keys;
        let is_offered = |key| key != DescribeClusterRequest::KEY && offered.iter().any(|api| api.api_key == key);
        let (denied, mut probed) = (regex::Regex::new("error_code: (29|30|31)").unwrap(), 0);
        let txn = TxnIdentity { id: "app", producer_id: 1, producer_epoch: 0 };
        let resources = TestResources {
            topic: "t",
            topic_id: Uuid::ZERO,
            deletable: "u",
            deletable_by_id: Uuid::ZERO,
            group: "g",
            consumers: "h",
            streams: "s",
            txn,
        };
        for probe in probes(resources).iter().filter(|probe| is_offered(probe.key)) {
            let response = probe.send(&mut link, probe.versions[1]).await;
            assert!(denied.is_match(&response), "{response}");
            probed += 1;
        }
        assert!(probed >= 14, "{probed}");

        let acl = Acl { principal: "User:client".into(), ..on_cluster(Operation::Alter) };
        connect(Some(NODE)).await.call(3, &create_acls_request(&[acl])).await;
        assert_eq!(link.call(2, &describe).await.brokers.len(), 3);
        cluster.pause(61 * SECOND).await;
        assert!(link.try_call(2, &describe).await.is_err(), "the session has expired");
    });
}
