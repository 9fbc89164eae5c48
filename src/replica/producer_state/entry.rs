//! One producer's epoch, recent batches and transaction on one partition. Kafka's counterpart is `ProducerStateEntry`.

use super::{AppendDecision, SequenceError, Verified};
use crate::model::{Offset, ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::protocol::record::{BatchProducer, Marker};
use crate::protocol::wire::message;

/// An idempotent client keeps five requests in flight and may resend any of them.
const BATCHES_RETAINED: usize = 5;
/// Sequences wrap, so one that appears further back than this is treated as being ahead.
const RETRY_DISTANCE_MAX: i32 = 1 << 30;
const NO_COORDINATOR: i32 = -1;
const NO_OFFSET: Offset = Offset(-1);

message! {
    #[derive(Copy)]
    pub struct BatchMetadata {
        first: Sequence,
        last: Sequence,
        base: Offset,
        appended: Timestamp,
    }

    pub struct StoredProducer {
        id: ProducerId,
        epoch: ProducerEpoch,
        batches: Vec<BatchMetadata>,
        coordinator_epoch: i32 [0..] tag 0 = NO_COORDINATOR,
        open_from: Offset [0..] tag 1 = NO_OFFSET,
        marker: Offset [0..] tag 2 = NO_OFFSET,
        marked_at: Timestamp [0..] tag 3,
        run_first: Sequence [0..] tag 4,
        run_base: Offset [0..] tag 5 = NO_OFFSET,
    }
}

/// The producer's latest transaction state on this partition.
#[derive(Clone, Copy)]
enum LastTxn {
    Never,
    Open { first: Offset },
    Ended { marker: Offset, at: Timestamp },
}

/// The start of the gap-free range of sequences that ends with the newest batch.
#[derive(Clone, Copy)]
struct SequenceRun {
    first: Sequence,
    base: Offset,
}

impl SequenceRun {
    fn starting_with(batch: BatchMetadata) -> Self {
        Self { first: batch.first, base: batch.base }
    }
}

/// A producer's state as reported by DescribeProducers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerDescription {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    pub last_sequence: Sequence,
    pub last_write: Timestamp,
    pub coordinator_epoch: i32,
    pub open_from: Option<Offset>,
}

/// The data that an entry loses when a batch simply continues its sequence.
#[derive(Clone, Copy)]
pub struct EntryDelta {
    evicted: BatchMetadata,
    pub last_batch: Offset,
}

#[derive(Clone, Copy)]
pub struct ProducerStateEntry {
    epoch: ProducerEpoch,
    coordinator_epoch: i32,
    /// Newest first. Until there are five, the epoch's first batch, which may be a marker, fills the remaining slots.
    batches: [BatchMetadata; BATCHES_RETAINED],
    run: SequenceRun,
    transaction: LastTxn,
}

impl ProducerStateEntry {
    pub fn begin(batch: BatchProducer, base: Offset, now: Timestamp) -> Self {
        let only = BatchMetadata { first: batch.first, last: batch.last, base, appended: now };
        let transaction = if batch.is_transactional { LastTxn::Open { first: base } } else { LastTxn::Never };
        let (batches, run) = ([only; BATCHES_RETAINED], SequenceRun::starting_with(only));
        Self { epoch: batch.epoch, coordinator_epoch: NO_COORDINATOR, batches, run, transaction }
    }

    /// The entry after a marker at `offset`, given the entry `before` it.
    pub fn after_marker(before: Option<Self>, marker: Marker, offset: Offset, now: Timestamp) -> Self {
        let only = BatchMetadata { first: Sequence::NONE, last: Sequence::NONE, base: offset, appended: now };
        let before = before.filter(|it| it.epoch == marker.epoch);
        Self {
            epoch: marker.epoch,
            coordinator_epoch: marker.coordinator_epoch,
            batches: before.map_or([only; BATCHES_RETAINED], |it| it.batches),
            run: before.map_or(SequenceRun::starting_with(only), |it| it.run),
            transaction: LastTxn::Ended { marker: offset, at: now },
        }
    }

    pub fn last_write(&self) -> Timestamp {
        match self.transaction {
            LastTxn::Ended { at, .. } => at.max(self.batches[0].appended),
            _ => self.batches[0].appended,
        }
    }

