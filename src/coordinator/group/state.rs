//! One group: its offsets, and its members under one of the protocols. Every group request enters here.

use std::rc::Rc;
use std::time::Duration;

use super::classic::{self, ClassicGroup};
use super::consumer::{self, ConsumerGroup};
use super::offsets::Offsets;
use super::operation::MemoryAccount;
use super::record::ConsumerGroupRecord;
use super::share::{self, ShareGroup, ShareGroupRecord};
use super::streams::{self, StreamsGroup, StreamsGroupRecord};
use super::{ClientInfo, Deferred, GroupError, GroupOp, GroupRecord, TopicVisibility};
use crate::coordinator::runtime::{Timers, reply_channel};
use crate::host::{Charge, Instant};
use crate::model::dense_entry_bytes;
use crate::protocol::wire::group::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use crate::protocol::wire::group::heartbeat::HeartbeatRequest;
use crate::protocol::wire::group::join_group::{JoinGroupRequest, JoinGroupResponse};
use crate::protocol::wire::group::leave_group::MemberIdentity;
use crate::protocol::wire::group::list_groups::ListedGroup;
use crate::protocol::wire::group::sync_group::{SyncGroupRequest, SyncGroupResponse};
use crate::protocol::wire::group::{consumer_group_describe, consumer_protocol, describe_groups};

/// The memory charged for a group with no members or offsets. The last term is for its id's reference counts, and the
/// smallest hash index for its topics.
const GROUP_BYTES: usize = dense_entry_bytes::<Rc<str>, Group>() + size_of::<ClassicGroup>() + Timers::BYTES + 96;
/// How long a deadline is postponed while the log accepts no writes.
const POSTPONEMENT: Duration = Duration::from_secs(1);

pub(super) enum GroupKind {
    /// Also used for a group that only stores offsets, or nothing yet.
    Classic(Box<ClassicGroup>),
    Consumer(Box<ConsumerGroup>),
    Share(Box<ShareGroup>),
    Streams(Box<StreamsGroup>),
}

pub struct Group {
    pub(super) kind: GroupKind,
    pub(super) offsets: Offsets,
    /// When to check for offsets that have expired or whose topic was deleted.
    next_offset_expiry: Option<Instant>,
    pub(super) account: MemoryAccount,
    _memory: Charge,
}

/// Wraps a reply that is available at once, for a request type that may have to wait.
pub(super) fn immediate_reply<T: 'static>(op: &mut GroupOp<'_>, reply: T) -> Deferred<T> {
    let (sender, future) = reply_channel();
    op.inner.reply(sender, Ok(reply));
    future
}

impl Group {
    pub(super) fn new(account: MemoryAccount) -> Self {
        Self {
            kind: GroupKind::Classic(Box::new(ClassicGroup::new(account.clone()))),
            offsets: Offsets::default(),
            next_offset_expiry: None,
            _memory: account.charge(GROUP_BYTES),
            account,
        }
    }

    /// Whether the group holds nothing, and so does not exist.
    pub(super) fn is_blank(&self) -> bool {
        self.offsets.is_empty() && matches!(&self.kind, GroupKind::Classic(classic) if classic.is_blank())
    }

    pub(super) fn is_empty(&self) -> bool {
        match &self.kind {
            GroupKind::Classic(classic) => classic.is_empty(),
            GroupKind::Consumer(consumer) => consumer.is_empty(),
            GroupKind::Share(share) => share.is_empty(),
            GroupKind::Streams(streams) => streams.is_empty(),
        }
    }

    pub(super) fn write(&mut self, op: &mut GroupOp<'_>, change: GroupRecord) {
        op.log(&change);
        self.replay(change);
    }

