//! The list of a log's segments. Kafka's counterpart is `LogSegments`.

use std::ops::Range;

use crate::model::{Offset, Timestamp};
use crate::storage::checkpoint::LogPosition;
use crate::storage::index::Index;

const HAS_ACTIVE: &str = "only the holder of the writer lock closes the active segment";

/// A segment that is complete, synced and indexed on disk.
struct ClosedSegment {
    base: Offset,
    size: u64,
    /// `None` until the index has been loaded.
    summary: Option<SegmentSummary>,
}

impl ClosedSegment {
    fn new(index: &Index, now: Timestamp) -> Self {
        Self { base: index.base, size: index.size, summary: Some(SegmentSummary::of(index, now)) }
    }
}

/// What stays in memory of a closed segment's index.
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
    fn of(index: &Index, now: Timestamp) -> Self {
        let max_timestamp = index.max_timestamp();
        let aged_from = if max_timestamp == Timestamp::NONE && index.size > 0 { now } else { max_timestamp };
        Self { first_timestamp: index.first_timestamp, max_timestamp, offset_sum: index.offset_sum(), aged_from }
    }
}

struct ActiveSegment {
    index: Index,
    /// The length of the file, whose bytes after the last batch are zeros.
    file_len: u64,
}

/// A view of one segment.
pub struct Segment<'a> {
    /// Up to the base offset of the next segment, or to the end of the active one.
    pub offsets: Range<Offset>,
    pub size: u64,
    /// The index of the active segment. That of a closed one must be loaded.
    pub index: Option<&'a Index>,
    summary: Option<&'a SegmentSummary>,
}

impl Segment<'_> {
    pub fn base(&self) -> Offset {
        self.offsets.start
    }

    pub fn end(&self) -> LogPosition {
        LogPosition { offset: self.offsets.end, segment: self.base(), position: self.size }
    }

    pub fn has_summary(&self) -> bool {
        self.summary.is_some()
    }

    /// For a closed segment.
    pub fn summary(&self) -> SegmentSummary {
        *self.summary.expect("the caller has loaded the summaries")
    }

    pub fn max_timestamp(&self) -> Timestamp {
        self.index.map_or_else(|| self.summary().max_timestamp, Index::max_timestamp)
    }
}

/// Invariant: the segments are in offset order, and each reaches up to the next.
#[derive(Default)]
pub struct Segments {
    closed: Vec<ClosedSegment>,
    /// `None` until the first batch is stored, and during a roll.
    active: Option<ActiveSegment>,
    /// The base offset of the active segment, or of the next one to be opened.
    active_base: Offset,
}

impl Segments {
    /// The base offset of the first segment. The log start offset may be higher.
    pub fn start(&self) -> Offset {
        self.closed.first().map_or(self.active_base, |first| first.base)
    }

    pub fn bytes(&self) -> u64 {
        self.iter().map(|segment| segment.size).sum()
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = Segment<'_>> {
        self.closed().chain(self.active_segment())
    }

