use std::time::Duration;

use super::*;
use crate::model::Uuid;
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;
use crate::protocol::wire::group::delete_groups::DeleteGroupsRequest;
use crate::protocol::wire::group::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use crate::protocol::wire::group::offset_fetch::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use crate::testing::scenarios::batch;

const MINUTE: Duration = Duration::from_mins(1);

async fn delete_group(link: &mut TestConnection) -> i16 {
    link.call(2, &DeleteGroupsRequest { groups_names: vec![GROUP.into()] }).await.results[0].error_code
}

#[test]
fn a_commit_is_fetched_whole_after_a_crash_by_list_and_by_null() {
    scenario(&[], async |server, link| {
        assert_eq!(link.committed(2).await, [-1, -1], "an unknown group is no error");
        let mut request = commit_request("anyone", -1, &[(0, 7), (1, 8), (4, 9)]);
        let partitions = &mut request.topics[0].partitions;
        (partitions[0].committed_leader_epoch, partitions[0].committed_metadata) = (3, Some("état".into()));
        partitions[1].committed_metadata = Some("x".repeat(4097));
        let results = link.call(8, &request).await.topics.remove(0).partitions;
        let expected = [code::NONE, code::OFFSET_METADATA_TOO_LARGE, code::UNKNOWN_TOPIC_OR_PARTITION];
        assert!(results.iter().map(|result| result.error_code).eq(expected));

        *link = server.coordinator_after_crash().await;
        assert_eq!(link.committed(2).await, [7, -1]);
        let all_of = |id: &str| OffsetFetchRequestGroup { group_id: id.into(), ..Default::default() };
        let groups = link
            .call(9, &OffsetFetchRequest { groups: vec![all_of(GROUP), all_of("h")], ..Default::default() })
            .await
            .groups;
        let [found] = &groups[0].topics[0].partitions[..] else { panic!("one partition has an offset") };
        assert_eq!(
            (found.committed_offset, found.committed_leader_epoch, found.metadata.as_deref()),
            (7, 3, Some("état"))
        );
        assert_eq!(groups[1].error_code, code::NOT_COORDINATOR);
    });
}

#[test]
fn a_group_maps_to_the_same_offsets_partition_as_in_kafka() {
    scenario(&["offsets.topic.num.partitions=50"], async |server, link| {
        let topic = link.describe(OFFSETS_TOPIC).await;
        assert!(topic.is_internal && !link.describe(TOPIC).await.is_internal);
        // Their Java hash codes are 99162322, -2147483648 and 1772899.
        for (group, index) in [("hello", 22), ("polygenelubricants", 0), ("😀", 49)] {
            assert_eq!(link.call(3, &find_request(group)).await.node_id, topic.partitions[index].leader_id);
            let mut leader = server.leader(OFFSETS_TOPIC, index as i32).await;
            leader
                .commit_with(9, &OffsetCommitRequest { group_id: group.into(), ..commit_request("", -1, &[(0, 1)]) })
                .await;
            assert_eq!(leader.values_of(OFFSETS_TOPIC, index as i32).await.len(), 1);
        }
        assert_eq!(link.produce(OFFSETS_TOPIC, batch(&["forged"])).await, Err(code::INVALID_TOPIC_EXCEPTION));
    });
}

#[test]
fn too_many_replicas_for_the_internal_topic_are_named_as_the_cause() {
    crate::testing::scenarios::scenario(&["offsets.topic.replication.factor=3"], async |server| {
        let found = server.connect(0).await.call(3, &find_request(GROUP)).await;
        assert_eq!(found.error_code, code::COORDINATOR_NOT_AVAILABLE);
        assert!(found.error_message.unwrap().contains("replication factor of 3"));
    });
}

#[test]
fn offsets_expire_only_without_subscribers_and_the_group_expires_with_them() {
    scenario(&["offsets.retention.minutes=2", "offsets.retention.check.interval.ms=10000"], async |server, link| {
        let request = JoinGroupRequest { session_timeout_ms: 300_000, ..join_request("", None, &[]) };
        let joined = link.call(3, &request).await;
        link.sync(&joined, &[]).await.unwrap();
        assert_eq!(link.commit(&joined.member_id, 1, 0, 5).await, code::NONE);
        server.pause(6 * MINUTE).await;
        assert_eq!(link.listed().await, ["classic Empty"]);
        let brief = OffsetCommitRequest { retention_time_ms: 1000, ..commit_request("", -1, &[(1, 6)]) };
        assert_eq!(link.commit_with(2, &brief).await, code::NONE);
        *link = server.coordinator_after_crash().await;
        server.pause(MINUTE / 2).await;
        assert_eq!(link.committed(2).await, [5, -1], "the time counts from when the group became empty");
        server.pause(MINUTE).await;
        *link = server.coordinator_after_crash().await;
        assert_eq!((link.committed(1).await, link.listed().await), (vec![-1], vec![]));
    });
}

