//! ShareGroupDescribe: the members of share groups, and their assignments.

use std::ops::RangeInclusive;

use crate::protocol::wire::group::consumer_group_describe::Assignment;
use crate::protocol::wire::{Request, message};

impl Request for ShareGroupDescribeRequest {
    const KEY: i16 = 77;
    const VERSIONS: RangeInclusive<i16> = 1..=1;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = ShareGroupDescribeResponse;
}

message! {
    pub struct ShareGroupDescribeRequest {
        group_ids: Vec<String>,
        include_authorized_operations: bool,
    }

    pub struct ShareGroupDescribeResponse {
        throttle_time_ms: i32,
        groups: Vec<DescribedGroup>,
    }

    pub struct DescribedGroup {
        error_code: i16,
        error_message: Option<String>,
        group_id: String,
        group_state: String,
        group_epoch: i32,
        assignment_epoch: i32,
        assignor_name: String,
        members: Vec<Member>,
        authorized_operations: i32 = i32::MIN,
    }

    pub struct Member {
        member_id: String,
        rack_id: Option<String>,
        member_epoch: i32,
        client_id: String,
        client_host: String,
        subscribed_topic_names: Vec<String>,
        assignment: Assignment,
    }
}
