//! ElectLeaders: moves leaderships to preferred replicas, or to any that is live.

use std::ops::RangeInclusive;

use super::{Request, message};

impl Request for ElectLeadersRequest {
    const KEY: i16 = 43;
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const FIRST_FLEXIBLE: i16 = 2;
    type Response = ElectLeadersResponse;
}

message! {
    pub struct ElectLeadersRequest {
        election_type: i8 [1..],
        topic_partitions: Option<Vec<TopicPartitions>>,
        timeout_ms: i32 = 60_000,
    }

    pub struct TopicPartitions {
        topic: String,
        partitions: Vec<i32>,
    }

    pub struct ElectLeadersResponse {
        throttle_time_ms: i32,
        error_code: i16 [1..],
        replica_election_results: Vec<ReplicaElectionResult>,
    }

    pub struct ReplicaElectionResult {
        topic: String,
        partition_result: Vec<PartitionResult>,
    }

    pub struct PartitionResult {
        partition_id: i32,
        error_code: i16,
        error_message: Option<String>,
    }
}