    pub fn last_batch(&self) -> Offset {
        self.batches[0].base
    }

    /// The offset of the last batch or marker.
    pub fn last_offset(&self) -> Offset {
        match self.transaction {
            LastTxn::Ended { marker, .. } => marker.max(self.last_batch()),
            _ => self.last_batch(),
        }
    }

    pub fn open_from(&self) -> Option<Offset> {
        if let LastTxn::Open { first } = self.transaction { Some(first) } else { None }
    }

    pub fn is_open_under(&self, epoch: ProducerEpoch) -> bool {
        self.epoch == epoch && self.open_from().is_some()
    }

    /// Whether the verification may refer to a transaction that has since ended. Every transaction but the first is
    /// preceded by a marker. With transaction version 2 that marker has bumped the epoch, which already fences the
    /// producer.
    pub fn invalidates(&self, verified: Verified) -> bool {
        match self.transaction {
            LastTxn::Never => false,
            LastTxn::Open { first } => first >= verified.started_at,
            LastTxn::Ended { marker, .. } => marker >= verified.started_at && !verified.is_v2,
        }
    }

    /// The marker that aborts a transaction still open under an epoch before `epoch`. A coordinator that moved to that
    /// epoch without sending a marker has lost track of the transaction.
    pub fn abort_before(&self, producer: ProducerId, epoch: ProducerEpoch) -> Option<Marker> {
        let Self { epoch: own, coordinator_epoch, .. } = *self;
        let abort = Marker { producer, epoch: own, is_commit: false, coordinator_epoch };
        (own < epoch && self.open_from().is_some()).then_some(abort)
    }

    pub fn validate(&self, batch: BatchProducer, verified: Option<Verified>) -> Result<AppendDecision, SequenceError> {
        if batch.epoch < self.epoch {
            return Err(SequenceError::OldEpoch { found: batch.epoch, current: self.epoch });
        }
        if batch.first != Sequence::NONE {
            let same_epoch = batch.epoch == self.epoch;
            let is_original = |it: &&BatchMetadata| same_epoch && (it.first, it.last) == (batch.first, batch.last);
            if let Some(original) = self.batches.iter().find(is_original) {
                return Ok(AppendDecision::Duplicate(original.base, original.appended));
            }
            let expected = if same_epoch { self.batches[0].last.plus(1) } else { Sequence(0) };
            if batch.first != expected {
                return Err(SequenceError::OutOfOrder { found: batch.first, expected });
            }
        }
        match (self.transaction, verified) {
            (LastTxn::Open { .. }, _) if !batch.is_transactional => Err(SequenceError::InTransaction),
            _ if !batch.is_transactional || self.is_open_under(batch.epoch) => Ok(AppendDecision::Append),
            (_, None) => Err(SequenceError::NoTransaction),
            (LastTxn::Open { .. }, _) => Err(SequenceError::StaleVerification),
            (_, Some(verified)) if self.invalidates(verified) => Err(SequenceError::StaleVerification),
            (_, Some(_)) => Ok(AppendDecision::Append),
        }
    }

    /// An offset below which `batch` is stored, if it is older than the retained batches and the producer was already
    /// writing before `leader_start`. Only then can the producer have had more than five batches in flight, split
    /// between the leaders.
    pub fn stored_below(&self, batch: BatchProducer, leader_start: Offset) -> Option<Offset> {
        let [.., oldest] = self.batches;
        let age = oldest.first.since(batch.first);
        let is_in_run = self.run.base < oldest.base && age <= oldest.first.since(self.run.first);
        let is_older = batch.last.since(batch.first) < age && age <= RETRY_DISTANCE_MAX;
        (batch.epoch == self.epoch && self.run.base < leader_start && is_in_run && is_older).then_some(oldest.base)
    }

