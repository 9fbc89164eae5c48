//! AlterConfigs, which replaces all the settings of a resource, and IncrementalAlterConfigs, which edits them.

use super::{Resource, authorize, reload, resolve};
use crate::cluster::controller::{ConfigChange, ConfigOp, ControllerError};
use crate::protocol::wire::alter_configs::{AlterConfigsRequest, AlterConfigsResourceResponse, AlterConfigsResponse};
use crate::protocol::wire::incremental_alter_configs::{
    DELETE, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, SET,
};
use crate::server::api::authorize::AlterConfigs;
use crate::server::api::controller_results::by_subject;
use crate::server::api::{Call, Handler, code};

const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

type Edits = Result<Vec<(String, ConfigOp)>, ControllerError>;

impl Handler for AlterConfigsRequest {
    async fn handle(self, call: &mut Call) -> AlterConfigsResponse {
        let requested = self.resources.into_iter().map(|resource| {
            let edits = resource.configs.into_iter().map(|config| edit(config.name, SET, config.value));
            ((resource.resource_type, resource.resource_name), edits.collect())
        });
        let responses = alter(call, requested, true, self.validate_only).await;
        AlterConfigsResponse { responses, ..Default::default() }
    }
}

impl Handler for IncrementalAlterConfigsRequest {
    async fn handle(self, call: &mut Call) -> IncrementalAlterConfigsResponse {
        let requested = self.resources.into_iter().map(|resource| {
            let edits = resource.configs.into_iter().map(|it| edit(it.name, it.config_operation, it.value));
            ((resource.resource_type, resource.resource_name), edits.collect())
        });
        let responses = alter(call, requested, false, self.validate_only).await;
        IncrementalAlterConfigsResponse { responses, ..Default::default() }
    }
}

fn edit(name: String, operation: i8, value: Option<String>) -> Result<(String, ConfigOp), ControllerError> {
    let edit = match (operation, value) {
        (DELETE, _) => ConfigOp::Delete,
        (SET, Some(value)) => ConfigOp::Set(value),
        (APPEND, Some(items)) => ConfigOp::Append(items),
        (SUBTRACT, Some(items)) => ConfigOp::Subtract(items),
        (SET | APPEND | SUBTRACT, None) => {
            return Err(ControllerError::InvalidRequest(format!("{name:.200} cannot be null")));
        }
        (other, _) => {
            return Err(ControllerError::InvalidRequest(format!("{name:.200} has the unknown operation {other}")));
        }
    };
    Ok((name, edit))
}

async fn alter(
    call: &Call,
    requested: impl Iterator<Item = (Resource, Edits)>,
    replaces: bool,
    validate_only: bool,
) -> Vec<AlterConfigsResourceResponse> {
    let broker = &call.api.broker;
    let change = |resource: &Resource, edits: Edits| {
        authorize(call, AlterConfigs, resource)?;
        Ok(ConfigChange { subject: resolve(broker, resource)?, replaces, edits: edits? })
    };
    let mut checked = Vec::new();
    for (resource, edits) in requested {
        let change = match change(&resource, edits) {
            Ok(change) => reload::apply_reloads(broker, change, validate_only).await.map_err(Into::into),
            refused => refused,
        };
        checked.push((resource, change));
    }
    let alter = |changes| broker.controller.alter_settings(changes, validate_only);
    let results = by_subject(checked.into_iter(), alter).await;
    let responses = results.map(|((resource_type, resource_name), result)| {
        let (error_code, error_message) = code::with_message(result);
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    });
    responses.collect()
}
