//! Subscriptions by regular expression. The syntax is the `regex` crate's, which is all but that of Kafka's RE2.

use std::sync::Arc;

use regex::bytes::{Regex, RegexBuilder};

use super::Consumer;
use super::member::pattern_of;
use crate::group::change::ConsumerChange;
use crate::group::{Refusal, Sight, Step};
use crate::wire::group::records::RegularExpression;

// Together these bound the time that a new image costs a group.
const PATTERN_BYTES_MAX: usize = 8 << 10;
const COMPILED_BYTES_MAX: usize = 512 << 10;
const PATTERNS_MAX: usize = 64;

/// Topic names are ASCII, and Unicode's classes are large.
fn build(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern).unicode(false).size_limit(COMPILED_BYTES_MAX).build()
}

fn whole_names(pattern: &str) -> Result<Regex, regex::Error> {
    build(&format!("^(?:{pattern})$"))
}

pub fn check_syntax(pattern: &str) -> Result<(), Refusal> {
    if pattern.len() > PATTERN_BYTES_MAX {
        return Err(Refusal::InvalidPattern(format!("it is longer than {PATTERN_BYTES_MAX} bytes")));
    }
    // It must stand alone too, or `a)|(b` would break out of its brackets.
    let built = build(pattern).and_then(|_| whole_names(pattern));
    built.map(drop).map_err(|error| Refusal::InvalidPattern(error.to_string()))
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
