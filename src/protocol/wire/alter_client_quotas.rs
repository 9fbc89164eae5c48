//! AlterClientQuotas: sets and removes quotas.

use std::ops::RangeInclusive;

use super::describe_client_quotas::EntityData;
use super::{Request, message};

impl Request for AlterClientQuotasRequest {
    const KEY: i16 = 49;
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const FIRST_FLEXIBLE: i16 = 1;
    type Response = AlterClientQuotasResponse;
}

message! {
    pub struct AlterClientQuotasRequest {
        entries: Vec<EntryData>,
        validate_only: bool,
    }

    pub struct EntryData {
        entity: Vec<EntityData>,
        ops: Vec<OpData>,
    }

    pub struct OpData {
        key: String,
        value: f64,
        remove: bool,
    }

    pub struct AlterClientQuotasResponse {
        throttle_time_ms: i32,
        entries: Vec<response::EntryData>,
    }
}

/// Kafka's schemas give the entries of the request and of the response the same name.
pub mod response {
    use super::{EntityData, message};

    message! {
        pub struct EntryData {
            error_code: i16,
            error_message: Option<String>,
            entity: Vec<EntityData>,
        }
    }
}
