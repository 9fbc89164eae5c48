//! Subscriptions by regular expression.

use std::sync::Arc;

use super::ConsumerGroup;
use super::member::pattern_of;
use crate::coordinator::group::record::ConsumerGroupRecord;
use crate::coordinator::group::{GroupError, GroupOp, TopicVisibility};
use crate::model::pattern::whole_names;
use crate::protocol::wire::group::records::RegularExpression;

/// Bounds the matching work that each new image causes for a group.
const PATTERNS_MAX: usize = 64;

pub fn check_syntax(pattern: &str) -> Result<(), GroupError> {
    whole_names(pattern).map(drop).map_err(GroupError::InvalidPattern)
}

impl ConsumerGroup {
    pub(super) fn check_pattern_limit(&self, pattern: &str) -> Result<(), GroupError> {
        if self.patterns.0.len() >= PATTERNS_MAX && !self.patterns.0.contains_key(pattern) {
            return Err(GroupError::InvalidPattern(format!("the group has {PATTERNS_MAX} different ones already")));
        }
        Ok(())
    }

    /// Returns whether any were dropped.
    pub(super) fn drop_unused_patterns(&mut self, op: &mut GroupOp<'_>) -> bool {
        let unused = self.matches.keys().filter(|pattern| !self.patterns.0.contains_key(*pattern));
        let changes: Vec<_> = unused.map(|pattern| ConsumerGroupRecord::Pattern(pattern.clone(), None)).collect();
        let has_changed = !changes.is_empty();
        changes.into_iter().for_each(|change| self.write(op, change));
        has_changed
    }

    /// Logs the topics that a member's expression matches now, and returns whether they changed. Members with the same
    /// expression share the result, which uses the permissions of the first member to heartbeat after a change.
    pub(super) fn match_pattern(&mut self, op: &mut GroupOp<'_>, id: &str, visibility: TopicVisibility<'_>) -> bool {
        let Some(pattern) = pattern_of(&self.members[id].metadata).filter(|_| op.can_log()) else { return false };
        let (known, image) = (self.matches.get(pattern), Arc::downgrade(&op.inner.image));
        if known.is_some_and(|known| {
            known.checked_against.0.ptr_eq(&image) && known.checked_against.1 == visibility.version
        }) {
            return false;
        }
        let (pattern, regex) = (pattern.clone(), whole_names(pattern).ok());
        let names = op.inner.image.topics().map(|topic| topic.name.as_str());
        let matching = names.filter(|name| regex.as_ref().is_some_and(|regex| regex.is_match(name.as_bytes())));
        let topics: Vec<_> = matching.filter(|name| (visibility.may_describe)(name)).map(String::from).collect();
        let has_changed = known.is_none_or(|known| known.topics != topics);
        if has_changed {
            let value = RegularExpression { topics, version: 0, timestamp: op.inner.wall_time };
            self.write(op, ConsumerGroupRecord::Pattern(pattern.clone(), Some(value)));
        }
        self.matches[&pattern].checked_against = (image, visibility.version);
        has_changed
    }
}
