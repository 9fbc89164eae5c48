//! ConsumerGroupHeartbeat, with which a member joins, changes its subscription, takes its next step, and leaves.

use std::time::Duration;

use super::member::{self, Progress, by_topic, metadata_bytes, pattern_of, stored_target};
use super::{Consumer, Current, Member, Partitions, pattern, sorted};
use crate::config::Assignor;
use crate::coordinator::group::change::ConsumerChange;
use crate::coordinator::group::step::check_names;
use crate::coordinator::group::{Client, Refusal, Sight, Step};
use crate::protocol::wire::group::consumer_group_heartbeat::{
    Assignment, ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response, LEAVING,
    TopicPartitions,
};
use crate::protocol::wire::group::records::MemberMetadata;

const JOINING: i32 = 0;
/// The epoch of a static member that has stopped, and whose partitions wait for its return.
pub(super) const AWAY: i32 = -2;
/// How soon a member that waits for partitions or for a target comes back, if the usual interval is longer.
/// librdkafka also waits no longer than this for a reply.
const WAITING_INTERVAL: Duration = Duration::from_secs(1);

/// What any group demands of the request.
pub fn check_heartbeat(step: &Step<'_>, client: &Client, request: &Request) -> Result<(), Refusal> {
    let config = &step.config.consumer;
    if !config.is_enabled {
        return Err(Refusal::UnsupportedVersion("group.coordinator.rebalance.protocols does not include consumer"));
    }
    let is_joining = request.member_epoch == JOINING;
    let is_empty = |text: &Option<String>| text.as_ref().is_some_and(|text| text.trim().is_empty());
    let has_subscription = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
    let faults = [
        (request.group_id.trim().is_empty(), "the group id is empty"),
        (request.member_id.trim().is_empty() && (client.version > 0 || !is_joining), "the member id is empty"),
        (is_empty(&request.instance_id), "the instance id is empty"),
        (is_empty(&request.rack_id), "the rack id is empty"),
        (is_joining && request.rebalance_timeout_ms == -1, "a member that joins must give its rebalance timeout"),
        (is_joining && !owns_nothing, "a member that joins must give an empty list of partitions"),
        (is_joining && !has_subscription, "a member that joins must give topic names or a regular expression"),
        (request.member_epoch == AWAY && request.instance_id.is_none(), "only a static member leaves with epoch -2"),
        (request.member_epoch < AWAY, "the member epoch is below -2"),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(is_so, _)| *is_so) {
        return Err(Refusal::InvalidRequest(fault));
    }
    let names = request.subscribed_topic_names.iter().flatten().chain(&request.instance_id).chain(&request.rack_id);
    check_names(names.chain([&request.group_id, &request.member_id]))?;
    let assignors = || config.assignors.iter().map(|assignor| assignor.name());
    if request.server_assignor.as_ref().is_some_and(|wish| !assignors().any(|name| name == wish)) {
        return Err(Refusal::UnsupportedAssignor(assignors().collect::<Vec<_>>().join(", ")));
    }
    let regex = request.subscribed_topic_regex.as_deref().filter(|_| request.member_epoch >= JOINING);
    regex.filter(|regex| !regex.is_empty()).map_or(Ok(()), pattern::check_syntax)
}

/// Whether the log and the memory would take a classic group's `members` together with the one that upgrades it.
pub fn check_upgrade<'a>(
    step: &Step<'_>,
    members: impl Iterator<Item = &'a MemberMetadata>,
    client: &Client,
    joiner: &Request,
) -> Result<(), Refusal> {
    let weigh = |metadata: &MemberMetadata| step.check_storable(metadata_bytes(metadata)).map(|()| weight(metadata));
    let joiner = weigh(&updated(None, client.clone(), joiner.clone()))?;
    step.check_newcomer(joiner + members.map(weigh).sum::<Result<usize, _>>()?)
}

fn weight(metadata: &MemberMetadata) -> usize {
    2 * metadata_bytes(metadata) + member::names_bytes(&metadata.subscribed_topic_names)
}