#[test]
fn only_unread_offsets_and_empty_groups_can_be_deleted() {
    scenario(&[], async |server, link| {
        let partitions = vec![OffsetDeleteRequestPartition { partition_index: 0 }];
        let topics = vec![OffsetDeleteRequestTopic { name: TOPIC.into(), partitions }];
        let deletion = OffsetDeleteRequest { group_id: GROUP.into(), topics };
        assert_eq!(link.call(0, &deletion).await.error_code, code::GROUP_ID_NOT_FOUND);
        link.consumer_heartbeat("a", 0).await;
        assert_eq!(link.commit_with(9, &commit_request("a", 2, &[(0, 5), (1, 6)])).await, code::NONE);
        assert_eq!(link.call(0, &deletion).await.topics[0].partitions[0].error_code, code::GROUP_SUBSCRIBED_TO_TOPIC);
        assert_eq!(delete_group(link).await, code::NON_EMPTY_GROUP);
        link.consumer_heartbeat("a", -1).await;
        assert_eq!(link.call(0, &deletion).await.topics[0].partitions[0].error_code, code::NONE);
        assert_eq!(link.committed(2).await, [-1, 6]);
        assert_eq!(delete_group(link).await, code::NONE);
        *link = server.coordinator_after_crash().await;
        assert_eq!((delete_group(link).await, link.committed(2).await), (code::GROUP_ID_NOT_FOUND, vec![-1, -1]));
        let refused = link.call(3, &DeleteGroupsRequest { groups_names: vec![GROUP.into()] }).await.results.remove(0);
        assert!(refused.error_message.unwrap().contains("not found"));
    });
}

#[test]
fn deleting_a_topic_removes_its_offsets_and_assignments() {
    scenario(&[], async |server, link| {
        let delete = DeleteTopicsRequest { topic_names: vec![TOPIC.into()], ..Default::default() };
        assert_eq!(link.commit("", -1, 0, 5).await, code::NONE);
        link.call(5, &delete).await;
        server.pause(SECOND / 10).await;
        assert_eq!((link.listed().await, server.group_records().await), (vec![], 2), "a tombstone follows the commit");

        server.create(TOPIC, 1, &[]).await;
        assert_eq!(assigned_partitions(&link.consumer_heartbeat("a", 0).await), Some(vec![0]));
        assert_eq!(link.commit("a", 2, 0, 5).await, code::NONE);
        link.call(5, &delete).await;
        server.create(TOPIC, 2, &[]).await;
        assert_eq!(link.committed(1).await, [-1]);
        assert_eq!(assigned_partitions(&link.consumer_heartbeat_owning("a", 2, &[]).await), Some(vec![0, 1]));
    });
}

#[test]
fn a_commit_that_the_disk_refuses_is_retriable_and_leaves_no_trace() {
    // A failed synchronous write would halt the node.
    scenario(&["log.flush.interval.ms=1000"], async |server, link| {
        let joined = link.join_alone().await;
        let id = &joined.member_id;
        assert_eq!(link.commit(id, 1, 0, 5).await, code::NONE);
        server.machine.fail_writes(true);
        assert_eq!(link.commit(id, 1, 0, 6).await, code::NOT_COORDINATOR);
        server.pause(SECOND).await;
        assert_eq!(link.commit(id, 1, 0, 6).await, code::COORDINATOR_NOT_AVAILABLE);
        assert_eq!((link.committed(1).await, link.heartbeat(&joined).await), (vec![5], code::NONE), "reads go on");
        server.machine.fail_writes(false);
        server.pause(3 * SECOND).await;
        assert_eq!(link.commit(id, 1, 1, 7).await, code::NONE);
        assert_eq!(server.coordinator_after_crash().await.committed(2).await, [5, 7]);
    });
}

