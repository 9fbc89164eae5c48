//! A group's committed offsets: commit validation, fetching, deletion and expiry.

use std::time::Duration;

use super::committed::{CommittedOffset, CommittedOffsets};
use super::operation::{MemoryAccount, NAME_BYTES_MAX};
use super::pending::PendingOffsets;
use super::state::GroupKind;
use super::{ClientInfo, Group, GroupError, GroupOp, GroupRecord};
use crate::cluster::metadata::Image;
use crate::model::{PartitionId, ProducerId, Set, Timestamp, TopicId};
use crate::protocol::wire::group::offset_commit::{OffsetCommitRequest, OffsetCommitRequestPartition};
use crate::protocol::wire::group::offset_delete::OffsetDeleteRequest;
use crate::protocol::wire::group::offset_fetch::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use crate::protocol::wire::group::records::OffsetCommit;

/// The size of an offset's record in a batch, besides its strings.
const RECORD_BYTES: usize = 64;
/// The first OffsetCommit version that supports KIP-848 groups.
const COMMIT_WITH_EPOCHS: i16 = 9;

#[derive(Default)]
pub struct Offsets {
    committed: CommittedOffsets,
    pub(super) pending: PendingOffsets,
}

/// How offsets are committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommitMode {
    Plain,
    /// The offsets are pending until the transaction's marker. See
    /// [`CoordinatorOp::log_pending`](crate::coordinator::runtime::CoordinatorOp::log_pending).
    Transactional,
}

/// The result for each partition of an OffsetFetch. Unstable partitions have `Err`.
pub type FetchedOffsets = Vec<(String, Vec<(i32, Result<Option<OffsetCommit>, GroupError>)>)>;

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.pending.is_empty()
    }

    /// The topics with committed or pending offsets. A topic may be repeated.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.committed.by_topic().map(|(topic, _)| topic).chain(self.pending.partitions().map(|(topic, _)| topic))
    }

    pub fn replay(&mut self, account: &MemoryAccount, topic: &str, partition: i32, value: Option<OffsetCommit>) {
        if let Some(value) = value {
            self.pending.supersede(topic, partition);
            self.committed.insert(account, topic, partition, value.into());
        } else {
            self.pending.remove(topic, partition);
            self.committed.remove(account, topic, partition);
        }
    }

    pub fn replay_marker(&mut self, account: &MemoryAccount, producer: ProducerId, is_commit: bool) {
        for ((topic, partition), value) in self.pending.end(producer, is_commit) {
            self.committed.insert(account, &topic, partition, value.into());
        }
    }

    fn has_any(&self, topic: &str, partition: i32) -> bool {
        self.get(topic, partition).is_some() || self.pending.of(topic, partition).next().is_some()
    }

    fn get(&self, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.committed.get(topic, partition)
    }
}

fn partition_id(image: &Image, topic: &str, index: i32) -> Result<PartitionId, GroupError> {
    let topic = image.topic(topic).filter(|topic| usize::try_from(index).is_ok_and(|it| it < topic.partitions.len()));
    topic.map(|topic| PartitionId { topic: topic.id, index }).ok_or(GroupError::UnknownPartition)
}

/// Whether the topic that the offset was committed for still exists. An offset with an expiry time stores no topic id.
fn has_topic(image: &Image, name: &str, id: TopicId) -> bool {
    image.topic(name).is_some_and(|topic| [topic.id, TopicId::ZERO].contains(&id))
}

fn check_metadata(op: &GroupOp<'_>, metadata: &str) -> Result<(), GroupError> {
    // Despite the setting's name, Kafka counts UTF-16 code units.
    let limit = op.config.offset_metadata_max_bytes;
    let fits =
        metadata.len() <= NAME_BYTES_MAX && (metadata.len() <= limit || metadata.encode_utf16().count() <= limit);
    if fits { Ok(()) } else { Err(GroupError::MetadataTooLarge) }
}

impl Group {
    /// Every (topic, partition, offset), and their count. A share group has its start offsets here.
    pub fn committed_offsets(&self) -> (impl Iterator<Item = (&str, i32, i64)>, usize) {
        let committed = &self.offsets.committed;
        let count = committed.by_topic().map(|(_, partitions)| partitions.len()).sum::<usize>();
        let started = || self.start_offsets().filter(|(.., offset)| *offset >= 0);
        (
            committed.iter().map(|(topic, index, it)| (topic, index, it.offset)).chain(started()),
            count + started().count(),
        )
    }

    /// A topic may be repeated.
    pub(super) fn topics_with_offsets(&self) -> impl Iterator<Item = &str> {
        self.offsets.topics().chain(self.start_offsets().map(|(topic, ..)| topic))
    }

    fn start_offsets(&self) -> impl Iterator<Item = (&str, i32, i64)> {
        let states = if let GroupKind::Share(share) = &self.kind { Some(share.states.iter()) } else { None };
        states.into_iter().flatten().map(|(id, state)| (state.topic.as_str(), id.index, state.snapshot.start_offset.0))
    }

    fn check_commits_offsets(&self, op: &GroupOp<'_>) -> Result<(), GroupError> {
        if matches!(self.kind, GroupKind::Share(_)) { Err(op.not_found("is not a consumer group")) } else { Ok(()) }
    }

