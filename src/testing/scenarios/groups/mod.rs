//! Consumer group scenarios, and seeded runs in which members join and leave.

mod churn;
mod classic;
mod consumer;
mod deltas;
mod member;
mod migration;
mod offsets;
mod pending;
mod salvage;
mod settings;
mod streams;

use bytes::Bytes;

use super::{SECOND, Server, TestConnection, code};
use crate::cluster::metadata::OFFSETS_TOPIC;
use crate::model::BrokerId;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::group::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicPartitions,
};
use crate::protocol::wire::group::consumer_protocol::{Assignment, Subscription, TopicPartition};
use crate::protocol::wire::group::heartbeat::HeartbeatRequest;
use crate::protocol::wire::group::join_group::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse};
use crate::protocol::wire::group::list_groups::ListGroupsRequest;
use crate::protocol::wire::group::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use crate::protocol::wire::group::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};
use crate::protocol::wire::group::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};

const GROUP: &str = "g";
const TOPIC: &str = "t";
const SETTINGS: [&str; 3] =
    ["offsets.topic.num.partitions=2", "group.initial.rebalance.delay.ms=0", "group.consumer.assignment.interval.ms=0"];

/// Runs a scenario with a four-partition topic, and a connection to the group's coordinator.
fn scenario(settings: &[&str], test: impl AsyncFnOnce(&mut Server, &mut TestConnection)) {
    super::scenario(&[&SETTINGS, settings].concat(), async |server| {
        server.create(TOPIC, 4, &[]).await;
        let mut link = server.coordinator().await;
        test(server, &mut link).await;
    });
}

fn find_request(group: &str) -> FindCoordinatorRequest {
    FindCoordinatorRequest { key: group.into(), ..Default::default() }
}

impl Server {
    /// Connects to the group's coordinator, once it has loaded.
    async fn coordinator(&self) -> TestConnection {
        let found = self.connect(0).await.call(3, &find_request(GROUP)).await;
        assert_eq!(found.error_code, code::NONE);
        let mut link = self.connect(BrokerId::numbered(found.node_id).shard.0).await;
        while link.call(5, &ListGroupsRequest::default()).await.error_code != code::NONE {
            self.pause(SECOND / 100).await;
        }
        link
    }

    async fn coordinator_after_crash(&mut self) -> TestConnection {
        self.crash_and_restart().await;
        self.coordinator().await
    }

    /// Restarts the node with a budget of 16 MiB, of which the groups get at most a third.
    async fn coordinator_with_little_memory(&mut self) -> TestConnection {
        self.config.core_memory_bytes = 16 << 20;
        self.coordinator_after_crash().await
    }

    /// How many records the coordinators have written.
    async fn group_records(&self) -> i64 {
        let mut records = 0;
        for index in 0..self.config.groups.offsets_topic_partitions {
            let request = super::client::fetch_request(OFFSETS_TOPIC, &[(index, 0)]);
            records += self.leader(OFFSETS_TOPIC, index).await.fetch_with(&request).await[0].high_watermark;
        }
        records
    }
}

fn of_topic(partitions: &[i32]) -> Vec<TopicPartition> {
    vec![TopicPartition { topic: TOPIC.into(), partitions: partitions.into() }]
}

fn assignment(partitions: &[i32]) -> Bytes {
    Assignment { assigned_partitions: of_topic(partitions), user_data: None }.to_versioned(1).into()
}

fn assigned(bytes: &Bytes) -> Vec<i32> {
    let topics =
        if bytes.is_empty() { Vec::new() } else { Assignment::from_versioned(bytes).unwrap().assigned_partitions };
    topics.into_iter().flat_map(|topic| topic.partitions).collect()
}

fn join_request(member_id: &str, instance: Option<&str>, owned: &[i32]) -> JoinGroupRequest {
    let subscription =
        Subscription { topics: vec![TOPIC.into()], owned_partitions: of_topic(owned), ..Default::default() };
    JoinGroupRequest {
        group_id: GROUP.into(),
        session_timeout_ms: 6000,
        rebalance_timeout_ms: 10_000,
        member_id: member_id.into(),
        group_instance_id: instance.map(Into::into),
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol {
            name: "range".into(),
            metadata: subscription.to_versioned(1).into(),
        }],
        reason: None,
    }
}

fn sync_request(joined: &JoinGroupResponse, assignments: &[(&str, &[i32])]) -> SyncGroupRequest {
    let to_assignment = |(id, partitions): &(&str, &[i32])| SyncGroupRequestAssignment {
        member_id: (*id).into(),
        assignment: assignment(partitions),
    };
    SyncGroupRequest {
        group_id: GROUP.into(),
        generation_id: joined.generation_id,
        member_id: joined.member_id.clone(),
        protocol_type: Some("consumer".into()),
        protocol_name: joined.protocol_name.clone(),
        assignments: assignments.iter().map(to_assignment).collect(),
        ..Default::default()
    }
}

