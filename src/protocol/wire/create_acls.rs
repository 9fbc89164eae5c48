//! CreateAcls.

use std::ops::RangeInclusive;

use super::{Request, message};

impl Request for CreateAclsRequest {
    const KEY: i16 = 30;
    const VERSIONS: RangeInclusive<i16> = 1..=3;
    const FIRST_FLEXIBLE: i16 = 2;
    type Response = CreateAclsResponse;
}

message! {
    pub struct CreateAclsRequest {
        creations: Vec<AclCreation>,
    }

    pub struct AclCreation {
        resource_type: i8,
        resource_name: String,
        resource_pattern_type: i8 = 3,
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }

    pub struct CreateAclsResponse {
        throttle_time_ms: i32,
        results: Vec<AclCreationResult>,
    }

    pub struct AclCreationResult {
        error_code: i16,
        error_message: Option<String>,
    }
}
