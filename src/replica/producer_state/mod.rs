//! A partition's producer state: deduplicates retries from idempotent producers, and tracks their transactions. Kafka's
//! counterpart is `ProducerStateManager`.

mod entry;
#[cfg(test)]
mod tests;
mod unstable;

use std::collections::VecDeque;
use std::time::Duration;

pub use self::entry::ProducerDescription;
use self::entry::{EntryDelta, ProducerStateEntry, StoredProducer};
use self::unstable::{EndingTxn, UnstableTxns};
use crate::host::{Budget, Charge};
use crate::model::{Dense, Map, Offset, ProducerEpoch, ProducerId, Sequence, Timestamp, dense_entry_bytes};
use crate::protocol::record::{BatchProducer, Marker};
use crate::protocol::wire::message;
use crate::protocol::wire::stored::{self, Stored};

/// A producer that wrote within this window may still retry, so a full table does not evict it.
pub const RETRY_WINDOW: Duration = Duration::from_secs(15 * 60);
/// The memory of one producer on one partition, including hash table overhead.
pub const ENTRY_BYTES: usize = dense_entry_bytes::<ProducerId, ProducerStateEntry>();
/// Per partition. Beyond this the oldest is dropped, and that producer is treated as unknown, as it would be in Kafka.
const REJECTED_FIRST_MAX: usize = 32;
/// How many written batches per partition can be undone. A deeper truncation rebuilds the table from the log.
const UNCOMMITTED_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppendDecision {
    Append,
    /// The batch is already in the log, with this base offset and append time.
    Duplicate(Offset, Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("the batch starts at sequence {found}, and {expected} comes next")]
    OutOfOrder { found: Sequence, expected: Sequence },
    #[error("the batch has producer epoch {found}, and the partition has seen {current}")]
    OldEpoch { found: ProducerEpoch, current: ProducerEpoch },
    #[error("this core's memory for producers is full; raise core.memory.bytes, or producer.table.max.entries if set")]
    TableFull,
    #[error("the producer has no transaction that includes the partition")]
    NoTransaction,
    #[error("a transaction of the producer has ended since its coordinator was asked")]
    StaleVerification,
    #[error("the batch is not transactional, and its producer has a transaction open")]
    InTransaction,
    #[error("the marker has coordinator epoch {found}, and the partition has seen {current}")]
    OldCoordinator { found: i32, current: i32 },
    #[error("the marker is for an earlier transaction than the one that is open")]
    LateMarker,
}

/// The coordinator's confirmation that a batch may open a transaction.
#[derive(Clone, Copy, Debug)]
pub struct Verified {
    /// The log end offset when verification started.
    pub started_at: Offset,
    pub is_v2: bool,
}

message! {
    pub struct StoredTable {
        producers: Vec<StoredProducer>,
        ending: Vec<EndingTxn> [0..] tag 0,
        /// Every batch that the table has seen starts below this offset.
        seen_below: Offset [0..] tag 1,
    }
}

impl Stored for StoredTable {
    const MAGIC: [u8; 4] = *b"RMPT";
    const VERSION: i16 = 0;
}

/// The information needed to undo an uncommitted batch.
struct Undo {
    base: Offset,
    /// A marker has no sequences.
    batch: BatchProducer,
    before: PriorState,
}

/// A producer's state before one of its batches was applied.
enum PriorState {
    Absent,
    /// The common case, which takes much less CPU cache than a full entry.
    Delta(EntryDelta),
    Full(Box<ProducerStateEntry>),
}

impl From<Option<ProducerStateEntry>> for PriorState {
    fn from(entry: Option<ProducerStateEntry>) -> Self {
        entry.map_or(Self::Absent, |entry| Self::Full(Box::new(entry)))
    }
}

impl PriorState {
    fn last_batch(&self) -> Option<Offset> {
        match self {
            Self::Absent => None,
            Self::Delta(delta) => Some(delta.last_batch),
            Self::Full(entry) => Some(entry.last_batch()),
        }
    }
}

