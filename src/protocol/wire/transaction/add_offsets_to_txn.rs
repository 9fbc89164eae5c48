//! AddOffsetsToTxn: adds a group's partition of `__consumer_offsets` to a transaction.

use std::ops::RangeInclusive;

use crate::protocol::wire::{Request, message};

impl Request for AddOffsetsToTxnRequest {
    const KEY: i16 = 25;
    const VERSIONS: RangeInclusive<i16> = 0..=4;
    const FIRST_FLEXIBLE: i16 = 3;
    type Response = AddOffsetsToTxnResponse;
}

message! {
    pub struct AddOffsetsToTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        group_id: String,
    }

    pub struct AddOffsetsToTxnResponse {
        throttle_time_ms: i32,
        error_code: i16,
    }
}
