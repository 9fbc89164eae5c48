//! Bumps a KIP-848 group's epoch, and computes the target assignment for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use twox_hash::XxHash64;

use super::ConsumerGroup;
use super::member::{ASSIGNED_PARTITION_BYTES, pattern_of, stored_target};
use crate::cluster::metadata::{Change, Image, Topic};
use crate::config::Assignor;
use crate::coordinator::group::GroupOp;
use crate::coordinator::group::assignor::{self, MemberSpec, Subscription};
use crate::coordinator::group::record::ConsumerGroupRecord;
use crate::model::{Map, Set};
use crate::protocol::wire::group::records::{ConsumerGroupMetadata, TargetAssignmentMetadata};

/// Bounds the assignor's work and memory. It limits the total number of topics over a group's distinct subscriptions.
const SUBSCRIBED_TOPICS_MAX: usize = 500_000;

/// Changes with the ids and the sizes of the topics. It is a sum, so that their order does not matter.
pub fn hash_topics<'a>(topics: impl Iterator<Item = &'a Arc<Topic>>) -> i64 {
    topics.map(|topic| XxHash64::oneshot(topic.partitions.len() as u64, &topic.id.0)).fold(0, u64::wrapping_add) as i64
}

impl ConsumerGroup {
    /// Bumps the group epoch if the members or their subscribed topics have changed.
    pub(super) fn maybe_bump_epoch(&mut self, op: &mut GroupOp<'_>, members_changed: bool) {
        if !op.can_log() {
            return;
        }
        let seen = std::mem::replace(&mut self.checked_against, op.inner.image.position());
        let is_relevant =
            |change: &Change| matches!(change, Change::Resized(_, name) if self.is_subscribed(name.as_str()));
        if members_changed || op.inner.image.changes_since(&seen).is_none_or(|mut changes| changes.any(is_relevant)) {
            let matches_changed = self.drop_unused_patterns(op);
            let metadata_hash =
                hash_topics(self.subscribed_topics().into_iter().filter_map(|name| op.inner.image.topic(name)));
            if members_changed || matches_changed || metadata_hash != self.metadata.metadata_hash {
                let metadata = ConsumerGroupMetadata { epoch: self.metadata.epoch + 1, metadata_hash };
                self.write(op, ConsumerGroupRecord::Epoch(Some(metadata)));
                if self.is_empty() {
                    self.maybe_update_target(op, true);
                }
            }
        }
    }

    fn is_subscribed(&self, topic: &str) -> bool {
        let contains = |topics: &[String]| topics.binary_search_by(|name| name.as_str().cmp(topic)).is_ok();
        self.names.get(topic) > 0 || self.matches.values().any(|matches| contains(&matches.topics))
    }

    pub(super) fn is_target_stale(&self) -> bool {
        self.target_epoch() < self.metadata.epoch
    }

    /// Unless it is urgent, this runs at most once per assignment interval (KIP-1263). Members that join in a burst
    /// then share one assignment, instead of each moving partitions from all earlier ones.
    pub(super) fn maybe_update_target(&mut self, op: &mut GroupOp<'_>, is_urgent: bool) {
        let (now, last) = (op.inner.wall_time, self.target.assignment_timestamp);
        let is_due = now < last || now.since(last) >= op.consumer_timing().assignment_interval;
        if !self.is_target_stale() || !(is_urgent || is_due) || !op.can_log() || !self.has_capacity_to_assign(op) {
            return;
        }
        let (subscriptions, candidates) = self.candidates(&op.inner.image);
        let targets = assignor::assign(self.elected_assignor(op), &subscriptions, &candidates);
        let changed = self.members().zip(targets).filter(|((_, member), target)| member.target != *target);
        let changes =
            changed.map(|((id, _), target)| ConsumerGroupRecord::Target(id.clone(), Some(stored_target(&target))));
        changes.collect::<Vec<_>>().into_iter().for_each(|change| self.write(op, change));
        let target = TargetAssignmentMetadata { assignment_epoch: self.metadata.epoch, assignment_timestamp: now };
        self.write(op, ConsumerGroupRecord::TargetEpoch(Some(target)));
    }

    /// Topics can grow beyond the group's limits. Its members then keep their current assignment.
    fn has_capacity_to_assign(&self, op: &GroupOp<'_>) -> bool {
        let keys = self.members.values().map(|it| (&it.metadata.subscribed_topic_names, pattern_of(&it.metadata)));
        let matched =
            |pattern: Option<&String>| pattern.and_then(|it| self.matches.get(it)).map_or(0, |it| it.topics.len());
        let topics: usize =
            keys.collect::<Set<_>>().into_iter().map(|(names, pattern)| names.len() + matched(pattern)).sum();
        if topics > SUBSCRIBED_TOPICS_MAX {
            let id = op.group_id;
            op.warn(format_args!(
                "the group {id:.200} gets no new assignment: its different subscriptions add up to {topics} topics, \
                 and the limit is {SUBSCRIBED_TOPICS_MAX}"
            ));
            return false;
        }
        let subscribed = self.subscribed_topics().into_iter().filter_map(|name| op.inner.image.topic(name));
        let wanted: usize = subscribed.map(|topic| topic.partitions.len()).sum();
        let assigned: usize = self.members.values().map(|member| member.target.len()).sum();
        op.check_growth(assigned * ASSIGNED_PARTITION_BYTES, wanted * ASSIGNED_PARTITION_BYTES).is_ok()
    }

    /// The distinct subscriptions, and the members in order.
    fn candidates(&self, image: &Image) -> (Vec<Subscription>, Vec<MemberSpec<'_>>) {
        let mut distinct = Map::default();
        let candidates = self.members().map(|(id, member)| {
            let key = (&member.metadata.subscribed_topic_names, pattern_of(&member.metadata));
            let name = member.metadata.instance_id.as_ref().unwrap_or(id);
            MemberSpec { name, subscription: distinct.insert_full(key, ()).0, previous: &member.target }
        });
        let candidates = candidates.collect();
        let resolve = |(names, pattern): (&Vec<String>, Option<&String>)| {
            let matched = pattern.and_then(|pattern| self.matches.get(pattern)).into_iter().flat_map(|it| &it.topics);
            let topics = names.iter().chain(matched).filter_map(|name| image.topic(name));
            topics.map(|topic| (topic.id, topic.partitions.len() as i32)).collect::<BTreeMap<_, _>>()
        };
        (distinct.into_keys().map(resolve).collect(), candidates)
    }

    /// The assignor that most members request. The broker's configured order breaks a tie.
    pub(super) fn elected_assignor(&self, op: &GroupOp<'_>) -> Assignor {
        let requested = || self.members.values().filter_map(|member| member.metadata.server_assignor.as_deref());
        let votes = |assignor: &Assignor| requested().filter(|name| *name == assignor.name()).count();
        op.config.consumer.assignors.iter().copied().rev().max_by_key(votes).expect("one is always configured")
    }
}
