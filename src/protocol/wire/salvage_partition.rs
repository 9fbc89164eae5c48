//! SalvagePartition, which Kafka does not have: rewrites the corrupt sole replica of an internal topic's partition
//! without the batches that cannot be restored.

use std::ops::RangeInclusive;

use super::{Request, message};

impl Request for SalvagePartitionRequest {
    const KEY: i16 = 10_100;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = SalvagePartitionResponse;
}

message! {
    pub struct SalvagePartitionRequest {
        topic: String,
        partition: i32,
        /// Without it, the request changes nothing.
        rewrite: bool,
        /// Nothing is rewritten unless these are exactly the offsets that it would lose.
        accepted_losses: Vec<OffsetRange>,
    }

    pub struct OffsetRange {
        first: i64,
        /// The offset after the last.
        end: i64,
    }

    pub struct SalvagePartitionResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
        /// False if the replica knows of no corruption.
        is_corrupt: bool,
        /// Unreadable offsets whose records are all kept.
        restored: Vec<OffsetRange>,
        losses: Vec<SalvageLoss>,
    }

    pub struct SalvageLoss {
        offsets: OffsetRange,
        /// Read from the corrupt bytes, so any of it may be wrong, and records may be missing.
        records: Vec<LostRecord>,
    }

    pub struct LostRecord {
        content: String,
        consequence: String,
    }
}
