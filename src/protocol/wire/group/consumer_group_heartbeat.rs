//! ConsumerGroupHeartbeat: the only request of a KIP-848 group's member. Null means "unchanged".

use std::ops::RangeInclusive;

use crate::model::Uuid;
use crate::protocol::wire::{Request, message};

/// A special value of the member epoch.
pub const LEAVING: i32 = -1;

impl Request for ConsumerGroupHeartbeatRequest {
    const KEY: i16 = 68;
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = ConsumerGroupHeartbeatResponse;
}

message! {
    pub struct ConsumerGroupHeartbeatRequest {
        group_id: String,
        member_id: String,
        member_epoch: i32,
        instance_id: Option<String>,
        rack_id: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        subscribed_topic_names: Option<Vec<String>>,
        subscribed_topic_regex: Option<String> [1..],
        server_assignor: Option<String>,
        topic_partitions: Option<Vec<TopicPartitions>>,
    }

    pub struct TopicPartitions {
        topic_id: Uuid,
        partitions: Vec<i32>,
    }

    pub struct ConsumerGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<Assignment>,
    }

    pub struct Assignment {
        topic_partitions: Vec<TopicPartitions>,
    }
}

crate::protocol::wire::nullable!(Assignment, null = -1);
