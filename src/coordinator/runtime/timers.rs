//! The timers of one state machine's keys.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::host::Instant;
use crate::model::{Dense, Map, dense_entry_bytes};

/// A key has at most one timer, which never moves to a later time. So extending a deadline, as every heartbeat does,
/// reorders nothing: the timer fires early, and the machine sets it again.
#[derive(Default)]
pub struct Timers {
    by_key: Map<Rc<str>, Instant>,
    by_time: BTreeSet<(Instant, Rc<str>)>,
}

impl Timers {
    /// The memory of one timer, besides its key's text. A node of `by_time` is about half full.
    pub const BYTES: usize = dense_entry_bytes::<Rc<str>, Instant>() + 2 * size_of::<(Instant, Rc<str>)>();

    /// Makes the key's timer fire at or before `at`.
    pub fn wake_by(&mut self, key: &Rc<str>, at: Instant) {
        if self.by_key.get(key).is_none_or(|&current| at < current) {
            self.by_key.reserve_one();
            if let Some(later) = self.by_key.insert(key.clone(), at) {
                self.by_time.remove(&(later, key.clone()));
            }
            self.by_time.insert((at, key.clone()));
        }
    }

    pub fn cancel(&mut self, key: &str) {
        if let Some((key, at)) = self.by_key.swap_remove_entry(key) {
            self.by_time.remove(&(at, key));
            self.by_key.trim();
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    /// Removes the earliest timer if it is due, and returns its key.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Rc<str>> {
        let (_, key) = self.by_time.first().filter(|(at, _)| *at <= now)?.clone();
        self.cancel(&key);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_key_fires_once_at_the_earliest_time_that_was_set() {
        let (mut timers, at) = (Timers::default(), |secs| Instant::default() + Duration::from_secs(secs));
        for (key, secs) in [("a", 5), ("b", 3), ("a", 2), ("a", 9), ("c", 1)] {
            timers.wake_by(&key.into(), at(secs));
        }
        timers.cancel("c");
        assert_eq!((timers.next_deadline(), timers.pop_due(at(1))), (Some(at(2)), None));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| timers.pop_due(at(9)))), ["a".into(), "b".into()]);
    }
}
