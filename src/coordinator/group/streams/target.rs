//! Bumps a streams group's epoch, and computes the target assignment for it.

use super::StreamsGroupRecord;
use super::assignor::{self, MemberSpec, SubtopologySpec};
use super::internal_topics::{self, Sizes};
use super::member::CHARGES_PER_TASK;
use super::tasks::task_bytes;
use super::topology::Topology;
use super::{ConfiguredTopics, StreamsGroup};
use crate::cluster::metadata::{Change, Image};
use crate::config::StreamsSettings;
use crate::coordinator::group::GroupOp;
use crate::coordinator::group::consumer::hash_topics;
use crate::model::Timestamp;
use crate::protocol::wire::group::records::TargetAssignmentMetadata;
use crate::protocol::wire::group::streams_group_heartbeat::KeyValue;
use crate::protocol::wire::group::streams_records::StreamsGroupMetadata;

/// Why the group epoch has no target yet.
#[derive(Clone, Copy)]
pub enum Delay {
    Initial,
    Interval,
    Memory,
    Log,
}

impl Delay {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Initial => "streams.initial.rebalance.delay.ms",
            Self::Interval => "streams.assignment.interval.ms",
            Self::Memory => "memory; delete unused groups, or raise core.memory.bytes",
            Self::Log => "__consumer_offsets to accept writes",
        }
    }
}

impl StreamsGroup {
    /// Checks the topology's topics again if any topic has been created, deleted or resized.
    pub(super) fn refresh_topics(&mut self, image: &Image) {
        let Some(topology) = &self.topology else { return };
        if let Some(topics) = &mut self.topics {
            let seen = std::mem::replace(&mut topics.checked_against, image.position());
            if image.changes_since(&seen).is_some_and(|mut all| !all.any(|it| matches!(it, Change::Resized(..)))) {
                return;
            }
        }
        let names = topology.input_topics().chain(topology.internal_topics().map(|topic| &topic.name));
        self.topics = Some(ConfiguredTopics {
            sizes: internal_topics::configure(topology, &|name| Some(image.topic(name)?.partitions.len() as i32)),
            metadata_hash: hash_topics(names.filter_map(|name| image.topic(name))),
            checked_against: image.position(),
        });
    }

    pub(super) fn ready_topology(&self) -> Option<(&Topology, &Sizes)> {
        Some((self.topology.as_ref()?, self.topics.as_ref()?.sizes.as_ref().ok()?))
    }

    pub(super) fn is_target_stale(&self) -> bool {
        self.target.assignment_epoch < self.metadata.epoch
    }

    /// Bumps the group epoch if the members need a new target, or the topics or the assignor's settings have changed.
    pub(super) fn maybe_bump_epoch(&mut self, op: &mut GroupOp<'_>, settings: &StreamsSettings, members_changed: bool) {
        let metadata = StreamsGroupMetadata {
            epoch: self.metadata.epoch,
            metadata_hash: self.topics.as_ref().map_or(0, |topics| topics.metadata_hash),
            validated_topology_epoch: self.ready_topology().map_or(-1, |(topology, _)| topology.epoch()),
            last_assignment_configs: Some(assignment_configs(settings)),
        };
        if (members_changed || metadata != self.metadata) && op.can_log() {
            self.bump_epoch(op, metadata);
        }
    }

    fn bump_epoch(&mut self, op: &mut GroupOp<'_>, metadata: StreamsGroupMetadata) {
        self.write(op, StreamsGroupRecord::Epoch(Some(StreamsGroupMetadata { epoch: metadata.epoch + 1, ..metadata })));
    }

    pub(super) fn on_members_removed(&mut self, op: &mut GroupOp<'_>) {
        self.bump_epoch(op, self.metadata.clone());
        if self.is_empty() {
            // Without a time, so that the next member does not wait for the assignment interval.
            self.complete_target(op, Timestamp::default());
        }
    }

