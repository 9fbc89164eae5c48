//! Heartbeat: a classic member keeps its session, and learns of a rebalance.

use std::ops::RangeInclusive;

use crate::protocol::wire::{Request, message};

impl Request for HeartbeatRequest {
    const KEY: i16 = 12;
    const VERSIONS: RangeInclusive<i16> = 0..=4;
    const FIRST_FLEXIBLE: i16 = 4;
    type Response = HeartbeatResponse;
}

message! {
    pub struct HeartbeatRequest {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
    }

    pub struct HeartbeatResponse {
        throttle_time_ms: i32 [1..],
        error_code: i16,
    }
}
