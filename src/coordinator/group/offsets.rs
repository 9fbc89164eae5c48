//! A group's committed offsets: who may change them, and when they go.

use std::time::Duration;

use super::entry::Membership;
use super::pending::Pending;
use super::step::{Account, NAME_BYTES_MAX};
use super::{Change, Client, Group, Refusal, Step};
use crate::cluster::metadata::Image;
use crate::host::Charge;
use crate::model::{Map, PartitionId, ProducerId, Set, Timestamp, TopicId};
use crate::protocol::wire::group::offset_commit::{OffsetCommitRequest, OffsetCommitRequestPartition};
use crate::protocol::wire::group::offset_delete::OffsetDeleteRequest;
use crate::protocol::wire::group::offset_fetch::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use crate::protocol::wire::group::records::OffsetCommit;

/// What an offset costs in memory, and a topic before it has any, beyond their strings.
const OFFSET_BYTES: usize = 160;
const TOPIC_BYTES: usize = 512;
/// What an offset's record takes in a batch, beyond its strings.
const RECORD_BYTES: usize = 64;
/// The first version of OffsetCommit that knows KIP-848 groups.
const COMMIT_WITH_EPOCHS: i16 = 9;

struct Committed {
    value: OffsetCommit,
    _memory: Charge,
}

struct TopicOffsets {
    partitions: Map<i32, Committed>,
    _memory: Charge,
}

#[derive(Default)]
pub struct Offsets {
    committed: Map<String, TopicOffsets>,
    pub(super) pending: Pending,
}

/// How offsets are committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Plain,
    /// They are pending until the marker. See [`Turn::log_pending`](crate::coordinator::runtime::Turn::log_pending).
    Transactional,
}

/// What is found for each partition that OffsetFetch asks for. Those that are not stable have `Err`.
pub type Fetched = Vec<(String, Vec<(i32, Result<Option<OffsetCommit>, Refusal>)>)>;

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.pending.is_empty()
    }

    pub fn replay(&mut self, account: &Account, topic: String, partition: i32, value: Option<OffsetCommit>) {
        if let Some(value) = value {
            self.pending.overtake(&topic, partition);
            return self.store(account, topic, partition, value);
        }
        self.pending.forget(&topic, partition);
        if let Some(offsets) = self.committed.get_mut(&topic) {
            offsets.partitions.swap_remove(&partition);
            if offsets.partitions.is_empty() {
                self.committed.swap_remove(&topic);
            }
        }
    }

    pub fn replay_marker(&mut self, account: &Account, producer: ProducerId, is_commit: bool) {
        for ((topic, partition), value) in self.pending.end(producer, is_commit) {
            self.store(account, topic, partition, value);
        }
    }

    fn store(&mut self, account: &Account, topic: String, partition: i32, value: OffsetCommit) {
        let committed = Committed { _memory: account.charge(OFFSET_BYTES + topic.len() + value.metadata.len()), value };
        let new = || TopicOffsets { partitions: Map::default(), _memory: account.charge(TOPIC_BYTES) };
        self.committed.entry(topic).or_insert_with(new).partitions.insert(partition, committed);
    }

    fn has_any(&self, topic: &str, partition: i32) -> bool {
        self.get(topic, partition).is_some() || self.pending.of(topic, partition).next().is_some()
    }

    fn get(&self, topic: &str, partition: i32) -> Option<&OffsetCommit> {
        Some(&self.committed.get(topic)?.partitions.get(&partition)?.value)
    }
}

fn partition_id(image: &Image, topic: &str, index: i32) -> Result<PartitionId, Refusal> {
    let topic = image.topic(topic).filter(|topic| usize::try_from(index).is_ok_and(|it| it < topic.partitions.len()));
    topic.map(|topic| PartitionId { topic: topic.id, index }).ok_or(Refusal::UnknownPartition)
}

/// Whether the topic that the offset was committed for still exists. One with an expiry time does not hold the id.
fn has_topic(image: &Image, name: &str, offset: &OffsetCommit) -> bool {
    image.topic(name).is_some_and(|topic| [topic.id, TopicId::ZERO].contains(&offset.topic_id))
}

fn check_metadata(step: &Step<'_>, metadata: &str) -> Result<(), Refusal> {
    // In spite of the setting's name, Kafka counts Java's characters.
    let limit = step.config.offset_metadata_max_bytes;
    let fits =
        metadata.len() <= NAME_BYTES_MAX && (metadata.len() <= limit || metadata.encode_utf16().count() <= limit);
    if fits { Ok(()) } else { Err(Refusal::MetadataTooLarge) }
}

impl Group {
    /// Topics, partitions and offsets, and how many there are.
    pub fn committed_offsets(&self) -> (impl Iterator<Item = (&str, i32, i64)>, usize) {
        let topics = self.offsets.committed.iter();
        let count = topics.clone().map(|(_, topic)| topic.partitions.len()).sum();
        (
            topics.flat_map(|(name, topic)| {
                topic.partitions.iter().map(move |(&index, it)| (&**name, index, it.value.offset))
            }),
            count,
        )
    }

