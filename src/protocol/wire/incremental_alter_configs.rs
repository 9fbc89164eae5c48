//! IncrementalAlterConfigs: changes single settings of topics or brokers.

use std::ops::RangeInclusive;

use super::alter_configs::AlterConfigsResourceResponse;
use super::{Request, message};

/// Operations on a setting.
pub const SET: i8 = 0;
pub const DELETE: i8 = 1;

impl Request for IncrementalAlterConfigsRequest {
    const KEY: i16 = 44;
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const FIRST_FLEXIBLE: i16 = 1;
    type Response = IncrementalAlterConfigsResponse;
}

message! {
    pub struct IncrementalAlterConfigsRequest {
        resources: Vec<AlterConfigsResource>,
        validate_only: bool,
    }

    pub struct AlterConfigsResource {
        resource_type: i8,
        resource_name: String,
        configs: Vec<AlterableConfig>,
    }

    pub struct AlterableConfig {
        name: String,
        config_operation: i8,
        value: Option<String>,
    }

    pub struct IncrementalAlterConfigsResponse {
        throttle_time_ms: i32,
        responses: Vec<AlterConfigsResourceResponse>,
    }
}
