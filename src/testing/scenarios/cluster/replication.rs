//! The high watermark, and what a leader change means for producers and consumers.

use std::marker::PhantomData;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::client::{FETCH, PRODUCE, fetch_request, metadata_request, offsets_of, produce_request};
use super::harness::dial;
use super::*;
use crate::model::{BrokerEpoch, BrokerId, LeaderEpoch, NodeId, Offset, PartitionId, Timestamp, Uuid};
use crate::protocol::record::BatchBuilder;
use crate::protocol::wire;
use crate::protocol::wire::delete_records::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::offset_for_leader_epoch::{
    OffsetForLeaderEpochRequest, OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use crate::protocol::wire::produce::ProduceRequest;
use crate::protocol::wire::replicate::{Handshake, HandshakeRequest, OpenStream, Push, Report, Restart};

pub const N1: NodeId = NodeId(1);
pub const N2: NodeId = NodeId(2);
pub const N3: NodeId = NodeId(3);

/// Nodes 1 to 3 hold the data. Their faults do not affect the quorum, which is node 4 alone.
pub fn data_scenario(settings: &[&str], body: impl AsyncFnOnce(&mut Cluster)) {
    scenario_of(&[Role::Broker, Role::Broker, Role::Broker, Role::Controller], settings, body);
}

/// Waits until a node's replica of `t` serves these values.
pub async fn await_texts(cluster: &Cluster, node: NodeId, texts: &[&str]) {
    let check = async || {
        let mut link = cluster.replica(node, "t", 0).await;
        let data = link.fetch("t", 0).await;
        if data.error_code != code::NONE || data.high_watermark != texts.len() as i64 {
            return Err((data.error_code, data.high_watermark));
        }
        Ok(link.texts("t").await)
    };
    assert_eq!(cluster.eventually("a replica to have every record", check).await, texts);
}

async fn produce_with(link: &mut TestConnection, acks: i16, timeout_ms: i32, value: &str) -> (i16, i64) {
    link.send(PRODUCE, &ProduceRequest { acks, timeout_ms, ..produce_request("t", 0, batch(&[value])) }).await.unwrap();
    let answer = link.acknowledgement().await.unwrap();
    (answer.error_code, answer.base_offset)
}

#[test]
fn a_silent_follower_holds_back_readers_and_acks_all_until_it_leaves_the_isr() {
    data_scenario(&["replica.lag.time.max.ms=10000"], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        let mut link = cluster.leader_link("t", 0).await;
        assert_eq!(link.produce("t", batch(&["a"])).await, Ok(0));
        cluster.cut(N1, N3);
        assert_eq!(produce_with(&mut link, 1, 0, "b").await, (code::NONE, 1));
        assert_eq!(produce_with(&mut link, -1, 2000, "c").await, (code::REQUEST_TIMED_OUT, -1));
        assert_eq!(link.texts("t").await, ["a"]);
        assert_eq!(produce_with(&mut link, -1, 30_000, "d").await, (code::NONE, 3));
        cluster.await_isr("t", 0, &[N1, N2]).await;
        cluster.heal();
        cluster.await_full_isr("t", 0).await;
        await_texts(cluster, N3, &["a", "b", "c", "d"]).await;
    });
}

#[test]
fn with_too_few_in_sync_nothing_is_committed_and_acks_all_is_refused() {
    data_scenario(&["replica.lag.time.max.ms=3000"], async |cluster| {
        cluster.place("t", &[&[1, 2]], &[]).await;
        let mut link = cluster.leader_link("t", 0).await;
        cluster.cut(N1, N2);
        assert_eq!(link.produce("t", numbered(7, 0, &["a"])).await, Err(code::NOT_ENOUGH_REPLICAS_AFTER_APPEND));
        assert_eq!(link.produce("t", numbered(7, 1, &["b"])).await, Err(code::NOT_ENOUGH_REPLICAS));
        assert_eq!(link.produce("t", numbered(7, 2, &["c"])).await, Err(code::NOT_ENOUGH_REPLICAS));
        assert_eq!(link.fetch("t", 0).await.high_watermark, 0);
        cluster.heal();
        assert_eq!(cluster.produce("t", numbered(7, 0, &["a"])).await, Ok(0));
        assert_eq!(cluster.produce("t", numbered(7, 1, &["b"])).await, Ok(1));
    });
}

