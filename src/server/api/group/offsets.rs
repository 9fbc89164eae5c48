//! OffsetFetch and OffsetDelete.

use super::{code_of, code_of_result, decide, each_once};
use crate::cluster::metadata::{Image, OFFSETS_TOPIC};
use crate::coordinator::group::{FetchedOffsets, GroupError};
use crate::protocol::wire::group::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteRequestPartition, OffsetDeleteResponse, OffsetDeleteResponsePartition,
    OffsetDeleteResponseTopic,
};
use crate::protocol::wire::group::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
    OffsetFetchResponse, OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use crate::protocol::wire::group::records::OffsetCommit;
use crate::server::api::authorize::{Delete, Describe, Read, Topic};
use crate::server::api::{Call, Handler, code};

/// The limit for OffsetFetch and OffsetDelete, in which a partition takes four bytes and its response twenty times
/// that.
pub(super) const PARTITIONS_MAX: usize = 250_000;
/// The first version of OffsetFetch that names topics by their ids.
const BY_ID: i16 = 10;

impl Handler for OffsetFetchRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        self.groups.is_empty().then_some((OFFSETS_TOPIC, &self.group_id))
    }

    async fn handle(self, call: &mut Call) -> OffsetFetchResponse {
        let newer = self
            .groups
            .iter()
            .flat_map(|group| group.topics.iter().flatten())
            .map(|it| it.partition_indexes.len().max(1));
        if self.topics.iter().flatten().map(|it| it.partition_indexes.len()).chain(newer).sum::<usize>()
            > PARTITIONS_MAX
        {
            let error_code = code::INVALID_REQUEST;
            let refuse = |requested: OffsetFetchRequestGroup| OffsetFetchResponseGroup {
                group_id: requested.group_id,
                error_code,
                topics: Vec::new(),
            };
            return OffsetFetchResponse {
                groups: self.groups.into_iter().map(refuse).collect(),
                error_code,
                ..Default::default()
            };
        }
        if call.version >= 8 {
            let require_stable = self.require_stable;
            let respond = async move |call: &Call, group| fetch(call, group, require_stable).await;
            let groups = each_once(call, self.groups, |group| &group.group_id, respond).await;
            return OffsetFetchResponse { groups, ..Default::default() };
        }
        let newer = |OffsetFetchRequestTopic { name, partition_indexes }| OffsetFetchRequestTopics {
            name,
            partition_indexes,
            ..Default::default()
        };
        let topics = self.topics.clone().map(|topics| topics.into_iter().map(newer).collect());
        let requested = OffsetFetchRequestGroup { group_id: self.group_id, topics, ..Default::default() };
        let found = fetch(call, requested, self.require_stable).await;
        // Version 1 has no error code for the whole group.
        let topics = if call.version < 2 && found.error_code != code::NONE {
            self.topics.into_iter().flatten().map(|topic| older(refuse(newer(topic), found.error_code))).collect()
        } else {
            found.topics.into_iter().map(older).collect()
        };
        OffsetFetchResponse { topics, error_code: found.error_code, ..Default::default() }
    }
}

async fn fetch(call: &Call, mut requested: OffsetFetchRequestGroup, require_stable: bool) -> OffsetFetchResponseGroup {
    let (group_id, image, by_id) = (requested.group_id.clone(), call.api.broker.image(), call.version >= BY_ID);
    let unknown = requested.topics.as_mut().filter(|_| by_id).map(|topics| take_unknown(&image, topics));
    let forbidden = requested.topics.as_mut().map(|topics| call.take_forbidden(Describe, topics, |topic| &topic.name));
    let found = decide(call, Describe, &group_id, |group, op| group.fetch_offsets(op, requested, require_stable)).await;
    let mut found = match found {
        Ok(found) => found,
        Err(error) => {
            return OffsetFetchResponseGroup { group_id, error_code: code_of(&error), topics: Vec::new() };
        }
    };
    if forbidden.is_none() {
        found.retain(|(name, _)| call.is_authorized(Describe, Topic, name));
    }
    let mut topics = topic_responses(found);
    if by_id {
        topics.retain_mut(|partition_response| {
            image.topic(&partition_response.name).map(|topic| partition_response.topic_id = topic.id).is_some()
        });
        // The lookup was by name, and a name may have passed to another topic during the wait.
        let latest = call.api.broker.image();
        for deleted in topics.iter_mut().filter(|topic| latest.topic_by_id(topic.topic_id).is_none()) {
            deleted
                .partitions
                .iter_mut()
                .for_each(|it| *it = partition_response(it.partition_index, None, code::UNKNOWN_TOPIC_ID));
        }
    }
    for (refused, error_code) in [(forbidden, code::TOPIC_AUTHORIZATION_FAILED), (unknown, code::UNKNOWN_TOPIC_ID)] {
        topics.extend(refused.into_iter().flatten().map(|topic| refuse(topic, error_code)));
    }
    OffsetFetchResponseGroup { group_id, error_code: code::NONE, topics }
}

