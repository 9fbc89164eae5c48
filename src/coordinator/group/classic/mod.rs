//! The classic protocol: all members join, their leader assigns, and all collect their shares.
//!
//! A generation is logged when its leader's assignments come in, or when it is empty. Nobody sees an assignment before
//! that, so a generation that a crash undoes has never owned anything.

mod join;
mod member;
mod sync;

pub use self::join::{ID_REQUIRED_FROM, check_join};
pub use self::member::{Member, elect_protocol, metadata_for, shares_a_protocol};
use super::step::Account;
use super::{Change, Manner, Refusal, Step};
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
enum Phase {
    Empty {
        since: Timestamp,
    },
    /// The first members of an empty group wait for more until `quiet_at`, which each newcomer puts off.
    Gathering {
        quiet_at: Instant,
        deadline: Instant,
    },
    Joining {
        deadline: Instant,
    },
    Syncing,
    Stable,
}

/// A member id that has been handed out, and that nobody has joined with yet.
struct Invitation {
    deadline: Instant,
    _memory: Charge,
}

pub struct Classic {
    phase: Phase,
    generation: i32,
    /// Empty until the group has had a member.
    protocol_type: String,
    protocol: Option<String>,
    leader: Option<String>,
    members: Map<String, Member>,
    /// The member id of each static member's instance id.
    instances: Map<String, String>,
    invitations: Map<String, Invitation>,
    account: Account,
}

impl Classic {
    pub fn new(account: Account) -> Self {
        Self {
            phase: Phase::Empty { since: Timestamp::NONE },
            generation: 0,
            protocol_type: String::new(),
            protocol: None,
            leader: None,
            members: Map::default(),
            instances: Map::default(),
            invitations: Map::default(),
            account,
        }
    }