#[test]
fn a_deposed_leader_fails_waiting_produces_and_names_its_successor() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        let (mut writer, epoch) = (cluster.leader_link("t", 0).await, cluster.await_leader("t", 0).await.leader_epoch);
        cluster.cut(N1, N3);
        writer.send(PRODUCE, &produce_request("t", 0, numbered(7, 0, &["a"]))).await.unwrap();
        cluster.pause(SECOND).await;
        cluster[N1].terminate();
        let mut response = writer.receive::<ProduceRequest>(PRODUCE).await.unwrap();
        let answer = response.responses.remove(0).partition_responses.remove(0);
        assert_eq!((answer.error_code, answer.current_leader.leader_id), (code::NOT_LEADER_OR_FOLLOWER, 2));
        assert_eq!((answer.current_leader.leader_epoch, &*response.node_endpoints[0].host), (epoch + 1, "node2"));
        let mut successor = dial(&cluster.host(), 2).await.unwrap();
        cluster.pause(SECOND).await;
        assert_eq!(successor.produce("t", numbered(7, 0, &["a"])).await, Ok(0));
        assert_eq!(successor.texts("t").await, ["a"]);
    });
}

#[test]
fn a_follower_that_is_ahead_of_the_new_leader_truncates_the_batch_and_its_sequence() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[("min.insync.replicas", "1")]).await;
        assert_eq!(cluster.produce("t", numbered(7, 0, &["a"])).await, Ok(0));
        let mut link = cluster.leader_link("t", 0).await;
        cluster.cut(N1, N2);
        link.send(PRODUCE, &produce_request("t", 0, numbered(7, 1, &["b"]))).await.unwrap();
        cluster.pause(SECOND).await;
        cluster[N1].kill();
        assert_eq!(cluster.produce("t", batch(&["other"])).await, Ok(1));
        cluster[N2].kill();
        assert_eq!(cluster.produce("t", numbered(7, 1, &["b"])).await, Ok(2));
        assert_eq!(cluster.texts("t").await, ["a", "other", "b"]);
    });
}

#[test]
fn a_new_leader_reports_no_latest_offset_until_it_has_committed_what_it_inherited() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        let mut link = cluster.leader_link("t", 0).await;
        cluster.cut(N3, N1);
        assert_eq!(produce_with(&mut link, 1, 0, "a").await, (code::NONE, 0));
        cluster.pause(SECOND).await;
        cluster.cut(N2, N3);
        cluster[N1].kill();
        let mut link = cluster.leader_link("t", 0).await;
        for timestamp in [-1, -3, 0] {
            assert_eq!(link.list_offset("t", timestamp).await.error_code, code::OFFSET_NOT_AVAILABLE);
        }
        assert_eq!(link.list_offset("t", -2).await.offset, 0);
        cluster.heal();
        assert_eq!(cluster.texts("t").await, ["a"]);
    });
}

async fn end_of_epoch(
    link: &mut TestConnection,
    current_leader_epoch: i32,
    leader_epoch: i32,
) -> Result<(i32, i64), i16> {
    let partitions = vec![OffsetForLeaderPartition { partition: 0, current_leader_epoch, leader_epoch }];
    let topics = vec![OffsetForLeaderTopic { topic: "t".into(), partitions }];
    let mut response = link.call(4, &OffsetForLeaderEpochRequest { replica_id: -1, topics }).await;
    let answer = response.topics.remove(0).partitions.remove(0);
    if answer.error_code == code::NONE { Ok((answer.leader_epoch, answer.end_offset)) } else { Err(answer.error_code) }
}

#[test]
fn only_the_leader_says_where_an_epoch_ended() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        cluster.produce("t", batch(&["x"; 10])).await.unwrap();
        for node in [N1, N2] {
            cluster[node].stop().await;
            cluster.start().await;
            cluster.await_full_isr("t", 0).await;
        }
        cluster.produce("t", batch(&["x"; 5])).await.unwrap();
        let mut link = cluster.leader_link("t", 0).await;
        for (asked, answer) in [(-1, (-1, -1)), (0, (0, 10)), (1, (0, 10)), (2, (2, 15)), (3, (-1, -1))] {
            assert_eq!(end_of_epoch(&mut link, -1, asked).await, Ok(answer));
        }
        assert_eq!(end_of_epoch(&mut link, 1, 0).await, Err(code::FENCED_LEADER_EPOCH));
        assert_eq!(end_of_epoch(&mut link, 3, 0).await, Err(code::UNKNOWN_LEADER_EPOCH));
        let mut follower = cluster.replica(N3, "t", 0).await;
        assert_eq!(end_of_epoch(&mut follower, 2, 0).await, Err(code::NOT_LEADER_OR_FOLLOWER));
    });
}

