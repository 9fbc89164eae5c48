//! One look at those partitions of a fetch that may have news, and the reply that it makes.

use std::future::poll_fn;
use std::rc::Rc;

use super::Reader;
use super::wanted::{Bounds, Place, TopicKey, Wanted};
use crate::host::{Budget, Charge, Held, Instant};
use crate::metrics;
use crate::model::{BrokerId, LeaderEpoch, Offset};
use crate::protocol::wire::fetch::{
    AbortedTransaction, EpochEndOffset, FetchPartition, FetchableTopicResponse, PartitionData, Records,
};
use crate::replica::partition::{Isolation, Partition};
use crate::server::api::code::{self, Code};
use crate::server::api::guard::{Read, Topic};
use crate::server::api::{Api, Call};
use crate::storage::Aborted;

/// One reply takes at most this fraction of what is left of the shard's budget, so that readers who stall get ever
/// less and leave room for the others.
const SHARE_OF_ROOM: usize = 4;
const KNOWS_STORAGE_ERROR: i16 = 6;
const HINTS_LEADER: i16 = 16;

/// What one partition gave.
struct Yield {
    partition: Rc<Partition>,
    high_watermark: Offset,
    last_stable: Offset,
    bytes: usize,
    /// The transactions that the client must skip in what was taken.
    aborted: Vec<Aborted>,
    /// Records that the client may see follow those that were taken.
    has_more: bool,
    /// The client holds records that this log does not, from this epoch and offset on.
    diverges: Option<(LeaderEpoch, Offset)>,
    /// The follower that the client should read from instead.
    nearer: Option<BrokerId>,
}

/// What a reply may still take.
struct Allowance {
    bytes: usize,
    /// A record keeps the whole buffer that it lies in from being freed.
    memory: usize,
    budget: Budget,
    /// Keeps other fetches from counting on the same room while this one waits for the disk.
    _reserved: Charge,
}

impl Allowance {
    async fn reserve(call: &Call, bytes: usize) -> Self {
        // Which budget is its own can change while it waits.
        poll_fn(|cx| call.api.records_for(&call.caller).poll_room(cx)).await;
        let budget = call.api.records_for(&call.caller);
        let memory = budget.room() / SHARE_OF_ROOM;
        let reserved = budget.charge(memory.min(bytes));
        Self { bytes, memory, budget: budget.clone(), _reserved: reserved }
    }
}

/// What has happened to the partitions since a harvest began.
#[derive(PartialEq, Eq)]
pub enum Lapse {
    Quiet,
    /// Something was committed while the disk was read.
    Eventful,
}

pub struct Harvest {
    isolation: Isolation,
    /// The places that were looked at, in the order in which they are served.
    slots: Vec<usize>,
    /// One for each of them.
    yields: Vec<Result<Yield, Code>>,
    records: Vec<Held>,
    bytes: usize,
    /// What counts towards the request's minimum. A partition that has more than it may give counts for its limit.
    credit: usize,
}

impl Harvest {
    /// Each look asks for the rights anew, so neither a session nor a wait outlives them.
    pub async fn reap(call: &Call, reader: &Reader, wanted: &mut Wanted, max_bytes: usize, now: Instant) -> Self {
        let slots = wanted.take_due(now);
        let mut harvest = Self {
            isolation: reader.isolation,
            slots: Vec::new(),
            yields: Vec::with_capacity(slots.len()),
            records: Vec::new(),
            bytes: 0,
            credit: 0,
        };
        let (api, mut allowance, mut last_topic, mut right) = (&call.api, None, None, Ok(()));
        for &slot in &slots {
            let ((topic, index), place) = wanted.places.get_index(slot).expect("each slot has a place");
            if !api.guard.is_open() && last_topic.replace(topic) != Some(topic) {
                right = reader.right_on(call, topic.as_ref());
            }
            // In a fetch, and only there, Kafka takes every negative epoch for none.
            let epoch = place.asked.current_leader_epoch.max(-1);
            let found = right.and_then(|()| topic.as_ref().replica(&api.broker, *index, epoch));
            let mut outcome = found.and_then(|partition| Yield::nothing_yet(api, reader, partition, &place.asked));
            if let Some(ripe) = outcome.as_mut().ok().filter(|it| it.has_more) {
                let allowance = match &mut allowance {
                    Some(allowance) => allowance,
                    None => allowance.insert(Allowance::reserve(call, max_bytes).await),
                };
                if let Err(code) = harvest.read(ripe, &place.asked, allowance).await {
                    outcome = Err(code);
                }
            }
            harvest.yields.push(outcome);
        }
        Self { slots, ..harvest }
    }

