//! How tasks move between members.

use super::*;
use crate::protocol::wire::group::streams_group_heartbeat::{Endpoint, KeyValue};

#[test]
fn a_task_moves_only_once_its_owner_has_revoked_it() {
    ready_scenario(&[], async |server, link| {
        let (mut a, mut b) = (StreamThread::new("a"), StreamThread::new("b"));
        assert_eq!((a.heartbeat(link).await.member_epoch, a.active()), (2, vec![0, 1, 2, 3]));
        assert_eq!((b.heartbeat(link).await.heartbeat_interval_ms, b.epoch, b.active()), (1000, 3, vec![]));
        assert_eq!((a.heartbeat(link).await.member_epoch, a.active()), (2, vec![0, 1]));

        *link = server.coordinator_after_crash().await;
        assert_eq!(
            (b.heartbeat(link).await.active_tasks, link.listed().await),
            (None, vec!["streams Reconciling".into()])
        );
        settle(link, &mut [&mut a, &mut b]).await;
        assert_eq!((a.epoch, b.active(), link.listed().await), (3, vec![2, 3], vec!["streams Stable".into()]));
        let records = server.group_records().await;
        settle(link, &mut [&mut a, &mut b]).await;
        assert_eq!(server.group_records().await, records);
    });
}

#[test]
fn a_member_that_missed_a_reply_is_not_fenced_and_commits_what_it_has_kept() {
    ready_scenario(&[], async |_, link| {
        let (mut a, mut b) = (StreamThread::new("a"), StreamThread::new("b"));
        settle(link, &mut [&mut a, &mut b]).await;
        b.leave(link, -1).await;
        let lost = a.clone().heartbeat(link).await;
        assert_eq!((a.clone().heartbeat(link).await, lost.member_epoch), (lost.clone(), 4));
        assert_eq!(link.commit("a", 3, 0, 5).await, code::NONE);
        assert_eq!(link.commit("a", 3, 3, 5).await, code::STALE_MEMBER_EPOCH, "it got that task in epoch 4");
        assert_eq!(link.commit("a", 5, 0, 5).await, code::STALE_MEMBER_EPOCH);
        assert_eq!(link.commit("b", 3, 3, 5).await, code::UNKNOWN_MEMBER_ID);
        assert_eq!(link.commit_with(8, &commit_request("a", 4, &[(0, 5)])).await, code::UNSUPPORTED_VERSION);
        a.epoch = 2;
        assert_eq!(a.heartbeat(link).await.error_code, code::FENCED_MEMBER_EPOCH);
    });
}

#[test]
fn a_member_is_removed_if_it_is_silent_or_does_not_revoke() {
    ready_scenario(&[], async |server, link| {
        let (mut a, mut b) = (StreamThread::new("a"), StreamThread::new("b"));
        a.heartbeat(link).await;
        b.heartbeat(link).await;
        for _ in 0..3 {
            assert_eq!(a.clone().heartbeat(link).await.error_code, code::NONE);
            server.pause(4 * SECOND).await;
        }
        assert_eq!(a.heartbeat(link).await.error_code, code::UNKNOWN_MEMBER_ID);
        b.heartbeat(link).await;
        assert_eq!(b.active(), [0, 1, 2, 3]);
        server.pause(46 * SECOND).await;
        assert_eq!(link.listed().await, ["streams Empty"]);
    });
}

#[test]
fn a_warmup_task_becomes_active_without_being_revoked_even_across_a_crash() {
    ready_scenario(&[], async |server, link| {
        let (mut a, mut b) = (StreamThread::new("a"), StreamThread { lag: Some(50_000), ..StreamThread::new("b") });
        settle(link, &mut [&mut a, &mut b]).await;
        assert_eq!((a.active(), b.partitions()), (vec![0, 1, 2, 3], [vec![], vec![], vec![2, 3]]));
        assert_eq!(describe(link).await.members[1].task_end_offsets[0].offset, 50_000);

        *link = server.coordinator_after_crash().await;
        b.lag = Some(10_000);
        b.heartbeat(link).await;
        assert_eq!(a.heartbeat(link).await.error_code, code::COORDINATOR_LOAD_IN_PROGRESS);
        a.heartbeat(link).await;
        b.heartbeat(link).await;
        assert_eq!((a.active(), b.partitions()), (vec![0, 1], [vec![], vec![], vec![2, 3]]));
        a.heartbeat(link).await;
        b.clone().heartbeat(link).await;
        b.heartbeat(link).await;
        assert_eq!((b.partitions(), describe(link).await.group_state), ([vec![2, 3], vec![], vec![]], "Stable".into()));
    });
}

