//! ConsumerGroupHeartbeat, with which a member joins, changes its subscription, reconciles its assignment, and leaves.

use super::member::{self, by_topic, metadata_bytes, pattern_of, stored_target};
use super::{ConsumerGroup, ConsumerMember, Partitions, pattern, sorted};
use crate::config::Assignor;
use crate::coordinator::group::operation::{check_faults, check_names};
use crate::coordinator::group::reconciliation::{
    HeartbeatFields, JOINING, MemberState, OWNED_MAX, STATIC_LEAVE, WAITING_INTERVAL,
};
use crate::coordinator::group::record::ConsumerGroupRecord;
use crate::coordinator::group::{ClientInfo, GroupError, GroupOp, TopicVisibility};
use crate::model::PartitionId;
use crate::protocol::wire::group::consumer_group_heartbeat::{
    Assignment, ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response, LEAVING,
    TopicPartitions,
};
use crate::protocol::wire::group::records::MemberMetadata;

/// Validates the request, for either kind of group.
pub fn check_heartbeat(op: &GroupOp<'_>, client: &ClientInfo, request: &Request) -> Result<(), GroupError> {
    let config = &op.config.consumer;
    if !config.is_enabled {
        return Err(GroupError::UnsupportedVersion("group.coordinator.rebalance.protocols does not include consumer"));
    }
    let fields = HeartbeatFields {
        group_id: &request.group_id,
        member_id: &request.member_id,
        member_epoch: request.member_epoch,
        instance_id: request.instance_id.as_ref(),
        rack_id: request.rack_id.as_ref(),
        rebalance_timeout_ms: request.rebalance_timeout_ms,
    };
    fields.check(client.version == 0)?;
    let is_joining = request.member_epoch == JOINING;
    let has_subscription = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
    let owned: usize = request.topic_partitions.iter().flatten().map(|topic| topic.partitions.len()).sum();
    check_faults([
        (owned > OWNED_MAX, "a member owns at most 250,000 partitions"),
        (is_joining && !owns_nothing, "a member that joins must give an empty list of partitions"),
        (is_joining && !has_subscription, "a member that joins must give topic names or a regular expression"),
    ])?;
    check_names(request.subscribed_topic_names.iter().flatten())?;
    let assignors = || config.assignors.iter().map(|assignor| assignor.name());
    if request.server_assignor.as_ref().is_some_and(|requested| !assignors().any(|name| name == requested)) {
        return Err(GroupError::UnsupportedAssignor(assignors().collect::<Vec<_>>().join(", ")));
    }
    let regex = request.subscribed_topic_regex.as_deref().filter(|_| request.member_epoch >= JOINING);
    regex.filter(|regex| !regex.is_empty()).map_or(Ok(()), pattern::check_syntax)
}

/// Checks that the log and the memory budget have space for a classic group's `members` plus the member that upgrades
/// it.
pub fn check_upgrade<'a>(
    op: &GroupOp<'_>,
    members: impl Iterator<Item = &'a MemberMetadata>,
    client: &ClientInfo,
    joiner: &Request,
) -> Result<(), GroupError> {
    let cost_of =
        |metadata: &MemberMetadata| op.check_storable(metadata_bytes(metadata)).map(|()| memory_cost(metadata));
    let joiner = cost_of(&updated(None, client.clone(), joiner.clone()))?;
    op.check_new_member(joiner + members.map(cost_of).sum::<Result<usize, _>>()?)
}

fn memory_cost(metadata: &MemberMetadata) -> usize {
    2 * metadata_bytes(metadata) + member::names_bytes(&metadata.subscribed_topic_names)
}

