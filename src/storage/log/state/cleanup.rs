//! What deletion and compaction have done to a log. It is stored in `partition.meta`.

use crate::model::{Offset, Timestamp};
use crate::protocol::wire::message;

/// How many past compactions a log tracks in order to expire their tombstones.
const TOMBSTONE_HISTORY_MAX: usize = 32;

message! {
    /// The effects of deletion and compaction that cannot be seen from a log's files.
    pub struct CleanupState {
        /// The log start offset, as set by DeleteRecords.
        start: Offset,
        /// Segments below this offset may have gaps between their batches.
        gaps_below: Offset,
        /// No key occurs twice below this offset.
        clean_below: Offset,
        /// The compactions that retained tombstones which have not been removed yet, oldest first.
        tombstones: Vec<TombstonesSeen>,
        /// No tombstone at or above this offset has been removed.
        tombstones_gone_below: Offset [0..] tag 0,
    }

    pub struct TombstonesSeen {
        below: Offset,
        at: Timestamp,
    }
}

impl CleanupState {
    pub fn is_valid(&self) -> bool {
        let offsets = [self.start, self.gaps_below, self.clean_below, self.tombstones_gone_below];
        offsets.into_iter().chain(self.tombstones.iter().map(|seen| seen.below)).all(Offset::is_valid)
    }

    /// Whether the segment with this base offset may have gaps between its batches.
    pub fn has_gaps(&self, segment: Offset) -> bool {
        segment < self.gaps_below
    }

    /// The first offset that the next compaction must map.
    pub fn dirty_from(&self) -> Offset {
        self.clean_below.max(self.start)
    }

    /// The tombstones below the result are at least `retention_ms` old.
    pub fn tombstones_expired_below(&self, now: Timestamp, retention_ms: i64) -> Offset {
        let is_old = |seen: &&TombstonesSeen| now.0.saturating_sub(seen.at.0) >= retention_ms;
        self.tombstones.iter().take_while(is_old).last().map_or(Offset(0), |seen| seen.below)
    }

    /// Whether there are tombstones, and all are below `expired_below`.
    pub fn has_only_expired_tombstones(&self, expired_below: Offset) -> bool {
        self.tombstones.last().is_some_and(|last| last.below == expired_below)
    }

    /// A compaction has cleaned the log up to `below`, and removed the tombstones below `expired_below`. If it retained
    /// new tombstones, `tombstones_seen_at` is when it ended.
    pub fn on_compacted(&mut self, below: Offset, expired_below: Offset, tombstones_seen_at: Option<Timestamp>) {
        self.clean_below = self.clean_below.max(below);
        self.tombstones.retain(|seen| seen.below > expired_below);
        let Some(at) = tombstones_seen_at else { return };
        self.tombstones.push(TombstonesSeen { below, at });
        if self.tombstones.len() > TOMBSTONE_HISTORY_MAX {
            // The dropped entry's tombstones expire with the next entry instead. Drop the one for which that delay is
            // smallest.
            let delay = |&at: &usize| self.tombstones[at + 1].at.0 - self.tombstones[at].at.0;
            self.tombstones.remove((0..TOMBSTONE_HISTORY_MAX).min_by_key(delay).expect("there are some"));
        }
    }

    pub fn truncate(&mut self, end: Offset) {
        let seen = self.tombstones.iter_mut().map(|seen| &mut seen.below);
        let own = [&mut self.start, &mut self.gaps_below, &mut self.clean_below, &mut self.tombstones_gone_below];
        seen.chain(own).for_each(|offset| *offset = end.min(*offset));
    }
}
