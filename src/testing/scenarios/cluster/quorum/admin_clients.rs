//! Admin clients on the controller listener, and what the controller allows while a member is away.

use super::*;
use crate::protocol::wire::add_raft_voter::AddRaftVoterRequest;
use crate::protocol::wire::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use crate::protocol::wire::api_versions::ApiVersionsRequest;
use crate::protocol::wire::describe_cluster::{DescribeClusterRequest, DescribeClusterResponse};
use crate::protocol::wire::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use crate::protocol::wire::list_partition_reassignments::ListPartitionReassignmentsRequest;
use crate::protocol::wire::remove_raft_voter::RemoveRaftVoterRequest;
use crate::protocol::wire::unregister_controller::UnregisterControllerRequest;
use crate::testing::scenarios::settings::{CLUSTER, SET, edit, rejection, value};

const DEDICATED: [Role; 4] = [Role::Controller, Role::Controller, Role::Controller, Role::Broker];
const BROKER: NodeId = NodeId(4);

async fn connect(cluster: &Cluster, node: NodeId) -> TestConnection {
    TestConnection::dial(&cluster.host(), &harness::machine_of(node), 9093).await.unwrap()
}

async fn describe_cluster(link: &mut TestConnection, endpoint_type: i8) -> DescribeClusterResponse {
    link.call(2, &DescribeClusterRequest { endpoint_type, ..Default::default() }).await
}

#[test]
fn any_dedicated_controller_serves_admin_clients() {
    scenario_of(&DEDICATED, &[], async |cluster| {
        let leader = cluster.controller().await;
        for (node, name) in [(ONE, "1"), (TWO, "2")] {
            let mut link = connect(cluster, node).await;
            assert_eq!(describe_cluster(&mut link, 1).await.error_code, code::MISMATCHED_ENDPOINT_TYPE);
            let described = describe_cluster(&mut link, 2).await;
            let controllers = Vec::from_iter(described.brokers.iter().map(|it| (it.broker_id, &*it.host, it.port)));
            assert_eq!(controllers, [(1, "node1", 9093), (2, "node2", 9093), (3, "node3", 9093)]);
            assert_eq!(described.controller_id, leader.0);

            cluster.pause(60 * SECOND).await;
            assert_eq!(link.call(2, &harness::describe_quorum()).await.topics[0].partitions[0].leader_id, leader.0);
            edit(&mut link, (8, name), "root", SET, "WARN").await;
            assert_eq!(value(&mut link, (4, name), "process.roles").await.0, "controller");
            edit(&mut link, CLUSTER, "log.retention.ms", SET, name).await;
            cluster.pause(SECOND).await;
            assert_eq!(value(&mut cluster[BROKER].connect(0).await, (4, "4"), "log.retention.ms").await.0, name);
            assert!(
                rejection(&mut link, (4, "4"), "ssl.client.auth", "none").await.1.contains("must be sent to the node")
            );
        }
    });
}

#[test]
fn the_oldest_admin_connection_makes_room_for_a_new_one() {
    scenario(1, &[], async |cluster| {
        let mut links = Vec::new();
        for _ in 0..33 {
            links.push(connect(cluster, ONE).await);
            describe_cluster(links.last_mut().unwrap(), 2).await;
        }
        assert!(links[0].is_closed().await);
        assert_eq!(describe_cluster(&mut links[1], 2).await.error_code, code::NONE);
    });
}

#[test]
fn a_controller_is_unregistered_once_it_has_no_vote_and_has_stopped() {
    scenario_of(&DEDICATED, &[], async |cluster| {
        let mut link = connect(cluster, ONE).await;
        let unregister = async |link: &mut TestConnection, controller_id| {
            link.call(0, &UnregisterControllerRequest { controller_id }).await.error_code
        };
        assert_eq!(unregister(&mut link, 3).await, code::INVALID_REQUEST);
        assert_eq!(unregister(&mut link, 4).await, code::CONTROLLER_ID_NOT_REGISTERED);
        let removal = RemoveRaftVoterRequest { cluster_id: None, voter_id: 3, ..Default::default() };
        assert_eq!(link.call(0, &removal).await.error_code, code::NONE);
        cluster[THREE].kill();
        cluster.pause(5 * SECOND).await;
        assert_eq!(unregister(&mut link, 3).await, code::NONE);
        assert_eq!(unregister(&mut link, 3).await, code::CONTROLLER_ID_NOT_REGISTERED);
        assert_eq!(describe_cluster(&mut link, 2).await.brokers.len(), 2);

        cluster.start().await;
        let addition =
            AddRaftVoterRequest { cluster_id: None, voter_id: 3, ack_when_committed: false, ..<_>::default() };
        assert_eq!(link.call(1, &addition).await.error_code, code::NONE);
        assert_eq!(ids(&cluster.quorum().await.current_voters), [1, 2, 3]);
    });
}