/// Fills in the name of each topic whose id is known, and removes and returns the others.
fn take_unknown(image: &Image, topics: &mut Vec<OffsetFetchRequestTopics>) -> Vec<OffsetFetchRequestTopics> {
    let is_unknown = |requested: &mut OffsetFetchRequestTopics| {
        image.topic_by_id(requested.topic_id).map(|topic| requested.name = topic.name.to_string()).is_none()
    };
    topics.extract_if(.., is_unknown).collect()
}

fn partition_response(
    partition_index: i32,
    offset: Option<OffsetCommit>,
    error_code: code::Code,
) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions {
        partition_index,
        committed_offset: offset.as_ref().map_or(-1, |offset| offset.offset),
        committed_leader_epoch: offset.as_ref().map_or(-1, |offset| offset.leader_epoch),
        metadata: Some(offset.map(|offset| offset.metadata).unwrap_or_default()),
        error_code,
    }
}

fn topic_responses(found: FetchedOffsets) -> Vec<OffsetFetchResponseTopics> {
    let partition_response = |(index, result): (i32, Result<Option<OffsetCommit>, GroupError>)| {
        let error_code = code_of_result(&result);
        partition_response(index, result.unwrap_or_default(), error_code)
    };
    let topics = found.into_iter().map(|(name, partitions)| OffsetFetchResponseTopics {
        name,
        partitions: partitions.into_iter().map(partition_response).collect(),
        ..Default::default()
    });
    topics.collect()
}

fn refuse(topic: OffsetFetchRequestTopics, error_code: code::Code) -> OffsetFetchResponseTopics {
    let partitions =
        topic.partition_indexes.into_iter().map(|index| partition_response(index, None, error_code)).collect();
    OffsetFetchResponseTopics { name: topic.name, topic_id: topic.topic_id, partitions }
}

fn older(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let older = |partition: OffsetFetchResponsePartitions| OffsetFetchResponsePartition {
        partition_index: partition.partition_index,
        committed_offset: partition.committed_offset,
        committed_leader_epoch: partition.committed_leader_epoch,
        metadata: partition.metadata,
        error_code: partition.error_code,
    };
    OffsetFetchResponseTopic { name: topic.name, partitions: topic.partitions.into_iter().map(older).collect() }
}

impl Handler for OffsetDeleteRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((OFFSETS_TOPIC, &self.group_id))
    }

    async fn handle(mut self, call: &mut Call) -> OffsetDeleteResponse {
        if self.topics.iter().map(|topic| topic.partitions.len()).sum::<usize>() > PARTITIONS_MAX {
            return OffsetDeleteResponse { error_code: code::INVALID_REQUEST, ..Default::default() };
        }
        let forbidden = call.take_forbidden(Read, &mut self.topics, |topic| &topic.name);
        let results = match decide(call, Delete, &self.group_id, |group, op| group.delete_offsets(op, &self)).await {
            Ok(results) => results,
            Err(error) => return OffsetDeleteResponse { error_code: code_of(&error), ..Default::default() },
        };
        // The results end where the forbidden topics begin.
        let mut codes = results.iter().map(code_of_result);
        let topics = self.topics.into_iter().chain(forbidden).map(|topic| {
            let partition_response = |requested: OffsetDeleteRequestPartition| OffsetDeleteResponsePartition {
                partition_index: requested.partition_index,
                error_code: codes.next().unwrap_or(code::TOPIC_AUTHORIZATION_FAILED),
            };
            OffsetDeleteResponseTopic {
                name: topic.name,
                partitions: topic.partitions.into_iter().map(partition_response).collect(),
            }
        });
        OffsetDeleteResponse { topics: topics.collect(), ..Default::default() }
    }
}