    /// With transaction version 2 every marker bumps the epoch, so one that does not is a repeat (KIP-1228).
    pub fn validate_marker(&self, marker: Marker, is_v2: bool) -> Result<AppendDecision, SequenceError> {
        if marker.epoch < self.epoch {
            return Err(SequenceError::OldEpoch { found: marker.epoch, current: self.epoch });
        }
        if marker.coordinator_epoch < self.coordinator_epoch {
            return Err(SequenceError::OldCoordinator {
                found: marker.coordinator_epoch,
                current: self.coordinator_epoch,
            });
        }
        match self.transaction {
            _ if !is_v2 || marker.epoch > self.epoch => Ok(AppendDecision::Append),
            LastTxn::Ended { marker, at } => Ok(AppendDecision::Duplicate(marker, at)),
            // The maximum epoch cannot be bumped, so it is exempt.
            LastTxn::Open { .. } if self.epoch.0 < i16::MAX => Err(SequenceError::LateMarker),
            LastTxn::Open { .. } | LastTxn::Never => Ok(AppendDecision::Append),
        }
    }

    fn is_continued_by(&self, batch: BatchProducer) -> bool {
        let previous = self.batches[0].last;
        batch.epoch == self.epoch && previous != Sequence::NONE && batch.first == previous.plus(1)
    }

    /// Records the batch if it changes only the list of retained batches, and returns what is needed to undo that.
    #[inline]
    pub fn record_delta(&mut self, batch: BatchProducer, base: Offset, now: Timestamp) -> Option<EntryDelta> {
        if !self.is_continued_by(batch) || (batch.is_transactional && self.open_from().is_none()) {
            return None;
        }
        let record_delta = EntryDelta { evicted: self.batches[BATCHES_RETAINED - 1], last_batch: self.last_batch() };
        self.record(batch, base, now);
        Some(record_delta)
    }

    /// The entry as it was before the batch that produced `delta`.
    pub fn undo(mut self, delta: EntryDelta) -> Self {
        self.batches.copy_within(1.., 0);
        self.batches[BATCHES_RETAINED - 1] = delta.evicted;
        self
    }

    /// Recovery may also pass a batch that was accepted after this entry had expired, and so does not continue its
    /// sequence.
    #[inline]
    pub fn record(&mut self, batch: BatchProducer, base: Offset, now: Timestamp) {
        let newest = BatchMetadata { first: batch.first, last: batch.last, base, appended: now };
        if !self.is_continued_by(batch) {
            self.run = SequenceRun::starting_with(newest);
        }
        if batch.epoch == self.epoch {
            self.batches.copy_within(..BATCHES_RETAINED - 1, 1);
            self.batches[0] = newest;
        } else {
            (self.epoch, self.batches) = (batch.epoch, [newest; BATCHES_RETAINED]);
        }
        if batch.is_transactional && self.open_from().is_none() {
            self.transaction = LastTxn::Open { first: base };
        }
    }

    pub fn describe(&self, id: ProducerId) -> ProducerDescription {
        let Self { epoch, coordinator_epoch, batches: [newest, ..], .. } = *self;
        let (last_write, open_from) = (self.last_write(), self.open_from());
        ProducerDescription { id, epoch, last_sequence: newest.last, last_write, coordinator_epoch, open_from }
    }

    pub fn store(&self, id: ProducerId) -> StoredProducer {
        let Self { epoch, coordinator_epoch, .. } = *self;
        let mut batches = self.batches.to_vec();
        batches.dedup();
        let SequenceRun { first: run_first, base: run_base } = self.run;
        let stored =
            StoredProducer { id, epoch, batches, coordinator_epoch, run_first, run_base, ..Default::default() };
        match self.transaction {
            LastTxn::Never => stored,
            LastTxn::Open { first } => StoredProducer { open_from: first, ..stored },
            LastTxn::Ended { marker, at } => StoredProducer { marker, marked_at: at, ..stored },
        }
    }

    pub fn load(stored: &StoredProducer) -> Option<(ProducerId, Self)> {
        let oldest = stored.batches.last()?;
        let batches = std::array::from_fn(|at| *stored.batches.get(at).unwrap_or(oldest));
        let transaction = match (stored.open_from, stored.marker) {
            (NO_OFFSET, NO_OFFSET) => LastTxn::Never,
            (NO_OFFSET, marker) => LastTxn::Ended { marker, at: stored.marked_at },
            (first, _) => LastTxn::Open { first },
        };
        let run = match stored.run_base {
            NO_OFFSET => SequenceRun::starting_with(*stored.batches.first()?),
            base => SequenceRun { first: stored.run_first, base },
        };
        let StoredProducer { id, epoch, coordinator_epoch, .. } = *stored;
        Some((id, Self { epoch, coordinator_epoch, batches, run, transaction }))
    }
}
