//! DescribeShareGroupOffsets, AlterShareGroupOffsets and DeleteShareGroupOffsets.

use super::offsets::PARTITIONS_MAX;
use super::{code_of, decide, each_once};
use crate::cluster::metadata::{Image, OFFSETS_TOPIC, Topic};
use crate::coordinator::group::{GroupError, StartOffsetChange};
use crate::coordinator::share::ShareSnapshot;
use crate::model::{Map, Offset, PartitionId, TopicId};
use crate::protocol::wire::share::alter_share_group_offsets::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsResponse,
    AlterShareGroupOffsetsResponsePartition, AlterShareGroupOffsetsResponseTopic,
};
use crate::protocol::wire::share::delete_share_group_offsets::{
    DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse, DeleteShareGroupOffsetsResponseTopic,
};
use crate::protocol::wire::share::describe_share_group_offsets::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequestGroup, DescribeShareGroupOffsetsRequestTopic,
    DescribeShareGroupOffsetsResponse, DescribeShareGroupOffsetsResponseGroup,
    DescribeShareGroupOffsetsResponsePartition, DescribeShareGroupOffsetsResponseTopic,
};
use crate::security::Operation;
use crate::server::api::authorize::{self, Delete, Describe, Read};
use crate::server::api::code::{self, ApiError, Code};
use crate::server::api::{Call, Handler};

const TOO_MANY: GroupError = GroupError::InvalidRequest("the request names more than 250,000 partitions");
const HAS_LAG: i16 = 1;

/// The snapshot is `None` until the share-partition has a start offset.
type States = Map<PartitionId, (i32, Option<ShareSnapshot>)>;

fn find_topic<'a>(call: &Call, image: &'a Image, operation: Operation, name: &str) -> Result<&'a Topic, Code> {
    call.authorize(operation, authorize::Topic, name)?;
    image.topic(name).map(|topic| &**topic).ok_or(code::UNKNOWN_TOPIC_OR_PARTITION)
}

impl Handler for DescribeShareGroupOffsetsRequest {
    async fn handle(self, call: &mut Call) -> DescribeShareGroupOffsetsResponse {
        let topics = self.groups.iter().flat_map(|group| group.topics.iter().flatten());
        let is_too_large = topics.map(|topic| topic.partitions.len()).sum::<usize>() > PARTITIONS_MAX;
        let respond = async move |call: &Call, DescribeShareGroupOffsetsRequestGroup { group_id, topics }| {
            let described = if is_too_large { Err(TOO_MANY) } else { describe(call, &group_id, topics).await };
            let (error_code, error_message) = code::with_message(described.as_ref().map(drop));
            DescribeShareGroupOffsetsResponseGroup {
                group_id,
                topics: described.unwrap_or_default(),
                error_code,
                error_message,
            }
        };
        let groups = each_once(call, self.groups, |group| &group.group_id, respond).await;
        DescribeShareGroupOffsetsResponse { groups, ..Default::default() }
    }
}

/// As in Kafka, a group that is no share group has no offsets, and that is no error.
async fn describe(
    call: &Call,
    group_id: &str,
    requested: Option<Vec<DescribeShareGroupOffsetsRequestTopic>>,
) -> Result<Vec<DescribeShareGroupOffsetsResponseTopic>, GroupError> {
    let states: States = decide(call, Describe, group_id, |group, _| {
        let states = group.share_states().map(|states| &*states).into_iter().flat_map(|states| states.iter());
        Ok(states.map(|(id, it)| (id, (it.leader_epoch.0.max(0), ShareSnapshot::from_stored(&it.snapshot)))).collect())
    })
    .await?;
    let image = call.api.broker.image();
    let requested = requested.unwrap_or_else(|| all_topics(call, &image, &states));
    let found = Vec::from_iter(
        requested.into_iter().map(|it| (find_topic(call, &image, Describe, &it.topic_name).map(|it| it.id), it)),
    );
    let ids = found.iter().flat_map(|(topic, it)| {
        topic.iter().flat_map(|&topic| it.partitions.iter().map(move |&index| PartitionId { topic, index }))
    });
    let started = ids.filter(|id| call.version >= HAS_LAG && states.get(id).is_some_and(|(_, it)| it.is_some()));
    let ends = call.api.rpc.list_end_offsets(started).await;
    let describe_topic = |(topic, requested): (Result<TopicId, Code>, DescribeShareGroupOffsetsRequestTopic)| {
        let describe_partition = |&index: &i32| {
            let id = PartitionId { topic: topic.unwrap_or_default(), index };
            let (leader_epoch, snapshot) = states.get(&id).map_or((0, None), |(epoch, it)| (*epoch, it.as_ref()));
            DescribeShareGroupOffsetsResponsePartition {
                partition_index: index,
                start_offset: snapshot.map_or(-1, |it| it.start_offset.0),
                leader_epoch,
                lag: snapshot.zip(ends.get(&id)).map_or(-1, |(snapshot, &end)| snapshot.lag(end)),
                error_code: topic.err().filter(|&code| code != code::UNKNOWN_TOPIC_OR_PARTITION).unwrap_or(code::NONE),
                error_message: None,
            }
        };
        let partitions = requested.partitions.iter().map(describe_partition).collect();
        DescribeShareGroupOffsetsResponseTopic {
            topic_name: requested.topic_name,
            topic_id: topic.unwrap_or_default(),
            partitions,
        }
    };
    Ok(found.into_iter().map(describe_topic).collect())
}

