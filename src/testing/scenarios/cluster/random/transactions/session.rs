//! One session of a transactional producer, with transaction version 1 or 2. It retries forever whatever real clients
//! retry, and occasionally sends a delayed duplicate of a request.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::TxnRunState;
use super::history::{RecordTag, SessionId, Txn};
use super::reader::value_of;
use super::requests::{CoordinatorRequest, LateDuplicate};
use crate::host::Instant;
use crate::model::{ProducerEpoch, ProducerId, Sequence};
use crate::protocol::record::BatchBuilder;
use crate::protocol::wire::Request;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::init_producer_id::InitProducerIdRequest;
use crate::protocol::wire::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use crate::protocol::wire::transaction::add_offsets_to_txn::AddOffsetsToTxnRequest;
use crate::protocol::wire::transaction::add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnTopic};
use crate::protocol::wire::transaction::end_txn::EndTxnRequest;
use crate::protocol::wire::transaction::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use crate::server::api::code;
use crate::testing::scenarios::cluster::harness::RETRIABLE;
use crate::testing::scenarios::cluster::random::checker::Partition;
use crate::testing::scenarios::cluster::random::client::{Client, TIMEOUT_MS};
use crate::testing::scenarios::cluster::random::shape::{PARTITIONS, one_of};

/// The session got a non-retriable error, which the history has confirmed to be justified.
pub struct SessionError;

struct TxnBatch {
    partition: Partition,
    stamps: Vec<RecordTag>,
    bytes: Bytes,
}

pub struct ProducerSession {
    pub client: Client,
    pub shared: Rc<TxnRunState>,
    pub id: SessionId,
    pub timeout: Duration,
    is_v2: bool,
    producer_id: i64,
    producer_epoch: i16,
    sequences: BTreeMap<Partition, i32>,
    /// Keyed by group, with `None` for the transaction coordinator.
    coordinators: BTreeMap<Option<String>, i32>,
    /// The partitions added to the open transaction, for transaction version 1.
    added: BTreeSet<Partition>,
    /// Whether the coordinator may know of the transaction.
    pub is_open: bool,
    /// Any open transaction began after this time, even if a delayed duplicate began it.
    closed_at: Instant,
    /// With transaction version 1: a request is still in flight, and only a new epoch keeps it out of the next
    /// transaction.
    needs_epoch: bool,
}

impl ProducerSession {
    pub fn new(mut client: Client, shared: Rc<TxnRunState>, name: &'static str, timeout: Duration) -> Self {
        let (id, is_v2) = (shared.history.borrow_mut().sessions.start(name), client.rng.bool());
        let (sequences, coordinators, added) = Default::default();
        Self {
            closed_at: client.host.now(),
            client,
            shared,
            id,
            timeout,
            is_v2,
            producer_id: -1,
            producer_epoch: -1,
            sequences,
            coordinators,
            added,
            is_open: false,
            needs_epoch: false,
        }
    }

    /// Gets the first producer epoch, or bumps it (KIP-360).
    pub async fn init(&mut self) -> Result<(), SessionError> {
        let request = InitProducerIdRequest {
            transactional_id: Some(self.id.name.into()),
            transaction_timeout_ms: self.timeout.as_millis() as i32,
            producer_id: self.producer_id,
            producer_epoch: self.producer_epoch,
        };
        let (sent_at, response) = (self.client.host.now(), self.call_coordinator(&request).await?);
        (self.closed_at, self.needs_epoch) = (sent_at, false);
        self.adopt(response.producer_id, response.producer_epoch);
        Ok(())
    }

    fn adopt(&mut self, producer: i64, epoch: i16) {
        tracing::info!(
            "{} is producer {producer} in epoch {epoch}, with transaction version {}",
            self.id,
            1 + u8::from(self.is_v2)
        );
        self.shared.check(|history| history.sessions.granted(self.id, producer, epoch));
        (self.producer_id, self.producer_epoch) = (producer, epoch);
        self.sequences.clear();
    }

