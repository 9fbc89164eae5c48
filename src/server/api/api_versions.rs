//! ApiVersions.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::{Call, Handler, Reply, SERVED, code, features};
use crate::protocol::wire::api_versions::{self, ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use crate::protocol::wire::produce::ProduceRequest;
use crate::protocol::wire::{self, DecodeError, Request, RequestHeader};

/// Like Kafka we offer Produce from 0 and serve it from 3: older librdkafka compresses only if it sees 0.
const PRODUCE: (i16, RangeInclusive<i16>) = (ProduceRequest::KEY, 0..=*ProduceRequest::VERSIONS.end());

impl Handler for ApiVersionsRequest {
    async fn handle(self, call: &mut Call) -> ApiVersionsResponse {
        let response = self.response(call.version, [&PRODUCE].into_iter().chain(SERVED));
        if response.error_code == code::NONE && self.is_misrouted(call) {
            return ApiVersionsResponse { error_code: code::REBOOTSTRAP_REQUIRED, ..Default::default() };
        }
        response
    }
}

impl ApiVersionsRequest {
    pub(super) fn response<'a>(
        &self,
        version: i16,
        served: impl IntoIterator<Item = &'a (i16, RangeInclusive<i16>)>,
    ) -> ApiVersionsResponse {
        let has_labels =
            version < 3 || (is_label(&self.client_software_name) && is_label(&self.client_software_version));
        if !has_labels || self.cluster_id.is_some() != (self.node_id != -1) {
            return ApiVersionsResponse { error_code: code::INVALID_REQUEST, ..Default::default() };
        }
        let mut api_keys: Vec<_> = served.into_iter().map(ApiVersion::from).collect();
        api_keys.sort_by_key(|api| api.api_key);
        ApiVersionsResponse { api_keys, ..features::response() }
    }

    /// Whether the client meant to reach another cluster or broker, whose address this one has since taken (KIP-1242).
    fn is_misrouted(&self, call: &Call) -> bool {
        let (broker, image) = (&call.api.broker, call.api.broker.image());
        self.cluster_id.as_ref().is_some_and(|cluster| {
            *cluster != image.advertised_cluster_id() || self.node_id != call.brokers(&image).id(broker.id)
        })
    }
}

/// The response before authentication, which does not check the cluster and node ids.
pub fn respond(frame: &Bytes) -> Result<Reply, DecodeError> {
    let header = RequestHeader::peek(frame)?;
    if let Some(reply) = if_too_new(header) {
        return Ok(reply);
    }
    let response = wire::decode_request::<ApiVersionsRequest>(frame)?
        .response(header.api_version, [&PRODUCE].into_iter().chain(SERVED));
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
