//! LeaveGroup: a classic member leaves, or an operator removes members.

use std::ops::RangeInclusive;

use crate::protocol::wire::{Request, message};

impl Request for LeaveGroupRequest {
    const KEY: i16 = 13;
    const VERSIONS: RangeInclusive<i16> = 0..=5;
    const FIRST_FLEXIBLE: i16 = 4;
    type Response = LeaveGroupResponse;
}

message! {
    pub struct LeaveGroupRequest {
        group_id: String,
        member_id: String [..=2],
        members: Vec<MemberIdentity> [3..],
    }

    pub struct MemberIdentity {
        member_id: String,
        group_instance_id: Option<String>,
        reason: Option<String> [5..],
    }

    pub struct LeaveGroupResponse {
        throttle_time_ms: i32 [1..],
        error_code: i16,
        members: Vec<MemberResponse> [3..],
    }

    pub struct MemberResponse {
        member_id: String,
        group_instance_id: Option<String>,
        error_code: i16,
    }
}
