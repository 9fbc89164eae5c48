//! ShareGroupHeartbeat, with which a member joins, changes its subscription, gets its assignment, and leaves.

use std::collections::BTreeMap;

use super::{MEMBER_BYTES, PARTITION_BYTES, ShareGroup, ShareGroupRecord, assignor, metadata_bytes};
use crate::cluster::metadata::Change;
use crate::coordinator::group::consumer::{self, Partitions};
use crate::coordinator::group::operation::{check_faults, check_names};
use crate::coordinator::group::reconciliation::JOINING;
use crate::coordinator::group::{ClientInfo, GroupError, GroupOp};
use crate::protocol::wire::group::consumer_group_heartbeat::LEAVING;
use crate::protocol::wire::share::records::{ShareGroupMetadata, ShareMemberAssignment, ShareMemberMetadata};
use crate::protocol::wire::share::share_group_heartbeat::{
    ShareGroupHeartbeatRequest as Request, ShareGroupHeartbeatResponse as Response,
};

pub fn check_heartbeat(request: &Request) -> Result<(), GroupError> {
    let has_subscription = request.subscribed_topic_names.as_ref().is_some_and(|names| !names.is_empty());
    check_faults([
        (request.member_id.trim().is_empty(), "the member id is empty"),
        (request.group_id.trim().is_empty(), "the group id is empty"),
        (request.rack_id.as_ref().is_some_and(|rack| rack.trim().is_empty()), "the rack id is empty"),
        (request.member_epoch == JOINING && !has_subscription, "a member that joins must give topic names"),
        (request.member_epoch < LEAVING, "the member epoch is below -1"),
    ])?;
    let names = request.subscribed_topic_names.iter().flatten().chain(&request.rack_id);
    check_names(names.chain([&request.group_id, &request.member_id]))
}

impl ShareGroup {
    /// Changes nothing if it fails.
    pub fn heartbeat(
        &mut self,
        op: &mut GroupOp<'_>,
        client: ClientInfo,
        request: Request,
    ) -> Result<Response, GroupError> {
        let (id, epoch) = (request.member_id.clone(), request.member_epoch);
        if epoch != JOINING {
            let member = self.members.get(&id).ok_or(GroupError::UnknownMember)?;
            if ![LEAVING, member.epoch, member.previous_epoch].contains(&epoch) {
                return Err(GroupError::FencedEpoch(member.epoch));
            }
        }
        if epoch == LEAVING {
            op.check_storable(0)?;
            self.remove(op, &id);
            self.update_targets(op);
            return Ok(Response { member_id: Some(id), member_epoch: LEAVING, ..Default::default() });
        }
        let is_full_request = request.subscribed_topic_names.is_some();
        self.upsert_member(op, client, request)?;
        self.update_targets(op);
        self.advance_to_target(op, &id, epoch);
        let (settings, member) = (op.share_settings(), &mut self.members[&id]);
        member.session_end = op.deadline(settings.session_timeout);
        Ok(Response {
            member_id: Some(id),
            member_epoch: member.epoch,
            heartbeat_interval_ms: settings.heartbeat_interval.as_millis() as i32,
            assignment: (is_full_request || epoch != member.epoch).then(|| consumer::assignment_of(&member.assigned)),
            ..Default::default()
        })
    }

    fn upsert_member(&mut self, op: &mut GroupOp<'_>, client: ClientInfo, request: Request) -> Result<(), GroupError> {
        let old = self.members.get(&request.member_id).map(|member| &member.metadata);
        let names = request.subscribed_topic_names.map(consumer::sorted);
        let new = ShareMemberMetadata {
            rack_id: request.rack_id.or_else(|| old?.rack_id.clone()),
            client_id: client.id,
            client_host: client.host,
            subscribed_topic_names: names.or_else(|| Some(old?.subscribed_topic_names.clone())).unwrap_or_default(),
        };
        if old == Some(&new) {
            return Ok(());
        }
        let (bytes, max_size) = (metadata_bytes(&new), op.config.share.max_size);
        op.check_storable(bytes)?;
        match old {
            Some(old) => op.check_growth(metadata_bytes(old), bytes)?,
            None if self.members.len() >= max_size => return Err(GroupError::GroupFull(max_size)),
            None => op.check_new_member(MEMBER_BYTES + request.member_id.len() + bytes)?,
        }
        if old.is_none_or(|old| old.subscribed_topic_names != new.subscribed_topic_names) {
            self.checked_against = None;
        }
        self.write(op, ShareGroupRecord::Member(request.member_id, Some(new)));
        Ok(())
    }

    /// Bumps the group epoch and computes the targets, if the members or their topics have changed.
    pub(super) fn update_targets(&mut self, op: &mut GroupOp<'_>) {
        let image = op.inner.image.clone();
        let is_resized = |change: &Change| matches!(change, Change::Resized(..));
        let may_differ = |seen| image.changes_since(seen).is_none_or(|mut changes| changes.any(is_resized));
        if !op.can_log() {
            return;
        }
        let seen = self.checked_against.replace(image.position());
        if !seen.as_ref().is_none_or(may_differ) {
            return;
        }
        let mut subscribers = BTreeMap::<_, Vec<_>>::new();
        for (index, member) in self.members.values().enumerate() {
            member
                .metadata
                .subscribed_topic_names
                .iter()
                .for_each(|name| subscribers.entry(name).or_default().push(index));
        }
        let topics =
            Vec::from_iter(subscribers.into_iter().filter_map(|(name, members)| Some((image.topic(name)?, members))));
        let metadata_hash = consumer::hash_topics(topics.iter().map(|(topic, _)| *topic));
        if seen.is_some() && metadata_hash == self.metadata.metadata_hash {
            return;
        }
        let places = topics.iter().map(|(topic, members)| topic.partitions.len() + members.len()).sum::<usize>();
        let assigned = self.members.values().map(|member| member.target.len()).sum::<usize>();
        let (previous, mut targets) = (
            Vec::from_iter(self.members.values().map(|member| &member.target)),
            vec![Partitions::new(); self.members.len()],
        );
        let fits = op.check_growth(2 * PARTITION_BYTES * assigned, 2 * PARTITION_BYTES * places).is_ok()
            && self.states.initialize(op, topics.iter().map(|(topic, _)| &***topic)).is_ok();
        if fits {
            for (number, (topic, mut members)) in topics.into_iter().enumerate() {
                // So that the members with an extra partition differ from topic to topic.
                let first = number % members.len();
                members.rotate_left(first);
                assignor::assign_topic((topic.id, topic.partitions.len()), &members, &previous, &mut targets);
            }
            self.members.values_mut().zip(targets).for_each(|(member, target)| member.target = target);
        } else {
            // The members keep their targets, and the next heartbeat tries again.
            self.checked_against = None;
        }
        if fits || self.metadata.epoch == 0 {
            let epoch = self.metadata.epoch.checked_add(1).unwrap_or(1);
            self.write(op, ShareGroupRecord::Epoch(Some(ShareGroupMetadata { epoch, metadata_hash })));
        }
    }

    fn advance_to_target(&mut self, op: &mut GroupOp<'_>, id: &str, reported_epoch: i32) {
        let member = &self.members[id];
        if member.epoch != self.metadata.epoch && op.can_log() {
            let current = ShareMemberAssignment {
                member_epoch: self.metadata.epoch,
                previous_member_epoch: reported_epoch,
                state: 0,
                assigned_partitions: consumer::stored_target(&member.target).topic_partitions,
            };
            self.write(op, ShareGroupRecord::Current(id.into(), Some(current)));
        }
    }
}
