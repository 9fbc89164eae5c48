//! Bounds the memory and the log output that clients can make one shard's coordinator use.
//!
//! A full budget refuses new entries. Existing ones must keep working however full it is, as it may be after a failover
//! has loaded another node's state. So they may grow by half of the size at which the state became full.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use crate::host::{Budget, Instant, RateLimitedLog};
use crate::metrics::{self, StateKind};

const WARN_INTERVAL: Duration = Duration::from_secs(10);

/// What a request needs memory for.
#[derive(Clone, Copy, Debug)]
pub enum Growth {
    NewEntry,
    /// A member of an existing group, such as a consumer that has restarted. It may use half of the reserve, so that
    /// a flood of members leaves the rest to those that have joined.
    NewMember,
    Existing,
}

pub struct CoordinatorLimits {
    kind: StateKind,
    memory: Budget,
    /// The memory in use when the budget last had room, or when state was last loaded.
    baseline: Cell<usize>,
    loads: Cell<usize>,
    warnings: RateLimitedLog,
}

/// Held while state is loaded from the log.
pub struct LoadGuard<'a>(&'a CoordinatorLimits);

impl Drop for LoadGuard<'_> {
    fn drop(&mut self) {
        self.0.loads.update(|loads| loads - 1);
        self.0.baseline.set(self.0.memory.used());
    }
}

impl CoordinatorLimits {
    pub fn new(kind: StateKind, memory: Budget) -> Self {
        let (baseline, loads) = Default::default();
        Self { kind, memory, baseline, loads, warnings: RateLimitedLog::every(WARN_INTERVAL) }
    }

    /// Replayed state is charged even if it exceeds the budget.
    pub fn memory(&self) -> &Budget {
        &self.memory
    }

    pub fn begin_load(&self) -> LoadGuard<'_> {
        self.loads.update(|loads| loads + 1);
        LoadGuard(self)
    }

    /// Logs and returns `full` if `bytes` more do not fit.
    pub fn check<E: fmt::Display>(
        &self,
        now: Instant,
        key: &str,
        (growth, bytes): (Growth, usize),
        full: E,
    ) -> Result<(), E> {
        let used = self.memory.used();
        if self.loads.get() > 0 || !self.memory.is_exhausted() {
            self.baseline.set(used);
        }
        let baseline = self.baseline.get().max(self.memory.guaranteed());
        let fits_reserve = match growth {
            Growth::NewEntry => false,
            Growth::NewMember => used + bytes <= baseline + baseline / 4,
            Growth::Existing => used + bytes <= baseline + baseline / 2,
        };
        if fits_reserve || self.memory.has_room(bytes) {
            return Ok(());
        }
        self.refuse(now, key, &full);
        Err(full)
    }

    /// Counts and logs a request that has met a limit.
    pub fn refuse(&self, now: Instant, key: &str, problem: impl fmt::Display) {
        metrics::with(|meters| meters.on_state_refused(self.kind));
        self.warn(now, format_args!("a request for {key:.200} is refused: {problem}"));
    }

    /// Logs a warning that clients can trigger at will, with rate limiting.
    pub fn warn(&self, now: Instant, warning: fmt::Arguments<'_>) {
        self.warnings.warn_at(now, warning);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The most that a new entry, a new member and an existing entry may add.
    fn allowed(limits: &CoordinatorLimits) -> [usize; 3] {
        let fits = |growth, bytes| limits.check(Instant::default(), "g", (growth, bytes), "full").is_ok();
        [Growth::NewEntry, Growth::NewMember, Growth::Existing]
            .map(|growth| (1..).take_while(|&bytes| fits(growth, bytes)).count())
    }

    #[test]
    fn only_existing_entries_may_exceed_the_budget_and_only_by_half() {
        let limits = CoordinatorLimits::new(StateKind::Groups, Budget::new(800));
        let mut used = limits.memory().charge(600);
        assert_eq!(allowed(&limits), [200, 400, 600]);
        used.set(1100);
        assert_eq!(allowed(&limits), [0, 0, 100]);
    }

    #[test]
    fn loaded_state_does_not_use_up_the_reserve() {
        let limits = CoordinatorLimits::new(StateKind::Groups, Budget::new(800));
        let (load, mut used) = (limits.begin_load(), limits.memory().charge(2000));
        assert_eq!(allowed(&limits), [0, 500, 1000]);
        used.set(4000);
        drop(load);
        used.set(4600);
        assert_eq!(allowed(&limits), [0, 400, 1400]);
    }
}
