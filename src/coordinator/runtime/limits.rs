//! Bounds the memory and the log output that clients can make one shard's coordinator use.

use std::fmt;
use std::time::Duration;

use crate::host::{Budget, Instant, RateLimitedLog};

const WARN_INTERVAL: Duration = Duration::from_secs(10);

pub struct CoordinatorLimits {
    /// What a key is, for messages: "group" or "transactional id".
    key_kind: &'static str,
    memory: Budget,
    /// The part of `memory` that new entries cannot use, so that existing ones can keep changing.
    reserve: usize,
    warnings: RateLimitedLog,
}

impl CoordinatorLimits {
    pub fn new(key_kind: &'static str, bytes: usize) -> Self {
        Self {
            key_kind,
            memory: Budget::new(bytes),
            reserve: bytes / 8,
            warnings: RateLimitedLog::every(WARN_INTERVAL),
        }
    }

    /// Replayed state is charged even if it exceeds the budget.
    pub fn memory(&self) -> &Budget {
        &self.memory
    }

    /// Like [`Self::check_growth`], but leaves the reserve untouched.
    pub fn check_new_entry<E: fmt::Display>(&self, now: Instant, key: &str, bytes: usize, full: E) -> Result<(), E> {
        self.check_growth(now, key, bytes + self.reserve, full)
    }

    /// Logs and returns `full` if `bytes` more do not fit.
    pub fn check_growth<E: fmt::Display>(&self, now: Instant, key: &str, bytes: usize, full: E) -> Result<(), E> {
        if bytes <= self.memory.room() {
            return Ok(());
        }
        self.warn(now, format_args!("a request of the {} {key:.200} is refused: {full}", self.key_kind));
        Err(full)
    }

    /// Logs a warning that clients can trigger at will, with rate limiting.
    pub fn warn(&self, now: Instant, warning: fmt::Arguments<'_>) {
        self.warnings.warn_at(now, warning);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_existing_entries_may_use_the_last_eighth() {
        let (limits, now) = (CoordinatorLimits::new("group", 800), Instant::default());
        let _used = limits.memory().charge(600);
        assert_eq!([100, 101].map(|bytes| limits.check_new_entry(now, "g", bytes, "full")), [Ok(()), Err("full")]);
        assert_eq!([200, 201].map(|bytes| limits.check_growth(now, "g", bytes, "full")), [Ok(()), Err("full")]);
    }
}
