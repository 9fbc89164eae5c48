//! OffsetCommit, and what TxnOffsetCommit shares with it.

use super::{client, code_of, code_of_result};
use crate::cluster::metadata::OFFSETS_TOPIC;
use crate::coordinator::group::{CommitMode, GroupError, Groups};
use crate::protocol::wire::group::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetCommitResponse,
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use crate::server::api::authorize::{Group, Read, Topic};
use crate::server::api::code::{self, Code};
use crate::server::api::{Call, Handler};

/// The first version of OffsetCommit that names topics by their ids.
const BY_ID: i16 = 10;

impl Handler for OffsetCommitRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((OFFSETS_TOPIC, &self.group_id))
    }

    async fn handle(mut self, call: &mut Call) -> OffsetCommitResponse {
        let authorized = call.authorize(Read, Group, &self.group_id);
        let mut topics = filter_partitions(call, authorized, &mut self.topics, call.version >= BY_ID);
        if !self.topics.is_empty() {
            let commit = |groups: &mut Groups, op: &mut _| {
                groups.with(op, &self.group_id, |group, op| group.commit(op, &client(call), &self, CommitMode::Plain))
            };
            let decided = call.api.groups.decide(&self.group_id, commit).await.map_err(GroupError::from);
            let codes = decided.and_then(|results| Ok(results?.iter().map(code_of_result).collect()));
            fill_in(&mut topics, codes.map_err(|error| code_of_commit(&error)));
        }
        OffsetCommitResponse { topics, ..Default::default() }
    }
}

/// Sets errors for the partitions that are forbidden or do not exist, and removes them from `topics`, which all have
/// names afterwards. The other partitions have no error yet.
pub fn filter_partitions(
    call: &Call,
    authorized: Result<(), Code>,
    topics: &mut Vec<OffsetCommitRequestTopic>,
    by_id: bool,
) -> Vec<OffsetCommitResponseTopic> {
    let (image, mut responses) = (call.api.broker.image(), Vec::new());
    topics.retain_mut(|requested| {
        let topic = if by_id { image.topic_by_id(requested.topic_id) } else { image.topic(&requested.name) };
        let name = topic.map(|topic| topic.name.as_str()).or((!by_id).then_some(&requested.name));
        let authorized = authorized.and_then(|()| call.authorize(Read, Topic, name.ok_or(code::UNKNOWN_TOPIC_ID)?));
        let mut partitions = Vec::new();
        requested.partitions.retain(|&OffsetCommitRequestPartition { partition_index, .. }| {
            let found = topic.and_then(|topic| topic.partition(partition_index));
            let error_code = authorized.and(found.ok_or(code::UNKNOWN_TOPIC_OR_PARTITION)).err().unwrap_or(code::NONE);
            partitions.push(OffsetCommitResponsePartition { partition_index, error_code });
            error_code == code::NONE
        });
        responses.push(OffsetCommitResponseTopic {
            name: requested.name.clone(),
            topic_id: requested.topic_id,
            partitions,
        });
        let Some(topic) = topic.filter(|_| !requested.partitions.is_empty()) else { return false };
        if by_id {
            requested.name = topic.name.to_string();
        }
        true
    });
    responses
}

/// `codes` has one code for each partition that [`filter_partitions`] left, or one for all of them.
pub fn fill_in(responses: &mut [OffsetCommitResponseTopic], codes: Result<Vec<Code>, Code>) {
    let open = responses.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|it| it.error_code == code::NONE);
    for (nth, response) in open.enumerate() {
        response.error_code = codes.as_ref().map_or_else(|code| *code, |each| each[nth]);
    }
}

pub fn code_of_commit(error: &GroupError) -> Code {
    match error {
        GroupError::TooLarge | GroupError::MemoryFull => code::INVALID_COMMIT_OFFSET_SIZE,
        other => code_of(other),
    }
}
