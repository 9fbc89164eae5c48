//! ApiVersions.

use super::{Call, Handler, Reply, SERVED, code};
use crate::wire::api_versions::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use crate::wire::produce::ProduceRequest;
use crate::wire::{Request, RequestHeader};

impl Handler for ApiVersionsRequest {
    async fn handle(self, call: &mut Call) -> ApiVersionsResponse {
        if call.version >= 3 && !(is_label(&self.client_software_name) && is_label(&self.client_software_version)) {
            return ApiVersionsResponse { error_code: code::INVALID_REQUEST, ..Default::default() };
        }
        // Like Kafka we offer Produce from 0 and serve it from 3: older librdkafka compresses only if it sees 0.
        let produce = (ProduceRequest::KEY, 0..=*ProduceRequest::VERSIONS.end());
        let mut api_keys: Vec<_> =
            [&produce].into_iter().chain(SERVED).map(|(key, range)| offer(*key, range)).collect();
        api_keys.sort_by_key(|api| api.api_key);
        ApiVersionsResponse { api_keys, ..Default::default() }
    }
}

/// A client that is newer than we are is answered in the layout of version 0, and tries again on the same connection.
pub fn if_too_new(header: RequestHeader) -> Option<Reply> {
    let (key, versions) = (ApiVersionsRequest::KEY, ApiVersionsRequest::VERSIONS);
    (header.api_key == key && !versions.contains(&header.api_version)).then(|| {
        let api_keys = vec![offer(key, &versions)];
        let response = ApiVersionsResponse { error_code: code::UNSUPPORTED_VERSION, api_keys, ..Default::default() };
        Reply::new::<ApiVersionsRequest>(RequestHeader { api_version: 0, ..header }, &response, Vec::new())
    })
}

fn offer(api_key: i16, versions: &std::ops::RangeInclusive<i16>) -> ApiVersion {
    ApiVersion { api_key, min_version: *versions.start(), max_version: *versions.end() }
}

/// KIP-511's rule for the name and the version of a client's software.
fn is_label(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}
