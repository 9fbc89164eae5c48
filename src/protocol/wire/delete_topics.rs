//! DeleteTopics: deletes topics, by name or by id.

use std::ops::RangeInclusive;

use super::{Request, message};
use crate::model::Uuid;

impl Request for DeleteTopicsRequest {
    const KEY: i16 = 20;
    const VERSIONS: RangeInclusive<i16> = 1..=6;
    const FIRST_FLEXIBLE: i16 = 4;
    type Response = DeleteTopicsResponse;
}

message! {
    pub struct DeleteTopicsRequest {
        topics: Vec<DeleteTopicState> [6..],
        topic_names: Vec<String> [..=5],
        timeout_ms: i32,
    }

    pub struct DeleteTopicState {
        name: Option<String>,
        topic_id: Uuid,
    }

    pub struct DeleteTopicsResponse {
        throttle_time_ms: i32,
        responses: Vec<DeletableTopicResult>,
    }

    pub struct DeletableTopicResult {
        name: Option<String> [..] null [6..],
        topic_id: Uuid [6..],
        error_code: i16,
        error_message: Option<String> [5..],
    }
}
