//! What a partition knows of the idempotent producers that write to it, so that a retry is stored once, and of their
//! transactions.

mod session;
#[cfg(test)]
mod tests;
mod unstable;

use std::collections::VecDeque;
use std::time::Duration;

pub use self::session::Described;
use self::session::{Session, Step, StoredSession};
use self::unstable::{Ending, Unstable};
use crate::host::{Budget, Charge};
use crate::model::{Map, Offset, ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::protocol::record::{BatchProducer, Marker};
use crate::protocol::wire::message;
use crate::protocol::wire::stored::{self, Stored};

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
    #[error("the producer has no transaction that includes the partition")]
    NoTransaction,
    #[error("a transaction of the producer has ended since its coordinator was asked")]
    CheckVoid,
    #[error("the batch is not transactional, and its producer has a transaction open")]
    InTransaction,
    #[error("the marker has coordinator epoch {found}, and the partition has seen {current}")]
    OldCoordinator { found: i32, current: i32 },
    #[error("the marker is for an earlier transaction than the one that is open")]
    LateMarker,
}

/// The coordinator's word that a batch may open a transaction.
#[derive(Clone, Copy, Debug)]
pub struct Leave {
    /// Where the log ended before the coordinator was asked.
    pub asked_at: Offset,
    pub is_v2: bool,
}

message! {
    pub struct StoredTable {
        sessions: Vec<StoredSession>,
        ending: Vec<Ending> [0..] tag 0,
        /// Every batch that the table has seen starts below it.
        noted_below: Offset [0..] tag 1,
    }
}

impl Stored for StoredTable {
    const MAGIC: [u8; 4] = *b"RMPT";
    const VERSION: i16 = 0;
}

/// How to take back a batch that is not committed yet.
struct Undo {
    base: Offset,
    /// A marker has no sequences.
    batch: BatchProducer,
    before: Before,
}

/// What was known of a producer before one of its batches.
enum Before {
    Nothing,
    /// The usual case, which takes a fraction of a session's room in the CPU's cache.
    Step(Step),
    Session(Box<Session>),
}

impl From<Option<Session>> for Before {
    fn from(session: Option<Session>) -> Self {
        session.map_or(Self::Nothing, |session| Self::Session(Box::new(session)))
    }
}

impl Before {
    fn last_batch(&self) -> Option<Offset> {
        match self {
            Self::Nothing => None,
            Self::Step(step) => Some(step.last_batch),
            Self::Session(session) => Some(session.last_batch()),
        }
    }
}