    /// A non-tombstone record determines the group's protocol. Compaction can leave the other protocol's tombstones
    /// before it.
    pub(super) fn replay(&mut self, change: GroupRecord) {
        let blank = || Box::new(ClassicGroup::new(self.account.clone()));
        match (change, &mut self.kind) {
            (GroupRecord::Offset { topic, partition, value }, _) => {
                self.offsets.replay(&self.account, &topic, partition, value);
            }
            (GroupRecord::Classic(None), GroupKind::Classic(_))
            | (GroupRecord::Consumer(ConsumerGroupRecord::Epoch(None)), GroupKind::Consumer(_))
            | (GroupRecord::Share(ShareGroupRecord::Epoch(None)), GroupKind::Share(_))
            | (GroupRecord::Streams(StreamsGroupRecord::Epoch(None)), GroupKind::Streams(_)) => {
                self.kind = GroupKind::Classic(blank());
            }
            (GroupRecord::Classic(Some(stored)), GroupKind::Classic(classic)) => classic.replay(stored),
            (GroupRecord::Consumer(change), GroupKind::Consumer(consumer)) => consumer.replay(change),
            (GroupRecord::Share(change), GroupKind::Share(share)) => share.replay(change),
            (GroupRecord::Streams(change), GroupKind::Streams(streams)) => streams.replay(change),
            (change @ GroupRecord::Classic(Some(_)), _) => {
                self.kind = GroupKind::Classic(blank());
                self.replay(change);
            }
            (GroupRecord::Consumer(change), _) if !change.is_tombstone() => {
                self.kind = GroupKind::Consumer(Box::new(ConsumerGroup::new(self.account.clone())));
                self.replay(GroupRecord::Consumer(change));
            }
            (GroupRecord::Share(change), _) if !change.is_tombstone() => {
                self.kind = GroupKind::Share(Box::new(ShareGroup::new(self.account.clone())));
                self.replay(GroupRecord::Share(change));
            }
            (GroupRecord::Streams(change), _) if !change.is_tombstone() => {
                self.kind = GroupKind::Streams(Box::new(StreamsGroup::new(self.account.clone())));
                self.replay(GroupRecord::Streams(change));
            }
            (
                GroupRecord::Classic(None) | GroupRecord::Consumer(_) | GroupRecord::Share(_) | GroupRecord::Streams(_),
                _,
            ) => {}
        }
    }

    /// Starts the sessions of replayed members.
    pub(super) fn resume(&mut self, op: &mut GroupOp<'_>) {
        match &mut self.kind {
            GroupKind::Classic(classic) => classic.resume(op),
            GroupKind::Consumer(consumer) => consumer.resume(op),
            GroupKind::Share(share) => share.resume(op),
            GroupKind::Streams(streams) => streams.resume(op),
        }
    }

    pub(super) fn expire_offsets_now(&mut self, now: Instant) {
        self.next_offset_expiry = Some(now);
    }

    /// Handles the deadlines that have passed, and registers the others with `op`.
    pub(super) fn on_timer(&mut self, op: &mut GroupOp<'_>) {
        if !op.can_log() {
            self.next_offset_expiry = self.next_offset_expiry.max(Some(op.deadline(POSTPONEMENT)));
            return;
        }
        match &mut self.kind {
            GroupKind::Classic(classic) => classic.on_timer(op),
            GroupKind::Consumer(consumer) => consumer.on_timer(op),
            GroupKind::Share(share) => share.on_timer(op),
            GroupKind::Streams(streams) => streams.on_timer(op),
        }
        if self.next_offset_expiry.take_if(|at| *at <= op.now()).is_some() {
            self.expire_offsets(op);
            // As in Kafka, a share group and its offsets never expire.
            if let Some(states) = self.share_states() {
                states.remove_deleted_topics(op);
            } else if self.is_empty() && self.offsets.is_empty() {
                self.tombstone_members(op);
            }
        }
    }

    /// Runs at the end of every operation. It leaves `op` with a timer, unless the group is blank.
    pub(super) fn finish_op(&mut self, op: &mut GroupOp<'_>) {
        self.downgrade_if_all_classic(op);
        if self.is_blank() {
            return;
        }
        let interval = op.config.offsets_retention_check_interval;
        op.wake_at(*self.next_offset_expiry.get_or_insert(op.now() + interval));
    }

    pub(super) fn tombstone_members(&mut self, op: &mut GroupOp<'_>) {
        let tombstones = match &self.kind {
            GroupKind::Classic(classic) if classic.is_blank() => Vec::new(),
            GroupKind::Classic(_) => vec![GroupRecord::Classic(None)],
            GroupKind::Consumer(consumer) => consumer.tombstones().map(GroupRecord::Consumer).collect(),
            GroupKind::Share(share) => share.tombstones().map(GroupRecord::Share).collect(),
            GroupKind::Streams(streams) => streams.tombstones().map(GroupRecord::Streams).collect(),
        };
        tombstones.into_iter().for_each(|tombstone| self.write(op, tombstone));
    }

    pub fn join(
        &mut self,
        op: &mut GroupOp<'_>,
        client: ClientInfo,
        request: JoinGroupRequest,
    ) -> Result<Deferred<JoinGroupResponse>, GroupError> {
        let request = classic::check_join(op, request)?;
        if self.is_empty() && matches!(self.kind, GroupKind::Consumer(_) | GroupKind::Streams(_)) {
            if !request.member_id.is_empty() {
                return Err(GroupError::UnknownMember);
            }
            op.check_storable(0)?;
            match self.kind {
                GroupKind::Consumer(_) => self.downgrade(op),
                _ => self.tombstone_members(op),
            }
        }
        match &mut self.kind {
            GroupKind::Classic(classic) => classic.join(op, client, request),
            GroupKind::Consumer(consumer) => consumer.join(op, client, request).map(|reply| immediate_reply(op, reply)),
            _ => Err(GroupError::InconsistentProtocol),
        }
    }

