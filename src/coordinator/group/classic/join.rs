//! The first half of a classic rebalance: members join, until all are there or time is up.

use std::time::Duration;

use bytes::Bytes;

use super::member::{MEMBER_BYTES, protocol_bytes};
use super::{Classic, Invitation, Member, Phase, elect_protocol, metadata_for, shares_a_protocol};
use crate::coordinator::group::entry::at_once;
use crate::coordinator::group::step::check_names;
use crate::coordinator::group::{Client, Deferred, Refusal, Step};
use crate::protocol::wire::group::join_group::{JoinGroupRequest, JoinGroupResponse, JoinGroupResponseMember};
use crate::protocol::wire::millis;

/// Bounds the work of finding those that all members share. Clients offer a handful.
const PROTOCOLS_MAX: usize = 32;
/// The first version whose clients come back with the id that they are given (KIP-394).
pub const ID_REQUIRED_FROM: i16 = 4;
/// The first version in which a leader can be told not to assign (KIP-814).
const SKIP_ASSIGNMENT_FROM: i16 = 9;
/// The least that a group of absent static members waits before it looks for a leader again.
const LEADERLESS_PAUSE: Duration = Duration::from_secs(1);

/// What any group demands of a JoinGroup request.
pub fn check_join(step: &Step<'_>, mut request: JoinGroupRequest) -> Result<JoinGroupRequest, Refusal> {
    step.check_group_id()?;
    let bounds = step.config.classic.min_session_timeout..=step.config.classic.max_session_timeout;
    if request.session_timeout_ms < 0 || !bounds.contains(&millis(request.session_timeout_ms)) {
        return Err(Refusal::InvalidSessionTimeout);
    }
    if request.protocol_type.is_empty() || !(1..=PROTOCOLS_MAX).contains(&request.protocols.len()) {
        return Err(Refusal::InconsistentProtocol);
    }
    let protocols = request.protocols.iter().map(|protocol| &protocol.name);
    check_names(protocols.chain([&request.member_id, &request.protocol_type]).chain(&request.group_instance_id))?;
    if request.rebalance_timeout_ms < 0 {
        request.rebalance_timeout_ms = request.session_timeout_ms;
    }
    // A slice would keep the whole frame.
    request.protocols.iter_mut().for_each(|protocol| protocol.metadata = Bytes::copy_from_slice(&protocol.metadata));
    Ok(request)
}

type Joined = Result<Deferred<JoinGroupResponse>, Refusal>;

impl Classic {
    pub fn join(&mut self, step: &mut Step<'_>, client: Client, request: JoinGroupRequest) -> Joined {
        let holder = request.group_instance_id.as_ref().and_then(|instance| self.instances.get(instance)).cloned();
        let itself = holder.as_ref().unwrap_or(&request.member_id);
        // As in Kafka, what a member has offered before counts too.
        let offers = self.members().map(|member| &member.protocols[..]);
        let has_type = self.members.is_empty() || self.protocol_type == request.protocol_type;
        if !has_type || !shares_a_protocol(&request.protocols, offers) {
            return Err(Refusal::InconsistentProtocol);
        }
        let bytes = protocol_bytes(&request.protocols);
        match self.members.get(itself) {
            Some(known) => step.check_growth(protocol_bytes(&known.protocols), bytes)?,
            None if self.members.len() >= step.config.classic.max_size => {
                self.invitations.swap_remove(&request.member_id);
                return Err(Refusal::GroupFull(step.config.classic.max_size));
            }
            None => step.check_newcomer(MEMBER_BYTES + bytes)?,
        }
        if !request.member_id.is_empty() {
            let is_invited =
                request.group_instance_id.is_none() && self.invitations.swap_remove(&request.member_id).is_some();
            return if is_invited {
                Ok(self.admit(step, request.member_id.clone(), client, request))
            } else {
                self.rejoin(step, request)
            };
        }
        let id = step.new_member_id(request.group_instance_id.as_ref().unwrap_or(&client.id));
        match holder {
            Some(old) => self.replace(step, &old, id, client, request),
            None if request.group_instance_id.is_none() && client.version >= ID_REQUIRED_FROM => {
                let deadline = step.deadline(millis(request.session_timeout_ms));
                self.invitations
                    .insert(id.clone(), Invitation { deadline, _memory: self.account.charge(MEMBER_BYTES) });
                Err(Refusal::MemberIdRequired(id))
            }
            None => Ok(self.admit(step, id, client, request)),
        }
    }

    fn admit(
        &mut self,
        step: &mut Step<'_>,
        id: String,
        client: Client,
        request: JoinGroupRequest,
    ) -> Deferred<JoinGroupResponse> {
        self.protocol_type.clone_from(&request.protocol_type);
        let mut member = Member::new(&self.account, id, client, request);
        let reply = member.await_join(step);
        self.insert(member);
        if let Phase::Gathering { quiet_at, .. } = &mut self.phase {
            *quiet_at = step.now() + step.config.classic.initial_rebalance_delay;
        }
        self.rebalance(step);
        reply
    }

