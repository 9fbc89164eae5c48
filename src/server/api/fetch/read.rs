//! One read pass over the partitions of a fetch that may have changed, and the response built from it.

use std::rc::{Rc, Weak};

use super::FetchClient;
use super::context::{CachedPartition, FetchContext, PartitionOffsets, TopicKey};
use crate::host::{Budget, Charge, Instant, Slice};
use crate::metrics;
use crate::model::{BrokerId, LeaderEpoch, Offset};
use crate::protocol::framing::{FetchedBatches, RecordSource};
use crate::protocol::wire::fetch::{
    AbortedTransaction, EpochEndOffset, FetchPartition, FetchableTopicResponse, PartitionData, Records,
};
use crate::replica::partition::{Isolation, Partition};
use crate::server::api::authorize::{Read, Topic};
use crate::server::api::code::{self, Code};
use crate::server::api::{Api, Call};
use crate::storage::AbortedTxn;

/// One response takes at most this fraction of the shard's remaining budget, so responses get smaller as it fills.
const SHARE_OF_ROOM: usize = 4;
const KNOWS_STORAGE_ERROR: i16 = 6;
const HINTS_LEADER: i16 = 16;

/// The result of reading one partition.
struct PartitionRead {
    partition: Rc<Partition>,
    high_watermark: Offset,
    last_stable: Offset,
    bytes: usize,
    /// The aborted transactions that the client must skip in the returned records.
    aborted: Vec<AbortedTxn>,
    /// Whether more records that the client may see follow the returned ones.
    has_more: bool,
    /// The epoch and offset from which the client's records diverge from this log.
    diverges: Option<(LeaderEpoch, Offset)>,
    /// The follower that the client should read from instead.
    preferred_replica: Option<BrokerId>,
}

/// The bytes and memory that a response may still use.
struct Allowance {
    bytes: usize,
    /// A record keeps its whole buffer from being freed.
    memory: usize,
    budget: Budget,
    /// Keeps other fetches from counting on the same memory while this one waits for the disk.
    _reserved: Charge,
}

impl Allowance {
    async fn reserve(call: &Call, bytes: usize) -> Self {
        let (budget, (least, most)) = (&call.api.records, call.api.fetch_memory.clone().into_inner());
        // A fetch that has to wait takes the least, so that the queue behind it moves quickly.
        let memory = (budget.room() / SHARE_OF_ROOM).clamp(least, most);
        let reserved = budget.acquire(memory.min(bytes).max(least)).await;
        Self { bytes, memory, budget: budget.clone(), _reserved: reserved }
    }
}

/// Whether the partitions have changed since a read pass began.
#[derive(PartialEq, Eq)]
pub enum ChangedDuringRead {
    No,
    /// Something was committed while the disk was read.
    Yes,
}

pub struct FetchResult {
    isolation: Isolation,
    /// The slots that were read, in the order in which they are served.
    slots: Vec<usize>,
    /// One for each slot.
    reads: Vec<Result<PartitionRead, Code>>,
    records: Vec<FetchedBatches>,
    bytes: usize,
    /// The bytes that count towards `min_bytes`. A partition with more data than its limit counts as that limit.
    credit: usize,
}

impl FetchResult {
    /// Every pass authorizes again, so neither a session nor a wait outlives a permission.
    pub async fn read_partitions(
        call: &Call,
        reader: &FetchClient,
        context: &mut FetchContext,
        max_bytes: usize,
        now: Instant,
    ) -> Self {
        let slots = context.take_due(now);
        let mut fetched = Self {
            isolation: reader.isolation,
            slots: Vec::new(),
            reads: Vec::with_capacity(slots.len()),
            records: Vec::new(),
            bytes: 0,
            credit: 0,
        };
        let (api, mut allowance, mut last_topic, mut authorized) = (&call.api, None, None, Ok(()));
        for &slot in &slots {
            let ((topic, index), cached) = context.partitions.get_index(slot).expect("each slot has a partition");
            if !api.authz.is_disabled() && last_topic.replace(topic) != Some(topic) {
                authorized = reader.authorize(call, topic.as_ref());
            }
            // In Fetch only, Kafka treats every negative epoch as none.
            let epoch = cached.requested.current_leader_epoch.max(-1);
            let found = authorized.and_then(|()| topic.as_ref().replica(&api.broker, *index, epoch));
            let mut result =
                found.and_then(|partition| PartitionRead::prepare(api, reader, partition, &cached.requested));
            if let Some(readable) = result.as_mut().ok().filter(|it| it.has_more) {
                let allowance = match &mut allowance {
                    Some(allowance) => allowance,
                    None => allowance.insert(Allowance::reserve(call, max_bytes).await),
                };
                if let Err(code) = fetched.read(readable, &cached.requested, allowance).await {
                    result = Err(code);
                }
            }
            fetched.reads.push(result);
        }
        Self { slots, ..fetched }
    }

