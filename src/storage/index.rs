//! A segment's combined offset and time index.

use std::ops::Range;

use super::checkpoint::LogPosition;
use crate::model::{Offset, Timestamp};
use crate::protocol::record::BatchHeader;
use crate::protocol::wire::message;
use crate::protocol::wire::stored::Stored;

message! {
    /// The start of a chunk.
    pub struct IndexEntry {
        offset: Offset,
        position: u64,
        /// The largest timestamp in the segment up to the end of this chunk, so it never decreases between entries.
        max_timestamp: Timestamp,
        /// The sum of the base offsets of the chunk's batches, which no CRC covers. Where compaction has left gaps
        /// between batches, only this detects a corrupt base offset.
        offset_sum: i64,
    }

    /// The start of a batch within a chunk, so that a lookup by timestamp need not read all of the chunk.
    pub struct TimeIndexEntry {
        /// Counted from the segment's base offset.
        offset_delta: u32,
        position: u32,
        /// The largest timestamp in the segment before this batch.
        max_timestamp: Timestamp,
    }

    /// Divides a segment into chunks of whole batches.
    pub struct Index {
        base: Offset,
        end: Offset,
        size: u64,
        /// The timestamp of the first batch that has one. `segment.ms` and `max.compaction.lag.ms` are measured from
        /// it.
        first_timestamp: Timestamp,
        entries: Vec<IndexEntry>,
        /// The base offset of the next segment when this one was closed or rewritten. Negative if unknown.
        next_segment: Offset [0..] tag 0 = Offset(-1),
        /// Any of them may be missing, which only makes a lookup read more.
        time_entries: Vec<TimeIndexEntry> [0..] tag 1,
    }
}

/// How many parts the time entries divide a chunk into.
const PARTS_PER_CHUNK: u64 = 8;

impl Stored for Index {
    const MAGIC: [u8; 4] = *b"RMIX";
    const VERSION: i16 = 0;

    /// Checks that the chunks are non-empty and contiguous from the start of the segment to its end.
    fn is_valid(&self) -> bool {
        let starts = || self.entries.iter().map(|it| (it.offset, it.position)).chain([(self.end, self.size)]);
        self.end_position().is_valid()
            && starts().next() == Some((self.base, 0))
            && starts().is_sorted_by(|one, next| one.0 < next.0 && one.1 < next.1)
            && self.entries.is_sorted_by_key(|entry| entry.max_timestamp)
            && self.time_entries.is_sorted_by(|one, next| {
                one.offset_delta < next.offset_delta
                    && one.position < next.position
                    && one.max_timestamp <= next.max_timestamp
            })
    }
}

/// The unit in which a segment is read and cached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub segment: Offset,
    pub offsets: Range<Offset>,
    pub bytes: Range<u64>,
    /// Unknown for a part of a chunk.
    pub offset_sum: Option<i64>,
}

impl Chunk {
    pub fn len(&self) -> usize {
        (self.bytes.end - self.bytes.start) as usize
    }
}

impl Index {
    pub fn empty(base: Offset) -> Self {
        Self { base, end: base, size: 0, first_timestamp: Timestamp::NONE, ..Self::default() }
    }

    /// Adds the next batch, or a corrupt range.
    pub fn push(&mut self, offsets: Range<Offset>, len: u64, max_timestamp: Timestamp, chunk_bytes: u64) {
        if self.first_timestamp == Timestamp::NONE {
            self.first_timestamp = max_timestamp;
        }
        let max_timestamp = max_timestamp.max(self.max_timestamp());
        if self.entries.last().is_none_or(|last| self.size - last.position >= chunk_bytes) {
            self.entries.push(IndexEntry { offset: self.end, position: self.size, max_timestamp, offset_sum: 0 });
        } else {
            self.push_time_entry(chunk_bytes / PARTS_PER_CHUNK);
        }
        let last = self.entries.last_mut().expect("just ensured");
        (last.max_timestamp, last.offset_sum) = (max_timestamp, last.offset_sum.wrapping_add(offsets.start.0));
        self.end = offsets.end;
        self.size += len;
    }

    fn push_time_entry(&mut self, interval: u64) {
        let chunk_start = self.entries.last().map_or(0, |last| last.position);
        let last = self.time_entries.last().map_or(0, |last| last.position.into()).max(chunk_start);
        if self.size - last >= interval
            && let (Ok(offset_delta), Ok(position)) = ((self.end.0 - self.base.0).try_into(), self.size.try_into())
        {
            self.time_entries.push(TimeIndexEntry { offset_delta, position, max_timestamp: self.max_timestamp() });
        }
    }

    /// For a reader that looks up only offsets. Time entries are most of an index's size.
    pub fn without_time_entries(self) -> Self {
        Self { time_entries: Vec::new(), ..self }
    }

    /// The index as it was before `chunk` was added.
    pub fn before(&self, chunk: &Chunk) -> Self {
        let entries = self.entries[..self.entries.partition_point(|entry| entry.position < chunk.bytes.start)].to_vec();
        let time_entries = self.time_entries[..self.time_entries_before(chunk.bytes.start)].to_vec();
        let mut before = Self { end: chunk.offsets.start, size: chunk.bytes.start, entries, time_entries, ..*self };
        before.first_timestamp = self.first_timestamp.min(before.max_timestamp());
        before
    }

