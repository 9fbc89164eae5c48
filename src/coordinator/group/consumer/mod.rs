//! KIP-848 groups: the broker assigns, and each member moves towards its target at its own pace.
//!
//! Any change of members, subscriptions or topics raises the group's epoch. A target assignment is computed for that
//! epoch. A member enters it once it has given up what it loses, and gets a partition once nobody else holds it.

mod heartbeat;
mod legacy;
mod member;
mod pattern;
mod target;

use std::sync::Weak;

pub use self::heartbeat::{check_heartbeat, check_upgrade};
pub use self::legacy::partitions_by_name;
use self::member::Progress;
pub use self::member::{Current, Member, Partitions, sorted, stored_target};
use super::change::ConsumerChange;
use super::step::Account;
use super::{Change, Refusal, Step};
use crate::cluster::metadata::Image;
use crate::host::Charge;
use crate::model::{Map, PartitionId, Set};
use crate::protocol::wire::group::consumer_group_describe::DescribedGroup;
use crate::protocol::wire::group::offset_commit::OffsetCommitRequest;
use crate::protocol::wire::group::records::{ConsumerGroupMetadata, MemberMetadata, TargetAssignmentMetadata};

/// The topics that a regular expression matches.
struct Matches {
    topics: Vec<String>,
    /// The image and the version of the rights that they were last checked against.
    seen: (Weak<Image>, u64),
    _memory: Charge,
}

/// How many members have each thing.
struct Tally<K>(Map<K, usize>);

