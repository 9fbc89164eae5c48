//! The classic group protocol: all members join, their leader computes the assignment, and all fetch it with SyncGroup.
//!
//! A generation is logged when its leader's assignment arrives, or when it is empty. No member sees an assignment
//! before that, so a generation that is lost in a crash has never owned anything.

mod join;
mod member;
mod sync;

pub use self::join::{ID_REQUIRED_FROM, check_join};
pub use self::member::{ClassicMember, elect_protocol, metadata_for, shares_a_protocol};
use super::operation::MemoryAccount;
use super::static_members::StaticMembers;
use super::{CommitMode, GroupError, GroupOp, GroupRecord};
use crate::host::{Charge, Instant};
use crate::model::{Map, Set, Timestamp};
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::group::consumer_protocol::{PROTOCOL_TYPE, SubscribedTopics};
use crate::protocol::wire::group::describe_groups::{DescribedGroup, DescribedGroupMember};
use crate::protocol::wire::group::heartbeat::HeartbeatRequest;
use crate::protocol::wire::group::join_group::JoinGroupRequestProtocol;
use crate::protocol::wire::group::leave_group::MemberIdentity;
use crate::protocol::wire::group::offset_commit::OffsetCommitRequest;
use crate::protocol::wire::group::records::GroupMetadata;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ClassicGroupState {
    Empty {
        since: Timestamp,
    },
    /// The first members of an empty group wait for more until `delay_ends`, which each new member extends.
    InitialDelay {
        delay_ends: Instant,
        deadline: Instant,
    },
    PreparingRebalance {
        deadline: Instant,
    },
    CompletingRebalance,
    Stable,
}

/// A member id that has been issued, but not yet used to join.
struct PendingMember {
    deadline: Instant,
    _memory: Charge,
}

pub struct ClassicGroup {
    state: ClassicGroupState,
    generation: i32,
    /// Empty until the group has had a member.
    protocol_type: String,
    protocol: Option<String>,
    leader: Option<String>,
    members: Map<String, ClassicMember>,
    instances: StaticMembers,
    pending_members: Map<String, PendingMember>,
    account: MemoryAccount,
}

impl ClassicGroup {
    pub fn new(account: MemoryAccount) -> Self {
        Self {
            state: ClassicGroupState::Empty { since: Timestamp::NONE },
            generation: 0,
            protocol_type: String::new(),
            protocol: None,
            leader: None,
            members: Map::default(),
            instances: StaticMembers::default(),
            pending_members: Map::default(),
            account,
        }
    }

