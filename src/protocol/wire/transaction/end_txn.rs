//! EndTxn: commits or aborts. Version 5 belongs to transaction version 2 (KIP-890), and bumps the producer's epoch.

use std::ops::RangeInclusive;

use crate::protocol::wire::{Request, message};

impl Request for EndTxnRequest {
    const KEY: i16 = 26;
    const VERSIONS: RangeInclusive<i16> = 0..=5;
    const FIRST_FLEXIBLE: i16 = 3;
    type Response = EndTxnResponse;
}

message! {
    pub struct EndTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        committed: bool,
    }

    pub struct EndTxnResponse {
        throttle_time_ms: i32,
        error_code: i16,
        producer_id: i64 [5..] = -1,
        producer_epoch: i16 [5..] = -1,
    }
}
