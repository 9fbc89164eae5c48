//! Transaction markers and verifications between nodes.

use std::marker::PhantomData;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::harness::{dial, machine_of, node_of};
use super::*;
use crate::model::{BrokerEpoch, BrokerId, LeaderEpoch, NodeId, PartitionId, ProducerEpoch, ProducerId, Uuid};
use crate::protocol::wire::coordinator_rpc::{MarkerResult, RpcRequest, RpcRequests, RpcResponse, WriteMarkers};
use crate::protocol::wire::replicate::{Handshake, HandshakeRequest};
use crate::protocol::wire::transaction::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use crate::testing::scenarios::client::{frame_of, metadata_request};
use crate::testing::scenarios::txn_producer::{TxnProducer, stable_offset_and_high_watermark};

const SETTINGS: [&str; 2] = ["transaction.state.log.num.partitions=2", "transaction.state.log.replication.factor=3"];

/// A scenario with a transactional writer, its coordinator's node, and a topic that has no replica on that node. The
/// topic's leader is a fourth node with no other role.
fn remote_leader_scenario(is_v2: bool, body: impl AsyncFnOnce(&mut Cluster, &mut TxnProducer, NodeId, NodeId)) {
    scenario(3, &SETTINGS, async |cluster| {
        let first = TxnProducer::init(&cluster[NodeId(1)], "w", is_v2).await;
        let coordinator = node_of(first.coordinator().await.unwrap().0);
        let leader = cluster.add(Role::Broker, &[]);
        cluster.start().await;
        let others = cluster.nodes().into_iter().filter(|node| ![leader, coordinator].contains(node));
        let replicas: Vec<_> = [leader].into_iter().chain(others).map(|node| node.0).collect();
        cluster.place("t", &[&replicas], &[]).await;
        let mut writer = TxnProducer::init(&cluster[coordinator], "w", is_v2).await;
        body(cluster, &mut writer, coordinator, leader).await;
    });
}

async fn await_ends(cluster: &Cluster, index: i32, end: i64) {
    let check = async || {
        let found = stable_offset_and_high_watermark(&mut cluster.leader_link("t", index).await, "t", index).await;
        if found == (end, end) { Ok(()) } else { Err(found) }
    };
    cluster.eventually("the marker", check).await;
}

#[test]
fn markers_reach_every_core_of_every_node() {
    for is_v2 in [false, true] {
        scenario(3, &SETTINGS, async |cluster| {
            let replicas = [[1, 2, 3], [2, 3, 1], [3, 1, 2], [10_001, 2, 3], [10_002, 3, 1], [10_003, 1, 2]];
            cluster.place("t", &replicas.each_ref().map(|it| &it[..]), &[]).await;
            let mut writer = TxnProducer::init(&cluster[NodeId(1)], "w", is_v2).await;
            for round in 0..3 {
                writer.add("t", &[0, 1, 2, 3, 4, 5]).await;
                for index in 0..6 {
                    let (link, sequence) = (&mut cluster.leader_link("t", index).await, if is_v2 { 0 } else { round });
                    assert_eq!(writer.write(link, "t", index, sequence).await, Ok(2 * i64::from(round)));
                }
                writer.end(round != 1).await;
            }
            for index in 0..6 {
                await_ends(cluster, index, 6).await;
            }
        });
    }
}

#[test]
fn a_write_that_overtakes_the_last_marker_waits_for_it() {
    remote_leader_scenario(true, async |cluster, writer, coordinator, leader| {
        let link = &mut cluster.leader_link("t", 0).await;
        assert_eq!(writer.write(link, "t", 0, 0).await, Ok(0));
        cluster.world.route(&machine_of(coordinator), &machine_of(leader)).delay(SECOND / 10);
        writer.end(true).await;
        assert_eq!(stable_offset_and_high_watermark(link, "t", 0).await, (0, 1));
        assert_eq!(writer.write(link, "t", 0, 0).await, Ok(2));
    });
}

#[test]
fn an_unreachable_coordinator_holds_up_only_what_needs_it() {
    remote_leader_scenario(true, async |cluster, writer, coordinator, leader| {
        let link = &mut cluster.leader_link("t", 0).await;
        cluster.cut(leader, coordinator);
        writer.send(link, "t", &[0], 0).await;
        assert_eq!(cluster.leader_link("t", 0).await.produce("t", batch(&["plain"])).await, Ok(0));
        assert_eq!(writer.receive(link).await, [Err(code::NOT_ENOUGH_REPLICAS)]);
        cluster.heal();
        assert_eq!(writer.write(link, "t", 0, 0).await, Ok(1));
    });
}

#[test]
fn a_marker_follows_the_leader() {
    remote_leader_scenario(false, async |cluster, writer, _, leader| {
        writer.add("t", &[0]).await;
        assert_eq!(writer.write(&mut cluster.leader_link("t", 0).await, "t", 0, 0).await, Ok(0));
        let began = cluster.host().now();
        cluster[leader].cut_power();
        writer.end(true).await;
        await_ends(cluster, 0, 2).await;
        assert!(cluster.host().now() - began < 3 * SECOND);
    });
}

