//! OffsetFetch and OffsetDelete.

use super::{code_of, code_of_outcome, decide, each_once};
use crate::cluster::metadata::Image;
use crate::coordinator::group::{Fetched, Refusal};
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
use crate::server::api::guard::{Delete, Describe, Read, Topic};
use crate::server::api::{Call, Handler, code};

/// For OffsetFetch and OffsetDelete, in which a partition takes four bytes and its answer twenty times that.
const PARTITIONS_MAX: usize = 250_000;
/// The first version of OffsetFetch that names topics by their ids.
const BY_ID: i16 = 10;

impl Handler for OffsetFetchRequest {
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
            let refuse = |asked: OffsetFetchRequestGroup| OffsetFetchResponseGroup {
                group_id: asked.group_id,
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
            let answer = async |group| fetch(call, group, self.require_stable).await;
            let groups = each_once(self.groups, |group| &group.group_id, answer).await;
            return OffsetFetchResponse { groups, ..Default::default() };
        }
        let newer = |OffsetFetchRequestTopic { name, partition_indexes }| OffsetFetchRequestTopics {
            name,
            partition_indexes,
            ..Default::default()
        };
        let topics = self.topics.clone().map(|topics| topics.into_iter().map(newer).collect());
        let asked = OffsetFetchRequestGroup { group_id: self.group_id, topics, ..Default::default() };
        let found = fetch(call, asked, self.require_stable).await;
        // Version 1 has no error code for the whole group.
        let topics = if call.version < 2 && found.error_code != code::NONE {
            self.topics.into_iter().flatten().map(|topic| older(refuse(newer(topic), found.error_code))).collect()
        } else {
            found.topics.into_iter().map(older).collect()
        };
        OffsetFetchResponse { topics, error_code: found.error_code, ..Default::default() }
    }
}

async fn fetch(call: &Call, mut asked: OffsetFetchRequestGroup, require_stable: bool) -> OffsetFetchResponseGroup {
    let (group_id, image, by_id) = (asked.group_id.clone(), call.api.broker.image(), call.version >= BY_ID);
    let unknown = asked.topics.as_mut().filter(|_| by_id).map(|topics| take_unknown(&image, topics));
    let forbidden = asked.topics.as_mut().map(|topics| call.take_forbidden(Describe, topics, |topic| &topic.name));
    let found = decide(call, Describe, &group_id, |group, step| group.fetch_offsets(step, asked, require_stable)).await;
    let mut found = match found {
        Ok(found) => found,
        Err(refusal) => {
            return OffsetFetchResponseGroup { group_id, error_code: code_of(&refusal), topics: Vec::new() };
        }
    };
    if forbidden.is_none() {
        found.retain(|(name, _)| call.probe(Describe, Topic, name));
    }
    let mut topics = answers(found);
    if by_id {
        topics.retain_mut(|answer| image.topic(&answer.name).map(|topic| answer.topic_id = topic.id).is_some());
        // The decision went by names, and may have waited while one passed to another topic.
        let latest = call.api.broker.image();
        for deleted in topics.iter_mut().filter(|topic| latest.topic_by_id(topic.topic_id).is_none()) {
            deleted.partitions.iter_mut().for_each(|it| *it = answer(it.partition_index, None, code::UNKNOWN_TOPIC_ID));
        }
    }
    for (refused, error_code) in [(forbidden, code::TOPIC_AUTHORIZATION_FAILED), (unknown, code::UNKNOWN_TOPIC_ID)] {
        topics.extend(refused.into_iter().flatten().map(|topic| refuse(topic, error_code)));
    }
    OffsetFetchResponseGroup { group_id, error_code: code::NONE, topics }
}

/// Gives a name to each topic whose id is known.
fn take_unknown(image: &Image, topics: &mut Vec<OffsetFetchRequestTopics>) -> Vec<OffsetFetchRequestTopics> {
    let is_unknown = |asked: &mut OffsetFetchRequestTopics| {
        image.topic_by_id(asked.topic_id).map(|topic| asked.name = topic.name.to_string()).is_none()
    };
    topics.extract_if(.., is_unknown).collect()
}

fn answer(partition_index: i32, offset: Option<OffsetCommit>, error_code: code::Code) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions {
        partition_index,
        committed_offset: offset.as_ref().map_or(-1, |offset| offset.offset),
        committed_leader_epoch: offset.as_ref().map_or(-1, |offset| offset.leader_epoch),
        metadata: Some(offset.map(|offset| offset.metadata).unwrap_or_default()),
        error_code,
    }
}

fn answers(found: Fetched) -> Vec<OffsetFetchResponseTopics> {
    let answer = |(index, outcome): (i32, Result<Option<OffsetCommit>, Refusal>)| {
        let error_code = code_of_outcome(&outcome);
        answer(index, outcome.unwrap_or_default(), error_code)
    };
    let topics = found.into_iter().map(|(name, partitions)| OffsetFetchResponseTopics {
        name,
        partitions: partitions.into_iter().map(answer).collect(),
        ..Default::default()
    });
    topics.collect()
}

fn refuse(topic: OffsetFetchRequestTopics, error_code: code::Code) -> OffsetFetchResponseTopics {
    let partitions = topic.partition_indexes.into_iter().map(|index| answer(index, None, error_code)).collect();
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
    async fn handle(mut self, call: &mut Call) -> OffsetDeleteResponse {
        if self.topics.iter().map(|topic| topic.partitions.len()).sum::<usize>() > PARTITIONS_MAX {
            return OffsetDeleteResponse { error_code: code::INVALID_REQUEST, ..Default::default() };
        }
        let forbidden = call.take_forbidden(Read, &mut self.topics, |topic| &topic.name);
        let outcomes = match decide(call, Delete, &self.group_id, |group, step| group.delete_offsets(step, &self)).await
        {
            Ok(outcomes) => outcomes,
            Err(refusal) => return OffsetDeleteResponse { error_code: code_of(&refusal), ..Default::default() },
        };
        // The outcomes end where the forbidden topics begin.
        let mut codes = outcomes.iter().map(code_of_outcome);
        let topics = self.topics.into_iter().chain(forbidden).map(|topic| {
            let answer = |asked: OffsetDeleteRequestPartition| OffsetDeleteResponsePartition {
                partition_index: asked.partition_index,
                error_code: codes.next().unwrap_or(code::TOPIC_AUTHORIZATION_FAILED),
            };
            OffsetDeleteResponseTopic {
                name: topic.name,
                partitions: topic.partitions.into_iter().map(answer).collect(),
            }
        });
        OffsetDeleteResponse { topics: topics.collect(), ..Default::default() }
    }
}
