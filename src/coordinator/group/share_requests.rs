//! The requests that only a share group serves. A group id is a share group's until the group is deleted.

use super::share::{self, ShareGroup, ShareGroupRecord, ShareStates, StartOffsetChange};
use super::state::GroupKind;
use super::{ClientInfo, Group, GroupError, GroupOp, GroupRecord};
use crate::protocol::wire::share::records::ShareGroupMetadata;
use crate::protocol::wire::share::share_group_describe::DescribedGroup;
use crate::protocol::wire::share::share_group_heartbeat::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};

impl Group {
    pub fn share_heartbeat(
        &mut self,
        op: &mut GroupOp<'_>,
        client: ClientInfo,
        request: ShareGroupHeartbeatRequest,
    ) -> Result<ShareGroupHeartbeatResponse, GroupError> {
        share::check_heartbeat(&request)?;
        if request.member_epoch == 0 && self.is_blank() {
            self.create_share_group(op, |group, op| group.heartbeat(op, client, request))
        } else {
            self.share_group(op)?.heartbeat(op, client, request)
        }
    }

    pub fn describe_share(&mut self, op: &GroupOp<'_>) -> Result<DescribedGroup, GroupError> {
        Ok(self.share_group(op)?.describe(op))
    }

    /// `None` if this is no share group.
    pub fn share_states(&mut self) -> Option<&mut ShareStates> {
        match &mut self.kind {
            GroupKind::Share(share) => Some(&mut share.states),
            _ => None,
        }
    }

    /// The states of a group without members, for an operation that changes them.
    pub fn idle_share_states(&mut self, op: &GroupOp<'_>) -> Result<&mut ShareStates, GroupError> {
        let group = self.share_group(op)?;
        if !group.is_empty() {
            return Err(GroupError::NotEmpty);
        }
        op.check_storable(0).map(|()| &mut group.states)
    }

    /// Creates the group if it does not exist, so that it can be given its offsets before its first member joins.
    pub fn reset_share_offsets(
        &mut self,
        op: &mut GroupOp<'_>,
        changes: &[StartOffsetChange<'_>],
    ) -> Result<(), GroupError> {
        op.check_group_id()?;
        if !self.is_blank() {
            return self.idle_share_states(op)?.reset(op, changes);
        }
        op.check_new_entry(0)?;
        self.create_share_group(op, |group, op| group.states.reset(op, changes))?;
        self.write(
            op,
            GroupRecord::Share(ShareGroupRecord::Epoch(Some(ShareGroupMetadata { epoch: 1, metadata_hash: 0 }))),
        );
        Ok(())
    }

    /// The group stays blank if its `first` operation fails, which must then have logged nothing.
    fn create_share_group<T>(
        &mut self,
        op: &mut GroupOp<'_>,
        first: impl FnOnce(&mut ShareGroup, &mut GroupOp<'_>) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        op.check_new_group_types()?;
        let mut group = Box::new(ShareGroup::new(self.account.clone()));
        first(&mut group, op).inspect(|_| self.kind = GroupKind::Share(group))
    }

    fn share_group(&mut self, op: &GroupOp<'_>) -> Result<&mut ShareGroup, GroupError> {
        op.check_group_id()?;
        self.check_exists(op)?;
        match &mut self.kind {
            GroupKind::Share(share) => Ok(share),
            _ => Err(op.not_found("is not a share group")),
        }
    }
}
