//! KIP-848 consumer groups: the broker computes the assignment, and each member reconciles towards its target
//! independently.
//!
//! Any change of members, subscriptions or topics bumps the group epoch, and a target assignment is computed for that
//! epoch. A member advances to it once it has revoked the partitions that it loses, and gets a partition once no other
//! member holds it.

mod heartbeat;
mod legacy;
mod member;
mod pattern;
mod target;

pub use self::heartbeat::{assignment_of, check_heartbeat, check_upgrade};
pub use self::legacy::partitions_by_name;
use self::member::MemberState;
pub use self::member::{
    ConsumerMember, CurrentAssignment, Partitions, describe_assignment, names_bytes, partitions_of, sorted,
    stored_target,
};
pub use self::target::hash_topics;
use super::operation::MemoryAccount;
use super::record::ConsumerGroupRecord;
use super::static_members::StaticMembers;
use super::{GroupError, GroupOp, GroupRecord};
use crate::cluster::metadata::HistoryPosition;
use crate::host::Charge;
use crate::model::{Map, PartitionId, Set};
use crate::protocol::wire::group::consumer_group_describe::DescribedGroup;
use crate::protocol::wire::group::offset_commit::OffsetCommitRequest;
use crate::protocol::wire::group::records::{ConsumerGroupMetadata, MemberMetadata, TargetAssignmentMetadata};

/// The topics that a regular expression matches.
struct ResolvedPattern {
    /// Sorted.
    topics: Vec<String>,
    /// The image and the authorization version that the topics were last checked against.
    checked_against: (HistoryPosition, u64),
    _memory: Charge,
}

/// The number of members that have each key.
struct RefCounts<K>(Map<K, usize>);

impl<K: Clone + Eq + std::hash::Hash> RefCounts<K> {
    fn count<'a>(&mut self, keys: impl IntoIterator<Item = &'a K>, change: isize)
    where
        K: 'a,
    {
        for key in keys {
            let index = self.0.get_index_of(key).unwrap_or_else(|| self.0.insert_full(key.clone(), 0).0);
            self.0[index] = self.0[index].strict_add_signed(change);
            if self.0[index] == 0 {
                self.0.swap_remove_index(index);
            }
        }
    }
}

pub struct ConsumerGroup {
    metadata: ConsumerGroupMetadata,
    target: TargetAssignmentMetadata,
    members: Map<String, ConsumerMember>,
    matches: Map<String, ResolvedPattern>,
    // These are derived from `members`.
    instances: StaticMembers,
    names: RefCounts<String>,
    patterns: RefCounts<String>,
    /// A partition can have two holders while a compacted log is replayed, or if a classic leader assigned it twice.
    holders: RefCounts<PartitionId>,
    /// The last image that `metadata` was checked against.
    checked_against: HistoryPosition,
    account: MemoryAccount,
}

