//! CreateTopics.

use super::code::{self, Failure};
use super::configs::source_code;
use super::guard::{Create, DescribeConfigs, Topic};
use super::outcomes::by_subject;
use super::{Call, Handler};
use crate::cluster::controller::{CreatedTopic, NewTopic};
use crate::config::{DescribedSetting, Layers};
use crate::model::BrokerId;
use crate::protocol::wire::create_topics::{
    CreatableTopic, CreatableTopicConfigs, CreatableTopicResult, CreateTopicsRequest, CreateTopicsResponse,
};

impl Handler for CreateTopicsRequest {
    async fn handle(self, call: &mut Call) -> CreateTopicsResponse {
        let (broker, may_create_any) = (&call.api.broker, call.is_exempt_by(Create));
        let asked = self.topics.into_iter().map(|topic| {
            let right = if may_create_any { Ok(()) } else { call.need(Create, Topic, &topic.name) };
            (
                topic.name.clone(),
                right.map(|()| new_topic(topic).with_defaults_of(&broker.config)).map_err(Failure::from),
            )
        });
        let outcomes = by_subject(asked, |wanted| broker.controller.create_topics(wanted, self.validate_only)).await;
        let image = broker.image();
        let layers = image.layers(&broker.config);
        let topics = outcomes.map(|(name, outcome)| result(call, name, outcome, layers)).collect();
        CreateTopicsResponse { topics, ..Default::default() }
    }
}

fn new_topic(topic: CreatableTopic) -> NewTopic {
    let brokers = |ids: Vec<i32>| ids.into_iter().map(BrokerId).collect();
    NewTopic {
        name: topic.name,
        partitions: topic.num_partitions,
        replication_factor: topic.replication_factor,
        assignments: topic.assignments.into_iter().map(|it| (it.partition_index, brokers(it.broker_ids))).collect(),
        configs: topic.configs.into_iter().map(|config| (config.name, config.value)).collect(),
    }
}

fn result(call: &Call, name: String, outcome: Result<CreatedTopic, Failure>, layers: Layers) -> CreatableTopicResult {
    match outcome {
        Ok(created) if !call.probe(DescribeConfigs, Topic, &name) => CreatableTopicResult {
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

fn settings_of(created: CreatedTopic, layers: Layers) -> Vec<CreatableTopicConfigs> {
    let own = created.configs.into_iter().collect();
    layers.describe_topic(&own, created.replication_factor as usize).into_iter().map(described).collect()
}

fn described(setting: DescribedSetting) -> CreatableTopicConfigs {
    let config_source = source_code(setting.source());
    CreatableTopicConfigs { name: setting.name.into(), value: setting.value, config_source, ..Default::default() }
}