    /// Oldest first.
    pub fn closed(&self) -> impl DoubleEndedIterator<Item = Segment<'_>> + ExactSizeIterator {
        (0..self.closed.len()).map(|nth| self.nth_closed(nth))
    }

    /// The last segment that begins at or before `offset`.
    pub fn floor(&self, offset: Offset) -> Option<Segment<'_>> {
        self.active_segment().filter(|active| active.base() <= offset).or_else(|| {
            Some(self.nth_closed(self.closed.partition_point(|closed| closed.base <= offset).checked_sub(1)?))
        })
    }

    pub fn containing(&self, offset: Offset) -> Option<Segment<'_>> {
        self.floor(offset).filter(|segment| segment.offsets.contains(&offset))
    }

    pub fn closed_at(&self, base: Offset) -> Option<Segment<'_>> {
        self.position(base).map(|nth| self.nth_closed(nth))
    }

    fn position(&self, base: Offset) -> Option<usize> {
        self.closed.binary_search_by_key(&base, |closed| closed.base).ok()
    }

    fn nth_closed(&self, nth: usize) -> Segment<'_> {
        let ClosedSegment { base, size, summary } = &self.closed[nth];
        let end = self.closed.get(nth + 1).map_or(self.active_base, |next| next.base);
        Segment { offsets: *base..end, size: *size, index: None, summary: summary.as_ref() }
    }

    fn active_segment(&self) -> Option<Segment<'_>> {
        let index = self.active()?;
        Some(Segment { offsets: index.base..index.end, size: index.size, index: Some(index), summary: None })
    }

    /// The index of the active segment.
    pub fn active(&self) -> Option<&Index> {
        self.active.as_ref().map(|active| &active.index)
    }

    /// Where the next batch goes. There must be an active segment.
    pub fn active_end(&self) -> LogPosition {
        self.active().expect(HAS_ACTIVE).end_position()
    }

    /// The length of the active segment's file, with its preallocation.
    pub fn active_file_len(&self) -> u64 {
        self.active.as_ref().expect(HAS_ACTIVE).file_len
    }

    pub fn has_preallocation(&self) -> bool {
        self.active.as_ref().is_some_and(|active| active.file_len > active.index.size)
    }

    pub fn set_active_file_len(&mut self, len: u64) {
        self.active.as_mut().expect(HAS_ACTIVE).file_len = len;
    }

    /// Adds a batch of `len` bytes that ends at `next` to the active segment.
    pub fn push_batch(&mut self, next: Offset, len: u64, max_timestamp: Timestamp, chunk_bytes: u64) {
        let index = &mut self.active.as_mut().expect(HAS_ACTIVE).index;
        index.push(index.end..next, len, max_timestamp, chunk_bytes);
    }

    /// Replaces any active segment.
    pub fn set_active(&mut self, index: Index, file_len: u64) {
        self.active_base = index.base;
        self.active = Some(ActiveSegment { index, file_len });
    }

    pub fn close_active(&mut self, now: Timestamp) {
        let index = self.active.take().expect(HAS_ACTIVE).index;
        self.closed.push(ClosedSegment::new(&index, now));
        self.active_base = index.end;
    }

    /// Lists the closed segments that recovery found, by base offset and size.
    pub fn restore_closed(&mut self, files: impl Iterator<Item = (Offset, u64)>) {
        self.closed = files.map(|(base, size)| ClosedSegment { base, size, summary: None }).collect();
    }

    /// The index of a closed segment has been loaded.
    pub fn summarize(&mut self, index: &Index, now: Timestamp) {
        let nth = self.position(index.base).expect("the segment is closed");
        self.closed[nth].summary = Some(SegmentSummary::of(index, now));
    }

    pub fn remove_oldest(&mut self) {
        self.closed.remove(0);
    }

    /// Replaces `count` closed segments with one that has the base offset of the first.
    pub fn replace(&mut self, count: usize, index: &Index, now: Timestamp) {
        let first = self.position(index.base).expect("the segment is closed");
        self.closed.splice(first..first + count, [ClosedSegment::new(index, now)]);
    }

    /// Makes `kept` the last closed segment, unless it is empty, and starts an empty active segment after it.
    pub fn truncate(&mut self, kept: &Index, now: Timestamp) {
        self.closed.retain(|closed| closed.base < kept.base);
        self.closed.extend((kept.size > 0).then(|| ClosedSegment::new(kept, now)));
        self.set_active(Index::empty(kept.end), 0);
    }

    /// Drops every segment. The list then starts where it ended.
    pub fn clear(&mut self) {
        *self = Self { active_base: self.active().map_or(self.active_base, |active| active.end), ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two closed segments and an active one, of ten offsets each.
    fn segments() -> Segments {
        let mut segments = Segments::default();
        for base in [10, 20, 30] {
            if segments.active().is_some() {
                segments.close_active(Timestamp(0));
            }
            segments.set_active(Index::empty(Offset(base)), 0);
            segments.push_batch(Offset(base + 10), 100, Timestamp(base), 100);
        }
        segments
    }

    fn offsets(segments: &Segments) -> Vec<Range<i64>> {
        segments.iter().map(|segment| segment.offsets.start.0..segment.offsets.end.0).collect()
    }

    #[test]
    fn an_offset_finds_its_segment_even_during_a_roll() {
        let mut segments = segments();
        for _ in 0..2 {
            let base_at = |offset| segments.containing(Offset(offset)).map(|segment| segment.base().0);
            assert_eq!([9, 10, 29, 30, 39, 40].map(base_at), [None, Some(10), Some(20), Some(30), Some(30), None]);
            if segments.active().is_some() {
                segments.close_active(Timestamp(0));
            }
        }
    }

    #[test]
    fn each_segment_reaches_the_next_after_a_compaction_and_a_truncation() {
        let (mut segments, mut compacted) = (segments(), Index::empty(Offset(10)));
        compacted.push(Offset(12)..Offset(15), 100, Timestamp(0), 100);
        segments.replace(2, &compacted, Timestamp(0));
        assert_eq!(offsets(&segments), [10..30, 30..40]);
        segments.truncate(&compacted, Timestamp(0));
        assert_eq!(offsets(&segments), [10..15, 15..15]);
    }
}
