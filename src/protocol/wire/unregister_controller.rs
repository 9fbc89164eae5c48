//! UnregisterController: removes a controller that has no vote from the cluster.

use std::ops::RangeInclusive;

use super::{Request, message};

impl Request for UnregisterControllerRequest {
    const KEY: i16 = 94;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = UnregisterControllerResponse;
}

message! {
    pub struct UnregisterControllerRequest {
        controller_id: i32,
    }

    pub struct UnregisterControllerResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
    }
}
