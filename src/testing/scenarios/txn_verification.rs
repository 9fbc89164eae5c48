//! Tests how a transaction is opened on a partition, and how an operator aborts it.

use super::client::produce_request;
use super::txn_producer::{TxnProducer, stable_offset_and_high_watermark};
use super::*;
use crate::cluster::metadata::TRANSACTIONS_TOPIC;
use crate::model::Uuid;
use crate::protocol::wire::transaction::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerTopic, WriteTxnMarkersRequest,
};

const SETTINGS: [&str; 1] = ["transaction.state.log.num.partitions=2"];

#[test]
fn transaction_v1_writes_only_to_added_partitions_and_only_until_it_ends() {
    scenario(&SETTINGS, async |server| {
        server.create("t", 4, &[]).await;
        let mut writer = TxnProducer::init(server, "w", false).await;
        let mut offsets = Vec::new();
        writer.add("t", &[0, 1]).await;
        for shard in 0..2 {
            let mut link = server.connect(shard).await;
            writer.send(&mut link, "t", &[0, 1, 2, 3], 0).await;
            let results = (0..).zip(writer.receive(&mut link).await);
            offsets.extend(results.filter(|(_, result)| *result != Err(code::NOT_LEADER_OR_FOLLOWER)));
        }
        offsets.sort();
        let outside = Err(code::TRANSACTION_ABORTABLE);
        assert_eq!(offsets, [(0, Ok(0)), (1, Ok(0)), (2, outside), (3, outside)]);

        writer.end(false).await;
        server.pause(SECOND).await;
        for index in 0..2 {
            let link = &mut server.leader("t", index).await;
            assert_eq!(writer.write(link, "t", index, 1).await, outside);
            let older = link.call(10, &writer.request("t", &[index], 1)).await.responses.remove(0);
            assert_eq!(older.partition_responses[0].error_code, code::INVALID_TXN_STATE);
            assert_eq!(stable_offset_and_high_watermark(link, "t", index).await, (2, 2));
        }
    });
}

#[test]
fn an_invalid_producer_gets_the_matching_error() {
    for is_v2 in [false, true] {
        in_both_views(&SETTINGS, async |server| {
            let link = &mut server.topic("t", &[]).await;
            let (zombie, successor) =
                (TxnProducer::init(server, "w", is_v2).await, TxnProducer::init(server, "w", is_v2).await);
            successor.add("t", &[0]).await;
            assert_eq!(zombie.write(link, "t", 0, 0).await, Err(code::INVALID_PRODUCER_EPOCH));
            for id in ["other".into(), String::new(), "x".repeat(1 << 20)] {
                let mut impostor = successor.clone();
                impostor.id = id;
                assert_eq!(impostor.write(link, "t", 0, 0).await, Err(code::INVALID_PRODUCER_ID_MAPPING));
            }
            let without_id = link.produce("t", successor.batch(0)).await;
            assert_eq!(without_id, Err(code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED));
            assert_eq!(successor.write(link, "t", 0, 0).await, Ok(0));
        });
    }
}

#[test]
fn transaction_v2_adds_partitions_implicitly_and_keeps_connection_order() {
    in_both_views(&SETTINGS, async |server| {
        server.create("t", 2, &[]).await;
        let mut links = [server.leader("t", 0).await, server.leader("t", 1).await];
        let mut writer = TxnProducer::init(server, "w", true).await;
        for round in 0..20 {
            for (index, link) in (0..).zip(&mut links) {
                writer.send(link, "t", &[index], 0).await;
                link.send(client::PRODUCE, &produce_request("t", index, batch(&["plain"]))).await.unwrap();
                writer.send(link, "t", &[index], 1).await;
                assert_eq!(writer.receive(link).await, [Ok(4 * round)]);
                assert_eq!(link.acknowledgement().await.unwrap().base_offset, 4 * round + 1);
                assert_eq!(writer.receive(link).await, [Ok(4 * round + 2)]);
            }
            writer.end(round % 3 > 0).await;
        }
        server.pause(SECOND).await;
        writer.epoch -= 1;
        for (index, link) in (0..).zip(&mut links) {
            assert_eq!(writer.write(link, "t", index, 2).await, Err(code::INVALID_PRODUCER_EPOCH));
            assert_eq!(stable_offset_and_high_watermark(link, "t", index).await, (80, 80));
        }
    });
}

