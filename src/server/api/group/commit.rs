//! OffsetCommit, and what TxnOffsetCommit shares with it.

use super::{client, code_of, code_of_outcome};
use crate::coordinator::group::{Groups, Manner, Refusal};
use crate::protocol::wire::group::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetCommitResponse,
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use crate::server::api::code::{self, Code};
use crate::server::api::guard::{Group, Read, Topic};
use crate::server::api::{Call, Handler};

/// The first version of OffsetCommit that names topics by their ids.
const BY_ID: i16 = 10;

impl Handler for OffsetCommitRequest {
    async fn handle(mut self, call: &mut Call) -> OffsetCommitResponse {
        let right = call.need(Read, Group, &self.group_id);
        let mut topics = sift(call, right, &mut self.topics, call.version >= BY_ID);
        if !self.topics.is_empty() {
            let commit = |groups: &mut Groups, turn: &mut _| {
                groups.with(turn, &self.group_id, |group, step| group.commit(step, &client(call), &self, Manner::Plain))
            };
            let decided = call.api.groups.decide(&self.group_id, commit).await.map_err(Refusal::from);
            let codes = decided.and_then(|outcomes| Ok(outcomes?.iter().map(code_of_outcome).collect()));
            fill_in(&mut topics, codes.map_err(|refusal| code_of_commit(&refusal)));
        }
        OffsetCommitResponse { topics, ..Default::default() }
    }
}

/// Answers the partitions that are forbidden or do not exist, and takes them out of `topics`, which all have names
/// afterwards. The others have no error yet.
pub fn sift(
    call: &Call,
    right: Result<(), Code>,
    topics: &mut Vec<OffsetCommitRequestTopic>,
    by_id: bool,
) -> Vec<OffsetCommitResponseTopic> {
    let (image, mut answers) = (call.api.broker.image(), Vec::new());
    topics.retain_mut(|asked| {
        let topic = if by_id { image.topic_by_id(asked.topic_id) } else { image.topic(&asked.name) };
        let name = topic.map(|topic| topic.name.as_str()).or((!by_id).then_some(&asked.name));
        let right = right.and_then(|()| call.need(Read, Topic, name.ok_or(code::UNKNOWN_TOPIC_ID)?));
        let mut partitions = Vec::new();
        asked.partitions.retain(|&OffsetCommitRequestPartition { partition_index, .. }| {
            let found = topic.and_then(|topic| topic.partition(partition_index));
            let error_code = right.and(found.ok_or(code::UNKNOWN_TOPIC_OR_PARTITION)).err().unwrap_or(code::NONE);
            partitions.push(OffsetCommitResponsePartition { partition_index, error_code });
            error_code == code::NONE
        });
        answers.push(OffsetCommitResponseTopic { name: asked.name.clone(), topic_id: asked.topic_id, partitions });
        let Some(topic) = topic.filter(|_| !asked.partitions.is_empty()) else { return false };
        if by_id {
            asked.name = topic.name.to_string();
        }
        true
    });
    answers
}

/// `codes` has one for each partition that [`sift`] has left, or one for all of them.
pub fn fill_in(answers: &mut [OffsetCommitResponseTopic], codes: Result<Vec<Code>, Code>) {
    let open = answers.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|it| it.error_code == code::NONE);
    for (nth, answer) in open.enumerate() {
        answer.error_code = codes.as_ref().map_or_else(|code| *code, |each| each[nth]);
    }
}

pub fn code_of_commit(refusal: &Refusal) -> Code {
    match refusal {
        Refusal::TooLarge | Refusal::MemoryFull => code::INVALID_COMMIT_OFFSET_SIZE,
        other => code_of(other),
    }
}
