//! AddRaftVoter: makes a controller a voter (KIP-853).

use std::ops::RangeInclusive;

use super::describe_quorum::Listener;
use super::{Request, message};
use crate::model::Uuid;

impl Request for AddRaftVoterRequest {
    const KEY: i16 = 80;
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = AddRaftVoterResponse;
}

message! {
    pub struct AddRaftVoterRequest {
        cluster_id: Option<String> = Some(String::new()),
        timeout_ms: i32,
        voter_id: i32,
        voter_directory_id: Uuid,
        listeners: Vec<Listener>,
        ack_when_committed: bool [1..] = true,
    }

    pub struct AddRaftVoterResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String> = Some(String::new()),
    }
}
