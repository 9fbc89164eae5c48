//! The sync phase of a classic rebalance: the leader's assignment is logged, and each member fetches its part.

use bytes::Bytes;

use super::{ClassicGroup, ClassicGroupState, ClassicMember};
use crate::coordinator::group::state::immediate_reply;
use crate::coordinator::group::{Deferred, GroupError, GroupOp};
use crate::model::Map;
use crate::protocol::wire::group::records::{GroupMember, GroupMetadata};
use crate::protocol::wire::group::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment, SyncGroupResponse};

/// The size of a member in the group's record, besides its strings and bytes.
const STORED_MEMBER_BYTES: usize = 24;

impl ClassicGroup {
    pub fn sync(
        &mut self,
        op: &mut GroupOp<'_>,
        request: SyncGroupRequest,
    ) -> Result<Deferred<SyncGroupResponse>, GroupError> {
        let id = &request.member_id;
        self.member_of_generation(id, request.group_instance_id.as_deref(), request.generation_id)?;
        if request.protocol_type.is_some_and(|given| given != self.protocol_type)
            || request.protocol_name.is_some() && request.protocol_name != self.protocol
        {
            return Err(GroupError::InconsistentProtocol);
        }
        if self.is_joining() {
            return Err(GroupError::Rebalancing);
        }
        let member = &mut self.members[id];
        member.sync_by = None;
        if self.state == ClassicGroupState::Stable {
            member.renew_session(op);
            return Ok(immediate_reply(op, self.sync_response(&self.members[id])));
        }
        let reply = member.await_sync(op);
        if self.is_leader(id) {
            self.distribute(op, &request.assignments);
        }
        Ok(reply)
    }

    /// A member that the leader leaves out gets empty bytes.
    fn distribute(&mut self, op: &mut GroupOp<'_>, assignments: &[SyncGroupRequestAssignment]) {
        let shares: Map<_, _> = assignments.iter().map(|share| (&share.member_id, &share.assignment[..])).collect();
        let mut stored = self.snapshot(op);
        for member in &mut stored.members {
            member.assignment = Bytes::copy_from_slice(shares.get(&member.member_id).copied().unwrap_or_default());
        }
        if let Err(error) = self.check_capacity(op, &stored) {
            self.fail_all_waiting(op, &error);
            return self.rebalance(op);
        }
        self.write(op, stored);
        for index in 0..self.members.len() {
            let share = self.sync_response(&self.members[index]);
            self.members[index].respond_to_sync(op, Ok(share));
        }
    }

    fn check_capacity(&self, op: &GroupOp<'_>, stored: &GroupMetadata) -> Result<(), GroupError> {
        let sum = |bytes: fn(&GroupMember) -> usize| stored.members.iter().map(bytes).sum::<usize>();
        let (subscriptions, assignments) = (sum(|it| it.subscription.len()), sum(|it| it.assignment.len()));
        let names: usize = self.members().map(|member| STORED_MEMBER_BYTES + member.names_bytes()).sum();
        op.check_storable(names + subscriptions + assignments)?;
        op.check_growth(self.members().map(|member| member.stored.assignment.len()).sum(), assignments)
    }

    fn sync_response(&self, member: &ClassicMember) -> SyncGroupResponse {
        SyncGroupResponse {
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            assignment: member.stored.assignment.clone(),
            ..Default::default()
        }
    }
}
