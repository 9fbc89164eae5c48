//! CreateTopics.

use std::cell::LazyCell;

use super::authorize::{Create, DescribeConfigs, Topic};
use super::code::{self, ApiError};
use super::configs::source_code;
use super::controller_results::by_subject;
use super::quotas::MutationQuota;
use super::{Call, Handler};
use crate::cluster::controller::{CreatedTopic, NewTopic};
use crate::config::{ConfigLayers, DescribedSetting};
use crate::model::BrokerId;
use crate::protocol::wire::create_topics::{
    CreatableTopic, CreatableTopicConfigs, CreatableTopicResult, CreateTopicsRequest, CreateTopicsResponse,
};

impl Handler for CreateTopicsRequest {
    async fn handle(self, call: &mut Call) -> CreateTopicsResponse {
        let (broker, may_create_any) = (&call.api.broker, call.has_cluster_override(Create));
        let quota = MutationQuota::of(call, call.version >= 6 && !self.validate_only);
        let resolver = LazyCell::new(|| call.brokers(&broker.image()).resolver());
        let requested = self.topics.into_iter().map(|topic| {
            let authorized = if may_create_any { Ok(()) } else { call.authorize(Create, Topic, &topic.name) };
            let topic = new_topic(topic, |ids| resolver.replicas(ids)).with_defaults_of(&broker.config);
            let admitted = authorized.map_err(ApiError::from).and_then(|()| quota.admit_topic(&topic));
            (topic.name.clone(), admitted.map(|()| topic))
        });
        let results = by_subject(requested, |wanted| broker.controller.create_topics(wanted, self.validate_only)).await;
        let results: Vec<_> = results.collect();
        let created = results.iter().filter_map(|(_, result)| result.as_ref().ok()).filter(|_| !self.validate_only);
        let throttle_time_ms = quota.count(created.map(|topic| topic.partitions as usize).sum());
        let image = broker.image();
        let layers = image.layers(&broker.config);
        let topics = results.into_iter().map(|(name, result)| topic_result(call, name, result, layers)).collect();
        CreateTopicsResponse { topics, throttle_time_ms }
    }
}

fn new_topic(topic: CreatableTopic, brokers: impl Fn(&[i32]) -> Vec<BrokerId>) -> NewTopic {
    NewTopic {
        name: topic.name,
        partitions: topic.num_partitions,
        replication_factor: topic.replication_factor,
        assignments: topic.assignments.into_iter().map(|it| (it.partition_index, brokers(&it.broker_ids))).collect(),
        configs: topic.configs.into_iter().map(|config| (config.name, config.value)).collect(),
    }
}

fn topic_result(
    call: &Call,
    name: String,
    result: Result<CreatedTopic, ApiError>,
    layers: ConfigLayers,
) -> CreatableTopicResult {
    match result {
        Ok(created) if !call.is_authorized(DescribeConfigs, Topic, &name) => CreatableTopicResult {
            name,
            topic_id: created.id,
            topic_config_error_code: code::TOPIC_AUTHORIZATION_FAILED,
            configs: Some(Vec::new()),
            ..Default::default()
        },
        Ok(created) => CreatableTopicResult {
            name,
            topic_id: created.id,
            num_partitions: created.partitions,
            replication_factor: created.replication_factor,
            configs: Some(settings_of(created, layers)),
            ..Default::default()
        },
        Err(failure) => CreatableTopicResult {
            name,
            error_code: failure.code,
            error_message: failure.message,
            configs: Some(Vec::new()),
            ..Default::default()
        },
    }
}

fn settings_of(created: CreatedTopic, layers: ConfigLayers) -> Vec<CreatableTopicConfigs> {
    let own = created.configs.into_iter().collect();
    layers.describe_topic(&own, created.replication_factor as usize).into_iter().map(described).collect()
}

fn described(setting: DescribedSetting) -> CreatableTopicConfigs {
    let config_source = source_code(setting.source());
    CreatableTopicConfigs { name: setting.name.into(), value: setting.value, config_source, ..Default::default() }
}
