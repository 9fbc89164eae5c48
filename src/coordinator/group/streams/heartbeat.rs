//! StreamsGroupHeartbeat, with which a member joins, reports its progress, reconciles its tasks, and leaves.

use super::StreamsGroupRecord;
use super::member::{OffsetsState, memory_cost, metadata_bytes};
use super::tasks::{TaskOffsets, Tasks, sums_bytes};
use super::{Heartbeat, StreamsGroup, StreamsReply};
use crate::coordinator::group::reconciliation::{JOINING, STATIC_LEAVE};
use crate::coordinator::group::{GroupError, GroupOp};
use crate::coordinator::runtime::CoordinatorUnavailable;
use crate::protocol::wire::group::streams_group_heartbeat::StreamsGroupHeartbeatRequest as Request;
use crate::protocol::wire::group::streams_records::StreamsMemberMetadata;

impl StreamsGroup {
    pub fn heartbeat(&mut self, op: &mut GroupOp<'_>, mut heartbeat: Heartbeat) -> Result<StreamsReply, GroupError> {
        if heartbeat.request.member_epoch < JOINING {
            self.leave(op, &heartbeat.request)?;
            return Ok(StreamsReply::to_leave(heartbeat.request));
        }
        let (id, settings) = (heartbeat.request.member_id.clone(), op.streams_settings());
        let predecessor = self.validate_member(&heartbeat)?;
        self.validate_topology(op, &heartbeat)?;
        self.request_lost_offsets(&heartbeat)?;
        let was_empty = self.is_empty();
        let member_changed = self.upsert_member(op, &heartbeat, predecessor)?;
        if was_empty && self.initial_delay_end.is_none_or(|end| end <= op.now()) {
            self.initial_delay_end = Some(op.deadline(settings.initial_rebalance_delay));
        }
        self.note_shutdown_request(&heartbeat.request);
        self.note_offsets(op, &mut heartbeat);

        let has_warmed_up =
            !self.is_target_stale() && self.members[&id].has_warmed_up(settings.acceptable_recovery_lag);
        self.maybe_bump_epoch(op, &settings, member_changed || has_warmed_up);
        let delay = self.maybe_update_target(op, &settings);
        let tasks_changed = self.reconcile(op, &heartbeat);
        let member = &mut self.members[&id];
        member.renew_deadlines(op, settings.timing.session_timeout);
        member.has_acknowledged = match &heartbeat.owned {
            Some(owned) => owned.iter().eq(member.current.assigned.keys()),
            None => member.has_acknowledged && !tasks_changed,
        };
        Ok(self.reply(op, &settings, heartbeat, tasks_changed, delay))
    }

    /// Returns the id of the static member that the caller replaces, if any.
    fn validate_member(&mut self, heartbeat: &Heartbeat) -> Result<Option<String>, GroupError> {
        let Request { member_id: id, member_epoch: epoch, instance_id: instance, .. } = &heartbeat.request;
        if heartbeat.is_joining() {
            let has_left = |other: &str| self.members.get(other).is_none_or(|it| it.current.epoch == STATIC_LEAVE);
            return self.instances.predecessor(id, instance.as_deref(), has_left);
        }
        let member = self.instances.find(&mut self.members, id, instance.as_deref())?;
        let owns_no_more = || heartbeat.owned.as_ref().is_some_and(|owned| member.holds_all(owned));
        member.current.check_heartbeat_epoch(*epoch, owns_no_more).map(|()| None)
    }

    /// A member may have an older topology than the group, and is told so.
    fn validate_topology(&mut self, op: &GroupOp<'_>, heartbeat: &Heartbeat) -> Result<(), GroupError> {
        match (&self.topology, &heartbeat.topology) {
            (None, None) => Err(GroupError::UnknownMember),
            (Some(own), Some(sent)) if sent.epoch() >= own.epoch() && sent.stored() != own.stored() => {
                Err(GroupError::InvalidRequest(
                    "the group has another topology, which cannot be updated; stop the application and delete its \
                     group, or use a new application.id",
                ))
            }
            _ => {
                self.refresh_topics(&op.inner.image);
                heartbeat.owned.as_ref().map_or(Ok(()), |owned| self.check_tasks_exist(owned))
            }
        }
    }

    fn check_tasks_exist(&self, tasks: &Tasks) -> Result<(), GroupError> {
        let Some((topology, sizes)) = self.ready_topology() else { return Ok(()) };
        let count = |subtopology| topology.index_of(subtopology).map_or(0, |index| sizes.tasks[index]);
        let exist = tasks.iter().all(|(_, task)| (0..count(&task.subtopology)).contains(&task.partition));
        if exist { Ok(()) } else { Err(GroupError::InvalidRequest("the member owns a task that the topology lacks")) }
    }

    /// Adds or updates the member, and returns whether that calls for a new target.
    fn upsert_member(
        &mut self,
        op: &mut GroupOp<'_>,
        heartbeat: &Heartbeat,
        predecessor: Option<String>,
    ) -> Result<bool, GroupError> {
        let id = &heartbeat.request.member_id;
        let old = self.members.get(predecessor.as_ref().unwrap_or(id)).map(|member| &member.metadata);
        let metadata = heartbeat.metadata(old);
        if predecessor.is_none() && old == Some(&metadata) && self.topology.is_some() {
            return Ok(false);
        }
        self.check_capacity(op, heartbeat, old, &metadata)?;
        // A static member may restart with another client id, host or endpoint, and keep its tasks.
        let is_static = heartbeat.request.instance_id.is_some();
        let drops_own_tasks = predecessor.as_ref().is_some_and(|old| old != id && self.members.contains_key(id));
        let needs_target =
            !is_static || drops_own_tasks || old.is_none_or(|old| assignor_input(old) != assignor_input(&metadata));
        if let Some(topology) = heartbeat.topology.as_ref().filter(|_| self.topology.is_none()) {
            self.write(op, StreamsGroupRecord::Topology(Some(topology.stored().clone())));
            self.refresh_topics(&op.inner.image);
        }
        let transferred = predecessor.map(|old| self.replace_static_member(op, &old, id));
        self.write(op, StreamsGroupRecord::Member(id.clone(), Some(metadata)));
        transferred.into_iter().flatten().for_each(|change| self.write(op, change));
        Ok(needs_target)
    }

