//! Consumer groups and their offsets, as a state machine for one partition of `__consumer_offsets`.
//!
//! What is logged changes only by replaying a [`Change`], live as in a load. Deadlines, waiting requests and a classic
//! rebalance under way are not logged: after a load, every session begins anew.

mod assignor;
mod change;
mod classic;
mod consumer;
mod entry;
#[cfg(test)]
pub mod fuzz;
mod migration;
mod offsets;
mod pending;
mod refusal;
mod step;

use std::collections::BTreeSet;
use std::rc::Rc;

pub use self::change::Change;
pub use self::entry::Group;
pub use self::offsets::{Fetched, Manner};
pub use self::refusal::Refusal;
pub use self::step::{Client, Commons, Sight, Step};
use crate::cluster::controller::NewTopic;
use crate::cluster::metadata::Image;
use crate::config::{Config, default_replication_factor};
use crate::coordinator::runtime::{Later, Machine, Turn};
use crate::host::{Charge, Instant};
use crate::model::{Map, ProducerId};
use crate::protocol::record::Marker;
use crate::protocol::wire::DecodeError;
use crate::protocol::wire::group::list_groups::ListedGroup;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// How many groups are looked after before the shard's other tasks have a turn.
const ALARMS_PER_TURN: usize = 16;
/// What it costs to remember that a transaction has offsets in a group.
const STAGING_BYTES: usize = 512;

/// The reply to a request that may have to wait for other members.
pub type Deferred<T> = Later<Result<T, Refusal>>;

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
    commons: Rc<Commons>,
    groups: Map<Rc<str>, Group>,
    /// One for each group, at or before its first deadline. A heartbeat only puts a deadline off, so it moves no alarm.
    alarms: BTreeSet<(Instant, Rc<str>)>,
    /// The groups in which each open transaction has staged offsets.
    staging: Map<ProducerId, Map<Rc<str>, Charge>>,
}

impl Groups {
    /// Takes a step with one group. One that does not exist is blank meanwhile, and is kept if the step fills it.
    pub fn with<T>(&mut self, turn: &mut Turn, id: &str, act: impl FnOnce(&mut Group, &mut Step<'_>) -> T) -> T {
        let index = self.index_of(id);
        let (id, group) = self.groups.get_index_mut(index).expect("it was just found");
        let before = group.alarm;
        let mut step = Step::new(turn, id, &self.commons);
        let outcome = act(group, &mut step);
        group.conclude(&mut step);
        if group.alarm != before {
            before.inspect(|&at| _ = self.alarms.remove(&(at, id.clone())));
            self.alarms.extend(group.alarm.map(|at| (at, id.clone())));
        }
        self.drop_if_blank(index);
        outcome
    }

    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.iter().map(|(id, group)| group.listed(id))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Group)> {
        self.groups.iter().map(|(id, group)| (&**id, group))
    }

    fn index_of(&mut self, id: &str) -> usize {
        let found = self.groups.get_index_of(id);
        found.unwrap_or_else(|| self.groups.insert_full(id.into(), Group::new(self.commons.account(id))).0)
    }

    fn drop_if_blank(&mut self, index: usize) {
        if self.groups[index].is_blank() {
            self.groups.swap_remove_index(index);
        }
    }

    /// Has every group look for offsets that have expired or lost their topic.
    fn sweep_all(&mut self, now: Instant) {
        self.groups.values_mut().for_each(|group| group.sweep_at_once(now));
        self.alarms = self.groups.keys().map(|id| (now, id.clone())).collect();
    }
}

impl Machine for Groups {
    const TOPIC: &str = OFFSETS_TOPIC;
    type Shared = Commons;

    fn new(commons: &Rc<Commons>) -> Self {
        Self { commons: commons.clone(), groups: Map::default(), alarms: BTreeSet::new(), staging: Map::default() }
    }

    fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), DecodeError> {
        if let Some((id, change)) = Change::decode(key, value)? {
            let index = self.index_of(&id);
            self.groups[index].replay(change);
            self.drop_if_blank(index);
        }
        Ok(())
    }

    fn replay_pending(&mut self, producer: ProducerId, key: &[u8], value: Option<&[u8]>) -> Result<(), DecodeError> {
        if let Some((id, Change::Offset { topic, partition, value: Some(value) })) = Change::decode(key, value)? {
            let index = self.index_of(&id);
            let (id, group) = self.groups.get_index_mut(index).expect("it was just found");
            group.offsets.pending.stage(&group.account, producer, (topic, partition), value);
            self.staging.entry(producer).or_default().insert(id.clone(), group.account.charge(STAGING_BYTES));
        }
        Ok(())
    }

    fn replay_marker(&mut self, marker: Marker, mut turn: Option<&mut Turn>) {
        for (id, _) in self.staging.swap_remove(&marker.producer).unwrap_or_default() {
            let end =
                |group: &mut Group| group.offsets.replay_marker(&group.account, marker.producer, marker.is_commit);
            if let Some(turn) = &mut turn {
                // The group may have its first offsets now, and needs an alarm for their expiry.
                self.with(turn, &id, |group, _| end(group));
            } else {
                let index = self.index_of(&id);
                end(&mut self.groups[index]);
                self.drop_if_blank(index);
            }
        }
    }

    fn on_loaded(&mut self, turn: &mut Turn) {
        for (id, group) in &mut self.groups {
            group.resume(&mut Step::new(turn, id, &self.commons));
        }
        self.sweep_all(turn.now);
    }

    fn on_image(&mut self, turn: &mut Turn, previous: &Image) {
        if !self.groups.is_empty() && previous.topics().any(|topic| turn.image.topic_by_id(topic.id).is_none()) {
            self.sweep_all(turn.now);
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at)
    }

    fn on_deadline(&mut self, turn: &mut Turn) {
        for _ in 0..ALARMS_PER_TURN {
            let Some((_, id)) = self.alarms.first().filter(|(at, _)| *at <= turn.now).cloned() else { return };
            self.alarms.pop_first();
            self.groups[&id].alarm = None;
            self.with(turn, &id, Group::on_alarm);
        }
    }
}