    pub fn is_blank(&self) -> bool {
        self.protocol_type.is_empty() && self.invitations.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.phase, Phase::Empty { .. })
    }

    pub fn emptied_at(&self) -> Timestamp {
        if let Phase::Empty { since } = self.phase { since } else { Timestamp::NONE }
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.members.values()
    }

    /// A member that is here already keeps what is not logged: its deadlines, its other protocols, and its request.
    pub fn replay(&mut self, stored: GroupMetadata) {
        let mut known = std::mem::take(&mut self.members);
        self.instances.clear();
        for logged in stored.members {
            let member = match known.swap_remove(&logged.member_id) {
                Some(member) => member.with_stored(&self.account, logged),
                None => Member::replayed(&self.account, logged, stored.protocol.as_deref()),
            };
            self.insert(member);
        }
        let since = stored.current_state_timestamp;
        self.phase = if self.members.is_empty() { Phase::Empty { since } } else { Phase::Stable };
        (self.generation, self.protocol_type) = (stored.generation, stored.protocol_type);
        (self.protocol, self.leader) = (stored.protocol, stored.leader);
    }

    /// The present generation, as it would be logged.
    fn snapshot(&self, step: &Step<'_>) -> GroupMetadata {
        GroupMetadata {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            current_state_timestamp: step.turn.wall_time,
            members: self.members().map(|member| member.snapshot(self.protocol.as_deref())).collect(),
        }
    }

    fn write(&mut self, step: &mut Step<'_>, stored: GroupMetadata) {
        step.log(&Change::Classic(Some(stored.clone())));
        self.replay(stored);
    }

    pub fn restore_protocols(&mut self, id: &str, protocols: Vec<JoinGroupRequestProtocol>) {
        self.members[id].offer(&self.account, protocols);
    }

    pub fn resume(&mut self, step: &mut Step<'_>) {
        self.members.values_mut().for_each(|member| member.renew_session(step));
        if self.leader.is_none() && !self.is_empty() {
            self.rebalance(step);
        }
    }

    fn insert(&mut self, member: Member) {
        let id = member.stored.member_id.clone();
        self.instances.extend(member.stored.group_instance_id.clone().map(|instance| (instance, id.clone())));
        self.members.insert(id, member);
    }

    /// The caller sees to the rebalance. A request that the member has waiting is answered with `refusal`.
    fn remove(&mut self, step: &mut Step<'_>, id: &str, refusal: &Refusal) -> Member {
        let mut member = self.members.swap_remove(id).expect("only members are removed");
        member.dismiss(step, refusal);
        member.stored.group_instance_id.as_ref().inspect(|instance| _ = self.instances.swap_remove(*instance));
        member
    }

    pub fn dismiss_all(&mut self, step: &mut Step<'_>, refusal: &Refusal) {
        self.members.values_mut().for_each(|member| member.dismiss(step, refusal));
    }

    fn member(&mut self, id: &str, instance: Option<&str>) -> Result<&mut Member, Refusal> {
        if let Some(instance) = instance
            && self.instances.get(instance).ok_or(Refusal::UnknownMember)? != id
        {
            return Err(Refusal::FencedInstance);
        }
        self.members.get_mut(id).ok_or(Refusal::UnknownMember)
    }

    fn member_of_generation(
        &mut self,
        id: &str,
        instance: Option<&str>,
        generation: i32,
    ) -> Result<&mut Member, Refusal> {
        let is_current = generation == self.generation;
        self.member(id, instance)
            .and_then(|member| if is_current { Ok(member) } else { Err(Refusal::IllegalGeneration) })
    }

    fn is_joining(&self) -> bool {
        matches!(self.phase, Phase::Gathering { .. } | Phase::Joining { .. })
    }

    pub fn heartbeat(&mut self, step: &mut Step<'_>, request: &HeartbeatRequest) -> Result<(), Refusal> {
        let instance = request.group_instance_id.as_deref();
        self.member_of_generation(&request.member_id, instance, request.generation_id)?.renew_session(step);
        if self.is_joining() { Err(Refusal::Rebalancing) } else { Ok(()) }
    }

    /// Members commit while others join, because that is when they give up their partitions.
    pub fn check_committer(
        &mut self,
        step: &mut Step<'_>,
        request: &OffsetCommitRequest,
        manner: Manner,
    ) -> Result<(), Refusal> {
        let (instance, generation) = (request.group_instance_id.as_deref(), request.generation_id_or_member_epoch);
        let member = self.member_of_generation(&request.member_id, instance, generation)?;
        // A producer says nothing of its consumer's health, and need not wait for an assignment.
        if manner == Manner::Transactional {
            return Ok(());
        }
        member.renew_session(step);
        if self.phase == Phase::Syncing { Err(Refusal::Rebalancing) } else { Ok(()) }
    }

    pub fn leave(&mut self, step: &mut Step<'_>, leavers: &[MemberIdentity]) -> Vec<Result<(), Refusal>> {
        let before = self.members.len();
        let outcomes = leavers.iter().map(|leaver| self.let_go(step, leaver)).collect();
        self.after_departures(step, before);
        outcomes
    }

    /// An operator may name a static member by its instance id alone.
    fn let_go(&mut self, step: &mut Step<'_>, leaver: &MemberIdentity) -> Result<(), Refusal> {
        if self.invitations.swap_remove(&leaver.member_id).is_none() {
            let instance = leaver.group_instance_id.as_deref();
            let holder =
                instance.and_then(|instance| self.instances.get(instance)).filter(|_| leaver.member_id.is_empty());
            let id = holder.unwrap_or(&leaver.member_id).clone();
            self.member(&id, instance)?;
            self.remove(step, &id, &Refusal::UnknownMember);
        }
        Ok(())
    }

    pub fn on_alarm(&mut self, step: &mut Step<'_>) {
        let (now, before) = (step.now(), self.members.len());
        self.invitations.retain(|_, invitation| invitation.deadline > now);
        self.invitations.values().for_each(|invitation| step.wake_at(invitation.deadline));
        self.expel(step, |member| member.deadline().is_some_and(|deadline| deadline <= now));
        self.members().filter_map(Member::deadline).for_each(|deadline| step.wake_at(deadline));
        self.after_departures(step, before);
    }

    fn expel(&mut self, step: &mut Step<'_>, is_late: impl Fn(&Member) -> bool) {
        let late: Vec<_> = self.members().filter(|it| is_late(it)).map(|it| it.stored.member_id.clone()).collect();
        for id in late {
            tracing::info!("the group {:.200} removes {id:.200}, which has timed out", step.group_id);
            self.remove(step, &id, &Refusal::UnknownMember);
        }
    }

    fn after_departures(&mut self, step: &mut Step<'_>, members_before: usize) {
        if self.members.len() < members_before { self.rebalance(step) } else { self.complete_join_if_due(step) }
    }

    /// `None` if there are members whose subscriptions we cannot read.
    pub fn subscribed_topics(&self) -> Option<Set<String>> {
        let mut topics = Set::default();
        for member in self.members() {
            (self.protocol_type == PROTOCOL_TYPE).then_some(())?;
            topics.extend(SubscribedTopics::from_versioned(&member.protocols[0].metadata).ok()?.topics);
        }
        Some(topics)
    }

    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty { .. } => "Empty",
            Phase::Gathering { .. } | Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    /// As in Kafka, only a stable group shows its protocol and subscriptions.
    pub fn describe(&self) -> DescribedGroup {
        let protocol = self.protocol.as_deref().filter(|_| self.phase == Phase::Stable);
        let describe = |member: &Member| DescribedGroupMember {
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
