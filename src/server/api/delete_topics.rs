//! DeleteTopics.

use super::code::{self, Failure};
use super::guard::{Delete, Describe, Topic};
use super::outcomes::by_subject;
use super::{Call, Handler};
use crate::cluster::controller::{DeletedTopic, Refusal, TopicKey};
use crate::model::TopicId;
use crate::protocol::wire::delete_topics::{DeletableTopicResult, DeleteTopicsRequest, DeleteTopicsResponse};

impl Handler for DeleteTopicsRequest {
    async fn handle(self, call: &mut Call) -> DeleteTopicsResponse {
        let named = self.topic_names.into_iter().map(|name| TopicKey { name: Some(name), id: None });
        let either = (self.topics.into_iter()).map(|topic| TopicKey {
            name: topic.name,
            id: (topic.topic_id != TopicId::ZERO).then_some(topic.topic_id),
        });
        let may_delete_any = call.is_exempt_by(Delete);
        let asked = named.chain(either).map(|key| {
            let right = if may_delete_any { Ok(()) } else { check(call, &key) };
            (key.clone(), right.map(|()| key))
        });
        let broker = &call.api.broker;
        // A dedicated controller's file may lack the setting.
        let delete = async |keys| match broker.config.delete_topics {
            true => broker.controller.delete_topics(keys).await,
            false => Err(Refusal::DeletionDisabled),
        };
        let outcomes = by_subject(asked, delete).await;
        let responses = outcomes.map(|(key, outcome)| result(call, key, outcome));
        DeleteTopicsResponse { responses: responses.collect(), ..Default::default() }
    }
}

/// Only somebody who may describe a name learns that no topic has it.
fn check(call: &Call, key: &TopicKey) -> Result<(), Failure> {
    let image = call.api.broker.image();
    match (&key.name, key.id) {
        (Some(name), None) => {
            call.need(Describe, Topic, name)?;
            let is_unknown = image.topic(name).is_none();
            call.need(Delete, Topic, name)
                .map_err(|code| if is_unknown { Refusal::UnknownTopic.into() } else { code.into() })
        }
        (None, Some(id)) => {
            let topic = image.topic_by_id(id).ok_or(Refusal::UnknownTopicId)?;
            Ok(call.need(Delete, Topic, topic.name.as_str())?)
        }
        _ => Err(TopicKey::ambiguous().into()),
    }
}

fn visible_name(call: &Call, id: TopicId) -> Option<String> {
    let name = call.api.broker.image().topic_by_id(id)?.name.to_string();
    call.probe(Describe, Topic, &name).then_some(name)
}

fn result(call: &Call, key: TopicKey, outcome: Result<DeletedTopic, Failure>) -> DeletableTopicResult {
    match outcome {
        Ok(deleted) => {
            DeletableTopicResult { name: Some(deleted.name.to_string()), topic_id: deleted.id, ..Default::default() }
        }
        Err(failure) => DeletableTopicResult {
            name: key.name.or_else(|| visible_name(call, key.id?)),
            topic_id: key.id.unwrap_or(TopicId::ZERO),
            error_code: match failure.code {
                code::TOPIC_DELETION_DISABLED if call.version < 3 => code::INVALID_REQUEST,
                other => other,
            },
            error_message: failure.message,
        },
    }
}