    pub async fn begin(&mut self) -> Result<Txn, SessionError> {
        if self.needs_epoch {
            self.init().await?;
        }
        let txn = self.shared.history.borrow_mut().begin(self.id, self.producer_epoch);
        tracing::info!("{} begins {txn}", self.id);
        Ok(txn)
    }

    /// Writes one batch to each of `partitions` until it is acknowledged, with one request per leader.
    pub async fn write(&mut self, txn: Txn, partitions: &[Partition]) -> Result<(), SessionError> {
        self.add(partitions).await?;
        let mut batches: Vec<_> = partitions.iter().map(|&partition| self.make_batch(txn, partition)).collect();
        while let Some(first) = batches.first().map(|batch| batch.partition) {
            let Some(leader) = self.leader_of(first) else {
                self.shared.note(self.id, format_args!("{first} has no leader"));
                self.client.refresh_leader(first, None).await;
                continue;
            };
            let led = batches.extract_if(.., |batch| self.leader_of(batch.partition) == Some(leader)).collect();
            let unacknowledged = self.produce(leader, led).await?;
            if let Some(batch) = unacknowledged.first() {
                self.client.refresh_leader(batch.partition, None).await;
            }
            batches.extend(unacknowledged);
        }
        Ok(())
    }

    /// Abandons a batch that is still in flight, after which a client can only abort.
    pub async fn write_and_abandon(&mut self, txn: Txn, partition: Partition) -> Result<(), SessionError> {
        self.add(&[partition]).await?;
        let batch = self.make_batch(txn, partition);
        if let Some(leader) = self.leader_of(partition) {
            self.send_late(leader, self.produce_version(), self.produce_request(&[batch]));
        }
        self.needs_epoch = !self.is_v2;
        Ok(())
    }

    fn leader_of(&self, partition: Partition) -> Option<i32> {
        self.client.view(partition)?.leader
    }

    async fn add(&mut self, partitions: &[Partition]) -> Result<(), SessionError> {
        let new: Vec<_> = partitions.iter().filter(|&&partition| self.added.insert(partition)).collect();
        if !self.is_v2 && !new.is_empty() {
            let topic = |same: &[&Partition]| AddPartitionsToTxnTopic {
                name: same[0].topic.into(),
                partitions: same.iter().map(|partition| partition.index).collect(),
            };
            let request = AddPartitionsToTxnRequest {
                v3_and_below_transactional_id: self.id.name.into(),
                v3_and_below_producer_id: self.producer_id,
                v3_and_below_producer_epoch: self.producer_epoch,
                v3_and_below_topics: new.chunk_by(|a, b| a.topic == b.topic).map(topic).collect(),
                ..Default::default()
            };
            self.call_coordinator(&request).await?;
        }
        self.is_open = true;
        Ok(())
    }

    fn make_batch(&mut self, txn: Txn, partition: Partition) -> TxnBatch {
        let (Client { rng, host, .. }, mut builder) = (&mut self.client, BatchBuilder::default());
        let (count, sequence) = (rng.i32(1..=3), self.sequences.entry(partition).or_default());
        builder.producer(ProducerId(self.producer_id), ProducerEpoch(self.producer_epoch), Sequence(*sequence));
        builder.transactional();
        *sequence += count;
        let record = |_| {
            // The key range drifts, so that most keys are overwritten and the last value of some is aborted.
            let key = txn.0 / 4 + rng.u32(..4);
            let stamp = self.shared.history.borrow_mut().writing(txn, partition, key);
            builder.record(host.wall_time(), Some(&key.to_be_bytes()), Some(&value_of(stamp, rng.usize(..200))));
            stamp
        };
        let stamps = (0..count).map(record).collect();
        TxnBatch { partition, stamps, bytes: builder.build().into() }
    }

    fn produce_version(&self) -> i16 {
        if self.is_v2 { 12 } else { 11 }
    }

    fn produce_request(&self, batches: &[TxnBatch]) -> ProduceRequest {
        let data = |it: &TxnBatch| PartitionProduceData { index: it.partition.index, records: Some(it.bytes.clone()) };
        let topic = |same: &[TxnBatch]| TopicProduceData {
            name: same[0].partition.topic.into(),
            partition_data: same.iter().map(data).collect(),
            ..Default::default()
        };
        let topic_data = batches.chunk_by(|a, b| a.partition.topic == b.partition.topic).map(topic).collect();
        ProduceRequest { transactional_id: Some(self.id.name.into()), acks: -1, timeout_ms: TIMEOUT_MS, topic_data }
    }

