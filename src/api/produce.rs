//! Produce. A connection's next Produce begins as soon as this one's batches have their offsets, so that one write can
//! take the batches of many.

use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::vec;

use bytes::Bytes;

use super::code::{self, Code};
use super::routing::{self, TopicRef};
use super::{Caller, Hangup};
use crate::broker::Broker;
use crate::group::OFFSETS_TOPIC;
use crate::host::Charge;
use crate::model::{Sequence, Timestamp, TopicName};
use crate::partition::{AppendRefusal, Assurance, Doubt, Receipt};
use crate::record::{self, BatchProducer, CheckedBatch, Rules};
use crate::wire::produce::{
    BatchIndexAndErrorMessage, PartitionProduceData, PartitionProduceResponse, ProduceRequest, ProduceResponse,
    TopicProduceData, TopicProduceResponse,
};
use crate::wire::{self, RequestHeader, Writer};

/// What a batch costs beyond its bytes, in the reply and in the queues on its way to the disk.
const BATCH_OVERHEAD_BYTES: usize = 512;
/// How long one request may check batches before the shard's other work has a turn. Unpacking can take that long.
const TURN: Duration = Duration::from_millis(1);
/// The clock is read after a compressed batch, or after this many plain bytes.
const UNTIMED_BYTES: usize = 256 << 10;

pub struct Producing {
    header: RequestHeader,
    acks: i16,
    topics: vec::IntoIter<TopicProduceData>,
    /// What is left of the last topic in `answers`.
    partitions: vec::IntoIter<PartitionProduceData>,
    answers: Vec<TopicProduceResponse>,
    /// Batches are numbered in the order of the request.
    next_slot: usize,
    receipt: Rc<Receipt>,
}

/// The first batches of producers that one connection has sent before their partitions were led here. A partition
/// takes any sequence from a producer that it does not know, so the batch behind one of these could overtake it.
#[derive(Default)]
pub struct Misdirected(Vec<(u64, BatchProducer)>);

impl Misdirected {
    /// Beyond it the oldest is forgotten.
    const LENGTH_MAX: usize = 64;

    fn key(topic: &str, index: i32) -> u64 {
        twox_hash::XxHash64::oneshot(index as u64, TopicName::clip(topic).as_bytes())
    }

    fn note(&mut self, topic: &str, index: i32, records: &[u8]) {
        let producer = record::BatchHeader::view(records).and_then(record::BatchHeader::producer);
        if let Some(first) = producer.filter(|producer| producer.first == Sequence(0)) {
            self.0.drain(..usize::from(self.0.len() == Self::LENGTH_MAX));
            self.0.push((Self::key(topic, index), first));
        }
    }

    fn take(&mut self, topic: &str, index: i32) -> impl Iterator<Item = BatchProducer> {
        let key = (!self.0.is_empty()).then(|| Self::key(topic, index));
        self.0.extract_if(.., move |(its, _)| Some(*its) == key).map(|(_, first)| first)
    }
}

struct Refused {
    code: Code,
    message: Option<String>,
    record_index: Option<i32>,
}

impl From<Code> for Refused {
    fn from(code: Code) -> Self {
        Self { code, message: None, record_index: None }
    }
}

impl From<record::Refusal> for Refused {
    fn from(refusal: record::Refusal) -> Self {
        Self {
            code: code::of_batch(refusal.kind()),
            message: Some(refusal.to_string()),
            record_index: refusal.record_index(),
        }
    }
}

impl From<AppendRefusal> for Refused {
    fn from(refusal: AppendRefusal) -> Self {
        Self { code: code::of_append(refusal), message: Some(refusal.to_string()), record_index: None }
    }
}

impl From<Doubt> for Refused {
    fn from(doubt: Doubt) -> Self {
        Self { code: code::of_doubt(doubt), message: Some(doubt.to_string()), record_index: None }
    }
}

impl Refused {
    fn answer(self, broker: &Broker, topic: &str, index: i32, version: i16) -> PartitionProduceResponse {
        let blame =
            |batch_index| BatchIndexAndErrorMessage { batch_index, batch_index_error_message: self.message.clone() };
        PartitionProduceResponse {
            index,
            error_code: if version < 4 { code::without_storage_error(self.code) } else { self.code },
            base_offset: -1,
            current_leader: TopicRef::Name(topic).leader_hint(broker, index, self.code).unwrap_or_default(),
            record_errors: self.record_index.map(blame).into_iter().collect(),
            error_message: self.message,
            ..Default::default()
        }
    }
}

impl Producing {
    /// `memory` is the charge for the frame, which is kept until its batches are written.
    pub fn new(frame: &Bytes, mut memory: Charge) -> Result<Self, Hangup> {
        let request = wire::decode_request::<ProduceRequest>(frame)?;
        let batches: usize = request.topic_data.iter().map(|topic| topic.partition_data.len().max(1)).sum();
        let overhead = batches * BATCH_OVERHEAD_BYTES;
        memory.set(memory.amount() + overhead);
        let patience = Duration::from_millis(request.timeout_ms.try_into().unwrap_or(0));
        let assurance = if request.acks == -1 { Assurance::Committed(patience) } else { Assurance::Written };
        Ok(Self {
            header: RequestHeader::peek(frame)?,
            acks: request.acks,
            answers: Vec::with_capacity(request.topic_data.len()),
            topics: request.topic_data.into_iter(),
            partitions: vec::IntoIter::default(),
            next_slot: 0,
            receipt: Receipt::new(assurance, memory, overhead),
        })
    }