    /// One outcome for each partition of the request, in order.
    pub fn commit(
        &mut self,
        step: &mut Step<'_>,
        client: &Client,
        request: &OffsetCommitRequest,
        manner: Manner,
    ) -> Result<Vec<Result<(), Refusal>>, Refusal> {
        // As in Kafka, the empty id is allowed here.
        if !step.group_id.is_empty() {
            step.check_group_id()?;
        }
        let (mut outcomes, mut accepted) = (Vec::new(), Vec::new());
        for topic in &request.topics {
            for partition in &topic.partitions {
                let id = partition_id(&step.turn.image, &topic.name, partition.partition_index);
                // The name may have gone to another topic since the id was looked up.
                let is_meant = |id: &PartitionId| [id.topic, TopicId::ZERO].contains(&topic.topic_id);
                let id = id.ok().filter(is_meant).ok_or(Refusal::UnknownPartition);
                let id = id.and_then(|id| check_metadata(step, metadata_of(partition)).map(|()| id));
                outcomes.push(id.map(|id| accepted.push((topic.name.as_str(), id, partition))));
            }
        }
        self.check_committer(step, client, request, manner, accepted.iter().map(|(_, id, _)| *id))?;
        self.check_room(step, &accepted, manner)?;
        let now = step.turn.wall_time;
        let expiry = Timestamp(now.0.saturating_add(request.retention_time_ms).max(0));
        let expire_timestamp = if request.retention_time_ms == -1 { Timestamp::NONE } else { expiry };
        for (topic, id, partition) in accepted {
            let value = OffsetCommit {
                offset: partition.committed_offset,
                leader_epoch: partition.committed_leader_epoch,
                metadata: metadata_of(partition).into(),
                commit_timestamp: now,
                expire_timestamp,
                topic_id: id.topic,
            };
            let change = Change::Offset { topic: topic.into(), partition: id.index, value: Some(value) };
            match manner {
                Manner::Plain => self.write(step, change),
                Manner::Transactional => step.log_pending(&change),
            }
        }
        Ok(outcomes)
    }

    fn check_committer(
        &mut self,
        step: &mut Step<'_>,
        client: &Client,
        request: &OffsetCommitRequest,
        manner: Manner,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), Refusal> {
        // Before KIP-447 a producer does not say which member it works for.
        let is_anonymous = request.member_id.is_empty() && request.group_instance_id.is_none();
        let is_transactional = manner == Manner::Transactional;
        if request.generation_id_or_member_epoch < 0 && (self.is_empty() || is_transactional && is_anonymous) {
            return Ok(());
        }
        if !is_transactional && client.version < COMMIT_WITH_EPOCHS && self.is_blank() {
            return Err(Refusal::IllegalGeneration);
        }
        self.check_exists(step)?;
        match &mut self.membership {
            Membership::Classic(classic) => classic.check_committer(step, request, manner),
            Membership::Consumer(consumer) => {
                let knows_epochs = is_transactional || client.version >= COMMIT_WITH_EPOCHS;
                consumer.check_committer(request, knows_epochs, partitions)
            }
        }
    }

    fn check_room(
        &self,
        step: &Step<'_>,
        accepted: &[(&str, PartitionId, &OffsetCommitRequestPartition)],
        manner: Manner,
    ) -> Result<(), Refusal> {
        let (mut stored, mut new, mut growth) = (0, 0, 0);
        for (topic, id, partition) in accepted {
            let metadata = metadata_of(partition).len();
            let strings = step.group_id.len() + topic.len() + metadata;
            stored += RECORD_BYTES + strings;
            if manner == Manner::Transactional {
                growth += step.group_id.len() + Pending::cost(topic, metadata_of(partition));
            }
            match self.offsets.get(topic, id.index) {
                Some(old) => growth += metadata.saturating_sub(old.metadata.len()),
                None => new += OFFSET_BYTES + strings,
            }
        }
        step.check_storable(stored)?;
        if new > 0 { step.check_newcomer(new + growth) } else { step.check_growth(0, growth) }
    }

