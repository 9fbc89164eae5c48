//! ListOffsets: finds a partition's earliest offset, its latest, or the offset for a timestamp.

use std::ops::RangeInclusive;

use super::{Request, message};

/// Special values of the timestamp.
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

impl Request for ListOffsetsRequest {
    const KEY: i16 = 2;
    const VERSIONS: RangeInclusive<i16> = 1..=11;
    const FIRST_FLEXIBLE: i16 = 6;
    type Response = ListOffsetsResponse;
}

message! {
    pub struct ListOffsetsRequest {
        replica_id: i32,
        isolation_level: i8 [2..],
        topics: Vec<ListOffsetsTopic>,
        timeout_ms: i32 [10..],
    }

    pub struct ListOffsetsTopic {
        name: String,
        partitions: Vec<ListOffsetsPartition>,
    }

    pub struct ListOffsetsPartition {
        partition_index: i32,
        current_leader_epoch: i32 [4..] = -1,
        timestamp: i64,
    }

    pub struct ListOffsetsResponse {
        throttle_time_ms: i32 [2..],
        topics: Vec<ListOffsetsTopicResponse>,
    }

    pub struct ListOffsetsTopicResponse {
        name: String,
        partitions: Vec<ListOffsetsPartitionResponse>,
    }

    pub struct ListOffsetsPartitionResponse {
        partition_index: i32,
        error_code: i16,
        timestamp: i64 = -1,
        offset: i64 = -1,
        leader_epoch: i32 [4..] = -1,
    }
}
