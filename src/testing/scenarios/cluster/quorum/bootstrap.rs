use super::*;

async fn cluster_ids(cluster: &Cluster) -> Vec<String> {
    let mut ids = Vec::new();
    for node in cluster.reachable_brokers() {
        ids.extend(cluster.all_metadata(node).await.unwrap().cluster_id);
    }
    ids.dedup();
    ids
}

#[test]
fn a_cluster_bootstraps_when_the_last_voter_starts_and_any_broker_forwards_requests() {
    for_scenarios(1, 3, &[], async |cluster| {
        cluster[ONE].boot();
        cluster[TWO].boot();
        cluster.pause(90 * SECOND).await;
        assert!(cluster.reachable_brokers().is_empty());
        cluster[TWO].stop().await;
        cluster.start().await;
        assert_eq!(cluster_ids(cluster).await.len(), 1);
        assert_eq!(ids(&cluster.quorum().await.current_voters), [1, 2, 3]);
        for node in cluster.nodes() {
            let name = format!("t{node}");
            assert_eq!(cluster.create_through(node, &name).await, Some(code::NONE));
            assert!(cluster.topics(node).await.contains(&name), "the reply waits for the node's own image");
        }
    });
}

#[test]
fn power_cuts_during_bootstrap_lead_to_one_cluster() {
    for_scenarios(40, 3, &["cores=1"], async |cluster| {
        let mut random = cluster.world.rng();
        for _ in 0..6 {
            for node in cluster.nodes() {
                if !cluster[node].is_running() {
                    cluster[node].boot();
                }
            }
            cluster.pause(Duration::from_micros(random.u64(..25_000))).await;
            cluster[NodeId(random.i32(1..=3))].cut_power();
        }
        cluster.start().await;
        assert_eq!(cluster_ids(cluster).await.len(), 1);
        assert_eq!(ids(&cluster.quorum().await.current_voters), [1, 2, 3]);
    });
}

#[test]
fn wiped_voters_neither_bootstrap_a_second_cluster_nor_vote() {
    scenario(3, &[], async |cluster| {
        cluster.nodes().into_iter().for_each(|node| cluster[node].kill());
        for node in [ONE, TWO] {
            cluster[node].wipe();
            cluster[node].boot();
        }
        cluster.pause(30 * SECOND).await;
        cluster[THREE].boot();
        cluster.pause(30 * SECOND).await;
        assert!(cluster.reachable_brokers().is_empty());
        assert!(cluster.nodes().into_iter().all(|node| cluster[node].is_running()));
    });
}

#[test]
fn each_voter_in_turn_is_wiped_or_corrupt_and_replaces_its_old_self() {
    scenario(3, &[], async |cluster| {
        cluster.create_through(ONE, "kept").await.unwrap();
        let before = cluster_ids(cluster).await;
        for node in cluster.nodes() {
            let old = directory_of(&cluster.quorum().await.current_voters, node);
            cluster[node].kill();
            if node == TWO {
                for log in cluster[node].files(LOG_DIR, ".log") {
                    cluster[node].machine.flip_byte(log, 30);
                }
            } else {
                cluster[node].wipe();
            }
            cluster.start().await;
            let is_replaced = |it: &PartitionData| {
                ids(&it.current_voters) == [1, 2, 3] && directory_of(&it.current_voters, node) != old
            };
            assert!(cluster.await_quorum("the new voter", is_replaced).await.observers.is_empty());
            assert_eq!(cluster.topics(node).await, ["kept"]);
        }
        assert_eq!(cluster_ids(cluster).await, before);
        assert_eq!(cluster[TWO].files(".damaged/", "mark").len(), 1);
    });
}

#[test]
fn a_node_that_was_offline_gets_a_snapshot_in_chunks() {
    scenario(3, &["metadata.log.max.record.bytes.between.snapshots=20000"], async |cluster| {
        cluster[THREE].stop().await;
        for round in 0..4 {
            let topic = |index| CreatableTopic {
                name: format!("{round}-{index:0>240}"),
                num_partitions: 1,
                replication_factor: 1,
                ..Default::default()
            };
            let request =
                CreateTopicsRequest { topics: (0..500).map(topic).collect(), timeout_ms: 30_000, ..Default::default() };
            assert!(cluster.ask(1, 7, &request).await.unwrap().topics.iter().all(|it| it.error_code == code::NONE));
        }
        cluster.start().await;
        assert_eq!(cluster.topics(THREE).await.len(), 2000);
        cluster[THREE].crash_and_restart().await;
        assert_eq!(cluster.topics(THREE).await, cluster.topics(ONE).await);
    });
}

#[test]
fn brokers_follow_dedicated_controllers_and_give_up_without_them() {
    scenario_of(
        &[Role::Controller, Role::Controller, Role::Controller, Role::Broker, Role::Broker],
        &[],
        async |cluster| {
            let (quorum, [four, five]) = (cluster.quorum().await, [4, 5].map(NodeId));
            assert_eq!((ids(&quorum.current_voters), ids(&quorum.observers)), (vec![1, 2, 3], vec![4, 5]));
            assert!(cluster[ONE].files("/journal/", "").is_empty());
            cluster[NodeId(quorum.leader_id)].kill();
            assert_eq!(cluster.create_through(four, "t").await, Some(code::NONE));
            let began = cluster.host().now();
            cluster[five].kill();
            cluster.await_brokers(four, &[four]).await;
            assert!(cluster.host().now() - began < 300 * MILLISECOND);

            let last = cluster.controller().await;
            cluster[last].stop().await;
            let failure = cluster[five].try_start().await.unwrap_err();
            assert!(
                failure.contains("initial.broker.registration.timeout.ms")
                    && failure.contains(&format!("node{last}:9093")),
                "{failure}"
            );
        },
    );
}
