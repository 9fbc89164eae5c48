//! Requests to the group coordinator. A group with a member has one, which owns all the topic's partitions.

use anyhow::Result;
use ringmill::internal::Uuid;
use ringmill::internal::wire::code;
use ringmill::internal::wire::find_coordinator::FindCoordinatorRequest;
use ringmill::internal::wire::group::Versioned;
use ringmill::internal::wire::group::consumer_group_describe::ConsumerGroupDescribeRequest;
use ringmill::internal::wire::group::consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, LEAVING};
use ringmill::internal::wire::group::consumer_protocol::{
    Assignment, NEWEST_VERSION, PROTOCOL_TYPE, Subscription, TopicPartition,
};
use ringmill::internal::wire::group::delete_groups::DeleteGroupsRequest;
use ringmill::internal::wire::group::describe_groups::DescribeGroupsRequest;
use ringmill::internal::wire::group::heartbeat::HeartbeatRequest;
use ringmill::internal::wire::group::join_group::{JoinGroupRequest, JoinGroupRequestProtocol};
use ringmill::internal::wire::group::leave_group::{LeaveGroupRequest, MemberIdentity};
use ringmill::internal::wire::group::list_groups::ListGroupsRequest;
use ringmill::internal::wire::group::offset_commit::OffsetCommitRequest;
use ringmill::internal::wire::group::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use ringmill::internal::wire::group::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestGroup};
use ringmill::internal::wire::group::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};

use super::{Case, Fixture, call, cycle};
use crate::client::{TIMEOUT_MS, check, eventually};

/// Those that list groups come before those that add some.
pub const CASES: &[Case] = &[
    ("FindCoordinator", |fixture| {
        Ok(cycle!(FindCoordinatorRequest { coordinator_keys: fixture.names(), ..Default::default() } => coordinators))
    }),
    ("ListGroups", |_| Ok(cycle!(ListGroupsRequest::default()))),
    ("DescribeGroups", |fixture| {
        Ok(cycle!(DescribeGroupsRequest { groups: fixture.names(), ..Default::default() } => groups))
    }),
    ("OffsetCommit", |fixture| Ok(cycle!(commit_all(fixture) => topics.partitions))),
    ("OffsetFetch", |fixture| {
        let commit = commit_all(fixture);
        call!(fixture, commit => topics.partitions);
        let groups = vec![OffsetFetchRequestGroup { group_id: commit.group_id, ..Default::default() }];
        Ok(cycle!(OffsetFetchRequest { groups, require_stable: true, ..Default::default() } => groups))
    }),
    ("OffsetCommit+OffsetDelete", |fixture| {
        let (commit, (name, indexes)) = (commit_all(fixture), fixture.partitions());
        let partitions = indexes.into_iter().map(|partition_index| OffsetDeleteRequestPartition { partition_index });
        let topics = vec![OffsetDeleteRequestTopic { name, partitions: partitions.collect() }];
        let delete = OffsetDeleteRequest { group_id: commit.group_id.clone(), topics };
        Ok(cycle!(commit => topics.partitions, delete => topics.partitions))
    }),
    ("OffsetCommit+DeleteGroups", |fixture| {
        let commit = commit_all(fixture);
        let delete = DeleteGroupsRequest { groups_names: vec![commit.group_id.clone()] };
        Ok(cycle!(commit => topics.partitions, delete => results))
    }),
    ("Heartbeat", |fixture| {
        let group = fixture.new_name();
        Ok(cycle!(join_classic(fixture, &group)?))
    }),
    ("JoinGroup+SyncGroup+LeaveGroup", |fixture| {
        let group = fixture.new_name();
        Ok(Box::new(move |fixture| {
            let HeartbeatRequest { group_id, member_id, .. } = join_classic(fixture, &group)?;
            let members = vec![MemberIdentity { member_id, ..Default::default() }];
            call!(fixture, LeaveGroupRequest { group_id, members, ..Default::default() } => members);
            Ok(())
        }))
    }),
    ("ConsumerGroupHeartbeat", |fixture| {
        let group = fixture.new_name();
        Ok(cycle!(join_consumer(fixture, &group)?))
    }),
    ("ConsumerGroupHeartbeat joining and leaving", |fixture| {
        let group = fixture.new_name();
        Ok(Box::new(move |fixture| {
            let heartbeat = join_consumer(fixture, &group)?;
            call!(fixture, ConsumerGroupHeartbeatRequest { member_epoch: LEAVING, ..heartbeat });
            Ok(())
        }))
    }),
    ("ConsumerGroupDescribe", |fixture| {
        let group = fixture.new_name();
        join_consumer(fixture, &group)?;
        Ok(cycle!(ConsumerGroupDescribeRequest { group_ids: vec![group], ..Default::default() } => groups))
    }),
];

