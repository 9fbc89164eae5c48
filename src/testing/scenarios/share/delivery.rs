//! Which records are delivered, to whom, and how often.

use super::consumer::{acquired_of, values_of};
use super::*;
use crate::protocol::wire::delete_records::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};
use crate::testing::scenarios::quotas::set_quota;
use crate::testing::scenarios::txn_producer::TxnProducer;

#[test]
fn consumers_share_a_partition_and_accepted_records_stay_accepted_after_a_crash() {
    with_queue(&[], async |queue| {
        queue.produce(&[3, 3]).await;
        let (mut ann, mut bob) = (queue.consumer("ann").await.limit_to(2), queue.consumer("bob").await);
        assert_eq!(ann.fetch().await, [(0, 1, 1)]);
        assert_eq!(bob.fetch().await, [(2, 5, 1)]);
        assert_eq!(bob.acknowledge_and_fetch(&[(2, 3, ACCEPT), (4, 4, RELEASE), (5, 5, REJECT)]).await, [(4, 4, 2)]);
        assert_eq!(queue.offsets().await, [(0, 3)]);

        queue.server.crash_and_restart().await;
        assert_eq!(queue.consumer("eve").await.fetch().await, [(0, 1, 1), (4, 4, 2)]);
    });
}

#[test]
fn a_response_has_only_the_batches_of_its_records() {
    with_queue(&[], async |queue| {
        queue.produce(&[400, 400, 400]).await;
        let mut ann = queue.consumer("ann").await;
        assert_eq!(ann.fetch().await, [(0, 799, 1)]);
        ann.send(&[(0, 499, ACCEPT), (500, 500, RELEASE)]).await;
        ann.response().await;
        ann.request.max_records = 1;
        ann.send(&[(500, 500, RELEASE)]).await;
        let values = values_of(&ann.response().await.responses[0].partitions[0]);
        assert_eq!((values[0].0, values.len()), (400, 400));
    });
}

#[test]
fn a_lock_expires_unless_it_is_renewed_and_a_waiting_consumer_gets_the_record() {
    with_queue(&[], async |queue| {
        queue.produce(&[2]).await;
        let (mut ann, mut bob) = (queue.consumer("ann").await, queue.consumer("bob").await.waiting(60_000));
        assert_eq!(ann.fetch().await, [(0, 1, 1)]);
        let (host, began) = (queue.server.host(), queue.server.host().now());
        bob.send(&[]).await;
        queue.server.pause(20 * SECOND).await;
        assert_eq!(ann.acknowledge(&[(1, 1, RENEW)]).await, code::NONE);
        assert_eq!(bob.receive().await, [(0, 0, 2)]);
        assert_eq!((host.now() - began + SECOND / 2).as_secs(), 30);
        assert_eq!(ann.acknowledge(&[(0, 1, ACCEPT)]).await, code::INVALID_RECORD_STATE);
        assert_eq!(ann.acknowledge(&[(1, 1, ACCEPT)]).await, code::NONE);
    });
}

#[test]
fn a_record_is_archived_after_its_last_attempt() {
    with_queue(&[], async |queue| {
        queue.set("share.delivery.count.limit", "3").await;
        queue.produce(&[1]).await;
        let mut ann = queue.consumer("ann").await;
        assert_eq!(ann.fetch().await, [(0, 0, 1)]);
        assert_eq!(ann.acknowledge_and_fetch(&[(0, 0, RELEASE)]).await, [(0, 0, 2)]);
        assert_eq!(ann.acknowledge_and_fetch(&[(0, 0, RELEASE)]).await, [(0, 0, 3)]);
        assert_eq!(ann.acknowledge_and_fetch(&[(0, 0, RELEASE)]).await, []);
        assert_eq!(queue.offsets().await, [(1, 0)]);
    });
}

#[test]
fn a_consumer_that_never_acknowledges_holds_up_only_its_own_records() {
    with_queue(&[], async |queue| {
        queue.set("share.partition.max.record.locks", "100").await;
        queue.produce(&[50; 20]).await;
        let (mut stuck, mut bob) =
            (queue.consumer("stuck").await.limit_to(10), queue.consumer("bob").await.limit_to(500));
        assert_eq!(stuck.fetch().await, [(0, 9, 1)]);
        assert_eq!(bob.fetch().await, [(10, 99, 1)]);
        assert_eq!(bob.fetch().await, []);
        for first in (10..910).step_by(90) {
            assert_eq!(bob.acknowledge_and_fetch(&[(first, first + 89, ACCEPT)]).await, [(first + 90, first + 179, 1)]);
        }
    });
}