    /// The base offset of a missing segment, given that the segment after this closed one begins at `next`. Any offsets
    /// between the last batch and the result are a gap left by compaction.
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

    pub fn end_position(&self) -> LogPosition {
        LogPosition { offset: self.end, segment: self.base, position: self.size }
    }

    pub fn push_batch(&mut self, batch: &BatchHeader, chunk_bytes: u64) {
        self.push(batch.base_offset()..batch.next_offset(), batch.size() as u64, batch.max_record_time(), chunk_bytes);
    }

    pub fn max_timestamp(&self) -> Timestamp {
        self.entries.last().map_or(Timestamp::NONE, |last| last.max_timestamp)
    }

    pub fn offset_sum(&self) -> i64 {
        self.entries.iter().fold(0, |sum, entry| sum.wrapping_add(entry.offset_sum))
    }

    pub fn chunk_at(&self, offset: Offset) -> Option<Chunk> {
        let later = self.entries.partition_point(|entry| entry.offset <= offset);
        let first = &self.entries[later.checked_sub(1)?];
        let (end, size) = self.entries.get(later).map_or((self.end, self.size), |next| (next.offset, next.position));
        (offset < end).then_some(Chunk {
            segment: self.base,
            offsets: first.offset..end,
            bytes: first.position..size,
            offset_sum: Some(first.offset_sum),
        })
    }

    /// The first offset of the chunk that contains the byte at `position`.
    pub fn chunk_at_position(&self, position: u64) -> Offset {
        self.entries.iter().rfind(|entry| entry.position <= position).map_or(self.base, |entry| entry.offset)
    }

    /// The first chunk that has a record with a timestamp of `target` or later.
    pub fn first_chunk_reaching(&self, target: Timestamp) -> Option<Chunk> {
        let earlier = self.entries.partition_point(|entry| entry.max_timestamp < target);
        self.chunk_at(self.entries.get(earlier)?.offset)
    }

    /// The part of such a chunk that holds the first such record. Its base offsets cannot be verified in a segment with
    /// gaps.
    pub fn narrow(&self, mut chunk: Chunk, target: Timestamp) -> Chunk {
        let within = self.time_entries_before(chunk.bytes.start + 1)..self.time_entries_before(chunk.bytes.end);
        chunk.offset_sum = None;
        for entry in &self.time_entries[within] {
            let (offset, position) = (self.base + i64::from(entry.offset_delta), entry.position.into());
            if offset <= chunk.offsets.start || offset >= chunk.offsets.end {
                break;
            }
            if entry.max_timestamp >= target {
                (chunk.offsets.end, chunk.bytes.end) = (offset, position);
                break;
            }
            (chunk.offsets.start, chunk.bytes.start) = (offset, position);
        }
        chunk
    }

    fn time_entries_before(&self, position: u64) -> usize {
        self.time_entries.partition_point(|entry| u64::from(entry.position) < position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Five batches of ten records and 60 bytes each, two per chunk.
    fn index() -> Index {
        let mut index = Index::empty(Offset(100));
        for (n, time) in (1..).zip([5, 30, 20, 10, 40]) {
            index.push(Offset(90 + 10 * n)..Offset(100 + 10 * n), 60, Timestamp(time), 100);
        }
        index
    }

    #[test]
    fn an_offset_finds_the_chunk_that_contains_it() {
        let bytes_at = |offset| index().chunk_at(Offset(offset)).map(|chunk| chunk.bytes);
        assert_eq!(bytes_at(99), None);
        assert_eq!(bytes_at(119), Some(0..120));
        assert_eq!(bytes_at(120), Some(120..240));
        assert_eq!(bytes_at(149), Some(240..300));
        assert_eq!(bytes_at(150), None);
    }

    #[test]
    fn a_timestamp_finds_the_first_chunk_that_reaches_it_even_if_timestamps_decrease() {
        let start_for = |time| index().first_chunk_reaching(Timestamp(time)).map(|chunk| chunk.offsets.start);
        assert_eq!(start_for(15), Some(Offset(100)));
        assert_eq!(start_for(31), Some(Offset(140)));
        assert_eq!(start_for(41), None);
    }

    #[test]
    fn time_entries_narrow_a_chunk_to_the_batches_that_first_reach_a_timestamp() {
        let part = |index: &Index, time| {
            let part = index.narrow(index.first_chunk_reaching(Timestamp(time)).unwrap(), Timestamp(time));
            (part.offsets.start.0..part.offsets.end.0, part.bytes)
        };
        assert_eq!(part(&index(), 5), (100..110, 0..60));
        assert_eq!(part(&index(), 6), (110..120, 60..120));
        assert_eq!(part(&index(), 40), (140..150, 240..300));
        assert_eq!(part(&index().without_time_entries(), 6), (100..120, 0..120));
        let before = index().before(&index().chunk_at(Offset(120)).unwrap());
        assert_eq!(before.time_entries, index().time_entries[..1]);
    }
}
