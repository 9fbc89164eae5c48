//! DeleteShareGroupOffsets: deletes an empty share group's state for whole topics.

use std::ops::RangeInclusive;

use crate::model::Uuid;
use crate::protocol::wire::{Request, message};

impl Request for DeleteShareGroupOffsetsRequest {
    const KEY: i16 = 92;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = DeleteShareGroupOffsetsResponse;
}

message! {
    pub struct DeleteShareGroupOffsetsRequest {
        group_id: String,
        topics: Vec<DeleteShareGroupOffsetsRequestTopic>,
    }

    pub struct DeleteShareGroupOffsetsRequestTopic {
        topic_name: String,
    }

    pub struct DeleteShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
        responses: Vec<DeleteShareGroupOffsetsResponseTopic>,
    }

    pub struct DeleteShareGroupOffsetsResponseTopic {
        topic_name: String,
        topic_id: Uuid,
        error_code: i16,
        error_message: Option<String>,
    }
}
