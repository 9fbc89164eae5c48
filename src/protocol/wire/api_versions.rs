//! ApiVersions: which requests a broker serves, and in which versions.

use std::ops::RangeInclusive;

use super::{Request, RequestHeader, code, message};

impl Request for ApiVersionsRequest {
    const KEY: i16 = 18;
    const VERSIONS: RangeInclusive<i16> = 0..=5;
    const FIRST_FLEXIBLE: i16 = 3;
    /// A client must be able to read this response before it knows which versions the broker has.
    const FLEXIBLE_RESPONSE_HEADER: bool = false;
    type Response = ApiVersionsResponse;
}

message! {
    pub struct ApiVersionsRequest {
        client_software_name: String [3..],
        client_software_version: String [3..],
        cluster_id: Option<String> [5..],
        node_id: i32 [5..] = -1,
    }

    pub struct ApiVersionsResponse {
        error_code: i16,
        api_keys: Vec<ApiVersion>,
        throttle_time_ms: i32 [1..],
        supported_features: Vec<SupportedFeatureKey> [3..] tag 0,
        finalized_features_epoch: i64 [3..] tag 1 = -1,
        finalized_features: Vec<FinalizedFeatureKey> [3..] tag 2,
        zk_migration_ready: bool [3..] tag 3,
    }

    pub struct ApiVersion {
        api_key: i16,
        min_version: i16,
        max_version: i16,
    }

    pub struct SupportedFeatureKey {
        name: String,
        min_version: i16,
        max_version: i16,
    }

    pub struct FinalizedFeatureKey {
        name: String,
        max_version_level: i16,
        min_version_level: i16,
    }
}

impl From<&(i16, RangeInclusive<i16>)> for ApiVersion {
    fn from((api_key, versions): &(i16, RangeInclusive<i16>)) -> Self {
        Self { api_key: *api_key, min_version: *versions.start(), max_version: *versions.end() }
    }
}

/// The header and the response for an ApiVersions request that is newer than we know, or `None` for any other request.
/// The response is in version 0, and the client retries on the same connection (KIP-511).
pub fn fallback(
    header: RequestHeader,
    api_keys: impl FnOnce() -> Vec<ApiVersion>,
) -> Option<(RequestHeader, ApiVersionsResponse)> {
    (header.api_key == ApiVersionsRequest::KEY && !ApiVersionsRequest::VERSIONS.contains(&header.api_version)).then(
        || {
            let response = ApiVersionsResponse {
                error_code: code::UNSUPPORTED_VERSION,
                api_keys: api_keys(),
                ..Default::default()
            };
            (RequestHeader { api_version: 0, ..header }, response)
        },
    )
}
