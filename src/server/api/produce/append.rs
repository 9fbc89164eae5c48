//! Validates and appends the batches of one request that are for this core, and waits for their acknowledgements.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::vec;

use bytes::Bytes;

use super::authorize::TopicAuthz;
use super::error::{BatchValidator, ProduceError};
use super::topic_of;
use super::verification::{self, ADDS_PARTITIONS, PendingVerification, VerificationFuture};
use crate::config::{SEGMENT_BYTES_MIN, TopicConfig};
use crate::coordinator::rpc::VerificationError;
use crate::host::Charge;
use crate::metrics;
use crate::model::{Offset, Timestamp};
use crate::protocol::record::{self, BatchRules, CheckedBatch};
use crate::protocol::wire::millis;
use crate::protocol::wire::produce::{
    ACKS_ALL, PartitionProduceData, PartitionProduceResponse, ProduceRequest, TopicProduceData, TopicProduceResponse,
};
use crate::replica::manager::ReplicaManager;
use crate::replica::partition::{AckLevel, DelayedProduce, Partition};
use crate::server::api::code::{self, Code};
use crate::server::api::routing::{TopicRef, Writable};
use crate::server::api::{Api, Caller};

const KNOWS_ZSTD: i16 = 7;
/// The memory charged for a batch besides its bytes, for the response and the queues on its way to the disk.
const BATCH_OVERHEAD_BYTES: usize = 512;
/// How long one request may validate batches before it yields to the shard's other tasks. Decompression can take that
/// long.
const YIELD_AFTER: Duration = Duration::from_millis(1);
/// The clock is read after a compressed batch, or after this many plain bytes.
const UNTIMED_BYTES: usize = 256 << 10;

/// What a topic accepts.
#[inline]
pub fn batch_rules(broker: &ReplicaManager, config: &TopicConfig, now: Timestamp) -> BatchRules {
    BatchRules {
        batch_bytes_max: config.max_message_bytes,
        decompressed_bytes_max: broker.config.batch_unpacked_max_bytes,
        record_bytes_max: config.max_decompressed_message_bytes,
        zstd_allowed: true,
        now,
        before_max_ms: config.timestamp_before_max_ms,
        after_max_ms: config.timestamp_after_max_ms,
        log_append_time: config.log_append_time,
        keys_required: config.cleanup.compact,
        codec: config.codec.map(|codec| (codec, config.levels)),
    }
}

pub struct Appends {
    version: i16,
    acks: i16,
    authz: TopicAuthz,
    validator: BatchValidator,
    topics: vec::IntoIter<TopicProduceData>,
    /// The partitions of the last topic in `responses`, which shows how many are done.
    partitions: Vec<PartitionProduceData>,
    is_appended: bool,
    responses: Vec<TopicProduceResponse>,
    /// Batches are numbered in the order of the request.
    next_slot: usize,
    delayed: Rc<DelayedProduce>,
    /// No batch is appended while the transaction's coordinator is verifying the partitions.
    verifying: Option<VerificationFuture>,
    verifications: VecDeque<PendingVerification>,
}

impl Appends {
    /// `memory` is the charge for the records, which is kept until they are written.
    pub fn new(api: &Api, request: ProduceRequest, version: i16, authz: TopicAuthz, mut memory: Charge) -> Self {
        let batches: usize = request.topic_data.iter().map(|topic| topic.partition_data.len().max(1)).sum();
        let overhead = batches * BATCH_OVERHEAD_BYTES;
        memory.set(memory.amount() + overhead);
        let timeout = millis(request.timeout_ms);
        let ack_level = if request.acks == ACKS_ALL { AckLevel::Committed(timeout) } else { AckLevel::Written };
        Self {
            version,
            verifying: verification::start(api, &request, &authz, version, memory.amount()),
            authz,
            validator: BatchValidator::default(),
            verifications: VecDeque::new(),
            acks: request.acks,
            responses: Vec::with_capacity(request.topic_data.len()),
            topics: request.topic_data.into_iter(),
            partitions: Vec::new(),
            is_appended: false,
            next_slot: 0,
            delayed: DelayedProduce::new(ack_level, memory, overhead),
        }
    }