#[test]
fn each_new_record_goes_to_the_consumer_that_has_waited_longest() {
    with_queue(&[], async |queue| {
        let mut consumers = Vec::new();
        for name in ["ann", "bob", "eve"] {
            let mut consumer = queue.consumer(name).await.limit_to(1).waiting(20_000);
            consumer.send(&[]).await;
            queue.server.pause(SECOND).await;
            consumers.push(consumer);
        }
        let (host, began) = (queue.server.host(), queue.server.host().now());
        queue.produce(&[3]).await;
        for (offset, consumer) in (0..).zip(&mut consumers) {
            assert_eq!(consumer.receive().await, [(offset, offset, 1)]);
        }
        assert!(host.now() < began + SECOND);
    });
}

#[test]
fn a_fetch_waits_for_its_min_bytes_without_holding_up_others() {
    with_queue(&[], async |queue| {
        let (mut ann, mut bob) =
            (queue.consumer("ann").await.waiting(10_000), queue.consumer("bob").await.waiting(5000));
        ann.request.min_bytes = 1000;
        ann.send(&[]).await;
        queue.server.pause(SECOND).await;
        bob.send(&[]).await;
        queue.server.pause(SECOND).await;
        queue.produce(&[1]).await;
        assert_eq!(bob.receive().await, [(0, 0, 1)]);
        queue.produce(&[1, 200]).await;
        assert_eq!(ann.receive().await, [(1, 201, 1)]);
        queue.produce(&[1]).await;
        let (host, began) = (queue.server.host(), queue.server.host().now());
        assert_eq!(ann.fetch().await, [(202, 202, 1)]);
        assert!(host.now() >= began + 10 * SECOND);
    });
}

#[test]
fn partitions_take_turns_and_share_the_record_limit() {
    with_partitions(6, &["cores=1"], async |queue| {
        for partition in 0..6 {
            queue.produce_to(partition, &[100]).await;
        }
        let mut ann = queue.consumer("ann").await;
        ann.request = requests::share_fetch_request(GROUP, "ann", 0, queue.topic_id, &[0, 1, 2, 3, 4, 5]);
        let mut ann = ann.limit_to(7).waiting(5000);
        for _ in 0..12 {
            assert_eq!(ann.fetch().await.iter().map(|(first, last, _)| last - first + 1).sum::<i64>(), 7);
            // A request that does not fetch uses up no turn.
            assert_eq!(ann.acknowledge(&[]).await, code::NONE);
            // Long enough for every lease to end.
            queue.server.pause(SECOND).await;
        }
        assert_eq!(ann.close(&[]).await, code::NONE);
        let mut bob = queue.consumer("bob").await;
        for partition in 0..6 {
            bob.request = requests::share_fetch_request(GROUP, "bob", 0, queue.topic_id, &[partition]);
            assert!(matches!(bob.fetch().await[..], [(0, _, 2), (_, 99, 1)]));
        }
    });
}

#[test]
fn a_fetch_of_several_partitions_returns_as_soon_as_any_has_a_record() {
    with_partitions(6, &["cores=1"], async |queue| {
        let mut ann = queue.consumer("ann").await;
        ann.request = requests::share_fetch_request(GROUP, "ann", 0, queue.topic_id, &[0, 1, 2, 3, 4, 5]);
        let (mut ann, host) = (ann.waiting(20_000), queue.server.host());
        for partition in 0..6 {
            ann.send(&[]).await;
            queue.server.pause(SECOND).await;
            let began = host.now();
            queue.produce_to(partition, &[1]).await;
            assert_eq!(ann.receive().await, [(0, 0, 1)]);
            assert!(host.now() < began + SECOND);
        }
    });
}

