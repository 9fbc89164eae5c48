//! DeleteTopics.

use super::outcomes::answers;
use super::{Call, Handler, code};
use crate::controller::{DeletedTopic, Refusal, TopicKey};
use crate::model::TopicId;
use crate::wire::delete_topics::{DeletableTopicResult, DeleteTopicsRequest, DeleteTopicsResponse};

impl Handler for DeleteTopicsRequest {
    async fn handle(self, call: &mut Call) -> DeleteTopicsResponse {
        let named = self.topic_names.into_iter().map(|name| TopicKey { name: Some(name), id: None });
        let either = (self.topics.into_iter()).map(|topic| TopicKey {
            name: topic.name,
            id: (topic.topic_id != TopicId::ZERO).then_some(topic.topic_id),
        });
        let keys: Vec<_> = named.chain(either).collect();
        let outcomes = call.api.broker.controller.delete_topics(keys.clone()).await;
        let responses = answers(keys, outcomes).map(|(key, outcome)| result(key, outcome, call.version));
        DeleteTopicsResponse { responses: responses.collect(), ..Default::default() }
    }
}

fn result(key: TopicKey, outcome: Result<DeletedTopic, Refusal>, version: i16) -> DeletableTopicResult {
    match outcome {
        Ok(deleted) => {
            DeletableTopicResult { name: Some(deleted.name.to_string()), topic_id: deleted.id, ..Default::default() }
        }
        Err(refusal) => DeletableTopicResult {
            name: key.name,
            topic_id: key.id.unwrap_or(TopicId::ZERO),
            error_code: match code::of_controller(&refusal) {
                code::TOPIC_DELETION_DISABLED if version < 3 => code::INVALID_REQUEST,
                other => other,
            },
            error_message: Some(refusal.to_string()),
        },
    }
}