#[test]
fn the_greatest_time_is_found_after_a_failover_and_a_restart() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        let mut builder = BatchBuilder::new(crate::protocol::record::Codec::Gzip);
        [100, 300, 200, 300].into_iter().for_each(|time| _ = builder.record(Timestamp(time), None, Some(b"x")));
        cluster.produce("t", builder.build().into()).await.unwrap();
        for node in [N1, N2, N3] {
            cluster[node].kill();
            cluster.texts("t").await;
            let found = cluster.leader_link("t", 0).await.list_offset("t", -3).await;
            assert_eq!((found.offset, found.timestamp), (1, 300));
            cluster.start().await;
            cluster.await_full_isr("t", 0).await;
        }
    });
}

#[test]
fn deleted_records_stay_deleted_under_the_next_leader() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        cluster[N3].kill();
        for values in [["a", "b"], ["c", "d"]] {
            cluster.produce("t", batch(&values)).await.unwrap();
        }
        let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset: 3 }];
        let topics = vec![DeleteRecordsTopic { name: "t".into(), partitions }];
        let request = DeleteRecordsRequest { topics, timeout_ms: 5000 };
        assert_eq!(cluster.leader_link("t", 0).await.call(2, &request).await.topics[0].partitions[0].low_watermark, 3);
        cluster[N1].kill();
        assert_eq!(cluster.leader_link("t", 0).await.list_offset("t", -2).await.offset, 3);

        // The log of node 3 restarts in the middle of a batch.
        cluster.start().await;
        cluster.await_full_isr("t", 0).await;
        cluster.pause(SECOND).await;
        let data = cluster.replica(N3, "t", 0).await.fetch("t", 3).await;
        assert_eq!((data.log_start_offset, offsets_of(&data)), (3, vec![2, 3]));
    });
}

#[test]
fn a_producers_second_batch_cannot_overtake_one_that_came_before_the_leadership() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        cluster.produce("t", batch(&["old"])).await.unwrap();
        let mut link = cluster.replica(N2, "t", 0).await;
        assert_eq!(link.produce("t", numbered(7, 0, &["a"])).await, Err(code::NOT_LEADER_OR_FOLLOWER));
        cluster[N1].kill();
        cluster.await_leader("t", 0).await;
        assert_eq!(link.produce("t", numbered(7, 1, &["b"])).await, Err(code::NOT_ENOUGH_REPLICAS));
        assert_eq!(link.produce("t", numbered(7, 0, &["a"])).await, Ok(1));
    });
}

#[test]
fn batches_in_flight_behind_a_refused_one_are_told_to_retry_and_a_lasting_gap_is_reported() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[("min.insync.replicas", "3")]).await;
        let mut link = cluster.leader_link("t", 0).await;
        assert_eq!(link.produce("t", numbered(7, 0, &["a"])).await, Ok(0));
        cluster[N3].kill();
        cluster.await_isr("t", 0, &[N1, N2]).await;
        assert_eq!(link.produce("t", numbered(7, 1, &["b"])).await, Err(code::NOT_ENOUGH_REPLICAS));
        cluster[N3].start().await;
        cluster.await_full_isr("t", 0).await;
        for sequence in 2..9 {
            assert_eq!(link.produce("t", numbered(7, sequence, &["c"])).await, Err(code::NOT_ENOUGH_REPLICAS));
        }
        assert_eq!(link.produce("t", numbered(7, 2, &["c"])).await, Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER));
        assert_eq!(link.produce("t", numbered(7, 1, &["b"])).await, Ok(1));
    });
}

