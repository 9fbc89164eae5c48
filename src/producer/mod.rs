//! What a partition knows of the idempotent producers that write to it, so that a retry is stored once.

mod session;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use self::session::{Session, StoredTable};
use crate::host::{Budget, Charge};
use crate::model::{Map, Offset, ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::record::BatchProducer;
use crate::wire::stored;

/// A producer that has written this lately may still retry, so a full table does not evict it.
pub const RETRY_WINDOW: Duration = Duration::from_secs(15 * 60);
/// What one producer on one partition costs, with the slack of its hash table.
pub const ENTRY_BYTES: usize = 2 * size_of::<(u64, ProducerId, Session)>();
/// For each partition. Beyond it the oldest is forgotten, and that producer is as unknown as it is to Kafka.
const TURNED_AWAY_MAX: usize = 32;
/// How many written batches of a partition can be taken back. A cut that goes further has the table rebuilt from the log.
const UNCOMMITTED_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Append,
    /// The batch is in the log already, from this offset on and since this time.
    Duplicate(Offset, Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the batch starts at sequence {found}, and {expected} comes next")]
    OutOfOrder { found: Sequence, expected: Sequence },
    #[error("the batch has producer epoch {found}, and the partition has seen {current}")]
    OldEpoch { found: ProducerEpoch, current: ProducerEpoch },
    #[error("this core remembers as many producers as producer.table.max.entries allows")]
    TableFull,
}

/// How to take back a batch that is not committed yet.
struct Undo {
    base: Offset,
    batch: BatchProducer,
    before: Option<Session>,
}

pub struct ProducerTable {
    sessions: Map<ProducerId, Session>,
    /// Oldest first.
    uncommitted: VecDeque<Undo>,
    written: Offset,
    /// Every batch from here on has its [`Undo`].
    undoable_from: Offset,
    /// The first batches of unknown producers that were told to retry. An unknown producer may start at any sequence,
    /// so without this its second batch could overtake the first, which could then never be stored.
    turned_away: Vec<BatchProducer>,
    /// Counts the sessions of all of a shard's tables.
    entries: Budget,
    charge: Charge,
}

impl ProducerTable {
    pub fn new(entries: &Budget) -> Self {
        Self {
            sessions: Map::default(),
            uncommitted: VecDeque::new(),
            written: Offset(0),
            undoable_from: Offset(0),
            turned_away: Vec::new(),
            entries: entries.clone(),
            charge: entries.charge(0),
        }
    }

    /// Decides on a batch for a log that ends at `end`.
    pub fn judge(&self, batch: BatchProducer, end: Offset) -> Result<Verdict, Refusal> {
        if let Some(session) = self.sessions.get(&batch.id) {
            return session.judge(batch);
        }
        let awaited = self.turned_away.iter().find(|first| (first.id, first.epoch) == (batch.id, batch.epoch));
        // A log that has never held a record cannot have forgotten the producer's earlier ones.
        let expected = if end == Offset(0) { Some(Sequence(0)) } else { awaited.map(|first| first.first) };
        match expected {
            Some(expected) if batch.first != expected => Err(Refusal::OutOfOrder { found: batch.first, expected }),
            _ if self.entries.is_spent() => Err(Refusal::TableFull),
            _ => Ok(Verdict::Append),
        }
    }

    /// The batch was in order, but could not be taken for now.
    pub fn on_turned_away(&mut self, batch: BatchProducer) {
        if self.sessions.contains_key(&batch.id) {
            return;
        }
        self.turned_away.retain(|earlier| earlier.id != batch.id);
        if self.turned_away.len() == TURNED_AWAY_MAX {
            self.turned_away.remove(0);
        }
        self.turned_away.push(batch);
    }

    /// A follower notes its copies without judging them, however full the table is.
    pub fn on_appended(&mut self, batch: BatchProducer, base: Offset, now: Timestamp) {
        let before = self.note(batch, base, now);
        self.uncommitted.push_back(Undo { base, batch, before });
    }

    /// Takes note of a batch that was found in the log.
    pub fn replay(&mut self, batch: BatchProducer, base: Offset, now: Timestamp) {
        self.note(batch, base, now);
        self.undoable_from = base + 1;
    }

    /// Returns what was known of the producer before.
    fn note(&mut self, batch: BatchProducer, base: Offset, now: Timestamp) -> Option<Session> {
        if let Some(session) = self.sessions.get_mut(&batch.id) {
            let before = *session;
            session.record(batch, base, now);
            return Some(before);
        }
        self.turned_away.retain(|first| first.id != batch.id);
        self.sessions.insert(batch.id, Session::begin(batch, base, now));
        self.charge.set(self.sessions.len());
        None
    }

    pub fn on_written(&mut self, end: Offset) {
        self.written = end;
        if let Some(excess) = self.uncommitted.len().checked_sub(UNCOMMITTED_MAX) {
            self.on_committed(self.uncommitted[excess].base.min(end));
        }
    }

    pub fn on_committed(&mut self, end: Offset) {
        while let Some(undo) = self.uncommitted.pop_front_if(|undo| undo.base < end) {
            self.undoable_from = undo.base + 1;
        }
    }

    /// Forgets the batches that are not written.
    pub fn roll_back(&mut self) {
        while let Some(batch) = self.undo_last(self.written) {
            self.on_turned_away(batch);
        }
    }

    /// Forgets the batches from `end` on. Returns false, having changed nothing, if it no longer knows how.
    pub fn cut(&mut self, end: Offset) -> bool {
        if end < self.undoable_from {
            return false;
        }
        while self.undo_last(end).is_some() {}
        self.written = self.written.min(end);
        true
    }

    /// Takes back the last batch, unless it lies below `end`.
    fn undo_last(&mut self, end: Offset) -> Option<BatchProducer> {
        let Undo { batch, before, .. } = self.uncommitted.pop_back_if(|undo| undo.base >= end)?;
        match before {
            Some(before) => self.sessions.insert(batch.id, before),
            None => self.sessions.swap_remove(&batch.id),
        };
        self.charge.set(self.sessions.len());
        Some(batch)
    }

    pub fn clear(&mut self) {
        *self = Self::new(&self.entries);
    }

    /// Forgets the producers that have been silent for `silence`, by the broker's clock and not by their records'.
    pub fn expire(&mut self, now: Timestamp, silence: Duration) {
        let is_writing = |id: &ProducerId| self.uncommitted.iter().any(|undo| undo.batch.id == *id);
        self.sessions.retain(|id, session| now.since(session.last_write()) < silence || is_writing(id));
        if self.sessions.len() < self.charge.amount() {
            self.sessions.shrink_to_fit();
            self.charge.set(self.sessions.len());
        }
        self.uncommitted.shrink_to_fit();
    }

    /// The base offset of each producer's last batch, which compaction keeps so that the table can be rebuilt.
    /// That includes those which a cut would make the last again.
    pub fn last_batches(&self) -> impl Iterator<Item = Offset> {
        let earlier = self.uncommitted.iter().filter_map(|undo| undo.before.as_ref());
        self.sessions.values().chain(earlier).map(Session::last_batch)
    }

    pub fn snapshot(&self) -> Vec<u8> {
        stored::seal(&StoredTable { sessions: self.sessions.iter().map(|(&id, session)| session.store(id)).collect() })
    }

    /// Returns false, having changed nothing, if the bytes are no snapshot.
    pub fn restore(&mut self, snapshot: &[u8]) -> bool {
        let table = stored::open::<StoredTable>(snapshot).ok();
        let Some(sessions) = table.and_then(|table| table.sessions.iter().map(Session::load).collect()) else {
            return false;
        };
        self.clear();
        self.sessions = sessions;
        self.undoable_from = self.last_batches().max().map_or(Offset(0), |base| base + 1);
        self.charge.set(self.sessions.len());
        true
    }
}