    async fn read(
        &mut self,
        readable: &mut PartitionRead,
        requested: &FetchPartition,
        allowance: &mut Allowance,
    ) -> Result<(), Code> {
        let (limit, room) =
            (usize::try_from(requested.partition_max_bytes).unwrap_or(0), allowance.bytes.min(allowance.memory));
        // Only the first partition with records may exceed the limits, by one batch, so that the consumer makes
        // progress (KIP-74).
        let (from, at_least_one) = (Offset(requested.fetch_offset), self.bytes == 0);
        readable.refresh_offsets();
        let reading = match self.isolation {
            Isolation::Uncommitted => readable.partition.read(from, limit.min(room), at_least_one).await,
            Isolation::Committed => {
                readable.partition.read_stable(from, limit.min(room), at_least_one, &mut readable.aborted).await
            }
        };
        // If the replica was truncated or removed during the read, the result says nothing about the client's offset.
        if !readable.partition.serves_readers() {
            return Err(code::NOT_LEADER_OR_FOLLOWER);
        }
        let reading = reading.map_err(|error| code::of_read(&error))?;
        (readable.bytes, readable.has_more) = (reading.bytes, reading.next < reading.below);
        let is_full = readable.has_more && room <= limit;
        self.bytes += reading.bytes;
        self.credit = self.credit.saturating_add(match readable.has_more {
            true if is_full => usize::MAX,
            true => limit.max(reading.bytes),
            false => reading.bytes,
        });
        let used = allowance.budget.used();
        let source: Weak<dyn RecordSource> = Rc::<Partition>::downgrade(&readable.partition);
        let charge = |part: Slice| FetchedBatches { slice: part.charge_to(&allowance.budget), source: source.clone() };
        self.records.extend(reading.parts.into_iter().map(charge));
        allowance.memory = allowance.memory.saturating_sub(allowance.budget.used() - used);
        // Otherwise every further partition would be read from the disk, only to find that its batch does not fit.
        allowance.bytes = if is_full { 0 } else { allowance.bytes.saturating_sub(reading.bytes) };
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many more bytes are worth waiting for.
    pub fn missing(&self, min_bytes: usize) -> usize {
        let is_urgent = |result: &Result<PartitionRead, Code>| !result.as_ref().is_ok_and(PartitionRead::is_plain);
        if self.reads.iter().any(is_urgent) { 0 } else { min_bytes.saturating_sub(self.credit) }
    }

    /// Drops the records, and leaves the changed partitions ready for the next pass.
    pub fn discard(self, context: &mut FetchContext) -> ChangedDuringRead {
        let has_changed_since = |each: &PartitionRead| each.has_changed_since(self.isolation);
        let has_changed = context.delayed.has_ready() || self.reads.iter().flatten().any(has_changed_since);
        self.watch_partitions(context);
        if has_changed { ChangedDuringRead::Yes } else { ChangedDuringRead::No }
    }

    /// A partition is skipped until it changes, once the client has all its records and knows its offsets.
    fn watch_partitions(&self, context: &mut FetchContext) {
        for (&slot, result) in self.slots.iter().zip(&self.reads) {
            match result {
                Ok(each) => context.delayed.watch(slot, &each.partition),
                Err(_) => context.delayed.unwatch(slot),
            }
            let is_known = |each: &PartitionRead| context.partitions[slot].last_sent == Some(each.current_offsets());
            let is_idle =
                |each: &PartitionRead| each.is_empty() && !each.has_more && !each.has_changed_since(self.isolation);
            if !result.as_ref().is_ok_and(|each| is_idle(each) && is_known(each)) {
                context.delayed.mark_ready(slot);
            }
        }
    }

    /// The response's topics. Partitions that are unchanged for the client's session are omitted.
    pub fn into_response(self, call: &mut Call, context: &mut FetchContext) -> Vec<FetchableTopicResponse> {
        let mut topics = Vec::<FetchableTopicResponse>::new();
        let mut last_topic = None;
        for (&slot, result) in self.slots.iter().zip(&self.reads) {
            let ((topic, index), cached) = context.partitions.get_index_mut(slot).expect("each slot has a partition");
            if let (TopicKey::Id(id), None) = (topic, &cached.name) {
                cached.name = call.api.broker.topic_by_id(*id).map(|found| found.metadata.name.clone());
            }
            let bounds =
                result.as_ref().ok().map(|it| (it.partition.log_start_offset(), it.last_stable, it.high_watermark));
            if std::mem::replace(&mut cached.last_sent, bounds) == bounds
                && result.as_ref().is_ok_and(PartitionRead::is_empty)
            {
                continue;
            }
            if last_topic.as_ref() != Some(topic) {
                last_topic = Some(topic.clone());
                topics.push(match topic {
                    TopicKey::Name(name) => FetchableTopicResponse { topic: name.to_string(), ..Default::default() },
                    TopicKey::Id(id) => FetchableTopicResponse { topic_id: *id, ..Default::default() },
                });
            }
            topics.last_mut().expect("just ensured").partitions.push(match result {
                Ok(each) => each.to_response(*index, self.isolation),
                Err(code::UNKNOWN_TOPIC_ID) if is_reused(call, cached) => {
                    error_response(call, topic, *index, code::INCONSISTENT_TOPIC_ID)
                }
                Err(code::UNKNOWN_TOPIC_ID) if cached.name.is_some() => {
                    error_response(call, topic, *index, code::UNKNOWN_TOPIC_OR_PARTITION)
                }
                Err(code) => error_response(call, topic, *index, *code),
            });
        }
        if context.session.is_some() {
            self.rotate_served_partitions(context);
            self.watch_partitions(context);
        }
        metrics::with(|meters| meters.fetched_bytes.add(self.bytes as u64));
        call.records = self.records;
        topics
    }

    fn rotate_served_partitions(&self, context: &mut FetchContext) {
        if self.reads.iter().flatten().any(|each| each.has_more) {
            let served = self.slots.iter().zip(&self.reads).filter(|(_, it)| it.as_ref().is_ok_and(|it| it.bytes > 0));
            served.for_each(|(&slot, _)| context.send_to_the_back(slot));
        }
    }
}

impl PartitionRead {
    fn is_plain(&self) -> bool {
        self.diverges.is_none() && self.preferred_replica.is_none()
    }