#[test]
fn a_fetch_session_learns_of_a_lost_leadership_at_once() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        let mut link = cluster.leader_link("t", 0).await;
        let mut request = FetchRequest { session_epoch: 0, ..fetch_request("t", &[(0, 0)]) };
        request.topics[0].partitions[0].current_leader_epoch = 0;
        let session_id = link.call(FETCH, &request).await.session_id;
        let waiting =
            FetchRequest { session_id, session_epoch: 1, min_bytes: 1, max_wait_ms: 60_000, ..Default::default() };
        link.send(FETCH, &waiting).await.unwrap();
        cluster.pause(SECOND).await;
        super::moves::reassign(cluster, &[2, 3]).await;
        let response =
            cluster.host().timeout_at(cluster.host().now() + SECOND, link.receive::<FetchRequest>(FETCH)).await;
        assert_eq!(response.unwrap().unwrap().responses[0].partitions[0].error_code, code::NOT_LEADER_OR_FOLLOWER);
    });
}

#[test]
fn records_reach_followers_without_a_copy_and_idle_partitions_send_nothing() {
    data_scenario(&["cores=1"], async |cluster| {
        cluster.place("t", &[&[1, 2, 3][..]; 100], &[]).await;
        cluster[N3].kill();
        for _ in 0..20 {
            cluster.produce("t", batch(&[vec![7; 100_000]])).await.unwrap();
        }
        let before = cluster[N1].machine.stats();
        cluster.start().await;
        cluster.await_full_isr("t", 0).await;
        cluster.pause(SECOND).await;
        let caught_up = cluster[N1].machine.stats();
        assert!(caught_up.bytes_sent_from_buffers - before.bytes_sent_from_buffers >= 2_000_000);
        cluster.pause(10 * SECOND).await;
        assert!(cluster[N1].machine.stats().bytes_sent - caught_up.bytes_sent < 20_000);
    });
}

#[test]
fn a_follower_rejects_a_leader_of_another_cluster_and_a_request_to_drop_committed_records() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        await_texts(cluster, N2, &["a"]).await;
        let metadata = cluster.ask(2, 12, &metadata_request("t", false)).await.unwrap();
        let id = Uuid(URL_SAFE_NO_PAD.decode(metadata.cluster_id.unwrap()).unwrap().try_into().unwrap());
        let (from, to, broker_epoch) = (BrokerId::numbered(1), BrokerId::numbered(2), BrokerEpoch(i64::MAX));
        let handshake = HandshakeRequest { cluster: id, from, to, broker_epoch, ..Default::default() };
        let to_request = |handshake| Handshake::<Push>(handshake, PhantomData);
        for wrong in [
            HandshakeRequest { cluster: Uuid::ZERO, ..handshake.clone() },
            HandshakeRequest { to: BrokerId::numbered(3), ..handshake.clone() },
            HandshakeRequest { broker_epoch: BrokerEpoch(-1), ..handshake.clone() },
            HandshakeRequest { min_version: 9, max_version: 9, ..handshake.clone() },
        ] {
            assert!(cluster.ask(2, 0, &to_request(wrong.clone())).await.unwrap().error.is_some(), "{wrong:?}");
        }

        // Otherwise the real leader would reconnect, and replace this connection.
        cluster.cut(N1, N2);
        let mut link = dial(&cluster.host(), 2).await.unwrap();
        assert_eq!(link.call(0, &to_request(handshake)).await.error, None);
        let partition = PartitionId { topic: metadata.topics[0].topic_id, index: 0 };
        for start in [0, -5, i64::MAX].map(Offset) {
            let openings = vec![OpenStream { partition, leader_epoch: LeaderEpoch(0), ..Default::default() }];
            link.send(0, &Push { opens: openings, ..Default::default() }).await.unwrap();
            assert_eq!(link.report(|report| report.positions.pop()).await.end, Offset(1));
            let restarts = vec![Restart { start, ..Default::default() }];
            link.send(0, &Push { restarts, ..Default::default() }).await.unwrap();
            assert!(link.report(|report| report.resets.pop()).await.is_unfit);
        }
        cluster.heal();
        await_texts(cluster, N2, &["a"]).await;
    });
}

impl TestConnection {
    /// Reads a follower's reports until `find` matches one.
    async fn report<T>(&mut self, find: impl Fn(&mut Report) -> Option<T>) -> T {
        loop {
            let (_, mut report) = wire::decode_response::<Push>(&self.frame().await.unwrap(), 0).unwrap();
            if let Some(found) = find(&mut report) {
                return found;
            }
        }
    }
}
