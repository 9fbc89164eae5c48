//! Counters that tell a task, after an await, whether what it read before is still valid.

/// The counters only increase.
#[derive(Default)]
pub struct Versions {
    truncations: u64,
    invalidations: u64,
    replacements: u64,
}

impl Versions {
    /// Counts the times that written offsets may have been given other records.
    pub fn truncations(&self) -> u64 {
        self.truncations
    }

    /// Counts the truncations and repairs that may have changed the segments or the listener.
    pub fn invalidations(&self) -> u64 {
        self.invalidations
    }

    /// Counts everything that may have changed bytes already stored in a segment.
    pub fn rewrites(&self) -> u64 {
        self.invalidations + self.replacements
    }

    pub fn on_replaced(&mut self) {
        self.replacements += 1;
    }

    pub fn on_truncated(&mut self) {
        self.truncations += 1;
    }

    pub fn invalidate(&mut self) {
        self.invalidations += 1;
    }
}
