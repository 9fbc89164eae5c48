//! A segment's offset index and time index, which share their entries.

use std::ops::Range;

use super::checkpoint::Mark;
use crate::model::{Offset, Timestamp};
use crate::protocol::record::BatchHeader;
use crate::protocol::wire::message;
use crate::protocol::wire::stored::Stored;

message! {
    /// The start of a run.
    pub struct IndexEntry {
        offset: Offset,
        position: u64,
        /// The greatest in the segment up to the end of this run, so it never falls from one entry to the next.
        max_timestamp: Timestamp,
        /// Of the base offsets of the run's batches, which no CRC covers. Where compaction has left gaps between
        /// batches, nothing else shows that one has changed.
        offset_sum: i64,
    }

    /// Cuts a segment into runs of whole batches.
    pub struct Index {
        base: Offset,
        end: Offset,
        size: u64,
        /// The time of the first batch that has one, from which `segment.ms` and `max.compaction.lag.ms` count.
        first_timestamp: Timestamp,
        entries: Vec<IndexEntry>,
        /// Where the next segment began when this one was closed or written anew. Negative if that is not known.
        next_segment: Offset [0..] tag 0 = Offset(-1),
    }
}

impl Stored for Index {
    const MAGIC: [u8; 4] = *b"RMIX";
    const VERSION: i16 = 0;

    /// Its runs follow each other from the start of the segment to its end, and none is empty.
    fn is_sound(&self) -> bool {
        let starts = || self.entries.iter().map(|it| (it.offset, it.position)).chain([(self.end, self.size)]);
        self.end_mark().is_sound()
            && starts().next() == Some((self.base, 0))
            && starts().is_sorted_by(|one, next| one.0 < next.0 && one.1 < next.1)
            && self.entries.is_sorted_by_key(|entry| entry.max_timestamp)
    }
}

/// The unit in which a segment is read and cached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub segment: Offset,
    pub offsets: Range<Offset>,
    pub bytes: Range<u64>,
    pub offset_sum: i64,
}

impl Run {
    pub fn len(&self) -> usize {
        (self.bytes.end - self.bytes.start) as usize
    }
}

impl Index {
    pub fn empty(base: Offset) -> Self {
        Self { base, end: base, size: 0, first_timestamp: Timestamp::NONE, ..Self::default() }
    }

    /// Adds the next batch, or a damaged stretch.
    pub fn push(&mut self, offsets: Range<Offset>, len: u64, max_timestamp: Timestamp, run_bytes: u64) {
        if self.first_timestamp == Timestamp::NONE {
            self.first_timestamp = max_timestamp;
        }
        let max_timestamp = max_timestamp.max(self.max_timestamp());
        if self.entries.last().is_none_or(|last| self.size - last.position >= run_bytes) {
            self.entries.push(IndexEntry { offset: self.end, position: self.size, max_timestamp, offset_sum: 0 });
        }
        let last = self.entries.last_mut().expect("just ensured");
        (last.max_timestamp, last.offset_sum) = (max_timestamp, last.offset_sum.wrapping_add(offsets.start.0));
        self.end = offsets.end;
        self.size += len;
    }

    /// The index as it was before `run` was added.
    pub fn before(&self, run: &Run) -> Self {
        let entries = self.entries[..self.entries.partition_point(|entry| entry.position < run.bytes.start)].to_vec();
        let mut before = Self { end: run.offsets.start, size: run.bytes.start, entries, ..*self };
        before.first_timestamp = self.first_timestamp.min(before.max_timestamp());
        before
    }

    /// Where a missing segment began, if the one that follows this closed one begins at `next`. Up to there, any offsets
    /// after the last batch are a gap that compaction has left.
    pub fn missing_from(&self, has_gaps: bool, next: Offset) -> Option<Offset> {
        let is_known = self.next_segment >= Offset(0);
        let expected = if !has_gaps {
            self.end
        } else if is_known {
            self.next_segment.max(self.end)
        } else {
            next
        };
        (expected < next).then_some(expected)
    }

    pub fn end_mark(&self) -> Mark {
        Mark { offset: self.end, segment: self.base, position: self.size }
    }

    pub fn push_batch(&mut self, batch: &BatchHeader, run_bytes: u64) {
        self.push(batch.base_offset()..batch.next_offset(), batch.size() as u64, batch.max_record_time(), run_bytes);
    }

    pub fn max_timestamp(&self) -> Timestamp {
        self.entries.last().map_or(Timestamp::NONE, |last| last.max_timestamp)
    }

    pub fn offset_sum(&self) -> i64 {
        self.entries.iter().fold(0, |sum, entry| sum.wrapping_add(entry.offset_sum))
    }

    pub fn run_at(&self, offset: Offset) -> Option<Run> {
        let later = self.entries.partition_point(|entry| entry.offset <= offset);
        let first = &self.entries[later.checked_sub(1)?];
        let (end, size) = self.entries.get(later).map_or((self.end, self.size), |next| (next.offset, next.position));
        (offset < end).then_some(Run {
            segment: self.base,
            offsets: first.offset..end,
            bytes: first.position..size,
            offset_sum: first.offset_sum,
        })
    }

    /// The start of the run that holds the byte at `position`.
    pub fn run_around(&self, position: u64) -> Offset {
        self.entries.iter().rfind(|entry| entry.position <= position).map_or(self.base, |entry| entry.offset)
    }

    /// The start of the first run that holds a record of time `target` or later.
    pub fn run_reaching(&self, target: Timestamp) -> Option<Offset> {
        let earlier = self.entries.partition_point(|entry| entry.max_timestamp < target);
        self.entries.get(earlier).map(|entry| entry.offset)
    }

    pub fn footprint(&self) -> usize {
        size_of::<Self>() + size_of::<IndexEntry>() * self.entries.capacity()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Five batches of ten records and 60 bytes, in runs of two.
    fn index() -> Index {
        let mut index = Index::empty(Offset(100));
        for (n, time) in (1..).zip([5, 30, 20, 10, 40]) {
            index.push(Offset(90 + 10 * n)..Offset(100 + 10 * n), 60, Timestamp(time), 100);
        }
        index
    }

    #[test]
    fn an_offset_finds_the_run_that_holds_it() {
        let bytes_at = |offset| index().run_at(Offset(offset)).map(|run| run.bytes);
        assert_eq!(bytes_at(99), None);
        assert_eq!(bytes_at(119), Some(0..120));
        assert_eq!(bytes_at(120), Some(120..240));
        assert_eq!(bytes_at(149), Some(240..300));
        assert_eq!(bytes_at(150), None);
    }

    #[test]
    fn a_time_finds_the_first_run_that_reaches_it_though_times_fall_back() {
        let start_for = |time| index().run_reaching(Timestamp(time));
        assert_eq!(start_for(15), Some(Offset(100)));
        assert_eq!(start_for(31), Some(Offset(140)));
        assert_eq!(start_for(41), None);
    }
}