impl Consumer {
    pub fn heartbeat(
        &mut self,
        step: &mut Step<'_>,
        client: Client,
        sight: Sight<'_>,
        mut request: Request,
    ) -> Result<Response, Refusal> {
        let (epoch, mut id) = (request.member_epoch, std::mem::take(&mut request.member_id));
        if id.is_empty() {
            id = step.turn.random_uuid().to_string();
        }
        if epoch < JOINING {
            self.depart(step, &id, &request)?;
            return Ok(Response { member_id: Some(id), member_epoch: epoch, ..Default::default() });
        }
        let owned = request.topic_partitions.as_deref().map(owned_partitions);
        let is_whole = request.rebalance_timeout_ms != -1
            && owned.is_some()
            && (request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some());
        let predecessor = self.check_caller(&id, &request, owned.as_ref())?;
        let known = self.members.get(predecessor.as_ref().unwrap_or(&id));
        let metadata = updated(known.map(|member| &member.metadata), client, request);
        if let Some(pattern) = pattern_of(&metadata) {
            self.check_room_for(pattern)?;
        }
        let resubscribes = self.enrol(step, &id, predecessor, metadata, Some(sight))?;

        let was_current = self.members[&id].current.epoch == epoch;
        let has_news = self.reconcile(step, &id, epoch, owned.as_ref(), resubscribes);
        let is_waiting = self.is_target_stale() || self.members[&id].current.progress == Progress::Awaiting;
        let member = &mut self.members[&id];
        member.renew_session(step);
        member.has_acknowledged = match owned {
            Some(owned) => owned.iter().eq(member.current.assigned.keys()),
            None => member.has_acknowledged && !has_news,
        };
        if member.current.progress == Progress::Revoking {
            member.demand_action(step);
        }
        let usual = step.config.consumer.heartbeat_interval;
        let interval = if is_waiting && member.has_acknowledged { usual.min(WAITING_INTERVAL) } else { usual };
        Ok(Response {
            member_id: Some(id),
            member_epoch: member.current.epoch,
            heartbeat_interval_ms: interval.as_millis() as i32,
            assignment: (has_news || is_whole || !was_current || !member.has_acknowledged)
                .then(|| assignment_of(member)),
            ..Default::default()
        })
    }

    /// Returns the id of the static member whose place the caller takes, if it does.
    fn check_caller(
        &mut self,
        id: &str,
        request: &Request,
        owned: Option<&Partitions>,
    ) -> Result<Option<String>, Refusal> {
        let (epoch, instance) = (request.member_epoch, request.instance_id.as_deref());
        if epoch == JOINING {
            // A member whose first reply was lost finds itself here.
            let other = instance.and_then(|instance| self.instances.get(instance)).filter(|holder| *holder != id);
            let is_present =
                |other| self.members.get(other).is_some_and(|it| it.current.epoch != AWAY && !it.is_classic());
            return if other.is_some_and(is_present) { Err(Refusal::UnreleasedInstance) } else { Ok(other.cloned()) };
        }
        let current = &self.member(id, instance)?.current;
        let owns_no_more = owned.is_some_and(|owned| owned.iter().all(|&it| current.held_since(it).is_some()));
        let missed_a_reply = epoch == current.previous_epoch && epoch < current.epoch && owns_no_more;
        if epoch == current.epoch || missed_a_reply { Ok(None) } else { Err(Refusal::FencedEpoch(current.epoch)) }
    }

    /// Adds the member or updates it, and brings the group's epoch and target up to date. Says whether a known member
    /// has changed its subscription.
    pub(super) fn enrol(
        &mut self,
        step: &mut Step<'_>,
        id: &str,
        predecessor: Option<String>,
        metadata: MemberMetadata,
        sight: Option<Sight<'_>>,
    ) -> Result<bool, Refusal> {
        let old = self.members.get(predecessor.as_deref().unwrap_or(id)).map(|member| &member.metadata);
        let (assignor, is_known) = (self.elected_assignor_if(step, old, &metadata), old.is_some());
        let subscribes = subscription(old.unwrap_or(&Member::blank_metadata())) != subscription(&metadata);
        // A classic member learns of a new target only by joining once more.
        let is_urgent = is_known && subscribes || self.is_empty() || metadata.classic.is_some();
        if predecessor.is_some() || old != Some(&metadata) {
            self.check_room(step, old, &metadata)?;
            let inheritance = predecessor.map(|old| self.bequeath(step, &old, id));
            self.write(step, ConsumerChange::Member(id.into(), Some(metadata)));
            inheritance.into_iter().flatten().for_each(|change| self.write(step, change));
        }
        let matches_changed = sight.is_some_and(|sight| self.match_pattern(step, id, sight));
        let assignor_changed = assignor.is_some_and(|before| before != self.elected_assignor(step));
        self.review(step, subscribes || matches_changed || assignor_changed);
        self.retarget(step, is_urgent);
        Ok(is_known && subscribes)
    }

