//! Rejects SaslHandshake and SaslAuthenticate on a connection that expects neither. Its SASL session handles all
//! others.

use super::{Call, Handler};
use crate::protocol::wire::code::ILLEGAL_SASL_STATE;
use crate::protocol::wire::sasl::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

impl Handler for SaslHandshakeRequest {
    async fn handle(self, _: &mut Call) -> SaslHandshakeResponse {
        SaslHandshakeResponse { error_code: ILLEGAL_SASL_STATE, mechanisms: Vec::new() }
    }
}

impl Handler for SaslAuthenticateRequest {
    async fn handle(self, _: &mut Call) -> SaslAuthenticateResponse {
        let error_message = Some("SaslAuthenticate request received after successful authentication".into());
        SaslAuthenticateResponse { error_code: ILLEGAL_SASL_STATE, error_message, ..Default::default() }
    }
}
