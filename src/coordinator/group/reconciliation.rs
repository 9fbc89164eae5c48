//! How a member of a consumer or streams group reaches its target assignment (Kafka's CurrentAssignmentBuilder). The
//! items that it is assigned are partitions or tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::operation::{check_faults, check_names};
use super::{GroupError, GroupOp};
use crate::host::Instant;
use crate::protocol::wire::millis;

/// The most partitions or tasks that a heartbeat may list as owned. They are parsed before any budget is charged.
pub const OWNED_MAX: usize = 250_000;

pub const JOINING: i32 = 0;
/// The epoch of a static member that has stopped, and whose assignment is kept for its return.
pub const STATIC_LEAVE: i32 = -2;
/// The heartbeat interval for a member that waits for items or for a target, if the normal one is longer.
/// librdkafka also uses it as its response timeout.
pub const WAITING_INTERVAL: Duration = Duration::from_secs(1);

/// The fields that the heartbeats of both types of group have.
pub struct HeartbeatFields<'a> {
    pub group_id: &'a String,
    pub member_id: &'a String,
    pub member_epoch: i32,
    pub instance_id: Option<&'a String>,
    pub rack_id: Option<&'a String>,
    pub rebalance_timeout_ms: i32,
}

impl HeartbeatFields<'_> {
    /// `may_lack_id` says whether a joining member may leave its id to the coordinator.
    pub fn check(self, may_lack_id: bool) -> Result<(), GroupError> {
        let Self { group_id, member_id, member_epoch: epoch, instance_id, rack_id, rebalance_timeout_ms } = self;
        let is_empty = |text: &String| text.trim().is_empty();
        check_faults([
            (is_empty(group_id), "the group id is empty"),
            (is_empty(member_id) && !(may_lack_id && epoch == JOINING), "the member id is empty"),
            (instance_id.is_some_and(is_empty), "the instance id is empty"),
            (rack_id.is_some_and(is_empty), "the rack id is empty"),
            (epoch == JOINING && rebalance_timeout_ms == -1, "a member that joins must give its rebalance timeout"),
            (epoch == STATIC_LEAVE && instance_id.is_none(), "only a static member leaves with epoch -2"),
            (epoch < STATIC_LEAVE, "the member epoch is below -2"),
        ])?;
        check_names([group_id, member_id].into_iter().chain(instance_id).chain(rack_id))
    }
}

/// Each item with the epoch in which it was assigned to the member.
pub type AssignedEpochs<Item> = BTreeMap<Item, i32>;

/// The numbers match Kafka's records of consumer groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemberState {
    #[default]
    Stable = 0,
    /// The member stays in its old epoch until it has revoked `revoking`.
    Unrevoked = 1,
    /// Other members still hold part of its target.
    Unreleased = 2,
}

