//! ShareGroupHeartbeat: joins or leaves a share group, and gets the assignment. Null means "unchanged".

use std::ops::RangeInclusive;

use crate::protocol::wire::group::consumer_group_heartbeat::Assignment;
use crate::protocol::wire::{Request, message};

impl Request for ShareGroupHeartbeatRequest {
    const KEY: i16 = 76;
    const VERSIONS: RangeInclusive<i16> = 1..=1;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = ShareGroupHeartbeatResponse;
}

message! {
    pub struct ShareGroupHeartbeatRequest {
        group_id: String,
        member_id: String,
        member_epoch: i32,
        rack_id: Option<String>,
        subscribed_topic_names: Option<Vec<String>>,
    }

    pub struct ShareGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<Assignment>,
    }
}