    pub fn is_appended(&self) -> bool {
        self.topics.len() + self.partitions.len() == 0
    }

    /// Checks and appends batches until all are done or the turn is over.
    pub fn append_some(&mut self, broker: &Broker, caller: &Caller) {
        let (now, mut began, mut untimed) = (broker.host.wall_time(), None, 0);
        while let Some(data) = self.next_batch() {
            let records = data.records.unwrap_or_default();
            let is_packed = record::BatchHeader::view(&records).is_some_and(|it| it.codec() != record::Codec::None);
            untimed += if is_packed { UNTIMED_BYTES } else { records.len() + BATCH_OVERHEAD_BYTES };
            let answer = self.answer(broker, caller, data.index, records, now);
            self.answers.last_mut().expect("a batch has a topic").partition_responses.push(answer);
            self.next_slot += 1;
            if untimed >= UNTIMED_BYTES && !self.is_appended() {
                let time = broker.host.now();
                if time - *began.get_or_insert(time) >= TURN {
                    return;
                }
                untimed = 0;
            }
        }
    }

    fn next_batch(&mut self) -> Option<PartitionProduceData> {
        loop {
            if let Some(data) = self.partitions.next() {
                return Some(data);
            }
            let TopicProduceData { name, topic_id, partition_data } = self.topics.next()?;
            self.answers.push(TopicProduceResponse {
                name,
                topic_id,
                partition_responses: Vec::with_capacity(partition_data.len()),
            });
            self.partitions = partition_data.into_iter();
        }
    }

    fn answer(
        &self,
        broker: &Broker,
        caller: &Caller,
        index: i32,
        records: Bytes,
        now: Timestamp,
    ) -> PartitionProduceResponse {
        let topic = &self.answers.last().expect("a batch has a topic").name;
        let appended = self.append(broker, caller, topic, index, records, now);
        appended.unwrap_or_else(|refused| refused.answer(broker, topic, index, self.header.api_version))
    }

    fn append(
        &self,
        broker: &Broker,
        caller: &Caller,
        topic: &str,
        index: i32,
        records: Bytes,
        now: Timestamp,
    ) -> Result<PartitionProduceResponse, Refused> {
        if !(-1..=1).contains(&self.acks) {
            return Err(code::INVALID_REQUIRED_ACKS.into());
        }
        if topic == OFFSETS_TOPIC {
            let message = Some(format!("only the coordinators write to {OFFSETS_TOPIC}"));
            return Err(Refused { code: code::INVALID_TOPIC_EXCEPTION, message, record_index: None });
        }
        let mut misdirected = caller.misdirected.borrow_mut();
        let partition =
            TopicRef::Name(topic).led(broker, index, -1).inspect_err(|_| misdirected.note(topic, index, &records))?;
        misdirected.take(topic, index).for_each(|first| partition.expect_first(first));
        let config = partition.config();
        let rules = Rules {
            batch_bytes_max: config.max_message_bytes,
            unpacked_bytes_max: broker.config.batch_unpacked_max_bytes,
            zstd_allowed: self.header.api_version >= 7,
            now,
            before_max_ms: config.timestamp_before_max_ms,
            after_max_ms: config.timestamp_after_max_ms,
            log_append_time: config.log_append_time,
            keys_required: config.cleanup.compact,
            codec: config.codec.map(|codec| (codec, config.levels)),
        };
        let batch = CheckedBatch::parse(records, &rules)?;
        if batch.is_transactional() {
            let message = Some("the partition is in no transaction".into());
            return Err(Refused { code: code::INVALID_TXN_STATE, message, record_index: None });
        }
        let (base, appended_at) = partition.append(batch, now, &self.receipt, self.next_slot)?;
        Ok(PartitionProduceResponse {
            index,
            base_offset: base.0,
            log_append_time_ms: if rules.log_append_time { appended_at.0 } else { -1 },
            log_start_offset: partition.start().0,
            ..Default::default()
        })
    }

    /// Once every batch is assured or in doubt, adds the reply to `replies`, if the client wants one.
    pub fn poll_reply(
        &mut self,
        cx: &Context<'_>,
        broker: &Broker,
        caller: &Caller,
        replies: &mut Writer,
    ) -> Poll<Result<(), Hangup>> {
        assert!(self.is_appended());
        let doubts = ready!(self.receipt.poll_doubts(cx));
        let mut response = ProduceResponse { responses: std::mem::take(&mut self.answers), ..Default::default() };
        if !doubts.is_empty() {
            let mut answers = Vec::new();
            for TopicProduceResponse { name, partition_responses, .. } in &mut response.responses {
                answers.extend(partition_responses.iter_mut().map(|answer| (name.as_str(), answer)));
            }
            for (slot, doubt) in doubts {
                let (topic, answer) = &mut answers[slot];
                **answer = Refused::from(doubt).answer(broker, topic, answer.index, self.header.api_version);
            }
        }
        let answers = || response.responses.iter().flat_map(|topic| &topic.partition_responses);
        if let Some(failed) = answers().find(|answer| answer.error_code != code::NONE) {
            if self.acks == 0 {
                return Poll::Ready(Err(Hangup::Unacknowledged(failed.error_code)));
            }
            response.node_endpoints =
                routing::addresses(broker, &caller.listener, answers().map(|it| it.current_leader.leader_id));
        }
        if self.acks != 0 {
            wire::encode_response::<ProduceRequest>(replies, self.header, &response);
        }
        Poll::Ready(Ok(()))
    }
}
