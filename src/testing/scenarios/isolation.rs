//! Tests how transactions appear to consumers and operators.

use super::client::{FETCH, fetch_request, offsets_of};
use super::txn_producer::{TxnProducer, stable_offset_and_high_watermark};
use super::*;
use crate::protocol::wire::fetch::{FetchRequest, PartitionData};
use crate::protocol::wire::list_offsets::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};
use crate::protocol::wire::transaction::describe_producers::{
    DescribeProducersRequest, PartitionResponse, TopicRequest,
};

const SETTINGS: [&str; 1] = ["transaction.state.log.num.partitions=2"];

pub fn committed(offset: i64) -> FetchRequest {
    FetchRequest { isolation_level: 1, ..fetch_request("t", &[(0, offset)]) }
}

/// The first offsets of the aborted transactions in a response.
pub fn aborted(data: &PartitionData) -> Vec<i64> {
    data.aborted_transactions.as_ref().expect("there is a list").iter().map(|it| it.first_offset).collect()
}

async fn committed_offset_at(link: &mut TestConnection, timestamp: i64) -> i64 {
    let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
    let topics = vec![ListOffsetsTopic { name: "t".into(), partitions }];
    let request = ListOffsetsRequest { isolation_level: 1, topics, ..Default::default() };
    link.call(10, &request).await.topics[0].partitions[0].offset
}

async fn describe(link: &mut TestConnection, topic: &str, indexes: &[i32]) -> Vec<PartitionResponse> {
    let topics = vec![TopicRequest { name: topic.into(), partition_indexes: indexes.into() }];
    link.call(0, &DescribeProducersRequest { topics }).await.topics.remove(0).partitions
}

#[test]
fn each_reply_lists_the_aborts_that_overlap_it_also_from_later_segments_and_after_a_crash() {
    in_both_views(&SETTINGS, async |server| {
        let link = &mut server.topic("t", &[("internal.segment.bytes", "1")]).await;
        let mut writer = TxnProducer::init(server, "w", true).await;
        for is_commit in [false, true, false] {
            for sequence in 0..2 {
                writer.write(link, "t", 0, sequence).await.unwrap();
            }
            writer.end(is_commit).await;
        }
        for _ in 0..2 {
            server.pause(10 * SECOND).await;
            let link = &mut server.leader("t", 0).await;
            for offset in 0..9 {
                let all = link.fetch_with(&committed(offset)).await.remove(0);
                assert_eq!(offsets_of(&all), Vec::from_iter(offset..9));
                assert_eq!(aborted(&all), if offset < 3 { vec![0, 6] } else { vec![6] });
                let one = link.fetch_with(&FetchRequest { max_bytes: 1, ..committed(offset) }).await.remove(0);
                assert_eq!(aborted(&one), [&[0][..], &[], &[6]][offset as usize / 3]);
                assert_eq!(link.fetch("t", offset).await.aborted_transactions, None);
            }
            server.crash_and_restart().await;
        }
    });
}

#[test]
fn an_open_transaction_bounds_fetches_and_lookups_and_its_end_wakes_a_waiting_reader() {
    in_both_views(&SETTINGS, async |server| {
        let (link, reader) = (&mut server.topic("t", &[]).await, &mut server.leader("t", 0).await);
        let mut writer = TxnProducer::init(server, "w", true).await;
        reader.send(FETCH, &FetchRequest { max_wait_ms: 60_000, ..committed(0) }).await.unwrap();
        writer.write(link, "t", 0, 0).await.unwrap();
        link.produce("t", batch(&["plain"])).await.unwrap();
        for offset in 0..=2 {
            let held = link.fetch_with(&committed(offset)).await.remove(0);
            assert_eq!((held.error_code, held.last_stable_offset, held.high_watermark), (code::NONE, 0, 2));
            assert!(offsets_of(&held).is_empty());
        }
        for (timestamp, offset) in [(-1, 0), (0, -1), (-3, -1)] {
            assert_eq!(committed_offset_at(link, timestamp).await, offset);
        }
        assert_eq!(link.list_offset("t", -1).await.offset, 2);

        let ended = server.host().now();
        writer.end(false).await;
        let woken = reader.receive::<FetchRequest>(FETCH).await.unwrap().responses.remove(0).partitions.remove(0);
        assert!(server.host().now() - ended < SECOND);
        assert_eq!((offsets_of(&woken), aborted(&woken), woken.last_stable_offset), (vec![0, 1, 2], vec![0], 3));
        assert_eq!((committed_offset_at(link, -1).await, committed_offset_at(link, 0).await), (3, 0));
    });
}

#[test]
fn a_session_is_quiet_while_a_transaction_is_open_and_then_gets_its_records_and_its_abort() {
    in_both_views(&SETTINGS, async |server| {
        let link = &mut server.topic("t", &[]).await;
        let mut writer = TxnProducer::init(server, "w", true).await;
        writer.write(link, "t", 0, 0).await.unwrap();
        let session_id = link.call(FETCH, &FetchRequest { session_epoch: 0, ..committed(0) }).await.session_id;
        let next = |session_epoch| FetchRequest { session_id, session_epoch, topics: Vec::new(), ..committed(0) };
        assert_eq!(link.fetch_with(&next(1)).await, []);
        writer.end(false).await;
        let data = link.fetch_with(&FetchRequest { max_wait_ms: 60_000, ..next(2) }).await.remove(0);
        assert_eq!((offsets_of(&data), aborted(&data)), (vec![0, 1], vec![0]));
    });
}

#[test]
fn an_operator_sees_where_a_producers_transaction_begins() {
    in_both_views(&SETTINGS, async |server| {
        let link = &mut server.topic("t", &[]).await;
        link.produce("t", batch(&["plain"])).await.unwrap();
        let mut writer = TxnProducer::init(server, "w", false).await;
        writer.add("t", &[0]).await;
        for sequence in 0..2 {
            writer.write(link, "t", 0, sequence).await.unwrap();
        }
        server.crash_and_restart().await;
        let link = &mut server.leader("t", 0).await;
        let [known, unknown] = describe(link, "t", &[0, 0, 1]).await.try_into().unwrap();
        let [open] = known.active_producers.try_into().unwrap();
        assert_eq!((open.producer_id, open.last_sequence, open.coordinator_epoch), (writer.producer, 1, -1));
        assert_eq!((open.current_txn_start_offset, stable_offset_and_high_watermark(link, "t", 0).await), (1, (1, 3)));
        assert_eq!(unknown.error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
        assert_eq!(describe(link, "no name", &[0]).await[0].error_code, code::INVALID_TOPIC_EXCEPTION);

        writer.end(true).await;
        server.pause(SECOND).await;
        let ended = describe(link, "t", &[0]).await.remove(0).active_producers.remove(0);
        assert!(ended.current_txn_start_offset == -1 && ended.coordinator_epoch >= 0);
    });
}
