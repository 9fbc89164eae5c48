//! The batches of a log that are not in a segment yet.

use std::collections::VecDeque;

use crate::host::Slice;
use crate::model::{LeaderEpoch, Offset, Timestamp};
use crate::protocol::record::{BatchHeader, CheckedBatch};
use crate::storage::extent::{ReadCursor, partition_point_from_back};

/// A batch that has been assigned offsets, but is not yet in the written prefix of the log.
pub struct PendingBatch {
    pub batch: CheckedBatch,
    pub base: Offset,
    pub epoch: LeaderEpoch,
    /// Whether the batch counts as written only once it is fsynced.
    pub sync: bool,
    /// Set once the batch is in the journal, while it still waits for earlier batches.
    pub journalled: Option<Slice>,
}

impl PendingBatch {
    fn next(&self) -> Offset {
        self.base + self.batch.offset_count()
    }
}

/// A written batch, which pins the memory of its journal frame.
pub struct JournalledBatch {
    bytes: Slice,
    next: Offset,
    /// Copied from the header, which has long left the CPU cache by the time the batch is stored.
    max_timestamp: Timestamp,
}

#[derive(Clone, Copy)]
pub enum UnstoredBatch<'a> {
    Journalled(&'a JournalledBatch),
    Pending(&'a PendingBatch),
}

impl UnstoredBatch<'_> {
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

/// Invariant: `stored <= written <= end`. The journalled batches are in `stored..written`, and the pending ones in
/// `written..end`.
pub struct Tail {
    stored: Offset,
    written: Offset,
    end: Offset,
    journalled: VecDeque<JournalledBatch>,
    pending: VecDeque<PendingBatch>,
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

    pub fn push(&mut self, pending: PendingBatch) {
        assert_eq!(pending.base, self.end);
        self.end = pending.next();
        self.pending.push_back(pending);
    }

    /// Adds a batch that recovery found in the journal.
    pub fn push_replayed(&mut self, bytes: Slice, next: Offset) {
        assert!(self.pending.is_empty());
        (self.written, self.end) = (next, next);
        let max_timestamp = BatchHeader::view(&bytes).expect("a whole batch").max_record_time();
        self.journalled.push_back(JournalledBatch { bytes, next, max_timestamp });
    }

    pub fn batches(&self) -> impl Iterator<Item = UnstoredBatch<'_>> {
        self.journalled.iter().map(UnstoredBatch::Journalled).chain(self.pending.iter().map(UnstoredBatch::Pending))
    }

    pub fn written_batches(&self) -> impl Iterator<Item = UnstoredBatch<'_>> {
        self.journalled.iter().map(UnstoredBatch::Journalled)
    }

    pub fn has_batch_up_to(&self, end: Offset) -> bool {
        self.batches().next().is_some_and(|first| first.next() <= end)
    }

    /// The unwritten batches, starting with the one that contains `offset`.
    pub fn pending_from(&self, offset: Offset) -> impl Iterator<Item = &PendingBatch> {
        self.pending.range(self.pending.partition_point(|pending| pending.next() <= offset)..)
    }

    /// The journal has written the batch at `base`. Returns by how many bytes the written prefix grew.
    pub fn on_journalled(&mut self, base: Offset, bytes: Slice) -> usize {
        // The batch is no longer pending if a segment write included it and finished first.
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
            self.journalled.push_back(JournalledBatch {
                bytes,
                next: self.written,
                max_timestamp: pending.batch.max_timestamp(),
            });
        }
        grown
    }

    /// Discards the unwritten batches, and returns their total size.
    pub fn roll_back(&mut self) -> usize {
        self.end = self.written;
        std::mem::take(&mut self.pending).iter().map(|pending| pending.batch.len()).sum()
    }

    /// The last batch boundary at or before `end`, or `None` if `end` is in the stored part. Every batch must be
    /// written.
    pub fn boundary(&self, end: Offset) -> Option<Offset> {
        let last_kept = self.journalled.iter().rfind(|batch| batch.next <= end);
        (end >= self.stored).then(|| last_kept.map_or(self.stored, |batch| batch.next))
    }

    /// `end` must come from [`Self::boundary`].
    pub fn truncate(&mut self, end: Offset) {
        assert!(self.pending.is_empty() && end >= self.stored);
        while self.journalled.pop_back_if(|batch| batch.next > end).is_some() {}
        (self.written, self.end) = (end, end);
    }

    /// Frees the capacity left over from a burst.
    pub fn shrink(&mut self) {
        self.pending.shrink_to_fit();
    }

    pub fn serve(&self, cursor: &mut ReadCursor) {
        assert!(self.stored <= cursor.next && cursor.below <= self.written);
        let first = partition_point_from_back(&self.journalled, |batch| batch.next <= cursor.next);
        for batch in self.journalled.range(first..) {
            if !cursor.wants_more() {
                break;
            }
            cursor.try_take(&batch.bytes, batch.next);
        }
    }
}
