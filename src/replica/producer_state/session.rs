//! One producer's epoch, last batches and transaction on one partition.

use super::{Leave, Refusal, Verdict};
use crate::model::{Offset, ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::protocol::record::{BatchProducer, Marker};
use crate::protocol::wire::message;

/// An idempotent client keeps five requests in flight and may resend any of them.
const BATCHES_REMEMBERED: usize = 5;
/// Sequences wrap, so one that seems further back than this is taken to lie ahead.
const RETRY_DISTANCE_MAX: i32 = 1 << 30;
const NO_COORDINATOR: i32 = -1;
const NOWHERE: Offset = Offset(-1);

message! {
    #[derive(Copy)]
    pub struct Remembered {
        first: Sequence,
        last: Sequence,
        base: Offset,
        appended: Timestamp,
    }

    pub struct StoredSession {
        id: ProducerId,
        epoch: ProducerEpoch,
        batches: Vec<Remembered>,
        coordinator_epoch: i32 [0..] tag 0 = NO_COORDINATOR,
        open_from: Offset [0..] tag 1 = NOWHERE,
        marker: Offset [0..] tag 2 = NOWHERE,
        marked_at: Timestamp [0..] tag 3,
        run_first: Sequence [0..] tag 4,
        run_base: Offset [0..] tag 5 = NOWHERE,
    }
}

/// The last that the partition has seen of the producer's transactions.
#[derive(Clone, Copy)]
enum Transaction {
    Never,
    Open { first: Offset },
    Ended { marker: Offset, at: Timestamp },
}

/// Where the batches begin that lead up to the newest without a gap in their sequences.
#[derive(Clone, Copy)]
struct Run {
    first: Sequence,
    base: Offset,
}

impl Run {
    fn starting_with(batch: Remembered) -> Self {
        Self { first: batch.first, base: batch.base }
    }
}

/// What an operator is told of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Described {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    pub last_sequence: Sequence,
    pub last_write: Timestamp,
    pub coordinator_epoch: i32,
    pub open_from: Option<Offset>,
}

/// All that a session loses by a batch that merely follows the one before it.
#[derive(Clone, Copy)]
pub struct Step {
    forgotten: Remembered,
    pub last_batch: Offset,
}

#[derive(Clone, Copy)]
pub struct Session {
    epoch: ProducerEpoch,
    coordinator_epoch: i32,
    /// Newest first. Until there have been five, the epoch's first batch fills the rest. That may be a marker.
    batches: [Remembered; BATCHES_REMEMBERED],
    run: Run,
    transaction: Transaction,
}

impl Session {
    pub fn begin(batch: BatchProducer, base: Offset, now: Timestamp) -> Self {
        let only = Remembered { first: batch.first, last: batch.last, base, appended: now };
        let transaction = if batch.is_transactional { Transaction::Open { first: base } } else { Transaction::Never };
        let (batches, run) = ([only; BATCHES_REMEMBERED], Run::starting_with(only));
        Self { epoch: batch.epoch, coordinator_epoch: NO_COORDINATOR, batches, run, transaction }
    }

    /// The session that a marker at `offset` leaves, given the one that it found.
    pub fn marked(before: Option<Self>, marker: Marker, offset: Offset, now: Timestamp) -> Self {
        let only = Remembered { first: Sequence::NONE, last: Sequence::NONE, base: offset, appended: now };
        let before = before.filter(|it| it.epoch == marker.epoch);
        Self {
            epoch: marker.epoch,
            coordinator_epoch: marker.coordinator_epoch,
            batches: before.map_or([only; BATCHES_REMEMBERED], |it| it.batches),
            run: before.map_or(Run::starting_with(only), |it| it.run),
            transaction: Transaction::Ended { marker: offset, at: now },
        }
    }

    pub fn last_write(&self) -> Timestamp {
        match self.transaction {
            Transaction::Ended { at, .. } => at.max(self.batches[0].appended),
            _ => self.batches[0].appended,
        }
    }

