//! The default replication factors when nothing is configured, or when only the brokers are.

use super::*;
use crate::model::NodeId;
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::metadata::MetadataResponsePartition;
use crate::testing::scenarios::client::{PRODUCE, metadata_request, produce_request};
use crate::testing::scenarios::settings::{SET, edit, value};

const OFFSETS: &str = "__consumer_offsets";
const TRANSACTIONS: &str = "__transaction_state";
const DEFAULT_SOURCE: i8 = 5;

/// The nodes have no file, only overrides, and are not yet started.
fn unstarted(roles: &[Role], body: impl AsyncFnOnce(&mut Cluster)) {
    let (world, few) = (World::new(1), ["offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1"]);
    let mut cluster = Cluster::with_defaults(&world, roles, &few);
    world.run(async { body(&mut cluster).await });
}

/// Requests a topic and both coordinators, as clients do. Returns the number of replicas of each of the three topics.
async fn create_on_demand(cluster: &Cluster, broker: i32) -> [Option<usize>; 3] {
    cluster.ask(broker, 12, &metadata_request("orders", true)).await.unwrap();
    for key_type in [0, 1] {
        let request = FindCoordinatorRequest { key: "k".into(), key_type, ..Default::default() };
        cluster.ask(broker, 3, &request).await.unwrap();
    }
    let replicas = async |topic| cluster.view(NodeId(broker), topic, 0).await.map(|it| it.replica_nodes.len());
    [replicas("orders").await, replicas(OFFSETS).await, replicas(TRANSACTIONS).await]
}

#[test]
fn a_cluster_that_is_still_forming_creates_no_topic_with_too_few_replicas() {
    unstarted(&[Role::Both, Role::Both, Role::Controller], async |cluster| {
        cluster.start().await;
        assert_eq!(create_on_demand(cluster, 1).await, [None, Some(2), Some(2)]);
        cluster.add(Role::Broker, &[]);
        cluster.start().await;
        assert_eq!(create_on_demand(cluster, 1).await, [Some(3); 3]);
        cluster.await_full_isr(TRANSACTIONS, 0).await;
        let mut link = cluster[NodeId(1)].connect(0).await;
        assert_eq!(value(&mut link, (4, "1"), "default.replication.factor").await, ("3".into(), DEFAULT_SOURCE));
        assert_eq!(value(&mut link, (2, TRANSACTIONS), "min.insync.replicas").await.0, "2");
    });
}

#[test]
fn the_coordinators_topics_gain_replicas_with_the_cluster_unless_their_factor_is_set() {
    for (first, settings, replicas) in [
        (Role::Both, &[][..], [3, 3]),
        (Role::Controller, &[], [3, 3]),
        (Role::Controller, &["offsets.topic.replication.factor=1"], [1, 3]),
    ] {
        unstarted(&[first], async |cluster| {
            if first == Role::Controller {
                cluster.add(Role::Broker, settings);
            }
            cluster.start().await;
            assert_eq!(create_on_demand(cluster, cluster.brokers()[0].0).await, [Some(1); 3]);
            (0..3).for_each(|_| _ = cluster.add(Role::Broker, settings));
            cluster.start().await;
            for (topic, count) in [OFFSETS, TRANSACTIONS].into_iter().zip(replicas) {
                let is_grown =
                    |it: &MetadataResponsePartition| [it.replica_nodes.len(), it.isr_nodes.len()] == [count; 2];
                cluster.await_partition(topic, 0, "its replicas in sync", is_grown).await;
            }
        });
    }
}

#[test]
fn a_smaller_cluster_keeps_a_replica_on_each_node() {
    for nodes in [1, 2] {
        unstarted(&vec![Role::Both; nodes], async |cluster| {
            cluster.start().await;
            cluster.pause(SECOND).await;
            assert_eq!(create_on_demand(cluster, 1).await, [Some(nodes); 3]);
        });
    }
}

#[test]
fn one_of_three_replicas_acknowledges_nothing_and_one_of_two_does() {
    unstarted(&[Role::Controller, Role::Broker, Role::Broker, Role::Broker], async |cluster| {
        cluster.start().await;
        cluster.place("three", &[&[2, 3, 4]], &[]).await;
        cluster.place("two", &[&[2, 3]], &[]).await;
        cluster[NodeId(3)].stop().await;
        cluster[NodeId(4)].stop().await;
        for (topic, minimum, expected) in [("three", "2", code::NOT_ENOUGH_REPLICAS), ("two", "1", code::NONE)] {
            cluster.await_isr(topic, 0, &[NodeId(2)]).await;
            let response = cluster.ask(2, PRODUCE, &produce_request(topic, 0, batch(&["a"]))).await.unwrap();
            assert_eq!(response.responses[0].partition_responses[0].error_code, expected);
            let mut link = cluster[NodeId(2)].connect(0).await;
            assert_eq!(value(&mut link, (2, topic), "min.insync.replicas").await, (minimum.into(), DEFAULT_SOURCE));
        }
    });
}

#[test]
fn the_brokers_settings_count_beside_a_dedicated_controller() {
    unstarted(&[Role::Controller], async |cluster| {
        let settings = ["default.replication.factor=2", "num.partitions=6", "delete.topic.enable=false"];
        (0..3).for_each(|_| _ = cluster.add(Role::Broker, &settings));
        cluster.start().await;
        cluster.ask(2, 12, &metadata_request("on-demand", true)).await.unwrap();
        cluster.create("requested", -1, &[]).await;
        for topic in ["on-demand", "requested"] {
            assert_eq!(cluster.await_leader(topic, 5).await.replica_nodes.len(), 2);
        }
        let request = DeleteTopicsRequest { topic_names: vec!["requested".into()], ..Default::default() };
        assert_eq!(cluster.ask(2, 5, &request).await.unwrap().responses[0].error_code, code::TOPIC_DELETION_DISABLED);
    });
}

#[test]
fn a_node_whose_directories_are_all_cordoned_gets_no_new_replicas() {
    scenario(3, &["default.replication.factor=2"], async |cluster| {
        edit(&mut cluster[NodeId(2)].connect(0).await, (4, "2"), "cordoned.log.dirs", SET, "*").await;
        let mut link = cluster[NodeId(1)].connect(0).await;
        link.call(12, &metadata_request("t", true)).await;
        assert_eq!(harness::nodes_of(&link.describe("t").await.partitions[0].replica_nodes), [NodeId(1), NodeId(3)]);
        edit(&mut link, (4, "1"), "cordoned.log.dirs", SET, "/data").await;
        let refused = link.create_topic("u", 1, &[]).await;
        assert!(refused.error_message.unwrap().contains("cordoned.log.dirs leaves 1"));
    });
}
