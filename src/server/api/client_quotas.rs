//! DescribeClientQuotas and AlterClientQuotas.

use std::net::{IpAddr, ToSocketAddrs};

use super::code::{self, Code};
use super::{Call, Handler};
use crate::cluster::controller::{ControllerError, QuotaChange, QuotaEdit};
use crate::model::Map;
use crate::protocol::wire::alter_client_quotas::{self as alter, AlterClientQuotasRequest, AlterClientQuotasResponse};
use crate::protocol::wire::describe_client_quotas::{
    ComponentData, DescribeClientQuotasRequest, DescribeClientQuotasResponse, EntityData, EntryData, ValueData,
};
use crate::security::Operation;
use crate::security::quota::{EntityName, Quota, QuotaEntity, QuotaType};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";

/// The host names that one request may have looked up. Further ones are treated as unknown.
const LOOKUPS_MAX: usize = 64;
const HOST_BYTES_MAX: usize = 253;

const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

/// For each entity type that must be present, its name, or `None` to match any.
struct Filter<'a> {
    names: Map<&'a str, Option<EntityName>>,
    is_strict: bool,
}

impl<'a> Filter<'a> {
    fn of(request: &'a DescribeClientQuotasRequest) -> Result<Self, (Code, String)> {
        let (mut names, invalid) = (Map::default(), |problem| Err((code::INVALID_REQUEST, problem)));
        for ComponentData { entity_type, match_type, _match: name } in &request.components {
            if ![USER, CLIENT_ID, IP].contains(&entity_type.as_str()) {
                let code = if entity_type.is_empty() { code::INVALID_REQUEST } else { code::UNSUPPORTED_VERSION };
                return Err((code, unknown_type(entity_type)));
            }
            let name = match (*match_type, name) {
                (MATCH_EXACT, Some(name)) => Some(exact_name(entity_type, name)),
                (MATCH_DEFAULT, None) => Some(EntityName::Default),
                (MATCH_ANY, None) => None,
                (MATCH_EXACT..=MATCH_ANY, _) => {
                    return invalid("an exact match needs a name, and no other has one".into());
                }
                _ => return invalid(format!("there is no match type {match_type}")),
            };
            if names.insert(entity_type.as_str(), name).is_some() {
                return invalid(format!("the filter names {entity_type} more than once"));
            }
        }
        if names.contains_key(IP) && names.len() > 1 {
            return invalid("a filter cannot have ip beside user or client-id".into());
        }
        Ok(Self { names, is_strict: request.strict })
    }

    fn matches(&self, entity: &QuotaEntity) -> bool {
        let fits = |(entity_type, name): (&str, &EntityName)| match self.names.get(entity_type) {
            Some(Some(wanted)) => name == wanted,
            Some(None) => *name != EntityName::Absent,
            None => *name == EntityName::Absent || !self.is_strict,
        };
        parts(entity).into_iter().all(fits)
    }
}

fn parts(entity: &QuotaEntity) -> [(&str, &EntityName); 3] {
    [(USER, &entity.user), (CLIENT_ID, &entity.client), (IP, &entity.ip)]
}

/// All the ways to write an address name the same entity.
fn exact_name(entity_type: &str, name: &str) -> EntityName {
    let address = name.parse::<IpAddr>().ok().filter(|_| entity_type == IP);
    EntityName::Exact(address.map_or_else(|| name.into(), |address| address.to_canonical().to_string()))
}

/// Replaces each host name with its first address, of IPv4 if it has one, as Java picks it.
async fn look_up_hosts(call: &Call, names: Vec<&mut String>) {
    let is_host = |name: &&mut String| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        name.len() <= HOST_BYTES_MAX && name.bytes().all(is_allowed) && name.parse::<IpAddr>().is_err()
    };
    for name in names.into_iter().filter(is_host).take(LOOKUPS_MAX) {
        let host = (name.clone(), 0);
        let look_up = move || host.to_socket_addrs().ok()?.map(|it| it.ip()).min_by_key(IpAddr::is_ipv6);
        if let Some(address) = call.api.broker.host.spawn_blocking(look_up).await {
            *name = address.to_string();
        }
    }
}

fn unknown_type(entity_type: &str) -> String {
    format!("there is no entity type '{entity_type:.200}'; quotas are for user, client-id and ip")
}

