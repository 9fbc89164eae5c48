//! Controller failover. All times are virtual, and so the same on any machine.

use super::*;

fn all_but(cluster: &Cluster, node: NodeId) -> Vec<NodeId> {
    cluster.nodes().into_iter().filter(|&other| other != node).collect()
}

#[test]
fn a_killed_controller_is_replaced_and_fenced_at_once() {
    for nodes in [3, 5] {
        for_scenarios(10, nodes, &["cores=1"], async |cluster| {
            for round in 0..3 {
                cluster.start().await;
                cluster.pause(SECOND).await;
                let (before, began) = (cluster.quorum().await, cluster.host().now());
                let (old, other) = (NodeId(before.leader_id), cluster.other_than(NodeId(before.leader_id)));
                cluster[old].kill();
                assert_eq!(cluster.create_through(other, &format!("t{round}")).await, Some(code::NONE));
                cluster.await_brokers(other, &all_but(cluster, old)).await;
                assert!(cluster.host().now() - began < 300 * MILLISECOND, "{:?}", cluster.host().now() - began);
                assert_eq!(cluster.quorum().await.leader_epoch, before.leader_epoch + 1, "no vote was split");
            }
        });
    }
}

#[test]
fn a_frozen_controller_is_replaced_after_the_timeout_and_comes_back_by_itself() {
    scenario(3, &[], async |cluster| {
        let (old, began) = (cluster.controller().await, cluster.host().now());
        let other = cluster.other_than(old);
        cluster[old].freeze();
        assert_eq!(cluster.create_through(other, "t").await, Some(code::NONE));
        assert!(cluster.host().now() - began < 2500 * MILLISECOND);
        cluster.await_brokers(other, &all_but(cluster, old)).await;
        assert!(cluster.host().now() - began < 3 * SECOND);
        let term = cluster.quorum().await.leader_epoch;
        cluster[old].thaw();
        cluster.await_brokers(other, &cluster.nodes()).await;
        assert_eq!((cluster.quorum().await.leader_epoch, cluster.topics(old).await), (term, vec!["t".into()]));
    });
}

#[test]
fn broken_connections_and_idle_time_change_nothing() {
    scenario(3, &[], async |cluster| {
        cluster.pause(SECOND).await;
        let before = cluster.quorum().await;
        for (one, other) in [("node1", "node2"), ("node2", "node3"), ("node3", "node1")] {
            cluster.world.reset(one, other);
            cluster.pause(20 * SECOND).await;
        }
        let after = cluster.quorum().await;
        assert_eq!((after.leader_epoch, after.high_watermark), (before.leader_epoch, before.high_watermark));
    });
}

#[test]
fn a_controller_that_is_cut_off_gives_no_answer_from_its_stale_image() {
    scenario(3, &[], async |cluster| {
        let old = cluster.controller().await;
        assert_eq!(cluster.create_through(old, "t").await, Some(code::NONE));
        cluster.isolate(old);
        assert_eq!(cluster.create_through(old, "t").await, None, "that it exists is not known any more");
        assert_eq!(cluster.create_through(cluster.other_than(old), "u").await, Some(code::NONE));
        cluster.heal();
        assert_eq!(cluster.create_through(old, "u").await, Some(code::TOPIC_ALREADY_EXISTS));
        assert_eq!(cluster.topics(old).await, ["t", "u"]);
    });
}

#[test]
fn a_controller_that_cannot_write_steps_down_and_is_fenced_until_it_can() {
    scenario(3, &[], async |cluster| {
        let old = cluster.controller().await;
        let other = cluster.other_than(old);
        cluster[old].machine.fail_writes(true);
        // The followers may have stored the first attempt.
        assert!(matches!(cluster.create_through(other, "t").await, Some(code::NONE | code::TOPIC_ALREADY_EXISTS)));
        cluster.await_brokers(other, &all_but(cluster, old)).await;
        cluster[old].machine.fail_writes(false);
        cluster.await_brokers(other, &cluster.nodes()).await;
        assert_eq!(cluster.topics(old).await, ["t"]);
        assert_ne!(cluster.controller().await, old);
    });
}

#[test]
fn a_controller_transfers_leadership_before_it_stops() {
    scenario(3, &[], async |cluster| {
        let (old, began) = (cluster.controller().await, cluster.host().now());
        cluster[old].stop().await;
        assert_ne!(cluster.controller().await, old);
        cluster.await_brokers(cluster.other_than(old), &all_but(cluster, old)).await;
        assert!(cluster.host().now() - began < 100 * MILLISECOND);
    });
}

#[test]
fn a_whole_cluster_stops_at_once_or_in_turn_without_hanging() {
    for_scenarios(12, 3, &[], async |cluster| {
        let mut random = cluster.world.rng();
        for gap in [0, 3, 200] {
            cluster.start().await;
            let (mut nodes, began) = (cluster.nodes(), cluster.host().now());
            random.shuffle(&mut nodes);
            for &node in &nodes {
                cluster[node].terminate();
                cluster.pause(gap * MILLISECOND).await;
            }
            for node in nodes {
                cluster[node].stop().await;
            }
            assert!(cluster.host().now() - began < SECOND + SECOND / 2, "{:?}", cluster.host().now() - began);
        }
    });
}

#[test]
fn a_node_that_is_unregistered_stops_and_says_why() {
    scenario(3, &[], async |cluster| {
        let request = crate::protocol::wire::unregister_broker::UnregisterBrokerRequest { broker_id: 3 };
        assert_eq!(cluster.ask(1, 0, &request).await.unwrap().error_code, code::NONE);
        assert!(cluster.await_failure(THREE).await.contains("node 3 has been unregistered"));
    });
}

#[test]
fn a_controller_that_comes_back_wiped_before_the_election_is_fenced_at_once() {
    scenario(3, &[], async |cluster| {
        let (old, began) = (cluster.controller().await, cluster.host().now());
        let other = cluster.other_than(old);
        cluster[old].kill();
        cluster[old].wipe();
        cluster[old].boot();
        cluster.await_brokers(other, &all_but(cluster, old)).await;
        assert!(cluster.host().now() - began < 300 * MILLISECOND);
    });
}

#[test]
fn a_clean_shutdown_is_trusted_after_a_reboot() {
    scenario(3, &[], async |cluster| {
        cluster.place("t", &[&[1, 2]], &[]).await;
        assert_eq!(cluster.produce("t", batch(&["a"])).await, Ok(0));
        for node in cluster.nodes() {
            cluster[node].stop().await;
            cluster[node].cut_power();
        }
        cluster[THREE].boot();
        cluster[ONE].start().await;
        assert_eq!(cluster.leader("t", 0).await, ONE, "after an unclean shutdown it would wait for the other");
    });
}
