//! DescribeUserScramCredentials and AlterUserScramCredentials (KIP-554).

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::{Request, message};

impl Request for DescribeUserScramCredentialsRequest {
    const KEY: i16 = 50;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = DescribeUserScramCredentialsResponse;
}

impl Request for AlterUserScramCredentialsRequest {
    const KEY: i16 = 51;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = AlterUserScramCredentialsResponse;
}

message! {
    pub struct DescribeUserScramCredentialsRequest {
        /// Null or empty means all.
        users: Option<Vec<UserName>>,
    }

    pub struct UserName {
        name: String,
    }

    pub struct DescribeUserScramCredentialsResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
        results: Vec<DescribeUserScramCredentialsResult>,
    }

    pub struct DescribeUserScramCredentialsResult {
        user: String,
        error_code: i16,
        error_message: Option<String>,
        credential_infos: Vec<CredentialInfo>,
    }

    pub struct CredentialInfo {
        mechanism: i8,
        iterations: i32,
    }

    pub struct AlterUserScramCredentialsRequest {
        deletions: Vec<ScramCredentialDeletion>,
        upsertions: Vec<ScramCredentialUpsertion>,
    }

    pub struct ScramCredentialDeletion {
        name: String,
        mechanism: i8,
    }

    pub struct ScramCredentialUpsertion {
        name: String,
        mechanism: i8,
        iterations: i32,
        salt: Bytes,
        salted_password: Bytes,
    }

    pub struct AlterUserScramCredentialsResponse {
        throttle_time_ms: i32,
        results: Vec<AlterUserScramCredentialsResult>,
    }

    pub struct AlterUserScramCredentialsResult {
        user: String,
        error_code: i16,
        error_message: Option<String>,
    }
}
