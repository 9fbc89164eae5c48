//! Subscriptions by regular expression.

use std::cell::LazyCell;

use super::ConsumerGroup;
use super::member::pattern_of;
use crate::cluster::metadata::Change;
use crate::coordinator::group::record::ConsumerGroupRecord;
use crate::coordinator::group::{GroupError, GroupOp, TopicVisibility};
use crate::metrics::visits;
use crate::model::pattern::whole_names;
use crate::protocol::wire::group::records::RegularExpression;

/// Bounds the matching work that each new image causes for a group.
const PATTERNS_MAX: usize = 64;

pub fn check_syntax(pattern: &str) -> Result<(), GroupError> {
    whole_names(pattern).map(drop).map_err(GroupError::InvalidPattern)
}

impl ConsumerGroup {
    pub(super) fn check_pattern_limit(&self, pattern: &str) -> Result<(), GroupError> {
        if self.patterns.keys().len() >= PATTERNS_MAX && self.patterns.get(pattern) == 0 {
            return Err(GroupError::InvalidPattern(format!("the group has {PATTERNS_MAX} different ones already")));
        }
        Ok(())
    }

    /// Returns whether any were dropped.
    pub(super) fn drop_unused_patterns(&mut self, op: &mut GroupOp<'_>) -> bool {
        let unused = self.matches.keys().filter(|pattern| self.patterns.get(*pattern) == 0);
        let changes: Vec<_> = unused.map(|pattern| ConsumerGroupRecord::Pattern(pattern.clone(), None)).collect();
        let has_changed = !changes.is_empty();
        changes.into_iter().for_each(|change| self.write(op, change));
        has_changed
    }

    /// Logs the topics that a member's expression matches now, and returns whether they changed. Members with the same
    /// expression share the result, which uses the permissions of the first member to heartbeat after a change.
    pub(super) fn match_pattern(&mut self, op: &mut GroupOp<'_>, id: &str, visibility: TopicVisibility<'_>) -> bool {
        let Some(pattern) = pattern_of(&self.members[id].metadata).filter(|_| op.can_log()) else { return false };
        let (pattern, image) = (pattern.clone(), op.inner.image.clone());
        let regex = LazyCell::new(|| whole_names(&pattern).ok());
        let is_match = |name: &str| regex.as_ref().is_some_and(|regex| regex.is_match(name.as_bytes()));
        let is_relevant = |change: &Change| match change {
            Change::Resized(_, name) => is_match(name.as_str()),
            Change::Updated(_) => false,
            Change::Acls => true,
        };
        let known = self.matches.get(&pattern);
        let checked = known.map(|known| &known.checked_against).filter(|(_, version)| *version == visibility.version);
        let changes = checked.and_then(|(position, _)| image.changes_since(position));
        let mut has_changed = false;
        if changes.is_none_or(|mut changes| changes.any(is_relevant)) {
            visits::count(image.topics().len());
            let matching = image.topics().map(|topic| topic.name.as_str()).filter(|name| is_match(name));
            let topics: Vec<_> = matching.filter(|name| (visibility.may_describe)(name)).map(String::from).collect();
            has_changed = known.is_none_or(|known| known.topics != topics);
            if has_changed {
                let value = RegularExpression { topics, version: 0, timestamp: op.inner.wall_time };
                self.write(op, ConsumerGroupRecord::Pattern(pattern.clone(), Some(value)));
            }
        }
        self.matches[&pattern].checked_against = (image.position(), visibility.version);
        has_changed
    }
}
