//! DescribeClientQuotas: lists the quotas that match a filter.

use std::ops::RangeInclusive;

use super::{Request, message};

impl Request for DescribeClientQuotasRequest {
    const KEY: i16 = 48;
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const FIRST_FLEXIBLE: i16 = 1;
    type Response = DescribeClientQuotasResponse;
}

message! {
    pub struct DescribeClientQuotasRequest {
        components: Vec<ComponentData>,
        /// Whether an entity may have no type that the filter does not name.
        strict: bool,
    }

    pub struct ComponentData {
        entity_type: String,
        match_type: i8,
        _match: Option<String>,
    }

    pub struct DescribeClientQuotasResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
        entries: Option<Vec<EntryData>>,
    }

    pub struct EntryData {
        entity: Vec<EntityData>,
        values: Vec<ValueData>,
    }

    pub struct EntityData {
        entity_type: String,
        /// Null stands for the default.
        entity_name: Option<String>,
    }

    pub struct ValueData {
        key: String,
        value: f64,
    }
}