pub struct ProducerTable {
    sessions: Map<ProducerId, Session>,
    unstable: Unstable,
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
            unstable: Unstable::default(),
            uncommitted: VecDeque::new(),
            written: Offset(0),
            undoable_from: Offset(0),
            turned_away: Vec::new(),
            entries: entries.clone(),
            charge: entries.charge(0),
        }
    }

    /// Decides on a batch for a log that ends at `end`.
    pub fn judge(&self, batch: BatchProducer, end: Offset, leave: Option<Leave>) -> Result<Verdict, Refusal> {
        if let Some(session) = self.sessions.get(&batch.id) {
            return session.judge(batch, leave);
        }
        let awaited = self.turned_away.iter().find(|first| (first.id, first.epoch) == (batch.id, batch.epoch));
        // A log that has never held a record cannot have forgotten the producer's earlier ones, and under the second
        // protocol each transaction has an epoch of its own.
        let is_first = end == Offset(0) || leave.is_some_and(|leave| leave.is_v2);
        let expected = if is_first { Some(Sequence(0)) } else { awaited.map(|first| first.first) };
        match expected.filter(|_| batch.first != Sequence::NONE) {
            Some(expected) if batch.first != expected => Err(Refusal::OutOfOrder { found: batch.first, expected }),
            _ if batch.is_transactional && leave.is_none() => Err(Refusal::NoTransaction),
            _ if self.entries.is_spent() => Err(Refusal::TableFull),
            _ => Ok(Verdict::Append),
        }
    }

    /// For a batch that [`Self::judge`] finds out of order: an offset below which it is stored, if it is a late retry
    /// from before the leader that began at `leader_start`.
    pub fn stored_below(&self, batch: BatchProducer, leader_start: Offset) -> Option<Offset> {
        self.sessions.get(&batch.id)?.stored_below(batch, leader_start)
    }

    /// A full table takes a marker all the same, because its transaction could not end otherwise.
    pub fn judge_marker(&self, marker: Marker, is_v2: bool) -> Result<Verdict, Refusal> {
        self.sessions.get(&marker.producer).map_or(Ok(Verdict::Append), |session| session.judge_marker(marker, is_v2))
    }

    /// Whether a marker of this producer would make the table outgrow its limit.
    pub fn is_full_for(&self, producer: ProducerId) -> bool {
        self.entries.is_spent() && !self.sessions.contains_key(&producer)
    }

    pub fn voids(&self, producer: ProducerId, leave: Leave) -> bool {
        self.sessions.get(&producer).is_some_and(|session| session.voids(leave))
    }

    /// What aborts the producer's transaction, if that is open under an epoch before `epoch`.
    pub fn abort_before(&self, producer: ProducerId, epoch: ProducerEpoch) -> Option<Marker> {
        self.sessions.get(&producer)?.abort_before(producer, epoch)
    }

    pub fn is_open(&self, producer: ProducerId, epoch: ProducerEpoch) -> bool {
        self.sessions.get(&producer).is_some_and(|session| session.is_open_under(epoch))
    }

    /// The first offset of the oldest transaction whose marker is not committed.
    #[inline]
    pub fn first_unstable(&self) -> Option<Offset> {
        self.unstable.first()
    }

    pub fn describe(&self) -> Vec<Described> {
        self.sessions.iter().map(|(&id, session)| session.describe(id)).collect()
    }

    /// The batch could not be taken for now, and may itself lie behind one that was turned away.
    pub fn on_unjudged(&mut self, batch: BatchProducer) {
        let is_before = |it: &BatchProducer| it.id == batch.id && (it.epoch, it.first) <= (batch.epoch, batch.first);
        if !self.turned_away.iter().any(is_before) {
            self.on_turned_away(batch);
        }
    }

    /// The batch was in order, but could not be taken for now.
    pub fn on_turned_away(&mut self, batch: BatchProducer) {
        if self.sessions.contains_key(&batch.id) || batch.first == Sequence::NONE {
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

    /// Returns the first offset of the transaction that the marker ends, if that has written here.
    pub fn on_marked(&mut self, marker: Marker, base: Offset, now: Timestamp) -> Option<Offset> {
        let (before, first, last) = (self.note_marker(marker, base, now), Sequence::NONE, Sequence::NONE);
        let batch = BatchProducer { id: marker.producer, epoch: marker.epoch, first, last, is_transactional: true };
        self.uncommitted.push_back(Undo { base, batch, before: before.into() });
        before?.open_from()
    }

    /// As [`Self::on_marked`], for a marker that was found in the log.
    pub fn replay_marker(&mut self, marker: Marker, base: Offset, now: Timestamp) -> Option<Offset> {
        self.undoable_from = base + 1;
        self.note_marker(marker, base, now)?.open_from()
    }

    /// Takes note of a batch that was found in the log.
    pub fn replay(&mut self, batch: BatchProducer, base: Offset, now: Timestamp) {
        self.note(batch, base, now);
        self.undoable_from = base + 1;
    }

    /// Returns what was known of the producer before.
    fn note(&mut self, batch: BatchProducer, base: Offset, now: Timestamp) -> Before {
        let mut session = self.sessions.get_mut(&batch.id);
        if let Some(step) = session.as_mut().and_then(|session| session.step(batch, base, now)) {
            return Before::Step(step);
        }
        let before = session.as_deref().copied();
        match session {
            Some(session) => session.record(batch, base, now),
            None => self.insert(batch.id, Session::begin(batch, base, now)),
        }
        if batch.is_transactional && before.is_none_or(|before| before.open_from().is_none()) {
            self.unstable.on_opened(base);
        }
        before.into()
    }

    fn note_marker(&mut self, marker: Marker, base: Offset, now: Timestamp) -> Option<Session> {
        let before = self.sessions.get(&marker.producer).copied();
        self.insert(marker.producer, Session::marked(before, marker, base, now));
        if let Some(first) = before.and_then(|before| before.open_from()) {
            self.unstable.on_ended(Ending { first, marker: base });
        }
        before
    }

    fn insert(&mut self, id: ProducerId, session: Session) {
        self.turned_away.retain(|first| first.id != id);
        self.sessions.insert(id, session);
        self.charge.set(self.sessions.len());
    }

    pub fn on_written(&mut self, end: Offset) {
        self.written = end;
        if let Some(excess) = self.uncommitted.len().checked_sub(UNCOMMITTED_MAX) {
            self.forget_undos(self.uncommitted[excess].base.min(end));
        }
    }

    pub fn on_committed(&mut self, end: Offset) {
        self.unstable.on_committed(end);
        self.forget_undos(end);
    }

    fn forget_undos(&mut self, end: Offset) {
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
        let Undo { base, batch, before } = self.uncommitted.pop_back_if(|undo| undo.base >= end)?;
        let before = match before {
            Before::Nothing => None,
            Before::Step(step) => Some(self.sessions[&batch.id].before(step)),
            Before::Session(session) => Some(*session),
        };
        self.unstable.undo(base, before.and_then(|before| before.open_from()));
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
    /// One with an open transaction stays.
    pub fn expire(&mut self, now: Timestamp, silence: Duration) {
        let is_writing = |id: &ProducerId| self.uncommitted.iter().any(|undo| undo.batch.id == *id);
        self.sessions
            .retain(|id, it| now.since(it.last_write()) < silence || it.open_from().is_some() || is_writing(id));
        if self.sessions.len() < self.charge.amount() {
            self.sessions.shrink_to_fit();
            self.charge.set(self.sessions.len());
        }
        self.uncommitted.shrink_to_fit();
        self.unstable.shrink();
    }

    /// The base offset of each producer's last batch, which compaction keeps so that the table can be rebuilt.
    /// That includes those which a cut would make the last again.
    pub fn last_batches(&self) -> impl Iterator<Item = Offset> {
        let earlier = self.uncommitted.iter().filter_map(|undo| undo.before.last_batch());
        self.sessions.values().map(Session::last_batch).chain(earlier)
    }

    pub fn snapshot(&self) -> Vec<u8> {
        stored::seal(&StoredTable {
            sessions: self.sessions.iter().map(|(&id, session)| session.store(id)).collect(),
            ending: self.unstable.ending(),
            noted_below: self.uncommitted.back().map_or(self.undoable_from, |last| last.base + 1),
        })
    }

    /// Returns false, having changed nothing, if the bytes are no snapshot.
    pub fn restore(&mut self, snapshot: &[u8]) -> bool {
        let Ok(table) = stored::open::<StoredTable>(snapshot) else { return false };
        let Some(sessions) = table.sessions.iter().map(Session::load).collect() else { return false };
        self.clear();
        self.sessions = sessions;
        self.unstable = Unstable::new(self.sessions.values().filter_map(Session::open_from), table.ending);
        self.undoable_from = self.last_batches().map(|base| base + 1).fold(table.noted_below, Offset::max);
        self.charge.set(self.sessions.len());
        true
    }
}
