//! Requests about producers and transactions.

use std::ops::RangeInclusive;

use anyhow::Result;
use ringmill::internal::wire::find_coordinator::FindCoordinatorRequest;
use ringmill::internal::wire::init_producer_id::InitProducerIdRequest;
use ringmill::internal::wire::transaction::add_offsets_to_txn::AddOffsetsToTxnRequest;
use ringmill::internal::wire::transaction::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, AddPartitionsToTxnTopic,
};
use ringmill::internal::wire::transaction::describe_producers::{DescribeProducersRequest, TopicRequest};
use ringmill::internal::wire::transaction::describe_transactions::DescribeTransactionsRequest;
use ringmill::internal::wire::transaction::end_txn::EndTxnRequest;
use ringmill::internal::wire::transaction::list_transactions::ListTransactionsRequest;
use ringmill::internal::wire::transaction::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use ringmill::internal::wire::transaction::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerTopic, WriteTxnMarkersRequest,
};
use ringmill::internal::wire::{Request, code};

use super::{Case, Cycle, Fixture, call, cycle};
use crate::client::{CoordinatorType, TIMEOUT_MS, check, eventually};

/// The last versions before KIP-890, in which clients still add their partitions and offsets to a transaction.
pub const VERSION_LIMITS: &[(i16, RangeInclusive<i16>)] =
    &[(AddPartitionsToTxnRequest::KEY, 0..=3), (TxnOffsetCommitRequest::KEY, 0..=4), (EndTxnRequest::KEY, 0..=4)];

/// Those that list producers come before those that add some.
pub const CASES: &[Case] = &[
    ("DescribeProducers", |fixture| {
        let (name, partition_indexes) = fixture.partitions();
        let topics = vec![TopicRequest { name, partition_indexes }];
        Ok(cycle!(DescribeProducersRequest { topics } => topics.partitions))
    }),
    ("ListTransactions", |_| Ok(cycle!(ListTransactionsRequest::default()))),
    ("DescribeTransactions", |fixture| {
        Ok(cycle!(DescribeTransactionsRequest { transactional_ids: fixture.names() } => transaction_states))
    }),
    ("InitProducerId", |_| Ok(Box::new(|fixture| init_idempotent(fixture).map(drop)))),
    ("InitProducerId transactional", |fixture| Ok(cycle!(init(&fixture.new_name())))),
    ("AddPartitionsToTxn+AddOffsetsToTxn+TxnOffsetCommit+EndTxn", transaction),
    // As `kafka-transactions.sh abort` sends it.
    ("WriteTxnMarkers", |fixture| {
        let producer_id = init_idempotent(fixture)?;
        let topics = vec![WritableTxnMarkerTopic {
            name: fixture.topic.name.clone(),
            partition_indexes: (0..fixture.altered() as i32).collect(),
        }];
        let markers = vec![WritableTxnMarker { producer_id, topics, ..Default::default() }];
        Ok(cycle!(WriteTxnMarkersRequest { markers } => markers.topics.partitions))
    }),
];

/// Each transactional id gets a producer id.
pub fn populate(fixture: &mut Fixture) -> Result<()> {
    for id in fixture.names() {
        let (key_type, coordinator_keys) = (CoordinatorType::Transaction as i8, vec![id.clone()]);
        let find = FindCoordinatorRequest { key_type, coordinator_keys, ..Default::default() };
        eventually(|| {
            call!(fixture, find => coordinators);
            call!(fixture, init(&id));
            Ok(())
        })?;
    }
    Ok(())
}

fn init(id: &str) -> InitProducerIdRequest {
    InitProducerIdRequest {
        transactional_id: Some(id.into()),
        transaction_timeout_ms: TIMEOUT_MS,
        ..Default::default()
    }
}

/// A transaction that commits offsets, and writes no records.
fn transaction(fixture: &mut Fixture) -> Result<Cycle> {
    let (id, name, indexes) = (fixture.new_name(), fixture.topic.name.clone(), 0..fixture.altered() as i32);
    let producer = call!(fixture, init(&id));
    let (producer_id, producer_epoch) = (producer.producer_id, producer.producer_epoch);
    let add_partitions = AddPartitionsToTxnRequest {
        transactions: Vec::new(),
        v3_and_below_transactional_id: id.clone(),
        v3_and_below_producer_id: producer_id,
        v3_and_below_producer_epoch: producer_epoch,
        v3_and_below_topics: vec![AddPartitionsToTxnTopic {
            name: name.clone(),
            partitions: indexes.clone().collect(),
        }],
    };
    let add_offsets =
        AddOffsetsToTxnRequest { transactional_id: id.clone(), producer_id, producer_epoch, group_id: id.clone() };
    let offsets =
        indexes.map(|partition_index| TxnOffsetCommitRequestPartition { partition_index, ..Default::default() });
    let commit = TxnOffsetCommitRequest {
        transactional_id: id.clone(),
        group_id: id.clone(),
        producer_id,
        producer_epoch,
        topics: vec![TxnOffsetCommitRequestTopic { name, topic_id: fixture.topic.id, partitions: offsets.collect() }],
        ..Default::default()
    };
    let end = EndTxnRequest { transactional_id: id, producer_id, producer_epoch, committed: true };
    let mut rest = cycle!(add_offsets, commit => topics.partitions, end);
    Ok(Box::new(move |fixture| begin(fixture, &add_partitions).and_then(|()| rest(fixture))))
}

/// Retries until the markers of the previous transaction are written.
fn begin(fixture: &mut Fixture, request: &AddPartitionsToTxnRequest) -> Result<()> {
    let codes = |response: &AddPartitionsToTxnResponse| -> Vec<_> {
        let results = response.results_by_topic_v3_and_below.iter().flat_map(|topic| &topic.results_by_partition);
        results.map(|result| result.partition_error_code).collect()
    };
    let response = fixture.call_retrying(request, |it| codes(it).contains(&code::CONCURRENT_TRANSACTIONS))?;
    codes(&response).into_iter().try_for_each(|code| check(code, "AddPartitionsToTxn"))
}

/// Retries while Kafka waits for its next block of producer ids.
fn init_idempotent(fixture: &mut Fixture) -> Result<i64> {
    let request = InitProducerIdRequest::default();
    let response = fixture.call_retrying(&request, |it| it.error_code == code::COORDINATOR_LOAD_IN_PROGRESS)?;
    check(response.error_code, "InitProducerId").map(|()| response.producer_id)
}