pub struct ProducerTable {
    producers: Map<ProducerId, ProducerStateEntry>,
    unstable: UnstableTxns,
    /// Oldest first.
    uncommitted: VecDeque<Undo>,
    written: Offset,
    /// Every batch from this offset on has an [`Undo`].
    undoable_from: Offset,
    /// The first batches of unknown producers that were rejected with a retriable error. An unknown producer may start
    /// at any sequence, so without this its second batch could overtake the first, which could then never be appended.
    rejected_first: Vec<BatchProducer>,
    /// Counts the entries in all of a shard's tables.
    entries: Budget,
    charge: Charge,
}

impl ProducerTable {
    pub fn new(entries: &Budget) -> Self {
        Self {
            producers: Map::default(),
            unstable: UnstableTxns::default(),
            uncommitted: VecDeque::new(),
            written: Offset(0),
            undoable_from: Offset(0),
            rejected_first: Vec::new(),
            entries: entries.clone(),
            charge: entries.charge(0),
        }
    }

    /// Validates a batch against the producer state. `end` is the log end offset.
    pub fn validate(
        &self,
        batch: BatchProducer,
        end: Offset,
        verified: Option<Verified>,
    ) -> Result<AppendDecision, SequenceError> {
        if let Some(entry) = self.producers.get(&batch.id) {
            return entry.validate(batch, verified);
        }
        let awaited = self.rejected_first.iter().find(|first| (first.id, first.epoch) == (batch.id, batch.epoch));
        // The sequence must start at 0 if the log has never held a record, because no earlier state can have expired,
        // and with transaction version 2, where each transaction has its own epoch.
        let is_first = end == Offset(0) || verified.is_some_and(|verified| verified.is_v2);
        let expected = if is_first { Some(Sequence(0)) } else { awaited.map(|first| first.first) };
        match expected.filter(|_| batch.first != Sequence::NONE) {
            Some(expected) if batch.first != expected => {
                Err(SequenceError::OutOfOrder { found: batch.first, expected })
            }
            _ if batch.is_transactional && verified.is_none() => Err(SequenceError::NoTransaction),
            // Its transactional id exists, and must keep working when a failover has filled the memory.
            _ if verified.is_some() && self.entries.used() < self.entries.ceiling() => Ok(AppendDecision::Append),
            _ if self.entries.is_exhausted() => Err(SequenceError::TableFull),
            _ => Ok(AppendDecision::Append),
        }
    }

    /// For a batch that [`Self::validate`] reports as out of order: if it is a late retry of a batch sent before the
    /// leader epoch that began at `leader_start`, returns an offset below which it is stored.
    pub fn stored_below(&self, batch: BatchProducer, leader_start: Offset) -> Option<Offset> {
        self.producers.get(&batch.id)?.stored_below(batch, leader_start)
    }

    /// Even a full table accepts a marker, because its transaction could not end otherwise.
    pub fn validate_marker(&self, marker: Marker, is_v2: bool) -> Result<AppendDecision, SequenceError> {
        self.producers
            .get(&marker.producer)
            .map_or(Ok(AppendDecision::Append), |entry| entry.validate_marker(marker, is_v2))
    }

    /// Whether a marker for this producer would grow the table beyond its limit.
    pub fn is_full_for(&self, producer: ProducerId) -> bool {
        self.entries.is_exhausted() && !self.producers.contains_key(&producer)
    }

    pub fn invalidates(&self, producer: ProducerId, verified: Verified) -> bool {
        self.producers.get(&producer).is_some_and(|entry| entry.invalidates(verified))
    }

    /// The marker that aborts the producer's transaction, if one is open under an epoch before `epoch`.
    pub fn abort_before(&self, producer: ProducerId, epoch: ProducerEpoch) -> Option<Marker> {
        self.producers.get(&producer)?.abort_before(producer, epoch)
    }

    pub fn is_open(&self, producer: ProducerId, epoch: ProducerEpoch) -> bool {
        self.producers.get(&producer).is_some_and(|entry| entry.is_open_under(epoch))
    }

