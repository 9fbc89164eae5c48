use super::*;
use crate::protocol::wire::group::consumer_group_describe::{ConsumerGroupDescribeRequest, DescribedGroup};

#[test]
fn a_partition_moves_only_once_its_owner_has_revoked_it() {
    scenario(&[], async |server, link| {
        let first = link.consumer_heartbeat("a", 0).await;
        assert_eq!(
            (first.member_epoch, assigned_partitions(&first), first.heartbeat_interval_ms),
            (2, Some(vec![0, 1, 2, 3]), 5000)
        );
        let second = link.consumer_heartbeat("b", 0).await;
        assert_eq!(
            (second.member_epoch, assigned_partitions(&second), second.heartbeat_interval_ms),
            (3, Some(vec![]), 1000)
        );
        let revoking = link.consumer_heartbeat("a", 2).await;
        assert_eq!((revoking.member_epoch, assigned_partitions(&revoking)), (2, Some(vec![0, 1])));

        *link = server.coordinator_after_crash().await;
        assert_eq!(link.consumer_heartbeat_owning("a", 2, &[0, 1, 2]).await.member_epoch, 2);
        assert_eq!(assigned_partitions(&link.consumer_heartbeat_owning("b", 3, &[]).await), None);
        assert_eq!(link.listed().await, ["consumer Reconciling"]);
        assert_eq!(describe(link).await.members[0].assignment.topic_partitions[0].partitions, [0, 1, 2, 3]);
        assert_eq!(link.consumer_heartbeat_owning("a", 2, &[0, 1]).await.member_epoch, 3);
        assert_eq!(assigned_partitions(&link.consumer_heartbeat("b", 3).await), Some(vec![2, 3]));

        let group = describe(link).await;
        assert_eq!((&*group.group_state, group.group_epoch, &*group.assignor_name), ("Stable", 3, "uniform"));
        let held = &group.members[1].assignment.topic_partitions[0];
        assert_eq!((&*held.topic_name, &held.partitions[..], group.members[1].member_type), (TOPIC, &[2, 3][..], 1));
        assert_eq!(link.consumer_heartbeat("a", -1).await.member_epoch, -1);
        assert_eq!(assigned_partitions(&link.consumer_heartbeat("b", 3).await), Some(vec![0, 1, 2, 3]));
    });
}

#[test]
fn an_assignment_is_repeated_until_it_is_acknowledged() {
    scenario(&[], async |_, link| {
        link.consumer_heartbeat("a", 0).await;
        link.consumer_heartbeat("b", 0).await;
        for _ in 0..2 {
            assert_eq!(
                assigned_partitions(&link.consumer_heartbeat_owning("a", 2, &[0, 1, 2, 3]).await),
                Some(vec![0, 1])
            );
        }
        link.consumer_heartbeat_owning("a", 2, &[0, 1]).await;
        for _ in 0..2 {
            assert_eq!(assigned_partitions(&link.consumer_heartbeat("b", 3).await), Some(vec![2, 3]));
        }
        assert_eq!(assigned_partitions(&link.consumer_heartbeat_owning("b", 3, &[2, 3]).await), None);
        assert_eq!(assigned_partitions(&link.consumer_heartbeat("b", 3).await), None);
    });
}

#[test]
fn a_member_that_missed_a_reply_is_not_fenced_and_commits_what_it_has_kept() {
    scenario(&[], async |_, link| {
        link.consumer_heartbeat("a", 0).await;
        link.consumer_heartbeat("b", 0).await;
        link.consumer_heartbeat("a", 2).await;
        link.consumer_heartbeat_owning("a", 2, &[0, 1]).await;
        link.consumer_heartbeat("b", -1).await;
        let lost = link.consumer_heartbeat_owning("a", 3, &[0, 1]).await;
        assert_eq!((lost.member_epoch, assigned_partitions(&lost)), (4, Some(vec![0, 1, 2, 3])));
        assert_eq!(link.consumer_heartbeat_owning("a", 3, &[0, 1]).await, lost);

        assert_eq!(link.commit("a", 2, 0, 5).await, code::NONE);
        assert_eq!(link.commit("a", 3, 3, 5).await, code::STALE_MEMBER_EPOCH, "it got that partition in epoch 4");
        assert_eq!(link.commit("a", 5, 0, 5).await, code::STALE_MEMBER_EPOCH);
        assert_eq!(link.commit_with(8, &commit_request("a", 4, &[(0, 5)])).await, code::UNSUPPORTED_VERSION);
        assert_eq!(link.commit("", -1, 0, 5).await, code::UNKNOWN_MEMBER_ID);
        for (epoch, owned) in [(3, &[9][..]), (2, &[]), (5, &[])] {
            assert_eq!(link.consumer_heartbeat_owning("a", epoch, owned).await.error_code, code::FENCED_MEMBER_EPOCH);
        }
        assert_eq!(link.consumer_heartbeat("b", 3).await.error_code, code::UNKNOWN_MEMBER_ID);
    });
}

