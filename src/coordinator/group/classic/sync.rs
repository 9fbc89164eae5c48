//! The second half of a classic rebalance: the leader's assignments are logged, and each member collects its own.

use bytes::Bytes;

use super::{Classic, Member, Phase};
use crate::coordinator::group::entry::at_once;
use crate::coordinator::group::{Deferred, Refusal, Step};
use crate::model::Map;
use crate::protocol::wire::group::records::{GroupMember, GroupMetadata};
use crate::protocol::wire::group::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment, SyncGroupResponse};

/// What a member takes in the group's record, beyond its strings and bytes.
const STORED_MEMBER_BYTES: usize = 24;

impl Classic {
    pub fn sync(
        &mut self,
        step: &mut Step<'_>,
        request: SyncGroupRequest,
    ) -> Result<Deferred<SyncGroupResponse>, Refusal> {
        let id = &request.member_id;
        self.member_of_generation(id, request.group_instance_id.as_deref(), request.generation_id)?;
        if request.protocol_type.is_some_and(|given| given != self.protocol_type)
            || request.protocol_name.is_some() && request.protocol_name != self.protocol
        {
            return Err(Refusal::InconsistentProtocol);
        }
        if self.is_joining() {
            return Err(Refusal::Rebalancing);
        }
        let member = &mut self.members[id];
        member.sync_by = None;
        if self.phase == Phase::Stable {
            member.renew_session(step);
            return Ok(at_once(step, self.share_of(&self.members[id])));
        }
        let reply = member.await_sync(step);
        if self.is_leader(id) {
            self.distribute(step, &request.assignments);
        }
        Ok(reply)
    }

    /// A member that the leader leaves out gets empty bytes.
    fn distribute(&mut self, step: &mut Step<'_>, assignments: &[SyncGroupRequestAssignment]) {
        let shares: Map<_, _> = assignments.iter().map(|share| (&share.member_id, &share.assignment[..])).collect();
        let mut stored = self.snapshot(step);
        for member in &mut stored.members {
            member.assignment = Bytes::copy_from_slice(shares.get(&member.member_id).copied().unwrap_or_default());
        }
        if let Err(refusal) = self.check_room(step, &stored) {
            self.dismiss_all(step, &refusal);
            return self.rebalance(step);
        }
        self.write(step, stored);
        for index in 0..self.members.len() {
            let share = self.share_of(&self.members[index]);
            self.members[index].answer_sync(step, Ok(share));
        }
    }

    fn check_room(&self, step: &Step<'_>, stored: &GroupMetadata) -> Result<(), Refusal> {
        let sum = |bytes: fn(&GroupMember) -> usize| stored.members.iter().map(bytes).sum::<usize>();
        let (subscriptions, assignments) = (sum(|it| it.subscription.len()), sum(|it| it.assignment.len()));
        let names: usize = self.members().map(|member| STORED_MEMBER_BYTES + member.names_bytes()).sum();
        step.check_storable(names + subscriptions + assignments)?;
        step.check_growth(self.members().map(|member| member.stored.assignment.len()).sum(), assignments)
    }

    fn share_of(&self, member: &Member) -> SyncGroupResponse {
        SyncGroupResponse {
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            assignment: member.stored.assignment.clone(),
            ..Default::default()
        }
    }
}
