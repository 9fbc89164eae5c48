//! DeleteGroups: removes empty groups with their offsets.

use std::ops::RangeInclusive;

use crate::protocol::wire::{Request, message};

impl Request for DeleteGroupsRequest {
    const KEY: i16 = 42;
    const VERSIONS: RangeInclusive<i16> = 0..=3;
    const FIRST_FLEXIBLE: i16 = 2;
    type Response = DeleteGroupsResponse;
}

message! {
    pub struct DeleteGroupsRequest {
        groups_names: Vec<String>,
    }

    pub struct DeleteGroupsResponse {
        throttle_time_ms: i32,
        results: Vec<DeletableGroupResult>,
    }

    pub struct DeletableGroupResult {
        group_id: String,
        error_code: i16,
        error_message: Option<String> [3..],
    }
}
