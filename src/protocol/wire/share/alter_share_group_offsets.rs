//! AlterShareGroupOffsets: resets the start offsets of an empty share group.

use std::ops::RangeInclusive;

use crate::model::Uuid;
use crate::protocol::wire::{Request, message};

impl Request for AlterShareGroupOffsetsRequest {
    const KEY: i16 = 91;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = AlterShareGroupOffsetsResponse;
}

message! {
    pub struct AlterShareGroupOffsetsRequest {
        group_id: String,
        topics: Vec<AlterShareGroupOffsetsRequestTopic>,
    }

    pub struct AlterShareGroupOffsetsRequestTopic {
        topic_name: String,
        partitions: Vec<AlterShareGroupOffsetsRequestPartition>,
    }

    pub struct AlterShareGroupOffsetsRequestPartition {
        partition_index: i32,
        start_offset: i64,
    }

    pub struct AlterShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
        responses: Vec<AlterShareGroupOffsetsResponseTopic>,
    }

    pub struct AlterShareGroupOffsetsResponseTopic {
        topic_name: String,
        topic_id: Uuid,
        partitions: Vec<AlterShareGroupOffsetsResponsePartition>,
    }

    pub struct AlterShareGroupOffsetsResponsePartition {
        partition_index: i32,
        error_code: i16,
        error_message: Option<String>,
    }
}