#[test]
fn a_partition_that_always_fails_does_not_end_the_wait_for_the_others() {
    with_partitions(6, &["cores=1"], async |queue| {
        let mut ann = queue.consumer("ann").await;
        ann.request = requests::share_fetch_request(GROUP, "ann", 0, queue.topic_id, &[0, 1, 2, 3, 4, 5, 99]);
        let mut ann = ann.waiting(20_000);
        for partition in [0, 1, 2, 3, 4, 5, 0] {
            ann.send(&[]).await;
            queue.server.pause(SECOND).await;
            queue.produce_to(partition, &[1]).await;
            let partitions = ann.response().await.responses.remove(0).partitions;
            let find = |index| partitions.iter().find(|it| it.partition_index == index).unwrap();
            assert_eq!(find(partition).acquired_records.len(), 1);
            assert_eq!(find(99).error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
        }
    });
}

#[test]
fn a_record_on_its_last_attempt_shares_its_response_with_no_other_partition() {
    with_partitions(6, &["cores=1"], async |queue| {
        queue.set("share.delivery.count.limit", "3").await;
        let mut ann = queue.consumer("ann").await;
        queue.produce(&[1]).await;
        assert_eq!(ann.fetch().await, [(0, 0, 1)]);
        assert_eq!(ann.acknowledge_and_fetch(&[(0, 0, RELEASE)]).await, [(0, 0, 2)]);
        assert_eq!(ann.close(&[]).await, code::NONE);
        for partition in 1..6 {
            queue.produce_to(partition, &[2]).await;
        }
        ann.request = requests::share_fetch_request(GROUP, "ann", 0, queue.topic_id, &[0, 1, 2, 3, 4, 5]);
        let mut last_attempts = Vec::new();
        for _ in 0..6 {
            last_attempts.extend(Some(ann.fetch().await).filter(|acquired| acquired.contains(&(0, 0, 3))));
        }
        assert_eq!(last_attempts, [[(0, 0, 3)]]);
    });
}

#[test]
fn read_committed_skips_aborted_records_and_waits_for_open_transactions() {
    with_queue(&[], async |queue| {
        queue.set("share.isolation.level", "read_committed").await;
        let mut producer = TxnProducer::init(queue.server, "producer", true).await;
        let (mut link, mut ann) = (queue.server.leader(TOPIC, 0).await, queue.consumer("ann").await.waiting(2000));
        producer.write(&mut link, TOPIC, 0, 0).await.unwrap();
        assert_eq!(ann.fetch().await, []);
        producer.end(false).await;
        queue.server.pause(SECOND).await;
        let committed = producer.write(&mut link, TOPIC, 0, 0).await.unwrap();
        ann.send(&[]).await;
        producer.end(true).await;
        assert_eq!(ann.receive().await, [(committed, committed, 1)]);
        assert_eq!(ann.acknowledge(&[(committed, committed, ACCEPT)]).await, code::NONE);
        assert_eq!(queue.offsets().await, [(committed + 2, 0)]);
    });
}

#[test]
fn deleted_records_are_skipped() {
    with_queue(&[], async |queue| {
        queue.produce(&[5, 5]).await;
        let mut ann = queue.consumer("ann").await.limit_to(2);
        assert_eq!(ann.fetch().await, [(0, 1, 1)]);
        let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset: 7 }];
        let topics = vec![DeleteRecordsTopic { name: TOPIC.into(), partitions }];
        ann.link.call(2, &DeleteRecordsRequest { topics, timeout_ms: 5000 }).await;
        assert_eq!(ann.acknowledge_and_fetch(&[(0, 0, ACCEPT), (1, 1, RELEASE)]).await, [(7, 8, 1)]);
    });
}

#[test]
fn a_throttled_consumer_acknowledges_but_locks_nothing() {
    with_queue(&[], async |queue| {
        let mut ann = queue.consumer("ann").await.limit_to(1);
        for _ in 0..2 {
            ann.link.produce(TOPIC, batch(&[[0; 50_000]])).await.unwrap();
        }
        set_quota(queue.server, "user=ANONYMOUS", "consumer_byte_rate", Some(1000.0)).await;
        assert_eq!(ann.fetch().await, [(0, 0, 1)]);
        ann.send(&[(0, 0, ACCEPT)]).await;
        let response = ann.response().await;
        assert!(response.throttle_time_ms > 0 && acquired_of(&response).is_empty(), "{response:?}");
        assert_eq!(queue.offsets().await, [(1, 1)]);
        assert_eq!(ann.fetch().await, [(1, 1, 1)]);
    });
}
