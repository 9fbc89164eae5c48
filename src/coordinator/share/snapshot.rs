//! The durable state of a share-partition. Every write stores all of it, so compaction needs only the last one.

use std::ops::Range;

use crate::model::{LeaderEpoch, Offset};
use crate::protocol::wire::share::records::{DeliveryState, StoredBatch, StoredSnapshot};

/// Counts the changes to one loaded share-partition's durable state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SnapshotVersion(u64);

impl SnapshotVersion {
    pub(super) fn get(self) -> u64 {
        self.0
    }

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
    pub fn starting_at(start_offset: Offset) -> Self {
        Self { start_offset, batches: Vec::new() }
    }

    /// `None` if the start offset has not been chosen yet.
    pub fn from_stored(stored: &StoredSnapshot) -> Option<Self> {
        let batch = |&StoredBatch { first_offset, end_offset, state, delivery_count }| {
            let archiving = |cause| StoredState::Archiving { delivery_count, cause };
            let state = match state {
                DeliveryState::Available => StoredState::Available { delivery_count },
                DeliveryState::Rejected => archiving(ArchiveCause::Rejected),
                DeliveryState::DeliveryCountExceeded => archiving(ArchiveCause::DeliveryCountExceeded),
                DeliveryState::Archived => StoredState::Archived,
            };
            StateBatch { offsets: first_offset..end_offset, state }
        };
        let is_valid =
            |it: &&StoredBatch| it.first_offset.is_valid() && it.end_offset.is_valid() && it.delivery_count >= 0;
        let batches = stored.batches.iter().filter(is_valid).map(batch).collect();
        stored.start_offset.is_valid().then_some(Self { start_offset: stored.start_offset, batches })
    }

    pub(super) fn to_stored(&self, leader_epoch: LeaderEpoch) -> StoredSnapshot {
        let batch = |StateBatch { offsets, state }: &_| {
            let (state, delivery_count) = match *state {
                StoredState::Available { delivery_count } => (DeliveryState::Available, delivery_count),
                StoredState::Archiving { delivery_count, cause: ArchiveCause::Rejected } => {
                    (DeliveryState::Rejected, delivery_count)
                }
                StoredState::Archiving { delivery_count, .. } => (DeliveryState::DeliveryCountExceeded, delivery_count),
                StoredState::Archived => (DeliveryState::Archived, 0),
            };
            StoredBatch { first_offset: offsets.start, end_offset: offsets.end, state, delivery_count }
        };
        StoredSnapshot {
            start_offset: self.start_offset,
            leader_epoch,
            batches: self.batches.iter().map(batch).collect(),
        }
    }

    /// Forgets the offsets from `end` on, so that the records which get them next are not skipped.
    pub(super) fn truncate(&mut self, end: Offset) {
        self.start_offset = self.start_offset.min(end);
        self.batches.retain(|batch| batch.offsets.start < end);
        self.batches.last_mut().into_iter().for_each(|last| last.offsets.end = last.offsets.end.min(end));
    }

    /// The number of offsets before `end` that are not archived (KIP-1226).
    pub fn lag(&self, end: Offset) -> i64 {
        let before_end = |offsets: &Range<Offset>| (offsets.end.min(end) - offsets.start).max(0);
        let archived = self.batches.iter().filter(|batch| batch.state == StoredState::Archived);
        before_end(&(self.start_offset..end)) - archived.map(|batch| before_end(&batch.offsets)).sum::<i64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_is_read_as_it_was_stored_and_forgets_what_the_log_has_lost() {
        let states = [
            StoredState::Available { delivery_count: 2 },
            StoredState::Archiving { delivery_count: 1, cause: ArchiveCause::Rejected },
            StoredState::Archiving { delivery_count: 5, cause: ArchiveCause::DeliveryCountExceeded },
            StoredState::Archived,
        ];
        let batches =
            (1..).zip(states).map(|(at, state)| StateBatch { offsets: Offset(10 * at)..Offset(10 * at + 5), state });
        let mut snapshot = ShareSnapshot { start_offset: Offset(7), batches: batches.collect() };
        assert_eq!(ShareSnapshot::from_stored(&snapshot.to_stored(LeaderEpoch(0))).as_ref(), Some(&snapshot));
        assert_eq!(ShareSnapshot::from_stored(&StoredSnapshot::default()), None);

        snapshot.truncate(Offset(12));
        assert_eq!(snapshot.batches, [StateBatch { offsets: Offset(10)..Offset(12), state: states[0] }]);
        snapshot.truncate(Offset(3));
        assert_eq!(snapshot, ShareSnapshot::starting_at(Offset(3)));
    }
}
