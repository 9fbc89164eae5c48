//! What an acknowledged write survives under default settings, and which replicas may lead after data loss.

use super::client::{PRODUCE, produce_request};
use super::replication::{N1, N2, data_scenario};
use super::*;
use crate::protocol::wire::produce::ProduceRequest;

/// The number of fsyncs that node 1 does while five writes are acknowledged. The batches are large enough to go
/// directly to the segment.
async fn fsyncs_before_acks(cluster: &Cluster, acks: i16) -> u64 {
    let (mut link, fsyncs) = (cluster.leader_link("t", 0).await, || cluster[N1].machine.stats().syncs);
    let request = ProduceRequest { acks, ..produce_request("t", 0, batch(&[[7; 40_000]])) };
    link.call(PRODUCE, &request).await;
    cluster.pause(20 * SECOND).await;
    let before = fsyncs();
    for _ in 0..5 {
        link.call(PRODUCE, &request).await;
    }
    fsyncs() - before
}

#[test]
fn only_acks_all_on_the_only_copy_waits_for_an_fsync_and_any_flush_setting_replaces_that() {
    type Case = (&'static [i32], i16, &'static [&'static str], &'static [(&'static str, &'static str)], u64);
    let cases: [Case; 7] = [
        (&[1], -1, &[], &[], 5),
        (&[1], 1, &[], &[], 0),
        (&[1, 2], -1, &[], &[], 0),
        (&[1], -1, &[], &[("flush.messages", "9223372036854775807")], 0),
        (&[1], -1, &[], &[("flush.ms", "500")], 0),
        (&[1], -1, &["log.flush.interval.ms=500"], &[], 0),
        (&[1, 2], -1, &[], &[("flush.messages", "1")], 5),
    ];
    for (replicas, acks, node_settings, topic_settings, expected) in cases {
        data_scenario(node_settings, async |cluster| {
            cluster.place("t", &[replicas], topic_settings).await;
            let fsyncs = fsyncs_before_acks(cluster, acks).await;
            assert_eq!(fsyncs, expected, "{replicas:?} {acks} {node_settings:?} {topic_settings:?}");
        });
    }
}

#[test]
fn a_sole_replica_keeps_every_acknowledged_record_through_a_power_cut() {
    scenario(1, &[], async |cluster| {
        cluster.create("t", 1, &[]).await;
        let texts = Vec::from_iter((0..12).map(|nth| "x".repeat([1, 40_000, 9000][nth % 3])));
        for (offset, text) in (0..).zip(&texts) {
            assert_eq!(cluster.produce("t", batch(&[text])).await, Ok(offset));
            cluster[N1].cut_power();
            cluster.start().await;
        }
        assert!(cluster.texts("t").await == texts);
    });
}

#[test]
fn a_batch_that_waited_for_the_last_follower_is_fsynced_before_it_is_acknowledged() {
    data_scenario(&["min.insync.replicas=1"], async |cluster| {
        cluster.place("t", &[&[1, 2]], &[]).await;
        for offset in 0..12 {
            cluster.await_full_isr("t", 0).await;
            let mut link = cluster.leader_link("t", 0).await;
            cluster[N2].freeze();
            link.send(PRODUCE, &produce_request("t", 0, batch(&["a".repeat(5000)]))).await.unwrap();
            cluster.pause(SECOND / 500).await;
            cluster[N2].kill();
            assert_eq!(link.acknowledgement().await.unwrap().base_offset, offset);
            cluster[N1].cut_power();
            cluster[N1].start().await;
            assert_eq!(cluster.texts("t").await.len() as i64, offset + 1);
            cluster.start().await;
        }
    });
}

#[test]
fn a_replica_is_not_trusted_after_a_failed_fsync_or_a_remount() {
    for (fails_fsync, remounts) in [(false, false), (true, false), (false, true)] {
        data_scenario(&[], async |cluster| {
            cluster.place("t", &[&[1, 2]], &[]).await;
            cluster.produce("t", batch(&["a"])).await.unwrap();
            cluster.pause(20 * SECOND).await;
            cluster[N2].kill();
            cluster.await_isr("t", 0, &[N1]).await;
            if fails_fsync {
                cluster[N1].machine.fail_next_sync();
                let request = ProduceRequest { acks: 1, ..produce_request("t", 0, batch(&["a"])) };
                cluster.ask(1, PRODUCE, &request).await;
                cluster.pause(2 * SECOND).await;
                assert!(cluster[N1].halted().is_some());
            }
            cluster[N1].kill();
            remounts.then(|| cluster[N1].machine.remount());
            cluster[N1].start().await;
            cluster.pause(10 * SECOND).await;
            let leader = cluster.view(N1, "t", 0).await.unwrap().leader_id;
            assert_eq!(leader, if fails_fsync || remounts { -1 } else { 1 });
            cluster.start().await;
            assert_eq!(cluster.texts("t").await, ["a"]);
        });
    }
}

#[test]
fn a_sole_replica_that_has_lost_records_stays_offline_until_an_unclean_election() {
    for lost in ["/data", "/data/t-0", "/data/journal/0"] {
        data_scenario(&[], async |cluster| {
            cluster.place("t", &[&[1]], &[]).await;
            cluster.place("reckless", &[&[1]], &[("unclean.leader.election.enable", "true")]).await;
            cluster.produce("t", batch(&["a"])).await.unwrap();
            cluster[N1].stop().await;
            cluster[N1].machine.remove(lost);
            for _ in 0..2 {
                cluster.start().await;
                cluster.pause(20 * SECOND).await;
                assert_eq!(cluster.view(N1, "t", 0).await.unwrap().leader_id, -1, "{lost}");
                assert_eq!(cluster.leader("reckless", 0).await, N1);
                cluster[N1].stop().await;
            }
            cluster.start().await;
            cluster.elect_uncleanly().await;
            assert_eq!(cluster.produce("t", batch(&["b"])).await, Ok(lost.contains("journal").into()));
        });
    }
}

#[test]
fn the_journalled_records_of_a_sole_replica_whose_directory_is_missing_are_set_aside() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1]], &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        cluster.pause(20 * SECOND).await;
        cluster.produce("t", batch(&["b"])).await.unwrap();
        cluster[N1].kill();
        cluster[N1].machine.remove("/data/t-0");
        cluster.start().await;
        let kept = cluster[N1].machine.read_file(&cluster[N1].files("/stray/", "/t-0/00000000000000000001.log")[0]);
        assert_eq!(crate::protocol::record::values(&kept), [(crate::model::Offset(1), b"b".to_vec())]);
    });
}

#[test]
fn a_leader_fsyncs_committed_records_as_soon_as_its_last_follower_leaves() {
    data_scenario(&["min.insync.replicas=1"], async |cluster| {
        cluster.place("t", &[&[1, 2]], &[]).await;
        for count in 1..12 {
            cluster.await_full_isr("t", 0).await;
            cluster.produce("t", batch(&["a".repeat(5000)])).await.unwrap();
            cluster[N2].kill();
            while cluster.view(N1, "t", 0).await.unwrap().isr_nodes.len() > 1 {}
            cluster.pause(SECOND / 50).await;
            cluster[N1].cut_power();
            cluster[N1].start().await;
            assert_eq!(cluster.texts("t").await.len(), count);
            cluster.start().await;
        }
    });
}
