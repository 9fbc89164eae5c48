//! Scenarios for quotas and connection limits. Every client here is the anonymous user.

mod admin;
mod admission;
mod rates;
mod requests;

use super::*;
use crate::protocol::wire::alter_client_quotas::{AlterClientQuotasRequest, EntryData, OpData};
use crate::protocol::wire::describe_client_quotas::EntityData;

pub const PRODUCER: &str = "producer_byte_rate";
const CONSUMER: &str = "consumer_byte_rate";
const REQUESTS: &str = "request_percentage";
const MUTATIONS: &str = "controller_mutation_rate";
const CONNECTIONS: &str = "connection_creation_rate";

/// `entity` has the form `user=alice client-id`, where a type without a name is the default entity. `None` removes a
/// key.
fn entry(entity: &str, ops: &[(&str, Option<f64>)]) -> EntryData {
    let part = |part: &str| {
        let (entity_type, name) = part.split_once('=').map_or((part, None), |(kind, name)| (kind, Some(name)));
        EntityData { entity_type: entity_type.into(), entity_name: name.map(Into::into) }
    };
    let op = |&(key, value): &(&str, Option<f64>)| OpData {
        key: key.into(),
        value: value.unwrap_or_default(),
        remove: value.is_none(),
    };
    EntryData { entity: entity.split_whitespace().map(part).collect(), ops: ops.iter().map(op).collect() }
}

pub async fn set_quota(server: &Server, entity: &str, key: &str, rate: Option<f64>) {
    let request = AlterClientQuotasRequest { entries: vec![entry(entity, &[(key, rate)])], validate_only: false };
    assert_eq!(server.connect(0).await.call(1, &request).await.entries[0].error_code, code::NONE);
}