    /// One result for each partition of the request, in order.
    pub fn commit(
        &mut self,
        op: &mut GroupOp<'_>,
        client: &ClientInfo,
        request: &OffsetCommitRequest,
        mode: CommitMode,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        // As in Kafka, the empty id is allowed here.
        if !op.group_id.is_empty() {
            op.check_group_id()?;
        }
        let (mut results, mut accepted) = (Vec::new(), Vec::new());
        for topic in &request.topics {
            for partition in &topic.partitions {
                let id = partition_id(&op.inner.image, &topic.name, partition.partition_index);
                // The name may belong to another topic since the id was resolved.
                let is_meant = |id: &PartitionId| [id.topic, TopicId::ZERO].contains(&topic.topic_id);
                let id = id.ok().filter(is_meant).ok_or(GroupError::UnknownPartition);
                let id = id.and_then(|id| check_metadata(op, metadata_of(partition)).map(|()| id));
                results.push(id.map(|id| accepted.push((topic.name.as_str(), id, partition))));
            }
        }
        self.validate_commit(op, client, request, mode, accepted.iter().map(|(_, id, _)| *id))?;
        self.check_capacity(op, &accepted, mode)?;
        let now = op.inner.wall_time;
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
            let change = GroupRecord::Offset { topic: topic.into(), partition: id.index, value: Some(value) };
            match mode {
                CommitMode::Plain => self.write(op, change),
                CommitMode::Transactional => op.log_pending(&change),
            }
        }
        Ok(results)
    }

    fn validate_commit(
        &mut self,
        op: &mut GroupOp<'_>,
        client: &ClientInfo,
        request: &OffsetCommitRequest,
        mode: CommitMode,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), GroupError> {
        self.check_commits_offsets(op)?;
        // Before KIP-447 a producer does not identify its group member.
        let is_anonymous = request.member_id.is_empty() && request.group_instance_id.is_none();
        let is_transactional = mode == CommitMode::Transactional;
        if request.generation_id_or_member_epoch < 0 && (self.is_empty() || is_transactional && is_anonymous) {
            return Ok(());
        }
        if !is_transactional && client.version < COMMIT_WITH_EPOCHS && self.is_blank() {
            return Err(GroupError::IllegalGeneration);
        }
        self.check_exists(op)?;
        let knows_epochs = is_transactional || client.version >= COMMIT_WITH_EPOCHS;
        match &mut self.kind {
            GroupKind::Classic(classic) => classic.validate_commit(op, request, mode),
            GroupKind::Consumer(consumer) => consumer.validate_commit(request, knows_epochs, partitions),
            GroupKind::Streams(streams) => streams.validate_commit(&op.inner.image, request, knows_epochs, partitions),
            GroupKind::Share(_) => unreachable!("it was refused above"),
        }
    }

    fn check_capacity(
        &self,
        op: &GroupOp<'_>,
        accepted: &[(&str, PartitionId, &OffsetCommitRequestPartition)],
        mode: CommitMode,
    ) -> Result<(), GroupError> {
        let (mut stored, mut new, mut growth) = (0, 0, 0);
        for (topic, id, partition) in accepted {
            let metadata = metadata_of(partition).len();
            let strings = op.group_id.len() + topic.len() + metadata;
            stored += RECORD_BYTES + strings;
            if mode == CommitMode::Transactional {
                growth += op.group_id.len() + PendingOffsets::cost(topic, metadata_of(partition));
            }
            match self.offsets.get(topic, id.index) {
                Some(old) => growth += metadata.saturating_sub(old.metadata().len()),
                None => new += self.account.cost(CommittedOffsets::cost(topic) + metadata),
            }
        }
        op.check_storable(stored)?;
        if new > 0 { op.check_new_entry(new + growth) } else { op.check_growth(0, growth) }
    }

    /// Returns the requested partitions or, if there is no list, all that have an offset.
    pub fn fetch_offsets(
        &self,
        op: &GroupOp<'_>,
        request: OffsetFetchRequestGroup,
        require_stable: bool,
    ) -> Result<FetchedOffsets, GroupError> {
        let (member_id, epoch) = (request.member_id.as_deref(), request.member_epoch);
        match &self.kind {
            _ if member_id.is_none() && epoch < 0 => {}
            GroupKind::Consumer(consumer) => consumer.validate_fetch(member_id.unwrap_or_default(), epoch)?,
            GroupKind::Streams(streams) => streams.validate_fetch(member_id.unwrap_or_default(), epoch)?,
            GroupKind::Classic(_) | GroupKind::Share(_) => {}
        }
        // Expiry may not have run yet, but a recreated topic must never see its predecessor's offsets.
        let live = |topic: &str, index| {
            self.offsets.get(topic, index).filter(|it| has_topic(&op.inner.image, topic, it.topic_id))
        };
        let is_unstable = |topic: &str, index| {
            require_stable
                && self.offsets.pending.of(topic, index).any(|it| has_topic(&op.inner.image, topic, it.topic_id))
        };
        let all = || {
            let requested = self.offsets.committed.by_topic().map(|(name, partitions)| OffsetFetchRequestTopics {
                name: name.into(),
                partition_indexes: partitions.keys().copied().filter(|&it| live(name, it).is_some()).collect(),
                ..Default::default()
            });
            requested.filter(|topic| !topic.partition_indexes.is_empty()).collect()
        };
        // A duplicate partition is returned only once, or a small request could use unbounded memory.
        let mut returned = Set::default();
        let fetch_topic = |topic: OffsetFetchRequestTopics| {
            let topic_index = self.offsets.committed.index_of(&topic.name);
            let partitions = topic.partition_indexes.iter().filter_map(|&index| {
                if is_unstable(&topic.name, index) {
                    return Some((index, Err(GroupError::Unstable)));
                }
                let offset = live(&topic.name, index);
                (offset.is_none() || returned.insert((topic_index, index)))
                    .then(|| (index, Ok(offset.map(CommittedOffset::to_record))))
            });
            let partitions = partitions.collect();
            (topic.name, partitions)
        };
        Ok(request.topics.unwrap_or_else(all).into_iter().map(fetch_topic).collect())
    }

    /// One result for each partition of the request, in order.
    pub fn delete_offsets(
        &mut self,
        op: &mut GroupOp<'_>,
        request: &OffsetDeleteRequest,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        op.check_group_id()?;
        self.check_exists(op)?;
        self.check_commits_offsets(op)?;
        op.check_storable(0)?;
        let subscribed = self.subscribed_topics().ok_or(GroupError::NotEmpty)?;
        let mut results = Vec::new();
        for topic in &request.topics {
            for partition in topic.partitions.iter().map(|partition| partition.partition_index) {
                let known = partition_id(&op.inner.image, &topic.name, partition);
                let result =
                    known.and(if subscribed.contains(&topic.name) { Err(GroupError::Subscribed) } else { Ok(()) });
                if result.is_ok() && self.offsets.has_any(&topic.name, partition) {
                    self.write(op, GroupRecord::Offset { topic: topic.name.clone(), partition, value: None });
                }
                results.push(result);
            }
        }
        Ok(results)
    }

    /// `None` if the group has members whose subscriptions cannot be parsed.
    fn subscribed_topics(&self) -> Option<Set<String>> {
        match &self.kind {
            GroupKind::Classic(classic) => classic.subscribed_topics(),
            GroupKind::Consumer(consumer) => Some(consumer.subscribed_topics().into_iter().cloned().collect()),
            GroupKind::Streams(streams) => Some(streams.subscribed_topics().cloned().collect()),
            GroupKind::Share(_) => None,
        }
    }

    /// Removes the offsets of deleted topics, and unsubscribed offsets whose retention has passed.
    pub(super) fn expire_offsets(&mut self, op: &mut GroupOp<'_>) {
        let (image, now, retention) = (op.inner.image.clone(), op.inner.wall_time, op.config.offsets_retention);
        let emptied = match &self.kind {
            GroupKind::Classic(classic) => classic.emptied_at(),
            _ => Timestamp::NONE,
        };
        let subscribed = self.subscribed_topics();
        let is_orphaned = |topic: &str, offset: &OffsetCommit| !has_topic(&image, topic, offset.topic_id);
        let is_dead = |topic: &str, offset: &CommittedOffset| {
            let is_unread = subscribed.as_ref().is_some_and(|subscribed| !subscribed.contains(topic));
            !has_topic(&image, topic, offset.topic_id) || is_unread && has_expired(offset, emptied, retention, now)
        };
        self.tombstone_offsets(op, is_dead, is_orphaned);
    }

    /// A tombstone removes a partition's committed offset and all its pending ones, so all of them must be dead.
    pub(super) fn tombstone_offsets(
        &mut self,
        op: &mut GroupOp<'_>,
        is_dead: impl Fn(&str, &CommittedOffset) -> bool,
        is_dead_pending: impl Fn(&str, &OffsetCommit) -> bool,
    ) {
        let Offsets { committed, pending } = &self.offsets;
        let dead = committed.iter().filter(|(topic, _, it)| is_dead(topic, it)).map(|(topic, index, _)| (topic, index));
        let only_pending =
            pending.partitions().filter(|&(topic, partition)| self.offsets.get(topic, partition).is_none());
        let tombstones: Vec<_> = dead
            .chain(only_pending)
            .filter(|&(topic, partition)| pending.of(topic, partition).all(|it| is_dead_pending(topic, it)))
            .map(|(topic, partition)| GroupRecord::Offset { topic: topic.into(), partition, value: None })
            .collect();
        tombstones.into_iter().for_each(|tombstone| self.write(op, tombstone));
    }
}

fn has_expired(offset: &CommittedOffset, emptied: Timestamp, retention: Duration, now: Timestamp) -> bool {
    match offset.expire_timestamp() {
        Timestamp::NONE => now.since(offset.commit_timestamp.max(emptied)) >= retention,
        chosen => now >= chosen,
    }
}

fn metadata_of(partition: &OffsetCommitRequestPartition) -> &str {
    partition.committed_metadata.as_deref().unwrap_or_default()
}
