//! Replicas that come back with data missing, or after a long time.

use super::replication::{N1, N2, N3, await_texts, data_scenario};
use super::*;
use crate::model::Timestamp;
use crate::protocol::record::BatchBuilder;
use crate::testing::scenarios::compaction::{COMPACT, FAST_CLEANUP, keyed, log_summary};

async fn write_keys(cluster: &Cluster, batches: &[&str]) {
    for text in batches {
        cluster.produce("t", keyed(BatchBuilder::default(), Timestamp(5), text)).await.unwrap();
    }
}

async fn place_compacted(cluster: &Cluster) {
    let settings = [("delete.retention.ms", "1000"), ("min.insync.replicas", "1")];
    cluster.place("t", &[&[1, 2, 3]], &[&COMPACT[..], &settings].concat()).await;
}

#[test]
fn a_tombstone_waits_for_an_absent_replica() {
    data_scenario(&FAST_CLEANUP, async |cluster| {
        place_compacted(cluster).await;
        write_keys(cluster, &["k=1"]).await;
        cluster[N3].stop().await;
        write_keys(cluster, &["k", "a=1", "a=2"]).await;
        cluster.pause(30 * SECOND).await;
        for node in [N1, N2] {
            assert_eq!(log_summary(&mut cluster.replica(node, "t", 0).await).await, "1:k 2:a=1 3:a=2");
        }
        cluster.start().await;
        cluster.await_full_isr("t", 0).await;
        write_keys(cluster, &["a=3"]).await;
        cluster.pause(30 * SECOND).await;
        [N1, N2].into_iter().for_each(|node| cluster[node].kill());
        assert_eq!(log_summary(&mut cluster.leader_link("t", 0).await).await, "3:a=2 4:a=3");
    });
}

#[test]
fn a_wiped_node_copies_a_compacted_log_with_its_gaps_and_epochs() {
    data_scenario(&FAST_CLEANUP, async |cluster| {
        place_compacted(cluster).await;
        write_keys(cluster, &["a=1", "b=1", "k=1"]).await;
        cluster[N1].crash_and_restart().await;
        cluster.await_full_isr("t", 0).await;
        write_keys(cluster, &["k", "a=2", "c=1", "c=2", "d=1"]).await;
        cluster.pause(30 * SECOND).await;
        cluster[N3].kill();
        cluster[N3].wipe();
        cluster.start().await;
        cluster.await_full_isr("t", 0).await;
        [N1, N2].into_iter().for_each(|node| cluster[node].kill());
        write_keys(cluster, &["e=1"]).await;
        let mut link = cluster.leader_link("t", 0).await;
        assert_eq!(log_summary(&mut link).await, "1:b=1 4:a=2 6:c=2 7:d=1 8:e=1");
    });
}

#[test]
fn a_wiped_node_does_not_lead_even_if_it_is_the_only_one_up() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1, 2]], &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        [N1, N2].into_iter().for_each(|node| cluster[node].kill());
        cluster[N1].wipe();
        cluster.pause(10 * SECOND).await;
        cluster[N1].start().await;
        cluster.pause(20 * SECOND).await;
        assert_eq!(cluster.view(N1, "t", 0).await.unwrap().leader_id, -1);
        cluster.start().await;
        await_texts(cluster, N1, &["a"]).await;
    });
}

#[test]
fn a_replica_that_has_lost_its_files_is_not_elected() {
    for (part, ending) in [("/t-0/", ".log"), ("/t-0/", ""), ("/journal/0/", "checkpoint")] {
        data_scenario(&[], async |cluster| {
            cluster.place("t", &[&[1, 2]], &[]).await;
            cluster.produce("t", batch(&["a"])).await.unwrap();
            cluster[N2].stop().await;
            cluster[N1].stop().await;
            let path = cluster[N1].files(part, ending).remove(0);
            cluster[N1].machine.remove(if ending.is_empty() { path.parent().unwrap() } else { &path });
            cluster[N1].start().await;
            cluster.pause(10 * SECOND).await;
            assert_eq!(cluster.view(N1, "t", 0).await.unwrap().leader_id, -1, "{path:?}");
            cluster.start().await;
            await_texts(cluster, N1, &["a"]).await;
        });
    }
}

