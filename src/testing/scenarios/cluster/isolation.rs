//! The transaction state that every replica keeps.

use super::moves::reassign;
use super::replication::{N1, N2, N3, data_scenario};
use super::*;
use crate::model::{NodeId, ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::protocol::record::BatchBuilder;
use crate::protocol::wire::delete_records::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};
use crate::protocol::wire::produce::ProduceRequest;
use crate::testing::scenarios::client::{offsets_of, produce_request};
use crate::testing::scenarios::compaction::{COMPACT, FAST_CLEANUP, keyed};
use crate::testing::scenarios::isolation::{aborted, committed};
use crate::testing::scenarios::txn_producer::TxnProducer;

const SETTINGS: [&str; 2] = ["transaction.state.log.num.partitions=2", "transaction.state.log.replication.factor=3"];

/// Waits until a replica has this last stable offset and high watermark. Returns the offsets and aborted transactions
/// that a read_committed fetch at `from` gets.
async fn await_ends(cluster: &Cluster, node: NodeId, from: i64, ends: (i64, i64)) -> (Vec<i64>, Vec<i64>) {
    let check = async || {
        let data = cluster.replica(node, "t", 0).await.fetch_with(&committed(from)).await.remove(0);
        let found = (data.last_stable_offset, data.high_watermark);
        if found == ends { Ok((offsets_of(&data), aborted(&data))) } else { Err((data.error_code, found)) }
    };
    cluster.eventually("a replica's last stable offset", check).await
}

/// Writes `text`, as [`keyed`] reads it, in a transaction of its own, which it leaves open.
async fn begin(cluster: &Cluster, writer: &TxnProducer, topic: &str, text: &str) {
    let mut builder = BatchBuilder::default();
    builder.producer(ProducerId(writer.producer), ProducerEpoch(writer.epoch), Sequence(0)).transactional();
    let request = produce_request(topic, 0, keyed(builder, Timestamp(5), text));
    let request = ProduceRequest { transactional_id: Some(writer.id.clone()), ..request };
    let attempt = async || {
        let reply = cluster.leader_link(topic, 0).await.call(12, &request).await;
        Some(reply.responses[0].partition_responses[0].error_code).filter(|&it| it != code::NONE).map_or(Ok(()), Err)
    };
    cluster.eventually("a transaction to begin", attempt).await;
}

#[test]
fn followers_hold_readers_back_and_a_transaction_outlasts_its_leader_and_its_core() {
    data_scenario(&SETTINGS, async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        let mut writer = TxnProducer::init(&cluster[N2], "w", true).await;
        begin(cluster, &writer, "t", "a=1").await;
        writer.end(false).await;
        begin(cluster, &writer, "t", "a=2").await;
        for node in [N1, N2, N3] {
            assert_eq!(await_ends(cluster, node, 0, (2, 3)).await, (vec![0, 1], vec![0]));
        }
        reassign(cluster, &[1, 10_002, 3]).await;
        cluster.await_partition("t", 0, "another core", |it| it.isr_nodes.contains(&10_002)).await;
        cluster[N1].kill();
        assert_eq!(cluster.leader("t", 0).await, N2);
        assert_eq!(await_ends(cluster, N2, 0, (2, 3)).await, (vec![0, 1], vec![0]));
        writer.end(false).await;
        for node in [N2, N3] {
            assert_eq!(await_ends(cluster, node, 0, (4, 4)).await, (vec![0, 1, 2, 3], vec![0, 2]));
        }
    });
}

#[test]
fn a_follower_whose_log_restarts_in_the_middle_of_a_transaction_tracks_the_rest_of_it() {
    data_scenario(&SETTINGS, async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        let mut writer = TxnProducer::init(&cluster[N1], "w", true).await;
        begin(cluster, &writer, "t", "a=1").await;
        cluster[N3].stop().await;
        cluster.pause(10 * SECOND).await;
        let link = &mut cluster.leader_link("t", 0).await;
        for sequence in 1..3 {
            writer.write(link, "t", 0, sequence).await.unwrap();
        }
        let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset: 2 }];
        let topics = vec![DeleteRecordsTopic { name: "t".into(), partitions }];
        link.call(2, &DeleteRecordsRequest { topics, timeout_ms: 5000 }).await;
        cluster.start().await;
        assert_eq!(await_ends(cluster, N3, 2, (2, 3)).await, (vec![], vec![]));
        writer.end(false).await;
        assert_eq!(await_ends(cluster, N3, 2, (4, 4)).await, (vec![2, 3], vec![2]));
    });
}

#[test]
fn a_marker_waits_for_an_absent_replica_that_holds_its_records() {
    data_scenario(&[&SETTINGS[..], &FAST_CLEANUP].concat(), async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[&COMPACT[..], &[("delete.retention.ms", "1000")]].concat()).await;
        let mut writer = TxnProducer::init(&cluster[N1], "w", true).await;
        begin(cluster, &writer, "t", "k=1").await;
        writer.end(true).await;
        begin(cluster, &writer, "t", "k=2").await;
        cluster[N3].stop().await;
        writer.end(false).await;
        let mut churn = async |cluster: &Cluster| {
            for _ in 0..3 {
                begin(cluster, &writer, "t", "x=1").await;
                writer.end(true).await;
                cluster.pause(10 * SECOND).await;
            }
        };
        churn(cluster).await;
        assert_eq!(await_ends(cluster, N1, 0, (10, 10)).await, (vec![0, 1, 3, 5, 7, 8, 9], vec![]));
        cluster.start().await;
        cluster.await_full_isr("t", 0).await;
        churn(cluster).await;
        for node in [N1, N3] {
            let (offsets, aborted) = await_ends(cluster, node, 0, (16, 16)).await;
            assert!(offsets.starts_with(&[0, 1]) && offsets[2] > 3 && aborted.is_empty(), "{offsets:?}");
        }
    });
}

#[test]
fn one_topic_that_fsyncs_makes_the_followers_of_the_others_fsync_the_transaction() {
    data_scenario(&SETTINGS, async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        cluster.place("synced", &[&[10_002, 10_003]], &[("flush.messages", "1")]).await;
        let mut writer = TxnProducer::init(&cluster[N2], "w", true).await;
        for topic in ["t", "synced"] {
            begin(cluster, &writer, topic, "a=1").await;
        }
        writer.end(true).await;
        await_ends(cluster, N1, 0, (2, 2)).await;
        [N1, N2, N3].into_iter().for_each(|node| cluster[node].cut_power());
        cluster[N1].wipe();
        cluster.start().await;
        assert_eq!(await_ends(cluster, cluster.leader("t", 0).await, 0, (2, 2)).await, (vec![0, 1], vec![]));
    });
}