    /// Returns what a stale target is waiting for.
    pub(super) fn maybe_update_target(&mut self, op: &mut GroupOp<'_>, settings: &StreamsSettings) -> Option<Delay> {
        self.initial_delay_end.take_if(|end| *end <= op.now());
        if !self.is_target_stale() {
            return None;
        }
        let (now, last) = (op.inner.wall_time, self.target.assignment_timestamp);
        if self.initial_delay_end.is_some() {
            return Some(Delay::Initial);
        } else if last <= now && now.since(last) < settings.timing.assignment_interval {
            return Some(Delay::Interval);
        } else if !op.can_log() {
            return Some(Delay::Log);
        }
        let subtopologies = self.subtopology_specs();
        if !self.has_memory_for(op, &subtopologies, settings) {
            return Some(Delay::Memory);
        }
        let specs = self.members.values().map(|member| MemberSpec {
            process: &member.metadata.process_id,
            tags: &member.metadata.client_tags,
            previous: &member.target,
            offsets: member.offsets.as_ref(),
        });
        let targets = assignor::assign(&subtopologies, &specs.collect::<Vec<_>>(), settings);
        let changed = self.members.iter().zip(targets).filter(|((_, member), target)| member.target != *target);
        let changes = changed.map(|((id, _), target)| StreamsGroupRecord::Target(id.clone(), Some((&target).into())));
        changes.collect::<Vec<_>>().into_iter().for_each(|change| self.write(op, change));
        self.complete_target(op, now);
        None
    }

    fn complete_target(&mut self, op: &mut GroupOp<'_>, assignment_timestamp: Timestamp) {
        let target = TargetAssignmentMetadata { assignment_epoch: self.metadata.epoch, assignment_timestamp };
        self.write(op, StreamsGroupRecord::TargetEpoch(Some(target)));
        self.target_bytes = self.assigned_bytes();
    }

    /// None unless the topics are ready.
    fn subtopology_specs(&self) -> Vec<SubtopologySpec> {
        let sized = self.ready_topology().map(|(topology, sizes)| topology.subtopologies().iter().zip(&sizes.tasks));
        let specs = sized.into_iter().flatten().map(|(subtopology, &tasks)| SubtopologySpec {
            id: (*subtopology.subtopology_id).into(),
            tasks,
            is_stateful: !subtopology.state_changelog_topics.is_empty(),
        });
        specs.collect()
    }

    /// Topics can grow beyond the group's memory. Its members then keep their current tasks.
    fn has_memory_for(&self, op: &GroupOp<'_>, subtopologies: &[SubtopologySpec], settings: &StreamsSettings) -> bool {
        let standbys = settings.standby_replicas.min(self.members.len().saturating_sub(1));
        let copies = |subtopology: &SubtopologySpec| if subtopology.is_stateful { 1 + standbys } else { 1 };
        let wanted: usize = subtopologies.iter().map(|it| copies(it) * it.tasks as usize * task_bytes(&it.id)).sum();
        wanted <= self.target_bytes
            || op.check_growth(CHARGES_PER_TASK * self.assigned_bytes(), CHARGES_PER_TASK * wanted).is_ok()
    }

    pub(super) fn assigned_bytes(&self) -> usize {
        self.members.values().flat_map(|member| &member.target).map(|(_, task)| task_bytes(&task.subtopology)).sum()
    }
}

fn assignment_configs(settings: &StreamsSettings) -> Vec<KeyValue> {
    let configs = [
        ("num.standby.replicas", settings.standby_replicas.to_string()),
        ("num.warmup.replicas", settings.warmup_replicas.to_string()),
        ("rack.aware.assignment.tags", settings.rack_aware_tags.join(",")),
    ];
    let set = configs.into_iter().filter(|(_, value)| !value.is_empty());
    set.map(|(key, value)| KeyValue { key: key.into(), value }).collect()
}
