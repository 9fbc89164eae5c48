//! The keys and values of `__consumer_offsets`, as Kafka writes them. A key's version says what kind of record it is.

use bytes::Bytes;

use super::join_group::JoinGroupRequestProtocol;
use super::{Versioned, flexible_from};
use crate::model::{Timestamp, Uuid};
use crate::protocol::wire::message;

impl Versioned for GroupKey {}
impl Versioned for NameKey {}
impl Versioned for OffsetKey {}

flexible_from! {
    OffsetCommit: 4,
    GroupMetadata: 4,
    ConsumerGroupMetadata: 0,
    MemberMetadata: 0,
    TargetAssignmentMetadata: 0,
    TargetAssignment: 0,
    CurrentMemberAssignment: 0,
    RegularExpression: 0,
}

crate::protocol::wire::nullable!(ClassicMemberMetadata, null = 0);

message! {
    pub struct GroupKey {
        group: String,
    }

    /// Names a member or a regular expression.
    pub struct NameKey {
        group: String,
        name: String,
    }

    pub struct OffsetKey {
        group: String,
        topic: String,
        partition: i32,
    }

    pub struct OffsetCommit {
        offset: i64,
        leader_epoch: i32 [3..] = -1,
        metadata: String,
        commit_timestamp: Timestamp,
        expire_timestamp: Timestamp [1..=1] = Timestamp::NONE,
        topic_id: Uuid [4..] tag 0,
    }

    /// A whole generation of a classic group.
    pub struct GroupMetadata {
        protocol_type: String,
        generation: i32,
        protocol: Option<String>,
        leader: Option<String>,
        current_state_timestamp: Timestamp [2..] = Timestamp::NONE,
        members: Vec<GroupMember>,
    }

    pub struct GroupMember {
        member_id: String,
        group_instance_id: Option<String> [3..],
        client_id: String,
        client_host: String,
        rebalance_timeout: i32 [1..] = -1,
        session_timeout: i32,
        subscription: Bytes,
        assignment: Bytes,
    }

    pub struct ConsumerGroupMetadata {
        epoch: i32,
        metadata_hash: i64 [..] tag 0,
    }

    pub struct MemberMetadata {
        instance_id: Option<String>,
        rack_id: Option<String>,
        client_id: String,
        client_host: String,
        subscribed_topic_names: Vec<String>,
        subscribed_topic_regex: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        server_assignor: Option<String>,
        /// Kafka reads an absent tag as an empty struct, so null is written explicitly.
        classic: Option<ClassicMemberMetadata> [..] tag 0 = Some(ClassicMemberMetadata::default()),
    }

    pub struct ClassicMemberMetadata {
        session_timeout_ms: i32,
        supported_protocols: Vec<JoinGroupRequestProtocol>,
    }

    pub struct TargetAssignmentMetadata {
        assignment_epoch: i32,
        assignment_timestamp: Timestamp [..] tag 0,
    }

    pub struct TargetAssignment {
        topic_partitions: Vec<TopicPartitions>,
    }

    pub struct CurrentMemberAssignment {
        member_epoch: i32,
        previous_member_epoch: i32,
        state: i8,
        assigned_partitions: Vec<TopicPartitions>,
        partitions_pending_revocation: Vec<TopicPartitions>,
    }

    pub struct TopicPartitions {
        topic_id: Uuid,
        partitions: Vec<i32>,
        /// For each partition of a current assignment, the epoch in which the member got it (KIP-1251).
        assignment_epochs: Option<Vec<i32>> [..] tag 0,
    }

    pub struct RegularExpression {
        topics: Vec<String>,
        version: i64,
        timestamp: Timestamp,
    }
}