fn entry_of((entity, quota): (&QuotaEntity, &Quota)) -> EntryData {
    let part = |(entity_type, name): (&str, &EntityName)| {
        let entity_name = match name {
            EntityName::Absent => return None,
            EntityName::Default => None,
            EntityName::Exact(name) => Some(name.clone()),
        };
        Some(EntityData { entity_type: entity_type.into(), entity_name })
    };
    let value = |flow: QuotaType| Some(ValueData { key: flow.key().into(), value: quota.rate(flow)? });
    EntryData {
        entity: parts(entity).into_iter().filter_map(part).collect(),
        values: QuotaType::ALL.into_iter().filter_map(value).collect(),
    }
}

impl Handler for DescribeClientQuotasRequest {
    async fn handle(mut self, call: &mut Call) -> DescribeClientQuotasResponse {
        let error_response = |error_code, error_message| DescribeClientQuotasResponse {
            error_code,
            error_message,
            ..Default::default()
        };
        if call.authorize_cluster(Operation::DescribeConfigs).is_err() {
            return error_response(code::CLUSTER_AUTHORIZATION_FAILED, None);
        }
        let of_addresses = self.components.iter_mut().filter(|component| component.entity_type == IP);
        look_up_hosts(call, of_addresses.filter_map(|component| component._match.as_mut()).take(1).collect()).await;
        let filter = match Filter::of(&self) {
            Ok(filter) => filter,
            Err((code, problem)) => return error_response(code, Some(problem)),
        };
        let image = call.api.broker.image();
        let entries = image.quotas().iter().filter(|(entity, _)| filter.matches(entity)).map(entry_of);
        DescribeClientQuotasResponse { entries: Some(entries.collect()), ..Default::default() }
    }
}

/// If an entity type appears twice, the last one wins, as in Kafka.
fn entity_of(parts: &[EntityData]) -> Result<QuotaEntity, ControllerError> {
    let mut entity = QuotaEntity::default();
    for EntityData { entity_type, entity_name } in parts {
        let name = match entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client,
            IP => &mut entity.ip,
            other => return Err(ControllerError::InvalidRequest(unknown_type(other))),
        };
        *name = entity_name.as_ref().map_or(EntityName::Default, |name| exact_name(entity_type, name));
    }
    Ok(entity)
}

fn change_of(entry: &alter::EntryData) -> Result<QuotaChange, ControllerError> {
    let edit = |op: &alter::OpData| QuotaEdit { key: op.key.clone(), value: op.value, removes: op.remove };
    Ok(QuotaChange { entity: entity_of(&entry.entity)?, edits: entry.ops.iter().map(edit).collect() })
}

impl Handler for AlterClientQuotasRequest {
    async fn handle(self, call: &mut Call) -> AlterClientQuotasResponse {
        let codes = if call.authorize_cluster(Operation::AlterConfigs).is_ok() {
            alter_all(call, &self).await.into_iter().map(code::with_message).collect()
        } else {
            vec![(code::CLUSTER_AUTHORIZATION_FAILED, None); self.entries.len()]
        };
        let entries = self.entries.into_iter().zip(codes).map(|(entry, (error_code, error_message))| {
            alter::response::EntryData { error_code, error_message, entity: entry.entity }
        });
        AlterClientQuotasResponse { entries: entries.collect(), ..Default::default() }
    }
}

/// One result for each entry.
async fn alter_all(call: &Call, request: &AlterClientQuotasRequest) -> Vec<Result<(), ControllerError>> {
    let (mut entries, mut changes) = (request.entries.clone(), Vec::new());
    let of_addresses = entries.iter_mut().flat_map(|entry| &mut entry.entity).filter(|part| part.entity_type == IP);
    look_up_hosts(call, of_addresses.filter_map(|part| part.entity_name.as_mut()).collect()).await;
    let mut results: Vec<_> = entries.iter().map(|entry| change_of(entry).map(|it| changes.push(it))).collect();
    let count = changes.len();
    let decided = call.api.broker.controller.alter_quotas(changes, request.validate_only).await;
    let decided = decided.unwrap_or_else(|error_response| vec![Err(error_response); count]);
    results.iter_mut().filter(|result| result.is_ok()).zip(decided).for_each(|(result, it)| *result = it);
    results
}
