//! The join phase of a classic rebalance, which lasts until all members have joined or the rebalance timeout expires.

use std::time::Duration;

use bytes::Bytes;

use super::member::{MEMBER_BYTES, protocol_bytes};
use super::{
    ClassicGroup, ClassicGroupState, ClassicMember, PendingMember, elect_protocol, metadata_for, shares_a_protocol,
};
use crate::coordinator::group::operation::check_names;
use crate::coordinator::group::state::immediate_reply;
use crate::coordinator::group::{ClientInfo, Deferred, GroupError, GroupOp};
use crate::protocol::wire::group::join_group::{JoinGroupRequest, JoinGroupResponse, JoinGroupResponseMember};
use crate::protocol::wire::millis;

/// Bounds the work of finding the protocols that all members share. Clients offer only a few.
const PROTOCOLS_MAX: usize = 32;
/// The first version in which clients rejoin with the member id that they are given (KIP-394).
pub const ID_REQUIRED_FROM: i16 = 4;
/// The first version in which a leader can be told not to assign (KIP-814).
const SKIP_ASSIGNMENT_FROM: i16 = 9;
/// The minimum wait before a group with only absent static members looks for a leader again.
const LEADERLESS_BACKOFF: Duration = Duration::from_secs(1);

/// Validates a JoinGroup request, for either kind of group.
pub fn check_join(op: &GroupOp<'_>, mut request: JoinGroupRequest) -> Result<JoinGroupRequest, GroupError> {
    op.check_group_id()?;
    let bounds = op.config.classic.min_session_timeout..=op.config.classic.max_session_timeout;
    if request.session_timeout_ms < 0 || !bounds.contains(&millis(request.session_timeout_ms)) {
        return Err(GroupError::InvalidSessionTimeout);
    }
    if request.protocol_type.is_empty() || !(1..=PROTOCOLS_MAX).contains(&request.protocols.len()) {
        return Err(GroupError::InconsistentProtocol);
    }
    let protocols = request.protocols.iter().map(|protocol| &protocol.name);
    check_names(protocols.chain([&request.member_id, &request.protocol_type]).chain(&request.group_instance_id))?;
    if request.rebalance_timeout_ms < 0 {
        request.rebalance_timeout_ms = request.session_timeout_ms;
    }
    // Copy, because a slice would keep the whole request frame alive.
    request.protocols.iter_mut().for_each(|protocol| protocol.metadata = Bytes::copy_from_slice(&protocol.metadata));
    Ok(request)
}

type Joined = Result<Deferred<JoinGroupResponse>, GroupError>;

impl ClassicGroup {
    pub fn join(&mut self, op: &mut GroupOp<'_>, client: ClientInfo, request: JoinGroupRequest) -> Joined {
        let holder = request.group_instance_id.as_ref().and_then(|instance| self.instances.holder(instance)).cloned();
        let own_id = holder.as_ref().unwrap_or(&request.member_id);
        // As in Kafka, the member's own previous protocols count too.
        let offers = self.members().map(|member| &member.protocols[..]);
        let has_type = self.members.is_empty() || self.protocol_type == request.protocol_type;
        if !has_type || !shares_a_protocol(&request.protocols, offers) {
            return Err(GroupError::InconsistentProtocol);
        }
        let bytes = protocol_bytes(&request.protocols);
        match self.members.get(own_id) {
            Some(known) => op.check_growth(protocol_bytes(&known.protocols), bytes)?,
            None if self.members.len() >= op.config.classic.max_size => {
                self.pending_members.swap_remove(&request.member_id);
                return Err(GroupError::GroupFull(op.config.classic.max_size));
            }
            None => op.check_new_member(MEMBER_BYTES + bytes)?,
        }
        if !request.member_id.is_empty() {
            let is_pending =
                request.group_instance_id.is_none() && self.pending_members.swap_remove(&request.member_id).is_some();
            return if is_pending {
                Ok(self.add_member(op, request.member_id.clone(), client, request))
            } else {
                self.rejoin(op, request)
            };
        }
        let id = op.new_member_id(request.group_instance_id.as_ref().unwrap_or(&client.id));
        match holder {
            Some(old) => self.replace_static_member(op, &old, id, client, request),
            None if request.group_instance_id.is_none() && client.version >= ID_REQUIRED_FROM => {
                let deadline = op.deadline(millis(request.session_timeout_ms));
                self.pending_members
                    .insert(id.clone(), PendingMember { deadline, _memory: self.account.charge(MEMBER_BYTES) });
                Err(GroupError::MemberIdRequired(id))
            }
            None => Ok(self.add_member(op, id, client, request)),
        }
    }

    fn add_member(
        &mut self,
        op: &mut GroupOp<'_>,
        id: String,
        client: ClientInfo,
        request: JoinGroupRequest,
    ) -> Deferred<JoinGroupResponse> {
        self.protocol_type.clone_from(&request.protocol_type);
        let mut member = ClassicMember::new(&self.account, id, client, request);
        let reply = member.await_join(op);
        self.insert(member);
        if let ClassicGroupState::InitialDelay { delay_ends, .. } = &mut self.state {
            *delay_ends = op.now() + op.config.classic.initial_rebalance_delay;
        }
        self.rebalance(op);
        reply
    }

