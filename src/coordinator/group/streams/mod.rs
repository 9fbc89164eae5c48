//! Streams groups (KIP-1071): the broker knows the topology of a Kafka Streams application, and assigns its tasks.
//!
//! The epochs work as in a consumer group. A change of the members, the topics or the assignor's settings bumps the
//! group epoch, and so does a warm-up task that has caught up. While a topic is missing or wrongly partitioned, every
//! member's target is empty.

mod assignor;
mod describe;
mod heartbeat;
mod internal_topics;
mod member;
mod record;
mod request;
mod response;
mod target;
mod tasks;
#[cfg(test)]
mod tests;
mod topology;

pub use self::internal_topics::summary;
use self::internal_topics::{Sizes, TopicProblem};
use self::member::{Holders, OffsetsState, StreamsMember};
pub use self::record::StreamsGroupRecord;
pub use self::request::Heartbeat;
pub use self::response::StreamsReply;
use self::tasks::{CurrentAssignment, Role};
use self::topology::Topology;
pub use self::topology::{check_topic_names, topic_names};
use super::operation::MemoryAccount;
use super::reconciliation;
use super::static_members::StaticMembers;
use super::{GroupError, GroupOp, GroupRecord};
use crate::cluster::metadata::{HistoryPosition, Image};
use crate::host::{Charge, Instant};
use crate::model::{Map, PartitionId};
use crate::protocol::wire::group::offset_commit::OffsetCommitRequest;
use crate::protocol::wire::group::records::TargetAssignmentMetadata;
use crate::protocol::wire::group::streams_records::StreamsGroupMetadata;

pub const PROTOCOL_TYPE: &str = "streams";

/// The topology's topics as of one image.
struct ConfiguredTopics {
    sizes: Result<Sizes, TopicProblem>,
    metadata_hash: i64,
    checked_against: HistoryPosition,
}

pub struct StreamsGroup {
    metadata: StreamsGroupMetadata,
    target: TargetAssignmentMetadata,
    /// Missing only if its record was lost. Members must then join again, which sends it.
    topology: Option<Topology>,
    members: Map<String, StreamsMember>,
    // These are derived from `members`.
    instances: StaticMembers,
    holders: Holders,
    /// Changes whenever the endpoints or their tasks do.
    endpoint_epoch: i32,
    // These are not logged.
    topics: Option<ConfiguredTopics>,
    /// The size of the last target, including the tasks of members that have left since.
    target_bytes: usize,
    initial_delay_end: Option<Instant>,
    /// The first member that asked the application to shut down, until the group is empty.
    shutdown_requester: Option<String>,
    account: MemoryAccount,
    memory: Charge,
}

impl StreamsGroup {
    pub fn new(account: MemoryAccount) -> Self {
        Self {
            metadata: StreamsGroupMetadata::default(),
            target: TargetAssignmentMetadata::default(),
            topology: None,
            members: Map::default(),
            instances: StaticMembers::default(),
            holders: Holders::default(),
            endpoint_epoch: 0,
            topics: None,
            target_bytes: 0,
            initial_delay_end: None,
            shutdown_requester: None,
            memory: account.charge(0),
            account,
        }
    }

