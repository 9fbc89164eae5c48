//! AddPartitionsToTxn and AddOffsetsToTxn.

use super::{refuse, session};
use crate::coordinator::group::OFFSETS_TOPIC;
use crate::coordinator::runtime::partition_of;
use crate::host::yield_now;
use crate::model::PartitionId;
use crate::protocol::wire::transaction::add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use crate::protocol::wire::transaction::add_partitions_to_txn::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, AddPartitionsToTxnResult,
    AddPartitionsToTxnTopic, AddPartitionsToTxnTopicResult, AddPartitionsToTxnTransaction,
};
use crate::server::api::code::{self, Code};
use crate::server::api::find_coordinator::{InternalTopic, image_with};
use crate::server::api::guard::{ClusterAction, Group, Read, Topic, TransactionalId, Write};
use crate::server::api::{Call, Handler};

/// In one transaction of a request, where each takes four bytes and costs twenty times that.
const PARTITIONS_MAX: usize = 100_000;

impl Handler for AddPartitionsToTxnRequest {
    async fn handle(self, call: &mut Call) -> AddPartitionsToTxnResponse {
        let mut response = AddPartitionsToTxnResponse::default();
        if call.version <= 3 {
            let asked = AddPartitionsToTxnTransaction {
                transactional_id: self.v3_and_below_transactional_id,
                producer_id: self.v3_and_below_producer_id,
                producer_epoch: self.v3_and_below_producer_epoch,
                verify_only: false,
                topics: self.v3_and_below_topics,
            };
            response.results_by_topic_v3_and_below = answer(call, asked).await.topic_results;
        } else if let Err(error_code) = call.need_cluster(ClusterAction) {
            return AddPartitionsToTxnResponse { error_code, ..response };
        }
        for asked in self.transactions {
            response.results_by_transaction.push(answer(call, asked).await);
            yield_now().await;
        }
        response
    }
}

async fn answer(call: &Call, asked: AddPartitionsToTxnTransaction) -> AddPartitionsToTxnResult {
    let mut codes = codes(call, &asked).await.into_iter();
    let topic_result = |AddPartitionsToTxnTopic { name, partitions }| {
        let result = |(partition_index, partition_error_code)| AddPartitionsToTxnPartitionResult {
            partition_index,
            partition_error_code,
        };
        let results_by_partition = partitions.into_iter().zip(&mut codes).map(result).collect();
        AddPartitionsToTxnTopicResult { name, results_by_partition }
    };
    let topic_results = asked.topics.into_iter().map(topic_result).collect();
    AddPartitionsToTxnResult { transactional_id: asked.transactional_id, topic_results }
}

/// One for each partition. If one of them is forbidden or does not exist, none is added.
async fn codes(call: &Call, asked: &AddPartitionsToTxnTransaction) -> Vec<Code> {
    let count = asked.topics.iter().map(|topic| topic.partitions.len()).sum();
    if count > PARTITIONS_MAX {
        return vec![code::INVALID_REQUEST; count];
    }
    // The later versions are those of brokers, which have checked their client.
    let need = |kind, name| if call.version <= 3 { call.need(Write, kind, name) } else { Ok(()) };
    let on_transaction = need(TransactionalId, &asked.transactional_id);
    let (image, mut found) = (call.api.broker.image(), Vec::new());
    for AddPartitionsToTxnTopic { name, partitions } in &asked.topics {
        let (topic, right) = (image.topic(name), on_transaction.and_then(|()| need(Topic, name)));
        let find = |index| topic?.partition(index).and(Some(PartitionId { topic: topic?.id, index }));
        found.extend(partitions.iter().map(|&index| right.and(find(index).ok_or(code::UNKNOWN_TOPIC_OR_PARTITION))));
    }
    let Ok(partitions) = on_transaction.and(found.iter().copied().collect::<Result<Vec<_>, _>>()) else {
        return found.iter().map(|it| it.err().unwrap_or(code::OPERATION_NOT_ATTEMPTED)).collect();
    };
    let (transactions, id) = (&call.api.transactions, &asked.transactional_id);
    let claimed = session(asked.producer_id, asked.producer_epoch);
    let outcome = if asked.verify_only {
        let absent = code::TRANSACTION_ABORTABLE;
        let verified = transactions.verify(id, claimed, &partitions).await;
        verified.map(|each| each.into_iter().map(|is_in| if is_in { code::NONE } else { absent }).collect())
    } else {
        let connection = (call.version <= 3).then_some(call.caller.connection);
        transactions.add(id, claimed, &partitions, connection).await.map(|()| vec![code::NONE; partitions.len()])
    };
    outcome.unwrap_or_else(|refusal| vec![refuse(call, refusal, call.version >= 2); partitions.len()])
}

impl Handler for AddOffsetsToTxnRequest {
    async fn handle(self, call: &mut Call) -> AddOffsetsToTxnResponse {
        let right = call.need(Write, TransactionalId, &self.transactional_id);
        if let Err(error_code) = right.and_then(|()| call.need(Read, Group, &self.group_id)) {
            return AddOffsetsToTxnResponse { error_code, ..Default::default() };
        }
        // A client may come here before it has looked for its group's coordinator.
        let image = image_with(call, InternalTopic::Offsets).await.ok();
        let error_code = match image.as_ref().and_then(|image| image.topic(OFFSETS_TOPIC)) {
            Some(topic) => {
                let partition = PartitionId { topic: topic.id, index: partition_of(&self.group_id, topic) as i32 };
                let claimed = session(self.producer_id, self.producer_epoch);
                let added = call
                    .api
                    .transactions
                    .add(&self.transactional_id, claimed, &[partition], Some(call.caller.connection))
                    .await;
                added.map_or_else(|refusal| refuse(call, refusal, call.version >= 2), |()| code::NONE)
            }
            None => code::COORDINATOR_NOT_AVAILABLE,
        };
        AddOffsetsToTxnResponse { error_code, ..Default::default() }
    }
}
