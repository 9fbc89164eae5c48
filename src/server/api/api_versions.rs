//! ApiVersions.

use bytes::Bytes;

use super::{Call, Handler, Reply, SERVED, code};
use crate::protocol::wire::api_versions::{
    self, ApiVersion, ApiVersionsRequest, ApiVersionsResponse, FinalizedFeatureKey, SupportedFeatureKey,
};
use crate::protocol::wire::produce::ProduceRequest;
use crate::protocol::wire::{self, DecodeError, Request, RequestHeader};

/// The features that clients check, each with its level. Level 2 of `transaction.version` enables transaction version 2
/// (KIP-890).
const FEATURES: [(&str, i16); 1] = [("transaction.version", 2)];
/// Features cannot be changed. Clients ignore them if the epoch is -1.
const FEATURES_EPOCH: i64 = 1;

impl Handler for ApiVersionsRequest {
    async fn handle(self, call: &mut Call) -> ApiVersionsResponse {
        self.response(call.version)
    }
}

impl ApiVersionsRequest {
    fn response(&self, version: i16) -> ApiVersionsResponse {
        if version >= 3 && !(is_label(&self.client_software_name) && is_label(&self.client_software_version)) {
            return ApiVersionsResponse { error_code: code::INVALID_REQUEST, ..Default::default() };
        }
        // Like Kafka we offer Produce from 0 and serve it from 3: older librdkafka compresses only if it sees 0.
        let produce = (ProduceRequest::KEY, 0..=*ProduceRequest::VERSIONS.end());
        let mut api_keys: Vec<_> = [&produce].into_iter().chain(SERVED).map(ApiVersion::from).collect();
        api_keys.sort_by_key(|api| api.api_key);
        let supported = |(name, level): (&str, _)| SupportedFeatureKey {
            name: name.into(),
            min_version: level,
            max_version: level,
        };
        let finalized = |(name, level): (&str, _)| FinalizedFeatureKey {
            name: name.into(),
            min_version_level: level,
            max_version_level: level,
        };
        ApiVersionsResponse {
            api_keys,
            supported_features: FEATURES.map(supported).into(),
            finalized_features_epoch: FEATURES_EPOCH,
            finalized_features: FEATURES.map(finalized).into(),
            ..Default::default()
        }
    }
}

pub fn respond(frame: &Bytes) -> Result<Reply, DecodeError> {
    let header = RequestHeader::peek(frame)?;
    if let Some(reply) = if_too_new(header) {
        return Ok(reply);
    }
    let response = wire::decode_request::<ApiVersionsRequest>(frame)?.response(header.api_version);
    Ok(Reply::new::<ApiVersionsRequest>(header, &response, Vec::new()))
}

/// The reply to an ApiVersions request that is newer than we know.
pub fn if_too_new(header: RequestHeader) -> Option<Reply> {
    let own_versions = || vec![ApiVersion::from(&(ApiVersionsRequest::KEY, ApiVersionsRequest::VERSIONS))];
    let (header, response) = api_versions::fallback(header, own_versions)?;
    Some(Reply::new::<ApiVersionsRequest>(header, &response, Vec::new()))
}

/// KIP-511's rule for the name and the version of a client's software.
fn is_label(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}
