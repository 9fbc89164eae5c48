//! How much of a log survives power loss, and which generation of it recovery would find.

use crate::model::{Offset, PartitionId};
use crate::protocol::wire::message;
use crate::storage::checkpoint::{LogPosition, RecoveryPoint};
use crate::storage::index::Index;

message! {
    /// Keeps the first `position` bytes of `segment`, and deletes all later segments. A new empty segment then begins
    /// at `end`.
    pub struct TruncationPoint {
        end: Offset,
        segment: Offset,
        position: u64,
    }
}

impl TruncationPoint {
    pub fn after(kept: &Index) -> Self {
        Self { end: kept.end, segment: kept.base, position: kept.size }
    }

    pub fn all(start: Offset) -> Self {
        Self { end: start, segment: Offset(0), position: 0 }
    }

    pub fn is_full(&self) -> bool {
        *self == Self::all(self.end)
    }
}

/// A truncation that has been applied in memory but not yet on disk.
#[derive(Clone)]
pub struct PendingTruncation {
    /// The index of the retained part of the truncated segment, if a snapshot can end there.
    pub kept: Option<Index>,
    /// `None` if the active segment is only shortened.
    pub point: Option<TruncationPoint>,
    /// The log's recovery point during the truncation. Recovery ignores it once `partition.meta` has the new
    /// generation.
    pub before: RecoveryPoint,
}

impl PendingTruncation {
    /// For startup, which writes no manifest until the truncation is finished.
    pub fn at_startup(point: TruncationPoint) -> Self {
        Self { kept: None, point: Some(point), before: RecoveryPoint::default() }
    }
}

/// Invariant: `persisted_generation <= generation`, and no recovery point has an offset beyond its synced position.
#[derive(Default)]
pub struct Durability {
    generation: u32,
    persisted_generation: u32,
    synced: LogPosition,
    pending_truncation: Option<PendingTruncation>,
    /// Counts towards `flush.messages`.
    records_since_sync: u64,
}

impl Durability {
    /// Incremented when a write fails or a segment is truncated. Completions from an earlier generation are ignored.
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// The generation written to `partition.meta`, which invalidates the journal entries and synced positions of
    /// earlier ones. It lags behind [`Self::generation`] while those are still needed.
    pub fn persisted_generation(&self) -> u32 {
        self.persisted_generation
    }

    pub fn next_generation(&mut self) {
        self.generation += 1;
    }

    /// Nothing of the earlier generations is needed any more.
    pub fn retire_earlier_generations(&mut self) {
        self.persisted_generation = self.generation;
    }

    /// Continues from the generation and the truncation that recovery found in `partition.meta`.
    pub fn restore(&mut self, generation: u32, truncation: Option<TruncationPoint>) {
        (self.generation, self.persisted_generation) = (generation, generation);
        self.pending_truncation = truncation.map(PendingTruncation::at_startup);
    }

    /// How far the segments are synced.
    pub fn synced(&self) -> &LogPosition {
        &self.synced
    }

    pub fn set_synced(&mut self, synced: LogPosition) {
        self.synced = synced;
    }

    /// Counts a batch of `records`, and returns whether it must be fsynced.
    pub fn on_append(&mut self, records: u64, must_sync: bool, flush_messages: u64) -> bool {
        self.records_since_sync += records;
        let sync = must_sync || self.records_since_sync >= flush_messages;
        if sync {
            self.records_since_sync = 0;
        }
        sync
    }

    pub fn pending_truncation(&self) -> Option<&PendingTruncation> {
        self.pending_truncation.as_ref()
    }

    /// Starts a new generation, in which the log is synced up to `synced`.
    pub fn begin_truncation(&mut self, truncation: PendingTruncation, synced: LogPosition) {
        self.next_generation();
        self.retire_earlier_generations();
        (self.pending_truncation, self.synced) = (Some(truncation), synced);
    }

    pub fn end_truncation(&mut self) {
        self.pending_truncation = None;
    }

    /// The end of the truncation could not be recorded, so it must be repeated.
    pub fn resume_truncation(&mut self, truncation: PendingTruncation) {
        self.pending_truncation = Some(truncation);
    }

    pub fn recovery_point(&self, log: PartitionId, high_watermark: Offset, start: Offset) -> RecoveryPoint {
        if let Some(truncation) = &self.pending_truncation {
            return truncation.before.clone();
        }
        let synced = self.synced.clone();
        let (high_watermark, start) = (high_watermark.min(synced.offset), start.min(synced.offset));
        RecoveryPoint { log, generation: self.persisted_generation, synced, high_watermark, start }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Uuid;

    #[test]
    fn the_recovery_point_stays_below_what_is_synced_and_does_not_change_during_a_truncation() {
        let log = PartitionId { topic: Uuid([7; 16]), index: 0 };
        let point = |durability: &Durability| durability.recovery_point(log, Offset(9), Offset(8));
        let mut durability = Durability::default();
        durability.set_synced(Index::empty(Offset(5)).end_position());
        let before = point(&durability);
        assert_eq!((before.generation, before.high_watermark, before.start), (0, Offset(5), Offset(5)));

        let truncation = PendingTruncation { kept: None, point: None, before: before.clone() };
        durability.begin_truncation(truncation, Index::empty(Offset(3)).end_position());
        assert_eq!(point(&durability), before);
        durability.end_truncation();
        assert_eq!((point(&durability).generation, point(&durability).high_watermark), (1, Offset(3)));
    }
}
