use super::*;
use crate::protocol::wire::group::describe_groups::DescribeGroupsRequest;
use crate::protocol::wire::group::leave_group::{LeaveGroupRequest, MemberIdentity};

/// Sends a new member's JoinGroup on its own connection, without waiting for the response.
async fn start_join(server: &Server, instance: Option<&str>) -> TestConnection {
    let mut link = server.coordinator().await;
    let id =
        if instance.is_some() { String::new() } else { link.call(9, &join_request("", None, &[])).await.member_id };
    link.send(9, &join_request(&id, instance, &[])).await.unwrap();
    server.pause(SECOND / 10).await;
    link
}

async fn join_response(link: &mut TestConnection) -> JoinGroupResponse {
    link.receive::<JoinGroupRequest>(9).await.unwrap()
}

#[test]
fn heartbeats_and_commits_get_the_right_code_in_each_rebalance_state() {
    scenario(&[], async |server, link| {
        let pending = link.call(4, &join_request("", None, &[])).await;
        assert_eq!((pending.error_code, &pending.member_id[..6]), (code::MEMBER_ID_REQUIRED, "story-"));
        let first = link.call(4, &join_request(&pending.member_id, None, &[])).await;
        let id = &first.member_id;
        assert_eq!((first.generation_id, &first.leader, first.members.len()), (1, id, 1));
        assert_eq!(link.sync(&first, &[(id, &[0, 1])]).await, Ok(vec![0, 1]));

        let mut other = start_join(server, None).await;
        assert_eq!(link.heartbeat(&first).await, code::REBALANCE_IN_PROGRESS);
        assert_eq!(link.commit(id, 1, 0, 5).await, code::NONE, "a member commits as it gives up its partitions");
        let again = link.call(9, &join_request(id, None, &[])).await;
        let second = join_response(&mut other).await;
        assert_eq!((again.members.len(), second.members.len(), &second.leader, second.generation_id), (2, 0, id, 2));
        assert_eq!(link.heartbeat(&again).await, code::NONE);
        assert_eq!(link.commit(id, 2, 0, 6).await, code::REBALANCE_IN_PROGRESS);

        other.send(5, &sync_request(&second, &[])).await.unwrap();
        assert_eq!(link.sync(&again, &[(id, &[0])]).await, Ok(vec![0]));
        let omitted = other.receive::<SyncGroupRequest>(5).await.unwrap();
        assert_eq!((omitted.error_code, omitted.assignment.len()), (code::NONE, 0));
        assert_eq!(link.commit(id, 1, 0, 7).await, code::ILLEGAL_GENERATION);
        assert_eq!(link.commit("", -1, 0, 7).await, code::UNKNOWN_MEMBER_ID);
        assert_eq!(link.committed(1).await, [5]);
    });
}

#[test]
fn a_static_member_returns_to_its_generation_unless_the_leader_is_assigning() {
    scenario(&[], async |server, link| {
        let restart = join_request("", Some("i"), &[]);
        let old = link.call(9, &restart).await;
        link.sync(&old, &[(&old.member_id, &[2])]).await.unwrap();
        let new = link.call(9, &restart).await;
        assert_eq!((new.generation_id, &new.leader, new.skip_assignment), (1, &new.member_id, true));
        let older_client = link.call(5, &restart).await;
        assert_eq!((older_client.generation_id, &older_client.leader), (1, &new.member_id));

        *link = server.coordinator_after_crash().await;
        assert_eq!(link.sync(&older_client, &[]).await, Ok(vec![2]));
        let stale = HeartbeatRequest { group_instance_id: Some("i".into()), ..heartbeat_request(&old) };
        assert_eq!(link.call(4, &stale).await.error_code, code::FENCED_INSTANCE_ID);

        assert_eq!(link.call(9, &join_request(&older_client.member_id, Some("i"), &[])).await.generation_id, 2);
        let between_join_and_sync = link.call(9, &restart).await;
        assert_eq!((between_join_and_sync.generation_id, between_join_and_sync.skip_assignment), (3, false));

        let members = vec![MemberIdentity { group_instance_id: Some("i".into()), ..Default::default() }; 2];
        let left = link.call(5, &LeaveGroupRequest { group_id: GROUP.into(), members, ..Default::default() }).await;
        assert!(left.members.iter().map(|member| member.error_code).eq([code::NONE, code::UNKNOWN_MEMBER_ID]));
        assert_eq!(link.listed().await, ["classic Empty"]);
    });
}

#[test]
fn members_that_fall_silent_or_never_rejoin_or_never_sync_are_removed() {
    scenario(&[], async |server, link| {
        let heartbeats_until_removed = async |link: &mut TestConnection, joined: &JoinGroupResponse| {
            let mut heartbeats = 0;
            while link.heartbeat(joined).await != code::UNKNOWN_MEMBER_ID {
                server.pause(3 * SECOND).await;
                heartbeats += 1;
            }
            heartbeats
        };
        let first = link.join_alone().await;
        let mut other = start_join(server, None).await;
        assert_eq!(heartbeats_until_removed(link, &first).await, 4, "it has the rebalance timeout to join");
        let second = join_response(&mut other).await;
        assert_eq!((second.generation_id, second.members.len()), (2, 1), "a member that waits has no session");
        assert_eq!(heartbeats_until_removed(link, &second).await, 3, "it has the rest of that timeout to sync");

        link.join_alone().await;
        server.pause(5 * SECOND).await;
        assert_eq!(link.listed().await, ["classic Stable"]);
        server.pause(2 * SECOND).await;
        assert_eq!(link.listed().await, ["classic Empty"]);
    });
}