    /// The records that create a group. A member can join without a new target, and must not be given back its
    /// joining epoch of 0.
    pub fn first_records() -> [StreamsGroupRecord; 2] {
        [
            StreamsGroupRecord::Epoch(Some(StreamsGroupMetadata { epoch: 1, ..Default::default() })),
            StreamsGroupRecord::TargetEpoch(Some(TargetAssignmentMetadata {
                assignment_epoch: 1,
                ..Default::default()
            })),
        ]
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn subscribed_topics(&self) -> impl Iterator<Item = &String> {
        self.topology.iter().filter(|_| !self.is_empty()).flat_map(Topology::input_topics)
    }

    fn write(&mut self, op: &mut GroupOp<'_>, change: StreamsGroupRecord) {
        op.log(&GroupRecord::Streams(change.clone()));
        self.replay(change);
    }

    /// After compaction any of a member's records may come first. The tombstone of its metadata is always its last.
    pub fn replay(&mut self, change: StreamsGroupRecord) {
        let is_tombstone = change.is_tombstone();
        match change {
            StreamsGroupRecord::Epoch(value) => self.metadata = value.unwrap_or_default(),
            StreamsGroupRecord::TargetEpoch(value) => self.target = value.unwrap_or_default(),
            StreamsGroupRecord::Topology(value) => {
                (self.topology, self.topics) = (value.and_then(|value| Topology::parse(value).ok()), None);
                self.memory = self.account.charge(self.topology.as_ref().map_or(0, topology_cost));
            }
            StreamsGroupRecord::Member(id, _)
            | StreamsGroupRecord::Target(id, _)
            | StreamsGroupRecord::Current(id, _)
                if is_tombstone && !self.members.contains_key(&id) => {}
            StreamsGroupRecord::Member(id, value) => {
                let metadata = value.unwrap_or_default();
                let old = self.edit(&id, |member| std::mem::replace(&mut member.metadata, metadata));
                let new = &self.members[&id].metadata;
                self.instances.update(&id, old.instance_id.as_deref(), new.instance_id.as_deref());
                if old.user_endpoint != new.user_endpoint {
                    self.endpoint_epoch = self.endpoint_epoch.wrapping_add(1);
                }
                if is_tombstone && let Some(member) = self.members.swap_remove(&id) {
                    self.holders.count(&member, -1);
                }
            }
            StreamsGroupRecord::Target(id, value) => {
                let value = value.unwrap_or_default();
                let target = tasks::from_lists([&value.active_tasks, &value.standby_tasks, &value.warmup_tasks]);
                self.edit(&id, |member| member.target = target);
            }
            StreamsGroupRecord::Current(id, value) => {
                let current = value.map(CurrentAssignment::from).unwrap_or_default();
                let old = self.edit(&id, |member| std::mem::replace(&mut member.current, current));
                let member = &self.members[&id];
                if member.metadata.user_endpoint.is_some() && !old.assigned.keys().eq(member.current.assigned.keys()) {
                    self.endpoint_epoch = self.endpoint_epoch.wrapping_add(1);
                }
            }
        }
    }

    fn edit<T>(&mut self, id: &str, edit: impl FnOnce(&mut StreamsMember) -> T) -> T {
        let member = self.members.entry(id.into()).or_insert_with(|| StreamsMember::new(&self.account));
        self.holders.count(member, -1);
        let result = edit(member);
        self.holders.count(member, 1);
        member.recharge(&self.account, id);
        result
    }

    /// The records that remove the whole group. That of the epoch is the last, and ends the group's type.
    pub fn tombstones(&self) -> impl Iterator<Item = StreamsGroupRecord> {
        use StreamsGroupRecord::{Epoch, TargetEpoch, Topology};
        self.members.keys().flat_map(|id| member_tombstones(id)).chain([TargetEpoch(None), Topology(None), Epoch(None)])
    }

    /// The caller must bump the group epoch.
    fn remove(&mut self, op: &mut GroupOp<'_>, id: &str) {
        member_tombstones(id).into_iter().for_each(|tombstone| self.write(op, tombstone));
        if self.is_empty() {
            self.shutdown_requester = None;
        }
    }

    pub fn resume(&mut self, op: &mut GroupOp<'_>) {
        let session_timeout = op.streams_settings().timing.session_timeout;
        self.members.values_mut().for_each(|member| member.renew_deadlines(op, session_timeout));
        self.target_bytes = self.assigned_bytes();
        if self.members.values().any(|member| member.target.last().is_some_and(|(role, _)| *role == Role::Warmup)) {
            // Until a member shows that it reports no offsets, it gets no stateful task without a warm-up.
            for member in self.members.values_mut() {
                (member.offsets, member.offsets_state) = (Some(Default::default()), OffsetsState::Lost);
            }
        }
        if self.endpoint_epoch != 0 {
            // The members have the epochs of the previous coordinator, which counted differently.
            self.endpoint_epoch =
                op.inner.random_uuid().0.into_iter().fold(0, |epoch, byte| epoch << 8 | i32::from(byte));
        }
    }

    pub fn on_timer(&mut self, op: &mut GroupOp<'_>) {
        let late = reconciliation::timed_out(op, self.members.iter().map(|(id, member)| (id, &member.deadlines)));
        late.iter().for_each(|id| self.remove(op, id));
        if !late.is_empty() {
            self.on_members_removed(op);
        }
        match self.initial_delay_end {
            Some(end) if op.now() < end => op.wake_at(end),
            Some(_) => _ = self.maybe_update_target(op, &op.streams_settings()),
            None => {}
        }
    }

    pub fn validate_commit(
        &self,
        image: &Image,
        request: &OffsetCommitRequest,
        knows_epochs: bool,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), GroupError> {
        let current = &self.members.get(&request.member_id).ok_or(GroupError::UnknownMember)?.current;
        if !knows_epochs {
            return Err(GroupError::UnsupportedVersion("a member of a streams group needs version 9 of OffsetCommit"));
        }
        let active_task = |partition: PartitionId| {
            let topic = image.topic_by_id(partition.topic)?;
            Some((Role::Active, self.topology.as_ref()?.task_of(topic.name.as_str(), partition.index)?))
        };
        let epoch = request.generation_id_or_member_epoch;
        let is_valid = epoch == current.epoch || current.has_held_since(epoch, partitions.map(active_task));
        if is_valid { Ok(()) } else { Err(GroupError::StaleEpoch) }
    }

    pub fn validate_fetch(&self, id: &str, epoch: i32) -> Result<(), GroupError> {
        let member = self.members.get(id).ok_or(GroupError::UnknownMember)?;
        if epoch == member.current.epoch { Ok(()) } else { Err(GroupError::StaleEpoch) }
    }

    pub fn state(&self) -> &'static str {
        if self.is_empty() {
            "Empty"
        } else if self.topology.as_ref().is_none_or(|it| it.epoch() != self.metadata.validated_topology_epoch) {
            "NotReady"
        } else if self.is_target_stale() {
            "Assigning"
        } else if self.members.values().all(|member| member.current.is_stable_in(self.target.assignment_epoch)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }
}

/// The memory charged for a group with this topology and no members.
fn topology_cost(topology: &Topology) -> usize {
    size_of::<StreamsGroup>() + topology.memory_bytes()
}

fn member_tombstones(id: &str) -> [StreamsGroupRecord; 3] {
    [
        StreamsGroupRecord::Current(id.into(), None),
        StreamsGroupRecord::Target(id.into(), None),
        StreamsGroupRecord::Member(id.into(), None),
    ]
}
