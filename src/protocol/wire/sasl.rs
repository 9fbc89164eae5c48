//! SaslHandshake, which chooses a mechanism, and SaslAuthenticate, which carries its tokens.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::{Request, message};

impl Request for SaslHandshakeRequest {
    const KEY: i16 = 17;
    /// After version 0 the tokens travel as bare frames.
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const FIRST_FLEXIBLE: i16 = i16::MAX;
    type Response = SaslHandshakeResponse;
}

impl Request for SaslAuthenticateRequest {
    const KEY: i16 = 36;
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const FIRST_FLEXIBLE: i16 = 2;
    type Response = SaslAuthenticateResponse;
}

message! {
    pub struct SaslHandshakeRequest {
        mechanism: String,
    }

    pub struct SaslHandshakeResponse {
        error_code: i16,
        mechanisms: Vec<String>,
    }

    pub struct SaslAuthenticateRequest {
        auth_bytes: Bytes,
    }

    pub struct SaslAuthenticateResponse {
        error_code: i16,
        error_message: Option<String>,
        auth_bytes: Bytes,
        session_lifetime_ms: i64 [1..],
    }
}
