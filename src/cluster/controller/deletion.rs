//! The rules for deleting topics.

use super::command::Command;
use super::refusal::each_once;
use super::{Controller, Draft, Outcomes, Refusal};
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
    type Reply = Outcomes<DeletedTopic>;

    fn decide(self, controller: &mut Controller, _: Instant, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        Ok(controller.delete(draft, &self.topics))
    }
}

impl TopicKey {
    pub fn ambiguous() -> Refusal {
        Refusal::InvalidRequest("give either a topic's name or its id".into())
    }

    fn find<'a>(&self, image: &'a Image) -> Result<&'a Topic, Refusal> {
        Ok(match (&self.name, self.id) {
            (Some(name), None) => image.topic(name).ok_or(Refusal::UnknownTopic)?,
            (None, Some(id)) => image.topic_by_id(id).ok_or(Refusal::UnknownTopicId)?,
            _ => return Err(Self::ambiguous()),
        })
    }
}

impl Controller {
    fn delete(&self, draft: &mut Draft, keys: &[TopicKey]) -> Outcomes<DeletedTopic> {
        if !self.config.delete_topics {
            return vec![Err(Refusal::DeletionDisabled); keys.len()];
        }
        let before = draft.image().clone();
        let decide = |key: &TopicKey| {
            let topic = key.find(&before)?;
            if topic.is_internal() {
                let message = format!("{} holds a coordinator's state, and cannot be deleted", topic.name);
                return Err(Refusal::InvalidTopic(message));
            }
            draft.push(Record::TopicDeleted(topic.id));
            Ok(DeletedTopic { id: topic.id, name: topic.name.clone() })
        };
        // A topic's name and its id are the same subject.
        each_once(keys, |key| key.find(&before).map(|topic| topic.id).map_err(|_| key), decide)
    }
}
