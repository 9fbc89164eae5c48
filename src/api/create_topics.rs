//! CreateTopics.

use super::configs::source_code;
use super::outcomes::answers;
use super::{Call, Handler, code};
use crate::config::{DescribedSetting, Layers};
use crate::controller::{CreatedTopic, NewTopic, Refusal};
use crate::model::BrokerId;
use crate::wire::create_topics::{
    CreatableTopic, CreatableTopicConfigs, CreatableTopicResult, CreateTopicsRequest, CreateTopicsResponse,
};

impl Handler for CreateTopicsRequest {
    async fn handle(self, call: &mut Call) -> CreateTopicsResponse {
        let broker = &call.api.broker;
        let names: Vec<_> = self.topics.iter().map(|topic| topic.name.clone()).collect();
        let wanted = self.topics.into_iter().map(new_topic).collect();
        let outcomes = broker.controller.create_topics(wanted, self.validate_only).await;
        let image = broker.image();
        let layers = image.layers(&broker.config);
        let topics = answers(names, outcomes).map(|(name, outcome)| result(name, outcome, layers)).collect();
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

fn result(name: String, outcome: Result<CreatedTopic, Refusal>, layers: Layers) -> CreatableTopicResult {
    match outcome {
        Ok(created) => CreatableTopicResult {
            name,
            topic_id: created.id,
            num_partitions: created.partitions,
            replication_factor: created.replication_factor,
            configs: Some(
                layers.describe_topic(&created.configs.into_iter().collect()).into_iter().map(described).collect(),
            ),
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
    let config_source = source_code(setting.source());
    CreatableTopicConfigs { name: setting.name.into(), value: setting.value, config_source, ..Default::default() }
}
