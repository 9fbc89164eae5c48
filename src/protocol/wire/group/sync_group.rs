//! SyncGroup: a classic group's leader submits the assignments, and each member fetches its own.

use std::ops::RangeInclusive;

use bytes::Bytes;

use crate::protocol::wire::{Request, message};

impl Request for SyncGroupRequest {
    const KEY: i16 = 14;
    const VERSIONS: RangeInclusive<i16> = 0..=5;
    const FIRST_FLEXIBLE: i16 = 4;
    type Response = SyncGroupResponse;
}

message! {
    pub struct SyncGroupRequest {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignments: Vec<SyncGroupRequestAssignment>,
    }

    pub struct SyncGroupRequestAssignment {
        member_id: String,
        assignment: Bytes,
    }

    pub struct SyncGroupResponse {
        throttle_time_ms: i32 [1..],
        error_code: i16,
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignment: Bytes,
    }
}
