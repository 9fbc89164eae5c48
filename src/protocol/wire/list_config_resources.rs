//! ListConfigResources: the resources that have settings (KIP-1142). Version 0 lists only client metrics.

use std::ops::RangeInclusive;

use super::{Request, message};

impl Request for ListConfigResourcesRequest {
    const KEY: i16 = 74;
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = ListConfigResourcesResponse;
}

message! {
    pub struct ListConfigResourcesRequest {
        resource_types: Vec<i8> [1..],
    }

    pub struct ListConfigResourcesResponse {
        throttle_time_ms: i32,
        error_code: i16,
        config_resources: Vec<ConfigResource>,
    }

    pub struct ConfigResource {
        resource_name: String,
        resource_type: i8 [1..] = 16,
    }
}