    pub fn last_batch(&self) -> Offset {
        self.batches[0].base
    }

    pub fn open_from(&self) -> Option<Offset> {
        if let Transaction::Open { first } = self.transaction { Some(first) } else { None }
    }

    pub fn is_open_under(&self, epoch: ProducerEpoch) -> bool {
        self.epoch == epoch && self.open_from().is_some()
    }

    /// Whether the coordinator's word may be about a transaction that has ended since. A marker lies before every
    /// beginning but the first. Under the second protocol that marker has raised the epoch, which fences by itself.
    pub fn voids(&self, leave: Leave) -> bool {
        match self.transaction {
            Transaction::Never => false,
            Transaction::Open { first } => first >= leave.asked_at,
            Transaction::Ended { marker, .. } => marker >= leave.asked_at && !leave.is_v2,
        }
    }

    /// What aborts a transaction that is still open under an epoch before `epoch`. A coordinator that has gone on to
    /// that epoch without sending a marker has forgotten the transaction.
    pub fn abort_before(&self, producer: ProducerId, epoch: ProducerEpoch) -> Option<Marker> {
        let Self { epoch: own, coordinator_epoch, .. } = *self;
        let abort = Marker { producer, epoch: own, is_commit: false, coordinator_epoch };
        (own < epoch && self.open_from().is_some()).then_some(abort)
    }

    pub fn judge(&self, batch: BatchProducer, leave: Option<Leave>) -> Result<Verdict, Refusal> {
        if batch.epoch < self.epoch {
            return Err(Refusal::OldEpoch { found: batch.epoch, current: self.epoch });
        }
        if batch.first != Sequence::NONE {
            let same_epoch = batch.epoch == self.epoch;
            let is_original = |it: &&Remembered| same_epoch && (it.first, it.last) == (batch.first, batch.last);
            if let Some(original) = self.batches.iter().find(is_original) {
                return Ok(Verdict::Duplicate(original.base, original.appended));
            }
            let expected = if same_epoch { self.batches[0].last.plus(1) } else { Sequence(0) };
            if batch.first != expected {
                return Err(Refusal::OutOfOrder { found: batch.first, expected });
            }
        }
        match (self.transaction, leave) {
            (Transaction::Open { .. }, _) if !batch.is_transactional => Err(Refusal::InTransaction),
            _ if !batch.is_transactional || self.is_open_under(batch.epoch) => Ok(Verdict::Append),
            (_, None) => Err(Refusal::NoTransaction),
            (Transaction::Open { .. }, _) => Err(Refusal::CheckVoid),
            (_, Some(leave)) if self.voids(leave) => Err(Refusal::CheckVoid),
            (_, Some(_)) => Ok(Verdict::Append),
        }
    }

    /// An offset below which `batch` is stored, if it is older than those remembered, and the producer was already
    /// writing before `leader_start`. Only then can it have had more than five in flight: some to each leader.
    pub fn stored_below(&self, batch: BatchProducer, leader_start: Offset) -> Option<Offset> {
        let [.., oldest] = self.batches;
        let age = oldest.first.since(batch.first);
        let is_in_run = self.run.base < oldest.base && age <= oldest.first.since(self.run.first);
        let is_older = batch.last.since(batch.first) < age && age <= RETRY_DISTANCE_MAX;
        (batch.epoch == self.epoch && self.run.base < leader_start && is_in_run && is_older).then_some(oldest.base)
    }

    /// Under the second protocol a marker raises the epoch, so one that does not has been here before (KIP-1228).
    pub fn judge_marker(&self, marker: Marker, is_v2: bool) -> Result<Verdict, Refusal> {
        if marker.epoch < self.epoch {
            return Err(Refusal::OldEpoch { found: marker.epoch, current: self.epoch });
        }
        if marker.coordinator_epoch < self.coordinator_epoch {
            return Err(Refusal::OldCoordinator { found: marker.coordinator_epoch, current: self.coordinator_epoch });
        }
        match self.transaction {
            _ if !is_v2 || marker.epoch > self.epoch => Ok(Verdict::Append),
            Transaction::Ended { marker, at } => Ok(Verdict::Duplicate(marker, at)),
            // No marker could raise the last epoch.
            Transaction::Open { .. } if self.epoch.0 < i16::MAX => Err(Refusal::LateMarker),
            Transaction::Open { .. } | Transaction::Never => Ok(Verdict::Append),
        }
    }