#[test]
fn a_batch_that_found_no_coordinator_is_retried_and_not_overtaken() {
    in_both_views(&SETTINGS, async |server| {
        let link = &mut server.topic("t", &[]).await;
        link.produce("t", batch(&["plain"])).await.unwrap();
        let early = TxnProducer::unknown(server, "w", false);
        assert_eq!(early.write(link, "t", 0, 0).await, Err(code::NOT_ENOUGH_REPLICAS));
        assert_eq!(early.write(link, "t", 0, 1).await, Err(code::NOT_ENOUGH_REPLICAS));
        let writer = TxnProducer::init(server, "w", false).await;
        assert_eq!((writer.producer, writer.epoch), (early.producer, early.epoch));
        writer.add("t", &[0]).await;
        assert_eq!(writer.write(link, "t", 0, 1).await, Err(code::NOT_ENOUGH_REPLICAS));
        assert_eq!(writer.write(link, "t", 0, 0).await, Ok(1));
    });
}

#[test]
fn produce_13_names_topics_by_id() {
    in_both_views(&SETTINGS, async |server| {
        let link = &mut server.topic("t", &[]).await;
        let writer = TxnProducer::init(server, "w", true).await;
        let (known, internal) = (link.describe("t").await.topic_id, link.describe(TRANSACTIONS_TOPIC).await.topic_id);
        let ids = [Uuid([7; 16]), internal, known];
        let mut request = writer.request("", &[0, 0, 0], 0);
        request.topic_data.iter_mut().zip(ids).for_each(|(topic, id)| topic.topic_id = id);
        let topics = link.call(13, &request).await.responses;
        let results: Vec<_> = topics.iter().map(|it| (it.topic_id, it.partition_responses[0].error_code)).collect();
        let expected = ids.into_iter().zip([code::UNKNOWN_TOPIC_ID, code::INVALID_TOPIC_EXCEPTION, code::NONE]);
        assert_eq!(results, Vec::from_iter(expected));
        assert_eq!(stable_offset_and_high_watermark(link, "t", 0).await, (0, 1));
    });
}

#[test]
fn an_operator_aborts_a_transaction_durably() {
    in_both_views(&SETTINGS, async |server| {
        let link = &mut server.topic("t", &[]).await;
        TxnProducer::init(server, "w", true).await;
        let writer = TxnProducer::init(server, "w", true).await;
        assert_eq!(writer.write(link, "t", 0, 0).await, Ok(0));
        let mut abort = async |name: &str, producer_epoch, coordinator_epoch| {
            let topics = vec![WritableTxnMarkerTopic { name: name.into(), partition_indexes: vec![0] }];
            let producer_id = writer.producer;
            let marker =
                WritableTxnMarker { producer_id, producer_epoch, coordinator_epoch, topics, ..Default::default() };
            let reply = link.call(1, &WriteTxnMarkersRequest { markers: vec![marker] }).await;
            reply.markers[0].topics[0].partitions[0].error_code
        };
        assert_eq!(abort("missing", 1, 5).await, code::UNKNOWN_TOPIC_OR_PARTITION);
        assert_eq!(abort("t", -1, 5).await, code::INVALID_REQUEST);
        assert_eq!(abort("t", 0, 5).await, code::INVALID_PRODUCER_EPOCH);
        assert_eq!(abort("t", 1, 5).await, code::NONE);
        assert_eq!(abort("t", 1, 4).await, code::TRANSACTION_COORDINATOR_FENCED);
        server.cut_power();
        server.start().await;
        assert_eq!(stable_offset_and_high_watermark(&mut server.leader("t", 0).await, "t", 0).await, (2, 2));
    });
}