impl ConsumerGroup {
    pub fn new(account: MemoryAccount) -> Self {
        Self {
            metadata: ConsumerGroupMetadata::default(),
            target: TargetAssignmentMetadata::default(),
            members: Map::default(),
            matches: Map::default(),
            instances: StaticMembers::default(),
            names: RefCounts(Map::default()),
            patterns: RefCounts(Map::default()),
            holders: RefCounts(Map::default()),
            checked_against: HistoryPosition::default(),
            account,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn is_all_classic(&self) -> bool {
        !self.is_empty() && self.members.values().all(ConsumerMember::is_classic)
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = (&String, &ConsumerMember)> {
        self.members.iter()
    }

    pub fn target_epoch(&self) -> i32 {
        self.target.assignment_epoch
    }

    pub fn subscribed_topics(&self) -> Set<&String> {
        self.names.0.keys().chain(self.matches.values().flat_map(|matches| &matches.topics)).collect()
    }

    fn write(&mut self, op: &mut GroupOp<'_>, change: ConsumerGroupRecord) {
        op.log(&GroupRecord::Consumer(change.clone()));
        self.replay(change);
    }

    /// After compaction any of a member's records may come first. The tombstone of its metadata is always its last.
    pub fn replay(&mut self, change: ConsumerGroupRecord) {
        let is_tombstone = change.is_tombstone();
        match change {
            ConsumerGroupRecord::Epoch(value) => self.metadata = value.unwrap_or_default(),
            ConsumerGroupRecord::TargetEpoch(value) => self.target = value.unwrap_or_default(),
            ConsumerGroupRecord::Pattern(pattern, None) => _ = self.matches.swap_remove(&pattern),
            ConsumerGroupRecord::Pattern(pattern, Some(value)) => {
                let memory = self.account.charge(pattern.len() + member::names_bytes(&value.topics));
                self.matches.insert(
                    pattern,
                    ResolvedPattern { topics: value.topics, checked_against: Default::default(), _memory: memory },
                );
            }
            ConsumerGroupRecord::Member(id, _)
            | ConsumerGroupRecord::Target(id, _)
            | ConsumerGroupRecord::Current(id, _)
                if is_tombstone && !self.members.contains_key(&id) => {}
            ConsumerGroupRecord::Member(id, Some(metadata)) => self.replay_metadata(&id, metadata),
            ConsumerGroupRecord::Member(id, None) => {
                self.replay_current(&id, CurrentAssignment::default());
                self.replay_metadata(&id, ConsumerMember::blank_metadata());
                self.members.swap_remove(&id);
            }
            ConsumerGroupRecord::Target(id, value) => {
                let target = member::partitions_of(value.iter().flat_map(|value| &value.topic_partitions));
                self.edit(&id, |member| member.target = target);
            }
            ConsumerGroupRecord::Current(id, value) => {
                self.replay_current(&id, value.map(CurrentAssignment::from).unwrap_or_default())
            }
        }
    }

    fn edit<T>(&mut self, id: &str, edit: impl FnOnce(&mut ConsumerMember) -> T) -> T {
        let member = self.members.entry(id.into()).or_insert_with(|| ConsumerMember::new(&self.account));
        let result = edit(member);
        member.recharge(&self.account, id);
        result
    }

    fn replay_metadata(&mut self, id: &str, metadata: MemberMetadata) {
        let old = self.edit(id, |member| std::mem::replace(&mut member.metadata, metadata));
        let new = &self.members[id].metadata;
        for (metadata, change) in [(new, 1), (&old, -1)] {
            self.names.count(&metadata.subscribed_topic_names, change);
            self.patterns.count(member::pattern_of(metadata), change);
        }
        if let Some(instance) =
            old.instance_id.filter(|old| self.instances.holder(old).is_some_and(|holder| holder == id))
        {
            self.instances.remove(&instance);
        }
        self.instances.insert(new.instance_id.as_deref(), id);
    }

    fn replay_current(&mut self, id: &str, current: CurrentAssignment) {
        self.holders.count(current.held(), 1);
        let old = self.edit(id, |member| std::mem::replace(&mut member.current, current));
        self.holders.count(old.held(), -1);
    }

    /// The records that remove the whole group.
    pub fn tombstones(&self) -> impl Iterator<Item = ConsumerGroupRecord> {
        let patterns = self.matches.keys().map(|pattern| ConsumerGroupRecord::Pattern(pattern.clone(), None));
        let members = self.members.keys().flat_map(|id| member_tombstones(id));
        members.chain(patterns).chain([ConsumerGroupRecord::TargetEpoch(None), ConsumerGroupRecord::Epoch(None)])
    }

    /// The caller must bump the group epoch.
    fn remove(&mut self, op: &mut GroupOp<'_>, id: &str) {
        member_tombstones(id).into_iter().for_each(|tombstone| self.write(op, tombstone));
    }

    pub fn resume(&mut self, op: &mut GroupOp<'_>) {
        for member in self.members.values_mut() {
            member.renew_session(op);
            if member.current.state == MemberState::UnrevokedPartitions {
                member.start_rebalance_timer(op);
            }
        }
    }

    pub fn on_timer(&mut self, op: &mut GroupOp<'_>) {
        let late = self.members.iter().filter(|(_, member)| member.deadline() <= op.now());
        let late: Vec<_> = late.map(|(id, _)| id.clone()).collect();
        for id in &late {
            tracing::info!("the group {:.200} removes {id:.200}, which has timed out", op.group_id);
            self.remove(op, id);
        }
        self.members.values().for_each(|member| op.wake_at(member.deadline()));
        if !late.is_empty() {
            self.maybe_bump_epoch(op, true);
        }
    }

    fn member(&mut self, id: &str, instance: Option<&str>) -> Result<&mut ConsumerMember, GroupError> {
        self.instances.find(&mut self.members, id, instance)
    }

    /// An older epoch is accepted for partitions that the member has held since then (KIP-1251).
    pub fn validate_commit(
        &mut self,
        request: &OffsetCommitRequest,
        knows_epochs: bool,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), GroupError> {
        let member = self.members.get(&request.member_id).ok_or(GroupError::UnknownMember)?;
        if !member.is_classic() && !knows_epochs {
            return Err(GroupError::UnsupportedVersion("a member of a consumer group needs version 9 of OffsetCommit"));
        }
        let (epoch, current) = (request.generation_id_or_member_epoch, &member.current);
        let has_held = |partition| current.held_since(partition).is_some_and(|since| since <= epoch);
        if epoch < current.epoch && partitions.all(has_held) {
            return Ok(());
        }
        member.check_epoch(epoch)
    }

    pub fn validate_fetch(&self, id: Option<&str>, epoch: i32) -> Result<(), GroupError> {
        if id.is_none() && epoch < 0 {
            return Ok(());
        }
        self.members.get(id.unwrap_or_default()).ok_or(GroupError::UnknownMember)?.check_epoch(epoch)
    }

    pub fn state(&self) -> &'static str {
        if self.is_empty() {
            "Empty"
        } else if self.metadata.epoch > self.target_epoch() {
            "Assigning"
        } else if self.members.values().all(|member| member.current.is_stable_in(self.target_epoch())) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self, op: &GroupOp<'_>) -> DescribedGroup {
        DescribedGroup {
            group_state: self.state().into(),
            group_epoch: self.metadata.epoch,
            assignment_epoch: self.target_epoch(),
            assignor_name: self.elected_assignor(op).name().into(),
            members: self.members().map(|(id, member)| member.describe(id, &op.inner.image)).collect(),
            ..Default::default()
        }
    }
}

fn member_tombstones(id: &str) -> [ConsumerGroupRecord; 3] {
    [
        ConsumerGroupRecord::Current(id.into(), None),
        ConsumerGroupRecord::Target(id.into(), None),
        ConsumerGroupRecord::Member(id.into(), None),
    ]
}
