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
pub use self::member::{
    ConsumerMember, CurrentAssignment, Partitions, describe_assignment, names_bytes, partitions_of, sorted,
    stored_target,
};
pub use self::target::hash_topics;
use super::operation::MemoryAccount;
use super::reconciliation::{self, MemberState};
use super::record::ConsumerGroupRecord;
use super::ref_counts::RefCounts;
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
            names: RefCounts::default(),
            patterns: RefCounts::default(),
            holders: RefCounts::default(),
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
        self.names.keys().chain(self.matches.values().flat_map(|matches| &matches.topics)).collect()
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
        self.instances.update(id, old.instance_id.as_deref(), new.instance_id.as_deref());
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
            if member.current.state == MemberState::Unrevoked {
                member.start_rebalance_timer(op);
            }
        }
    }

    pub fn on_timer(&mut self, op: &mut GroupOp<'_>) {
        let late = reconciliation::timed_out(op, self.members.iter().map(|(id, member)| (id, &member.deadlines)));
        late.iter().for_each(|id| self.remove(op, id));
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
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), GroupError> {
        let member = self.members.get(&request.member_id).ok_or(GroupError::UnknownMember)?;
        if !member.is_classic() && !knows_epochs {
            return Err(GroupError::UnsupportedVersion("a member of a consumer group needs version 9 of OffsetCommit"));
        }
        let epoch = request.generation_id_or_member_epoch;
        if member.current.has_held_since(epoch, partitions.map(Some)) { Ok(()) } else { member.check_epoch(epoch) }
    }

    pub fn validate_fetch(&self, id: &str, epoch: i32) -> Result<(), GroupError> {
        self.members.get(id).ok_or(GroupError::UnknownMember)?.check_epoch(epoch)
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