    /// Makes one attempt. Returns the batches that need a retry.
    async fn produce(&mut self, leader: i32, mut batches: Vec<TxnBatch>) -> Result<Vec<TxnBatch>, SessionError> {
        batches.sort_by_key(|batch| batch.partition);
        let (version, request) = (self.produce_version(), self.produce_request(&batches));
        self.maybe_duplicate(leader, version, &request);
        let Some(response) = self.client.call(leader, version, &request).await else {
            self.shared.note(self.id, format_args!("broker {leader} did not answer Produce"));
            return Ok(batches);
        };
        let mut unacknowledged = Vec::new();
        for batch in batches {
            let topic = response.responses.iter().filter(|topic| topic.name == batch.partition.topic);
            let mut results = topic.flat_map(|topic| &topic.partition_responses);
            let result = results.find(|it| it.index == batch.partition.index).expect("every partition is answered");
            let code = result.error_code;
            if code == code::NONE {
                for (offset, &stamp) in (result.base_offset..).zip(&batch.stamps) {
                    self.shared.check(|history| history.written(batch.partition, stamp, offset));
                }
                continue;
            }
            self.shared.note(self.id, format_args!("broker {leader} answered {code} for {}", batch.partition));
            // A batch is out of order at a stale leader that lacks the previous one.
            let is_retriable = RETRIABLE.contains(&code) || code == code::OUT_OF_ORDER_SEQUENCE_NUMBER;
            if !(is_retriable || self.is_v2 && code == code::CONCURRENT_TRANSACTIONS) {
                self.needs_epoch = !self.is_v2;
                return Err(self.fatal_error("Produce", code));
            }
            unacknowledged.push(batch);
        }
        Ok(unacknowledged)
    }

    /// Returns the broker that accepted the offset.
    pub async fn stage_offset(&mut self, txn: Txn, group: &str) -> Result<i32, SessionError> {
        let (transactional_id, group_id) = (self.id.name.to_owned(), group.to_owned());
        let Self { producer_id, producer_epoch, .. } = *self;
        if !self.is_v2 {
            let (transactional_id, group_id) = (transactional_id.clone(), group_id.clone());
            self.call_coordinator(&AddOffsetsToTxnRequest { transactional_id, producer_id, producer_epoch, group_id })
                .await?;
        }
        self.is_open = true;
        let partitions = vec![TxnOffsetCommitRequestPartition { committed_offset: txn.0.into(), ..Default::default() }];
        let topics =
            vec![TxnOffsetCommitRequestTopic { name: PARTITIONS[0].topic.into(), partitions, ..Default::default() }];
        let request = TxnOffsetCommitRequest {
            transactional_id,
            group_id,
            producer_id,
            producer_epoch,
            topics,
            ..Default::default()
        };
        self.shared.history.borrow_mut().staging(txn, group);
        self.call_coordinator(&request).await?;
        self.shared.check(|history| history.staged(txn));
        Ok(self.coordinators[&Some(request.group_id)])
    }

    pub async fn end(&mut self, txn: Txn, committed: bool) -> Result<(), SessionError> {
        let Self { producer_id, producer_epoch, .. } = *self;
        let request = EndTxnRequest { transactional_id: self.id.name.into(), producer_id, producer_epoch, committed };
        tracing::info!("{} {} {txn}", self.id, if committed { "commits" } else { "aborts" });
        if committed {
            self.shared.history.borrow_mut().committing(txn);
        }
        let (sent_at, mut response) = (self.client.host.now(), self.call_coordinator(&request).await?);
        self.shared.check(|history| history.ended(txn, committed));
        if self.client.rng.u8(..10) == 0 {
            // Retry as if the response had been lost.
            response = self.call_coordinator(&request).await?;
        }
        (self.closed_at, self.is_open) = (sent_at, false);
        self.added.clear();
        if self.is_v2 {
            self.adopt(response.producer_id, response.producer_epoch);
        }
        Ok(())
    }

