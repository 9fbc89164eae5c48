//! Raising a KIP-848 group's epoch, and computing the target assignment for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use twox_hash::XxHash64;

use super::Consumer;
use super::member::{ASSIGNED_PARTITION_BYTES, pattern_of, stored_target};
use crate::cluster::metadata::Image;
use crate::config::Assignor;
use crate::coordinator::group::Step;
use crate::coordinator::group::assignor::{self, Candidate, Subscription};
use crate::coordinator::group::change::ConsumerChange;
use crate::model::{Map, Set};
use crate::protocol::wire::group::records::{ConsumerGroupMetadata, TargetAssignmentMetadata};

/// Bounds the assignor's work and memory: the topics of all of a group's different subscriptions, added up.
const SUBSCRIBED_TOPICS_MAX: usize = 500_000;

impl Consumer {
    /// Raises the epoch if the members have changed, or if the topics that they subscribe to have.
    pub(super) fn review(&mut self, step: &mut Step<'_>, members_changed: bool) {
        if !step.can_log() {
            return;
        }
        let seen = std::mem::replace(&mut self.seen, Arc::downgrade(&step.turn.image));
        let image_is_new = !seen.ptr_eq(&self.seen);
        if members_changed || image_is_new {
            let matches_changed = self.drop_unused_patterns(step);
            let metadata_hash = self.hash_topics(&step.turn.image);
            if members_changed || matches_changed || metadata_hash != self.metadata.metadata_hash {
                let metadata = ConsumerGroupMetadata { epoch: self.metadata.epoch + 1, metadata_hash };
                self.write(step, ConsumerChange::Epoch(Some(metadata)));
                if self.is_empty() {
                    self.retarget(step, true);
                }
            }
        }
    }

    /// A sum, so that the order of the topics does not matter.
    fn hash_topics(&self, image: &Image) -> i64 {
        let topics = self.subscribed_topics().into_iter().filter_map(|name| image.topic(name));
        topics.map(|topic| XxHash64::oneshot(topic.partitions.len() as u64, &topic.id.0)).fold(0, u64::wrapping_add)
            as i64
    }

    pub(super) fn is_target_stale(&self) -> bool {
        self.target_epoch() < self.metadata.epoch
    }

    /// Unless it is urgent, this happens once an interval at most (KIP-1263). Members that come in a rush then share
    /// one assignment, where each would otherwise move partitions of all before it.
    pub(super) fn retarget(&mut self, step: &mut Step<'_>, is_urgent: bool) {
        let (now, last) = (step.turn.wall_time, self.target.assignment_timestamp);
        let is_due = now < last || now.since(last) >= step.config.consumer.assignment_interval;
        if !self.is_target_stale() || !(is_urgent || is_due) || !step.can_log() || !self.has_room_to_assign(step) {
            return;
        }
        let (subscriptions, candidates) = self.candidates(&step.turn.image);
        let targets = assignor::assign(self.elected_assignor(step), &subscriptions, &candidates);
        let changed = self.members().zip(targets).filter(|((_, member), target)| member.target != *target);
        let changes = changed.map(|((id, _), target)| ConsumerChange::Target(id.clone(), Some(stored_target(&target))));
        changes.collect::<Vec<_>>().into_iter().for_each(|change| self.write(step, change));
        let target = TargetAssignmentMetadata { assignment_epoch: self.metadata.epoch, assignment_timestamp: now };
        self.write(step, ConsumerChange::TargetEpoch(Some(target)));
    }

    /// Topics can grow under a group, whose members then keep what they have.
    fn has_room_to_assign(&self, step: &Step<'_>) -> bool {
        let keys = self.members.values().map(|it| (&it.metadata.subscribed_topic_names, pattern_of(&it.metadata)));
        let matched =
            |pattern: Option<&String>| pattern.and_then(|it| self.matches.get(it)).map_or(0, |it| it.topics.len());
        let topics: usize =
            keys.collect::<Set<_>>().into_iter().map(|(names, pattern)| names.len() + matched(pattern)).sum();
        if topics > SUBSCRIBED_TOPICS_MAX {
            let id = step.group_id;
            step.warn(format_args!(
                "the group {id:.200} gets no new assignment: its different subscriptions add up to {topics} topics, \
                 and may to {SUBSCRIBED_TOPICS_MAX}"
            ));
            return false;
        }
        let subscribed = self.subscribed_topics().into_iter().filter_map(|name| step.turn.image.topic(name));
        let wanted: usize = subscribed.map(|topic| topic.partitions.len()).sum();
        let assigned: usize = self.members.values().map(|member| member.target.len()).sum();
        step.check_growth(assigned * ASSIGNED_PARTITION_BYTES, wanted * ASSIGNED_PARTITION_BYTES).is_ok()
    }

    /// The different subscriptions, and the members in their order.
    fn candidates(&self, image: &Image) -> (Vec<Subscription>, Vec<Candidate<'_>>) {
        let mut distinct = Map::default();
        let candidates = self.members().map(|(id, member)| {
            let key = (&member.metadata.subscribed_topic_names, pattern_of(&member.metadata));
            let name = member.metadata.instance_id.as_ref().unwrap_or(id);
            Candidate { name, subscription: distinct.insert_full(key, ()).0, previous: &member.target }
        });
        let candidates = candidates.collect();
        let resolve = |(names, pattern): (&Vec<String>, Option<&String>)| {
            let matched = pattern.and_then(|pattern| self.matches.get(pattern)).into_iter().flat_map(|it| &it.topics);
            let topics = names.iter().chain(matched).filter_map(|name| image.topic(name));
            topics.map(|topic| (topic.id, topic.partitions.len() as i32)).collect::<BTreeMap<_, _>>()
        };
        (distinct.into_keys().map(resolve).collect(), candidates)
    }

    /// The one that most members ask for. The broker's order settles a tie.
    pub(super) fn elected_assignor(&self, step: &Step<'_>) -> Assignor {
        let wishes = || self.members.values().filter_map(|member| member.metadata.server_assignor.as_deref());
        let votes = |assignor: &Assignor| wishes().filter(|wish| *wish == assignor.name()).count();
        step.config.consumer.assignors.iter().copied().rev().max_by_key(votes).expect("one is always configured")
    }
}
