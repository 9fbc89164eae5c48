//! The stored states of one group's share-partitions (Kafka's ShareCoordinatorShard).
//!
//! A partition's leader loads its state, and then writes whole snapshots. Another load, a reset or a deletion fences
//! those writes.

use std::collections::BTreeMap;

use super::ShareGroupRecord;
use crate::cluster::metadata::Topic;
use crate::coordinator::group::operation::MemoryAccount;
use crate::coordinator::group::{GroupError, GroupOp, GroupRecord};
use crate::host::Charge;
use crate::model::{Offset, PartitionId, TopicId, Uuid};
use crate::protocol::wire::share::records::{ShareState, StoredBatch, StoredSnapshot};
use crate::protocol::wire::share::rpc::{
    LoadShareState, LoadedShareState, ShareRpcError, WriteShareState, WrittenShareState,
};

/// The memory charged for a state, without its topic's name and its batches. A node of the map is about half full.
const STATE_BYTES: usize = 2 * size_of::<(PartitionId, ShareState, Charge)>();

pub struct StartOffsetChange<'a> {
    pub topic: &'a Topic,
    pub index: i32,
    pub start_offset: Offset,
}

pub struct ShareStates {
    states: BTreeMap<PartitionId, (ShareState, Charge)>,
    account: MemoryAccount,
}

fn state_bytes(state: &ShareState) -> usize {
    STATE_BYTES + state.topic.len() + state.snapshot.batches.len() * size_of::<StoredBatch>()
}

fn starting_at(start_offset: Offset) -> StoredSnapshot {
    StoredSnapshot { start_offset, ..Default::default() }
}

impl ShareStates {
    pub(super) fn new(account: MemoryAccount) -> Self {
        Self { states: BTreeMap::new(), account }
    }

