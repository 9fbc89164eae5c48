//! CreateDelegationToken, RenewDelegationToken, ExpireDelegationToken and DescribeDelegationToken.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::{Request, message};

impl Request for CreateDelegationTokenRequest {
    const KEY: i16 = 38;
    const VERSIONS: RangeInclusive<i16> = 1..=3;
    const FIRST_FLEXIBLE: i16 = 2;
    type Response = CreateDelegationTokenResponse;
}

impl Request for RenewDelegationTokenRequest {
    const KEY: i16 = 39;
    const VERSIONS: RangeInclusive<i16> = 1..=2;
    const FIRST_FLEXIBLE: i16 = 2;
    type Response = RenewDelegationTokenResponse;
}

impl Request for ExpireDelegationTokenRequest {
    const KEY: i16 = 40;
    const VERSIONS: RangeInclusive<i16> = 1..=2;
    const FIRST_FLEXIBLE: i16 = 2;
    type Response = ExpireDelegationTokenResponse;
}

impl Request for DescribeDelegationTokenRequest {
    const KEY: i16 = 41;
    const VERSIONS: RangeInclusive<i16> = 1..=3;
    const FIRST_FLEXIBLE: i16 = 2;
    type Response = DescribeDelegationTokenResponse;
}

message! {
    pub struct TokenPrincipal {
        principal_type: String,
        principal_name: String,
    }

    pub struct CreateDelegationTokenRequest {
        /// Without a name, the requester owns the token.
        owner_principal_type: Option<String> [3..] = Some(String::new()),
        owner_principal_name: Option<String> [3..] = Some(String::new()),
        renewers: Vec<TokenPrincipal>,
        max_lifetime_ms: i64,
    }

    pub struct CreateDelegationTokenResponse {
        error_code: i16,
        principal_type: String,
        principal_name: String,
        token_requester_principal_type: String [3..],
        token_requester_principal_name: String [3..],
        issue_timestamp_ms: i64,
        expiry_timestamp_ms: i64,
        max_timestamp_ms: i64,
        token_id: String,
        hmac: Bytes,
        throttle_time_ms: i32,
    }

    pub struct RenewDelegationTokenRequest {
        hmac: Bytes,
        renew_period_ms: i64,
    }

    pub struct RenewDelegationTokenResponse {
        error_code: i16,
        expiry_timestamp_ms: i64,
        throttle_time_ms: i32,
    }

    pub struct ExpireDelegationTokenRequest {
        hmac: Bytes,
        /// If it is negative, the token is removed.
        expiry_time_period_ms: i64,
    }

    pub struct ExpireDelegationTokenResponse {
        error_code: i16,
        expiry_timestamp_ms: i64,
        throttle_time_ms: i32,
    }

    pub struct DescribeDelegationTokenRequest {
        /// Null for all tokens.
        owners: Option<Vec<TokenPrincipal>> = Some(Vec::new()),
    }

    pub struct DescribeDelegationTokenResponse {
        error_code: i16,
        tokens: Vec<DescribedDelegationToken>,
        throttle_time_ms: i32,
    }

    pub struct DescribedDelegationToken {
        principal_type: String,
        principal_name: String,
        token_requester_principal_type: String [3..],
        token_requester_principal_name: String [3..],
        issue_timestamp: i64,
        expiry_timestamp: i64,
        max_timestamp: i64,
        token_id: String,
        hmac: Bytes,
        renewers: Vec<TokenPrincipal>,
    }
}