impl From<i8> for MemberState {
    fn from(number: i8) -> Self {
        match number {
            0 => Self::Stable,
            1 => Self::Unrevoked,
            _ => Self::Unreleased,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reconciliation<Item> {
    pub epoch: i32,
    /// The epoch that the member still has if our response was lost.
    pub previous_epoch: i32,
    pub state: MemberState,
    pub assigned: AssignedEpochs<Item>,
    pub revoking: AssignedEpochs<Item>,
}

impl<Item> Default for Reconciliation<Item> {
    fn default() -> Self {
        let (state, assigned, revoking) = Default::default();
        Self { epoch: JOINING, previous_epoch: JOINING, state, assigned, revoking }
    }
}

impl<Item: Clone + Ord> Reconciliation<Item> {
    pub fn held(&self) -> impl Iterator<Item = &Item> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub fn held_since(&self, item: &Item) -> Option<i32> {
        self.assigned.get(item).or(self.revoking.get(item)).copied()
    }

    pub fn is_stable_in(&self, epoch: i32) -> bool {
        self.epoch == epoch && self.state == MemberState::Stable
    }

    /// Checks a heartbeat's epoch. The previous one is accepted from a member that shows that it owns nothing it has
    /// lost since, because it may have missed a response.
    pub fn check_heartbeat_epoch(&self, epoch: i32, owns_no_more: impl FnOnce() -> bool) -> Result<(), GroupError> {
        let is_valid = epoch == self.epoch || epoch == self.previous_epoch && epoch < self.epoch && owns_no_more();
        if is_valid { Ok(()) } else { Err(GroupError::FencedEpoch(self.epoch)) }
    }

    /// Whether a commit with an older `epoch` is only for items that the member has held since then (KIP-1251).
    pub fn has_held_since(&self, epoch: i32, mut items: impl Iterator<Item = Option<Item>>) -> bool {
        let has_held =
            |item: Option<Item>| item.and_then(|it| self.held_since(&it)).is_some_and(|since| since <= epoch);
        epoch < self.epoch && items.all(has_held)
    }

    /// Whether the member has yet to report that it has given up `revoking`.
    pub fn is_revoking(&self, owned: Option<&BTreeSet<Item>>) -> bool {
        may_own(owned, &self.revoking)
    }

    /// The next state on the way to `target`. `owned` is the items that the member reported, if any, and `is_free`
    /// tells whether no other member holds one.
    pub fn advance(
        &self,
        (target_epoch, target): (i32, &BTreeSet<Item>),
        owned: Option<&BTreeSet<Item>>,
        is_free: impl Fn(&Item) -> bool,
    ) -> Self {
        if self.is_revoking(owned) {
            return self.clone();
        }
        let (mut assigned, revoking): (AssignedEpochs<Item>, _) =
            self.assigned.clone().into_iter().partition(|(item, _)| target.contains(item));
        if may_own(owned, &revoking) {
            return Self { state: MemberState::Unrevoked, assigned, revoking, ..*self };
        }
        for item in target.iter().filter(|item| is_free(item)) {
            assigned.entry(item.clone()).or_insert(target_epoch);
        }
        let state = if assigned.len() < target.len() { MemberState::Unreleased } else { MemberState::Stable };
        let previous_epoch = if target_epoch == self.epoch { self.previous_epoch } else { self.epoch };
        Self { epoch: target_epoch, previous_epoch, state, assigned, revoking: AssignedEpochs::new() }
    }

    /// The state of a static member between restarts. Pending revocations are complete, and the restarted member
    /// counts as having held the rest since epoch 0.
    pub fn between_restarts(&self, epoch: i32) -> Self {
        let assigned = self.assigned.keys().map(|item| (item.clone(), 0)).collect();
        Self { epoch, assigned, ..Self::default() }
    }
}

fn may_own<Item: Ord>(owned: Option<&BTreeSet<Item>>, items: &AssignedEpochs<Item>) -> bool {
    items.keys().any(|item| owned.is_none_or(|owned| owned.contains(item)))
}

/// When a member is removed.
#[derive(Default)]
pub struct MemberDeadlines {
    session: Instant,
    /// Heartbeats do not keep a member that fails to revoke in time or, if it is classic, to join or sync.
    rebalance: Option<Instant>,
}

impl MemberDeadlines {
    pub fn renew_session(&mut self, op: &mut GroupOp<'_>, timeout: Duration) {
        self.session = op.deadline(timeout);
    }

    /// Does nothing if the timer is already running.
    pub fn start_rebalance(&mut self, op: &mut GroupOp<'_>, timeout_ms: i32) {
        self.rebalance.get_or_insert_with(|| op.deadline(millis(timeout_ms)));
    }

    pub fn end_rebalance(&mut self) {
        self.rebalance = None;
    }

    pub fn earliest(&self) -> Instant {
        self.rebalance.map_or(self.session, |rebalance| rebalance.min(self.session))
    }
}

/// Returns the ids of the members that have timed out, and sets the group's timer for the others.
pub fn timed_out<'a>(
    op: &mut GroupOp<'_>,
    members: impl Iterator<Item = (&'a String, &'a MemberDeadlines)>,
) -> Vec<String> {
    let mut late = Vec::new();
    for (id, deadlines) in members {
        if deadlines.earliest() <= op.now() {
            tracing::info!("the group {:.200} removes {id:.200}, which has timed out", op.group_id);
            late.push(id.clone());
        } else {
            op.wake_at(deadlines.earliest());
        }
    }
    late
}