    /// Answers every partition that is asked for, or else all that have an offset.
    pub fn fetch_offsets(
        &self,
        step: &Step<'_>,
        request: OffsetFetchRequestGroup,
        require_stable: bool,
    ) -> Result<Fetched, Refusal> {
        if let Membership::Consumer(consumer) = &self.membership {
            consumer.check_fetcher(request.member_id.as_deref(), request.member_epoch)?;
        }
        // A sweep may be on its way, but a topic that was created again must never see its predecessor's offsets.
        let live =
            |topic: &str, index| self.offsets.get(topic, index).filter(|it| has_topic(&step.turn.image, topic, it));
        let is_unstable = |topic: &str, index| {
            require_stable && self.offsets.pending.of(topic, index).any(|it| has_topic(&step.turn.image, topic, it))
        };
        let all = || {
            let asked = self.offsets.committed.iter().map(|(name, offsets)| OffsetFetchRequestTopics {
                name: name.clone(),
                partition_indexes: offsets.partitions.keys().copied().filter(|&it| live(name, it).is_some()).collect(),
                ..Default::default()
            });
            asked.filter(|topic| !topic.partition_indexes.is_empty()).collect()
        };
        // A partition that is named again is not answered again, or a small request could cost any amount of memory.
        let mut answered = Set::default();
        let answer = |topic: OffsetFetchRequestTopics| {
            let place = self.offsets.committed.get_index_of(&topic.name);
            let partitions = topic.partition_indexes.iter().filter_map(|&index| {
                if is_unstable(&topic.name, index) {
                    return Some((index, Err(Refusal::Unstable)));
                }
                let offset = live(&topic.name, index);
                (offset.is_none() || answered.insert((place, index))).then(|| (index, Ok(offset.cloned())))
            });
            let partitions = partitions.collect();
            (topic.name, partitions)
        };
        Ok(request.topics.unwrap_or_else(all).into_iter().map(answer).collect())
    }

    /// One outcome for each partition of the request, in order.
    pub fn delete_offsets(
        &mut self,
        step: &mut Step<'_>,
        request: &OffsetDeleteRequest,
    ) -> Result<Vec<Result<(), Refusal>>, Refusal> {
        step.check_group_id()?;
        self.check_exists(step)?;
        step.check_storable(0)?;
        let subscribed = self.subscribed_topics().ok_or(Refusal::NotEmpty)?;
        let mut outcomes = Vec::new();
        for topic in &request.topics {
            for partition in topic.partitions.iter().map(|partition| partition.partition_index) {
                let known = partition_id(&step.turn.image, &topic.name, partition);
                let outcome =
                    known.and(if subscribed.contains(&topic.name) { Err(Refusal::Subscribed) } else { Ok(()) });
                if outcome.is_ok() && self.offsets.has_any(&topic.name, partition) {
                    self.write(step, Change::Offset { topic: topic.name.clone(), partition, value: None });
                }
                outcomes.push(outcome);
            }
        }
        Ok(outcomes)
    }

    /// `None` if the group has members and we cannot tell what they read.
    fn subscribed_topics(&self) -> Option<Set<String>> {
        match &self.membership {
            Membership::Classic(classic) => classic.subscribed_topics(),
            Membership::Consumer(consumer) => Some(consumer.subscribed_topics().into_iter().cloned().collect()),
        }
    }

    /// Removes the offsets of deleted topics, and those that nobody has subscribed to or committed for too long.
    pub(super) fn sweep_offsets(&mut self, step: &mut Step<'_>) {
        let (image, now, retention) = (step.turn.image.clone(), step.turn.wall_time, step.config.offsets_retention);
        let emptied = match &self.membership {
            Membership::Classic(classic) => classic.emptied_at(),
            Membership::Consumer(_) => Timestamp::NONE,
        };
        let subscribed = self.subscribed_topics();
        let is_orphaned = |topic: &str, offset: &OffsetCommit| !has_topic(&image, topic, offset);
        let is_dead = |topic: &str, offset: &OffsetCommit| {
            let is_unread = subscribed.as_ref().is_some_and(|subscribed| !subscribed.contains(topic));
            is_orphaned(topic, offset) || is_unread && has_expired(offset, emptied, retention, now)
        };
        self.bury_offsets(step, is_dead, is_orphaned);
    }

    /// A tombstone takes a partition's committed offset and all its pending ones, so each of them must be dead.
    pub(super) fn bury_offsets(
        &mut self,
        step: &mut Step<'_>,
        is_dead: impl Fn(&str, &OffsetCommit) -> bool,
        is_dead_pending: impl Fn(&str, &OffsetCommit) -> bool,
    ) {
        let Offsets { committed, pending } = &self.offsets;
        let dead = committed.iter().flat_map(|(topic, offsets)| {
            let dead = offsets.partitions.iter().filter(|(_, committed)| is_dead(topic, &committed.value));
            dead.map(|(&partition, _)| (topic.as_str(), partition))
        });
        let only_pending =
            pending.partitions().filter(|&(topic, partition)| self.offsets.get(topic, partition).is_none());
        let tombstones: Vec<_> = dead
            .chain(only_pending)
            .filter(|&(topic, partition)| pending.of(topic, partition).all(|it| is_dead_pending(topic, it)))
            .map(|(topic, partition)| Change::Offset { topic: topic.into(), partition, value: None })
            .collect();
        tombstones.into_iter().for_each(|tombstone| self.write(step, tombstone));
    }
}

fn has_expired(offset: &OffsetCommit, emptied: Timestamp, retention: Duration, now: Timestamp) -> bool {
    match offset.expire_timestamp {
        Timestamp::NONE => now.since(offset.commit_timestamp.max(emptied)) >= retention,
        chosen => now >= chosen,
    }
}

fn metadata_of(partition: &OffsetCommitRequestPartition) -> &str {
    partition.committed_metadata.as_deref().unwrap_or_default()
}
