//! DescribeClientQuotas and AlterClientQuotas.

use super::code::{self, Code};
use super::{Call, Handler};
use crate::cluster::controller::{QuotaChange, QuotaEdit, Refusal};
use crate::model::Map;
use crate::protocol::wire::alter_client_quotas::{self as alter, AlterClientQuotasRequest, AlterClientQuotasResponse};
use crate::protocol::wire::describe_client_quotas::{
    ComponentData, DescribeClientQuotasRequest, DescribeClientQuotasResponse, EntityData, EntryData, ValueData,
};
use crate::security::Operation;
use crate::security::quota::{Entity, Flow, Name, Quota};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";

const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

/// For each type that an entity must have, its name, or `None` if any will do.
struct Filter<'a> {
    names: Map<&'a str, Option<Name>>,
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
                (MATCH_EXACT, Some(name)) => Some(Name::Exact(name.clone())),
                (MATCH_DEFAULT, None) => Some(Name::Default),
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

    fn matches(&self, entity: &Entity) -> bool {
        let fits = |(entity_type, name): (&str, &Name)| match self.names.get(entity_type) {
            Some(Some(wanted)) => name == wanted,
            Some(None) => *name != Name::Absent,
            None => *name == Name::Absent || !self.is_strict,
        };
        [(USER, &entity.user), (CLIENT_ID, &entity.client), (IP, &Name::Absent)].into_iter().all(fits)
    }
}

fn unknown_type(entity_type: &str) -> String {
    format!("there is no entity type '{entity_type:.200}'; quotas are for user and client-id")
}

fn entry_of((entity, quota): (&Entity, &Quota)) -> EntryData {
    let part = |(entity_type, name): (&str, &Name)| {
        let entity_name = match name {
            Name::Absent => return None,
            Name::Default => None,
            Name::Exact(name) => Some(name.clone()),
        };
        Some(EntityData { entity_type: entity_type.into(), entity_name })
    };
    let value = |flow: Flow| Some(ValueData { key: flow.key().into(), value: quota.rate(flow)? as f64 });
    EntryData {
        entity: [(USER, &entity.user), (CLIENT_ID, &entity.client)].into_iter().filter_map(part).collect(),
        values: Flow::ALL.into_iter().filter_map(value).collect(),
    }
}

impl Handler for DescribeClientQuotasRequest {
    async fn handle(self, call: &mut Call) -> DescribeClientQuotasResponse {
        let refusal = |error_code, error_message| DescribeClientQuotasResponse {
            error_code,
            error_message,
            ..Default::default()
        };
        if call.need_cluster(Operation::DescribeConfigs).is_err() {
            return refusal(code::CLUSTER_AUTHORIZATION_FAILED, None);
        }
        let filter = match Filter::of(&self) {
            Ok(filter) => filter,
            Err((code, problem)) => return refusal(code, Some(problem)),
        };
        let image = call.api.broker.image();
        let entries = image.quotas().iter().filter(|(entity, _)| filter.matches(entity)).map(entry_of);
        DescribeClientQuotasResponse { entries: Some(entries.collect()), ..Default::default() }
    }
}

/// Of a type that is named twice the last mention counts, as in Kafka.
fn entity_of(parts: &[EntityData]) -> Result<Entity, Refusal> {
    let mut entity = Entity::default();
    for EntityData { entity_type, entity_name } in parts {
        let name = match entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client,
            IP => {
                return Err(Refusal::InvalidRequest(
                    "quotas by ip are not enforced; see max.connections.per.ip".into(),
                ));
            }
            other => return Err(Refusal::InvalidRequest(unknown_type(other))),
        };
        *name = entity_name.clone().map_or(Name::Default, Name::Exact);
    }
    Ok(entity)
}

fn change_of(entry: &alter::EntryData) -> Result<QuotaChange, Refusal> {
    let edit = |op: &alter::OpData| QuotaEdit { key: op.key.clone(), value: op.value, removes: op.remove };
    Ok(QuotaChange { entity: entity_of(&entry.entity)?, edits: entry.ops.iter().map(edit).collect() })
}

impl Handler for AlterClientQuotasRequest {
    async fn handle(self, call: &mut Call) -> AlterClientQuotasResponse {
        let answers = if call.need_cluster(Operation::AlterConfigs).is_ok() {
            alter_all(call, &self).await.into_iter().map(code::with_message).collect()
        } else {
            vec![(code::CLUSTER_AUTHORIZATION_FAILED, None); self.entries.len()]
        };
        let entries = self.entries.into_iter().zip(answers).map(|(entry, (error_code, error_message))| {
            alter::response::EntryData { error_code, error_message, entity: entry.entity }
        });
        AlterClientQuotasResponse { entries: entries.collect(), ..Default::default() }
    }
}

/// One outcome for each entry.
async fn alter_all(call: &Call, request: &AlterClientQuotasRequest) -> Vec<Result<(), Refusal>> {
    let mut changes = Vec::new();
    let mut outcomes: Vec<_> =
        request.entries.iter().map(|entry| change_of(entry).map(|it| changes.push(it))).collect();
    let count = changes.len();
    let decided = call.api.broker.controller.alter_quotas(changes, request.validate_only).await;
    let decided = decided.unwrap_or_else(|refusal| vec![Err(refusal); count]);
    outcomes.iter_mut().filter(|outcome| outcome.is_ok()).zip(decided).for_each(|(outcome, it)| *outcome = it);
    outcomes
}