fn heartbeat_request(joined: &JoinGroupResponse) -> HeartbeatRequest {
    let (generation_id, member_id) = (joined.generation_id, joined.member_id.clone());
    HeartbeatRequest { group_id: GROUP.into(), generation_id, member_id, group_instance_id: None }
}

/// A KIP-848 member's heartbeat. With epoch 0 it subscribes to the topic.
fn consumer_heartbeat_request(member_id: &str, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
    let is_joining = member_epoch == 0;
    ConsumerGroupHeartbeatRequest {
        group_id: GROUP.into(),
        member_id: member_id.into(),
        member_epoch,
        rebalance_timeout_ms: if is_joining { 10_000 } else { -1 },
        subscribed_topic_names: is_joining.then(|| vec![TOPIC.into()]),
        topic_partitions: is_joining.then(Vec::new),
        ..Default::default()
    }
}

/// The partitions in a response, if it has an assignment.
fn assigned_partitions(reply: &ConsumerGroupHeartbeatResponse) -> Option<Vec<i32>> {
    let topics = &reply.assignment.as_ref()?.topic_partitions;
    Some(topics.iter().flat_map(|topic| topic.partitions.clone()).collect())
}

fn commit_request(member_id: &str, generation: i32, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
    let partition = |&(partition_index, committed_offset)| OffsetCommitRequestPartition {
        partition_index,
        committed_offset,
        ..Default::default()
    };
    OffsetCommitRequest {
        group_id: GROUP.into(),
        generation_id_or_member_epoch: generation,
        member_id: member_id.into(),
        topics: vec![OffsetCommitRequestTopic {
            name: TOPIC.into(),
            partitions: offsets.iter().map(partition).collect(),
            ..Default::default()
        }],
        ..Default::default()
    }
}

impl TestConnection {
    /// Joins as the only member. JoinGroup version 3 needs no second request to get a member id.
    async fn join_alone(&mut self) -> JoinGroupResponse {
        let joined = self.call(3, &join_request("", None, &[])).await;
        assert_eq!(self.sync(&joined, &[(&joined.member_id, &[0, 1, 2, 3])]).await, Ok(vec![0, 1, 2, 3]));
        joined
    }

    async fn sync(&mut self, joined: &JoinGroupResponse, assignments: &[(&str, &[i32])]) -> Result<Vec<i32>, i16> {
        let reply = self.call(5, &sync_request(joined, assignments)).await;
        if reply.error_code == code::NONE { Ok(assigned(&reply.assignment)) } else { Err(reply.error_code) }
    }

    async fn heartbeat(&mut self, joined: &JoinGroupResponse) -> i16 {
        self.call(4, &heartbeat_request(joined)).await.error_code
    }

    async fn consumer_heartbeat(&mut self, member_id: &str, epoch: i32) -> ConsumerGroupHeartbeatResponse {
        self.call(1, &consumer_heartbeat_request(member_id, epoch)).await
    }

    async fn consumer_heartbeat_owning(
        &mut self,
        member_id: &str,
        epoch: i32,
        owned: &[i32],
    ) -> ConsumerGroupHeartbeatResponse {
        let owned = TopicPartitions { topic_id: self.describe(TOPIC).await.topic_id, partitions: owned.into() };
        let request = ConsumerGroupHeartbeatRequest {
            topic_partitions: Some(vec![owned]),
            ..consumer_heartbeat_request(member_id, epoch)
        };
        self.call(1, &request).await
    }

    async fn commit_with(&mut self, version: i16, request: &OffsetCommitRequest) -> i16 {
        self.call(version, request).await.topics[0].partitions[0].error_code
    }

    async fn commit(&mut self, member_id: &str, generation: i32, partition: i32, offset: i64) -> i16 {
        self.commit_with(9, &commit_request(member_id, generation, &[(partition, offset)])).await
    }

    /// The committed offsets of the topic's first `partitions` partitions.
    async fn committed(&mut self, partitions: i32) -> Vec<i64> {
        let topics =
            Some(vec![OffsetFetchRequestTopic { name: TOPIC.into(), partition_indexes: (0..partitions).collect() }]);
        let reply = self.call(7, &OffsetFetchRequest { group_id: GROUP.into(), topics, ..Default::default() }).await;
        assert_eq!(reply.error_code, code::NONE);
        reply.topics[0].partitions.iter().map(|partition| partition.committed_offset).collect()
    }

    /// The type and state of each group on this broker.
    async fn listed(&mut self) -> Vec<String> {
        let groups = self.call(5, &ListGroupsRequest::default()).await.groups;
        groups.iter().map(|group| format!("{} {}", group.group_type, group.group_state)).collect()
    }
}
