//! AlterConfigs, which replaces all the settings of a resource, and IncrementalAlterConfigs, which edits them.

use super::check::{check, omit_reloads};
use super::{LOGGER_RESOURCE, Resource, authorize, loggers, resolve};
use crate::cluster::controller::{ConfigChange, ConfigOp, ControllerError};
use crate::protocol::wire::alter_configs::{AlterConfigsRequest, AlterConfigsResourceResponse, AlterConfigsResponse};
use crate::protocol::wire::incremental_alter_configs::{
    DELETE, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, SET,
};
use crate::server::api::admin::{AdminCall, AdminHandler};
use crate::server::api::authorize::AlterConfigs;
use crate::server::api::code::{self, ApiError};
use crate::server::api::controller_results::by_subject;

const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

type Edits = Result<Vec<(String, ConfigOp)>, ControllerError>;

impl AdminHandler for AlterConfigsRequest {
    async fn administer(self, call: &AdminCall<'_>) -> AlterConfigsResponse {
        let requested = self.resources.into_iter().map(|resource| {
            let edits = resource.configs.into_iter().map(|config| edit(config.name, SET, config.value));
            ((resource.resource_type, resource.resource_name), edits.collect())
        });
        let responses = alter(call, requested, true, self.validate_only).await;
        AlterConfigsResponse { responses, ..Default::default() }
    }
}

impl AdminHandler for IncrementalAlterConfigsRequest {
    async fn administer(self, call: &AdminCall<'_>) -> IncrementalAlterConfigsResponse {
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
    call: &AdminCall<'_>,
    requested: impl Iterator<Item = (Resource, Edits)>,
    replaces: bool,
    validate_only: bool,
) -> Vec<AlterConfigsResourceResponse> {
    let change = async |resource: &Resource, edits: Edits| {
        authorize(call, AlterConfigs, resource)?;
        let mut change = ConfigChange { subject: resolve(call, resource)?, replaces, edits: edits? };
        check(call, &change, validate_only).await?;
        omit_reloads(call, &mut change);
        Ok::<_, ApiError>(change)
    };
    let alter_loggers = |resource: &Resource, edits: Edits| {
        authorize(call, AlterConfigs, resource)?;
        if replaces {
            return Err(ControllerError::InvalidRequest("log levels need IncrementalAlterConfigs".into()).into());
        }
        Ok::<_, ApiError>(loggers::alter(call, &resource.1, &edits?, validate_only)?)
    };
    let (mut checked, mut of_loggers) = (Vec::new(), Vec::new());
    for (resource, edits) in requested {
        if resource.0 == LOGGER_RESOURCE {
            of_loggers.push((resource.clone(), alter_loggers(&resource, edits)));
        } else {
            checked.push((resource.clone(), change(&resource, edits).await));
        }
        call.host.yield_if_due().await;
    }
    let alter = |changes| call.controller.alter_settings(changes, validate_only);
    let results = by_subject(checked.into_iter(), alter).await.chain(of_loggers);
    let responses = results.map(|((resource_type, resource_name), result)| {
        let (error_code, error_message) = code::with_message(result);
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    });
    responses.collect()
}