    fn rejoin(&mut self, step: &mut Step<'_>, request: JoinGroupRequest) -> Joined {
        let id = request.member_id.clone();
        let member = self.member(&id, request.group_instance_id.as_deref())?;
        member.renew_session(step);
        let is_unchanged = member.protocols == request.protocols;
        // It has missed our reply. But the leader of a stable group joins when it has seen the topics change.
        if is_unchanged && (self.phase == Phase::Syncing || self.phase == Phase::Stable && !self.is_leader(&id)) {
            return Ok(at_once(step, self.welcome(&id)));
        }
        let member = &mut self.members[&id];
        member.update(&self.account, request);
        let reply = member.await_join(step);
        self.rebalance(step);
        Ok(reply)
    }

    /// A static member has restarted. It takes over from its old self, with no rebalance if the group is stable.
    fn replace(
        &mut self,
        step: &mut Step<'_>,
        old_id: &str,
        id: String,
        client: Client,
        request: JoinGroupRequest,
    ) -> Joined {
        step.check_storable(protocol_bytes(&request.protocols))?;
        let (old, version) = (self.remove(step, old_id, &Refusal::FencedInstance), client.version);
        let mut member = Member::new(&self.account, id.clone(), client, request);
        member.stored.assignment = old.stored.assignment;
        let reply = member.await_join(step);
        self.insert(member);
        if self.is_leader(old_id) {
            self.leader = Some(id.clone());
        }
        // In the sync phase the leader is assigning to the old id.
        if self.phase != Phase::Stable || self.elected_protocol() != self.protocol {
            self.rebalance(step);
            return Ok(reply);
        }
        self.write(step, self.snapshot(step));
        let mut welcome = self.welcome(&id);
        if self.is_leader(&id) && version >= SKIP_ASSIGNMENT_FROM {
            welcome.skip_assignment = true;
        } else if self.is_leader(&id) {
            // An older client would assign anew if it knew that it leads, and nobody would collect that.
            (welcome.leader, welcome.members) = (old_id.into(), Vec::new());
        }
        self.members[&id].answer_join(step, Ok(welcome));
        Ok(reply)
    }

    pub(super) fn is_leader(&self, id: &str) -> bool {
        self.leader.as_deref() == Some(id)
    }

    fn elected_protocol(&self) -> Option<String> {
        elect_protocol(self.members().map(|member| &member.protocols[..]).collect())
    }

    fn rebalance_timeout(&self) -> Duration {
        millis(self.members().map(|member| member.stored.rebalance_timeout).max().unwrap_or(0))
    }

    /// Begins the join phase, unless that is under way, and ends it if nobody is missing.
    pub(super) fn rebalance(&mut self, step: &mut Step<'_>) {
        if !self.is_joining() {
            let deadline = step.now() + self.rebalance_timeout();
            let quiet_at = step.now() + step.config.classic.initial_rebalance_delay;
            self.phase =
                if self.is_empty() { Phase::Gathering { quiet_at, deadline } } else { Phase::Joining { deadline } };
            for member in self.members.values_mut() {
                member.sync_by = None;
                member.answer_sync(step, Err(Refusal::Rebalancing));
            }
        }
        self.complete_join_if_due(step);
    }

    pub(super) fn complete_join_if_due(&mut self, step: &mut Step<'_>) {
        let due = match self.phase {
            Phase::Gathering { .. } | Phase::Joining { .. } if self.members.is_empty() => step.now(),
            Phase::Gathering { quiet_at, deadline } => quiet_at.min(deadline),
            Phase::Joining { .. } if self.invitations.is_empty() && self.members().all(Member::has_joined) => {
                step.now()
            }
            Phase::Joining { deadline } => deadline,
            Phase::Empty { .. } | Phase::Syncing | Phase::Stable => return,
        };
        if due <= step.now() { self.complete_join(step) } else { step.wake_at(due) }
    }

    /// Static members stay until their sessions end, whether they have joined or not.
    fn complete_join(&mut self, step: &mut Step<'_>) {
        self.expel(step, |member| !member.has_joined() && member.stored.group_instance_id.is_none());
        let timeout = self.rebalance_timeout();
        let incumbent = self.leader.as_ref().and_then(|leader| self.members.get(leader));
        let leader = incumbent.into_iter().chain(self.members()).find(|member| member.has_joined());
        if leader.is_none() && !self.members.is_empty() {
            self.phase = Phase::Joining { deadline: step.deadline(timeout.max(LEADERLESS_PAUSE)) };
            return;
        }
        self.leader = leader.map(|leader| leader.stored.member_id.clone());
        self.protocol = self.elected_protocol();
        self.generation += 1;
        if self.members.is_empty() {
            return self.write(step, self.snapshot(step));
        }
        self.phase = Phase::Syncing;
        for index in 0..self.members.len() {
            let welcome = self.welcome(&self.members[index].stored.member_id);
            self.members[index].sync_by = Some(step.deadline(timeout));
            self.members[index].answer_join(step, Ok(welcome));
        }
    }

    fn welcome(&self, id: &str) -> JoinGroupResponse {
        let introduce = |member: &Member| JoinGroupResponseMember {
            member_id: member.stored.member_id.clone(),
            group_instance_id: member.stored.group_instance_id.clone(),
            metadata: metadata_for(&member.protocols, self.protocol.as_deref()),
        };
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            leader: self.leader.clone().unwrap_or_default(),
            member_id: id.into(),
            members: if self.is_leader(id) { self.members().map(introduce).collect() } else { Vec::new() },
            ..Default::default()
        }
    }
}
