//! The durable state of a share-partition. Every write stores all of it, so compaction needs only the last one.

use std::ops::Range;

use crate::model::Offset;

/// Counts the changes to one loaded share-partition's durable state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SnapshotVersion(u64);

impl SnapshotVersion {
    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Why a record goes to the dead-letter topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveCause {
    Rejected,
    DeliveryCountExceeded,
}

/// Locks are not stored, so a new leader delivers acquired records again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredState {
    Available { delivery_count: i16 },
    Archiving { delivery_count: i16, cause: ArchiveCause },
    Archived,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateBatch {
    pub offsets: Range<Offset>,
    pub state: StoredState,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShareSnapshot {
    /// Every record before it is archived.
    pub start_offset: Offset,
    /// Ascending, and not empty. An offset in none of them counts as never delivered.
    pub batches: Vec<StateBatch>,
}

impl ShareSnapshot {
    /// The number of offsets before `end` that are not archived (KIP-1226).
    pub fn lag(&self, end: Offset) -> i64 {
        let before_end = |offsets: &Range<Offset>| (offsets.end.min(end) - offsets.start).max(0);
        let archived = self.batches.iter().filter(|batch| batch.state == StoredState::Archived);
        before_end(&(self.start_offset..end)) - archived.map(|batch| before_end(&batch.offsets)).sum::<i64>()
    }
}