#[test]
fn a_static_member_keeps_its_partitions_while_it_restarts() {
    scenario(&[], async |_, link| {
        let mut heartbeat = async |id, epoch| {
            let reply = link
                .call(
                    1,
                    &ConsumerGroupHeartbeatRequest {
                        instance_id: Some("i".into()),
                        ..consumer_heartbeat_request(id, epoch)
                    },
                )
                .await;
            if reply.error_code == code::NONE {
                Ok((reply.member_epoch, assigned_partitions(&reply)))
            } else {
                Err(reply.error_code)
            }
        };
        let everything = Ok((2, Some(vec![0, 1, 2, 3])));
        assert_eq!(heartbeat("old", 0).await, everything);
        assert_eq!(heartbeat("old", 0).await, everything, "its first reply was lost");
        assert_eq!(heartbeat("new", 0).await, Err(code::UNRELEASED_INSTANCE_ID));
        assert_eq!(heartbeat("old", -2).await, Ok((-2, None)));
        assert_eq!(heartbeat("new", 0).await, everything);
        assert_eq!(heartbeat("old", 2).await, Err(code::FENCED_INSTANCE_ID));
        assert_eq!(link.commit("new", 1, 0, 5).await, code::NONE, "it has held its partitions from its start");
    });
}

#[test]
fn a_member_that_does_not_revoke_or_falls_silent_is_removed() {
    scenario(&[], async |server, link| {
        link.consumer_heartbeat("a", 0).await;
        link.consumer_heartbeat("b", 0).await;
        link.consumer_heartbeat("a", 2).await;
        server.pause(9 * SECOND).await;
        assert_eq!(link.consumer_heartbeat("a", 2).await.error_code, code::NONE);
        server.pause(2 * SECOND).await;
        assert_eq!(link.consumer_heartbeat("a", 2).await.error_code, code::UNKNOWN_MEMBER_ID);
        assert_eq!(assigned_partitions(&link.consumer_heartbeat("b", 3).await), Some(vec![0, 1, 2, 3]));
        server.pause(44 * SECOND).await;
        assert_eq!(link.listed().await, ["consumer Stable"]);
        server.pause(2 * SECOND).await;
        assert_eq!(link.listed().await, ["consumer Empty"]);
    });
}

#[test]
fn a_regular_expression_matches_whole_names_and_follows_new_topics() {
    scenario(&[], async |server, link| {
        let joining = |pattern: &str| ConsumerGroupHeartbeatRequest {
            subscribed_topic_names: None,
            subscribed_topic_regex: Some(pattern.into()),
            ..consumer_heartbeat_request("a", 0)
        };
        for bad in ["(", "a)|(b", "(a{1000}){1000}"] {
            assert_eq!(link.call(1, &joining(bad)).await.error_code, code::INVALID_REGULAR_EXPRESSION, "{bad}");
        }
        assert!(link.listed().await.is_empty());
        server.create("log-1-old", 3, &[]).await;
        assert_eq!(assigned_partitions(&link.call(1, &joining(r"log-\d+|x")).await), Some(vec![]));
        *link = server.coordinator_after_crash().await;
        assert_eq!(link.consumer_heartbeat("a", 2).await.member_epoch, 2);
        server.create("log-2", 2, &[]).await;
        assert_eq!(assigned_partitions(&link.consumer_heartbeat("a", 2).await), Some(vec![0, 1]));
        let dropped = ConsumerGroupHeartbeatRequest {
            subscribed_topic_regex: Some(String::new()),
            ..consumer_heartbeat_request("a", 3)
        };
        assert_eq!(assigned_partitions(&link.call(1, &dropped).await), Some(vec![]));
    });
}

#[test]
fn malformed_heartbeats_are_refused_with_their_cause() {
    scenario(&["group.consumer.max.size=1"], async |_, link| {
        let unsubscribed =
            ConsumerGroupHeartbeatRequest { subscribed_topic_names: None, ..consumer_heartbeat_request("a", 0) };
        let reply = link.call(1, &unsubscribed).await;
        assert!(reply.error_code == code::INVALID_REQUEST && reply.error_message.unwrap().contains("topic names"));
        let with_assignor = ConsumerGroupHeartbeatRequest {
            server_assignor: Some("mine".into()),
            ..consumer_heartbeat_request("a", 0)
        };
        assert_eq!(link.call(1, &with_assignor).await.error_code, code::UNSUPPORTED_ASSIGNOR);
        assert_eq!(link.consumer_heartbeat("a", 2).await.error_code, code::GROUP_ID_NOT_FOUND);
        assert_eq!(link.consumer_heartbeat("", 0).await.error_code, code::INVALID_REQUEST);
        assert_eq!(link.call(0, &consumer_heartbeat_request("", 0)).await.member_id.unwrap().len(), 22);
        assert_eq!(link.consumer_heartbeat("b", 0).await.error_code, code::GROUP_MAX_SIZE_REACHED);
    });
}

