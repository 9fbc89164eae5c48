//! AlterConfigs, which replaces all the settings of a resource, and IncrementalAlterConfigs, which edits them.

use super::{Resource, need, reload, subject};
use crate::cluster::controller::{Alteration, Edit, Refusal};
use crate::protocol::wire::alter_configs::{AlterConfigsRequest, AlterConfigsResourceResponse, AlterConfigsResponse};
use crate::protocol::wire::incremental_alter_configs::{
    DELETE, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, SET,
};
use crate::server::api::guard::AlterConfigs;
use crate::server::api::outcomes::by_subject;
use crate::server::api::{Call, Handler, code};

const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

type Edits = Result<Vec<(String, Edit)>, Refusal>;

impl Handler for AlterConfigsRequest {
    async fn handle(self, call: &mut Call) -> AlterConfigsResponse {
        let asked = self.resources.into_iter().map(|resource| {
            let edits = resource.configs.into_iter().map(|config| edit(config.name, SET, config.value));
            ((resource.resource_type, resource.resource_name), edits.collect())
        });
        let responses = alter(call, asked, true, self.validate_only).await;
        AlterConfigsResponse { responses, ..Default::default() }
    }
}

impl Handler for IncrementalAlterConfigsRequest {
    async fn handle(self, call: &mut Call) -> IncrementalAlterConfigsResponse {
        let asked = self.resources.into_iter().map(|resource| {
            let edits = resource.configs.into_iter().map(|it| edit(it.name, it.config_operation, it.value));
            ((resource.resource_type, resource.resource_name), edits.collect())
        });
        let responses = alter(call, asked, false, self.validate_only).await;
        IncrementalAlterConfigsResponse { responses, ..Default::default() }
    }
}

fn edit(name: String, operation: i8, value: Option<String>) -> Result<(String, Edit), Refusal> {
    let edit = match (operation, value) {
        (DELETE, _) => Edit::Delete,
        (SET, Some(value)) => Edit::Set(value),
        (APPEND, Some(items)) => Edit::Append(items),
        (SUBTRACT, Some(items)) => Edit::Subtract(items),
        (SET | APPEND | SUBTRACT, None) => return Err(Refusal::InvalidRequest(format!("{name:.200} cannot be null"))),
        (other, _) => return Err(Refusal::InvalidRequest(format!("{name:.200} has the unknown operation {other}"))),
    };
    Ok((name, edit))
}

async fn alter(
    call: &Call,
    asked: impl Iterator<Item = (Resource, Edits)>,
    replaces: bool,
    validate_only: bool,
) -> Vec<AlterConfigsResourceResponse> {
    let broker = &call.api.broker;
    let alteration = |resource: &Resource, edits: Edits| {
        need(call, AlterConfigs, resource)?;
        Ok(Alteration { subject: subject(broker, resource)?, replaces, edits: edits? })
    };
    let mut checked = Vec::new();
    for (resource, edits) in asked {
        let alteration = match alteration(&resource, edits) {
            Ok(alteration) => reload::take_from(broker, alteration, validate_only).await.map_err(Into::into),
            refused => refused,
        };
        checked.push((resource, alteration));
    }
    let alter = |alterations| broker.controller.alter_settings(alterations, validate_only);
    let outcomes = by_subject(checked.into_iter(), alter).await;
    let responses = outcomes.map(|((resource_type, resource_name), outcome)| {
        let (error_code, error_message) = code::with_message(outcome);
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    });
    responses.collect()
}
