//! The rules for deleting topics.

use super::command::Command;
use super::error::decide_unique;
use super::{ChangeResults, Controller, ControllerError, MetadataDelta};
use crate::cluster::metadata::{Image, Record, Topic};
use crate::host::Instant;
use crate::model::{TopicId, TopicName};
use crate::protocol::wire::message;

message! {
    /// A request names a topic by exactly one of these.
    #[derive(Eq, Hash)]
    pub struct TopicKey {
        name: Option<String>,
        id: Option<TopicId>,
    }

    pub struct DeletedTopic {
        id: TopicId,
        name: TopicName,
    }

    pub struct DeleteTopics {
        topics: Vec<TopicKey>,
    }
}

impl Command for DeleteTopics {
    type Reply = ChangeResults<DeletedTopic>;

    fn decide(
        self,
        controller: &mut Controller,
        _: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<Self::Reply, ControllerError> {
        Ok(controller.delete(delta, &self.topics))
    }
}

impl TopicKey {
    pub fn ambiguous() -> ControllerError {
        ControllerError::InvalidRequest("give either a topic's name or its id".into())
    }

    fn find<'a>(&self, image: &'a Image) -> Result<&'a Topic, ControllerError> {
        Ok(match (&self.name, self.id) {
            (Some(name), None) => image.topic(name).ok_or(ControllerError::UnknownTopic)?,
            (None, Some(id)) => image.topic_by_id(id).ok_or(ControllerError::UnknownTopicId)?,
            _ => return Err(Self::ambiguous()),
        })
    }
}

impl Controller {
    fn delete(&self, delta: &mut MetadataDelta, keys: &[TopicKey]) -> ChangeResults<DeletedTopic> {
        if !self.config.delete_topics {
            return vec![Err(ControllerError::DeletionDisabled); keys.len()];
        }
        let before = delta.image().clone();
        let decide = |key: &TopicKey| {
            let topic = key.find(&before)?;
            if topic.is_internal() {
                let message = format!("{} holds a coordinator's state, and cannot be deleted", topic.name);
                return Err(ControllerError::InvalidTopic(message));
            }
            delta.push(Record::TopicDeleted(topic.id));
            Ok(DeletedTopic { id: topic.id, name: topic.name.clone() })
        };
        // A topic named once by name and once by id counts as a duplicate.
        decide_unique(keys, |key| key.find(&before).map(|topic| topic.id).map_err(|_| key), decide)
    }
}