#[test]
fn while_nothing_can_be_logged_members_keep_their_partitions_and_their_coordinator() {
    // A failed synchronous write would halt the node.
    scenario(&["log.flush.interval.ms=1000"], async |server, link| {
        link.consumer_heartbeat("a", 0).await;
        link.consumer_heartbeat("b", 0).await;
        link.consumer_heartbeat("a", 2).await;
        server.machine.fail_writes(true);
        assert_ne!(link.commit("a", 2, 0, 5).await, code::NONE);
        server.pause(SECOND).await;
        for _ in 0..4 {
            let stuck = link.consumer_heartbeat_owning("a", 2, &[0, 1]).await;
            assert_eq!((stuck.error_code, stuck.member_epoch), (code::NONE, 2));
            assert_eq!(link.consumer_heartbeat("b", -1).await.error_code, code::COORDINATOR_NOT_AVAILABLE);
            assert_eq!(link.committed(1).await, [-1]);
            server.pause(20 * SECOND).await;
        }
        server.machine.fail_writes(false);
        server.pause(3 * SECOND).await;
        assert_eq!(link.consumer_heartbeat("b", -1).await.error_code, code::NONE);
    });
}

#[test]
fn a_topic_that_outgrows_the_memory_leaves_the_group_with_what_it_has() {
    scenario(&["cores=1"], async |server, link| {
        let subscribe = |group: usize| ConsumerGroupHeartbeatRequest {
            group_id: group.to_string(),
            subscribed_topic_names: Some(vec!["wide".into()]),
            ..consumer_heartbeat_request("a", 0)
        };
        for group in 0..24 {
            assert_eq!(assigned_partitions(&link.call(1, &subscribe(group)).await), Some(vec![]));
        }
        server.create("wide", 4000, &[]).await;
        server.pause(2 * SECOND).await;
        let mut shares = Vec::new();
        for group in 0..24 {
            let reply = link.call(1, &ConsumerGroupHeartbeatRequest { member_epoch: 2, ..subscribe(group) }).await;
            shares.push(assigned_partitions(&reply).unwrap().len());
        }
        shares.dedup();
        assert_eq!(shares, [4000, 0]);
    });
}

async fn describe(link: &mut TestConnection) -> DescribedGroup {
    let request = ConsumerGroupDescribeRequest { group_ids: vec![GROUP.into()], include_authorized_operations: true };
    link.call(1, &request).await.groups.remove(0)
}

#[test]
fn the_epoch_rises_only_with_what_the_assignment_depends_on() {
    scenario(&[], async |_, link| {
        let missing = describe(link).await;
        assert_eq!((missing.error_code, missing.authorized_operations), (code::GROUP_ID_NOT_FOUND, i32::MIN));
        let idle = ConsumerGroupHeartbeatRequest {
            subscribed_topic_names: Some(Vec::new()),
            ..consumer_heartbeat_request("a", 0)
        };
        assert_eq!(link.call(1, &idle).await.member_epoch, 1);
        for (assignor, epoch) in [("uniform", 1), ("range", 2)] {
            let with_assignor = ConsumerGroupHeartbeatRequest {
                server_assignor: Some(assignor.into()),
                ..consumer_heartbeat_request("a", 1)
            };
            assert_eq!(link.call(1, &with_assignor).await.member_epoch, epoch);
        }
        assert_eq!(describe(link).await.members[0].subscribed_topic_regex.as_deref(), Some(""));
        link.consumer_heartbeat("a", -1).await;
        let empty = describe(link).await;
        assert_eq!((empty.group_epoch, empty.assignment_epoch), (3, 3));
    });
}

#[test]
fn a_member_that_unsubscribes_while_it_revokes_is_told_at_once() {
    scenario(&[], async |_, link| {
        link.consumer_heartbeat("a", 0).await;
        link.consumer_heartbeat("b", 0).await;
        assert_eq!(assigned_partitions(&link.consumer_heartbeat("a", 2).await), Some(vec![0, 1]));
        let idle = ConsumerGroupHeartbeatRequest {
            subscribed_topic_names: Some(Vec::new()),
            ..consumer_heartbeat_request("a", 2)
        };
        assert_eq!(assigned_partitions(&link.call(1, &idle).await), Some(vec![]));
        assert_eq!(
            assigned_partitions(&link.consumer_heartbeat_owning("b", 3, &[]).await),
            None,
            "the owner has not revoked them yet"
        );
        link.consumer_heartbeat_owning("a", 2, &[]).await;
        assert_eq!(assigned_partitions(&link.consumer_heartbeat("b", 4).await), Some(vec![0, 1, 2, 3]));
    });
}