    async fn read(&mut self, ripe: &mut Yield, asked: &FetchPartition, allowance: &mut Allowance) -> Result<(), Code> {
        let (limit, room) =
            (usize::try_from(asked.partition_max_bytes).unwrap_or(0), allowance.bytes.min(allowance.memory));
        // Only the first partition with records may exceed the limits, by the one batch that keeps its reader going.
        let (from, at_least_one) = (Offset(asked.fetch_offset), self.bytes == 0);
        ripe.look();
        let reading = match self.isolation {
            Isolation::Uncommitted => ripe.partition.read(from, limit.min(room), at_least_one).await,
            Isolation::Committed => {
                ripe.partition.read_stable(from, limit.min(room), at_least_one, &mut ripe.aborted).await
            }
        };
        // A replica that is cut or removed meanwhile says nothing about the client's offset.
        if !ripe.partition.serves_readers() {
            return Err(code::NOT_LEADER_OR_FOLLOWER);
        }
        let reading = reading.map_err(|error| code::of_read(&error))?;
        (ripe.bytes, ripe.has_more) = (reading.bytes, reading.next < reading.below);
        let is_full = ripe.has_more && room <= limit;
        self.bytes += reading.bytes;
        self.credit = self.credit.saturating_add(match ripe.has_more {
            true if is_full => usize::MAX,
            true => limit.max(reading.bytes),
            false => reading.bytes,
        });
        let used = allowance.budget.used();
        self.records.extend(reading.parts.into_iter().map(|part| part.hold(&allowance.budget)));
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
        let is_urgent = |outcome: &Result<Yield, Code>| !outcome.as_ref().is_ok_and(Yield::is_plain);
        if self.yields.iter().any(is_urgent) { 0 } else { min_bytes.saturating_sub(self.credit) }
    }

    /// Drops the records, and leaves the places with news for the next look.
    pub fn give_back(self, wanted: &mut Wanted) -> Lapse {
        let has_moved = |each: &Yield| each.has_moved(self.isolation);
        let is_eventful = wanted.watch.is_stirred() || self.yields.iter().flatten().any(has_moved);
        self.keep_watch(wanted);
        if is_eventful { Lapse::Eventful } else { Lapse::Quiet }
    }

    /// A place rests until its partition stirs it, once the client has all of its records and knows its bounds.
    fn keep_watch(&self, wanted: &mut Wanted) {
        for (&slot, outcome) in self.slots.iter().zip(&self.yields) {
            match outcome {
                Ok(each) => wanted.watch.follow(slot, &each.partition),
                Err(_) => wanted.watch.unfollow(slot),
            }
            let is_known = |each: &Yield| wanted.places[slot].told == Some(each.bounds_now());
            let rests = |each: &Yield| each.is_quiet() && !each.has_more && !each.has_moved(self.isolation);
            if !outcome.as_ref().is_ok_and(|each| rests(each) && is_known(each)) {
                wanted.watch.stir(slot);
            }
        }
    }

    /// The reply's topics, which leave out the partitions of which the client's session has no news.
    pub fn deliver(self, call: &mut Call, wanted: &mut Wanted) -> Vec<FetchableTopicResponse> {
        let mut topics = Vec::<FetchableTopicResponse>::new();
        let mut last_topic = None;
        for (&slot, outcome) in self.slots.iter().zip(&self.yields) {
            let ((topic, index), place) = wanted.places.get_index_mut(slot).expect("each slot has a place");
            if let (TopicKey::Id(id), None) = (topic, &place.name) {
                place.name = call.api.broker.topic_by_id(*id).map(|found| found.metadata.name.clone());
            }
            let bounds = outcome.as_ref().ok().map(|it| (it.partition.start(), it.last_stable, it.high_watermark));
            if std::mem::replace(&mut place.told, bounds) == bounds && outcome.as_ref().is_ok_and(Yield::is_quiet) {
                continue;
            }
            if last_topic.as_ref() != Some(topic) {
                last_topic = Some(topic.clone());
                topics.push(match topic {
                    TopicKey::Name(name) => FetchableTopicResponse { topic: name.to_string(), ..Default::default() },
                    TopicKey::Id(id) => FetchableTopicResponse { topic_id: *id, ..Default::default() },
                });
            }
            topics.last_mut().expect("just ensured").partitions.push(match outcome {
                Ok(each) => each.answer(*index, self.isolation),
                Err(code::UNKNOWN_TOPIC_ID) if is_reused(call, place) => {
                    refusal(call, topic, *index, code::INCONSISTENT_TOPIC_ID)
                }
                Err(code::UNKNOWN_TOPIC_ID) if place.name.is_some() => {
                    refusal(call, topic, *index, code::UNKNOWN_TOPIC_OR_PARTITION)
                }
                Err(code) => refusal(call, topic, *index, *code),
            });
        }
        if wanted.session.is_some() {
            self.let_the_starved_go_first(wanted);
            self.keep_watch(wanted);
        }
        metrics::with(|meters| meters.fetched_bytes.add(self.bytes as u64));
        call.records = self.records;
        topics
    }

