//! A log's in-memory state.

use std::ops::Range;

use super::lifecycle::LogLifecycle;
use super::snapshot::CleanupState;
use super::tail::Tail;
use super::truncate_files::PendingTruncation;
use crate::model::{Offset, PartitionId, Timestamp};
use crate::storage::aborted_index::AbortedTxnIndex;
use crate::storage::checkpoint::{LogPosition, RecoveryPoint};
use crate::storage::corruption::CorruptionTracker;
use crate::storage::epochs::LeaderEpochCache;
use crate::storage::index::Index;
use crate::storage::leases::Lease;

pub struct LogState {
    /// Incremented when a write fails or a segment is truncated. Completions from an earlier generation are ignored.
    pub generation: u32,
    /// The generation written to `partition.meta`, which invalidates the journal entries and synced positions of
    /// earlier ones. It lags behind `generation` while those are still needed.
    pub persisted_generation: u32,
    /// `truncations` counts all truncations. `invalidations` counts the truncations and repairs that may have changed
    /// the segments or the listener.
    pub truncations: u64,
    pub invalidations: u64,
    /// A truncation that has been applied in memory but not yet on disk.
    pub pending_truncation: Option<PendingTruncation>,
    /// Set after a failed write, to the free space that the repair requires.
    pub failed: Option<u64>,
    pub lifecycle: LogLifecycle,
    /// Without the lease, the log must not write anything to disk.
    pub lease: Option<Lease>,
    pub dir: DirState,
    pub cleanup_state: CleanupState,
    /// The segment in which the on-disk snapshot ends. Recovery does not need earlier segments.
    pub snapshot_segment: Offset,
    /// No on-disk snapshot covers a batch at or above this offset.
    pub snapshot_end: Offset,
    pub closed: Vec<ClosedSegment>,
    /// The offset in the name of the start marker, if there is one.
    pub start_marker: Option<Offset>,
    /// `None` until the first batch is stored, and during a roll.
    pub active: Option<ActiveSegment>,
    pub tail: Tail,
    pub epochs: LeaderEpochCache,
    pub aborts: AbortedTxnIndex,
    /// A task is moving aborted transactions to their pages.
    pub paging: bool,
    /// The directory may hold pages that are not listed in `aborts`.
    pub has_stray_pages: bool,
    /// Retention and compaction stay below this offset.
    pub high_watermark: Offset,
    /// Every replica has the records below this offset.
    pub fully_replicated_offset: Offset,
    /// The listener replayed the batches below this offset from disk, so it cannot tell what a truncation among them
    /// would expose. Compaction waits until they are committed.
    pub replayed_end: Offset,
    pub corruption: CorruptionTracker,
    /// Another replica's repair needs this log compacted up to this offset.
    pub compaction_wanted_below: Offset,
    /// Covers the transactions whose markers may be in the corrupt data after this range.
    pub uncertain_txns: Range<Offset>,
    /// How far the segments are synced.
    pub synced: LogPosition,
    /// The end of the last batch that bypasses the journal. A task stores the log up to this offset.
    pub direct_end: Offset,
    pub storing: bool,
    /// The end of the last such batch that is not fsynced as it is written.
    pub lazy_direct_end: Offset,
    /// Counts towards `flush.messages`.
    pub records_since_sync: u64,
    pub unsnapshotted_bytes: u64,
}

impl LogState {
    pub fn empty(lease: Option<Lease>) -> Self {
        Self {
            generation: 0,
            persisted_generation: 0,
            truncations: 0,
            invalidations: 0,
            pending_truncation: None,
            failed: None,
            lifecycle: LogLifecycle::Open,
            lease,
            dir: DirState::Missing,
            cleanup_state: CleanupState::default(),
            snapshot_segment: Offset(0),
            snapshot_end: Offset(0),
            closed: Vec::new(),
            start_marker: None,
            active: None,
            tail: Tail::at(Offset(0)),
            epochs: LeaderEpochCache::default(),
            aborts: AbortedTxnIndex::default(),
            paging: false,
            has_stray_pages: false,
            high_watermark: Offset(0),
            fully_replicated_offset: Offset(0),
            replayed_end: Offset(0),
            corruption: CorruptionTracker::default(),
            compaction_wanted_below: Offset(0),
            uncertain_txns: Default::default(),
            synced: LogPosition::default(),
            direct_end: Offset(0),
            storing: false,
            lazy_direct_end: Offset(0),
            records_since_sync: 0,
            unsnapshotted_bytes: 0,
        }
    }

    pub fn stored_bytes(&self) -> u64 {
        self.closed.iter().map(|closed| closed.size).chain(self.active.iter().map(|active| active.index.size)).sum()
    }

    /// The base offset of the first segment. The log start offset may be higher.
    pub fn first_stored(&self) -> Offset {
        let active = self.active.as_ref().map(|active| active.index.base);
        self.closed.first().map(|first| first.base).or(active).unwrap_or(self.tail.stored())
    }

    pub fn log_start_offset(&self) -> Offset {
        self.first_stored().max(self.cleanup_state.start)
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark.max(self.log_start_offset())
    }

    pub fn recovery_point(&self, log: PartitionId) -> RecoveryPoint {
        if let Some(pending_truncation) = &self.pending_truncation {
            return pending_truncation.before.clone();
        }
        let mark = self.synced.clone();
        let (high_watermark, start) = (self.high_watermark.min(mark.offset), self.cleanup_state.start.min(mark.offset));
        RecoveryPoint { log, generation: self.persisted_generation, synced: mark, high_watermark, start }
    }

    /// The base of the segment after the `nth` closed one.
    pub fn end_of_closed(&self, nth: usize) -> Offset {
        let active = || self.active.as_ref().map_or(self.tail.stored(), |active| active.index.base);
        self.closed.get(nth + 1).map_or_else(active, |next| next.base)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DirState {
    /// An existing directory with this name may still belong to a deleted topic.
    Missing,
    /// Created by this log, but not yet known to be durable.
    Created,
    Ready,
}

/// A segment that is complete, synced and indexed on disk.
pub struct ClosedSegment {
    pub base: Offset,
    pub size: u64,
    /// `None` until the index has been loaded.
    pub summary: Option<SegmentSummary>,
}

#[derive(Clone, Copy)]
pub struct SegmentSummary {
    pub first_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub offset_sum: i64,
    /// The time from which the segment's age is measured. If no record has a timestamp, it is when the index was first
    /// loaded.
    pub aged_from: Timestamp,
}

impl SegmentSummary {
    pub fn of(index: &Index, now: Timestamp) -> Self {
        let max_timestamp = index.max_timestamp();
        let aged_from = if max_timestamp == Timestamp::NONE && index.size > 0 { now } else { max_timestamp };
        Self { first_timestamp: index.first_timestamp, max_timestamp, offset_sum: index.offset_sum(), aged_from }
    }
}

impl ClosedSegment {
    pub fn new(index: &Index, now: Timestamp) -> Self {
        Self { base: index.base, size: index.size, summary: Some(SegmentSummary::of(index, now)) }
    }

    pub fn summary(&self) -> SegmentSummary {
        self.summary.expect("the caller has loaded the summaries")
    }
}

pub struct ActiveSegment {
    pub index: Index,
    /// The length of the file, whose bytes after the last batch are zeros.
    pub reserved: u64,
}

impl ActiveSegment {
    pub fn empty(base: Offset) -> Self {
        Self { index: Index::empty(base), reserved: 0 }
    }

    pub fn end(&self) -> LogPosition {
        self.index.end_position()
    }
}