#[test]
fn a_new_coordinator_asks_for_the_offsets_and_moves_no_task_cold_meanwhile() {
    ready_scenario(&["group.streams.num.warmup.replicas=1"], async |server, link| {
        let mut a = StreamThread::new("a");
        let [mut b, mut c] = ["b", "c"].map(|id| StreamThread { lag: Some(50_000), ..StreamThread::new(id) });
        settle(link, &mut [&mut a, &mut b, &mut c]).await;
        assert_eq!((a.active().len(), b.partitions()[2].len() + c.partitions()[2].len()), (4, 1));
        let (mut first, mut second) = if b.partitions()[2].is_empty() { (c, b) } else { (b, c) };

        *link = server.coordinator_after_crash().await;
        first.lag = Some(0);
        let only_changes = Request { task_end_offsets: None, ..first.request() };
        assert_eq!(link.call(1, &only_changes).await.error_code, code::COORDINATOR_LOAD_IN_PROGRESS);
        assert_eq!(first.heartbeat(link).await.error_code, code::NONE);
        first.lag = Some(50_000);
        assert_eq!(a.heartbeat(link).await.error_code, code::COORDINATOR_LOAD_IN_PROGRESS);
        settle(link, &mut [&mut a, &mut first, &mut second]).await;
        assert_eq!([&a, &first, &second].map(|it| it.active().len()), [3, 1, 0]);
    });
}

#[test]
fn a_heartbeat_cannot_list_any_number_of_tasks() {
    ready_scenario(&[], async |_, link| {
        let mut a = StreamThread { epoch: 1, ..StreamThread::new("a") };
        a.tasks[0] = vec![TaskIds { subtopology_id: "0".into(), partitions: (0..=250_000).collect() }];
        assert_eq!(a.heartbeat(link).await.error_message.unwrap(), "a member has at most 250,000 tasks");
    });
}

#[test]
fn a_member_that_takes_over_an_instance_id_leaves_no_task_without_an_owner() {
    ready_scenario(&[], async |_, link| {
        let [mut old, mut other] = ["a1", "a2"].map(StreamThread::new);
        old.first.instance_id = Some("i".into());
        settle(link, &mut [&mut old, &mut other]).await;
        old.leave(link, -2).await;
        let mut again = StreamThread::new("a2");
        again.first.instance_id = Some("i".into());
        settle(link, &mut [&mut again]).await;
        assert_eq!(again.active(), [0, 1, 2, 3]);
    });
}

#[test]
fn standbys_follow_the_groups_settings_and_stay_out_of_the_active_tasks_process() {
    ready_scenario(&[], async |_, link| {
        let [mut a1, mut a2, mut b] = ["a1", "a2", "b"].map(StreamThread::new);
        edit(link, OWN_SETTINGS, "streams.num.standby.replicas", SET, "1").await;
        settle(link, &mut [&mut a1, &mut a2]).await;
        assert_eq!((a1.tasks[1].len(), a2.tasks[1].len()), (0, 0));
        settle(link, &mut [&mut a1, &mut a2, &mut b]).await;
        let mut copied = [a1.active(), a2.active()].concat();
        copied.sort_unstable();
        assert_eq!(b.partitions()[1], copied);

        edit(link, OWN_SETTINGS, "streams.rack.aware.assignment.tags", SET, "zone").await;
        assert_eq!(
            (statuses(&b.heartbeat(link).await), statuses(&link.call(0, &b.request()).await)),
            (vec![6], vec![])
        );
        let client_tags = Some(vec![KeyValue { key: "zone".into(), value: "x".into() }]);
        assert!(statuses(&link.call(1, &Request { client_tags, ..b.request() }).await).is_empty());
        edit(link, OWN_SETTINGS, "streams.num.standby.replicas", SET, "0").await;
        settle(link, &mut [&mut a1, &mut a2, &mut b]).await;
        assert_eq!(b.tasks[1], []);
    });
}

#[test]
fn a_static_member_gets_its_tasks_back_without_a_rebalance() {
    ready_scenario(&[], async |server, link| {
        let [mut old, mut new, mut b] = ["a1", "a2", "b"].map(StreamThread::new);
        (old.first.instance_id, new.first.instance_id) = (Some("i".into()), Some("i".into()));
        settle(link, &mut [&mut old, &mut b]).await;
        assert_eq!(new.heartbeat(link).await.error_code, code::UNRELEASED_INSTANCE_ID);
        old.leave(link, -2).await;
        *link = server.coordinator_after_crash().await;
        settle(link, &mut [&mut b, &mut new]).await;
        assert_eq!((new.epoch, new.active()), (old.epoch, old.active()));
        assert_eq!(old.heartbeat(link).await.error_code, code::FENCED_INSTANCE_ID);
    });
}

#[test]
fn the_endpoints_are_sent_after_each_change_and_by_a_new_coordinator() {
    ready_scenario(&[], async |server, link| {
        let [mut a, mut b] = ["a", "b"].map(StreamThread::new);
        b.first.user_endpoint = Some(Endpoint { host: "b".into(), port: 80 });
        settle(link, &mut [&mut a, &mut b]).await;
        let mut endpoint_information_epoch = 0;
        let mut news = async |link: &mut TestConnection| {
            let response = link.call(1, &Request { endpoint_information_epoch, ..a.request() }).await;
            endpoint_information_epoch = response.endpoint_information_epoch;
            let endpoints = response.partitions_by_user_endpoint?.into_iter();
            Some(endpoints.flat_map(|it| it.active_partitions).flat_map(|it| it.partitions).collect::<Vec<_>>())
        };
        assert_eq!((news(link).await, news(link).await), (Some(vec![2, 3]), None));
        *link = server.coordinator_after_crash().await;
        assert_eq!((news(link).await, news(link).await), (Some(vec![2, 3]), None));
        b.leave(link, -1).await;
        assert_eq!(news(link).await, Some(vec![]));
    });
}
