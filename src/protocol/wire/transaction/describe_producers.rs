//! DescribeProducers: the producers that partitions remember, with their open transactions.

use std::ops::RangeInclusive;

use crate::protocol::wire::{Request, message};

impl Request for DescribeProducersRequest {
    const KEY: i16 = 61;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = DescribeProducersResponse;
}

message! {
    pub struct DescribeProducersRequest {
        topics: Vec<TopicRequest>,
    }

    pub struct TopicRequest {
        name: String,
        partition_indexes: Vec<i32>,
    }

    pub struct DescribeProducersResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicResponse>,
    }

    pub struct TopicResponse {
        name: String,
        partitions: Vec<PartitionResponse>,
    }

    pub struct PartitionResponse {
        partition_index: i32,
        error_code: i16,
        error_message: Option<String>,
        active_producers: Vec<ProducerState>,
    }

    pub struct ProducerState {
        producer_id: i64,
        producer_epoch: i32,
        last_sequence: i32 = -1,
        last_timestamp: i64 = -1,
        coordinator_epoch: i32,
        current_txn_start_offset: i64 = -1,
    }
}