#[test]
fn the_first_members_wait_for_the_initial_delay_and_vote_on_a_protocol() {
    scenario(&["group.initial.rebalance.delay.ms=3000", "group.max.size=3"], async |server, link| {
        let offering = |names: &[&str]| {
            let protocol =
                |name: &&str| JoinGroupRequestProtocol { name: (*name).into(), metadata: name.to_string().into() };
            let protocols = names.iter().map(protocol).collect();
            JoinGroupRequest { protocol_type: "connect".into(), protocols, ..join_request("", None, &[]) }
        };
        let mut links = Vec::new();
        for names in [["a", "b", "c"], ["x", "c", "b"], ["c", "b", "a"]] {
            links.push(server.coordinator().await);
            links.last_mut().unwrap().send(0, &offering(&names)).await.unwrap();
            server.pause(SECOND * 3 / 2).await;
        }
        assert_eq!(link.call(0, &offering(&["a"])).await.error_code, code::INCONSISTENT_GROUP_PROTOCOL);
        assert_eq!(link.call(0, &offering(&["c"])).await.error_code, code::GROUP_MAX_SIZE_REACHED);
        let short_timeout = JoinGroupRequest { session_timeout_ms: 10, ..offering(&["c"]) };
        assert_eq!(link.call(0, &short_timeout).await.error_code, code::INVALID_SESSION_TIMEOUT);
        let led = links[0].receive::<JoinGroupRequest>(0).await.unwrap();
        assert_eq!((led.generation_id, led.protocol_name.as_deref()), (1, Some("c")));
        assert!(led.members.iter().map(|member| &member.metadata[..]).eq([b"c"; 3]));
    });
}

#[test]
fn a_stable_group_goes_on_after_a_crash_and_is_described() {
    scenario(&[], async |server, link| {
        let joined = link.join_alone().await;
        *link = server.coordinator_after_crash().await;
        assert_eq!(link.heartbeat(&joined).await, code::NONE);
        let request = DescribeGroupsRequest { groups: vec![GROUP.into()], ..Default::default() };
        let group = link.call(6, &request).await.groups.remove(0);
        assert_eq!([&*group.group_state, &group.protocol_type, &group.protocol_data], ["Stable", "consumer", "range"]);
        assert_eq!(
            (&*group.members[0].client_id, assigned(&group.members[0].member_assignment)),
            ("story", vec![0, 1, 2, 3])
        );
        assert_eq!(group.members[0].member_metadata, join_request("", None, &[]).protocols[0].metadata);

        // With two partitions, "i" maps to the same one as "g".
        let missing = DescribeGroupsRequest { groups: vec!["i".into()], ..Default::default() };
        for (version, code) in [(5, code::NONE), (6, code::GROUP_ID_NOT_FOUND)] {
            let group = link.call(version, &missing).await.groups.remove(0);
            assert_eq!((group.error_code, &*group.group_state), (code, "Dead"));
        }
    });
}

#[test]
fn assignments_that_are_too_large_to_store_are_refused() {
    scenario(&["message.max.bytes=1000"], async |_, link| {
        let joined = link.call(3, &join_request("", None, &[])).await;
        assert_eq!(link.sync(&joined, &[(&joined.member_id, &[0; 300])]).await, Err(code::MESSAGE_TOO_LARGE));
        assert_eq!(link.heartbeat(&joined).await, code::REBALANCE_IN_PROGRESS);
    });
}

#[test]
fn a_member_must_name_its_protocol_and_cannot_swap_it_for_another() {
    scenario(&[], async |server, link| {
        let joined = link.join_alone().await;
        let nameless = SyncGroupRequest { protocol_name: None, ..sync_request(&joined, &[]) };
        assert_eq!(link.call(5, &nameless).await.error_code, code::INCONSISTENT_GROUP_PROTOCOL);
        assert_eq!(link.call(4, &nameless).await.error_code, code::NONE);
        let mut swapped = join_request(&joined.member_id, None, &[]);
        swapped.protocols[0].name = "sticky".into();
        assert_eq!(link.call(9, &swapped).await.error_code, code::INCONSISTENT_GROUP_PROTOCOL);

        let _other = start_join(server, None).await;
        let request = DescribeGroupsRequest { groups: vec![GROUP.into()], ..Default::default() };
        let group = link.call(5, &request).await.groups.remove(0);
        assert_eq!(
            (&*group.group_state, assigned(&group.members[0].member_assignment)),
            ("PreparingRebalance", vec![0, 1, 2, 3])
        );
    });
}
