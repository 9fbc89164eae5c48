//! Where a share-partition starts, and how an operator moves that.

use super::*;
use crate::model::Timestamp;
use crate::protocol::record::BatchBuilder;
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;
use crate::protocol::wire::share::delete_share_group_offsets::{
    DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequestTopic,
};

#[test]
fn latest_is_fixed_by_the_first_fetch_even_if_nothing_is_acknowledged_before_a_crash() {
    with_queue(&[], async |queue| {
        queue.set("share.auto.offset.reset", "latest").await;
        queue.produce(&[2]).await;
        let mut ann = queue.consumer("ann").await;
        assert_eq!(queue.offsets().await, [(-1, -1)]);
        assert_eq!(ann.fetch().await, []);
        queue.produce(&[1]).await;
        queue.server.crash_and_restart().await;
        assert_eq!(queue.consumer("ann").await.fetch().await, [(2, 2, 1)]);
    });
}

#[test]
fn a_group_can_start_a_duration_ago() {
    with_queue(&[], async |queue| {
        queue.set("share.auto.offset.reset", "by_duration:PT1H").await;
        let (mut ann, now) = (queue.consumer("ann").await, queue.server.host().wall_time());
        for minutes in [90, 30, 0] {
            let batch = BatchBuilder::default().record(Timestamp(now.0 - minutes * 60_000), None, Some(b"v")).build();
            ann.link.produce(TOPIC, batch.into()).await.unwrap();
        }
        assert_eq!(ann.fetch().await, [(1, 2, 1)]);
    });
}

#[test]
fn a_reset_needs_an_empty_group_and_applies_to_the_very_next_fetch() {
    with_queue(&[], async |queue| {
        queue.produce(&[5]).await;
        assert_eq!(queue.reset_to(3).await, code::NONE);
        let mut ann = queue.consumer("ann").await;
        assert_eq!(ann.fetch().await, [(3, 4, 1)]);
        assert_eq!(queue.reset_to(0).await, code::NON_EMPTY_GROUP);
        assert_eq!(ann.close(&[(3, 3, RELEASE), (4, 4, ACCEPT)]).await, code::NONE);
        queue.heartbeat("ann", -1).await;
        assert_eq!(queue.reset_to(1).await, code::NONE);
        assert_eq!(queue.offsets().await, [(1, 4)]);
        assert_eq!(queue.consumer("ann").await.fetch().await, [(1, 4, 1)]);
    });
}

#[test]
fn the_other_partitions_of_a_topic_with_a_start_offset_start_at_their_first_record() {
    with_partitions(2, &[], async |queue| {
        queue.set("share.auto.offset.reset", "latest").await;
        let repeated = alter_offsets_request(GROUP, TOPIC, &[0; 100_000], 7);
        assert_eq!(queue.coordinator().await.call(0, &repeated).await.error_code, code::NONE);
        queue.produce_to(1, &[2]).await;
        queue.consumer("ann").await;
        assert_eq!(queue.offsets().await, [(7, 0), (0, 2)]);
    });
}

#[test]
fn a_start_offset_beyond_the_log_skips_no_later_record() {
    with_queue(&[], async |queue| {
        queue.produce(&[2]).await;
        assert_eq!(queue.reset_to(1000).await, code::NONE);
        let mut ann = queue.consumer("ann").await;
        assert_eq!(ann.fetch().await, []);
        queue.produce(&[1]).await;
        assert_eq!(ann.fetch().await, [(2, 2, 1)]);
    });
}

#[test]
fn offsets_are_deleted_on_request_and_with_their_topic() {
    with_queue(&[], async |queue| {
        queue.produce(&[2]).await;
        let mut ann = queue.consumer("ann").await;
        assert_eq!(ann.fetch().await, [(0, 1, 1)]);
        assert_eq!(ann.close(&[(0, 1, ACCEPT)]).await, code::NONE);
        let topics = vec![DeleteShareGroupOffsetsRequestTopic { topic_name: TOPIC.into() }];
        let (delete, mut link) =
            (DeleteShareGroupOffsetsRequest { group_id: GROUP.into(), topics }, queue.coordinator().await);
        assert_eq!(link.call(0, &delete).await.error_code, code::NON_EMPTY_GROUP);
        queue.heartbeat("ann", -1).await;
        assert_eq!(link.call(0, &delete).await.responses[0].error_code, code::NONE);
        assert_eq!(link.call(0, &delete).await.responses[0].error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
        assert_eq!(queue.consumer("ann").await.fetch().await, [(0, 1, 1)]);

        link.call(5, &DeleteTopicsRequest { topic_names: vec![TOPIC.into()], timeout_ms: 5000, ..Default::default() })
            .await;
        assert_eq!(queue.offsets().await, []);
    });
}
