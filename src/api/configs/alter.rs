//! AlterConfigs, which replaces all the settings of a resource, and IncrementalAlterConfigs, which edits them.

use super::{Resource, subject};
use crate::api::outcomes::answers;
use crate::api::{Call, Handler, code};
use crate::broker::Broker;
use crate::controller::{Alteration, Edit, Refusal};
use crate::model::Map;
use crate::wire::alter_configs::{AlterConfigsRequest, AlterConfigsResourceResponse, AlterConfigsResponse};
use crate::wire::incremental_alter_configs::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

type Edits = Result<Vec<(String, Edit)>, Refusal>;

impl Handler for AlterConfigsRequest {
    async fn handle(self, call: &mut Call) -> AlterConfigsResponse {
        let asked = self.resources.into_iter().map(|resource| {
            let edits = resource.configs.into_iter().map(|config| edit(config.name, SET, config.value));
            ((resource.resource_type, resource.resource_name), edits.collect())
        });
        let responses = alter(&call.api.broker, asked, true, self.validate_only).await;
        AlterConfigsResponse { responses, ..Default::default() }
    }
}

impl Handler for IncrementalAlterConfigsRequest {
    async fn handle(self, call: &mut Call) -> IncrementalAlterConfigsResponse {
        let asked = self.resources.into_iter().map(|resource| {
            let edits = resource.configs.into_iter().map(|it| edit(it.name, it.config_operation, it.value));
            ((resource.resource_type, resource.resource_name), edits.collect())
        });
        let responses = alter(&call.api.broker, asked, false, self.validate_only).await;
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
    broker: &Broker,
    asked: impl Iterator<Item = (Resource, Edits)>,
    replaces: bool,
    validate_only: bool,
) -> Vec<AlterConfigsResourceResponse> {
    let (mut outcomes, mut sent, mut alterations) = (Map::default(), Vec::new(), Vec::new());
    for (resource, alteration) in each_once(broker, asked, replaces) {
        let outcome = alteration.map(|alteration| {
            sent.push(resource.clone());
            alterations.push(alteration);
        });
        outcomes.insert(resource, outcome);
    }
    outcomes.extend(answers(sent, broker.controller.alter_settings(alterations, validate_only).await));
    let responses = outcomes.into_iter().map(|((resource_type, resource_name), outcome)| {
        let (error_code, error_message) = code::with_message(outcome);
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    });
    responses.collect()
}

/// A resource that is named twice is refused here, because the controller may see only one of the two.
fn each_once(
    broker: &Broker,
    asked: impl Iterator<Item = (Resource, Edits)>,
    replaces: bool,
) -> Map<Resource, Result<Alteration, Refusal>> {
    let mut alterations = Map::default();
    for (resource, edits) in asked {
        let alteration = if alterations.contains_key(&resource) {
            Err(Refusal::repeated())
        } else {
            subject(broker, &resource).and_then(|subject| Ok(Alteration { subject, replaces, edits: edits? }))
        };
        alterations.insert(resource, alteration);
    }
    alterations
}
