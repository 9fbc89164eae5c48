//! A log's in-memory state. Each part keeps its own invariants, and none does I/O.

mod aborted;
mod cleanup;
mod direct_writes;
mod durability;
mod lifecycle;
mod segments;
mod snapshots;
mod tail;
mod versions;

use std::ops::Range;

use self::aborted::AbortedTxns;
pub use self::cleanup::CleanupState;
use self::direct_writes::DirectWrites;
use self::durability::Durability;
pub use self::durability::{PendingTruncation, TruncationPoint};
use self::lifecycle::Lifecycle;
pub use self::lifecycle::{DirState, Status};
pub use self::segments::{Segment, Segments};
use self::snapshots::SnapshotCoverage;
pub use self::tail::{PendingBatch, Tail, UnstoredBatch};
use self::versions::Versions;
use crate::model::{BrokerEpoch, Offset};
use crate::storage::corruption::CorruptionTracker;
use crate::storage::epochs::LeaderEpochCache;
use crate::storage::owners::Lease;

/// Invariant: the tail begins where the segments end.
pub struct LogState {
    pub segments: Segments,
    pub tail: Tail,
    pub direct_writes: DirectWrites,
    pub durability: Durability,
    pub epochs: LeaderEpochCache,
    pub aborted: AbortedTxns,
    pub corruption: CorruptionTracker,
    pub cleanup: CleanupState,
    /// The log start offset in the identity file. A later one is only in the manifest.
    pub start_in_identity: Offset,
    pub created_in: BrokerEpoch,
    pub snapshots: SnapshotCoverage,
    pub versions: Versions,
    pub lifecycle: Lifecycle,
}

impl LogState {
    pub fn empty(lease: Option<Lease>, created_in: BrokerEpoch) -> Self {
        Self {
            segments: Segments::default(),
            tail: Tail::at(Offset(0)),
            direct_writes: DirectWrites::default(),
            durability: Durability::default(),
            epochs: LeaderEpochCache::default(),
            aborted: AbortedTxns::default(),
            corruption: CorruptionTracker::default(),
            cleanup: CleanupState::default(),
            start_in_identity: Offset(0),
            created_in,
            snapshots: SnapshotCoverage::default(),
            versions: Versions::default(),
            lifecycle: Lifecycle::new(lease),
        }
    }

    pub fn log_start_offset(&self) -> Offset {
        self.segments.start().max(self.cleanup.start)
    }

    /// Whether cleanup may modify the segments: the log is open and has no pending truncation.
    pub fn is_stable(&self) -> bool {
        self.lifecycle.is_open() && self.durability.pending_truncation().is_none()
    }

    /// Whether data read from the segments and the listener is still valid, given the invalidation count at that time.
    pub fn is_unchanged_since(&self, invalidations: u64) -> bool {
        self.is_stable() && self.versions.invalidations() == invalidations
    }

    /// Whether the record at `offset` is written and its leader epoch is certain.
    pub fn knows_epoch_at(&self, offset: Offset) -> bool {
        offset < self.tail.written() && self.corruption.skipped_at(offset).is_none()
    }

    /// Discards the unwritten batches, and rejects appends until the disk has room for them, and for `room_min` bytes.
    pub fn roll_back(&mut self, room_min: u64) {
        self.lifecycle.on_failed(room_min.max(self.tail.roll_back() as u64));
        self.durability.next_generation();
        let end = self.tail.end();
        self.epochs.truncate(end);
        self.aborted.truncate(end);
        self.direct_writes.truncate(end);
    }

    /// Where records may be aborted without being in the index. Parts of a skipped range can be readable, through the
    /// index of a closed segment or after a repair.
    pub fn uncertain_txns(&self) -> impl Iterator<Item = Range<Offset>> {
        self.corruption.skipped().iter().cloned().chain([self.aborted.uncertain()]).filter(|range| !range.is_empty())
    }

    /// Drops what was derived from the batches from `end` on. The caller truncates the tail and the segments.
    pub fn truncate_derived(&mut self, end: Offset) {
        self.versions.on_truncated();
        self.epochs.truncate(end);
        self.aborted.truncate(end);
        self.corruption.truncate(end);
        if self.corruption.first().is_none() {
            self.aborted.clear_uncertain();
        }
        self.direct_writes.truncate(end);
    }
}
