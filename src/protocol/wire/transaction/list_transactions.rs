//! ListTransactions: the transactional ids that a broker coordinates.

use std::ops::RangeInclusive;

use crate::protocol::wire::{Request, message};

impl Request for ListTransactionsRequest {
    const KEY: i16 = 66;
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = ListTransactionsResponse;
}

message! {
    pub struct ListTransactionsRequest {
        state_filters: Vec<String>,
        producer_id_filters: Vec<i64>,
        duration_filter: i64 [1..] = -1,
        transactional_id_pattern: Option<String> [2..],
    }

    pub struct ListTransactionsResponse {
        throttle_time_ms: i32,
        error_code: i16,
        unknown_state_filters: Vec<String>,
        transaction_states: Vec<TransactionState>,
    }

    pub struct TransactionState {
        transactional_id: String,
        producer_id: i64,
        transaction_state: String,
    }
}
