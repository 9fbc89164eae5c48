//! Produce. A connection's next Produce begins as soon as this one's batches have their offsets, so that one write can
//! take the batches of many.

mod misdirected;
mod opening;
mod refused;
mod rights;
mod setbacks;

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::vec;

use bytes::Bytes;

pub use self::misdirected::Misdirected;
use self::opening::{ADDS_PARTITIONS, Enlisting, Opening};
use self::refused::Refused;
use self::rights::Rights;
pub use self::setbacks::Setbacks;
use super::code::{self, Code};
use super::routing::{self, TopicRef, Writable};
use super::{Api, Caller, Hangup};
use crate::config::SEGMENT_BYTES_MIN;
use crate::coordinator::rpc::EnlistRefusal;
use crate::host::{Charge, Instant};
use crate::metrics::{self, RequestKind};
use crate::model::{Offset, Timestamp, TopicId};
use crate::protocol::record::{self, CheckedBatch, Excerpt, Rules};
use crate::protocol::wire::produce::{
    ACKS_ALL, PartitionProduceData, PartitionProduceResponse, ProduceRequest, ProduceResponse, TopicProduceData,
    TopicProduceResponse,
};
use crate::protocol::wire::{self, RequestHeader, Writer, millis};
use crate::replica::manager::Broker;
use crate::replica::partition::{Assurance, Partition, Receipt};

const KNOWS_ZSTD: i16 = 7;
const BY_ID: i16 = 13;
/// What a batch costs beyond its bytes, in the reply and in the queues on its way to the disk.
const BATCH_OVERHEAD_BYTES: usize = 512;
/// How long one request may check batches before the shard's other work has a turn. Unpacking can take that long.
const TURN: Duration = Duration::from_millis(1);
/// The clock is read after a compressed batch, or after this many plain bytes.
const UNTIMED_BYTES: usize = 256 << 10;

pub struct Producing {
    header: RequestHeader,
    began: Instant,
    acks: i16,
    throttle_time_ms: i32,
    rights: Rights,
    topics: vec::IntoIter<TopicProduceData>,
    /// Those of the last topic in `answers`, which shows how many are done. They are dropped together, which is faster.
    partitions: Vec<PartitionProduceData>,
    /// Until every batch is appended.
    frame: Option<Excerpt>,
    answers: Vec<TopicProduceResponse>,
    /// Batches are numbered in the order of the request.
    next_slot: usize,
    receipt: Rc<Receipt>,
    /// No batch is appended while the transaction's coordinator is asked.
    enlisting: Option<Enlisting>,
    openings: VecDeque<Opening>,
}

fn topic_of(version: i16, name: &str, id: TopicId) -> TopicRef<'_> {
    if version >= BY_ID { TopicRef::Id(id) } else { TopicRef::Name(name) }
}

/// Counts the request, with its size field, against its quota. Returns the throttle in milliseconds.
fn charge_quota(api: &Api, caller: &Caller, frame: &Bytes) -> i32 {
    let (client_id, bytes, clock) = (wire::client_id(frame), size_of::<i32>() + frame.len(), || api.broker.host.now());
    caller.tally.on_produce(&api.meter, caller.principal(), &client_id, bytes, clock).as_millis() as i32
}

impl Producing {
    /// `memory` is the charge for the frame, which is kept until its batches are written.
    pub fn new(api: &Api, caller: &Caller, frame: Bytes, mut memory: Charge) -> Result<Self, Hangup> {
        let request = wire::decode_request::<ProduceRequest>(&frame)?;
        let batches: usize = request.topic_data.iter().map(|topic| topic.partition_data.len().max(1)).sum();
        let overhead = batches * BATCH_OVERHEAD_BYTES;
        memory.set(memory.amount() + overhead);
        let patience = millis(request.timeout_ms);
        let assurance = if request.acks == ACKS_ALL { Assurance::Committed(patience) } else { Assurance::Written };
        let header = RequestHeader::peek(&frame)?;
        let rights = Rights::of(api, caller, &request, header.api_version);
        Ok(Self {
            header,
            began: api.broker.host.turn_began(),
            enlisting: opening::enlist(api, &request, &rights, header.api_version, memory.amount()),
            rights,
            openings: VecDeque::new(),
            acks: request.acks,
            throttle_time_ms: if api.meter.has_quotas() { charge_quota(api, caller, &frame) } else { 0 },
            answers: Vec::with_capacity(request.topic_data.len()),
            topics: request.topic_data.into_iter(),
            partitions: Vec::new(),
            frame: Some(frame.into()),
            next_slot: 0,
            receipt: Receipt::new(assurance, memory, overhead),
        })
    }