impl<K: Clone + Eq + std::hash::Hash> Tally<K> {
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

pub struct Consumer {
    metadata: ConsumerGroupMetadata,
    target: TargetAssignmentMetadata,
    members: Map<String, Member>,
    matches: Map<String, Matches>,
    // These follow from `members`.
    instances: Map<String, String>,
    names: Tally<String>,
    patterns: Tally<String>,
    /// A partition can have two holders while a compacted log is replayed, or if a classic leader has erred.
    holders: Tally<PartitionId>,
    /// The last image that `metadata` was checked against.
    seen: Weak<Image>,
    account: Account,
}

impl Consumer {
    pub fn new(account: Account) -> Self {
        Self {
            metadata: ConsumerGroupMetadata::default(),
            target: TargetAssignmentMetadata::default(),
            members: Map::default(),
            matches: Map::default(),
            instances: Map::default(),
            names: Tally(Map::default()),
            patterns: Tally(Map::default()),
            holders: Tally(Map::default()),
            seen: Weak::new(),
            account,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn is_all_classic(&self) -> bool {
        !self.is_empty() && self.members.values().all(Member::is_classic)
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = (&String, &Member)> {
        self.members.iter()
    }

    pub fn target_epoch(&self) -> i32 {
        self.target.assignment_epoch
    }

    pub fn subscribed_topics(&self) -> Set<&String> {
        self.names.0.keys().chain(self.matches.values().flat_map(|matches| &matches.topics)).collect()
    }

    fn write(&mut self, step: &mut Step<'_>, change: ConsumerChange) {
        step.log(&Change::Consumer(change.clone()));
        self.replay(change);
    }

    /// After compaction any of a member's records may come first. The tombstone of its metadata is always its last.
    pub fn replay(&mut self, change: ConsumerChange) {
        let is_tombstone = change.is_tombstone();
        match change {
            ConsumerChange::Epoch(value) => self.metadata = value.unwrap_or_default(),
            ConsumerChange::TargetEpoch(value) => self.target = value.unwrap_or_default(),
            ConsumerChange::Pattern(pattern, None) => _ = self.matches.swap_remove(&pattern),
            ConsumerChange::Pattern(pattern, Some(value)) => {
                let memory = self.account.charge(pattern.len() + member::names_bytes(&value.topics));
                self.matches
                    .insert(pattern, Matches { topics: value.topics, seen: Default::default(), _memory: memory });
            }
            ConsumerChange::Member(id, _) | ConsumerChange::Target(id, _) | ConsumerChange::Current(id, _)
                if is_tombstone && !self.members.contains_key(&id) => {}
            ConsumerChange::Member(id, Some(metadata)) => self.replay_metadata(&id, metadata),
            ConsumerChange::Member(id, None) => {
                self.replay_current(&id, Current::default());
                self.replay_metadata(&id, Member::blank_metadata());
                self.members.swap_remove(&id);
            }
            ConsumerChange::Target(id, value) => {
                let target = member::partitions_of(value.iter().flat_map(|value| &value.topic_partitions));
                self.edit(&id, |member| member.target = target);
            }
            ConsumerChange::Current(id, value) => {
                self.replay_current(&id, value.map(Current::from).unwrap_or_default())
            }
        }
    }

    fn edit<T>(&mut self, id: &str, edit: impl FnOnce(&mut Member) -> T) -> T {
        let member = self.members.entry(id.into()).or_insert_with(|| Member::new(&self.account));
        let outcome = edit(member);
        member.weigh(&self.account, id);
        outcome
    }

    fn replay_metadata(&mut self, id: &str, metadata: MemberMetadata) {
        let old = self.edit(id, |member| std::mem::replace(&mut member.metadata, metadata));
        let new = &self.members[id].metadata;
        for (metadata, change) in [(new, 1), (&old, -1)] {
            self.names.count(&metadata.subscribed_topic_names, change);
            self.patterns.count(member::pattern_of(metadata), change);
        }
        if let Some(instance) = old.instance_id.filter(|old| self.instances.get(old).is_some_and(|holder| holder == id))
        {
            self.instances.swap_remove(&instance);
        }
        self.instances.extend(new.instance_id.clone().map(|instance| (instance, id.into())));
    }

    fn replay_current(&mut self, id: &str, current: Current) {
        self.holders.count(current.held(), 1);
        let old = self.edit(id, |member| std::mem::replace(&mut member.current, current));
        self.holders.count(old.held(), -1);
    }

    /// The records that remove the whole group.
    pub fn tombstones(&self) -> impl Iterator<Item = ConsumerChange> {
        let patterns = self.matches.keys().map(|pattern| ConsumerChange::Pattern(pattern.clone(), None));
        let members = self.members.keys().flat_map(|id| member_tombstones(id));
        members.chain(patterns).chain([ConsumerChange::TargetEpoch(None), ConsumerChange::Epoch(None)])
    }

    /// The caller raises the epoch.
    fn remove(&mut self, step: &mut Step<'_>, id: &str) {
        member_tombstones(id).into_iter().for_each(|tombstone| self.write(step, tombstone));
    }

    pub fn resume(&mut self, step: &mut Step<'_>) {
        for member in self.members.values_mut() {
            member.renew_session(step);
            if member.current.progress == Progress::Revoking {
                member.demand_action(step);
            }
        }
    }

    pub fn on_alarm(&mut self, step: &mut Step<'_>) {
        let late = self.members.iter().filter(|(_, member)| member.deadline() <= step.now());
        let late: Vec<_> = late.map(|(id, _)| id.clone()).collect();
        for id in &late {
            tracing::info!("the group {:.200} removes {id:.200}, which has timed out", step.group_id);
            self.remove(step, id);
        }
        self.members.values().for_each(|member| step.wake_at(member.deadline()));
        if !late.is_empty() {
            self.review(step, true);
        }
    }

    fn member(&mut self, id: &str, instance: Option<&str>) -> Result<&mut Member, Refusal> {
        if let Some(instance) = instance
            && self.instances.get(instance).ok_or(Refusal::UnknownMember)? != id
        {
            return Err(Refusal::FencedInstance);
        }
        self.members.get_mut(id).ok_or(Refusal::UnknownMember)
    }

    /// An older epoch will do for partitions that the member has held ever since (KIP-1251).
    pub fn check_committer(
        &mut self,
        request: &OffsetCommitRequest,
        knows_epochs: bool,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), Refusal> {
        let member = self.members.get(&request.member_id).ok_or(Refusal::UnknownMember)?;
        if !member.is_classic() && !knows_epochs {
            return Err(Refusal::UnsupportedVersion("a member of a consumer group needs version 9 of OffsetCommit"));
        }
        let (epoch, current) = (request.generation_id_or_member_epoch, &member.current);
        let has_held = |partition| current.held_since(partition).is_some_and(|since| since <= epoch);
        if epoch < current.epoch && partitions.all(has_held) {
            return Ok(());
        }
        member.check_epoch(epoch)
    }

    pub fn check_fetcher(&self, id: Option<&str>, epoch: i32) -> Result<(), Refusal> {
        if id.is_none() && epoch < 0 {
            return Ok(());
        }
        self.members.get(id.unwrap_or_default()).ok_or(Refusal::UnknownMember)?.check_epoch(epoch)
    }

    pub fn state(&self) -> &'static str {
        if self.is_empty() {
            "Empty"
        } else if self.metadata.epoch > self.target_epoch() {
            "Assigning"
        } else if self.members.values().all(|member| member.current.is_settled_in(self.target_epoch())) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self, step: &Step<'_>) -> DescribedGroup {
        DescribedGroup {
            group_state: self.state().into(),
            group_epoch: self.metadata.epoch,
            assignment_epoch: self.target_epoch(),
            assignor_name: self.elected_assignor(step).name().into(),
            members: self.members().map(|(id, member)| member.describe(id, &step.turn.image)).collect(),
            ..Default::default()
        }
    }
}

fn member_tombstones(id: &str) -> [ConsumerChange; 3] {
    [
        ConsumerChange::Current(id.into(), None),
        ConsumerChange::Target(id.into(), None),
        ConsumerChange::Member(id.into(), None),
    ]
}
