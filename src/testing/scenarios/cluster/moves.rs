//! Reassignment of replicas to other nodes and other cores.

use super::replication::{N1, N2, N3, await_texts, data_scenario};
use super::*;
use crate::protocol::wire::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use crate::testing::scenarios::settings::{SET, edit};

pub async fn reassign(cluster: &Cluster, replicas: &[i32]) {
    let partitions = vec![ReassignablePartition { partition_index: 0, replicas: Some(replicas.to_vec()) }];
    let topics = vec![ReassignableTopic { name: "t".into(), partitions }];
    let request = AlterPartitionReassignmentsRequest { topics, ..Default::default() };
    let response = cluster.ask(cluster.reachable_brokers()[0].0, 1, &request).await.unwrap();
    assert_eq!(response.responses[0].partitions[0].error_code, code::NONE);
}

async fn await_replicas(cluster: &Cluster, replicas: &[i32]) {
    cluster.await_partition("t", 0, "its new replicas", |it| it.replica_nodes == replicas).await;
    cluster.await_full_isr("t", 0).await;
}

#[test]
fn a_replica_moves_to_another_node_and_back_and_leaves_no_files() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1]], &[("min.insync.replicas", "1")]).await;
        assert_eq!(cluster.produce("t", numbered(7, 0, &["a"])).await, Ok(0));
        cluster.pause(10 * SECOND).await;
        for (replicas, left) in [([10_002], N1), ([1], N2)] {
            reassign(cluster, &replicas).await;
            await_replicas(cluster, &replicas).await;
            assert_eq!(cluster.produce("t", numbered(7, 0, &["a"])).await, Ok(0));
            cluster.pause(10 * SECOND).await;
            assert!(cluster[left].files("/t-0/", "").is_empty());
        }
        assert_eq!(cluster.texts("t").await, ["a"]);
    });
}

#[test]
fn replicas_move_between_cores_without_a_copy() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        let large = "x".repeat(500_000);
        let mut texts = vec![large.as_str()];
        cluster.produce("t", numbered(7, 0, &texts)).await.unwrap();
        let written = |cluster: &Cluster| cluster[N1].machine.stats().bytes_sent;
        let before = written(cluster);
        for (sequence, replicas) in (1..).zip([[10_001, 2, 3], [10_001, 10_002, 3], [1, 2, 10_003]]) {
            reassign(cluster, &replicas).await;
            assert_eq!(cluster.produce("t", numbered(7, sequence, &["y"])).await, Ok(sequence.into()));
            await_replicas(cluster, &replicas).await;
            texts.push("y");
        }
        assert!(written(cluster) - before < 100_000);
        [N1, N2, N3].into_iter().for_each(|node| cluster[node].kill());
        cluster.start().await;
        for node in [N1, N2, N3] {
            await_texts(cluster, node, &texts).await;
        }
    });
}

#[test]
fn a_produce_that_waits_during_a_move_between_cores_is_acknowledged() {
    for replicas in [[10_001, 2, 3], [1, 10_002, 3], [10_001, 10_002, 10_003]] {
        data_scenario(&[], async |cluster| {
            cluster.place("t", &[&[1, 2, 3]], &[]).await;
            cluster.produce("t", batch(&["a"])).await.unwrap();
            let mut link = cluster.leader_link("t", 0).await;
            cluster.cut(N1, N3);
            let move_meanwhile = async {
                cluster.pause(SECOND / 10).await;
                reassign(cluster, &replicas).await;
                cluster.pause(SECOND / 2).await;
                cluster.world.heal();
            };
            let (answer, ()) = futures_lite::future::zip(link.produce("t", batch(&["b"])), move_meanwhile).await;
            assert_eq!(answer, Ok(1), "{replicas:?}");
            assert_eq!(cluster.texts("t").await, ["a", "b"]);
        });
    }
}

#[test]
fn a_node_restarts_with_a_different_core_count() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[10_001, 2, 3]], &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        cluster[N1].kill();
        cluster[N1].config.cores = Some(1);
        cluster.produce("t", batch(&["b"])).await.unwrap();
        cluster.start().await;
        await_replicas(cluster, &[1, 2, 3]).await;
        await_texts(cluster, N1, &["a", "b"]).await;
    });
}

#[test]
fn either_throttle_slows_a_move_to_its_rate() {
    for (side, node) in [("leader", "1"), ("follower", "2")] {
        data_scenario(&[], async |cluster| {
            cluster.place("t", &[&[1]], &[("min.insync.replicas", "1")]).await;
            let mut link = cluster.leader_link("t", 0).await;
            for _ in 0..100 {
                link.produce("t", batch(&[vec![7; 100_000]])).await.unwrap();
            }
            edit(&mut link, (2, "t"), &format!("{side}.replication.throttled.replicas"), SET, &format!("0:{node}"))
                .await;
            edit(&mut link, (4, node), &format!("{side}.replication.throttled.rate"), SET, "500000").await;
            let began = cluster.host().now();
            reassign(cluster, &[2]).await;
            await_replicas(cluster, &[2]).await;
            let seconds = (cluster.host().now() - began).as_secs();
            assert!((15..=22).contains(&seconds), "{side}: {seconds} s");
        });
    }
}