    fn is_empty(&self) -> bool {
        self.bytes == 0 && self.is_plain()
    }

    fn current_offsets(&self) -> PartitionOffsets {
        (self.partition.log_start_offset(), self.partition.last_stable_offset(), self.partition.high_watermark())
    }

    /// Whether another read would return more records, or an error.
    fn has_changed_since(&self, isolation: Isolation) -> bool {
        self.partition.visible_end(isolation) != self.visible_end(isolation) || !self.partition.serves_readers()
    }

    /// Refreshes the offsets at the start of a read.
    fn refresh_offsets(&mut self) {
        (self.last_stable, self.high_watermark) =
            (self.partition.last_stable_offset(), self.partition.high_watermark());
    }

    fn visible_end(&self, isolation: Isolation) -> Offset {
        if isolation == Isolation::Committed { self.last_stable } else { self.high_watermark }
    }

    fn prepare(
        api: &Api,
        reader: &FetchClient,
        partition: Rc<Partition>,
        requested: &FetchPartition,
    ) -> Result<Self, Code> {
        let (offset, mut diverges, is_leader) = (Offset(requested.fetch_offset), None, partition.is_leader());
        if !(is_leader || (reader.takes_followers && partition.serves_readers())) {
            return Err(code::NOT_LEADER_OR_FOLLOWER);
        }
        if !is_leader {
            partition.on_reader();
        }
        if is_leader && requested.last_fetched_epoch >= 0 && offset >= partition.log_start_offset() {
            let claimed = LeaderEpoch(requested.last_fetched_epoch);
            let (epoch, end) = partition.end_of_epoch(claimed).ok_or(code::OFFSET_OUT_OF_RANGE)?;
            diverges = (epoch < claimed || end < offset).then_some((epoch, end));
        }
        if diverges.is_none() && !partition.is_in_range(offset) {
            return Err(code::OFFSET_OUT_OF_RANGE);
        }
        let preferred_replica =
            diverges.is_none().then(|| reader.preferred_replica(&api.broker, &partition, offset)).flatten();
        Ok(Self {
            preferred_replica,
            high_watermark: partition.high_watermark(),
            last_stable: partition.last_stable_offset(),
            bytes: 0,
            aborted: Vec::new(),
            has_more: diverges.is_none()
                && preferred_replica.is_none()
                && offset < partition.visible_end(reader.isolation),
            diverges,
            partition,
        })
    }

    fn to_response(&self, partition_index: i32, isolation: Isolation) -> PartitionData {
        let listed = |it: &AbortedTxn| AbortedTransaction { producer_id: it.producer.0, first_offset: it.first.0 };
        let diverging = self.diverges.map(|(epoch, end)| EpochEndOffset { epoch: epoch.0, end_offset: end.0 });
        PartitionData {
            partition_index,
            high_watermark: self.high_watermark.0,
            last_stable_offset: self.last_stable.0,
            log_start_offset: self.partition.log_start_offset().0,
            diverging_epoch: diverging.unwrap_or_default(),
            aborted_transactions: (isolation == Isolation::Committed)
                .then(|| self.aborted.iter().map(listed).collect()),
            preferred_read_replica: self.preferred_replica.map_or(-1, |broker| broker.0),
            records: Records::Spliced(self.bytes),
            ..Default::default()
        }
    }
}

/// Whether another topic has taken the name of the deleted one that a session holds.
fn is_reused(call: &Call, cached: &CachedPartition) -> bool {
    let name = cached.name.as_ref().map(|name| name.as_str());
    name.is_some_and(|name| call.api.broker.topic(name).is_some() && call.is_authorized(Read, Topic, name))
}

fn error_response(call: &Call, topic: &TopicKey, partition_index: i32, code: Code) -> PartitionData {
    metrics::with(|meters| meters.on_error(code));
    let hint =
        topic.as_ref().leader_hint(&call.api.broker, partition_index, code).filter(|_| call.version >= HINTS_LEADER);
    PartitionData {
        partition_index,
        error_code: if call.version < KNOWS_STORAGE_ERROR { code::without_storage_error(code) } else { code },
        high_watermark: -1,
        current_leader: hint.unwrap_or_default(),
        ..Default::default()
    }
}
