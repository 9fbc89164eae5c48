//! A group's committed offsets: who may change them, and when they go.

use std::time::Duration;

use super::entry::Membership;
use super::step::{Account, NAME_BYTES_MAX};
use super::{Change, Client, Group, Refusal, Step};
use crate::host::Charge;
use crate::metadata::Image;
use crate::model::{Map, PartitionId, Set, Timestamp, TopicId};
use crate::wire::group::offset_commit::{OffsetCommitRequest, OffsetCommitRequestPartition};
use crate::wire::group::offset_delete::OffsetDeleteRequest;
use crate::wire::group::offset_fetch::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use crate::wire::group::records::OffsetCommit;

/// What an offset costs in memory, and a topic before it has any, beyond their strings.
const OFFSET_BYTES: usize = 160;
const TOPIC_BYTES: usize = 512;
/// What an offset's record takes in a batch, beyond its strings.
const RECORD_BYTES: usize = 64;
/// The first version of OffsetCommit that knows KIP-848 groups.
pub const COMMIT_WITH_EPOCHS: i16 = 9;

struct Committed {
    value: OffsetCommit,
    _memory: Charge,
}

struct TopicOffsets {
    partitions: Map<i32, Committed>,
    _memory: Charge,
}

#[derive(Default)]
pub struct Offsets(Map<String, TopicOffsets>);

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn replay(&mut self, account: &Account, topic: String, partition: i32, value: Option<OffsetCommit>) {
        if let Some(value) = value {
            let committed =
                Committed { _memory: account.charge(OFFSET_BYTES + topic.len() + value.metadata.len()), value };
            let new = || TopicOffsets { partitions: Map::default(), _memory: account.charge(TOPIC_BYTES) };
            self.0.entry(topic).or_insert_with(new).partitions.insert(partition, committed);
        } else if let Some(offsets) = self.0.get_mut(&topic) {
            offsets.partitions.swap_remove(&partition);
            if offsets.partitions.is_empty() {
                self.0.swap_remove(&topic);
            }
        }
    }

    fn get(&self, topic: &str, partition: i32) -> Option<&OffsetCommit> {
        Some(&self.0.get(topic)?.partitions.get(&partition)?.value)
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
    /// One outcome for each partition of the request, in order.
    pub fn commit(
        &mut self,
        step: &mut Step<'_>,
        client: &Client,
        request: &OffsetCommitRequest,
    ) -> Result<Vec<Result<(), Refusal>>, Refusal> {
        // As in Kafka, the empty id is allowed here.
        if !step.group_id.is_empty() {
            step.check_group_id()?;
        }
        let (mut outcomes, mut accepted) = (Vec::new(), Vec::new());
        for topic in &request.topics {
            for partition in &topic.partitions {
                let id = partition_id(&step.turn.image, &topic.name, partition.partition_index);
                let id = id.and_then(|id| check_metadata(step, metadata_of(partition)).map(|()| id));
                outcomes.push(id.map(|id| accepted.push((topic.name.as_str(), id, partition))));
            }
        }
        self.check_committer(step, client, request, accepted.iter().map(|(_, id, _)| *id))?;
        self.check_room(step, &accepted)?;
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
            self.write(step, Change::Offset { topic: topic.into(), partition: id.index, value: Some(value) });
        }
        Ok(outcomes)
    }

    fn check_committer(
        &mut self,
        step: &mut Step<'_>,
        client: &Client,
        request: &OffsetCommitRequest,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), Refusal> {
        if request.generation_id_or_member_epoch < 0 && self.is_empty() {
            return Ok(());
        }
        if client.version < COMMIT_WITH_EPOCHS && self.is_blank() {
            return Err(Refusal::IllegalGeneration);
        }
        self.check_exists(step)?;
        match &mut self.membership {
            Membership::Classic(classic) => classic.check_committer(step, request),
            Membership::Consumer(consumer) => consumer.check_committer(client, request, partitions),
        }
    }

    fn check_room(
        &self,
        step: &Step<'_>,
        accepted: &[(&str, PartitionId, &OffsetCommitRequestPartition)],
    ) -> Result<(), Refusal> {
        let (mut stored, mut new, mut growth) = (0, 0, 0);
        for (topic, id, partition) in accepted {
            let metadata = metadata_of(partition).len();
            let strings = step.group_id.len() + topic.len() + metadata;
            stored += RECORD_BYTES + strings;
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
    ) -> Result<Vec<OffsetFetchResponseTopics>, Refusal> {
        if let Membership::Consumer(consumer) = &self.membership {
            consumer.check_fetcher(request.member_id.as_deref(), request.member_epoch)?;
        }
        // A sweep may be on its way, but a topic that was created again must never see its predecessor's offsets.
        let live =
            |topic: &str, index| self.offsets.get(topic, index).filter(|it| has_topic(&step.turn.image, topic, it));
        let all = || {
            let asked = self.offsets.0.iter().map(|(name, offsets)| OffsetFetchRequestTopics {
                name: name.clone(),
                partition_indexes: offsets.partitions.keys().copied().filter(|&it| live(name, it).is_some()).collect(),
            });
            asked.filter(|topic| !topic.partition_indexes.is_empty()).collect()
        };
        // A partition that is named again is not answered again, or a small request could cost any amount of memory.
        let mut answered = Set::default();
        let answer = |topic: OffsetFetchRequestTopics| {
            let place = self.offsets.0.get_index_of(&topic.name);
            let partitions = topic.partition_indexes.iter().filter_map(|&index| {
                let offset = live(&topic.name, index);
                (offset.is_none() || answered.insert((place, index))).then(|| fetched(index, offset))
            });
            OffsetFetchResponseTopics { partitions: partitions.collect(), name: topic.name }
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
                if outcome.is_ok() && self.offsets.get(&topic.name, partition).is_some() {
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
        self.bury_offsets(step, |topic, offset| {
            let is_unread = subscribed.as_ref().is_some_and(|subscribed| !subscribed.contains(topic));
            !has_topic(&image, topic, offset) || is_unread && has_expired(offset, emptied, retention, now)
        });
    }

    pub(super) fn bury_offsets(&mut self, step: &mut Step<'_>, is_dead: impl Fn(&str, &OffsetCommit) -> bool) {
        let mut tombstones = Vec::new();
        for (topic, offsets) in &self.offsets.0 {
            let dead = offsets.partitions.iter().filter(|(_, committed)| is_dead(topic, &committed.value));
            tombstones.extend(dead.map(|(&partition, _)| Change::Offset {
                topic: topic.clone(),
                partition,
                value: None,
            }));
        }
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

fn fetched(partition_index: i32, offset: Option<&OffsetCommit>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions {
        partition_index,
        committed_offset: offset.map_or(-1, |offset| offset.offset),
        committed_leader_epoch: offset.map_or(-1, |offset| offset.leader_epoch),
        metadata: Some(offset.map(|offset| offset.metadata.clone()).unwrap_or_default()),
        ..Default::default()
    }
}