    pub fn is_appended(&self) -> bool {
        self.is_appended
    }

    /// Validates and appends batches until all are done or it is time to yield, and then wakes itself for the rest.
    pub fn append_some(&mut self, cx: &mut Context<'_>, broker: &ReplicaManager, caller: &Caller, now: Timestamp) {
        if let Some(verifying) = &mut self.verifying {
            let Poll::Ready(verifications) = verifying.as_mut().poll(cx) else { return };
            (self.verifying, self.verifications) = (None, verifications);
        }
        let (mut began, mut untimed) = (None, 0);
        // The topic of the last batch, with its position in the request.
        let mut found: Option<(usize, Result<Writable, Code>)> = None;
        while let Some((index, records)) = self.next_batch() {
            let is_compressed = record::BatchHeader::view(&records).is_some_and(|it| it.codec() != record::Codec::None);
            untimed += if is_compressed { UNTIMED_BYTES } else { records.len() + BATCH_OVERHEAD_BYTES };
            let verification = self.verifications.pop_front_if(|verification| verification.slot == self.next_slot);
            let (version, last) = (self.version, self.responses.last().expect("a batch has a topic"));
            let topic = topic_of(version, &last.name, last.topic_id);
            found.take_if(|(position, _)| *position != self.responses.len());
            let (_, writable) = found.get_or_insert_with(|| (self.responses.len(), topic.writable(broker)));
            let led = writable.as_ref().map_err(|code| *code).and_then(|writable| writable.led(index));
            let response = self
                .admit(caller, topic, index, led, &records)
                .and_then(|partition| self.append(broker, partition, records, verification, now))
                .map(|(response, bytes)| {
                    writable.iter().for_each(|topic| topic.traffic().produced_bytes.add(bytes));
                    response
                })
                .unwrap_or_else(|refused| refused.into_response(broker, caller, topic, index, version));
            self.responses.last_mut().expect("a batch has a topic").partition_responses.push(response);
            self.next_slot += 1;
            if untimed >= UNTIMED_BYTES && (self.topics.len() > 0 || self.next_of_topic().is_some()) {
                let time = broker.host.now();
                if time - *began.get_or_insert(time) >= YIELD_AFTER {
                    return cx.waker().wake_by_ref();
                }
                untimed = 0;
            }
        }
    }

    fn next_of_topic(&mut self) -> Option<&mut PartitionProduceData> {
        self.partitions.get_mut(self.responses.last()?.partition_responses.len())
    }

    /// Takes the first batch without a response, and the index of its partition.
    fn next_batch(&mut self) -> Option<(i32, Bytes)> {
        loop {
            if let Some(data) = self.next_of_topic() {
                return Some((data.index, data.records.take().unwrap_or_default()));
            }
            let Some(TopicProduceData { name, topic_id, partition_data }) = self.topics.next() else {
                (self.partitions, self.is_appended) = (Vec::new(), true);
                return None;
            };
            self.responses.push(TopicProduceResponse {
                name,
                topic_id,
                partition_responses: Vec::with_capacity(partition_data.len()),
            });
            self.partitions = partition_data;
        }
    }