impl ConsumerGroup {
    pub fn heartbeat(
        &mut self,
        op: &mut GroupOp<'_>,
        client: ClientInfo,
        visibility: TopicVisibility<'_>,
        mut request: Request,
    ) -> Result<Response, GroupError> {
        let (epoch, mut id) = (request.member_epoch, std::mem::take(&mut request.member_id));
        if id.is_empty() {
            id = op.inner.random_uuid().to_string();
        }
        if epoch < JOINING {
            self.leave_by_heartbeat(op, &id, &request)?;
            return Ok(Response { member_id: Some(id), member_epoch: epoch, ..Default::default() });
        }
        let owned = request.topic_partitions.as_deref().map(owned_partitions);
        let is_full_request = request.rebalance_timeout_ms != -1
            && owned.is_some()
            && (request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some());
        let predecessor = self.validate_member(&id, &request, owned.as_ref())?;
        let known = self.members.get(predecessor.as_ref().unwrap_or(&id));
        let metadata = updated(known.map(|member| &member.metadata), client, request);
        if let Some(pattern) = pattern_of(&metadata) {
            self.check_pattern_limit(pattern)?;
        }
        let resubscribes = self.upsert_member(op, &id, predecessor, metadata, Some(visibility))?;

        let was_current = self.members[&id].current.epoch == epoch;
        let assignment_changed = self.reconcile(op, &id, epoch, owned.as_ref(), resubscribes);
        let is_waiting = self.is_target_stale() || self.members[&id].current.state == MemberState::Unreleased;
        let member = &mut self.members[&id];
        member.renew_session(op);
        member.has_acknowledged = match owned {
            Some(owned) => owned.iter().eq(member.current.assigned.keys()),
            None => member.has_acknowledged && !assignment_changed,
        };
        if member.current.state == MemberState::Unrevoked {
            member.start_rebalance_timer(op);
        }
        let usual = op.consumer_timing().heartbeat_interval;
        let interval = if is_waiting && member.has_acknowledged { usual.min(WAITING_INTERVAL) } else { usual };
        Ok(Response {
            member_id: Some(id),
            member_epoch: member.current.epoch,
            heartbeat_interval_ms: interval.as_millis() as i32,
            assignment: (assignment_changed || is_full_request || !was_current || !member.has_acknowledged)
                .then(|| assignment_of(member.current.assigned.keys())),
            ..Default::default()
        })
    }

    /// Returns the id of the static member that the caller replaces, if any.
    fn validate_member(
        &mut self,
        id: &str,
        request: &Request,
        owned: Option<&Partitions>,
    ) -> Result<Option<String>, GroupError> {
        let (epoch, instance) = (request.member_epoch, request.instance_id.as_deref());
        if epoch == JOINING {
            let is_replaceable = |other: &str| {
                self.members.get(other).is_none_or(|it| it.current.epoch == STATIC_LEAVE || it.is_classic())
            };
            return self.instances.predecessor(id, instance, is_replaceable);
        }
        let current = &self.member(id, instance)?.current;
        let owns_no_more = || owned.is_some_and(|owned| owned.iter().all(|it| current.held_since(it).is_some()));
        current.check_heartbeat_epoch(epoch, owns_no_more).map(|()| None)
    }

    /// Adds or updates the member, and updates the group epoch and target. Returns whether an existing member changed
    /// its subscription.
    pub(super) fn upsert_member(
        &mut self,
        op: &mut GroupOp<'_>,
        id: &str,
        predecessor: Option<String>,
        metadata: MemberMetadata,
        visibility: Option<TopicVisibility<'_>>,
    ) -> Result<bool, GroupError> {
        let old = self.members.get(predecessor.as_deref().unwrap_or(id)).map(|member| &member.metadata);
        let (assignor, is_known) = (self.elected_assignor_if(op, old, &metadata), old.is_some());
        let subscribes = subscription(old.unwrap_or(&ConsumerMember::blank_metadata())) != subscription(&metadata);
        // A classic member learns of a new target only by rejoining.
        let is_urgent = is_known && subscribes || self.is_empty() || metadata.classic.is_some();
        if predecessor.is_some() || old != Some(&metadata) {
            self.check_capacity(op, old, &metadata)?;
            let transferred = predecessor.map(|old| self.replace_static_member(op, &old, id));
            self.write(op, ConsumerGroupRecord::Member(id.into(), Some(metadata)));
            transferred.into_iter().flatten().for_each(|change| self.write(op, change));
        }
        let matches_changed = visibility.is_some_and(|visibility| self.match_pattern(op, id, visibility));
        let assignor_changed = assignor.is_some_and(|before| before != self.elected_assignor(op));
        self.maybe_bump_epoch(op, subscribes || matches_changed || assignor_changed);
        self.maybe_update_target(op, is_urgent);
        Ok(is_known && subscribes)
    }

    /// The current assignor, if this member's change could affect it. Otherwise `None`, because counting the votes
    /// visits every member.
    fn elected_assignor_if(
        &self,
        op: &GroupOp<'_>,
        old: Option<&MemberMetadata>,
        new: &MemberMetadata,
    ) -> Option<Assignor> {
        (old.and_then(|old| old.server_assignor.as_ref()) != new.server_assignor.as_ref())
            .then(|| self.elected_assignor(op))
    }

