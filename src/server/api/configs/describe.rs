//! DescribeConfigs.

use super::{Resource, need, source_code, subject};
use crate::cluster::controller::{Refusal, Subject};
use crate::config::{DescribedSetting, Kind};
use crate::host::yield_now;
use crate::model::Map;
use crate::protocol::wire::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResourceResult, DescribeConfigsResponse, DescribeConfigsResult,
    DescribeConfigsSynonym,
};
use crate::server::api::code::{self, Failure};
use crate::server::api::guard::DescribeConfigs;
use crate::server::api::{Call, Handler};

impl Handler for DescribeConfigsRequest {
    async fn handle(self, call: &mut Call) -> DescribeConfigsResponse {
        // Answering each resource once keeps a reply in proportion to the metadata, whatever the request repeats.
        let asked: Map<_, _> = (self.resources.into_iter())
            .map(|asked| ((asked.resource_type, asked.resource_name), asked.configuration_keys.unwrap_or_default()))
            .collect();
        let mut results = Vec::new();
        for (resource, keys) in asked {
            let is_wanted = |setting: &DescribedSetting| keys.is_empty() || keys.iter().any(|key| key == setting.name);
            let mut configs = Vec::new();
            let outcome = settings_of(call, &resource).map(|settings| {
                configs.extend(settings.into_iter().filter(is_wanted).map(|each| entry(each, self.include_synonyms)));
            });
            let ((error_code, error_message), (resource_type, resource_name)) = (code::with_message(outcome), resource);
            results.push(DescribeConfigsResult { error_code, error_message, resource_type, resource_name, configs });
            yield_now().await;
        }
        DescribeConfigsResponse { results, ..Default::default() }
    }
}

fn settings_of(call: &Call, resource: &Resource) -> Result<Vec<DescribedSetting>, Failure> {
    need(call, DescribeConfigs, resource)?;
    let broker = &call.api.broker;
    let image = broker.image();
    let layers = image.layers(&broker.config);
    Ok(match subject(broker, resource)? {
        Subject::Topic(name) => {
            let topic = image.topic(&name).ok_or(Refusal::UnknownTopic)?;
            layers.describe_topic(&topic.configs, topic.replication_factor())
        }
        Subject::Node(node) if node == broker.config.node_id => layers.describe_node(image.nodes().len()),
        Subject::Node(node) => {
            return Err(Refusal::InvalidRequest(format!("only node {node} knows its own settings")).into());
        }
        Subject::Cluster => layers.describe_cluster(),
    })
}

fn entry(setting: DescribedSetting, with_synonyms: bool) -> DescribeConfigsResourceResult {
    let config_source = source_code(setting.source());
    let is_sensitive = setting.kind == Kind::Password;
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

fn type_code(kind: Kind) -> i8 {
    match kind {
        Kind::Boolean => 1,
        Kind::String => 2,
        Kind::Int => 3,
        Kind::Long => 5,
        Kind::Double => 6,
        Kind::List => 7,
        Kind::Password => 9,
    }
}
