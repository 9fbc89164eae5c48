//! DescribeConfigs.

use super::{LOGGER_RESOURCE, Resource, authorize, loggers, resolve, source_code};
use crate::cluster::controller::{ConfigResource, ControllerError};
use crate::config::{ConfigType, DescribedSetting};
use crate::model::Map;
use crate::protocol::wire::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResourceResult, DescribeConfigsResponse, DescribeConfigsResult,
    DescribeConfigsSynonym, TOPIC_RESOURCE,
};
use crate::server::api::admin::{AdminCall, AdminHandler, Endpoint};
use crate::server::api::authorize::DescribeConfigs;
use crate::server::api::code::{self, ApiError};

/// Any group id can be described, and a node's id has many spellings, so the metadata does not bound their settings.
/// Once a response has this many, its other resources get POLICY_VIOLATION.
const ENTRIES_MAX: usize = 65_536;
/// On the controller listener no memory pool holds responses, so the settings of topics count too.
const CONTROLLER_ENTRIES_MAX: usize = 8192;

impl AdminHandler for DescribeConfigsRequest {
    async fn administer(self, call: &AdminCall<'_>) -> DescribeConfigsResponse {
        // Describing each resource once keeps the response proportional to the metadata, whatever the request repeats.
        let requested: Map<_, _> = (self.resources.into_iter())
            .map(|requested| {
                ((requested.resource_type, requested.resource_name), requested.configuration_keys.unwrap_or_default())
            })
            .collect();
        let is_controller = matches!(call.endpoint, Endpoint::Controller(_));
        let (limit, mut counted) = (if is_controller { CONTROLLER_ENTRIES_MAX } else { ENTRIES_MAX }, 0);
        let mut results = Vec::new();
        for (resource, keys) in requested {
            let mut configs = Vec::new();
            let counts = is_controller || resource.0 != TOPIC_RESOURCE;
            let entries = if counts && counted >= limit {
                Err(ControllerError::Policy(format!("a response may have {limit} settings")).into())
            } else {
                entries_of(call, &resource, self.include_synonyms)
            };
            let result = entries.map(|entries| {
                configs.extend(entries.into_iter().filter(|entry| keys.is_empty() || keys.contains(&entry.name)));
            });
            counted += if counts { configs.len() } else { 0 };
            let ((error_code, error_message), (resource_type, resource_name)) = (code::with_message(result), resource);
            results.push(DescribeConfigsResult { error_code, error_message, resource_type, resource_name, configs });
            call.host.yield_if_due().await;
        }
        DescribeConfigsResponse { results, ..Default::default() }
    }
}

fn entries_of(
    call: &AdminCall<'_>,
    resource: &Resource,
    with_synonyms: bool,
) -> Result<Vec<DescribeConfigsResourceResult>, ApiError> {
    authorize(call, DescribeConfigs, resource)?;
    if resource.0 == LOGGER_RESOURCE {
        return Ok(loggers::describe(call, &resource.1)?);
    }
    Ok(settings_of(call, resource)?.into_iter().map(|setting| entry(setting, with_synonyms)).collect())
}

fn settings_of(call: &AdminCall<'_>, resource: &Resource) -> Result<Vec<DescribedSetting>, ApiError> {
    let image = call.image();
    let layers = image.layers(call.config);
    Ok(match resolve(call, resource)? {
        ConfigResource::Topic(name) => {
            let topic = image.topic(&name).ok_or(ControllerError::UnknownTopic)?;
            layers.describe_topic(&topic.configs, topic.replication_factor())
        }
        ConfigResource::Node(node) if node == call.config.node_id => layers.describe_node(image.nodes().len()),
        ConfigResource::Node(node) => {
            return Err(ControllerError::InvalidRequest(format!("only node {node} knows its own settings")).into());
        }
        ConfigResource::Cluster => layers.describe_cluster(),
        ConfigResource::Group(id) => layers.describe_group(image.group_settings(&id)),
    })
}

fn entry(setting: DescribedSetting, with_synonyms: bool) -> DescribeConfigsResourceResult {
    let config_source = source_code(setting.source());
    let is_sensitive = setting.kind == ConfigType::Password;
    let synonyms = setting.synonyms.into_iter().filter(|_| with_synonyms).map(|synonym| DescribeConfigsSynonym {
        name: synonym.name.into(),
        value: Some(synonym.value).filter(|_| !is_sensitive),
        source: source_code(synonym.source),
    });
    DescribeConfigsResourceResult {
        name: setting.name.into(),
        value: setting.value.filter(|_| !is_sensitive),
        is_sensitive,
        read_only: setting.read_only,
        config_source,
        synonyms: synonyms.collect(),
        config_type: type_code(setting.kind),
        ..Default::default()
    }
}

fn type_code(kind: ConfigType) -> i8 {
    match kind {
        ConfigType::Boolean => 1,
        ConfigType::String => 2,
        ConfigType::Int => 3,
        ConfigType::Long => 5,
        ConfigType::Double => 6,
        ConfigType::List => 7,
        ConfigType::Password => 9,
    }
}