    /// The first offset of the oldest transaction whose marker is not committed.
    #[inline]
    pub fn first_unstable(&self) -> Option<Offset> {
        self.unstable.first()
    }

    pub fn describe(&self) -> Vec<ProducerDescription> {
        self.producers.iter().map(|(&id, entry)| entry.describe(id)).collect()
    }

    /// The batch was rejected before validation, so it may come after another batch that was rejected.
    pub fn on_unvalidated(&mut self, batch: BatchProducer) {
        let is_before = |it: &BatchProducer| it.id == batch.id && (it.epoch, it.first) <= (batch.epoch, batch.first);
        if !self.rejected_first.iter().any(is_before) {
            self.on_rejected(batch);
        }
    }

    /// The batch was in sequence, but was rejected with a retriable error.
    pub fn on_rejected(&mut self, batch: BatchProducer) {
        if self.producers.contains_key(&batch.id) || batch.first == Sequence::NONE {
            return;
        }
        self.rejected_first.retain(|earlier| earlier.id != batch.id);
        if self.rejected_first.len() == REJECTED_FIRST_MAX {
            self.rejected_first.remove(0);
        }
        self.rejected_first.push(batch);
    }

    /// A follower applies replicated batches without validation, even if the table is full.
    pub fn on_appended(&mut self, batch: BatchProducer, base: Offset, now: Timestamp) {
        let before = self.apply_batch(batch, base, now);
        self.uncommitted.push_back(Undo { base, batch, before });
    }

    /// Returns the first offset of the transaction that the marker ends, if it wrote to this partition.
    pub fn on_marker_appended(&mut self, marker: Marker, base: Offset, now: Timestamp) -> Option<Offset> {
        let (before, first, last) = (self.apply_marker(marker, base, now), Sequence::NONE, Sequence::NONE);
        let batch = BatchProducer { id: marker.producer, epoch: marker.epoch, first, last, is_transactional: true };
        self.uncommitted.push_back(Undo { base, batch, before: before.into() });
        before?.open_from()
    }

    /// Like [`Self::on_marker_appended`], for a marker replayed from the log.
    pub fn replay_marker(&mut self, marker: Marker, base: Offset, now: Timestamp) -> Option<Offset> {
        self.undoable_from = base + 1;
        self.apply_marker(marker, base, now)?.open_from()
    }

    /// Applies a batch replayed from the log.
    pub fn replay(&mut self, batch: BatchProducer, base: Offset, now: Timestamp) {
        self.apply_batch(batch, base, now);
        self.undoable_from = base + 1;
    }

    /// Returns the producer's previous state.
    fn apply_batch(&mut self, batch: BatchProducer, base: Offset, now: Timestamp) -> PriorState {
        let mut entry = self.producers.get_mut(&batch.id);
        if let Some(delta) = entry.as_mut().and_then(|entry| entry.record_delta(batch, base, now)) {
            return PriorState::Delta(delta);
        }
        let before = entry.as_deref().copied();
        match entry {
            Some(entry) => entry.record(batch, base, now),
            None => self.insert(batch.id, ProducerStateEntry::begin(batch, base, now)),
        }
        if batch.is_transactional && before.is_none_or(|before| before.open_from().is_none()) {
            self.unstable.on_opened(base);
        }
        before.into()
    }

    fn apply_marker(&mut self, marker: Marker, base: Offset, now: Timestamp) -> Option<ProducerStateEntry> {
        let before = self.producers.get(&marker.producer).copied();
        self.insert(marker.producer, ProducerStateEntry::after_marker(before, marker, base, now));
        if let Some(first) = before.and_then(|before| before.open_from()) {
            self.unstable.on_ended(EndingTxn { first, marker: base });
        }
        before
    }

    fn insert(&mut self, id: ProducerId, entry: ProducerStateEntry) {
        self.rejected_first.retain(|first| first.id != id);
        self.producers.reserve_one();
        self.producers.insert(id, entry);
        self.charge.set(self.producers.len());
    }