    fn rejoin(&mut self, op: &mut GroupOp<'_>, request: JoinGroupRequest) -> Joined {
        let id = request.member_id.clone();
        let member = self.member(&id, request.group_instance_id.as_deref())?;
        member.renew_session(op);
        let is_unchanged = member.protocols == request.protocols;
        // The member missed our response, so repeat it. But the leader of a stable group rejoins to trigger a rebalance
        // when topics change.
        if is_unchanged
            && (self.state == ClassicGroupState::CompletingRebalance
                || self.state == ClassicGroupState::Stable && !self.is_leader(&id))
        {
            return Ok(immediate_reply(op, self.join_response(&id)));
        }
        let member = &mut self.members[&id];
        member.update(&self.account, request);
        let reply = member.await_join(op);
        self.rebalance(op);
        Ok(reply)
    }

    /// Replaces a restarted static member's old id, with no rebalance if the group is stable.
    fn replace_static_member(
        &mut self,
        op: &mut GroupOp<'_>,
        old_id: &str,
        id: String,
        client: ClientInfo,
        request: JoinGroupRequest,
    ) -> Joined {
        op.check_storable(protocol_bytes(&request.protocols))?;
        let (old, version) = (self.remove(op, old_id, &GroupError::FencedInstance), client.version);
        let mut member = ClassicMember::new(&self.account, id.clone(), client, request);
        member.stored.assignment = old.stored.assignment;
        let reply = member.await_join(op);
        self.insert(member);
        if self.is_leader(old_id) {
            self.leader = Some(id.clone());
        }
        // During CompletingRebalance the leader is assigning to the old id.
        if self.state != ClassicGroupState::Stable || self.elected_protocol() != self.protocol {
            self.rebalance(op);
            return Ok(reply);
        }
        self.write(op, self.snapshot(op));
        let mut join_response = self.join_response(&id);
        if self.is_leader(&id) && version >= SKIP_ASSIGNMENT_FROM {
            join_response.skip_assignment = true;
        } else if self.is_leader(&id) {
            // An older client would compute a new assignment if it knew that it leads, and no member would fetch it.
            (join_response.leader, join_response.members) = (old_id.into(), Vec::new());
        }
        self.members[&id].respond_to_join(op, Ok(join_response));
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

    /// Starts the join phase unless it is in progress, and completes it if all members have joined.
    pub(super) fn rebalance(&mut self, op: &mut GroupOp<'_>) {
        if !self.is_joining() {
            let deadline = op.now() + self.rebalance_timeout();
            let delay_ends = op.now() + op.config.classic.initial_rebalance_delay;
            self.state = if self.is_empty() {
                ClassicGroupState::InitialDelay { delay_ends, deadline }
            } else {
                ClassicGroupState::PreparingRebalance { deadline }
            };
            for member in self.members.values_mut() {
                member.sync_by = None;
                member.respond_to_sync(op, Err(GroupError::Rebalancing));
            }
        }
        self.complete_join_if_due(op);
    }

    pub(super) fn complete_join_if_due(&mut self, op: &mut GroupOp<'_>) {
        let due = match self.state {
            ClassicGroupState::InitialDelay { .. } | ClassicGroupState::PreparingRebalance { .. }
                if self.members.is_empty() =>
            {
                op.now()
            }
            ClassicGroupState::InitialDelay { delay_ends, deadline } => delay_ends.min(deadline),
            ClassicGroupState::PreparingRebalance { .. }
                if self.pending_members.is_empty() && self.members().all(ClassicMember::has_joined) =>
            {
                op.now()
            }
            ClassicGroupState::PreparingRebalance { deadline } => deadline,
            ClassicGroupState::Empty { .. } | ClassicGroupState::CompletingRebalance | ClassicGroupState::Stable => {
                return;
            }
        };
        if due <= op.now() { self.complete_join(op) } else { op.wake_at(due) }
    }

    /// Static members stay until their sessions expire, even if they have not rejoined.
    fn complete_join(&mut self, op: &mut GroupOp<'_>) {
        self.remove_timed_out(op, |member| !member.has_joined() && member.stored.group_instance_id.is_none());
        let timeout = self.rebalance_timeout();
        let incumbent = self.leader.as_ref().and_then(|leader| self.members.get(leader));
        let leader = incumbent.into_iter().chain(self.members()).find(|member| member.has_joined());
        if leader.is_none() && !self.members.is_empty() {
            self.state =
                ClassicGroupState::PreparingRebalance { deadline: op.deadline(timeout.max(LEADERLESS_BACKOFF)) };
            return;
        }
        self.leader = leader.map(|leader| leader.stored.member_id.clone());
        self.protocol = self.elected_protocol();
        self.generation += 1;
        if self.members.is_empty() {
            return self.write(op, self.snapshot(op));
        }
        self.state = ClassicGroupState::CompletingRebalance;
        for index in 0..self.members.len() {
            let join_response = self.join_response(&self.members[index].stored.member_id);
            self.members[index].sync_by = Some(op.deadline(timeout));
            self.members[index].respond_to_join(op, Ok(join_response));
        }
    }

    fn join_response(&self, id: &str) -> JoinGroupResponse {
        let to_response_member = |member: &ClassicMember| JoinGroupResponseMember {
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
            members: if self.is_leader(id) { self.members().map(to_response_member).collect() } else { Vec::new() },
            ..Default::default()
        }
    }
}
