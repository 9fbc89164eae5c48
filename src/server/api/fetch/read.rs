//! One read pass over the partitions of a fetch that may have changed, and the response built from it.

use std::rc::Rc;

use super::context::{CachedPartition, FetchContext, TopicKey};
use super::forward::{ForwardedReads, RemoteRead, take_bytes};
use super::partition_read::{PartitionRead, ReadPass, limit_of};
use super::{FetchClient, FetchLimits};
use crate::host::Instant;
use crate::metrics;
use crate::protocol::framing::FetchedBatches;
use crate::protocol::wire::fetch::{FetchableTopicResponse, PartitionData};
use crate::replica::manager::LocalTopic;
use crate::replica::partition::{Isolation, Partition};
use crate::server::api::Call;
use crate::server::api::authorize::{Read, Topic};
use crate::server::api::code::{self, Code};

const KNOWS_STORAGE_ERROR: i16 = 6;
const HINTS_LEADER: i16 = 16;

/// Where a partition was read.
enum Origin {
    Local(Rc<Partition>),
    /// On another core, which watches it from then on.
    Remote {
        is_outdated: bool,
    },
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
    reads: Vec<Result<(Origin, PartitionRead), Code>>,
    records: Vec<FetchedBatches>,
}

impl FetchResult {
    /// Every pass authorizes again, so neither a session nor a wait outlives a permission.
    pub async fn read_partitions(
        call: &Call,
        reader: &FetchClient,
        context: &mut FetchContext,
        limits: FetchLimits,
        now: Instant,
    ) -> Self {
        let (slots, api) = (context.take_due(now), &call.api);
        let (mut pass, mut reads) = (ReadPass::new(api, reader, limits.max_bytes), Vec::with_capacity(slots.len()));
        let (mut forwarded, mut last_topic, mut authorized) = (ForwardedReads::default(), None, Ok(()));
        for &slot in &slots {
            let ((topic, index), cached) = context.partitions.get_index(slot).expect("each slot has a partition");
            if !api.authz.is_disabled() && last_topic.replace(topic) != Some(topic) {
                authorized = reader.authorize(call, topic.as_ref());
            }
            if let Some(core) = call.core_of_replica(topic.as_ref(), *index).filter(|_| authorized.is_ok()) {
                forwarded.add(core, reads.len(), slot, topic, &cached.requested);
                reads.push(Err(code::NOT_LEADER_OR_FOLLOWER));
                continue;
            }
            let result = match authorized {
                Ok(()) => pass.read(topic.as_ref(), &cached.requested).await,
                Err(code) => Err(code),
            };
            reads.push(result.map(|(partition, read)| (Origin::Local(partition), read)));
        }
        let mut fetched =
            Self { isolation: reader.isolation, slots, reads, records: std::mem::take(&mut pass.records) };
        if !forwarded.is_empty() {
            // Boxed, so that the future of a fetch that stays on its core is no larger for it.
            let remote = Box::pin(forwarded.read(call, reader, context, limits, &mut pass)).await;
            fetched.merge(context, remote, limits.max_bytes);
        }
        fetched
    }

    /// Puts the other cores' results in their places. Each core has read as if it were alone, so this applies the
    /// limits of KIP-74 again, over all partitions in their order.
    fn merge(&mut self, context: &FetchContext, remote: Vec<RemoteRead>, max_bytes: usize) {
        let (mut local, mut remote) = (std::mem::take(&mut self.records).into_iter(), remote.into_iter().peekable());
        let mut room = max_bytes;
        for (position, (&slot, entry)) in self.slots.iter().zip(&mut self.reads).enumerate() {
            let before = self.records.len();
            if let Some(RemoteRead { result, records, .. }) = remote.next_if(|read| read.position == position) {
                *entry = result.map(|(read, is_outdated)| (Origin::Remote { is_outdated }, read));
                self.records.extend(records);
            } else if let Ok((_, read)) = entry {
                self.records.extend(take_bytes(&mut local, read.bytes));
            }
            let Ok((_, read)) = entry else { continue };
            let limit = limit_of(&context.partitions[slot].requested);
            if before > 0 && read.bytes > limit.min(room) {
                read.omit_records(if room <= limit { usize::MAX } else { limit });
                self.records.truncate(before);
            }
            room = room.saturating_sub(read.bytes);
        }
    }

