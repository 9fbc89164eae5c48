//! A new quorum from one survivor, and what becomes of the old members.

use super::voters::add;
use super::*;
use crate::protocol::wire::init_producer_id::InitProducerIdRequest;

async fn producer_id(cluster: &Cluster, node: NodeId) -> i64 {
    let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
    let init = async || cluster.ask(node.0, 4, &request).await.filter(|it| it.error_code == code::NONE).ok_or(());
    cluster.eventually("a producer id", init).await.producer_id
}

async fn expect_fenced(cluster: &mut Cluster, node: NodeId) {
    let failure = cluster.await_failure(node).await;
    assert!(failure.contains("this node is fenced") && failure.contains(LOG_DIR), "{failure}");
}

#[test]
fn a_survivor_becomes_a_quorum_that_empty_nodes_join() {
    for_scenarios(6, 3, &[], async |cluster| {
        cluster.start().await;
        cluster.create("t", 1, &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        let (id, mut lost) = (cluster.all_metadata(ONE).await.unwrap().cluster_id, cluster.nodes());
        let survivor = lost.remove(cluster.world.rng().usize(..3));
        assert!(cluster[survivor].recover_quorum().await.unwrap_err().contains("stop it first"));
        for &node in &lost {
            cluster[node].cut_power();
            cluster[node].wipe();
        }
        assert!(cluster[lost[0]].recover_quorum().await.unwrap_err().contains("holds no metadata log"));
        // One replacement is already waiting, and has heard of the old quorum.
        cluster[lost[0]].boot();
        cluster.pause(5 * SECOND).await;
        cluster[survivor].stop().await;

        cluster[survivor].recover_quorum().await.unwrap();
        cluster.start().await;
        assert_eq!(cluster.produce("t", batch(&["b"])).await, Ok(1));
        for &node in &lost {
            assert_eq!(add(cluster, node, Uuid::ZERO).await, code::NONE);
        }
        cluster.await_full_isr("t", 0).await;
        cluster[survivor].kill();
        cluster[lost[0]].crash_and_restart().await;
        assert_eq!(cluster.texts("t").await, ["a", "b"]);
        assert_eq!(cluster.all_metadata(lost[1]).await.unwrap().cluster_id, id);
    });
}

#[test]
fn a_running_old_majority_is_fenced_and_none_of_its_numbers_is_used_again() {
    for_scenarios(6, 3, &[], async |cluster| {
        cluster.start().await;
        cluster.place("t", &[&[3, 1, 2]], &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        cluster[THREE].kill();
        // Node 3 sees none of this, and still believes that it leads.
        for node in [ONE, TWO, ONE] {
            cluster[node].crash_and_restart().await;
        }
        cluster.produce("t", batch(&["b"])).await.unwrap();
        cluster.create_through(ONE, "unseen").await.unwrap();
        let (old_id, old_epoch) = (producer_id(cluster, ONE).await, cluster.await_leader("t", 0).await.leader_epoch);

        cluster[THREE].recover_quorum().await.unwrap();
        cluster[THREE].start().await;
        for node in [ONE, TWO] {
            expect_fenced(cluster, node).await;
        }
        assert!(producer_id(cluster, THREE).await > old_id);
        assert_eq!(cluster.topics(THREE).await, ["t"]);
        assert_eq!(cluster.view(THREE, "t", 0).await.unwrap().leader_id, -1);

        // They stay fenced where they could form a majority undisturbed.
        cluster[THREE].stop().await;
        for node in [ONE, TWO] {
            assert!(cluster[node].try_start().await.unwrap_err().contains("this node is fenced"));
            assert!(cluster[node].recover_quorum().await.unwrap_err().contains("this node is fenced"));
            cluster[node].machine.remove(LOG_DIR);
        }
        cluster.start().await;
        assert_eq!(cluster.texts("t").await, ["a", "b"]);
        assert!(cluster.await_leader("t", 0).await.leader_epoch > old_epoch);
        cluster.await_full_isr("t", 0).await;
    });
}

#[test]
fn an_old_majority_that_has_gone_on_alone_loses_its_writes_to_the_new_quorum() {
    for_scenarios(4, 3, &["min.insync.replicas=1"], async |cluster| {
        cluster.start().await;
        cluster.create("t", 1, &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        cluster.isolate(THREE);
        cluster[THREE].kill();
        cluster.produce("t", batch(&["old", "old"])).await.unwrap();
        [ONE, TWO].into_iter().for_each(|node| cluster[node].kill());
        cluster.heal();

        // A second recovery fences the first one's predecessors too.
        for _ in 0..2 {
            cluster[THREE].recover_quorum().await.unwrap();
        }
        cluster[THREE].start().await;
        cluster.elect_uncleanly().await;
        assert_eq!(cluster.produce("t", batch(&["new"])).await, Ok(1));
        [ONE, TWO].into_iter().for_each(|node| cluster[node].boot());
        for node in [ONE, TWO] {
            expect_fenced(cluster, node).await;
            cluster[node].machine.remove(LOG_DIR);
        }
        cluster.start().await;
        cluster.await_full_isr("t", 0).await;
        cluster[THREE].stop().await;
        cluster.start().await;
        for node in cluster.nodes() {
            super::super::replication::await_texts(cluster, node, &["a", "new"]).await;
        }
    });
}

#[test]
fn brokers_rejoin_a_recovered_dedicated_controller_with_all_their_records() {
    let roles = [Role::Broker, Role::Broker, Role::Broker, Role::Controller, Role::Controller, Role::Controller];
    scenario_of(&roles, &[], async |cluster| {
        cluster.create("t", 1, &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        [4, 5, 6].into_iter().for_each(|node| cluster[NodeId(node)].cut_power());
        // Leaders go on without a quorum.
        cluster.produce("t", batch(&["b"])).await.unwrap();
        cluster[NodeId(6)].recover_quorum().await.unwrap();
        cluster[NodeId(6)].start().await;
        for node in cluster.brokers() {
            expect_fenced(cluster, node).await;
            cluster[node].machine.remove(LOG_DIR);
            cluster[node].start().await;
        }
        assert_eq!(cluster.produce("t", batch(&["c"])).await, Ok(2));
        assert_eq!(cluster.texts("t").await, ["a", "b", "c"]);
    });
}

#[test]
fn a_power_cut_during_the_recovery_leaves_a_log_that_can_be_recovered() {
    for_scenarios(12, 3, &[], async |cluster| {
        cluster.start().await;
        cluster.place("t", &[&[1]], &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        cluster.nodes().into_iter().for_each(|node| cluster[node].kill());
        let cut = async {
            cluster.pause(MILLISECOND * cluster.world.rng().u32(..80) / 10).await;
            cluster[ONE].machine.cut_power();
        };
        _ = futures_lite::future::zip(cluster[ONE].recover_quorum(), cut).await;
        cluster[ONE].recover_quorum().await.unwrap();
        cluster[ONE].start().await;
        assert_eq!(cluster.texts("t").await, ["a"]);
    });
}
