//! DescribeShareGroupOffsets: the start offset and the lag of share-partitions.

use std::ops::RangeInclusive;

use crate::model::Uuid;
use crate::protocol::wire::{Request, message};

impl Request for DescribeShareGroupOffsetsRequest {
    const KEY: i16 = 90;
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = DescribeShareGroupOffsetsResponse;
}

message! {
    pub struct DescribeShareGroupOffsetsRequest {
        groups: Vec<DescribeShareGroupOffsetsRequestGroup>,
    }

    pub struct DescribeShareGroupOffsetsRequestGroup {
        group_id: String,
        /// Null for every topic that the group has offsets for.
        topics: Option<Vec<DescribeShareGroupOffsetsRequestTopic>>,
    }

    pub struct DescribeShareGroupOffsetsRequestTopic {
        topic_name: String,
        partitions: Vec<i32>,
    }

    pub struct DescribeShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        groups: Vec<DescribeShareGroupOffsetsResponseGroup>,
    }

    pub struct DescribeShareGroupOffsetsResponseGroup {
        group_id: String,
        topics: Vec<DescribeShareGroupOffsetsResponseTopic>,
        error_code: i16,
        error_message: Option<String>,
    }

    pub struct DescribeShareGroupOffsetsResponseTopic {
        topic_name: String,
        topic_id: Uuid,
        partitions: Vec<DescribeShareGroupOffsetsResponsePartition>,
    }

    pub struct DescribeShareGroupOffsetsResponsePartition {
        partition_index: i32,
        start_offset: i64,
        leader_epoch: i32,
        lag: i64 [1..] = -1,
        error_code: i16,
        error_message: Option<String>,
    }
}
