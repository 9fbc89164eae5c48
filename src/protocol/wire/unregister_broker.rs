//! UnregisterBroker: removes a node from the cluster.

use std::ops::RangeInclusive;

use super::{Request, message};

impl Request for UnregisterBrokerRequest {
    const KEY: i16 = 64;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = UnregisterBrokerResponse;
}

message! {
    pub struct UnregisterBrokerRequest {
        broker_id: i32,
    }

    pub struct UnregisterBrokerResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
    }
}
