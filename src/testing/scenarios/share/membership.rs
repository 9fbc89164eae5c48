//! Members, their assignments, and what a share group is to the requests of other groups.

use super::*;
use crate::protocol::wire::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use crate::protocol::wire::group::delete_groups::DeleteGroupsRequest;
use crate::protocol::wire::group::list_groups::ListGroupsRequest;
use crate::protocol::wire::share::share_group_describe::ShareGroupDescribeRequest;
use crate::testing::scenarios::authorization::resources::{commit, consumer_join_request};
use crate::testing::scenarios::settings::{rejection, value};

fn partitions_of(response: &ShareGroupHeartbeatResponse) -> Option<Vec<i32>> {
    Some(response.assignment.as_ref()?.topic_partitions.iter().flat_map(|it| it.partitions.clone()).collect())
}

impl Queue<'_> {
    async fn members(&self) -> Vec<String> {
        let describe = ShareGroupDescribeRequest { group_ids: vec![GROUP.into()], ..Default::default() };
        let group = self.coordinator().await.call(1, &describe).await.groups.remove(0);
        group.members.into_iter().map(|member| member.member_id).collect()
    }

    async fn delete_group(&self) -> i16 {
        self.coordinator().await.call(2, &DeleteGroupsRequest { groups_names: vec![GROUP.into()] }).await.results[0]
            .error_code
    }
}

#[test]
fn members_get_their_partitions_at_once_and_keep_them_through_a_restart() {
    with_partitions(2, &[], async |queue| {
        let ann = queue.heartbeat("ann", 0).await;
        assert_eq!(partitions_of(&ann), Some(vec![0, 1]));
        assert_eq!(partitions_of(&queue.heartbeat("ann", ann.member_epoch).await), None);
        let bob = queue.heartbeat("bob", 0).await;
        assert_eq!(partitions_of(&bob), Some(vec![1]));
        // The first response is lost.
        for _ in 0..2 {
            assert_eq!(partitions_of(&queue.heartbeat("ann", ann.member_epoch).await), Some(vec![0]));
        }
        assert_eq!(queue.heartbeat("ann", 77).await.error_code, code::FENCED_MEMBER_EPOCH);
        assert_eq!(queue.heartbeat("eve", 1).await.error_code, code::UNKNOWN_MEMBER_ID);

        queue.server.crash_and_restart().await;
        let bob = queue.heartbeat("bob", bob.member_epoch).await;
        assert_eq!(partitions_of(&bob), Some(vec![1]));
        queue.server.pause(30 * SECOND).await;
        queue.heartbeat("bob", bob.member_epoch).await;
        queue.server.pause(30 * SECOND).await;
        assert_eq!(queue.members().await, ["bob"]);
        assert_eq!(partitions_of(&queue.heartbeat("bob", bob.member_epoch).await), Some(vec![0, 1]));
    });
}

#[test]
fn no_record_of_a_new_partition_is_skipped() {
    with_queue(&[], async |queue| {
        queue.set("share.auto.offset.reset", "latest").await;
        let mut ann = queue.consumer("ann").await;
        assert_eq!(ann.fetch().await, []);
        let topics = vec![CreatePartitionsTopic { name: TOPIC.into(), count: 2, assignments: None }];
        ann.link.call(3, &CreatePartitionsRequest { topics, timeout_ms: 5000, validate_only: false }).await;
        queue.produce_to(1, &[2]).await;
        assert_eq!(partitions_of(&queue.heartbeat("ann", 1).await), Some(vec![0, 1]));
        let mut ann = ShareConsumer::new(queue.server.leader(TOPIC, 1).await, GROUP, "ann", queue.topic_id);
        ann.request.topics[0].partitions[0].partition_index = 1;
        assert_eq!(ann.fetch().await, [(0, 1, 1)]);
    });
}

#[test]
fn a_group_id_is_a_share_groups_until_that_is_deleted() {
    with_queue(&["group.share.max.size=1", "offsets.retention.minutes=1"], async |queue| {
        queue.heartbeat("ann", 0).await;
        assert_eq!(queue.heartbeat("bob", 0).await.error_code, code::GROUP_MAX_SIZE_REACHED);
        assert_eq!(queue.delete_group().await, code::NON_EMPTY_GROUP);
        assert_eq!(queue.heartbeat("ann", -1).await.member_epoch, -1);
        queue.server.pause(1000 * SECOND).await;

        let mut link = queue.coordinator().await;
        let listed = link.call(5, &ListGroupsRequest::default()).await.groups.remove(0);
        assert_eq!([listed.group_type, listed.group_state], ["share", "Empty"]);
        assert_eq!(link.call(1, &consumer_join_request(GROUP, &[TOPIC])).await.error_code, code::GROUP_ID_NOT_FOUND);
        let commit = commit(GROUP, &[TOPIC], 1);
        assert_eq!(link.call(9, &commit).await.topics[0].partitions[0].error_code, code::GROUP_ID_NOT_FOUND);

        assert_eq!(queue.delete_group().await, code::NONE);
        assert_eq!(link.call(9, &commit).await.topics[0].partitions[0].error_code, code::NONE);
        queue.server.crash_and_restart().await;
        assert_eq!(queue.heartbeat("ann", 0).await.error_code, code::GROUP_ID_NOT_FOUND);
    });
}

#[test]
fn a_groups_settings_are_checked_and_described() {
    scenario(&[], async |server| {
        let (link, group) = (&mut server.connect(0).await, (32, GROUP));
        for (key, bad, cause) in [
            ("share.record.lock.duration.ms", "1000", "group.share.min.record.lock.duration.ms"),
            ("share.delivery.count.limit", "11", "group.share.max.delivery.count.limit"),
            ("share.partition.max.record.locks", "5000", "group.share.max.partition.max.record.locks"),
            ("share.auto.offset.reset", "none", "earliest"),
            ("errors.deadletterqueue.topic.name", "failed", "must start with dlq."),
            ("errors.deadletterqueue.topic.name", "__consumer_offsets", "must not start with __"),
        ] {
            let (code, message) = rejection(link, group, key, bad).await;
            assert!(code == code::INVALID_CONFIG && message.contains(cause), "{message}");
        }
        assert_eq!(value(link, group, "share.record.lock.duration.ms").await, ("30000".into(), 5));
        edit(link, group, "share.record.lock.duration.ms", SET, "20000").await;
        assert_eq!(value(link, group, "share.record.lock.duration.ms").await, ("20000".into(), 8));
    });
}