    /// Ordered by topic id and partition.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (PartitionId, &ShareState)> {
        self.states.iter().map(|(id, (state, _))| (*id, state))
    }

    pub fn get(&self, partition: PartitionId) -> Option<&ShareState> {
        self.states.get(&partition).map(|(state, _)| state)
    }

    fn partitions_of(&self, topic: TopicId) -> impl Iterator<Item = PartitionId> {
        let id = |index| PartitionId { topic, index };
        self.states.range(id(0)..=id(i32::MAX)).map(|(id, _)| *id)
    }

    pub(super) fn replay(&mut self, partition: PartitionId, value: Option<ShareState>) {
        match value.map(|state| (self.account.charge(state_bytes(&state)), state)) {
            Some((memory, state)) => _ = self.states.insert(partition, (state, memory)),
            None => _ = self.states.remove(&partition),
        }
    }

    fn write(&mut self, op: &mut GroupOp<'_>, partition: PartitionId, value: Option<ShareState>) {
        let change = GroupRecord::Share(ShareGroupRecord::State(partition, value));
        op.log(&change);
        if let GroupRecord::Share(ShareGroupRecord::State(_, value)) = change {
            self.replay(partition, value);
        }
    }

    /// Gives each partition of the topics a state. If its topic has other states already, it starts
    /// at its first record, whatever `share.auto.offset.reset` is, so that nothing is skipped.
    pub(super) fn initialize<'a>(
        &mut self,
        op: &mut GroupOp<'_>,
        topics: impl Iterator<Item = &'a Topic>,
    ) -> Result<(), GroupError> {
        let mut missing = Vec::new();
        for topic in topics {
            let is_read = self.partitions_of(topic.id).next().is_some();
            let snapshot = if is_read { starting_at(Offset(0)) } else { StoredSnapshot::default() };
            let state = ShareState { topic: topic.name.to_string(), snapshot, ..Default::default() };
            let ids = (0..topic.partitions.len() as i32).map(|index| PartitionId { topic: topic.id, index });
            missing.extend(ids.filter(|id| !self.states.contains_key(id)).map(|id| (id, state.clone())));
        }
        op.check_growth(0, missing.iter().map(|(_, state)| self.account.cost(state_bytes(state))).sum())?;
        missing.into_iter().for_each(|(id, state)| self.write(op, id, Some(state)));
        Ok(())
    }

    pub fn load(&mut self, op: &mut GroupOp<'_>, load: &LoadShareState) -> Result<LoadedShareState, ShareRpcError> {
        let state = self.get(load.partition).ok_or(ShareRpcError::Uninitialized)?;
        if load.leader_epoch < state.leader_epoch {
            return Err(ShareRpcError::Fenced);
        }
        op.check_storable(0).map_err(|_| ShareRpcError::Unavailable)?;
        let loaded = LoadedShareState {
            load_id: op.inner.random_uuid(),
            has_other_writer: state.writer_epoch.0 >= 0 && state.writer_epoch != load.leader_epoch,
            snapshot: state.snapshot.clone(),
        };
        let state =
            ShareState { leader_epoch: load.leader_epoch, load_id: loaded.load_id, version: 0, ..state.clone() };
        self.write(op, load.partition, Some(state));
        Ok(loaded)
    }

    /// An unchanged snapshot is logged too. Only its commit shows that this is still the group's coordinator.
    ///
    /// A snapshot may grow beyond the memory budget, because a queue could otherwise never finish the records that would
    /// shrink it. The result tells the leader to take fewer locks then.
    pub fn store(&mut self, op: &mut GroupOp<'_>, write: WriteShareState) -> Result<WrittenShareState, ShareRpcError> {
        let WriteShareState { partition, load_id, version, snapshot, .. } = write;
        let old = self.get(partition).filter(|old| old.load_id == load_id).ok_or(ShareRpcError::Fenced)?;
        if version < old.version {
            return Err(ShareRpcError::Unavailable);
        }
        let new = ShareState { topic: old.topic.clone(), writer_epoch: old.leader_epoch, version, snapshot, ..*old };
        op.check_storable(0).map_err(|_| ShareRpcError::Unavailable)?;
        self.write(op, partition, Some(new));
        Ok(WrittenShareState { is_memory_full: op.is_memory_full() })
    }

    /// Makes every record from each start offset on available, with no delivery counted.
    pub(in crate::coordinator::group) fn reset(
        &mut self,
        op: &mut GroupOp<'_>,
        changes: &[StartOffsetChange<'_>],
    ) -> Result<(), GroupError> {
        let reset = |&StartOffsetChange { topic, index, start_offset }: &_| {
            let (id, snapshot) = (PartitionId { topic: topic.id, index }, starting_at(start_offset));
            let old = self.get(id).cloned().unwrap_or_default();
            (id, ShareState { topic: topic.name.to_string(), load_id: Uuid::ZERO, version: 0, snapshot, ..old })
        };
        let mut states = BTreeMap::new();
        states.extend(changes.iter().map(reset));
        let new = states.iter().filter(|(id, _)| !self.states.contains_key(id));
        op.check_storable(0)?;
        match new.map(|(_, state)| self.account.cost(state_bytes(state))).sum() {
            0 => {}
            bytes => op.check_new_entry(bytes)?,
        }
        states.into_iter().for_each(|(id, state)| self.write(op, id, Some(state)));
        Ok(())
    }

    /// Returns whether the topic had any state.
    pub fn delete_topic(&mut self, op: &mut GroupOp<'_>, topic: TopicId) -> bool {
        let deleted = Vec::from_iter(self.partitions_of(topic));
        deleted.iter().for_each(|&id| self.write(op, id, None));
        !deleted.is_empty()
    }

    pub(in crate::coordinator::group) fn remove_deleted_topics(&mut self, op: &mut GroupOp<'_>) {
        let deleted = self.states.keys().filter(|id| op.inner.image.topic_by_id(id.topic).is_none());
        Vec::from_iter(deleted.copied()).into_iter().for_each(|id| self.write(op, id, None));
    }
}
