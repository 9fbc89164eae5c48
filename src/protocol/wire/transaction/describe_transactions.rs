//! DescribeTransactions: what the coordinator knows of some transactional ids.

use std::ops::RangeInclusive;

use crate::protocol::wire::{Request, message};

impl Request for DescribeTransactionsRequest {
    const KEY: i16 = 65;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = DescribeTransactionsResponse;
}

message! {
    pub struct DescribeTransactionsRequest {
        transactional_ids: Vec<String>,
    }

    pub struct DescribeTransactionsResponse {
        throttle_time_ms: i32,
        transaction_states: Vec<TransactionState>,
    }

    pub struct TransactionState {
        error_code: i16,
        transactional_id: String,
        transaction_state: String,
        transaction_timeout_ms: i32,
        transaction_start_time_ms: i64,
        producer_id: i64,
        producer_epoch: i16,
        topics: Vec<TopicData>,
    }

    pub struct TopicData {
        topic: String,
        partitions: Vec<i32>,
    }
}
