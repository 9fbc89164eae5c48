//! The requests that only a streams group serves. An empty classic group becomes a streams group when a member joins.

use super::state::GroupKind;
use super::streams::{Heartbeat, StreamsGroup, StreamsReply};
use super::{ClientInfo, Group, GroupError, GroupOp, GroupRecord};
use crate::protocol::wire::group::streams_group_describe::DescribedGroup;
use crate::protocol::wire::group::streams_group_heartbeat::StreamsGroupHeartbeatRequest;

impl Group {
    pub fn streams_heartbeat(
        &mut self,
        op: &mut GroupOp<'_>,
        client: ClientInfo,
        request: StreamsGroupHeartbeatRequest,
    ) -> Result<StreamsReply, GroupError> {
        check_enabled(op)?;
        let heartbeat = Heartbeat::parse(client, request)?;
        if heartbeat.is_joining() && matches!(&self.kind, GroupKind::Classic(classic) if classic.is_empty()) {
            // The Java client replaces the error's message with one of its own.
            op.check_new_group_types()
                .inspect_err(|error| op.warn(format_args!("a streams group is refused: {error}")))?;
            heartbeat.check_new_member(op, true)?;
            self.tombstone_members(op);
            StreamsGroup::first_records().into_iter().for_each(|change| self.write(op, GroupRecord::Streams(change)));
        }
        self.streams_group(op)?.heartbeat(op, heartbeat)
    }

    pub fn describe_streams(&mut self, op: &GroupOp<'_>) -> Result<DescribedGroup, GroupError> {
        check_enabled(op)?;
        Ok(self.streams_group(op)?.describe())
    }

    fn streams_group(&mut self, op: &GroupOp<'_>) -> Result<&mut StreamsGroup, GroupError> {
        op.check_group_id()?;
        self.check_exists(op)?;
        match &mut self.kind {
            GroupKind::Streams(streams) => Ok(streams),
            _ => Err(op.not_found("is not a streams group")),
        }
    }
}

fn check_enabled(op: &GroupOp<'_>) -> Result<(), GroupError> {
    let disabled = GroupError::UnsupportedVersion("group.coordinator.rebalance.protocols does not include streams");
    if op.config.streams.is_enabled { Ok(()) } else { Err(disabled) }
}
