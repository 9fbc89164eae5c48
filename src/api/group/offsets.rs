//! OffsetCommit, OffsetFetch and OffsetDelete.

use super::{client, code_of, code_of_outcome, decide, each_once, need};
use crate::api::guard::{Delete, Describe, Read, Topic};
use crate::api::{Call, Handler, code};
use crate::group::{Fetched, Manner, Refusal};
use crate::wire::group::offset_commit::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use crate::wire::group::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteResponse, OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use crate::wire::group::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
    OffsetFetchResponse, OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use crate::wire::group::records::OffsetCommit;

/// For OffsetFetch and OffsetDelete, in which a partition takes four bytes and its answer twenty times that.
const PARTITIONS_MAX: usize = 250_000;

impl Handler for OffsetCommitRequest {
    async fn handle(mut self, call: &mut Call) -> OffsetCommitResponse {
        let forbidden = call.take_forbidden(Read, &mut self.topics, |topic| &topic.name);
        let outcomes = if self.topics.is_empty() && !forbidden.is_empty() {
            need(call, Read, &self.group_id).map(|()| Vec::new())
        } else {
            decide(call, Read, &self.group_id, |group, step| group.commit(step, &client(call), &self, Manner::Plain))
                .await
        };
        let codes = outcomes.map(|all| all.iter().map(code_of_outcome).collect()).map_err(|it| code_of_commit(&it));
        let topics = answer_each(
            self.topics,
            codes,
            forbidden,
            |topic| (topic.name, topic.partitions),
            |asked, error_code| OffsetCommitResponsePartition { partition_index: asked.partition_index, error_code },
        );
        let topics = topics.map(|(name, partitions)| OffsetCommitResponseTopic { name, partitions });
        OffsetCommitResponse { topics: topics.collect(), ..Default::default() }
    }
}

/// The answers by topic, with the forbidden ones last. `codes` has one for each permitted partition, or one for all.
pub fn answer_each<T, P, A>(
    permitted: Vec<T>,
    codes: Result<Vec<code::Code>, code::Code>,
    forbidden: Vec<T>,
    split: fn(T) -> (String, Vec<P>),
    answer: fn(P, code::Code) -> A,
) -> impl Iterator<Item = (String, Vec<A>)> {
    let of_all = codes.as_ref().err().copied().unwrap_or(code::NONE);
    let of_forbidden =
        if of_all == code::GROUP_AUTHORIZATION_FAILED { of_all } else { code::TOPIC_AUTHORIZATION_FAILED };
    let mut codes = codes.unwrap_or_default().into_iter();
    let forbidden = forbidden.into_iter().map(move |topic| (topic, of_forbidden));
    permitted.into_iter().map(move |topic| (topic, of_all)).chain(forbidden).map(move |(topic, otherwise)| {
        let (name, partitions) = split(topic);
        (name, partitions.into_iter().map(|asked| answer(asked, codes.next().unwrap_or(otherwise))).collect())
    })
}

pub fn code_of_commit(refusal: &Refusal) -> code::Code {
    match refusal {
        Refusal::TooLarge | Refusal::MemoryFull => code::INVALID_COMMIT_OFFSET_SIZE,
        other => code_of(other),
    }
}

impl Handler for OffsetFetchRequest {
    async fn handle(self, call: &mut Call) -> OffsetFetchResponse {
        let newer =
            self.groups.iter().flat_map(|group| group.topics.iter().flatten()).map(|it| it.partition_indexes.len());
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
        let newer =
            |OffsetFetchRequestTopic { name, partition_indexes }| OffsetFetchRequestTopics { name, partition_indexes };
        let topics = self.topics.clone().map(|topics| topics.into_iter().map(newer).collect());
        let asked = OffsetFetchRequestGroup { group_id: self.group_id, topics, ..Default::default() };
        let found = fetch(call, asked, self.require_stable).await;
        let topics = if call.version < 2 && found.error_code != code::NONE {
            self.topics.into_iter().flatten().map(|topic| refuse_each(topic, found.error_code)).collect()
        } else {
            found.topics.into_iter().map(older).collect()
        };
        OffsetFetchResponse { topics, error_code: found.error_code, ..Default::default() }
    }
}

async fn fetch(call: &Call, mut asked: OffsetFetchRequestGroup, require_stable: bool) -> OffsetFetchResponseGroup {
    let group_id = asked.group_id.clone();
    let forbidden = asked.topics.as_mut().map(|topics| call.take_forbidden(Describe, topics, |topic| &topic.name));
    let mut found =
        decide(call, Describe, &group_id, |group, step| group.fetch_offsets(step, asked, require_stable)).await;
    let refuse = |OffsetFetchRequestTopics { name, partition_indexes }| {
        (name, partition_indexes.into_iter().map(|index| (index, Err(Refusal::ForbiddenTopic))).collect())
    };
    match (&mut found, forbidden) {
        (Ok(found), Some(forbidden)) => found.extend(forbidden.into_iter().map(refuse)),
        (Ok(found), None) => found.retain(|(name, _)| call.probe(Describe, Topic, name)),
        (Err(_), _) => {}
    }
    OffsetFetchResponseGroup {
        group_id,
        error_code: code_of_outcome(&found),
        topics: answers(found.unwrap_or_default()),
    }
}

fn answers(found: Fetched) -> Vec<OffsetFetchResponseTopics> {
    let answer = |(partition_index, outcome): (i32, Result<Option<OffsetCommit>, Refusal>)| {
        let (error_code, offset) = (code_of_outcome(&outcome), outcome.unwrap_or_default());
        OffsetFetchResponsePartitions {
            partition_index,
            committed_offset: offset.as_ref().map_or(-1, |offset| offset.offset),
            committed_leader_epoch: offset.as_ref().map_or(-1, |offset| offset.leader_epoch),
            metadata: Some(offset.map(|offset| offset.metadata).unwrap_or_default()),
            error_code,
        }
    };
    let topics = found.into_iter().map(|(name, partitions)| OffsetFetchResponseTopics {
        name,
        partitions: partitions.into_iter().map(answer).collect(),
    });
    topics.collect()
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

/// Version 1 has no error code for the whole group.
fn refuse_each(topic: OffsetFetchRequestTopic, error_code: code::Code) -> OffsetFetchResponseTopic {
    let refuse = |partition_index| OffsetFetchResponsePartition {
        partition_index,
        committed_offset: -1,
        metadata: Some(String::new()),
        error_code,
        ..Default::default()
    };
    OffsetFetchResponseTopic { name: topic.name, partitions: topic.partition_indexes.into_iter().map(refuse).collect() }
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
        let codes = Ok(outcomes.iter().map(code_of_outcome).collect());
        let topics = answer_each(
            self.topics,
            codes,
            forbidden,
            |topic| (topic.name, topic.partitions),
            |asked, error_code| OffsetDeleteResponsePartition { partition_index: asked.partition_index, error_code },
        );
        let topics = topics.map(|(name, partitions)| OffsetDeleteResponseTopic { name, partitions });
        OffsetDeleteResponse { topics: topics.collect(), ..Default::default() }
    }
}
