//! The rules for deleting topics.

use super::draft::Draft;
use super::refusal::each_once;
use super::{Outcomes, Refusal, Rules};
use crate::metadata::{Image, Record, Topic};
use crate::model::{TopicId, TopicName};

/// A request names a topic by exactly one of these.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TopicKey {
    pub name: Option<String>,
    pub id: Option<TopicId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeletedTopic {
    pub id: TopicId,
    pub name: TopicName,
}

impl TopicKey {
    fn find<'a>(&self, image: &'a Image) -> Result<&'a Topic, Refusal> {
        Ok(match (&self.name, self.id) {
            (Some(name), None) => image.topic(name).ok_or(Refusal::UnknownTopic)?,
            (None, Some(id)) => image.topic_by_id(id).ok_or(Refusal::UnknownTopicId)?,
            _ => return Err(Refusal::InvalidRequest("give either a topic's name or its id".into())),
        })
    }
}

impl Rules {
    pub(super) fn delete(&self, draft: &mut Draft, keys: &[TopicKey]) -> Outcomes<DeletedTopic> {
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
