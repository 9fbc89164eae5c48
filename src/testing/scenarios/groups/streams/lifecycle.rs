//! The start and the end of a streams group, and its offsets.

use super::super::pending::{end, stable, stage_as};
use super::*;
use crate::protocol::wire::group::delete_groups::DeleteGroupsRequest;
use crate::protocol::wire::group::leave_group::LeaveGroupRequest;
use crate::protocol::wire::group::offset_delete::{OffsetDeleteRequest, OffsetDeleteRequestTopic};
use crate::testing::scenarios::settings::{CLUSTER, rejection, value};
use crate::testing::scenarios::txn_producer::TxnProducer;

#[test]
fn members_that_join_within_the_initial_delay_share_the_first_assignment() {
    ready_scenario(&["group.streams.initial.rebalance.delay.ms=3000"], async |server, link| {
        let [mut a, mut b] = ["a", "b"].map(StreamThread::new);
        assert_eq!((statuses(&a.heartbeat(link).await), a.epoch), (vec![5], 1));
        server.pause(2 * SECOND).await;
        assert_eq!(
            (statuses(&b.heartbeat(link).await), link.listed().await),
            (vec![5], vec!["streams Assigning".into()])
        );
        server.pause(2 * SECOND).await;
        assert_eq!(link.listed().await, ["streams Reconciling"]);
        a.heartbeat(link).await;
        b.heartbeat(link).await;
        assert_eq!((a.active(), b.active()), (vec![0, 2], vec![1, 3]));

        edit(link, CLUSTER, "group.streams.assignment.interval.ms", SET, "10000").await;
        b.leave(link, -1).await;
        assert_eq!((statuses(&a.heartbeat(link).await), a.active()), (vec![5], vec![0, 2]));
    });
}

#[test]
fn a_request_to_shut_down_reaches_every_member_until_the_group_is_empty() {
    ready_scenario(&[], async |_, link| {
        let [mut a, mut b, mut c] = ["a", "b", "c"].map(StreamThread::new);
        settle(link, &mut [&mut a, &mut b]).await;
        link.call(1, &Request { shutdown_application: true, member_epoch: -1, ..a.request() }).await;
        assert_eq!(statuses(&b.heartbeat(link).await), [4]);
        b.leave(link, -1).await;
        assert!(statuses(&c.heartbeat(link).await).is_empty());
    });
}

#[test]
fn an_empty_group_changes_between_classic_and_streams_and_keeps_its_offsets() {
    ready_scenario(&[], async |server, link| {
        let (joined, mut a) = (link.join_alone().await, StreamThread::new("a"));
        assert_eq!(link.commit(&joined.member_id, joined.generation_id, 0, 7).await, code::NONE);
        assert_eq!(a.heartbeat(link).await.error_code, code::GROUP_ID_NOT_FOUND);
        link.call(1, &LeaveGroupRequest { group_id: GROUP.into(), member_id: joined.member_id, members: vec![] }).await;
        a.heartbeat(link).await;
        *link = server.coordinator_after_crash().await;
        assert_eq!((link.listed().await, link.committed(1).await), (vec!["streams Stable".into()], vec![7]));

        assert_eq!(link.call(3, &join_request("", None, &[])).await.error_code, code::INCONSISTENT_GROUP_PROTOCOL);
        assert_eq!(link.consumer_heartbeat("k", 0).await.error_code, code::GROUP_ID_NOT_FOUND);
        a.leave(link, -1).await;
        link.join_alone().await;
        *link = server.coordinator_after_crash().await;
        assert_eq!((link.listed().await, link.committed(1).await), (vec!["classic Stable".into()], vec![7]));
    });
}