    pub fn is_appended(&self) -> bool {
        self.frame.is_none()
    }

    /// Checks and appends batches until all are done or the turn is over, and arranges to be woken for the rest.
    pub fn append_some(&mut self, cx: &mut Context<'_>, broker: &Broker, caller: &Caller, now: Timestamp) {
        if let Some(enlisting) = &mut self.enlisting {
            let Poll::Ready(openings) = enlisting.as_mut().poll(cx) else { return };
            (self.enlisting, self.openings) = (None, openings);
        }
        let (mut began, mut untimed) = (None, 0);
        // The topic of the last batch, with its place in the request.
        let mut found: Option<(usize, Result<Writable, Code>)> = None;
        while let Some((index, records)) = self.next_batch() {
            let is_packed = record::BatchHeader::view(&records).is_some_and(|it| it.codec() != record::Codec::None);
            untimed += if is_packed { UNTIMED_BYTES } else { records.len() + BATCH_OVERHEAD_BYTES };
            let opening = self.openings.pop_front_if(|opening| opening.slot == self.next_slot);
            let (version, last) = (self.header.api_version, self.answers.last().expect("a batch has a topic"));
            let topic = topic_of(version, &last.name, last.topic_id);
            found.take_if(|(place, _)| *place != self.answers.len());
            let (_, writable) = found.get_or_insert_with(|| (self.answers.len(), topic.writable(broker)));
            let led = writable.as_ref().map_err(|code| *code).and_then(|writable| writable.led(index));
            let answer = self
                .admit(caller, topic, index, led, &records)
                .and_then(|partition| self.append(broker, partition, records, opening, now))
                .unwrap_or_else(|refused| refused.answer(broker, topic, index, version));
            self.answers.last_mut().expect("a batch has a topic").partition_responses.push(answer);
            self.next_slot += 1;
            if untimed >= UNTIMED_BYTES && (self.topics.len() > 0 || self.next_of_topic().is_some()) {
                let time = broker.host.now();
                if time - *began.get_or_insert(time) >= TURN {
                    return cx.waker().wake_by_ref();
                }
                untimed = 0;
            }
        }
    }

    fn next_of_topic(&self) -> Option<&PartitionProduceData> {
        self.partitions.get(self.answers.last()?.partition_responses.len())
    }

