//! How much of a log its on-disk snapshots cover.

use crate::model::Offset;
use crate::storage::checkpoint::LogPosition;

#[derive(Default)]
pub struct SnapshotCoverage {
    segment: Offset,
    end: Offset,
    uncovered_bytes: u64,
}

impl SnapshotCoverage {
    /// The segment in which the latest usable snapshot ends. Recovery does not need earlier segments.
    pub fn segment(&self) -> Offset {
        self.segment
    }

    /// No snapshot covers a batch at or above this offset.
    pub fn end(&self) -> Offset {
        self.end
    }

    /// The stored bytes that recovery would have to scan.
    pub fn uncovered_bytes(&self) -> u64 {
        self.uncovered_bytes
    }

    /// Recovery has found a snapshot that ends at `end`, but may be unable to use it.
    pub fn on_found(&mut self, end: Offset) {
        self.end = end;
    }

    /// A snapshot that ends at `end` has been written or restored.
    pub fn on_usable(&mut self, end: &LogPosition) {
        (self.segment, self.end) = (end.segment, end.offset);
    }

    pub fn on_removed(&mut self) {
        (self.segment, self.end) = (Offset(0), Offset(0));
    }

    pub fn on_stored(&mut self, bytes: u64) {
        self.uncovered_bytes += bytes;
    }

    /// Stops counting up to `bytes` as uncovered, and returns how many that were.
    pub fn cover(&mut self, bytes: u64) -> u64 {
        let covered = bytes.min(self.uncovered_bytes);
        self.uncovered_bytes -= covered;
        covered
    }
}