    pub fn sync(
        &mut self,
        op: &mut GroupOp<'_>,
        request: SyncGroupRequest,
    ) -> Result<Deferred<SyncGroupResponse>, GroupError> {
        op.check_group_id()?;
        match &mut self.kind {
            GroupKind::Classic(classic) => classic.sync(op, request),
            GroupKind::Consumer(consumer) => consumer.sync(op, request).map(|reply| immediate_reply(op, reply)),
            _ => Err(GroupError::UnknownMember),
        }
    }

    pub fn classic_heartbeat(&mut self, op: &mut GroupOp<'_>, request: &HeartbeatRequest) -> Result<(), GroupError> {
        op.check_group_id()?;
        match &mut self.kind {
            GroupKind::Classic(classic) => classic.heartbeat(op, request),
            GroupKind::Consumer(consumer) => consumer.classic_heartbeat(op, request),
            _ => Err(GroupError::UnknownMember),
        }
    }

    /// Returns one result for each of `leaving`.
    pub fn leave(
        &mut self,
        op: &mut GroupOp<'_>,
        leaving: &[MemberIdentity],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        op.check_group_id()?;
        op.check_storable(0)?;
        Ok(match &mut self.kind {
            GroupKind::Classic(classic) => classic.leave(op, leaving),
            GroupKind::Consumer(consumer) => consumer.leave(op, leaving),
            _ => return Err(GroupError::UnknownMember),
        })
    }

    pub fn consumer_heartbeat(
        &mut self,
        op: &mut GroupOp<'_>,
        client: ClientInfo,
        visibility: TopicVisibility<'_>,
        request: ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, GroupError> {
        consumer::check_heartbeat(op, &client, &request)?;
        if request.member_epoch == 0 {
            self.upgrade(op, &client, &request)?;
        }
        let is_blank = self.is_blank();
        match &mut self.kind {
            GroupKind::Consumer(consumer) => consumer.heartbeat(op, client, visibility, request),
            GroupKind::Classic(_) if is_blank => Err(op.not_found("not found")),
            _ => Err(op.not_found("is not a consumer group")),
        }
    }

    pub fn delete(&mut self, op: &mut GroupOp<'_>) -> Result<(), GroupError> {
        self.check_exists(op)?;
        if !self.is_empty() {
            return Err(GroupError::NotEmpty);
        }
        op.check_storable(0)?;
        self.tombstone_offsets(op, |_, _| true, |_, _| true);
        self.tombstone_members(op);
        Ok(())
    }

    pub(super) fn check_exists(&self, op: &GroupOp<'_>) -> Result<(), GroupError> {
        if self.is_blank() { Err(op.not_found("not found")) } else { Ok(()) }
    }

    pub fn describe_classic(&self, op: &GroupOp<'_>) -> Result<describe_groups::DescribedGroup, GroupError> {
        self.check_exists(op)?;
        match &self.kind {
            GroupKind::Classic(classic) => Ok(classic.describe()),
            _ => Err(op.not_found("is not a classic group")),
        }
    }

    pub fn describe_consumer(&self, op: &GroupOp<'_>) -> Result<consumer_group_describe::DescribedGroup, GroupError> {
        op.check_group_id()?;
        self.check_exists(op)?;
        match &self.kind {
            GroupKind::Consumer(consumer) => Ok(consumer.describe(op)),
            _ => Err(op.not_found("is not a consumer group")),
        }
    }

    pub(super) fn listed(&self, id: &str) -> ListedGroup {
        let (group_type, protocol_type, state) = match &self.kind {
            GroupKind::Classic(classic) => ("classic", classic.protocol_type(), classic.state()),
            GroupKind::Consumer(consumer) => ("consumer", consumer_protocol::PROTOCOL_TYPE, consumer.state()),
            GroupKind::Share(share) => ("share", share::PROTOCOL_TYPE, share.state()),
            GroupKind::Streams(streams) => ("streams", streams::PROTOCOL_TYPE, streams.state()),
        };
        ListedGroup {
            group_id: id.into(),
            protocol_type: protocol_type.into(),
            group_state: state.into(),
            group_type: group_type.into(),
        }
    }
}
