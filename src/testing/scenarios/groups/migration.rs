use super::*;
use crate::protocol::wire::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};

#[test]
fn a_live_group_moves_to_the_new_protocol_and_back() {
    scenario(&[], async |server, link| {
        let old = link.join_alone().await;
        let id = &old.member_id;
        assert_eq!(assigned_partitions(&link.consumer_heartbeat("new", 0).await), Some(vec![]));
        assert_eq!(link.listed().await, ["consumer Reconciling"]);
        assert_eq!(link.heartbeat(&old).await, code::REBALANCE_IN_PROGRESS);
        assert_eq!(link.commit(id, 1, 3, 5).await, code::NONE);

        let revoking = link.call(9, &join_request(id, None, &[0, 1, 2, 3])).await;
        assert_eq!((revoking.generation_id, link.sync(&revoking, &[]).await), (1, Ok(vec![0, 1])));
        assert_eq!(assigned_partitions(&link.consumer_heartbeat("new", 2).await), None);
        let revoked = link.call(9, &join_request(id, None, &[0, 1])).await;
        assert_eq!((revoked.generation_id, link.sync(&revoked, &[]).await), (2, Ok(vec![0, 1])));
        assert_eq!(assigned_partitions(&link.consumer_heartbeat("new", 2).await), Some(vec![2, 3]));
        assert_eq!(link.heartbeat(&revoked).await, code::NONE);
        assert_eq!(link.commit(id, 1, 2, 6).await, code::ILLEGAL_GENERATION);
        assert_eq!(link.commit(id, 1, 0, -1).await, code::NONE, "it has held this one since that generation");

        link.consumer_heartbeat("new", -1).await;
        *link = server.coordinator_after_crash().await;
        assert_eq!(link.listed().await, ["classic PreparingRebalance"], "the leaver's partitions need an owner");
        assert_eq!(link.heartbeat(&revoked).await, code::REBALANCE_IN_PROGRESS);
        let leading = link.call(9, &join_request(id, None, &[0, 1])).await;
        assert_eq!((leading.generation_id, &leading.leader), (3, id));
        assert_eq!(link.committed(4).await, [-1, -1, -1, 5]);
    });
}

#[test]
fn classic_members_hear_of_new_partitions_while_the_only_other_member_is_away() {
    scenario(&[], async |server, link| {
        let old = link.join_alone().await;
        let heartbeat = |epoch| ConsumerGroupHeartbeatRequest {
            instance_id: Some("s".into()),
            ..consumer_heartbeat_request("new", epoch)
        };
        assert_eq!(link.call(1, &heartbeat(0)).await.error_code, code::NONE);
        let revoking = link.call(9, &join_request(&old.member_id, None, &[0, 1, 2, 3])).await;
        link.sync(&revoking, &[]).await.unwrap();
        let settled = link.call(9, &join_request(&old.member_id, None, &[])).await;
        link.sync(&settled, &[]).await.unwrap();
        assert_eq!(link.call(1, &heartbeat(-2)).await.error_code, code::NONE);
        server.pause(2 * SECOND).await;
        assert_eq!(link.heartbeat(&settled).await, code::NONE);

        let topics = vec![CreatePartitionsTopic { name: "t".into(), count: 8, ..Default::default() }];
        link.call(3, &CreatePartitionsRequest { topics, timeout_ms: 1000, ..Default::default() }).await;
        server.pause(2 * SECOND).await;
        assert_eq!(link.heartbeat(&settled).await, code::REBALANCE_IN_PROGRESS);
    });
}

#[test]
fn without_migration_only_an_empty_group_changes_its_protocol() {
    scenario(&["group.consumer.migration.policy=disabled"], async |server, link| {
        link.join_alone().await;
        let refused = link.consumer_heartbeat("new", 0).await;
        assert_eq!(refused.error_code, code::GROUP_ID_NOT_FOUND);
        assert!(refused.error_message.unwrap().contains("group.consumer.migration.policy"));
        server.pause(7 * SECOND).await;
        assert_eq!(assigned_partitions(&link.consumer_heartbeat("new", 0).await), Some(vec![0, 1, 2, 3]));
        link.consumer_heartbeat("new", -1).await;
        link.join_alone().await;
        assert_eq!(link.listed().await, ["classic Stable"]);
    });
}

#[test]
fn a_joiner_that_is_refused_does_not_upgrade_the_group() {
    scenario(&[], async |_, link| {
        let classic = link.join_alone().await;
        let subscribed_topic_names = Some((0..10_000).map(|n| format!("{n:0200}")).collect());
        let too_large =
            ConsumerGroupHeartbeatRequest { subscribed_topic_names, ..consumer_heartbeat_request("new", 0) };
        assert_eq!(link.call(1, &too_large).await.error_code, code::MESSAGE_TOO_LARGE);
        assert_eq!(link.heartbeat(&classic).await, code::NONE);
    });
}
