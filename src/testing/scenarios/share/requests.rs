//! Builds the requests of share groups.

use crate::model::TopicId;
use crate::protocol::wire::share::alter_share_group_offsets::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use crate::protocol::wire::share::describe_share_group_offsets::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequestGroup, DescribeShareGroupOffsetsRequestTopic,
};
use crate::protocol::wire::share::share_acknowledge::{
    AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch, ShareAcknowledgeRequest,
};
use crate::protocol::wire::share::share_fetch::{FetchPartition, FetchTopic, ShareFetchRequest};
use crate::protocol::wire::share::share_group_heartbeat::ShareGroupHeartbeatRequest;

pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;
pub const RENEW: i8 = 4;

/// The first offset, the last offset and the type.
pub type Acknowledgement = (i64, i64, i8);

pub fn acknowledgement_batches(acknowledgements: &[Acknowledgement]) -> Vec<AcknowledgementBatch> {
    let batch = |&(first_offset, last_offset, kind)| AcknowledgementBatch {
        first_offset,
        last_offset,
        acknowledge_types: vec![kind],
    };
    acknowledgements.iter().map(batch).collect()
}

pub fn join_request(group: &str, member: &str, topics: &[&str]) -> ShareGroupHeartbeatRequest {
    ShareGroupHeartbeatRequest {
        group_id: group.into(),
        member_id: member.into(),
        subscribed_topic_names: Some(topics.iter().map(|&name| name.into()).collect()),
        ..Default::default()
    }
}

/// Acquires up to 500 records in whole batches, without waiting.
pub fn share_fetch_request(
    group: &str,
    member: &str,
    epoch: i32,
    topic_id: TopicId,
    partitions: &[i32],
) -> ShareFetchRequest {
    let partitions = partitions.iter().map(|&partition_index| FetchPartition { partition_index, ..Default::default() });
    ShareFetchRequest {
        group_id: Some(group.into()),
        member_id: Some(member.into()),
        share_session_epoch: epoch,
        min_bytes: 1,
        max_records: 500,
        batch_size: 500,
        topics: vec![FetchTopic { topic_id, partitions: partitions.collect() }],
        ..Default::default()
    }
}

/// A request with the acknowledgements of `fetch`.
pub fn acknowledge_request(fetch: ShareFetchRequest) -> ShareAcknowledgeRequest {
    let partition = |FetchPartition { partition_index, acknowledgement_batches }| AcknowledgePartition {
        partition_index,
        acknowledgement_batches,
    };
    let topic = |it: FetchTopic| AcknowledgeTopic {
        topic_id: it.topic_id,
        partitions: it.partitions.into_iter().map(partition).collect(),
    };
    let mut types = fetch.topics.iter().flat_map(|it| &it.partitions).flat_map(|it| &it.acknowledgement_batches);
    ShareAcknowledgeRequest {
        is_renew_ack: types.any(|batch| batch.acknowledge_types.contains(&RENEW)),
        group_id: fetch.group_id,
        member_id: fetch.member_id,
        share_session_epoch: fetch.share_session_epoch,
        topics: fetch.topics.into_iter().map(topic).collect(),
    }
}

/// For partition 0 of the topic, or for everything.
pub fn describe_offsets_request(group: &str, topic: Option<&str>) -> DescribeShareGroupOffsetsRequest {
    let topics =
        topic.map(|name| vec![DescribeShareGroupOffsetsRequestTopic { topic_name: name.into(), partitions: vec![0] }]);
    DescribeShareGroupOffsetsRequest {
        groups: vec![DescribeShareGroupOffsetsRequestGroup { group_id: group.into(), topics }],
    }
}

pub fn alter_offsets_request(
    group: &str,
    topic: &str,
    partitions: &[i32],
    start_offset: i64,
) -> AlterShareGroupOffsetsRequest {
    let partition = |&partition_index| AlterShareGroupOffsetsRequestPartition { partition_index, start_offset };
    let topic = AlterShareGroupOffsetsRequestTopic {
        topic_name: topic.into(),
        partitions: partitions.iter().map(partition).collect(),
    };
    AlterShareGroupOffsetsRequest { group_id: group.into(), topics: vec![topic] }
}
