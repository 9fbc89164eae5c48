//! RemoveRaftVoter: removes a controller from the voters (KIP-853).

use std::ops::RangeInclusive;

use super::{Request, message};
use crate::model::Uuid;

impl Request for RemoveRaftVoterRequest {
    const KEY: i16 = 81;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = RemoveRaftVoterResponse;
}

message! {
    pub struct RemoveRaftVoterRequest {
        cluster_id: Option<String> = Some(String::new()),
        voter_id: i32,
        voter_directory_id: Uuid,
    }

    pub struct RemoveRaftVoterResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String> = Some(String::new()),
    }
}
