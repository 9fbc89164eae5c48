//! What a log keeps in memory.

use std::ops::Range;

use super::cut::Unfinished;
use super::life::Life;
use super::snapshot::Trimmed;
use super::tail::Tail;
use crate::model::{Offset, PartitionId, Timestamp};
use crate::storage::aborts::Aborts;
use crate::storage::checkpoint::{Known, Mark};
use crate::storage::corruption::Corruption;
use crate::storage::epochs::Epochs;
use crate::storage::index::Index;
use crate::storage::tenancy::Lease;

pub struct State {
    /// Raised when a write fails or a segment is cut. Completions of an earlier one are ignored.
    pub generation: u32,
    /// The one that `partition.meta` gets, after which journal entries and marks of an earlier one are ignored. It lags
    /// while those are still needed.
    pub kept_generation: u32,
    /// Counts truncations, and `stored_cuts` those among them that the segments or the ledger may have felt.
    pub truncations: u64,
    pub stored_cuts: u64,
    /// A truncation that has happened in memory, and not yet on the disk.
    pub unfinished: Option<Unfinished>,
    /// Set by a failed write, to the room that the repair must find on the disk.
    pub failed: Option<u64>,
    pub life: Life,
    /// Without it nothing of the log may reach the disk.
    pub lease: Option<Lease>,
    pub folder: Folder,
    pub trimmed: Trimmed,
    /// The segment in which the snapshot on disk ends. Recovery needs nothing of those before it.
    pub snapshot_segment: Offset,
    /// No snapshot on disk covers a batch from here on.
    pub snapshot_end: Offset,
    pub closed: Vec<Closed>,
    /// The offset in the name of the start marker, if there is one.
    pub start_marker: Option<Offset>,
    /// Missing until the first batch is stored, and in the middle of a roll.
    pub active: Option<Active>,
    pub tail: Tail,
    pub epochs: Epochs,
    pub aborts: Aborts,
    /// A task is moving aborted transactions to their pages.
    pub paging: bool,
    /// The folder may hold pages that are not listed in `aborts`.
    pub has_stray_pages: bool,
    /// The high watermark. Retention and compaction stay below it.
    pub committed: Offset,
    /// Every replica has the records below it.
    pub replicated: Offset,
    /// The ledger has the batches below it from the disk, and so cannot say what a cut among them would uncover.
    /// Compaction waits until they are committed.
    pub replayed_end: Offset,
    pub corruption: Corruption,
    /// Another replica needs a copy that is compacted this far, for its repair.
    pub compaction_wanted_below: Offset,
    /// Holds transactions whose markers may lie in the damage that follows it.
    pub doubted: Range<Offset>,
    /// How far the segments are synced.
    pub synced: Mark,
    /// The end of the last batch that goes past the journal. A task stores the log until it gets there.
    pub direct_end: Offset,
    pub storing: bool,
    /// The end of the last such batch that is not synced as it is written.
    pub lazy_direct_end: Offset,
    /// Counts towards `flush.messages`.
    pub records_since_sync: u64,
    pub unsnapshotted_bytes: u64,
}

impl State {
    pub fn empty(lease: Option<Lease>) -> Self {
        Self {
            generation: 0,
            kept_generation: 0,
            truncations: 0,
            stored_cuts: 0,
            unfinished: None,
            failed: None,
            life: Life::Open,
            lease,
            folder: Folder::Missing,
            trimmed: Trimmed::default(),
            snapshot_segment: Offset(0),
            snapshot_end: Offset(0),
            closed: Vec::new(),
            start_marker: None,
            active: None,
            tail: Tail::at(Offset(0)),
            epochs: Epochs::default(),
            aborts: Aborts::default(),
            paging: false,
            has_stray_pages: false,
            committed: Offset(0),
            replicated: Offset(0),
            replayed_end: Offset(0),
            corruption: Corruption::default(),
            compaction_wanted_below: Offset(0),
            doubted: Default::default(),
            synced: Mark::default(),
            direct_end: Offset(0),
            storing: false,
            lazy_direct_end: Offset(0),
            records_since_sync: 0,
            unsnapshotted_bytes: 0,
        }
    }

    pub fn stored_bytes(&self) -> u64 {
        self.closed.iter().map(|closed| closed.size).chain(self.active.iter().map(|active| active.index.size)).sum()
    }

    /// Where the segments begin, which the log's start may lie beyond.
    pub fn first_stored(&self) -> Offset {
        let active = self.active.as_ref().map(|active| active.index.base);
        self.closed.first().map(|first| first.base).or(active).unwrap_or(self.tail.stored())
    }

    pub fn start(&self) -> Offset {
        self.first_stored().max(self.trimmed.start)
    }

    pub fn committed(&self) -> Offset {
        self.committed.max(self.start())
    }

    pub fn known(&self, log: PartitionId) -> Known {
        if let Some(unfinished) = &self.unfinished {
            return unfinished.before.clone();
        }
        let mark = self.synced.clone();
        let (committed, start) = (self.committed.min(mark.offset), self.trimmed.start.min(mark.offset));
        Known { log, generation: self.kept_generation, mark, committed, start }
    }

    /// The base of the segment after the `nth` closed one.
    pub fn end_of_closed(&self, nth: usize) -> Offset {
        let active = || self.active.as_ref().map_or(self.tail.stored(), |active| active.index.base);
        self.closed.get(nth + 1).map_or_else(active, |next| next.base)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Folder {
    /// A folder of that name may still be a deleted topic's.
    Missing,
    /// Made by this log, and not yet known to be durable.
    Claimed,
    Ready,
}

/// A segment that is complete, synced and indexed on disk.
pub struct Closed {
    pub base: Offset,
    pub size: u64,
    /// Known once its index has been seen.
    pub summary: Option<Summary>,
}

#[derive(Clone, Copy)]
pub struct Summary {
    pub first_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub offset_sum: i64,
    /// From when the segment's age counts. If no record has a time, that is when we first saw its index.
    pub aged_from: Timestamp,
}

impl Summary {
    pub fn of(index: &Index, now: Timestamp) -> Self {
        let max_timestamp = index.max_timestamp();
        let aged_from = if max_timestamp == Timestamp::NONE && index.size > 0 { now } else { max_timestamp };
        Self { first_timestamp: index.first_timestamp, max_timestamp, offset_sum: index.offset_sum(), aged_from }
    }
}

impl Closed {
    pub fn new(index: &Index, now: Timestamp) -> Self {
        Self { base: index.base, size: index.size, summary: Some(Summary::of(index, now)) }
    }

    pub fn summary(&self) -> Summary {
        self.summary.expect("the caller has had the segments summarised")
    }
}

pub struct Active {
    pub index: Index,
    /// The length of the file, whose bytes after the last batch are zeros.
    pub reserved: u64,
}

impl Active {
    pub fn empty(base: Offset) -> Self {
        Self { index: Index::empty(base), reserved: 0 }
    }

    pub fn end(&self) -> Mark {
        self.index.end_mark()
    }
}