    fn let_the_starved_go_first(&self, wanted: &mut Wanted) {
        if self.yields.iter().flatten().any(|each| each.has_more) {
            let served = self.slots.iter().zip(&self.yields).filter(|(_, it)| it.as_ref().is_ok_and(|it| it.bytes > 0));
            served.for_each(|(&slot, _)| wanted.send_to_the_back(slot));
        }
    }
}

impl Yield {
    fn is_plain(&self) -> bool {
        self.diverges.is_none() && self.nearer.is_none()
    }

    fn is_quiet(&self) -> bool {
        self.bytes == 0 && self.is_plain()
    }

    fn bounds_now(&self) -> Bounds {
        (self.partition.start(), self.partition.last_stable(), self.partition.high_watermark())
    }

    /// Whether another look would find more, or a refusal.
    fn has_moved(&self, isolation: Isolation) -> bool {
        self.partition.visible_end(isolation) != self.visible_end(isolation) || !self.partition.serves_readers()
    }

    /// Notes the bounds again, as they are when a read begins.
    fn look(&mut self) {
        (self.last_stable, self.high_watermark) = (self.partition.last_stable(), self.partition.high_watermark());
    }

    fn visible_end(&self, isolation: Isolation) -> Offset {
        if isolation == Isolation::Committed { self.last_stable } else { self.high_watermark }
    }

    fn nothing_yet(api: &Api, reader: &Reader, partition: Rc<Partition>, asked: &FetchPartition) -> Result<Self, Code> {
        let (offset, mut diverges, is_leader) = (Offset(asked.fetch_offset), None, partition.is_leader());
        if !(is_leader || (reader.takes_followers && partition.serves_readers())) {
            return Err(code::NOT_LEADER_OR_FOLLOWER);
        }
        if !is_leader {
            partition.on_reader();
        }
        if is_leader && asked.last_fetched_epoch >= 0 && offset >= partition.start() {
            let claimed = LeaderEpoch(asked.last_fetched_epoch);
            let (epoch, end) = partition.end_of_epoch(claimed).ok_or(code::OFFSET_OUT_OF_RANGE)?;
            diverges = (epoch < claimed || end < offset).then_some((epoch, end));
        }
        if diverges.is_none() && !partition.has_place(offset) {
            return Err(code::OFFSET_OUT_OF_RANGE);
        }
        let nearer = diverges.is_none().then(|| reader.nearer_follower(&api.broker, &partition, offset)).flatten();
        Ok(Self {
            nearer,
            high_watermark: partition.high_watermark(),
            last_stable: partition.last_stable(),
            bytes: 0,
            aborted: Vec::new(),
            has_more: diverges.is_none() && nearer.is_none() && offset < partition.visible_end(reader.isolation),
            diverges,
            partition,
        })
    }

    fn answer(&self, partition_index: i32, isolation: Isolation) -> PartitionData {
        let listed = |it: &Aborted| AbortedTransaction { producer_id: it.producer.0, first_offset: it.first.0 };
        let diverging = self.diverges.map(|(epoch, end)| EpochEndOffset { epoch: epoch.0, end_offset: end.0 });
        PartitionData {
            partition_index,
            high_watermark: self.high_watermark.0,
            last_stable_offset: self.last_stable.0,
            log_start_offset: self.partition.start().0,
            diverging_epoch: diverging.unwrap_or_default(),
            aborted_transactions: (isolation == Isolation::Committed)
                .then(|| self.aborted.iter().map(listed).collect()),
            preferred_read_replica: self.nearer.map_or(-1, |broker| broker.0),
            records: Records::Spliced(self.bytes),
            ..Default::default()
        }
    }
}

/// Whether another topic has taken the name of the deleted one that a session holds.
fn is_reused(call: &Call, place: &Place) -> bool {
    let name = place.name.as_ref().map(|name| name.as_str());
    name.is_some_and(|name| call.api.broker.topic(name).is_some() && call.probe(Read, Topic, name))
}

fn refusal(call: &Call, topic: &TopicKey, partition_index: i32, code: Code) -> PartitionData {
    metrics::with(|meters| meters.on_refusal(code));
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