    /// Sends a request to its coordinator until it succeeds or fails with a non-retriable error.
    async fn call_coordinator<R: CoordinatorRequest>(&mut self, request: &R) -> Result<R::Response, SessionError> {
        let (version, group) = (R::VERSION_BY_TXN_VERSION[usize::from(self.is_v2)], request.group().map(String::from));
        let late_duplicate = match request.late_duplicate() {
            LateDuplicate::AffectsNextTxn if self.is_v2 => LateDuplicate::IsHarmless,
            late_duplicate => late_duplicate,
        };
        loop {
            let broker = self.coordinator(&group).await;
            if late_duplicate == LateDuplicate::IsHarmless {
                self.maybe_duplicate(broker, version, request);
            }
            let response = self.client.call(broker, version, request).await;
            let code = response.as_ref().map(R::code);
            if let Some(response) = response.filter(|_| code == Some(code::NONE)) {
                return Ok(response);
            }
            self.shared.note(self.id, format_args!("broker {broker} answered {} with {code:?}", R::NAME));
            match code {
                Some(code::CONCURRENT_TRANSACTIONS | code::COORDINATOR_LOAD_IN_PROGRESS) => {}
                Some(code::UNKNOWN_TOPIC_OR_PARTITION) => {}
                Some(code::COORDINATOR_NOT_AVAILABLE | code::NOT_COORDINATOR | code::REQUEST_TIMED_OUT) | None => {
                    self.coordinators.remove(&group);
                }
                Some(code) => return Err(self.fatal_error(R::NAME, code)),
            }
            match late_duplicate {
                LateDuplicate::AffectsNextTxn if code.is_none() => self.needs_epoch = true,
                LateDuplicate::Fences if code.is_none() => {
                    self.shared.history.borrow_mut().sessions.start_lost(self.id)
                }
                _ => {}
            }
            self.client.sleep_up_to(40).await;
        }
    }

    async fn coordinator(&mut self, group: &Option<String>) -> i32 {
        let (key, key_type) = group.clone().map_or((self.id.name.into(), 1), |group| (group, 0));
        let request = FindCoordinatorRequest { key, key_type, ..Default::default() };
        while !self.coordinators.contains_key(group) {
            let broker = self.client.any_node().0;
            let response = self.client.call(broker, 3, &request).await;
            match response.filter(|it| self.client.succeeded(broker, "FindCoordinator", it.error_code)) {
                Some(found) => _ = self.coordinators.insert(group.clone(), found.node_id),
                None => {
                    self.shared.note(self.id, format_args!("broker {broker} named no coordinator of {}", request.key));
                    self.client.sleep_up_to(120).await;
                }
            }
        }
        self.coordinators[group]
    }

    fn fatal_error(&self, request: &str, code: i16) -> SessionError {
        // The broker counts in whole milliseconds.
        let deadline = self.closed_at + (self.timeout - Duration::from_millis(1));
        let is_overdue = self.shared.may_jump_clocks || self.client.host.now() >= deadline;
        self.shared.check(|history| history.sessions.on_fatal_error(self.id, request, code, is_overdue));
        SessionError
    }

    fn maybe_duplicate<R: Request + Clone + 'static>(&mut self, broker: i32, version: i16, request: &R) {
        if self.client.rng.u8(..10) == 0 {
            self.send_late(broker, version, request.clone());
        }
    }

    /// Sends the request after a delay, on a separate connection, and ignores the response.
    fn send_late<R: Request + 'static>(&mut self, broker: i32, version: i16, request: R) {
        let (mut stray, id) = (self.client.fork(self.client.host.clone()), self.id);
        let delay = one_of(&mut self.client.rng, &[1, 10, 100, 1000]);
        self.client.host.spawn(async move {
            stray.sleep_up_to(delay).await;
            tracing::info!("a delayed request of {id}, with the API key {}, goes to broker {broker}", R::KEY);
            stray.call(broker, version, &request).await;
        });
    }
}
