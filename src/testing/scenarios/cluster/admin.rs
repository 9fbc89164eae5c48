//! Admin requests to a cluster, and what it reports about offline nodes.

use super::harness::nodes_of;
use super::*;
use crate::model::NodeId;
use crate::protocol::wire::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use crate::protocol::wire::describe_cluster::DescribeClusterRequest;
use crate::protocol::wire::describe_topic_partitions::DescribeTopicPartitionsRequest;
use crate::protocol::wire::elect_leaders::{ElectLeadersRequest, TopicPartitions};
use crate::protocol::wire::list_partition_reassignments::ListPartitionReassignmentsRequest;
use crate::protocol::wire::unregister_broker::UnregisterBrokerRequest;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

/// Uses a dedicated controller, so that any number of the brokers 2, 3 and 4 can be offline.
fn scenario_of_brokers(body: impl AsyncFnOnce(&mut Cluster)) {
    scenario_of(&[Role::Controller, Role::Broker, Role::Broker, Role::Broker], &[], body);
}

/// The code for each partition in the reply. `None` asks for all partitions.
async fn elect(cluster: &Cluster, broker: i32, election_type: i8, asked: Option<(&str, &[i32])>) -> Vec<(i32, i16)> {
    let topic_partitions =
        asked.map(|(topic, indexes)| vec![TopicPartitions { topic: topic.into(), partitions: indexes.into() }]);
    let request = ElectLeadersRequest { election_type, topic_partitions, ..Default::default() };
    let topics = cluster.ask(broker, 2, &request).await.unwrap().replica_election_results;
    topics
        .iter()
        .flat_map(|topic| &topic.partition_result)
        .map(|result| (result.partition_id, result.error_code))
        .collect()
}

async fn reassign(cluster: &Cluster, broker: i32, topic: &str, target: Option<&[i32]>) -> i16 {
    let partitions = vec![ReassignablePartition { partition_index: 0, replicas: target.map(Into::into) }];
    let topics = vec![ReassignableTopic { name: topic.into(), partitions }];
    let request = AlterPartitionReassignmentsRequest { topics, ..Default::default() };
    cluster.ask(broker, 1, &request).await.unwrap().responses[0].partitions[0].error_code
}

/// The adding and removing replicas of each reassignment.
async fn moves(cluster: &Cluster, broker: i32) -> Vec<(Vec<i32>, Vec<i32>)> {
    let topics = cluster.ask(broker, 0, &ListPartitionReassignmentsRequest::default()).await.unwrap().topics;
    topics.into_iter().flat_map(|topic| topic.partitions).map(|it| (it.adding_replicas, it.removing_replicas)).collect()
}

/// Each broker, with whether it is fenced.
async fn brokers(cluster: &Cluster, broker: i32, include_fenced_brokers: bool) -> Vec<(i32, bool)> {
    let request = DescribeClusterRequest { include_fenced_brokers, ..Default::default() };
    cluster.ask(broker, 2, &request).await.unwrap().brokers.iter().map(|it| (it.broker_id, it.is_fenced)).collect()
}

#[test]
fn stopped_nodes_are_reported_offline_until_they_are_unregistered() {
    scenario_of_brokers(async |cluster| {
        cluster.place("orders", &[&[2, 10_003]], &[]).await;
        cluster[NodeId(2)].stop().await;
        cluster[NodeId(3)].stop().await;
        let partition = cluster.await_partition("orders", 0, "no leader", |it| it.leader_id == -1).await;
        assert_eq!((partition.error_code, partition.leader_epoch), (code::LEADER_NOT_AVAILABLE, 2));
        assert_eq!(partition.offline_replicas, [2, 10_003]);
        let described = cluster.ask(4, 0, &DescribeTopicPartitionsRequest::default()).await.unwrap();
        assert_eq!(described.topics[0].partitions[0].eligible_leader_replicas, Some(vec![2, 10_003]));
        let metadata = cluster.ask(4, 12, &client::metadata_request("orders", false)).await.unwrap();
        assert_eq!(
            (metadata.brokers.iter().map(|it| it.node_id).collect(), metadata.controller_id),
            (vec![4, 10_004], 4)
        );
        assert_eq!(brokers(cluster, 4, false).await, [(4, false), (10_004, false)]);

        for expected in [code::NONE, code::BROKER_ID_NOT_REGISTERED] {
            let request = UnregisterBrokerRequest { broker_id: 10_003 };
            assert_eq!(cluster.ask(4, 0, &request).await.unwrap().error_code, expected);
        }
        assert_eq!(brokers(cluster, 4, true).await, [(2, true), (10_002, true), (4, false), (10_004, false)]);
    });
}

#[test]
fn a_preferred_election_moves_leadership_back() {
    scenario_of_brokers(async |cluster| {
        cluster.place("orders", &[&[2, 3, 4], &[3, 4, 2]], &[]).await;
        cluster[NodeId(2)].stop().await;
        let expected = [
            (0, code::PREFERRED_LEADER_NOT_AVAILABLE),
            (1, code::ELECTION_NOT_NEEDED),
            (2, code::UNKNOWN_TOPIC_OR_PARTITION),
        ];
        assert_eq!(elect(cluster, 4, PREFERRED, Some(("orders", &[0, 1, 2, 0]))).await, expected);
        assert_eq!(elect(cluster, 4, PREFERRED, Some(("other", &[0]))).await, [(0, code::UNKNOWN_TOPIC_OR_PARTITION)]);
        cluster.start().await;
        cluster.await_full_isr("orders", 0).await;
        assert_eq!(elect(cluster, 4, PREFERRED, None).await, [(0, code::NONE)]);
        assert_eq!(cluster.leader("orders", 0).await, NodeId(2));
    });
}

