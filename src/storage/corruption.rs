//! Tracks the known corruption in a log's segments.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::model::Offset;

/// The limit for each of the two lists. Corruption beyond it is detected again by a later read or scrub.
const ENTRIES_MAX: usize = 1024;

#[derive(Default)]
pub struct CorruptionTracker {
    /// Offsets at which a read has failed.
    found: BTreeSet<Offset>,
    /// The ranges that a log replay had to skip, in order. Their batches are missing from the producer state and the
    /// aborted transaction index, and their leader epochs are uncertain. An empty range only requests a new replay.
    skipped: Vec<Range<Offset>>,
}

impl CorruptionTracker {
    pub fn first(&self) -> Option<Offset> {
        self.found.first().copied().into_iter().chain(self.skipped.first().map(|range| range.start)).min()
    }

    pub fn found(&self) -> &BTreeSet<Offset> {
        &self.found
    }

    pub fn skipped(&self) -> &[Range<Offset>] {
        &self.skipped
    }

    pub fn skipped_at(&self, offset: Offset) -> Option<Range<Offset>> {
        self.skipped.iter().find(|range| range.contains(&offset)).cloned()
    }

    /// Returns whether the offset is new.
    pub fn note_found(&mut self, offset: Offset) -> bool {
        self.found.insert(offset) && (self.found.len() <= ENTRIES_MAX || self.found.pop_last() != Some(offset))
    }

    pub fn note_skipped(&mut self, range: Range<Offset>) {
        self.skipped.insert(self.skipped.partition_point(|other| other.start < range.start), range);
        let mut excess = self.skipped.len().saturating_sub(ENTRIES_MAX);
        self.skipped.dedup_by(|next, kept| {
            let joins = next.start <= kept.end || std::mem::take(&mut excess) > 0;
            kept.end = if joins { kept.end.max(next.end) } else { kept.end };
            joins
        });
    }

    /// Every batch in `offsets` has been verified.
    pub fn on_intact(&mut self, offsets: &Range<Offset>) {
        self.found.retain(|offset| !offsets.contains(offset));
    }

    pub fn take_skipped(&mut self) -> Vec<Range<Offset>> {
        std::mem::take(&mut self.skipped)
    }

    /// The log now ends at `end`.
    pub fn truncate(&mut self, end: Offset) {
        self.found.retain(|&offset| offset < end);
        self.skipped.retain(|range| range.start < end);
        self.skipped.iter_mut().for_each(|range| range.end = range.end.min(end));
    }

    /// The segments below `start` have been deleted.
    pub fn remove_below(&mut self, start: Offset) {
        self.found.retain(|&offset| offset >= start);
        self.skipped.retain(|range| range.start >= start || range.end > start);
        self.skipped.iter_mut().for_each(|range| range.start = range.start.max(start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipped_ranges_that_touch_are_one_so_that_each_ends_at_an_intact_batch() {
        let mut corruption = CorruptionTracker::default();
        for range in [20..25, 5..8, 8..10, 22..23] {
            corruption.note_skipped(Offset(range.start)..Offset(range.end));
        }
        assert_eq!(corruption.skipped(), [Offset(5)..Offset(10), Offset(20)..Offset(25)]);
        corruption.truncate(Offset(22));
        corruption.remove_below(Offset(7));
        assert_eq!(corruption.skipped(), [Offset(7)..Offset(10), Offset(20)..Offset(22)]);
    }

    #[test]
    fn the_lists_keep_to_their_limit_and_still_cover_the_first_corruption() {
        let mut corruption = CorruptionTracker::default();
        for offset in (0..3 * ENTRIES_MAX as i64).rev() {
            assert!(corruption.note_found(Offset(2 * offset)));
            corruption.note_skipped(Offset(2 * offset)..Offset(2 * offset + 1));
        }
        assert!(!corruption.note_found(Offset(i64::MAX)));
        assert_eq!((corruption.found().len(), corruption.skipped().len()), (ENTRIES_MAX, ENTRIES_MAX));
        assert!((0..3 * ENTRIES_MAX as i64).all(|offset| corruption.skipped_at(Offset(2 * offset)).is_some()));
        assert_eq!(corruption.first(), Some(Offset(0)));
    }
}
