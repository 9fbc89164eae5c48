//! The batches of a log that are not in a segment yet.

use std::collections::VecDeque;

use crate::host::Slice;
use crate::model::{LeaderEpoch, Offset, Timestamp};
use crate::protocol::record::{BatchHeader, CheckedBatch};
use crate::storage::extent::{Reading, count_passed};

/// A batch that has its offsets, but is not yet part of the written prefix of the log.
pub struct Pending {
    pub batch: CheckedBatch,
    pub base: Offset,
    pub epoch: LeaderEpoch,
    /// Whether it counts as written only once it is synced.
    pub sync: bool,
    /// Its copy in the journal, once that is written. It still waits for the batches before it.
    pub journalled: Option<Slice>,
}

impl Pending {
    fn next(&self) -> Offset {
        self.base + self.batch.records()
    }
}

/// A written batch, pinned in the memory of its journal group.
pub struct Journalled {
    bytes: Slice,
    next: Offset,
    /// As in its header, which has long left the CPU's cache when the batch is stored.
    max_timestamp: Timestamp,
}

#[derive(Clone, Copy)]
pub enum Unstored<'a> {
    Journalled(&'a Journalled),
    Pending(&'a Pending),
}

impl Unstored<'_> {
    pub fn len(self) -> usize {
        match self {
            Self::Journalled(it) => it.bytes.len(),
            Self::Pending(it) => it.batch.len(),
        }
    }

    pub fn next(self) -> Offset {
        match self {
            Self::Journalled(it) => it.next,
            Self::Pending(it) => it.next(),
        }
    }

    pub fn max_timestamp(self) -> Timestamp {
        match self {
            Self::Journalled(it) => it.max_timestamp,
            Self::Pending(it) => it.batch.max_timestamp(),
        }
    }

    pub fn needs_sync(self) -> bool {
        matches!(self, Self::Pending(it) if it.sync)
    }

    pub fn copy_to(self, into: &mut [u8]) {
        match self {
            Self::Journalled(it) => into.copy_from_slice(&it.bytes),
            Self::Pending(it) => _ = it.batch.copy_to(into, it.base, it.epoch),
        }
    }
}

/// `stored <= written <= end`. The journalled batches lie between the first two, the pending ones between the last.
pub struct Tail {
    stored: Offset,
    written: Offset,
    end: Offset,
    journalled: VecDeque<Journalled>,
    pending: VecDeque<Pending>,
}

impl Tail {
    pub fn at(end: Offset) -> Self {
        Self { stored: end, written: end, end, journalled: VecDeque::new(), pending: VecDeque::new() }
    }

    pub fn stored(&self) -> Offset {
        self.stored
    }

    pub fn written(&self) -> Offset {
        self.written
    }

    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn push(&mut self, pending: Pending) {
        assert_eq!(pending.base, self.end);
        self.end = pending.next();
        self.pending.push_back(pending);
    }

    /// Adds a batch that recovery found in the journal.
    pub fn push_replayed(&mut self, bytes: Slice, next: Offset) {
        assert!(self.pending.is_empty());
        (self.written, self.end) = (next, next);
        let max_timestamp = BatchHeader::view(&bytes).expect("a whole batch").max_record_time();
        self.journalled.push_back(Journalled { bytes, next, max_timestamp });
    }

    pub fn batches(&self) -> impl Iterator<Item = Unstored<'_>> {
        self.journalled.iter().map(Unstored::Journalled).chain(self.pending.iter().map(Unstored::Pending))
    }

    pub fn has_batch_up_to(&self, end: Offset) -> bool {
        self.batches().next().is_some_and(|first| first.next() <= end)
    }

    /// The batches that are not written, from the one that holds `offset`.
    pub fn pending_from(&self, offset: Offset) -> impl Iterator<Item = &Pending> {
        self.pending.range(self.pending.partition_point(|pending| pending.next() <= offset)..)
    }

    /// The journal has written the batch at `base`. Returns by how many bytes the written prefix grew.
    pub fn on_journalled(&mut self, base: Offset, bytes: Slice) -> usize {
        // It is gone if a write to the segment carried it along and finished first.
        let is_first = self.pending.front().is_some_and(|first| first.base == base);
        if let Ok(at) = if is_first { Ok(0) } else { self.pending.binary_search_by_key(&base, |pending| pending.base) }
        {
            self.pending[at].journalled = Some(bytes);
        }
        self.advance()
    }

    /// The segment holds everything below `end`. Returns by how many bytes the written prefix grew.
    pub fn on_stored(&mut self, end: Offset) -> usize {
        let stored = self.journalled.partition_point(|batch| batch.next <= end);
        self.journalled.drain(..stored);
        if self.journalled.is_empty() {
            self.journalled.shrink_to_fit();
        }
        let stored = self.pending.partition_point(|pending| pending.base < end);
        let bytes: usize = self.pending.drain(..stored).map(|pending| pending.batch.len()).sum();
        self.stored = end;
        self.written = self.written.max(end);
        bytes + self.advance()
    }

    fn advance(&mut self) -> usize {
        let mut grown = 0;
        while let Some(bytes) = self.pending.front_mut().and_then(|first| first.journalled.take()) {
            let pending = self.pending.pop_front().expect("just seen");
            self.written = pending.next();
            grown += bytes.len();
            self.journalled.push_back(Journalled {
                bytes,
                next: self.written,
                max_timestamp: pending.batch.max_timestamp(),
            });
        }
        grown
    }

    /// Forgets what is not written, and returns its size.
    pub fn roll_back(&mut self) -> usize {
        self.end = self.written;
        std::mem::take(&mut self.pending).iter().map(|pending| pending.batch.len()).sum()
    }

    /// The last boundary between batches up to `end`, if that is not stored. Every batch must be written.
    pub fn boundary(&self, end: Offset) -> Option<Offset> {
        let last_kept = self.journalled.iter().rfind(|batch| batch.next <= end);
        (end >= self.stored).then(|| last_kept.map_or(self.stored, |batch| batch.next))
    }

    /// `end` is such a boundary.
    pub fn cut(&mut self, end: Offset) {
        assert!(self.pending.is_empty() && end >= self.stored);
        while self.journalled.pop_back_if(|batch| batch.next > end).is_some() {}
        (self.written, self.end) = (end, end);
    }

    /// Gives back the room of a burst.
    pub fn shrink(&mut self) {
        self.pending.shrink_to_fit();
    }

    pub fn serve(&self, reading: &mut Reading) {
        assert!(self.stored <= reading.next && reading.below <= self.written);
        let first = count_passed(&self.journalled, |batch| batch.next <= reading.next);
        for batch in self.journalled.range(first..) {
            if !reading.wants_more() {
                break;
            }
            reading.offer(&batch.bytes, batch.next);
        }
    }
}
