//! DescribeTopicPartitions.

use std::collections::BTreeSet;
use std::ops::Range;

use super::authorize::{self, Describe};
use super::broker_listing::BrokerView;
use super::code::{self, Code};
use super::{Call, Handler};
use crate::cluster::metadata::{Image, Topic};
use crate::model::PartitionId;
use crate::model::TopicName;
use crate::protocol::wire::describe_topic_partitions::{
    Cursor, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse,
    DescribeTopicPartitionsResponseTopic as DescribedTopic,
};

impl Handler for DescribeTopicPartitionsRequest {
    async fn handle(self, call: &mut Call) -> DescribeTopicPartitionsResponse {
        let (image, most) = (call.api.broker.image(), call.api.broker.config.described_partitions_max);
        let limit = most.min(self.response_partition_limit.max(1) as usize);
        let names: BTreeSet<_> = self.topics.iter().map(|topic| topic.name.as_str()).collect();
        let is_invalid =
            |cursor: &Cursor| cursor.partition_index < 0 || !(names.is_empty() || names.contains(&*cursor.topic_name));
        if self.cursor.as_ref().is_some_and(is_invalid) {
            let topics = names.iter().map(|name| refuse(name, code::INVALID_REQUEST)).collect();
            return DescribeTopicPartitionsResponse { topics, ..Default::default() };
        }
        let brokers = call.brokers(&image);
        let from = self.cursor.unwrap_or_default();
        if names.is_empty() {
            let names = image.topics_from(&from.topic_name).map(|topic| topic.name.as_str());
            page(
                call,
                &image,
                brokers,
                names.filter(|name| call.is_authorized(Describe, authorize::Topic, name)),
                &from,
                limit,
            )
        } else {
            let mut names: Vec<_> = names.into_iter().skip_while(|name| *name < from.topic_name.as_str()).collect();
            let forbidden = call.take_forbidden(Describe, &mut names, |name| name);
            let mut response = page(call, &image, brokers, names.into_iter(), &from, limit);
            response.topics.extend(forbidden.into_iter().map(|name| refuse(name, code::TOPIC_AUTHORIZATION_FAILED)));
            response
        }
    }
}

/// `names` are in order, and begin at the cursor. The page holds at most `room` partitions.
fn page<'a>(
    call: &Call,
    image: &Image,
    brokers: BrokerView<'_>,
    names: impl Iterator<Item = &'a str>,
    from: &Cursor,
    mut room: usize,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names {
        if room == 0 {
            response.next_cursor = Some(Cursor { topic_name: name.into(), partition_index: 0 });
            break;
        }
        let Some(topic) = image.topic(name) else {
            let is_valid = name.parse::<TopicName>().is_ok();
            let refused =
                refuse(name, if is_valid { code::UNKNOWN_TOPIC_OR_PARTITION } else { code::INVALID_TOPIC_EXCEPTION });
            response.topics.push(DescribedTopic {
                topic_authorized_operations: call.authorized_operations(authorize::Topic, name),
                ..refused
            });
            continue;
        };
        let first = if name == from.topic_name { from.partition_index as usize } else { 0 };
        let end = topic.partitions.len().min(first + room);
        response.topics.push(describe(call, topic, first..end, brokers));
        if end < topic.partitions.len() {
            response.next_cursor = Some(Cursor { topic_name: name.into(), partition_index: end as i32 });
            break;
        }
        room -= end.saturating_sub(first);
    }
    response
}

fn refuse(name: &str, error_code: Code) -> DescribedTopic {
    DescribedTopic { error_code, name: Some(name.into()), ..Default::default() }
}

fn describe(call: &Call, topic: &Topic, indexes: Range<usize>, brokers: BrokerView<'_>) -> DescribedTopic {
    DescribedTopic {
        error_code: code::NONE,
        name: Some(topic.name.to_string()),
        topic_id: topic.id,
        is_internal: topic.is_internal(),
        partitions: indexes
            .map(|index| {
                brokers.partition(PartitionId { topic: topic.id, index: index as i32 }, &topic.partitions[index])
            })
            .collect(),
        topic_authorized_operations: call.authorized_operations(authorize::Topic, topic.name.as_str()),
    }
}
