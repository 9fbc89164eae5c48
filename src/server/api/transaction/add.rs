//! AddPartitionsToTxn and AddOffsetsToTxn.

use super::{id_and_epoch, refuse};
use crate::cluster::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::runtime::partition_of;
use crate::model::PartitionId;
use crate::protocol::wire::transaction::add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use crate::protocol::wire::transaction::add_partitions_to_txn::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, AddPartitionsToTxnResult,
    AddPartitionsToTxnTopic, AddPartitionsToTxnTopicResult, AddPartitionsToTxnTransaction,
};
use crate::server::api::authorize::{ClusterAction, Group, Read, Topic, TransactionalId, Write};
use crate::server::api::code::{self, Code};
use crate::server::api::find_coordinator::{InternalTopic, image_with};
use crate::server::api::{Call, Handler};

/// The limit per transaction in a request. Each partition takes four bytes and costs twenty times that.
const PARTITIONS_MAX: usize = 100_000;

impl Handler for AddPartitionsToTxnRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        self.transactions.is_empty().then_some((TRANSACTIONS_TOPIC, &self.v3_and_below_transactional_id))
    }

    async fn handle(self, call: &mut Call) -> AddPartitionsToTxnResponse {
        let mut response = AddPartitionsToTxnResponse::default();
        if call.version <= 3 {
            let requested = AddPartitionsToTxnTransaction {
                transactional_id: self.v3_and_below_transactional_id,
                producer_id: self.v3_and_below_producer_id,
                producer_epoch: self.v3_and_below_producer_epoch,
                verify_only: false,
                topics: self.v3_and_below_topics,
            };
            response.results_by_topic_v3_and_below = respond(call, requested).await.topic_results;
        } else if let Err(error_code) = call.authorize_cluster(ClusterAction) {
            return AddPartitionsToTxnResponse { error_code, ..response };
        }
        let core_of =
            |it: &AddPartitionsToTxnTransaction| call.core_of_coordinator(TRANSACTIONS_TOPIC, &it.transactional_id);
        response.results_by_transaction = call.map_by_core(self.transactions, core_of, respond).await;
        response
    }
}

async fn respond(call: &Call, requested: AddPartitionsToTxnTransaction) -> AddPartitionsToTxnResult {
    let mut codes = codes(call, &requested).await.into_iter();
    let topic_result = |AddPartitionsToTxnTopic { name, partitions }| {
        let result = |(partition_index, partition_error_code)| AddPartitionsToTxnPartitionResult {
            partition_index,
            partition_error_code,
        };
        let results_by_partition = partitions.into_iter().zip(&mut codes).map(result).collect();
        AddPartitionsToTxnTopicResult { name, results_by_partition }
    };
    let topic_results = requested.topics.into_iter().map(topic_result).collect();
    AddPartitionsToTxnResult { transactional_id: requested.transactional_id, topic_results }
}

/// One for each partition. If one of them is forbidden or does not exist, none is added.
async fn codes(call: &Call, requested: &AddPartitionsToTxnTransaction) -> Vec<Code> {
    let count = requested.topics.iter().map(|topic| topic.partitions.len()).sum();
    if count > PARTITIONS_MAX {
        return vec![code::INVALID_REQUEST; count];
    }
    // Only brokers send the later versions, and they have already authorized their client.
    let authorize = |kind, name| if call.version <= 3 { call.authorize(Write, kind, name) } else { Ok(()) };
    let on_transaction = authorize(TransactionalId, &requested.transactional_id);
    let (image, mut found) = (call.api.broker.image(), Vec::new());
    for AddPartitionsToTxnTopic { name, partitions } in &requested.topics {
        let (topic, authorized) = (image.topic(name), on_transaction.and_then(|()| authorize(Topic, name)));
        let find = |index| topic?.partition(index).and(Some(PartitionId { topic: topic?.id, index }));
        found.extend(
            partitions.iter().map(|&index| authorized.and(find(index).ok_or(code::UNKNOWN_TOPIC_OR_PARTITION))),
        );
    }
    let Ok(partitions) = on_transaction.and(found.iter().copied().collect::<Result<Vec<_>, _>>()) else {
        return found.iter().map(|it| it.err().unwrap_or(code::OPERATION_NOT_ATTEMPTED)).collect();
    };
    let (transactions, id) = (&call.api.transactions, &requested.transactional_id);
    let claimed = id_and_epoch(requested.producer_id, requested.producer_epoch);
    let result = if requested.verify_only {
        let absent = code::TRANSACTION_ABORTABLE;
        let verified = transactions.verify(id, claimed, &partitions).await;
        verified.map(|each| each.into_iter().map(|is_in| if is_in { code::NONE } else { absent }).collect())
    } else {
        let connection = (call.version <= 3).then_some(call.caller.connection);
        transactions.add(id, claimed, &partitions, connection).await.map(|()| vec![code::NONE; partitions.len()])
    };
    result.unwrap_or_else(|error| vec![refuse(call, error, call.version >= 2); partitions.len()])
}

impl Handler for AddOffsetsToTxnRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((TRANSACTIONS_TOPIC, &self.transactional_id))
    }

    async fn handle(self, call: &mut Call) -> AddOffsetsToTxnResponse {
        let authorized = call.authorize(Write, TransactionalId, &self.transactional_id);
        if let Err(error_code) = authorized.and_then(|()| call.authorize(Read, Group, &self.group_id)) {
            return AddOffsetsToTxnResponse { error_code, ..Default::default() };
        }
        // A client may come here before it has looked for its group's coordinator.
        let image = image_with(call, InternalTopic::Offsets).await.ok();
        let error_code = match image.as_ref().and_then(|image| image.topic(OFFSETS_TOPIC)) {
            Some(topic) => {
                let partition = PartitionId { topic: topic.id, index: partition_of(&self.group_id, topic) as i32 };
                let claimed = id_and_epoch(self.producer_id, self.producer_epoch);
                let added = call
                    .api
                    .transactions
                    .add(&self.transactional_id, claimed, &[partition], Some(call.caller.connection))
                    .await;
                added.map_or_else(|error| refuse(call, error, call.version >= 2), |()| code::NONE)
            }
            None => code::COORDINATOR_NOT_AVAILABLE,
        };
        AddOffsetsToTxnResponse { error_code, ..Default::default() }
    }
}