    fn check_capacity(
        &self,
        op: &GroupOp<'_>,
        old: Option<&MemberMetadata>,
        new: &MemberMetadata,
    ) -> Result<(), GroupError> {
        op.check_storable(metadata_bytes(new))?;
        match old {
            // A new subscription may add any number of partitions, so it needs free memory even if it is shorter.
            Some(old) if subscription(old) != subscription(new) => op.check_growth(0, memory_cost(new)),
            Some(old) => op.check_growth(memory_cost(old), memory_cost(new)),
            None if self.members.len() >= op.config.consumer.max_size => {
                Err(GroupError::GroupFull(op.config.consumer.max_size))
            }
            None => op.check_new_member(memory_cost(new)),
        }
    }

    /// Removes a static member, and returns the records that give its partitions to `new_id`.
    fn replace_static_member(&mut self, op: &mut GroupOp<'_>, id: &str, new_id: &str) -> [ConsumerGroupRecord; 2] {
        let member = &self.members[id];
        let target = ConsumerGroupRecord::Target(new_id.into(), Some(stored_target(&member.target)));
        let current =
            ConsumerGroupRecord::Current(new_id.into(), Some(member.current.between_restarts(JOINING).stored()));
        self.remove(op, id);
        [target, current]
    }

    /// Advances the assignment of a member that reported `epoch`, and returns whether its partitions changed.
    pub(super) fn reconcile(
        &mut self,
        op: &mut GroupOp<'_>,
        id: &str,
        epoch: i32,
        owned: Option<&Partitions>,
        resubscribes: bool,
    ) -> bool {
        let ConsumerMember { current, target, .. } = &self.members[id];
        if current.is_stable_in(self.target_epoch()) || !op.can_log() {
            return false;
        }
        let is_free =
            |partition: &_| self.holders.get(partition) == usize::from(current.revoking.contains_key(partition));
        let mut next = current.advance((self.target_epoch(), target), owned, is_free);
        if resubscribes && next.state == MemberState::Unrevoked {
            // Extend the revocation in progress, so the member need not finish one to learn of the next.
            next.revoking.extend(next.assigned.extract_if(.., |partition, _| !target.contains(partition)));
        }
        if next == *current {
            return false;
        }
        if next.epoch != current.epoch && epoch > JOINING {
            next.previous_epoch = epoch;
        }
        let has_changed = next.assigned != current.assigned;
        self.write(op, ConsumerGroupRecord::Current(id.into(), Some(next.stored())));
        self.members[id].deadlines.end_rebalance();
        has_changed
    }

    fn leave_by_heartbeat(&mut self, op: &mut GroupOp<'_>, id: &str, request: &Request) -> Result<(), GroupError> {
        let member = self.member(id, request.instance_id.as_deref())?;
        op.check_storable(0)?;
        if request.member_epoch == LEAVING {
            self.remove(op, id);
            self.maybe_bump_epoch(op, true);
        } else {
            member.deadlines.end_rebalance();
            let away = member.current.between_restarts(STATIC_LEAVE).stored();
            self.write(op, ConsumerGroupRecord::Current(id.into(), Some(away)));
        }
        Ok(())
    }
}

fn subscription(metadata: &MemberMetadata) -> (&[String], Option<&String>) {
    (&metadata.subscribed_topic_names, pattern_of(metadata))
}

fn updated(known: Option<&MemberMetadata>, client: ClientInfo, request: Request) -> MemberMetadata {
    // A joining member sends all fields, and keeps nothing from before.
    let old = known.filter(|_| request.member_epoch != JOINING).cloned().unwrap_or_else(ConsumerMember::blank_metadata);
    MemberMetadata {
        instance_id: request.instance_id.or(old.instance_id),
        rack_id: request.rack_id.or(old.rack_id),
        client_id: client.id,
        client_host: client.host,
        subscribed_topic_names: request.subscribed_topic_names.map_or(old.subscribed_topic_names, sorted),
        subscribed_topic_regex: request.subscribed_topic_regex.or(old.subscribed_topic_regex),
        rebalance_timeout_ms: if request.rebalance_timeout_ms == -1 {
            old.rebalance_timeout_ms
        } else {
            request.rebalance_timeout_ms
        },
        server_assignor: request.server_assignor.or(old.server_assignor),
        classic: None,
    }
}

fn owned_partitions(topics: &[TopicPartitions]) -> Partitions {
    topics.iter().flat_map(|topic| member::ids(topic.topic_id, &topic.partitions)).collect()
}

pub fn assignment_of<'a>(partitions: impl IntoIterator<Item = &'a PartitionId>) -> Assignment {
    let topics = by_topic(partitions);
    Assignment {
        topic_partitions: topics.map(|(topic_id, partitions)| TopicPartitions { topic_id, partitions }).collect(),
    }
}