    /// The assignor as it stands, if this change of a member could change it. Counting the votes visits every member.
    fn elected_assignor_if(
        &self,
        step: &Step<'_>,
        old: Option<&MemberMetadata>,
        new: &MemberMetadata,
    ) -> Option<Assignor> {
        (old.and_then(|old| old.server_assignor.as_ref()) != new.server_assignor.as_ref())
            .then(|| self.elected_assignor(step))
    }

    fn check_room(&self, step: &Step<'_>, old: Option<&MemberMetadata>, new: &MemberMetadata) -> Result<(), Refusal> {
        step.check_storable(metadata_bytes(new))?;
        match old {
            // Another subscription may bring any number of partitions, so it needs some room even if it is shorter.
            Some(old) if subscription(old) != subscription(new) => step.check_growth(0, weight(new)),
            Some(old) => step.check_growth(weight(old), weight(new)),
            None if self.members.len() >= step.config.consumer.max_size => {
                Err(Refusal::GroupFull(step.config.consumer.max_size))
            }
            None => step.check_newcomer(weight(new)),
        }
    }

    /// Removes a static member, and returns the records that give its partitions to `heir`.
    fn bequeath(&mut self, step: &mut Step<'_>, id: &str, heir: &str) -> [ConsumerChange; 2] {
        let member = &self.members[id];
        let target = ConsumerChange::Target(heir.into(), Some(stored_target(&member.target)));
        let current = ConsumerChange::Current(heir.into(), Some(at_rest(member, JOINING).stored()));
        self.remove(step, id);
        [target, current]
    }

    /// Takes the next step for a member that believes in `epoch`, and says whether its partitions have changed.
    pub(super) fn reconcile(
        &mut self,
        step: &mut Step<'_>,
        id: &str,
        epoch: i32,
        owned: Option<&Partitions>,
        resubscribes: bool,
    ) -> bool {
        let Member { current, target, .. } = &self.members[id];
        if current.is_settled_in(self.target_epoch()) || !step.can_log() {
            return false;
        }
        let holders = |partition: &_| self.holders.0.get(partition).copied().unwrap_or(0);
        let mut next = current.advance((self.target_epoch(), target), owned, holders);
        if resubscribes && next.progress == Progress::Revoking {
            // It need not finish one revocation to learn of the next.
            next.revoking.extend(next.assigned.extract_if(.., |partition, _| !target.contains(partition)));
        }
        if next == *current {
            return false;
        }
        if next.epoch != current.epoch && epoch > JOINING {
            next.previous_epoch = epoch;
        }
        let has_changed = next.assigned != current.assigned;
        self.write(step, ConsumerChange::Current(id.into(), Some(next.stored())));
        self.members[id].action_by = None;
        has_changed
    }

    fn depart(&mut self, step: &mut Step<'_>, id: &str, request: &Request) -> Result<(), Refusal> {
        let member = self.member(id, request.instance_id.as_deref())?;
        step.check_storable(0)?;
        if request.member_epoch == LEAVING {
            self.remove(step, id);
            self.review(step, true);
        } else {
            member.action_by = None;
            let away = at_rest(member, AWAY).stored();
            self.write(step, ConsumerChange::Current(id.into(), Some(away)));
        }
        Ok(())
    }
}

/// The state of a static member that is between two lives, and so has given up what it had to. Its next life
/// has held the rest from the start.
fn at_rest(member: &Member, epoch: i32) -> Current {
    let assigned = member.current.assigned.keys().map(|&partition| (partition, 0)).collect();
    Current { epoch, assigned, ..Current::default() }
}

fn subscription(metadata: &MemberMetadata) -> (&[String], Option<&String>) {
    (&metadata.subscribed_topic_names, pattern_of(metadata))
}

fn updated(known: Option<&MemberMetadata>, client: Client, request: Request) -> MemberMetadata {
    // One that joins says everything, and keeps nothing of an earlier life.
    let old = known.filter(|_| request.member_epoch != JOINING).cloned().unwrap_or_else(Member::blank_metadata);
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

fn assignment_of(member: &Member) -> Assignment {
    let topics = by_topic(member.current.assigned.keys());
    Assignment {
        topic_partitions: topics.map(|(topic_id, partitions)| TopicPartitions { topic_id, partitions }).collect(),
    }
}
