//! The ids and addresses that each view shows.

use super::*;
use crate::model::NodeId;
use crate::protocol::wire::create_topics::{CreatableReplicaAssignment, CreatableTopic, CreateTopicsRequest};
use crate::protocol::wire::describe_cluster::DescribeClusterRequest;
use crate::protocol::wire::metadata::MetadataRequest;
use crate::testing::scenarios::client::{PRODUCE, produce_request};
use crate::testing::scenarios::cluster::harness::{Cluster, Role};

async fn brokers(link: &mut TestConnection) -> Vec<(i32, i32)> {
    link.call(12, &MetadataRequest::default()).await.brokers.iter().map(|it| (it.node_id, it.port)).collect()
}

async fn leaders(link: &mut TestConnection, topic: &str) -> Vec<i32> {
    link.describe(topic).await.partitions.iter().map(|partition| partition.leader_id).collect()
}

async fn assign(link: &mut TestConnection, topic: &str, leaders: &[i32]) -> Option<String> {
    let assignment = |(partition_index, &id)| CreatableReplicaAssignment { partition_index, broker_ids: vec![id] };
    let (name, assignments) = (topic.into(), (0..).zip(leaders).map(assignment).collect());
    let topics =
        vec![CreatableTopic { name, num_partitions: -1, replication_factor: -1, assignments, configs: Vec::new() }];
    link.call(7, &CreateTopicsRequest { topics, ..Default::default() }).await.topics.remove(0).error_message
}

#[test]
fn both_views_are_served_at_once_and_the_controller_picks_the_cores() {
    scenario(&BOTH_VIEWS, async |server| {
        let (nodes, cores) = (&mut server.connect(0).await, &mut server.connect_to_core(2).await);
        assert!(TestConnection::open(&server.world, 9192).await.is_err());
        assert_eq!(brokers(nodes).await, [(1, 9092)]);
        assert_eq!(brokers(cores).await, [(1, 9094), (10_001, 9194), (20_001, 9294)]);
        let [described] = nodes.call(1, &DescribeClusterRequest::default()).await.brokers.try_into().unwrap();
        assert_eq!((described.broker_id, described.cores), (1, 3));

        assert_eq!(assign(nodes, "t", &[1; 6]).await, None);
        assert_eq!(leaders(nodes, "t").await, [1; 6]);
        let spread = [1, 10_001, 20_001, 1, 10_001, 20_001];
        assert_eq!(leaders(cores, "t").await, spread);
        assert_eq!(reassign(nodes, "t", 2, &[1]).await, code::NONE);
        assert_eq!(leaders(cores, "t").await, spread, "a replica that stays on its node stays on its core");

        assert_eq!(assign(nodes, "u", &[10_001]).await.unwrap(), "partition 0: there is no broker 10001");
        assert_eq!(reassign(nodes, "t", 2, &[10_001]).await, code::INVALID_REPLICA_ASSIGNMENT);
    });
}

#[test]
fn a_full_core_is_not_named_by_a_broker_id() {
    scenario(&[&BOTH_VIEWS[..], &["cores=2"]].concat(), async |server| {
        assert_eq!(assign(&mut server.connect_to_core(0).await, "t", &[10_001; 9]).await, None);
        let refusal = assign(&mut server.connect(0).await, "u", &[1; 8190]).await.unwrap();
        assert!(refusal.starts_with("core 1 of node 1 would hold more than 4096 partitions"), "{refusal}");
    });
}

#[test]
fn a_large_node_id_works_in_both_views_and_keeps_its_records() {
    scenario(&[&BOTH_VIEWS[..], &["node.id=2147483000"]].concat(), async |server| {
        server.create("t", 3, &[]).await;
        for index in 0..3 {
            server.connect(0).await.produce_to("t", index, batch(&[[index as u8]])).await.unwrap();
        }
        server.crash_and_restart().await;
        assert_eq!(brokers(&mut server.connect(0).await).await, [(2_147_483_000, 9092)]);
        let of_cores = [(9352, 9194), (19_352, 9294), (2_147_483_000, 9094)];
        assert_eq!(brokers(&mut server.connect_to_core(0).await).await, of_cores);
        for index in 0..3 {
            assert_eq!(server.connect_to_core(index).await.values_of("t", index.into()).await, [[index as u8]]);
        }
    });
}

#[test]
fn nodes_whose_default_broker_ids_collide_form_a_cluster() {
    let world = World::new(1);
    let mut cluster = Cluster::new(&world, &[Role::Both], &[]);
    world.run(async {
        cluster.start().await;
        let second = cluster.add(Role::Broker, &["node.id=10001"]);
        cluster.start().await;
        let link = &mut cluster[second].connect(0).await;
        assert_eq!(brokers(link).await, [(1, 9092), (10_001, 9192), (20_001, 9092), (30_001, 9192)]);
        cluster.place("t", &[&[10_001, 30_001]], &[]).await;
        assert_eq!(cluster[NodeId(1)].connect(1).await.produce("t", batch(&["on both"])).await, Ok(0));
        cluster.pause(SECOND).await;
        assert_eq!(cluster[second].connect(1).await.texts("t").await, ["on both"]);
    });
}

#[test]
fn a_cluster_changes_its_view_one_node_at_a_time_and_hints_at_leaders_by_their_nodes() {
    let world = World::new(1);
    let mut cluster = Cluster::new(&world, &[Role::Both; 3], &["auto.leader.rebalance.enable=false"]);
    world.run(async {
        cluster.start().await;
        cluster.place("t", &[&[10_001, 10_002, 10_003]], &[]).await;
        for (node, listed) in cluster.nodes().into_iter().zip([5, 4, 3]) {
            cluster[node].stop().await;
            cluster[node].config.listeners[0].brokers = crate::config::AdvertisedBrokers::Nodes;
            cluster.start().await;
            cluster.await_full_isr("t", 0).await;
            assert_eq!(brokers(&mut cluster[node].connect(0).await).await.len(), listed);
            assert_eq!(cluster.produce("t", batch(&["x"])).await, Ok(i64::from(node.0) - 1));
        }
        let (leader, follower) = (cluster.leader("t", 0).await, cluster.followers("t", 0).await[0]);
        assert_eq!(cluster.await_leader("t", 0).await.replica_nodes, [1, 2, 3]);
        let refused = cluster[follower].connect(0).await.call(PRODUCE, &produce_request("t", 0, batch(&["x"]))).await;
        assert_eq!(refused.responses[0].partition_responses[0].current_leader.leader_id, leader.0);
        assert_eq!(Vec::from_iter(refused.node_endpoints.iter().map(|it| (it.node_id, it.port))), [(leader.0, 9092)]);
    });
}
