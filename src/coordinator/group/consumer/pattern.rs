//! Subscriptions by regular expression.

use std::sync::Arc;

use super::Consumer;
use super::member::pattern_of;
use crate::coordinator::group::change::ConsumerChange;
use crate::coordinator::group::{Refusal, Sight, Step};
use crate::model::pattern::whole_names;
use crate::protocol::wire::group::records::RegularExpression;

/// Bounds the time that a new image costs a group.
const PATTERNS_MAX: usize = 64;

pub fn check_syntax(pattern: &str) -> Result<(), Refusal> {
    whole_names(pattern).map(drop).map_err(Refusal::InvalidPattern)
}

impl Consumer {
    pub(super) fn check_room_for(&self, pattern: &str) -> Result<(), Refusal> {
        if self.patterns.0.len() >= PATTERNS_MAX && !self.patterns.0.contains_key(pattern) {
            return Err(Refusal::InvalidPattern(format!("the group has {PATTERNS_MAX} different ones already")));
        }
        Ok(())
    }

    /// Says whether there were any.
    pub(super) fn drop_unused_patterns(&mut self, step: &mut Step<'_>) -> bool {
        let unused = self.matches.keys().filter(|pattern| !self.patterns.0.contains_key(*pattern));
        let changes: Vec<_> = unused.map(|pattern| ConsumerChange::Pattern(pattern.clone(), None)).collect();
        let has_changed = !changes.is_empty();
        changes.into_iter().for_each(|change| self.write(step, change));
        has_changed
    }

    /// Logs what a member's expression matches now, and says whether that differs from before. Members with the same
    /// expression share the result, which goes by the rights of the first to come after a change.
    pub(super) fn match_pattern(&mut self, step: &mut Step<'_>, id: &str, sight: Sight<'_>) -> bool {
        let Some(pattern) = pattern_of(&self.members[id].metadata).filter(|_| step.can_log()) else { return false };
        let (known, image) = (self.matches.get(pattern), Arc::downgrade(&step.turn.image));
        if known.is_some_and(|known| known.seen.0.ptr_eq(&image) && known.seen.1 == sight.version) {
            return false;
        }
        let (pattern, regex) = (pattern.clone(), whole_names(pattern).ok());
        let names = step.turn.image.topics().map(|topic| topic.name.as_str());
        let matching = names.filter(|name| regex.as_ref().is_some_and(|regex| regex.is_match(name.as_bytes())));
        let topics: Vec<_> = matching.filter(|name| (sight.sees)(name)).map(String::from).collect();
        let has_changed = known.is_none_or(|known| known.topics != topics);
        if has_changed {
            let value = RegularExpression { topics, version: 0, timestamp: step.turn.wall_time };
            self.write(step, ConsumerChange::Pattern(pattern.clone(), Some(value)));
        }
        self.matches[&pattern].seen = (image, sight.version);
        has_changed
    }
}
