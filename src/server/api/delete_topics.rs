//! DeleteTopics.

use super::authorize::{Delete, Describe, Topic};
use super::code::{self, ApiError};
use super::controller_results::by_subject;
use super::quotas::MutationQuota;
use super::{Call, Handler};
use crate::cluster::controller::{ControllerError, DeletedTopic, TopicKey};
use crate::model::TopicId;
use crate::protocol::wire::delete_topics::{DeletableTopicResult, DeleteTopicsRequest, DeleteTopicsResponse};

impl Handler for DeleteTopicsRequest {
    async fn handle(self, call: &mut Call) -> DeleteTopicsResponse {
        let named = self.topic_names.into_iter().map(|name| TopicKey { name: Some(name), id: None });
        let either = (self.topics.into_iter()).map(|topic| TopicKey {
            name: topic.name,
            id: (topic.topic_id != TopicId::ZERO).then_some(topic.topic_id),
        });
        let may_delete_any = call.has_cluster_override(Delete);
        let (quota, image) = (MutationQuota::of(call, call.version >= 5), call.api.broker.image());
        let partitions = |key: &TopicKey| {
            let topic = key.name.as_ref().and_then(|name| image.topic(name)).or_else(|| image.topic_by_id(key.id?));
            topic.map_or(0, |topic| topic.partitions.len())
        };
        let requested = named.chain(either).map(|key| {
            let authorized = if may_delete_any { Ok(()) } else { check(call, &key) };
            (key.clone(), authorized.and_then(|()| quota.admit(partitions(&key))).map(|()| key))
        });
        let broker = &call.api.broker;
        // A dedicated controller's file may lack the setting.
        let delete = async |keys| match broker.config.delete_topics {
            true => broker.controller.delete_topics(keys).await,
            false => Err(ControllerError::DeletionDisabled),
        };
        let results: Vec<_> = by_subject(requested, delete).await.collect();
        let deleted = results.iter().filter(|(_, result)| result.is_ok()).map(|(key, _)| partitions(key));
        let throttle_time_ms = quota.count(deleted.sum());
        let responses = results.into_iter().map(|(key, result)| topic_result(call, key, result));
        DeleteTopicsResponse { responses: responses.collect(), throttle_time_ms }
    }
}

/// Only a principal that may describe a name learns that no topic has it.
fn check(call: &Call, key: &TopicKey) -> Result<(), ApiError> {
    let image = call.api.broker.image();
    match (&key.name, key.id) {
        (Some(name), None) => {
            call.authorize(Describe, Topic, name)?;
            let is_unknown = image.topic(name).is_none();
            call.authorize(Delete, Topic, name)
                .map_err(|code| if is_unknown { ControllerError::UnknownTopic.into() } else { code.into() })
        }
        (None, Some(id)) => {
            let topic = image.topic_by_id(id).ok_or(ControllerError::UnknownTopicId)?;
            Ok(call.authorize(Delete, Topic, topic.name.as_str())?)
        }
        _ => Err(TopicKey::ambiguous().into()),
    }
}

fn visible_name(call: &Call, id: TopicId) -> Option<String> {
    let name = call.api.broker.image().topic_by_id(id)?.name.to_string();
    call.is_authorized(Describe, Topic, &name).then_some(name)
}

fn topic_result(call: &Call, key: TopicKey, result: Result<DeletedTopic, ApiError>) -> DeletableTopicResult {
    match result {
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