#[test]
fn a_deposed_coordinator_neither_fences_nor_verifies() {
    remote_leader_scenario(false, async |cluster, old, coordinator, leader| {
        old.add("t", &[0]).await;
        let (_, mut deposed) = old.coordinator().await.unwrap();
        cluster.isolate(coordinator);
        for index in 0..2 {
            cluster.await_leader("__transaction_state", index).await;
        }
        let new = TxnProducer::init(&cluster[leader], "w", false).await;
        // In the deposed coordinator's state, the old producer's transaction is open, and the new producer's epoch is
        // wrong.
        for TxnProducer { id: transactional_id, producer: producer_id, epoch: producer_epoch, .. } in [old.clone(), new]
        {
            let topics = vec![AddPartitionsToTxnTopic { name: "t".into(), partitions: vec![0] }];
            let asked = AddPartitionsToTxnTransaction {
                transactional_id,
                producer_id,
                producer_epoch,
                verify_only: true,
                topics,
            };
            let request = AddPartitionsToTxnRequest { transactions: vec![asked], ..Default::default() };
            let result = deposed.call(4, &request).await.results_by_transaction.remove(0);
            let code = result.topic_results[0].results_by_partition[0].partition_error_code;
            assert!([code::COORDINATOR_NOT_AVAILABLE, code::NOT_COORDINATOR].contains(&code), "{code}");
        }
    });
}

/// Opens a coordinator RPC connection to a broker, as the second core of node 1.
async fn connect_as_broker(cluster: &Cluster, to: NodeId, cluster_id: Option<Uuid>) -> Result<TestConnection, String> {
    let mut link = dial(&cluster.host(), to.0).await.unwrap();
    let ours = link.call(12, &metadata_request("t", false)).await.cluster_id.unwrap();
    let ours = Uuid(URL_SAFE_NO_PAD.decode(ours).unwrap().try_into().unwrap());
    let (from, to, broker_epoch) = (BrokerId::numbered(10_001), BrokerId::numbered(to.0), BrokerEpoch(i64::MAX));
    let handshake =
        HandshakeRequest { cluster: cluster_id.unwrap_or(ours), from, to, broker_epoch, ..Default::default() };
    link.call(0, &Handshake::<RpcRequests>(handshake, PhantomData)).await.error.map_or(Ok(link), Err)
}

/// The result, unless the connection is closed.
async fn run(link: &mut TestConnection, request: RpcRequest) -> Option<RpcResponse> {
    link.send(0, &RpcRequests { requests: vec![(7, request)] }).await.ok()?;
    loop {
        if let Some((call_id, result)) = link.receive::<RpcRequests>(0).await.ok()?.results.pop() {
            assert_eq!(call_id, 7);
            return Some(result);
        }
    }
}

#[test]
fn a_marker_of_an_earlier_connection_or_leader_ends_nothing() {
    remote_leader_scenario(false, async |cluster, writer, _, leader| {
        let link = &mut cluster.leader_link("t", 0).await;
        writer.add("t", &[0]).await;
        assert_eq!(writer.write(link, "t", 0, 0).await, Ok(0));
        let topic = link.describe("t").await;
        let (id, epoch) = (PartitionId { topic: topic.topic_id, index: 0 }, topic.partitions[0].leader_epoch);
        let write_markers = |leader_epoch| {
            let (producer, epoch) = (ProducerId(writer.producer), ProducerEpoch(writer.epoch));
            RpcRequest::WriteMarkers(WriteMarkers {
                producer,
                epoch,
                partitions: vec![(id, LeaderEpoch(leader_epoch))],
                ..Default::default()
            })
        };
        let mut earlier = connect_as_broker(cluster, leader, None).await.unwrap();
        let mut later = connect_as_broker(cluster, leader, None).await.unwrap();
        assert_eq!(run(&mut earlier, write_markers(epoch)).await, None);
        assert_eq!(
            run(&mut later, write_markers(epoch + 1)).await,
            Some(RpcResponse::MarkersWritten(vec![MarkerResult::Retry]))
        );
        assert_eq!(stable_offset_and_high_watermark(link, "t", 0).await, (0, 1));
        assert_eq!(
            run(&mut later, write_markers(epoch)).await,
            Some(RpcResponse::MarkersWritten(vec![MarkerResult::Done]))
        );
        assert_eq!(stable_offset_and_high_watermark(link, "t", 0).await, (2, 2));
    });
}

#[test]
fn foreign_brokers_and_malformed_messages_are_rejected() {
    remote_leader_scenario(true, async |cluster, writer, _, leader| {
        let error = connect_as_broker(cluster, leader, Some(Uuid([7; 16]))).await.err().unwrap();
        assert!(error.contains("another cluster"), "{error}");
        let mut without_handshake = dial(&cluster.host(), leader.0).await.unwrap();
        assert_eq!(run(&mut without_handshake, RpcRequest::WriteMarkers(WriteMarkers::default())).await, None);

        let link = &mut connect_as_broker(cluster, leader, None).await.unwrap();
        let write_markers = |count| {
            RpcRequest::WriteMarkers(WriteMarkers { partitions: vec![Default::default(); count], ..Default::default() })
        };
        assert_eq!(run(link, write_markers(5000)).await, Some(RpcResponse::Unavailable));
        assert_eq!(run(link, write_markers(1)).await, Some(RpcResponse::MarkersWritten(vec![MarkerResult::Retry])));
        let too_many = frame_of(0, &RpcRequests { requests: vec![(0, write_markers(0)); 1000] });
        let mut garbled = frame_of(0, &RpcRequests { requests: vec![(0, write_markers(1))] });
        garbled[20..].fill(0xff);
        for garbage in [too_many, garbled, frame_of(12, &metadata_request("t", false)), vec![0x7f; 4]] {
            let link = &mut connect_as_broker(cluster, leader, None).await.unwrap();
            link.write(&garbage).await.unwrap();
            assert_eq!(run(link, write_markers(1)).await, None);
        }
        assert_eq!(writer.write(&mut cluster.leader_link("t", 0).await, "t", 0, 0).await, Ok(0));
    });
}
