//! One group: its offsets, and its members under one protocol or the other. Every request of a group comes in here.

use std::time::Duration;

use super::change::ConsumerChange;
use super::classic::{self, Classic};
use super::consumer::{self, Consumer};
use super::offsets::Offsets;
use super::step::Account;
use super::{Change, Client, Deferred, Refusal, Sight, Step};
use crate::coordinator::runtime::promise;
use crate::host::{Charge, Instant};
use crate::protocol::wire::group::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use crate::protocol::wire::group::heartbeat::HeartbeatRequest;
use crate::protocol::wire::group::join_group::{JoinGroupRequest, JoinGroupResponse};
use crate::protocol::wire::group::leave_group::MemberIdentity;
use crate::protocol::wire::group::list_groups::ListedGroup;
use crate::protocol::wire::group::sync_group::{SyncGroupRequest, SyncGroupResponse};
use crate::protocol::wire::group::{consumer_group_describe, consumer_protocol, describe_groups};

/// What a group costs before it has members or offsets.
const GROUP_BYTES: usize = 1024;
/// How long a deadline is put off while nothing can be logged.
const POSTPONEMENT: Duration = Duration::from_secs(1);

pub(super) enum Membership {
    /// Also for a group that only stores offsets, or nothing yet.
    Classic(Box<Classic>),
    Consumer(Box<Consumer>),
}

pub struct Group {
    pub(super) membership: Membership,
    pub(super) offsets: Offsets,
    pub(super) alarm: Option<Instant>,
    /// When to look for offsets that have expired or lost their topic.
    next_sweep: Option<Instant>,
    pub(super) account: Account,
    _memory: Charge,
}

/// The reply of a request that could have had to wait, but did not.
pub(super) fn at_once<T: 'static>(step: &mut Step<'_>, reply: T) -> Deferred<T> {
    let (promise, later) = promise();
    step.turn.reply(promise, Ok(reply));
    later
}

impl Group {
    pub(super) fn new(account: Account) -> Self {
        Self {
            membership: Membership::Classic(Box::new(Classic::new(account.clone()))),
            offsets: Offsets::default(),
            alarm: None,
            next_sweep: None,
            _memory: account.charge(GROUP_BYTES),
            account,
        }
    }

    /// Whether the group holds nothing, and so does not exist.
    pub(super) fn is_blank(&self) -> bool {
        self.offsets.is_empty() && matches!(&self.membership, Membership::Classic(classic) if classic.is_blank())
    }

    pub(super) fn is_empty(&self) -> bool {
        match &self.membership {
            Membership::Classic(classic) => classic.is_empty(),
            Membership::Consumer(consumer) => consumer.is_empty(),
        }
    }

    pub(super) fn write(&mut self, step: &mut Step<'_>, change: Change) {
        step.log(&change);
        self.replay(change);
    }

    /// A value decides the group's protocol. Compaction can leave the other protocol's tombstones before it.
    pub(super) fn replay(&mut self, change: Change) {
        let blank = || Box::new(Classic::new(self.account.clone()));
        match (change, &mut self.membership) {
            (Change::Offset { topic, partition, value }, _) => {
                self.offsets.replay(&self.account, topic, partition, value);
            }
            (Change::Classic(None), Membership::Classic(_))
            | (Change::Consumer(ConsumerChange::Epoch(None)), Membership::Consumer(_)) => {
                self.membership = Membership::Classic(blank());
            }
            (Change::Classic(Some(stored)), Membership::Classic(classic)) => classic.replay(stored),
            (Change::Consumer(change), Membership::Consumer(consumer)) => consumer.replay(change),
            (change @ Change::Classic(Some(_)), Membership::Consumer(_)) => {
                self.membership = Membership::Classic(blank());
                self.replay(change);
            }
            (Change::Consumer(change), Membership::Classic(_)) if !change.is_tombstone() => {
                self.membership = Membership::Consumer(Box::new(Consumer::new(self.account.clone())));
                self.replay(Change::Consumer(change));
            }
            (Change::Classic(None) | Change::Consumer(_), _) => {}
        }
    }

    /// Begins the sessions of members that were replayed.
    pub(super) fn resume(&mut self, step: &mut Step<'_>) {
        match &mut self.membership {
            Membership::Classic(classic) => classic.resume(step),
            Membership::Consumer(consumer) => consumer.resume(step),
        }
    }

    pub(super) fn sweep_at_once(&mut self, now: Instant) {
        (self.alarm, self.next_sweep) = (Some(now), Some(now));
    }

    /// Acts on the deadlines that have passed, and tells the step of the others.
    pub(super) fn on_alarm(&mut self, step: &mut Step<'_>) {
        if !step.can_log() {
            self.next_sweep = self.next_sweep.max(Some(step.deadline(POSTPONEMENT)));
            return;
        }
        match &mut self.membership {
            Membership::Classic(classic) => classic.on_alarm(step),
            Membership::Consumer(consumer) => consumer.on_alarm(step),
        }
        if self.next_sweep.take_if(|at| *at <= step.now()).is_some() {
            self.sweep_offsets(step);
            if self.is_empty() && self.offsets.is_empty() {
                self.bury_membership(step);
            }
        }
    }