    pub fn is_blank(&self) -> bool {
        self.protocol_type.is_empty() && self.pending_members.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.state, ClassicGroupState::Empty { .. })
    }

    pub fn emptied_at(&self) -> Timestamp {
        if let ClassicGroupState::Empty { since } = self.state { since } else { Timestamp::NONE }
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = &ClassicMember> {
        self.members.values()
    }

    /// An existing member keeps its unlogged state: its deadlines, its other protocols, and its waiting request.
    pub fn replay(&mut self, stored: GroupMetadata) {
        let mut known = std::mem::take(&mut self.members);
        self.instances = StaticMembers::default();
        for logged in stored.members {
            let member = match known.swap_remove(&logged.member_id) {
                Some(member) => member.with_stored(&self.account, logged),
                None => ClassicMember::replayed(&self.account, logged, stored.protocol.as_deref()),
            };
            self.insert(member);
        }
        let since = stored.current_state_timestamp;
        self.state =
            if self.members.is_empty() { ClassicGroupState::Empty { since } } else { ClassicGroupState::Stable };
        (self.generation, self.protocol_type) = (stored.generation, stored.protocol_type);
        (self.protocol, self.leader) = (stored.protocol, stored.leader);
    }

    /// The present generation, as it would be logged.
    fn snapshot(&self, op: &GroupOp<'_>) -> GroupMetadata {
        GroupMetadata {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            current_state_timestamp: op.inner.wall_time,
            members: self.members().map(|member| member.snapshot(self.protocol.as_deref())).collect(),
        }
    }

    fn write(&mut self, op: &mut GroupOp<'_>, stored: GroupMetadata) {
        op.log(&GroupRecord::Classic(Some(stored.clone())));
        self.replay(stored);
    }

    pub fn restore_protocols(&mut self, id: &str, protocols: Vec<JoinGroupRequestProtocol>) {
        self.members[id].set_protocols(&self.account, protocols);
    }

    pub fn resume(&mut self, op: &mut GroupOp<'_>) {
        self.members.values_mut().for_each(|member| member.renew_session(op));
        if self.leader.is_none() && !self.is_empty() {
            self.rebalance(op);
        }
    }

    fn insert(&mut self, member: ClassicMember) {
        let id = member.stored.member_id.clone();
        self.instances.insert(member.stored.group_instance_id.as_deref(), &id);
        self.members.insert(id, member);
    }

    /// The caller must trigger the rebalance. A waiting request of the member fails with `error`.
    fn remove(&mut self, op: &mut GroupOp<'_>, id: &str, error: &GroupError) -> ClassicMember {
        let mut member = self.members.swap_remove(id).expect("only members are removed");
        member.fail_waiting(op, error);
        member.stored.group_instance_id.as_ref().inspect(|instance| self.instances.remove(instance));
        member
    }

    pub fn fail_all_waiting(&mut self, op: &mut GroupOp<'_>, error: &GroupError) {
        self.members.values_mut().for_each(|member| member.fail_waiting(op, error));
    }

    fn member(&mut self, id: &str, instance: Option<&str>) -> Result<&mut ClassicMember, GroupError> {
        self.instances.find(&mut self.members, id, instance)
    }

    fn member_of_generation(
        &mut self,
        id: &str,
        instance: Option<&str>,
        generation: i32,
    ) -> Result<&mut ClassicMember, GroupError> {
        let is_current = generation == self.generation;
        self.member(id, instance)
            .and_then(|member| if is_current { Ok(member) } else { Err(GroupError::IllegalGeneration) })
    }

    fn is_joining(&self) -> bool {
        matches!(self.state, ClassicGroupState::InitialDelay { .. } | ClassicGroupState::PreparingRebalance { .. })
    }

    pub fn heartbeat(&mut self, op: &mut GroupOp<'_>, request: &HeartbeatRequest) -> Result<(), GroupError> {
        let instance = request.group_instance_id.as_deref();
        self.member_of_generation(&request.member_id, instance, request.generation_id)?.renew_session(op);
        if self.is_joining() { Err(GroupError::Rebalancing) } else { Ok(()) }
    }

    /// Commits are allowed during PreparingRebalance, because that is when members revoke their partitions.
    pub fn validate_commit(
        &mut self,
        op: &mut GroupOp<'_>,
        request: &OffsetCommitRequest,
        mode: CommitMode,
    ) -> Result<(), GroupError> {
        let (instance, generation) = (request.group_instance_id.as_deref(), request.generation_id_or_member_epoch);
        let member = self.member_of_generation(&request.member_id, instance, generation)?;
        // A producer's commit does not show that its consumer is alive, and need not wait for an assignment.
        if mode == CommitMode::Transactional {
            return Ok(());
        }
        member.renew_session(op);
        if self.state == ClassicGroupState::CompletingRebalance { Err(GroupError::Rebalancing) } else { Ok(()) }
    }

    pub fn leave(&mut self, op: &mut GroupOp<'_>, leaving: &[MemberIdentity]) -> Vec<Result<(), GroupError>> {
        let before = self.members.len();
        let results = leaving.iter().map(|leaver| self.remove_leaving(op, leaver)).collect();
        self.after_departures(op, before);
        results
    }

    /// An operator may name a static member by its instance id alone.
    fn remove_leaving(&mut self, op: &mut GroupOp<'_>, leaver: &MemberIdentity) -> Result<(), GroupError> {
        if self.pending_members.swap_remove(&leaver.member_id).is_none() {
            let instance = leaver.group_instance_id.as_deref();
            let holder =
                instance.and_then(|instance| self.instances.holder(instance)).filter(|_| leaver.member_id.is_empty());
            let id = holder.unwrap_or(&leaver.member_id).clone();
            self.member(&id, instance)?;
            self.remove(op, &id, &GroupError::UnknownMember);
        }
        Ok(())
    }

    pub fn on_timer(&mut self, op: &mut GroupOp<'_>) {
        let (now, before) = (op.now(), self.members.len());
        self.pending_members.retain(|_, pending| pending.deadline > now);
        self.pending_members.values().for_each(|pending| op.wake_at(pending.deadline));
        self.remove_timed_out(op, |member| member.deadline().is_some_and(|deadline| deadline <= now));
        self.members().filter_map(ClassicMember::deadline).for_each(|deadline| op.wake_at(deadline));
        self.after_departures(op, before);
    }

    fn remove_timed_out(&mut self, op: &mut GroupOp<'_>, is_late: impl Fn(&ClassicMember) -> bool) {
        let late: Vec<_> = self.members().filter(|it| is_late(it)).map(|it| it.stored.member_id.clone()).collect();
        for id in late {
            tracing::info!("the group {:.200} removes {id:.200}, which has timed out", op.group_id);
            self.remove(op, &id, &GroupError::UnknownMember);
        }
    }

    fn after_departures(&mut self, op: &mut GroupOp<'_>, members_before: usize) {
        if self.members.len() < members_before { self.rebalance(op) } else { self.complete_join_if_due(op) }
    }

    /// `None` if some member's subscription cannot be parsed.
    pub fn subscribed_topics(&self) -> Option<Set<String>> {
        let mut topics = Set::default();
        for member in self.members() {
            (self.protocol_type == PROTOCOL_TYPE).then_some(())?;
            topics.extend(SubscribedTopics::from_versioned(&member.protocols[0].metadata).ok()?.topics);
        }
        Some(topics)
    }

    pub fn state(&self) -> &'static str {
        match self.state {
            ClassicGroupState::Empty { .. } => "Empty",
            ClassicGroupState::InitialDelay { .. } | ClassicGroupState::PreparingRebalance { .. } => {
                "PreparingRebalance"
            }
            ClassicGroupState::CompletingRebalance => "CompletingRebalance",
            ClassicGroupState::Stable => "Stable",
        }
    }

    /// As in Kafka, only a stable group shows its protocol and subscriptions.
    pub fn describe(&self) -> DescribedGroup {
        let protocol = self.protocol.as_deref().filter(|_| self.state == ClassicGroupState::Stable);
        let describe = |member: &ClassicMember| DescribedGroupMember {
            member_id: member.stored.member_id.clone(),
            group_instance_id: member.stored.group_instance_id.clone(),
            client_id: member.stored.client_id.clone(),
            client_host: member.stored.client_host.clone(),
            member_metadata: metadata_for(&member.protocols, protocol),
            member_assignment: member.stored.assignment.clone(),
        };
        DescribedGroup {
            group_state: self.state().into(),
            protocol_type: self.protocol_type.clone(),
            protocol_data: protocol.unwrap_or_default().into(),
            members: self.members().map(describe).collect(),
            ..Default::default()
        }
    }
}