    /// The first batch without an answer, and the index of its partition.
    fn next_batch(&mut self) -> Option<(i32, Excerpt)> {
        loop {
            if let Some(data) = self.next_of_topic() {
                return Some((data.index, self.frame.as_ref()?.share(data.records.as_deref().unwrap_or_default())));
            }
            let Some(TopicProduceData { name, topic_id, partition_data }) = self.topics.next() else {
                (self.partitions, self.frame) = (Vec::new(), None);
                return None;
            };
            self.answers.push(TopicProduceResponse {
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
    ) -> Result<&'a Rc<Partition>, Refused> {
        let mut misdirected = caller.misdirected.borrow_mut();
        self.rights.on(self.answers.len() - 1).inspect_err(|_| misdirected.note(topic, index, records))?;
        if !(-1..=1).contains(&self.acks) {
            return Err(code::INVALID_REQUIRED_ACKS.into());
        }
        let partition = led.inspect_err(|_| misdirected.note(topic, index, records))?;
        misdirected.take(topic, index).for_each(|first| partition.expect_first(first));
        Ok(partition)
    }

    fn append(
        &self,
        broker: &Broker,
        partition: &Rc<Partition>,
        records: Excerpt,
        opening: Option<Opening>,
        now: Timestamp,
    ) -> Result<PartitionProduceResponse, Refused> {
        let config = partition.config();
        let rules = Rules {
            batch_bytes_max: config.max_message_bytes,
            unpacked_bytes_max: broker.config.batch_unpacked_max_bytes,
            zstd_allowed: self.header.api_version >= KNOWS_ZSTD,
            now,
            before_max_ms: config.timestamp_before_max_ms,
            after_max_ms: config.timestamp_after_max_ms,
            log_append_time: config.log_append_time,
            keys_required: config.cleanup.compact,
            codec: config.codec.map(|codec| (codec, config.levels)),
        };
        let batch = CheckedBatch::parse(records, &rules).map_err(|refusal| Refused::of_batch(refusal, partition))?;
        // The tiny segments of `internal.segment.bytes` take what the smallest ordinary one does.
        if batch.len() > config.segment_bytes.max(SEGMENT_BYTES_MIN) as usize {
            return Err(code::RECORD_LIST_TOO_LARGE.into());
        }
        let (bytes, count) = (batch.len() as u64, batch.records().unsigned_abs());
        let (base, appended_at) = match opening {
            None => (partition.append(batch, now, &self.receipt, self.next_slot))
                .map_err(|refusal| Refused::of_append(refusal, partition))?,
            Some(opening) => self.open(partition, batch, opening, now)?,
        };
        metrics::with(|meters| {
            meters.produced_bytes.add(bytes);
            meters.produced_records.add(count);
        });
        Ok(PartitionProduceResponse {
            index: partition.log().id().index,
            base_offset: base.0,
            log_append_time_ms: if rules.log_append_time { appended_at.0 } else { -1 },
            log_start_offset: partition.start().0,
            ..Default::default()
        })
    }

    fn open(
        &self,
        partition: &Rc<Partition>,
        batch: CheckedBatch,
        opening: Opening,
        now: Timestamp,
    ) -> Result<(Offset, Timestamp), Refused> {
        let is_same = opening.partition.is_some_and(|asked| Rc::ptr_eq(partition, &asked));
        let clearance = if is_same { opening.clearance } else { Err(EnlistRefusal::Unavailable) };
        if let Err(EnlistRefusal::Unavailable | EnlistRefusal::Concurrent) = clearance {
            // The batch behind this one may find the coordinator back, and must not overtake its retry.
            batch.producer().into_iter().for_each(|first| partition.expect_first(first));
        }
        let is_v2 = self.header.api_version >= ADDS_PARTITIONS;
        let appended = match clearance.map_err(|refusal| Refused::of_enlistment(refusal, self.header.api_version))? {
            Some(check) => partition.append_checked(batch, check, is_v2, now, &self.receipt, self.next_slot),
            None => partition.append(batch, now, &self.receipt, self.next_slot),
        };
        appended.map_err(|refusal| Refused::of_append(refusal, partition))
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
        let (responses, throttle_time_ms) = (std::mem::take(&mut self.answers), self.throttle_time_ms);
        let mut response = ProduceResponse { responses, throttle_time_ms, ..Default::default() };
        if !doubts.is_empty() {
            let mut answers = Vec::new();
            for TopicProduceResponse { name, topic_id, partition_responses } in &mut response.responses {
                let topic = topic_of(self.header.api_version, name, *topic_id);
                answers.extend(partition_responses.iter_mut().map(|answer| (topic, answer)));
            }
            for (slot, doubt) in doubts {
                let (topic, answer) = &mut answers[slot];
                **answer = Refused::from(doubt).answer(broker, *topic, answer.index, self.header.api_version);
            }
        }
        metrics::with(|meters| meters.on_request(RequestKind::Produce, broker.host.turn_began() - self.began));
        let mut setbacks = caller.setbacks.borrow_mut();
        setbacks.begin_reply();
        for TopicProduceResponse { name, topic_id, partition_responses } in &mut response.responses {
            for answer in partition_responses.iter_mut().filter(|answer| answer.error_code != code::NONE) {
                setbacks.review(topic_of(self.header.api_version, name, *topic_id), answer);
                metrics::with(|meters| meters.on_refusal(answer.error_code));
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