#[test]
fn full_memory_refuses_new_offsets_and_groups_but_not_those_that_exist() {
    scenario(&["cores=1"], async |server, link| {
        server.create("wide", 1200, &[]).await;
        *link = server.coordinator_with_little_memory().await;
        let bulky = |first: i32, count: i32| {
            let mut request =
                commit_request("", -1, &(first..first + count).map(|index| (index, 1)).collect::<Vec<_>>());
            request.topics[0].name = "wide".into();
            request.topics[0].partitions.iter_mut().for_each(|it| it.committed_metadata = Some("x".repeat(4000)));
            request
        };
        assert_eq!(
            link.commit_with(9, &bulky(0, 300)).await,
            code::INVALID_COMMIT_OFFSET_SIZE,
            "one batch cannot hold it"
        );
        let mut stored = 0;
        for count in [100, 1] {
            while link.commit_with(9, &bulky(stored, count)).await == code::NONE {
                stored += count;
            }
        }
        assert!((500..600).contains(&stored), "{stored} offsets fill 2/3 of what the partitions leave");
        assert_eq!(link.commit_with(9, &bulky(0, 100)).await, code::NONE);
        let names = Some(vec!["x".repeat(5000)]);
        let joining =
            ConsumerGroupHeartbeatRequest { subscribed_topic_names: names, ..consumer_heartbeat_request("a", 0) };
        assert_eq!(link.call(1, &joining).await.error_code, code::NONE);
        let leaving = consumer_heartbeat_request("a", -1);
        assert_eq!(link.call(1, &leaving).await.error_code, code::NONE);
        let joining = ConsumerGroupHeartbeatRequest { group_id: "new".into(), ..joining };
        let refused = link.call(1, &joining).await;
        assert!(
            refused.error_code == code::GROUP_MAX_SIZE_REACHED && refused.error_message.unwrap().contains("memory")
        );
        assert_eq!(delete_group(link).await, code::NONE);
        assert_eq!(link.call(1, &joining).await.error_code, code::NONE);
    });
}

#[test]
fn a_fetch_of_too_many_partitions_is_refused() {
    scenario(&[], async |_, link| {
        let topics = Some(vec![OffsetFetchRequestTopic { name: TOPIC.into(), partition_indexes: vec![0; 250_001] }]);
        let reply = link.call(7, &OffsetFetchRequest { group_id: GROUP.into(), topics, ..Default::default() }).await;
        assert_eq!((reply.error_code, reply.topics.len()), (code::INVALID_REQUEST, 0));
    });
}

#[test]
fn a_commit_by_id_never_reaches_the_next_topic_of_that_name() {
    scenario(&[], async |server, link| {
        let old = link.describe(TOPIC).await.topic_id;
        link.call(5, &DeleteTopicsRequest { topic_names: vec![TOPIC.into()], ..Default::default() }).await;
        server.create(TOPIC, 1, &[]).await;
        let new = link.describe(TOPIC).await.topic_id;
        for (topic_id, offset, code) in [(new, 5, code::NONE), (old, 9, code::UNKNOWN_TOPIC_ID)] {
            let mut request = commit_request("", -1, &[(0, offset)]);
            request.topics[0].topic_id = topic_id;
            assert_eq!(link.commit_with(10, &request).await, code);
        }
        let mut fetch = async |ids: Option<[Uuid; 2]>| {
            let topic =
                |topic_id| OffsetFetchRequestTopics { topic_id, partition_indexes: vec![0], ..Default::default() };
            let topics = ids.map(|ids| ids.map(topic).into());
            let groups = vec![OffsetFetchRequestGroup { group_id: GROUP.into(), topics, ..Default::default() }];
            let found =
                link.call(10, &OffsetFetchRequest { groups, ..Default::default() }).await.groups.remove(0).topics;
            Vec::from_iter(
                found.iter().map(|it| (it.topic_id, it.partitions[0].committed_offset, it.partitions[0].error_code)),
            )
        };
        assert_eq!(fetch(Some([new, old])).await, [(new, 5, code::NONE), (old, -1, code::UNKNOWN_TOPIC_ID)]);
        assert_eq!(fetch(None).await, [(new, 5, code::NONE)]);
    });
}

#[test]
fn an_unknown_partition_keeps_its_own_code_in_a_commit_that_is_refused() {
    scenario(&[], async |_, link| {
        link.join_alone().await;
        let results = link.call(9, &commit_request("stranger", 1, &[(4, 1), (0, 1)])).await.topics.remove(0).partitions;
        let expected = [code::UNKNOWN_TOPIC_OR_PARTITION, code::UNKNOWN_MEMBER_ID];
        assert!(results.iter().map(|result| result.error_code).eq(expected));
    });
}