#[test]
fn offsets_are_deleted_or_expire_only_once_the_group_is_empty() {
    ready_scenario(
        &["offsets.retention.minutes=1", "offsets.retention.check.interval.ms=1000"],
        async |server, link| {
            let mut a = StreamThread::new("a");
            a.heartbeat(link).await;
            link.commit_with(9, &commit_request("a", a.epoch, &[(0, 5), (1, 6)])).await;
            for _ in 0..3 {
                server.pause(30 * SECOND).await;
                a.heartbeat(link).await;
            }
            let topics = vec![OffsetDeleteRequestTopic { name: TOPIC.into(), partitions: vec![Default::default()] }];
            let deletion = OffsetDeleteRequest { group_id: GROUP.into(), topics };
            assert_eq!(
                link.call(0, &deletion).await.topics[0].partitions[0].error_code,
                code::GROUP_SUBSCRIBED_TO_TOPIC
            );
            let deleted = link.call(2, &DeleteGroupsRequest { groups_names: vec![GROUP.into()] }).await;
            assert_eq!((deleted.results[0].error_code, link.committed(2).await), (code::NON_EMPTY_GROUP, vec![5, 6]));

            link.commit("a", a.epoch, 1, 8).await;
            a.leave(link, -1).await;
            link.call(0, &deletion).await;
            assert_eq!(link.committed(2).await, [-1, 8]);
            server.pause(62 * SECOND).await;
            assert!(link.listed().await.is_empty() && server.coordinator_after_crash().await.listed().await.is_empty());
        },
    );
}

#[test]
fn a_transaction_commits_offsets_only_for_a_current_member() {
    ready_scenario(&["transaction.state.log.num.partitions=2"], async |server, link| {
        let (mut writer, mut a) = (TxnProducer::init(server, "w", true).await, StreamThread::new("a"));
        a.heartbeat(link).await;
        assert_eq!(stage_as(link, &writer, "b", a.epoch).await, code::UNKNOWN_MEMBER_ID);
        assert_eq!(stage_as(link, &writer, "a", a.epoch - 1).await, code::ILLEGAL_GENERATION);
        assert_eq!(stage_as(link, &writer, "a", a.epoch).await, code::NONE);
        end(server, &mut writer, true).await;
        assert_eq!(stable(link, 0).await, Ok(1));
    });
}

#[test]
fn the_settings_bound_a_group_and_can_turn_the_protocol_off() {
    ready_scenario(&["group.streams.max.size=1"], async |_, link| {
        for (key, text, cause) in [
            ("streams.num.standby.replicas", "3", "group.streams.max.standby.replicas"),
            ("streams.num.warmup.replicas", "21", "group.streams.max.warmup.replicas"),
            ("streams.task.offset.interval.ms", "100", "group.streams.min.task.offset.interval.ms"),
            ("streams.session.timeout.ms", "70000", "group.streams.max.session.timeout.ms"),
            ("streams.assignor.name", "mine", "sticky"),
            ("streams.rack.aware.assignment.tags", "a,a", "twice"),
        ] {
            let (code, message) = rejection(link, OWN_SETTINGS, key, text).await;
            assert!(code == code::INVALID_CONFIG && message.contains(cause), "{message}");
        }
        edit(link, OWN_SETTINGS, "streams.heartbeat.interval.ms", SET, "7000").await;
        edit(link, OWN_SETTINGS, "streams.acceptable.recovery.lag", SET, "5").await;
        assert_eq!(value(link, OWN_SETTINGS, "streams.num.warmup.replicas").await, ("2".into(), 5));
        let joined = StreamThread::new("a").heartbeat(link).await;
        assert_eq!((joined.heartbeat_interval_ms, joined.acceptable_recovery_lag), (7000, 5));
        assert_eq!(StreamThread::new("b").heartbeat(link).await.error_code, code::GROUP_MAX_SIZE_REACHED);
    });
    ready_scenario(&["group.coordinator.rebalance.protocols=classic,consumer"], async |_, link| {
        assert_eq!(StreamThread::new("a").heartbeat(link).await.error_code, code::UNSUPPORTED_VERSION);
    });
}
