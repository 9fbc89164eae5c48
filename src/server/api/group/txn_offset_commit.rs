//! TxnOffsetCommit. Its records are a transactional batch of `__consumer_offsets`, and are checked like any other.

use super::commit::{code_of_commit, fill_in, filter_partitions};
use super::{client, code_of, code_of_result};
use crate::cluster::metadata::OFFSETS_TOPIC;
use crate::coordinator::group::{CommitMode, GroupError, Groups};
use crate::coordinator::rpc::{VerificationError, VerifyOrAddPartitions};
use crate::coordinator::runtime::{CoordinatorUnavailable, TxnContext};
use crate::model::{ProducerEpoch, ProducerId};
use crate::protocol::wire::group::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetCommitResponsePartition,
    OffsetCommitResponseTopic,
};
use crate::protocol::wire::transaction::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic, TxnOffsetCommitResponse,
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use crate::server::api::authorize::{Group, Read, TransactionalId, Write};
use crate::server::api::code::{self, Code};
use crate::server::api::{Call, Handler, txn_verification};

/// The first version that adds the group's partition to the transaction (KIP-890).
const ADDS_PARTITION: i16 = 5;
/// The first version whose clients know TRANSACTION_ABORTABLE.
const KNOWS_ABORTABLE: i16 = 4;
/// The first version that names topics by their ids, and whose clients know the codes of KIP-848.
const BY_ID: i16 = 6;

impl Handler for TxnOffsetCommitRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((OFFSETS_TOPIC, &self.group_id))
    }

    async fn handle(self, call: &mut Call) -> TxnOffsetCommitResponse {
        let authorized = call.authorize(Write, TransactionalId, &self.transactional_id);
        let authorized = authorized.and_then(|()| call.authorize(Read, Group, &self.group_id));
        let mut commit = OffsetCommitRequest {
            group_id: self.group_id,
            generation_id_or_member_epoch: self.generation_id,
            member_id: self.member_id,
            group_instance_id: self.group_instance_id,
            topics: self.topics.into_iter().map(plain).collect(),
            ..Default::default()
        };
        let (producer, epoch) = (ProducerId(self.producer_id), ProducerEpoch(self.producer_epoch));
        let (transactional_id, adds) = (self.transactional_id, call.version >= ADDS_PARTITION);
        let verification = VerifyOrAddPartitions { transactional_id, producer, epoch, adds, partitions: Vec::new() };
        let mut responses = filter_partitions(call, authorized, &mut commit.topics, call.version >= BY_ID);
        if !commit.topics.is_empty() {
            fill_in(&mut responses, stage(call, &commit, verification).await);
        }
        TxnOffsetCommitResponse { topics: responses.into_iter().map(transactional).collect(), ..Default::default() }
    }
}

fn transactional(
    OffsetCommitResponseTopic { name, topic_id, partitions }: OffsetCommitResponseTopic,
) -> TxnOffsetCommitResponseTopic {
    let partitions = partitions.into_iter().map(|OffsetCommitResponsePartition { partition_index, error_code }| {
        TxnOffsetCommitResponsePartition { partition_index, error_code }
    });
    TxnOffsetCommitResponseTopic { name, topic_id, partitions: partitions.collect() }
}

fn plain(topic: TxnOffsetCommitRequestTopic) -> OffsetCommitRequestTopic {
    let plain = |partition: TxnOffsetCommitRequestPartition| OffsetCommitRequestPartition {
        partition_index: partition.partition_index,
        committed_offset: partition.committed_offset,
        committed_leader_epoch: partition.committed_leader_epoch,
        committed_metadata: partition.committed_metadata,
    };
    let partitions = topic.partitions.into_iter().map(plain).collect();
    OffsetCommitRequestTopic { name: topic.name, topic_id: topic.topic_id, partitions }
}

/// One code for each partition of the request, in order.
async fn stage(
    call: &Call,
    commit: &OffsetCommitRequest,
    verification: VerifyOrAddPartitions,
) -> Result<Vec<Code>, Code> {
    let (groups, id) = (&call.api.groups, &commit.group_id);
    let VerifyOrAddPartitions { producer, epoch, adds, .. } = verification;
    let is_nameless = verification.transactional_id.is_empty();
    let unavailable = |cause: CoordinatorUnavailable| code_of(&cause.into());
    let partition = groups.partition_for(id).map_err(unavailable)?;
    let mut results = txn_verification::verify(&call.api.rpc, verification, std::slice::from_ref(&partition)).await;
    let guard = results.remove(0).map_err(|error| match error {
        VerificationError::UnknownProducer if is_nameless => code::INVALID_REQUEST,
        _ => code_of_verification(error, call.version),
    })?;
    let committer = (producer, partition.log().id());
    let decide = |groups: &mut Groups, op: &mut _| {
        // Under transaction version 2, the epoch identifies a late request.
        let is_admitted = adds || call.api.committers.borrow_mut().admit(committer, call.caller.connection);
        is_admitted.then(|| {
            groups.with(op, id, |group, op| group.commit(op, &client(call), commit, CommitMode::Transactional))
        })
    };
    let txn = TxnContext { producer, epoch, guard, is_v2: adds };
    match groups.decide_in_transaction(&partition, txn, decide).await.map_err(unavailable)? {
        Ok(None) => {
            call.caller.is_superseded.set(true);
            Err(code::NOT_COORDINATOR)
        }
        Ok(Some(Ok(results))) => Ok(results.iter().map(code_of_result).collect()),
        Ok(Some(Err(GroupError::StaleEpoch | GroupError::GroupNotFound(_)))) if call.version < BY_ID => {
            Err(code::ILLEGAL_GENERATION)
        }
        Ok(Some(Err(error))) => Err(code_of_commit(&error)),
        Err(error) => Err(match code::of_append(error) {
            code::NOT_LEADER_OR_FOLLOWER => code::NOT_COORDINATOR,
            code @ (code::INVALID_PRODUCER_EPOCH | code::INVALID_TXN_STATE) => code,
            _ => code::COORDINATOR_NOT_AVAILABLE,
        }),
    }
}

fn code_of_verification(error: VerificationError, version: i16) -> Code {
    match code::of_verification(error, version >= KNOWS_ABORTABLE) {
        // This makes the client retry without looking for the group's coordinator, which is not at fault.
        code::NOT_ENOUGH_REPLICAS => code::COORDINATOR_LOAD_IN_PROGRESS,
        other => other,
    }
}