    /// Ends every step.
    pub(super) fn conclude(&mut self, step: &mut Step<'_>) {
        self.downgrade_if_all_classic(step);
        if self.is_blank() {
            self.alarm = None;
            return;
        }
        let interval = step.config.offsets_retention_check_interval;
        step.wake_at(*self.next_sweep.get_or_insert(step.now() + interval));
        self.alarm = self.alarm.into_iter().chain(step.alarm).min();
    }

    pub(super) fn bury_membership(&mut self, step: &mut Step<'_>) {
        let tombstones = match &self.membership {
            Membership::Classic(classic) if classic.is_blank() => Vec::new(),
            Membership::Classic(_) => vec![Change::Classic(None)],
            Membership::Consumer(consumer) => consumer.tombstones().map(Change::Consumer).collect(),
        };
        tombstones.into_iter().for_each(|tombstone| self.write(step, tombstone));
    }

    pub fn join(
        &mut self,
        step: &mut Step<'_>,
        client: Client,
        request: JoinGroupRequest,
    ) -> Result<Deferred<JoinGroupResponse>, Refusal> {
        let request = classic::check_join(step, request)?;
        if self.is_empty() && matches!(self.membership, Membership::Consumer(_)) {
            if !request.member_id.is_empty() {
                return Err(Refusal::UnknownMember);
            }
            step.check_storable(0)?;
            self.downgrade(step);
        }
        match &mut self.membership {
            Membership::Classic(classic) => classic.join(step, client, request),
            Membership::Consumer(consumer) => consumer.join(step, client, request).map(|reply| at_once(step, reply)),
        }
    }

    pub fn sync(
        &mut self,
        step: &mut Step<'_>,
        request: SyncGroupRequest,
    ) -> Result<Deferred<SyncGroupResponse>, Refusal> {
        step.check_group_id()?;
        match &mut self.membership {
            Membership::Classic(classic) => classic.sync(step, request),
            Membership::Consumer(consumer) => consumer.sync(step, request).map(|reply| at_once(step, reply)),
        }
    }

    pub fn classic_heartbeat(&mut self, step: &mut Step<'_>, request: &HeartbeatRequest) -> Result<(), Refusal> {
        step.check_group_id()?;
        match &mut self.membership {
            Membership::Classic(classic) => classic.heartbeat(step, request),
            Membership::Consumer(consumer) => consumer.classic_heartbeat(step, request),
        }
    }

    /// One outcome for each of `leavers`.
    pub fn leave(
        &mut self,
        step: &mut Step<'_>,
        leavers: &[MemberIdentity],
    ) -> Result<Vec<Result<(), Refusal>>, Refusal> {
        step.check_group_id()?;
        step.check_storable(0)?;
        Ok(match &mut self.membership {
            Membership::Classic(classic) => classic.leave(step, leavers),
            Membership::Consumer(consumer) => consumer.leave(step, leavers),
        })
    }

    pub fn consumer_heartbeat(
        &mut self,
        step: &mut Step<'_>,
        client: Client,
        sight: Sight<'_>,
        request: ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        consumer::check_heartbeat(step, &client, &request)?;
        if request.member_epoch == 0 {
            self.upgrade(step, &client, &request)?;
        }
        let is_blank = self.is_blank();
        match &mut self.membership {
            Membership::Consumer(consumer) => consumer.heartbeat(step, client, sight, request),
            Membership::Classic(_) if is_blank => Err(step.not_found("not found")),
            Membership::Classic(_) => Err(step.not_found("is not a consumer group")),
        }
    }

    pub fn delete(&mut self, step: &mut Step<'_>) -> Result<(), Refusal> {
        self.check_exists(step)?;
        if !self.is_empty() {
            return Err(Refusal::NotEmpty);
        }
        step.check_storable(0)?;
        self.bury_offsets(step, |_, _| true, |_, _| true);
        self.bury_membership(step);
        Ok(())
    }

    pub(super) fn check_exists(&self, step: &Step<'_>) -> Result<(), Refusal> {
        if self.is_blank() { Err(step.not_found("not found")) } else { Ok(()) }
    }

    pub fn describe_classic(&self, step: &Step<'_>) -> Result<describe_groups::DescribedGroup, Refusal> {
        self.check_exists(step)?;
        match &self.membership {
            Membership::Classic(classic) => Ok(classic.describe()),
            Membership::Consumer(_) => Err(step.not_found("is not a classic group")),
        }
    }

    pub fn describe_consumer(&self, step: &Step<'_>) -> Result<consumer_group_describe::DescribedGroup, Refusal> {
        step.check_group_id()?;
        self.check_exists(step)?;
        match &self.membership {
            Membership::Consumer(consumer) => Ok(consumer.describe(step)),
            Membership::Classic(_) => Err(step.not_found("is not a consumer group")),
        }
    }

    pub(super) fn listed(&self, id: &str) -> ListedGroup {
        let (group_type, protocol_type, state) = match &self.membership {
            Membership::Classic(classic) => ("classic", classic.protocol_type(), classic.state()),
            Membership::Consumer(consumer) => ("consumer", consumer_protocol::PROTOCOL_TYPE, consumer.state()),
        };
        ListedGroup {
            group_id: id.into(),
            protocol_type: protocol_type.into(),
            group_state: state.into(),
            group_type: group_type.into(),
        }
    }
}