/// The topics that have a state, and that the client may describe.
fn all_topics(call: &Call, image: &Image, states: &States) -> Vec<DescribeShareGroupOffsetsRequestTopic> {
    let ids = Vec::from_iter(states.keys());
    let topics = ids.chunk_by(|a, b| a.topic == b.topic).filter_map(|ids| {
        let (topic_name, partitions) =
            (image.topic_by_id(ids[0].topic)?.name.to_string(), ids.iter().map(|id| id.index).collect());
        Some(DescribeShareGroupOffsetsRequestTopic { topic_name, partitions })
    });
    topics.filter(|topic| call.is_authorized(Describe, authorize::Topic, &topic.topic_name)).collect()
}

impl Handler for AlterShareGroupOffsetsRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((OFFSETS_TOPIC, &self.group_id))
    }

    async fn handle(self, call: &mut Call) -> AlterShareGroupOffsetsResponse {
        let altered = alter(call, self).await;
        let (error_code, error_message) = code::with_message(altered.as_ref().map(drop));
        AlterShareGroupOffsetsResponse {
            error_code,
            error_message,
            responses: altered.unwrap_or_default(),
            ..Default::default()
        }
    }
}

async fn alter(
    call: &Call,
    request: AlterShareGroupOffsetsRequest,
) -> Result<Vec<AlterShareGroupOffsetsResponseTopic>, GroupError> {
    if request.topics.iter().map(|topic| topic.partitions.len()).sum::<usize>() > PARTITIONS_MAX {
        return Err(TOO_MANY);
    }
    let (image, mut changes, mut responses) = (call.api.broker.image(), Vec::new(), Vec::new());
    for requested in request.topics {
        let found = find_topic(call, &image, Read, &requested.topic_name);
        let accept = |AlterShareGroupOffsetsRequestPartition { partition_index: index, start_offset }| {
            let topic = found.and_then(|it| it.partition(index).map(|_| it).ok_or(code::UNKNOWN_TOPIC_OR_PARTITION));
            let start_offset = Offset(start_offset);
            // With -1, `share.auto.offset.reset` applies again.
            let topic = topic.and_then(|it| {
                (start_offset.is_valid() || start_offset.0 == -1).then_some(it).ok_or(code::INVALID_REQUEST)
            });
            let (error_code, error_message) =
                code::with_message(topic.map(|topic| changes.push(StartOffsetChange { topic, index, start_offset })));
            AlterShareGroupOffsetsResponsePartition { partition_index: index, error_code, error_message }
        };
        responses.push(AlterShareGroupOffsetsResponseTopic {
            partitions: requested.partitions.into_iter().map(accept).collect(),
            topic_id: found.map_or(TopicId::ZERO, |topic| topic.id),
            topic_name: requested.topic_name,
        });
    }
    decide(call, Read, &request.group_id, |group, op| group.reset_share_offsets(op, &changes)).await?;
    Ok(responses)
}

impl Handler for DeleteShareGroupOffsetsRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((OFFSETS_TOPIC, &self.group_id))
    }

    async fn handle(self, call: &mut Call) -> DeleteShareGroupOffsetsResponse {
        let image = call.api.broker.image();
        let found = self
            .topics
            .into_iter()
            .map(|it| (find_topic(call, &image, Read, &it.topic_name).map(|it| it.id), it.topic_name));
        let found = Vec::from_iter(found);
        let deleted = decide(call, Delete, &self.group_id, |group, op| {
            let states = group.idle_share_states(op)?;
            let delete = |(topic, topic_name): (Result<TopicId, Code>, String)| {
                let absent = || ApiError {
                    code: code::UNKNOWN_TOPIC_OR_PARTITION,
                    message: Some("the group has no offsets in this topic".into()),
                };
                let deleted = topic
                    .map_err(ApiError::from)
                    .and_then(|id| states.delete_topic(op, id).then_some(id).ok_or_else(absent));
                let topic_id = *deleted.as_ref().unwrap_or(&TopicId::ZERO);
                let (error_code, error_message) = code::with_message(deleted.map(drop));
                DeleteShareGroupOffsetsResponseTopic { topic_name, topic_id, error_code, error_message }
            };
            Ok(found.into_iter().map(delete).collect())
        });
        let deleted = deleted.await;
        let (error_code, error_message) = code::with_message(deleted.as_ref().map(drop));
        DeleteShareGroupOffsetsResponse {
            error_code,
            error_message,
            responses: deleted.unwrap_or_default(),
            ..Default::default()
        }
    }
}

impl From<&GroupError> for ApiError {
    fn from(error: &GroupError) -> Self {
        Self { code: code_of(error), message: Some(error.to_string()) }
    }
}