#[test]
fn the_first_record_of_a_new_kind_waits_for_a_controller_whose_release_is_unknown() {
    const GROUP: (i8, &str) = (32, "g");
    scenario_of(&DEDICATED, &[], async |cluster| {
        let mut link = cluster[BROKER].connect(0).await;
        cluster[THREE].kill();
        cluster.pause(5 * SECOND).await;
        for (resource, key) in [(GROUP, "consumer.session.timeout.ms"), (CLUSTER, "max.connections")] {
            let (code, message) = rejection(&mut link, resource, key, "50000").await;
            assert!(code == code::UNSUPPORTED_VERSION && message.contains("node 3 is not connected"), "{message}");
        }
        edit(&mut link, CLUSTER, "log.retention.ms", SET, "50000").await;
        cluster.start().await;
        edit(&mut link, GROUP, "consumer.session.timeout.ms", SET, "50000").await;
        cluster[THREE].kill();
        cluster.pause(5 * SECOND).await;
        edit(&mut link, CLUSTER, "max.connections", SET, "50000").await;
    });
}

#[test]
fn a_controller_that_has_not_caught_up_offers_admin_requests_but_serves_none() {
    scenario_of(&DEDICATED, &[], async |cluster| {
        [ONE, TWO, THREE].into_iter().for_each(|node| cluster[node].kill());
        cluster[ONE].boot();
        cluster.pause(5 * SECOND).await;
        let mut link = connect(cluster, ONE).await;
        // The Java client gives up for good on a controller without DescribeCluster, but retries after a disconnect.
        assert!(link.call(0, &ApiVersionsRequest::default()).await.api_keys.iter().any(|api| api.api_key == 60));
        assert!(link.try_call(2, &DescribeClusterRequest::default()).await.is_err());
    });
}

#[test]
fn reassignments_use_node_ids() {
    scenario(3, &[], async |cluster| {
        let mut link = connect(cluster, ONE).await;
        cluster.place("t", &[&[10_003]], &[]).await;
        cluster[TWO].kill();
        let partitions = vec![ReassignablePartition { partition_index: 0, replicas: Some(vec![1, 2]) }];
        let topics = vec![ReassignableTopic { name: "t".into(), partitions }];
        let request = AlterPartitionReassignmentsRequest { topics, ..Default::default() };
        assert_eq!(link.call(1, &request).await.responses[0].partitions[0].error_message, None);
        let listed = link.call(0, &ListPartitionReassignmentsRequest::default()).await.topics.remove(0).partitions;
        assert_eq!((&listed[0].adding_replicas, &listed[0].removing_replicas), (&vec![1, 2], &vec![3]));
    });
}

#[test]
fn admin_clients_that_stall_in_large_requests_do_not_delay_the_quorum() {
    scenario_of(&DEDICATED, &[], async |cluster| {
        const FRAME_BYTES: usize = 510 << 10;
        let partial = [&(FRAME_BYTES as u32).to_be_bytes()[..], &[0; FRAME_BYTES - 1]].concat();
        let (leader, host, mut stalled) = (cluster.controller().await, cluster.host(), Vec::new());
        for number in 0..36 {
            let mut link = connect(cluster, leader).await;
            if number < 32 {
                describe_cluster(&mut link, 2).await;
            }
            host.timeout_at(host.now() + SECOND / 10, link.write(&partial)).await;
            stalled.push(link);
        }
        let (mut link, before) = (cluster[BROKER].connect(0).await, host.now());
        edit(&mut link, CLUSTER, "metric.reporters", SET, &"x".repeat(30_000)).await;
        assert!(host.now() - before < SECOND);
    });
}

#[test]
fn one_request_for_settings_has_a_bounded_response() {
    scenario(1, &[], async |cluster| {
        let group = |id: usize| DescribeConfigsResource {
            resource_type: 32,
            resource_name: format!("a-group-with-the-number-{id}"),
            configuration_keys: None,
        };
        for (mut link, groups) in [(connect(cluster, ONE).await, 3000), (cluster[ONE].connect(0).await, 25_000)] {
            let request = DescribeConfigsRequest { resources: (0..groups).map(group).collect(), ..Default::default() };
            let results = link.call(4, &request).await.results;
            assert_eq!((results.len(), results[0].error_code), (groups, code::NONE));
            assert_eq!(results[groups - 1].error_code, code::POLICY_VIOLATION);
        }
    });
}

#[test]
fn a_topics_limit_on_decompressed_records_waits_for_every_node_to_know_it() {
    const KEY: &str = "max.decompressed.message.bytes";
    scenario_of(&DEDICATED, &[], async |cluster| {
        let mut link = cluster[BROKER].connect(0).await;
        cluster[THREE].kill();
        cluster.pause(5 * SECOND).await;
        assert_eq!(link.create_topic("t", 1, &[(KEY, "1000")]).await.error_code, code::UNSUPPORTED_VERSION);
        assert_eq!(link.create_topic("t", 1, &[(KEY, "2147483639")]).await.error_code, code::NONE);
        assert_eq!(rejection(&mut link, (2, "t"), KEY, "1000").await.0, code::UNSUPPORTED_VERSION);
        cluster.start().await;
        edit(&mut link, (2, "t"), KEY, SET, "1000").await;
    });
}
