//! CreateTopics.

use super::{Call, Handler, code};
use crate::config::{DescribedSetting, Source, TopicConfig};
use crate::controller::{CreatedTopic, NewTopic, Refusal};
use crate::model::{BrokerId, Set};
use crate::wire::create_topics::{
    CreatableTopic, CreatableTopicConfigs, CreatableTopicResult, CreateTopicsRequest, CreateTopicsResponse,
};

impl Handler for CreateTopicsRequest {
    async fn handle(self, call: &mut Call) -> CreateTopicsResponse {
        let broker = &call.api.broker;
        let names: Vec<_> = self.topics.iter().map(|topic| topic.name.clone()).collect();
        let wanted = self.topics.into_iter().map(new_topic).collect();
        let outcomes = broker.controller.create_topics(wanted, self.validate_only).await;
        let outcomes = outcomes.unwrap_or_else(|closed| vec![Err(closed.into()); names.len()]);
        // A name that was given twice is refused, and answered once.
        let mut answered = Set::default();
        let once = names.into_iter().zip(outcomes).filter(|(name, _)| answered.insert(name.clone()));
        let topics = once.map(|(name, outcome)| result(name, outcome, &broker.config.topic_defaults)).collect();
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

fn result(name: String, outcome: Result<CreatedTopic, Refusal>, defaults: &TopicConfig) -> CreatableTopicResult {
    match outcome {
        Ok(created) => CreatableTopicResult {
            name,
            topic_id: created.id,
            num_partitions: created.partitions,
            replication_factor: created.replication_factor,
            configs: Some(defaults.describe(&created.configs).into_iter().map(described).collect()),
            ..Default::default()
        },
        Err(refusal) => CreatableTopicResult {
            name,
            error_code: code::of_controller(&refusal),
            error_message: Some(refusal.to_string()),
            configs: Some(Vec::new()),
            ..Default::default()
        },
    }
}

fn described(setting: DescribedSetting) -> CreatableTopicConfigs {
    let config_source = match setting.source {
        Source::Topic => 1,
        Source::StaticBroker => 4,
        Source::Default => 5,
    };
    CreatableTopicConfigs { name: setting.name.into(), value: Some(setting.value), config_source, ..Default::default() }
}
