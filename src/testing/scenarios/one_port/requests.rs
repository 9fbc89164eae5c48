//! Requests whose parts belong to several cores.

use bytes::Bytes;

use super::*;
use crate::metrics;
use crate::protocol::wire::delete_records::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};
use crate::protocol::wire::describe_log_dirs::DescribeLogDirsRequest;
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::group::delete_groups::DeleteGroupsRequest;
use crate::protocol::wire::group::list_groups::ListGroupsRequest;
use crate::protocol::wire::group::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use crate::protocol::wire::group::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestGroup};
use crate::protocol::wire::list_offsets::{EARLIEST, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};
use crate::protocol::wire::produce::{PartitionProduceData, ProduceRequest};
use crate::protocol::wire::transaction::describe_transactions::DescribeTransactionsRequest;
use crate::protocol::wire::transaction::list_transactions::ListTransactionsRequest;
use crate::testing::scenarios::client::{FETCH, PRODUCE, bytes_of, fetch_request, frame_of, produce_request};
use crate::testing::scenarios::txn_producer::TxnProducer;

const PARTITIONS: i32 = 6;
const ALL_FROM_START: [(i32, i64); 6] = [(0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (5, 0)];

fn with_topic(test: impl AsyncFnOnce(&mut Server, &mut TestConnection)) {
    let topics = ["offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3"];
    scenario(&[&BOTH_VIEWS[..], &topics].concat(), async |server| {
        let mut link = server.connect(0).await;
        link.create_topic("t", PARTITIONS, &[("retention.ms", "-1")]).await;
        test(server, &mut link).await;
    });
}

fn to_all_partitions(records: Bytes) -> ProduceRequest {
    let mut request = produce_request("t", 0, Bytes::new());
    let data = |index| PartitionProduceData { index, records: Some(records.clone()) };
    request.topic_data[0].partition_data = (0..PARTITIONS).map(data).collect();
    request
}

#[test]
fn connections_are_spread_evenly_over_the_cores() {
    with_topic(async |server, _| {
        let forwarded = || metrics::with(|meters| meters.forwarded_requests.get());
        let (before, mut links) = (forwarded(), vec![server.connect(0).await, server.connect(0).await]);
        for _ in 0..30 {
            links.push(server.connect(0).await);
            links.last_mut().unwrap().produce("t", batch(&["x"])).await.unwrap();
        }
        assert_eq!(forwarded() - before, 20);
    });
}

#[test]
fn pipelined_requests_keep_their_order_on_every_core_even_if_the_client_closes_at_once() {
    with_topic(async |server, link| {
        let frames = |acks, numbers: std::ops::Range<u8>| {
            let frame = |number| frame_of(PRODUCE, &ProduceRequest { acks, ..to_all_partitions(batch(&[[number]])) });
            numbers.flat_map(frame).collect::<Vec<_>>()
        };
        link.write(&frames(-1, 0..50)).await.unwrap();
        for offset in 0..50 {
            let [topic] = link.receive::<ProduceRequest>(PRODUCE).await.unwrap().responses.try_into().unwrap();
            let mut results = Vec::from_iter(topic.partition_responses.iter().map(|it| (it.index, it.base_offset)));
            results.sort();
            assert_eq!(results, Vec::from_iter((0..PARTITIONS).map(|index| (index, offset))));
        }
        server.connect(0).await.write(&frames(0, 50..100)).await.unwrap();
        server.pause(SECOND).await;
        for index in 0..PARTITIONS {
            assert_eq!(link.values_of("t", index).await.concat(), Vec::from_iter(0..100));
        }
    });
}

#[test]
fn a_shutdown_answers_every_request_whose_records_it_keeps() {
    with_topic(async |server, link| {
        link.write(&frame_of(PRODUCE, &to_all_partitions(batch(&["x"]))).repeat(200)).await.unwrap();
        link.acknowledgement().await.unwrap();
        server.terminate();
        let mut answered = 1;
        while link.acknowledgement().await.is_ok_and(|it| it.error_code == code::NONE) {
            answered += 1;
        }
        server.stop().await;
        server.start().await;
        for index in 0..PARTITIONS {
            assert_eq!(server.connect(0).await.values_of("t", index).await.len(), answered);
        }
    });
}

#[test]
fn records_of_other_cores_are_sent_from_their_buffers() {
    with_topic(async |server, link| {
        link.call(PRODUCE, &to_all_partitions(batch(&[[7; 40_000]]))).await;
        let before = server.machine.stats().bytes_sent_from_buffers;
        let fetched = link.fetch_with(&fetch_request("t", &ALL_FROM_START)).await;
        let bytes: usize = fetched.iter().map(|data| bytes_of(data).len()).sum();
        assert!(bytes > 240_000);
        assert_eq!(server.machine.stats().bytes_sent_from_buffers - before, bytes as u64);
    });
}

#[test]
fn a_fetch_waits_for_its_minimum_over_all_cores() {
    with_topic(async |server, link| {
        let (host, mut writer) = (server.host(), server.connect(0).await);
        let request = FetchRequest { max_wait_ms: 60_000, min_bytes: 5000, ..fetch_request("t", &ALL_FROM_START) };
        let began = host.now();
        link.send(FETCH, &request).await.unwrap();
        for index in 0..5 {
            server.pause(SECOND).await;
            writer.produce_to("t", index, batch(&[[0; 1000]])).await.unwrap();
        }
        let [topic] = link.receive::<FetchRequest>(FETCH).await.unwrap().responses.try_into().unwrap();
        assert_eq!(topic.partitions.iter().filter(|data| !bytes_of(data).is_empty()).count(), 5);
        assert_eq!((host.now() - began).as_secs(), 5);
    });
}

#[test]
fn a_fetch_still_watches_a_core_whose_oversized_batch_it_leaves_out() {
    with_topic(async |server, link| {
        link.produce_to("t", 0, batch(&["small"])).await.unwrap();
        link.produce_to("t", 1, batch(&[[0; 10_000]])).await.unwrap();
        let (host, mut readers) = (server.host(), Vec::new());
        let mut request = FetchRequest { max_wait_ms: 60_000, min_bytes: 5000, ..fetch_request("t", &ALL_FROM_START) };
        request.topics[0].partitions[1].partition_max_bytes = 100;
        for _ in 0..6 {
            readers.push(server.connect(0).await);
            readers.last_mut().unwrap().send(FETCH, &request).await.unwrap();
        }
        server.pause(SECOND).await;
        // Partitions 1 and 4 share a core.
        link.produce_to("t", 4, batch(&[[0; 6000]])).await.unwrap();
        let began = host.now();
        for reader in &mut readers {
            reader.receive::<FetchRequest>(FETCH).await.unwrap();
        }
        assert!(host.now() - began < SECOND);
    });
}

#[test]
fn released_records_are_read_again_from_other_cores() {
    with_topic(async |server, link| {
        link.call(PRODUCE, &to_all_partitions(batch(&[Vec::from_iter(0..251).repeat(2000)]))).await;
        server.config.core_memory_bytes = 8 << 20;
        server.crash_and_restart().await;
        let (reread, mut readers) = (metrics::with(|meters| meters.reread_bytes.get()), Vec::new());
        for index in (0..PARTITIONS).cycle().take(60) {
            let mut link = server.connect(0).await;
            link.send(FETCH, &fetch_request("t", &[(index, 0)])).await.unwrap();
            readers.push(link);
        }
        server.pause(5 * SECOND).await;
        for link in &mut readers {
            let data = link.receive::<FetchRequest>(FETCH).await.unwrap().responses.remove(0).partitions.remove(0);
            assert!(crate::protocol::record::values(bytes_of(&data))[0].1 == Vec::from_iter(0..251).repeat(2000));
        }
        assert!(metrics::with(|meters| meters.reread_bytes.get()) > reread + 30 * 400_000);
    });
}

#[test]
fn requests_about_partitions_are_answered_for_all_cores_in_their_order() {
    with_topic(async |_, link| {
        link.call(PRODUCE, &to_all_partitions(batch(&["x"; 10]))).await;
        let deletion =
            |partition_index: i32| DeleteRecordsPartition { partition_index, offset: partition_index.into() };
        let topics =
            vec![DeleteRecordsTopic { name: "t".into(), partitions: (0..=PARTITIONS).map(deletion).collect() }];
        let deleted =
            link.call(2, &DeleteRecordsRequest { topics, timeout_ms: 1000 }).await.topics.remove(0).partitions;
        assert!(deleted.iter().map(|it| it.low_watermark).eq([0, 1, 2, 3, 4, 5, -1]));

        let query =
            |partition_index| ListOffsetsPartition { partition_index, timestamp: EARLIEST, ..Default::default() };
        let topics =
            vec![ListOffsetsTopic { name: "t".into(), partitions: (0..PARTITIONS).rev().map(query).collect() }];
        let listed =
            link.call(7, &ListOffsetsRequest { topics, ..Default::default() }).await.topics.remove(0).partitions;
        assert!(listed.iter().map(|it| it.offset).eq([5, 4, 3, 2, 1, 0]));

        let [dir] = link.call(4, &DescribeLogDirsRequest::default()).await.results.try_into().unwrap();
        let [topic] = dir.topics.try_into().unwrap();
        assert_eq!(topic.partitions.iter().filter(|it| it.partition_size > 0).count(), 6);
    });
}

#[test]
fn groups_and_transactions_of_all_cores_are_reached_and_listed() {
    with_topic(async |server, link| {
        // The names have consecutive hashes, so each has another coordinator.
        let names = Vec::from_iter(["a", "b", "c"].map(String::from));
        let found =
            link.call(4, &FindCoordinatorRequest { coordinator_keys: names.clone(), ..Default::default() }).await;
        assert!(found.coordinators.iter().all(|it| (it.node_id, it.port) == (1, 9092)));
        server.pause(SECOND).await;
        for (committed_offset, name) in (0..).zip(&names) {
            TxnProducer::init(server, name, true).await;
            let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
            let topics = vec![OffsetCommitRequestTopic { name: "t".into(), partitions, ..Default::default() }];
            link.call(8, &OffsetCommitRequest { group_id: name.clone(), topics, ..Default::default() }).await;
        }
        let group = |name: &String| OffsetFetchRequestGroup { group_id: name.clone(), ..Default::default() };
        let request = OffsetFetchRequest { groups: names.iter().map(group).collect(), ..Default::default() };
        assert!(
            link.call(8, &request).await.groups.iter().map(|it| it.topics[0].partitions[0].committed_offset).eq(0..3)
        );
        assert_eq!(link.call(4, &ListGroupsRequest::default()).await.groups.len(), 3);
        assert_eq!(server.connect_to_core(1).await.call(4, &ListGroupsRequest::default()).await.groups.len(), 1);
        assert_eq!(link.call(0, &ListTransactionsRequest::default()).await.transaction_states.len(), 3);
        let described = link.call(0, &DescribeTransactionsRequest { transactional_ids: names.clone() }).await;
        assert!(described.transaction_states.iter().map(|it| &it.transaction_state).eq(["Empty"; 3]));
        let deleted = link.call(2, &DeleteGroupsRequest { groups_names: names }).await;
        assert!(deleted.results.iter().map(|it| it.error_code).eq([code::NONE; 3]));
    });
}

#[test]
fn a_commit_takes_effect_even_if_the_client_closes_at_once() {
    with_topic(async |server, link| {
        let names = Vec::from_iter((0..12).map(|number| format!("g{number}")));
        link.call(4, &FindCoordinatorRequest { coordinator_keys: names.clone(), ..Default::default() }).await;
        server.pause(SECOND).await;
        for name in &names {
            let partitions = vec![OffsetCommitRequestPartition { committed_offset: 7, ..Default::default() }];
            let topics = vec![OffsetCommitRequestTopic { name: "t".into(), partitions, ..Default::default() }];
            let request = OffsetCommitRequest { group_id: name.clone(), topics, ..Default::default() };
            server.connect(0).await.send(8, &request).await.unwrap();
        }
        server.pause(SECOND).await;
        assert_eq!(link.call(4, &ListGroupsRequest::default()).await.groups.len(), names.len());
    });
}