#[test]
fn an_unclean_election_loses_what_only_a_dead_node_has() {
    scenario_of_brokers(async |cluster| {
        cluster.place("orders", &[&[2, 3]], &[("min.insync.replicas", "1")]).await;
        assert_eq!(cluster.produce("orders", batch(&["shared"])).await, Ok(0));
        cluster[NodeId(3)].stop().await;
        assert_eq!(cluster.produce("orders", batch(&["lost"])).await, Ok(1));
        cluster[NodeId(2)].stop().await;
        cluster[NodeId(3)].start().await;
        cluster.pause(10 * SECOND).await;
        assert_eq!(elect(cluster, 4, UNCLEAN, None).await, [(0, code::NONE)]);
        assert_eq!(cluster.produce("orders", batch(&["new"])).await, Ok(1));
        cluster.start().await;
        cluster.await_full_isr("orders", 0).await;
        cluster[NodeId(3)].stop().await;
        assert_eq!(cluster.texts("orders").await, ["shared", "new"]);
    });
}

#[test]
fn a_partition_moves_with_its_records_between_nodes_and_cores() {
    scenario_of_brokers(async |cluster| {
        cluster.place("orders", &[&[2]], &[("min.insync.replicas", "1")]).await;
        let mut written = Vec::new();
        for target in [&[10_002][..], &[3, 4], &[10_004, 10_003], &[2]] {
            written.push(format!("before {target:?}"));
            cluster.produce("orders", batch(&written[written.len() - 1..])).await.unwrap();
            assert_eq!(reassign(cluster, 3, "orders", Some(target)).await, code::NONE);
            cluster
                .await_partition("orders", 0, "moved", |it| it.replica_nodes == target && it.isr_nodes == target)
                .await;
            assert_eq!(cluster.texts("orders").await, written);
        }
        assert_eq!(moves(cluster, 3).await, []);
    });
}

#[test]
fn a_reassignment_to_an_offline_node_is_listed_until_it_is_cancelled() {
    scenario_of_brokers(async |cluster| {
        cluster.place("orders", &[&[2, 3]], &[]).await;
        cluster[NodeId(4)].stop().await;
        assert_eq!(reassign(cluster, 2, "other", Some(&[2])).await, code::UNKNOWN_TOPIC_OR_PARTITION);
        assert_eq!(reassign(cluster, 2, "orders", Some(&[2, 1])).await, code::INVALID_REPLICA_ASSIGNMENT);
        assert_eq!(reassign(cluster, 2, "orders", Some(&[2, 4])).await, code::NONE);
        assert_eq!(moves(cluster, 2).await, [(vec![4], vec![3])]);
        assert_eq!(reassign(cluster, 2, "orders", None).await, code::NONE);
        assert_eq!(reassign(cluster, 2, "orders", None).await, code::NO_REASSIGNMENT_IN_PROGRESS);
        assert_eq!(
            nodes_of(&cluster.view(NodeId(2), "orders", 0).await.unwrap().replica_nodes),
            [NodeId(2), NodeId(3)]
        );
    });
}

#[test]
fn without_a_controller_metadata_still_comes_and_changes_may_be_retried() {
    scenario_of_brokers(async |cluster| {
        cluster.place("orders", &[&[2, 3]], &[]).await;
        cluster[NodeId(1)].kill();
        let metadata = cluster.ask(2, 12, &client::metadata_request("new", true)).await.unwrap();
        assert_eq!((metadata.brokers.len(), metadata.topics[0].error_code), (6, code::UNKNOWN_TOPIC_OR_PARTITION));
        let response = cluster[NodeId(2)].connect(0).await.call(0, &UnregisterBrokerRequest { broker_id: 4 }).await;
        assert_eq!(response.error_code, code::REQUEST_TIMED_OUT);
    });
}

#[test]
fn an_assignment_may_keep_a_replica_on_a_cordoned_node_but_add_none() {
    use crate::protocol::wire::create_topics::{CreatableReplicaAssignment, CreatableTopic, CreateTopicsRequest};
    use crate::testing::scenarios::settings::{SET, edit};

    scenario(3, &[], async |cluster| {
        cluster.place("kept", &[&[2, 1]], &[]).await;
        cluster.place("other", &[&[1]], &[]).await;
        let mut link = cluster[crate::model::NodeId(2)].connect(0).await;
        edit(&mut link, (4, "2"), "cordoned.log.dirs", SET, "*").await;
        assert_eq!(reassign(cluster, 1, "other", Some(&[1, 2])).await, code::INVALID_REPLICA_ASSIGNMENT);
        assert_eq!(reassign(cluster, 1, "kept", Some(&[3, 2])).await, code::NONE);

        let assignments = vec![CreatableReplicaAssignment { partition_index: 0, broker_ids: vec![1, 2] }];
        let (name, num_partitions, replication_factor) = ("new".into(), -1, -1);
        let topics = vec![CreatableTopic { name, num_partitions, replication_factor, assignments, configs: vec![] }];
        let refused = link.call(7, &CreateTopicsRequest { topics, ..Default::default() }).await.topics.remove(0);
        assert!(refused.error_message.unwrap().contains("node 2 is in cordoned.log.dirs"));
    });
}