/// Each group gets an offset.
pub fn populate(fixture: &mut Fixture) -> Result<()> {
    for group in fixture.names() {
        let find = FindCoordinatorRequest { coordinator_keys: vec![group.clone()], ..Default::default() };
        eventually(|| {
            call!(fixture, find => coordinators);
            call!(fixture, fixture.topic.offset_commit(&group, 0..1) => topics.partitions);
            Ok(())
        })?;
    }
    Ok(())
}

/// For every partition of the topic, in a new group.
fn commit_all(fixture: &mut Fixture) -> OffsetCommitRequest {
    let group = fixture.new_name();
    fixture.topic.offset_commit(&group, 0..fixture.size())
}

/// Returns the new member's heartbeat.
fn join_classic(fixture: &mut Fixture, group: &str) -> Result<HeartbeatRequest> {
    let (topic, partitions) = fixture.partitions();
    let subscription = Subscription { topics: vec![topic.clone()], ..Default::default() };
    let metadata = subscription.to_versioned(NEWEST_VERSION).into();
    let mut join = JoinGroupRequest {
        group_id: group.into(),
        session_timeout_ms: TIMEOUT_MS,
        rebalance_timeout_ms: TIMEOUT_MS,
        protocol_type: PROTOCOL_TYPE.into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), metadata }],
        ..Default::default()
    };
    let first = fixture.call(&join)?;
    if first.error_code != code::MEMBER_ID_REQUIRED {
        check(first.error_code, "JoinGroup")?;
    }
    join.member_id = first.member_id;
    let joined = call!(fixture, join);

    let (group_id, member_id, generation_id) = (join.group_id, join.member_id, joined.generation_id);
    let assignment = Assignment { assigned_partitions: vec![TopicPartition { topic, partitions }], user_data: None };
    let assignment = assignment.to_versioned(NEWEST_VERSION).into();
    let sync = SyncGroupRequest {
        group_id: group_id.clone(),
        generation_id,
        member_id: member_id.clone(),
        group_instance_id: None,
        protocol_type: joined.protocol_type,
        protocol_name: joined.protocol_name,
        assignments: vec![SyncGroupRequestAssignment { member_id: member_id.clone(), assignment }],
    };
    call!(fixture, sync);
    Ok(HeartbeatRequest { group_id, generation_id, member_id, group_instance_id: None })
}

/// Joins by KIP-848, and acknowledges the assignment. Returns the new member's heartbeat.
fn join_consumer(fixture: &mut Fixture, group: &str) -> Result<ConsumerGroupHeartbeatRequest> {
    let member_id = Uuid::from_random(fastrand::u64(..), fastrand::u64(..)).to_string();
    let mut heartbeat = ConsumerGroupHeartbeatRequest { group_id: group.into(), member_id, ..Default::default() };
    let join = ConsumerGroupHeartbeatRequest {
        rebalance_timeout_ms: TIMEOUT_MS,
        subscribed_topic_names: Some(vec![fixture.topic.name.clone()]),
        topic_partitions: Some(Vec::new()),
        ..heartbeat.clone()
    };
    let mut response = call!(fixture, join);
    // A broker may compute the assignment after it has responded.
    while response.assignment.as_ref().is_none_or(|assignment| assignment.topic_partitions.is_empty()) {
        heartbeat.member_epoch = response.member_epoch;
        response = fixture.call_retrying(&heartbeat, |it| it.error_code == code::NONE && it.assignment.is_none())?;
        check(response.error_code, "ConsumerGroupHeartbeat")?;
    }
    heartbeat.member_epoch = response.member_epoch;
    let topic_partitions = response.assignment.map(|assignment| assignment.topic_partitions);
    call!(fixture, ConsumerGroupHeartbeatRequest { topic_partitions, ..heartbeat.clone() });
    Ok(heartbeat)
}
