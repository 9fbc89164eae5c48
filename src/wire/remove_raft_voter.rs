//! RemoveRaftVoter: takes a controller's vote away (KIP-853).

use std::ops::RangeInclusive;

use super::add_raft_voter::RaftVoterResponse;
use super::{Request, message};
use crate::model::Uuid;

impl Request for RemoveRaftVoterRequest {
    const KEY: i16 = 81;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = RaftVoterResponse;
}

message! {
    pub struct RemoveRaftVoterRequest {
        cluster_id: Option<String> = Some(String::new()),
        voter_id: i32,
        voter_directory_id: Uuid,
    }
}