    fn check_capacity(
        &self,
        op: &GroupOp<'_>,
        heartbeat: &Heartbeat,
        old: Option<&StreamsMemberMetadata>,
        new: &StreamsMemberMetadata,
    ) -> Result<(), GroupError> {
        let (id, max_size) = (&heartbeat.request.member_id, op.config.streams.max_size);
        match old {
            Some(old) if self.topology.is_some() => {
                op.check_storable(metadata_bytes(new))?;
                op.check_growth(memory_cost(id, old), memory_cost(id, new))
            }
            None if self.members.len() >= max_size => Err(GroupError::GroupFull(max_size)),
            _ => heartbeat.check_new_member(op, self.topology.is_none()),
        }
    }

    /// Removes a static member, and returns the records that give its tasks to `new_id`.
    fn replace_static_member(&mut self, op: &mut GroupOp<'_>, id: &str, new_id: &str) -> [StreamsGroupRecord; 2] {
        let member = &self.members[id];
        let target = StreamsGroupRecord::Target(new_id.into(), Some((&member.target).into()));
        let current =
            StreamsGroupRecord::Current(new_id.into(), Some((&member.current.between_restarts(JOINING)).into()));
        self.remove(op, id);
        [target, current]
    }

    fn note_shutdown_request(&mut self, request: &Request) {
        if request.shutdown_application {
            self.shutdown_requester.get_or_insert_with(|| format!("{:.200}", request.member_id));
        }
    }

    fn request_lost_offsets(&mut self, heartbeat: &Heartbeat) -> Result<(), GroupError> {
        let member = self.members.get_mut(&heartbeat.request.member_id);
        let Some(member) = member.filter(|it| it.offsets_state != OffsetsState::Current) else { return Ok(()) };
        let is_complete = heartbeat.is_joining() || heartbeat.positions.is_some() && heartbeat.ends.is_some();
        if member.offsets_state == OffsetsState::Lost && !is_complete {
            member.offsets_state = OffsetsState::Requested;
            return Err(CoordinatorUnavailable::Loading.into());
        }
        (member.offsets, member.offsets_state) = (None, OffsetsState::Current);
        Ok(())
    }

    /// A report for which there is no memory is ignored, because an error would stop the application.
    fn note_offsets(&mut self, op: &GroupOp<'_>, heartbeat: &mut Heartbeat) {
        if heartbeat.positions.is_none() && heartbeat.ends.is_none() {
            return;
        }
        let id = &heartbeat.request.member_id;
        let member = &mut self.members[id];
        let TaskOffsets { positions, ends } = member.offsets.get_or_insert_default();
        for (known, reported) in [(positions, heartbeat.positions.take()), (ends, heartbeat.ends.take())] {
            if let Some(reported) = reported.filter(|it| op.check_growth(sums_bytes(known), sums_bytes(it)).is_ok()) {
                *known = reported;
            }
        }
        member.recharge(&self.account, id);
    }

    /// Advances the member's assignment, and returns whether its tasks changed.
    fn reconcile(&mut self, op: &mut GroupOp<'_>, heartbeat: &Heartbeat) -> bool {
        let (id, target_epoch) = (&heartbeat.request.member_id, self.target.assignment_epoch);
        let member = &self.members[id];
        if member.current.is_stable_in(target_epoch) || !op.can_log() {
            return false;
        }
        let mut next = member.advance(target_epoch, heartbeat.owned.as_ref(), &self.holders);
        if next == member.current {
            return false;
        }
        if next.epoch != member.current.epoch && !heartbeat.is_joining() {
            next.previous_epoch = heartbeat.request.member_epoch;
        }
        let has_changed = !next.assigned.keys().eq(member.current.assigned.keys());
        self.write(op, StreamsGroupRecord::Current(id.clone(), Some((&next).into())));
        self.members[id].deadlines.end_rebalance();
        has_changed
    }

    fn leave(&mut self, op: &mut GroupOp<'_>, request: &Request) -> Result<(), GroupError> {
        let id = &request.member_id;
        self.instances.find(&mut self.members, id, request.instance_id.as_deref())?;
        op.check_storable(0)?;
        self.note_shutdown_request(request);
        if request.member_epoch == STATIC_LEAVE {
            let member = &mut self.members[id];
            member.deadlines.end_rebalance();
            let away = member.current.between_restarts(STATIC_LEAVE);
            self.write(op, StreamsGroupRecord::Current(id.clone(), Some((&away).into())));
        } else {
            self.remove(op, id);
            self.on_members_removed(op);
        }
        Ok(())
    }
}

fn assignor_input(metadata: &StreamsMemberMetadata) -> impl PartialEq {
    (metadata.topology_epoch, &metadata.process_id, &metadata.rack_id, &metadata.client_tags)
}