    fn successes(&self) -> impl Iterator<Item = &PartitionRead> {
        self.reads.iter().flatten().map(|(_, read)| read)
    }

    pub fn bytes(&self) -> usize {
        self.successes().map(|read| read.bytes).sum()
    }

    /// How many more bytes are worth waiting for.
    pub fn missing(&self, min_bytes: usize) -> usize {
        if self.reads.iter().any(|result| !result.as_ref().is_ok_and(|(_, read)| read.is_plain())) {
            return 0;
        }
        self.successes().fold(min_bytes, |missing, read| missing.saturating_sub(read.credit))
    }

    fn is_outdated(&self, (origin, read): &(Origin, PartitionRead)) -> bool {
        match origin {
            Origin::Local(partition) => read.is_outdated(partition, self.isolation),
            Origin::Remote { is_outdated } => *is_outdated,
        }
    }

    /// Drops the records, and leaves the changed partitions ready for the next pass.
    pub fn discard(self, context: &mut FetchContext) -> ChangedDuringRead {
        let has_changed = context.delayed.has_ready() || self.reads.iter().flatten().any(|it| self.is_outdated(it));
        self.watch_partitions(context);
        if has_changed { ChangedDuringRead::Yes } else { ChangedDuringRead::No }
    }

    /// A partition is skipped until it changes, once the client has all its records and knows its offsets.
    fn watch_partitions(&self, context: &mut FetchContext) {
        for (&slot, result) in self.slots.iter().zip(&self.reads) {
            match result {
                Ok((Origin::Local(partition), _)) => context.delayed.watch(slot, partition),
                _ => context.delayed.unwatch(slot),
            }
            let is_idle = |each @ (origin, read): &(Origin, PartitionRead)| {
                let offsets = match origin {
                    Origin::Local(it) => (it.log_start_offset(), it.last_stable_offset(), it.high_watermark()),
                    Origin::Remote { .. } => read.offsets(),
                };
                read.is_empty()
                    && !read.has_more
                    && !self.is_outdated(each)
                    && context.partitions[slot].last_sent == Some(offsets)
            };
            if !result.as_ref().is_ok_and(is_idle) {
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
            let bounds = result.as_ref().ok().map(|(_, read)| read.offsets());
            if std::mem::replace(&mut cached.last_sent, bounds) == bounds
                && result.as_ref().is_ok_and(|(_, read)| read.is_empty())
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
                Ok((_, read)) => read.to_response(call, *index, self.isolation),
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
        self.count_bytes(call, context);
        call.records = self.records;
        topics
    }

    fn count_bytes(&self, call: &Call, context: &FetchContext) {
        let mut found: Option<(&TopicKey, Option<Rc<LocalTopic>>)> = None;
        for (&slot, result) in self.slots.iter().zip(&self.reads) {
            let bytes @ 1.. = result.as_ref().map_or(0, |(_, read)| read.bytes as u64) else { continue };
            let ((key, _), _) = context.partitions.get_index(slot).expect("each slot has a partition");
            found.take_if(|(known, _)| *known != key);
            let (_, topic) = found.get_or_insert_with(|| (key, key.as_ref().find(&call.api.broker).ok()));
            topic.iter().for_each(|topic| topic.traffic.fetched_bytes.add(bytes));
            metrics::with(|meters| meters.fetched_bytes.add(bytes));
        }
    }

    fn rotate_served_partitions(&self, context: &mut FetchContext) {
        if self.successes().any(|read| read.has_more) {
            let served =
                self.slots.iter().zip(&self.reads).filter(|(_, it)| it.as_ref().is_ok_and(|(_, read)| read.bytes > 0));
            served.for_each(|(&slot, _)| context.send_to_the_back(slot));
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
    let hint = topic
        .as_ref()
        .leader_hint(&call.api.broker, &call.caller, partition_index, code)
        .filter(|_| call.version >= HINTS_LEADER);
    PartitionData {
        partition_index,
        error_code: if call.version < KNOWS_STORAGE_ERROR { code::without_storage_error(code) } else { code },
        high_watermark: -1,
        current_leader: hint.unwrap_or_default(),
        ..Default::default()
    }
}