    pub fn on_written(&mut self, end: Offset) {
        self.written = end;
        if let Some(excess) = self.uncommitted.len().checked_sub(UNCOMMITTED_MAX) {
            self.discard_undos(self.uncommitted[excess].base.min(end));
        }
    }

    pub fn on_committed(&mut self, end: Offset) {
        self.unstable.on_committed(end);
        self.discard_undos(end);
    }

    fn discard_undos(&mut self, end: Offset) {
        while let Some(undo) = self.uncommitted.pop_front_if(|undo| undo.base < end) {
            self.undoable_from = undo.base + 1;
        }
    }

    /// Undoes the batches that were not written.
    pub fn roll_back(&mut self) {
        while let Some(batch) = self.undo_last(self.written) {
            self.on_rejected(batch);
        }
    }

    /// Undoes the batches from `end` on. Returns false, and changes nothing, if their undo records are gone.
    pub fn truncate(&mut self, end: Offset) -> bool {
        if end < self.undoable_from {
            return false;
        }
        while self.undo_last(end).is_some() {}
        self.written = self.written.min(end);
        true
    }

    /// Undoes the last batch, unless it is below `end`.
    fn undo_last(&mut self, end: Offset) -> Option<BatchProducer> {
        let Undo { base, batch, before } = self.uncommitted.pop_back_if(|undo| undo.base >= end)?;
        let before = match before {
            PriorState::Absent => None,
            PriorState::Delta(delta) => Some(self.producers[&batch.id].undo(delta)),
            PriorState::Full(entry) => Some(*entry),
        };
        self.unstable.undo(base, before.and_then(|before| before.open_from()));
        match before {
            Some(before) => self.producers.insert(batch.id, before),
            None => self.producers.swap_remove(&batch.id),
        };
        self.charge.set(self.producers.len());
        Some(batch)
    }

    pub fn clear(&mut self) {
        *self = Self::new(&self.entries);
    }

    /// Removes producers that have not written for `expiration`, by the broker's clock rather than record timestamps.
    /// Producers with an open transaction, or a batch that may be undone, are kept.
    pub fn expire(&mut self, now: Timestamp, expiration: Duration) {
        let first_undoable = self.uncommitted.front().map(|undo| undo.base);
        self.producers.retain(|_, entry| {
            let is_writing = first_undoable.is_some_and(|first| entry.last_offset() >= first);
            now.since(entry.last_write()) < expiration || entry.open_from().is_some() || is_writing
        });
        self.producers.trim();
        self.charge.set(self.producers.len());
        self.uncommitted.shrink_to_fit();
        self.unstable.shrink();
    }

    /// The base offset of each producer's last batch, which compaction retains so that the table can be rebuilt.
    /// Includes batches that a truncation would make the last ones again.
    pub fn last_batches(&self) -> impl Iterator<Item = Offset> {
        let earlier = self.uncommitted.iter().filter_map(|undo| undo.before.last_batch());
        self.producers.values().map(ProducerStateEntry::last_batch).chain(earlier)
    }

    pub fn snapshot(&self) -> Vec<u8> {
        stored::seal(&StoredTable {
            producers: self.producers.iter().map(|(&id, entry)| entry.store(id)).collect(),
            ending: self.unstable.ending(),
            seen_below: self.uncommitted.back().map_or(self.undoable_from, |last| last.base + 1),
        })
    }

    /// Returns false, and changes nothing, if the bytes are not a valid snapshot.
    pub fn restore(&mut self, snapshot: &[u8]) -> bool {
        let Ok(table) = stored::open::<StoredTable>(snapshot) else { return false };
        let Some(producers) = table.producers.iter().map(ProducerStateEntry::load).collect() else { return false };
        self.clear();
        self.producers = producers;
        self.producers.trim();
        self.unstable =
            UnstableTxns::new(self.producers.values().filter_map(ProducerStateEntry::open_from), table.ending);
        self.undoable_from = self.last_batches().map(|base| base + 1).fold(table.seen_below, Offset::max);
        self.charge.set(self.producers.len());
        true
    }
}