    fn is_continued_by(&self, batch: BatchProducer) -> bool {
        let previous = self.batches[0].last;
        batch.epoch == self.epoch && previous != Sequence::NONE && batch.first == previous.plus(1)
    }

    /// Records the batch if it changes nothing but the batches that are remembered.
    #[inline]
    pub fn step(&mut self, batch: BatchProducer, base: Offset, now: Timestamp) -> Option<Step> {
        if !self.is_continued_by(batch) || (batch.is_transactional && self.open_from().is_none()) {
            return None;
        }
        let step = Step { forgotten: self.batches[BATCHES_REMEMBERED - 1], last_batch: self.last_batch() };
        self.record(batch, base, now);
        Some(step)
    }

    /// The session as it was before its last step.
    pub fn before(mut self, step: Step) -> Self {
        self.batches.copy_within(1.., 0);
        self.batches[BATCHES_REMEMBERED - 1] = step.forgotten;
        self
    }

    /// Recovery may also show it a batch that was accepted after this session had expired, and does not follow it.
    #[inline]
    pub fn record(&mut self, batch: BatchProducer, base: Offset, now: Timestamp) {
        let newest = Remembered { first: batch.first, last: batch.last, base, appended: now };
        if !self.is_continued_by(batch) {
            self.run = Run::starting_with(newest);
        }
        if batch.epoch == self.epoch {
            self.batches.copy_within(..BATCHES_REMEMBERED - 1, 1);
            self.batches[0] = newest;
        } else {
            (self.epoch, self.batches) = (batch.epoch, [newest; BATCHES_REMEMBERED]);
        }
        if batch.is_transactional && self.open_from().is_none() {
            self.transaction = Transaction::Open { first: base };
        }
    }

    pub fn describe(&self, id: ProducerId) -> Described {
        let Self { epoch, coordinator_epoch, batches: [newest, ..], .. } = *self;
        let (last_write, open_from) = (self.last_write(), self.open_from());
        Described { id, epoch, last_sequence: newest.last, last_write, coordinator_epoch, open_from }
    }

    pub fn store(&self, id: ProducerId) -> StoredSession {
        let Self { epoch, coordinator_epoch, .. } = *self;
        let mut batches = self.batches.to_vec();
        batches.dedup();
        let Run { first: run_first, base: run_base } = self.run;
        let stored = StoredSession { id, epoch, batches, coordinator_epoch, run_first, run_base, ..Default::default() };
        match self.transaction {
            Transaction::Never => stored,
            Transaction::Open { first } => StoredSession { open_from: first, ..stored },
            Transaction::Ended { marker, at } => StoredSession { marker, marked_at: at, ..stored },
        }
    }

    pub fn load(stored: &StoredSession) -> Option<(ProducerId, Self)> {
        let oldest = stored.batches.last()?;
        let batches = std::array::from_fn(|at| *stored.batches.get(at).unwrap_or(oldest));
        let transaction = match (stored.open_from, stored.marker) {
            (NOWHERE, NOWHERE) => Transaction::Never,
            (NOWHERE, marker) => Transaction::Ended { marker, at: stored.marked_at },
            (first, _) => Transaction::Open { first },
        };
        let run = match stored.run_base {
            NOWHERE => Run::starting_with(*stored.batches.first()?),
            base => Run { first: stored.run_first, base },
        };
        let StoredSession { id, epoch, coordinator_epoch, .. } = *stored;
        Some((id, Self { epoch, coordinator_epoch, batches, run, transaction }))
    }
}