    fn admit<'a>(
        &self,
        caller: &Caller,
        topic: TopicRef<'_>,
        index: i32,
        led: Result<&'a Rc<Partition>, Code>,
        records: &[u8],
    ) -> Result<&'a Rc<Partition>, ProduceError> {
        let early = &caller.early_first_batches;
        self.authz.on(self.responses.len() - 1).inspect_err(|_| early.record(topic, index, records))?;
        if !(-1..=1).contains(&self.acks) {
            return Err(code::INVALID_REQUIRED_ACKS.into());
        }
        let partition = led.inspect_err(|_| early.record(topic, index, records))?;
        early.take(topic, index, |first| partition.note_unvalidated(first));
        Ok(partition)
    }

    /// Also returns the size of the batch as it is stored.
    fn append(
        &self,
        broker: &ReplicaManager,
        partition: &Rc<Partition>,
        records: Bytes,
        verification: Option<PendingVerification>,
        now: Timestamp,
    ) -> Result<(PartitionProduceResponse, u64), ProduceError> {
        let config = partition.config();
        let rules = BatchRules { zstd_allowed: self.version >= KNOWS_ZSTD, ..batch_rules(broker, &config, now) };
        let batch = self.validator.parse(records, &rules, partition)?;
        // Segments made tiny by `internal.segment.bytes` accept the same batches as the smallest normal segment.
        if batch.len() > config.segment_bytes.max(SEGMENT_BYTES_MIN) as usize {
            return Err(code::RECORD_LIST_TOO_LARGE.into());
        }
        let (bytes, count) = (batch.len() as u64, batch.offset_count().unsigned_abs());
        let (base, appended_at) = match verification {
            None => (partition.append(batch, now, &self.delayed, self.next_slot))
                .map_err(|error| ProduceError::of_append(error, partition))?,
            Some(verification) => self.append_verified(partition, batch, verification, now)?,
        };
        metrics::with(|meters| {
            meters.produced_bytes.add(bytes);
            meters.produced_records.add(count);
        });
        let response = PartitionProduceResponse {
            index: partition.log().id().index,
            base_offset: base.0,
            log_append_time_ms: if rules.log_append_time { appended_at.0 } else { -1 },
            log_start_offset: partition.log_start_offset().0,
            ..Default::default()
        };
        Ok((response, bytes))
    }

    fn append_verified(
        &self,
        partition: &Rc<Partition>,
        batch: CheckedBatch,
        verification: PendingVerification,
        now: Timestamp,
    ) -> Result<(Offset, Timestamp), ProduceError> {
        let is_same = verification.partition.is_some_and(|requested| Rc::ptr_eq(partition, &requested));
        let verified = if is_same { verification.verified } else { Err(VerificationError::Unavailable) };
        if let Err(VerificationError::Unavailable | VerificationError::Concurrent) = verified {
            // The next batch may find the coordinator available again, and must not overtake this one's retry.
            batch.producer().into_iter().for_each(|first| partition.note_unvalidated(first));
        }
        let is_v2 = self.version >= ADDS_PARTITIONS;
        let appended = match verified.map_err(|error| ProduceError::of_verification(error, self.version))? {
            Some(guard) => partition.append_verified(batch, guard, is_v2, now, &self.delayed, self.next_slot),
            None => partition.append(batch, now, &self.delayed, self.next_slot),
        };
        appended.map_err(|error| ProduceError::of_append(error, partition))
    }

    /// Ready once every batch is acknowledged or has failed. There is one response for each topic of the request.
    pub fn poll_responses(
        &mut self,
        cx: &Context<'_>,
        broker: &ReplicaManager,
        caller: &Caller,
    ) -> Poll<Vec<TopicProduceResponse>> {
        assert!(self.is_appended());
        let errors = ready!(self.delayed.poll_errors(cx));
        let mut topics = std::mem::take(&mut self.responses);
        if !errors.is_empty() {
            let mut responses = Vec::new();
            for TopicProduceResponse { name, topic_id, partition_responses } in &mut topics {
                let topic = topic_of(self.version, name, *topic_id);
                responses.extend(partition_responses.iter_mut().map(|response| (topic, response)));
            }
            for (slot, error) in errors {
                let (topic, response) = &mut responses[slot];
                **response =
                    ProduceError::from(error).into_response(broker, caller, *topic, response.index, self.version);
            }
        }
        Poll::Ready(topics)
    }
}
