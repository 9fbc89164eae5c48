//! The group coordinator: groups of every type and their offsets, as a state machine for one partition of
//! `__consumer_offsets` (Kafka's GroupCoordinatorShard).
//!
//! Logged state changes only by replaying a [`GroupRecord`], both live and during a load. Deadlines, waiting requests
//! and a classic rebalance in progress are not logged, so every session restarts after a load.

mod assignor;
mod classic;
mod committed;
mod consumer;
mod error;
#[cfg(test)]
pub mod fuzz;
mod migration;
mod offsets;
mod operation;
mod pending;
mod reconciliation;
mod record;
mod ref_counts;
mod share;
mod share_requests;
mod state;
mod static_members;
pub mod streams;
mod streams_requests;

use std::rc::Rc;

pub use self::error::GroupError;
pub use self::offsets::{CommitMode, FetchedOffsets};
pub use self::operation::{ClientInfo, GroupOp, GroupShared, TopicVisibility};
pub use self::record::GroupRecord;
pub use self::share::{ShareGroupRecord, StartOffsetChange};
pub use self::state::Group;
use crate::cluster::controller::NewTopic;
use crate::cluster::metadata::{Image, OFFSETS_TOPIC};
use crate::config::{Config, default_replication_factor};
use crate::coordinator::runtime::{CoordinatorLimits, CoordinatorOp, CoordinatorStateMachine, ReplyFuture, Timers};
use crate::host::{Charge, Instant};
use crate::metrics::visits;
use crate::model::{Dense, Map, ProducerId, Set};
use crate::protocol::record::Marker;
use crate::protocol::wire::DecodeError;
use crate::protocol::wire::group::list_groups::ListedGroup;

/// The memory charged for tracking that a transaction has offsets in a group.
const STAGING_BYTES: usize = 512;

/// The reply to a request that may have to wait for other members.
pub type Deferred<T> = ReplyFuture<Result<T, GroupError>>;

pub fn offsets_topic(node: &Config, image: &Image) -> NewTopic {
    let (config, automatic) = (&node.groups, default_replication_factor(image.nodes().len()));
    let segment_bytes = config.offsets_topic_segment_bytes.to_string();
    let configs = [("cleanup.policy", "compact"), ("compression.type", "producer"), ("segment.bytes", &segment_bytes)];
    NewTopic {
        name: OFFSETS_TOPIC.into(),
        partitions: config.offsets_topic_partitions,
        replication_factor: config.offsets_topic_replication_factor.unwrap_or(automatic),
        assignments: Vec::new(),
        configs: configs.map(|(name, value)| (name.into(), Some(value.into()))).into(),
    }
}

pub struct Groups {
    shared: Rc<GroupShared>,
    groups: Map<Rc<str>, Group>,
    /// One per group, at or before its earliest deadline.
    timers: Timers,
    /// The groups in which each open transaction has staged offsets.
    staging: Map<ProducerId, Map<Rc<str>, Charge>>,
}

impl Groups {
    /// Runs an operation on one group. A group that does not exist is created blank, and kept only if the operation
    /// fills it.
    pub fn with<T>(
        &mut self,
        op: &mut CoordinatorOp,
        id: &str,
        act: impl FnOnce(&mut Group, &mut GroupOp<'_>) -> T,
    ) -> T {
        let index = self.index_of(id);
        let (id, group) = self.groups.get_index_mut(index).expect("it was just found");
        let mut group_op = GroupOp::new(op, id, &self.shared, group.is_blank());
        let result = act(group, &mut group_op);
        group.finish_op(&mut group_op);
        match group_op.timer.filter(|_| !group.is_blank()) {
            Some(at) => self.timers.wake_by(id, at),
            None => self.timers.cancel(id),
        }
        self.drop_if_blank(index);
        result
    }

    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.iter().map(|(id, group)| group.listed(id))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Group)> {
        self.groups.iter().map(|(id, group)| (&**id, group))
    }

    fn index_of(&mut self, id: &str) -> usize {
        let found = self.groups.get_index_of(id);
        found.unwrap_or_else(|| {
            self.groups.reserve_one();
            self.groups.insert_full(id.into(), Group::new(self.shared.account(id))).0
        })
    }

    fn drop_if_blank(&mut self, index: usize) {
        if self.groups[index].is_blank() {
            self.groups.swap_remove_index(index);
            self.groups.trim();
        }
    }

    /// Makes the selected groups check for offsets that have expired or whose topic was deleted.
    fn expire_offsets_in(&mut self, now: Instant, is_selected: impl Fn(&Group) -> bool) {
        for (id, group) in self.groups.iter_mut().filter(|(_, group)| is_selected(group)) {
            visits::count(1);
            group.expire_offsets_now(now);
            self.timers.wake_by(id, now);
        }
    }
}

impl CoordinatorStateMachine for Groups {
    const TOPIC: &str = OFFSETS_TOPIC;
    const TIMERS_PER_YIELD: usize = 16;
    type Shared = GroupShared;

    fn new(shared: &Rc<GroupShared>) -> Self {
        Self { shared: shared.clone(), groups: Map::default(), timers: Timers::default(), staging: Map::default() }
    }

    fn limits(shared: &GroupShared) -> &CoordinatorLimits {
        shared.limits()
    }

    fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), DecodeError> {
        if let Some((id, change)) = GroupRecord::decode(key, value)? {
            let index = self.index_of(&id);
            self.groups[index].replay(change);
            self.drop_if_blank(index);
        }
        Ok(())
    }

    fn replay_pending(&mut self, producer: ProducerId, key: &[u8], value: Option<&[u8]>) -> Result<(), DecodeError> {
        if let Some((id, GroupRecord::Offset { topic, partition, value: Some(value) })) =
            GroupRecord::decode(key, value)?
        {
            let index = self.index_of(&id);
            let (id, group) = self.groups.get_index_mut(index).expect("it was just found");
            group.offsets.pending.stage(&group.account, producer, (topic, partition), value);
            self.staging.entry(producer).or_default().insert(id.clone(), group.account.charge(STAGING_BYTES));
        }
        Ok(())
    }

    fn replay_marker(&mut self, marker: Marker, mut op: Option<&mut CoordinatorOp>) {
        for (id, _) in self.staging.swap_remove(&marker.producer).unwrap_or_default() {
            let end =
                |group: &mut Group| group.offsets.replay_marker(&group.account, marker.producer, marker.is_commit);
            if let Some(op) = &mut op {
                // The group may have its first offsets now, and needs a timer for their expiry.
                self.with(op, &id, |group, _| end(group));
            } else {
                let index = self.index_of(&id);
                end(&mut self.groups[index]);
                self.drop_if_blank(index);
            }
        }
    }

    fn on_loaded(&mut self, op: &mut CoordinatorOp) {
        for (id, group) in &mut self.groups {
            group.resume(&mut GroupOp::new(op, id, &self.shared, false));
        }
        self.expire_offsets_in(op.now, |_| true);
    }

    fn on_image(&mut self, op: &mut CoordinatorOp, previous: &Image) {
        if self.groups.is_empty() {
            return;
        }
        let deleted: Set<_> = op.image.deleted_topics(previous).iter().map(|topic| topic.name.as_str()).collect();
        if !deleted.is_empty() {
            self.expire_offsets_in(op.now, |group| group.topics_with_offsets().any(|topic| deleted.contains(topic)));
        }
    }

    fn timers(&mut self) -> &mut Timers {
        &mut self.timers
    }

    fn on_timer(&mut self, op: &mut CoordinatorOp, id: &str) {
        self.with(op, id, Group::on_timer);
    }
}