#[test]
fn a_replica_whose_disk_refuses_writes_is_not_waited_for() {
    for node in [N1, N2] {
        data_scenario(&[], async |cluster| {
            cluster.place("t", &[&[1, 2, 3]], &[]).await;
            cluster.produce("t", numbered(7, 0, &["a"])).await.unwrap();
            cluster[node].machine.fail_writes(true);
            let began = cluster.host().now();
            let mut link = cluster.leader_link("t", 0).await;
            if link.produce("t", numbered(7, 1, &["b"])).await.is_err() {
                cluster.pause(SECOND).await;
                link = super::harness::dial(&cluster.host(), 2).await.unwrap();
                assert_eq!(link.produce("t", numbered(7, 1, &["b"])).await, Ok(1));
            }
            assert!(cluster.host().now() - began < 2 * SECOND);
            cluster[node].machine.fail_writes(false);
            cluster.await_full_isr("t", 0).await;
            await_texts(cluster, node, &["a", "b"]).await;
        });
    }
}

#[test]
fn after_a_power_cut_everywhere_the_longest_fsynced_log_leads() {
    scenario(3, &[], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[("flush.messages", "1")]).await;
        for value in ["a", "b"] {
            cluster.produce("t", batch(&[value])).await.unwrap();
        }
        [N1, N2, N3].into_iter().for_each(|node| cluster[node].cut_power());
        cluster.start().await;
        assert_eq!(cluster.texts("t").await, ["a", "b"]);
    });
}

#[test]
fn after_an_outage_the_replica_that_kept_its_power_leads_whoever_returns_first() {
    scenario(3, &["min.insync.replicas=1"], async |cluster| {
        cluster.place("t", &[&[2, 3, 1]], &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        cluster[N1].kill();
        [N2, N3].into_iter().for_each(|node| cluster[node].cut_power());
        [N1, N2].into_iter().for_each(|node| cluster[node].boot());
        cluster.pause(5 * SECOND).await;
        cluster.start().await;
        assert_eq!(cluster.leader("t", 0).await, N1);
        assert_eq!(cluster.texts("t").await, ["a"]);
    });
}

#[test]
fn the_brokers_min_isr_applies_though_the_controllers_config_lacks_it() {
    let world = World::new(1);
    let mut cluster = Cluster::new(&world, &[Role::Broker, Role::Broker, Role::Controller], &[]);
    cluster[N3].config.topic_defaults.min_insync_replicas = 1;
    world.run(async {
        cluster.start().await;
        cluster.place("t", &[&[1, 2]], &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        cluster[N2].kill();
        cluster.await_isr("t", 0, &[N1]).await;
        cluster[N1].kill();
        cluster[N1].wipe();
        cluster.start().await;
        assert_eq!(cluster.texts("t").await, ["a"]);
    });
}

#[test]
fn corruption_that_looks_like_a_torn_tail_makes_a_replica_ineligible() {
    let large = "x".repeat(40_000);
    for (value, part, ending) in [(large.as_str(), "/t-0/", ".log"), ("a", "/journal/0/", ".journal")] {
        data_scenario(&[], async |cluster| {
            cluster.place("t", &[&[1, 2]], &[]).await;
            cluster.produce("t", batch(&[value])).await.unwrap();
            [N1, N2].into_iter().for_each(|node| cluster[node].kill());
            let file = cluster[N1].files(part, ending).remove(0);
            cluster[N1].machine.flip_byte(file, 100);
            cluster[N1].start().await;
            cluster.pause(10 * SECOND).await;
            assert_eq!(cluster.view(N1, "t", 0).await.unwrap().leader_id, -1, "{part}");
            cluster.start().await;
            await_texts(cluster, N1, &[value]).await;
        });
    }
}

#[test]
fn a_topic_that_was_made_while_one_replica_was_up_outlives_that_replica() {
    data_scenario(&[], async |cluster| {
        [N2, N3].into_iter().for_each(|node| cluster[node].kill());
        cluster.pause(SECOND).await;
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        cluster[N1].kill();
        cluster[N1].wipe();
        cluster.start().await;
        assert_eq!(cluster.produce("t", batch(&["a"])).await, Ok(0));
    });
}
