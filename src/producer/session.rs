//! One producer's epoch and last batches on one partition.

use super::{Refusal, Verdict};
use crate::model::{Offset, ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::record::BatchProducer;
use crate::wire::message;
use crate::wire::stored::Stored;

/// An idempotent client keeps five requests in flight and may resend any of them.
const BATCHES_REMEMBERED: usize = 5;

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
    }

    pub struct StoredTable {
        sessions: Vec<StoredSession>,
    }
}

impl Stored for StoredTable {
    const MAGIC: [u8; 4] = *b"RMPT";
    const VERSION: i16 = 0;
}

#[derive(Clone, Copy)]
pub struct Session {
    epoch: ProducerEpoch,
    /// Newest first. Until there have been five, the epoch's first batch fills the rest.
    batches: [Remembered; BATCHES_REMEMBERED],
}

impl Session {
    pub fn begin(batch: BatchProducer, base: Offset, now: Timestamp) -> Self {
        let only = Remembered { first: batch.first, last: batch.last, base, appended: now };
        Self { epoch: batch.epoch, batches: [only; BATCHES_REMEMBERED] }
    }

    pub fn last_write(&self) -> Timestamp {
        self.batches[0].appended
    }

    pub fn last_batch(&self) -> Offset {
        self.batches[0].base
    }

    pub fn judge(&self, batch: BatchProducer) -> Result<Verdict, Refusal> {
        if batch.epoch < self.epoch {
            return Err(Refusal::OldEpoch { found: batch.epoch, current: self.epoch });
        }
        let same_epoch = batch.epoch == self.epoch;
        let is_original = |known: &&Remembered| same_epoch && (known.first, known.last) == (batch.first, batch.last);
        if let Some(original) = self.batches.iter().find(is_original) {
            return Ok(Verdict::Duplicate(original.base, original.appended));
        }
        let expected = if same_epoch { self.batches[0].last.plus(1) } else { Sequence(0) };
        if batch.first == expected {
            Ok(Verdict::Append)
        } else {
            Err(Refusal::OutOfOrder { found: batch.first, expected })
        }
    }

    /// Recovery may also show it a batch that was accepted after this session had expired, and does not follow it.
    pub fn record(&mut self, batch: BatchProducer, base: Offset, now: Timestamp) {
        if batch.epoch != self.epoch {
            *self = Self::begin(batch, base, now);
            return;
        }
        self.batches.copy_within(..BATCHES_REMEMBERED - 1, 1);
        self.batches[0] = Remembered { first: batch.first, last: batch.last, base, appended: now };
    }

    pub fn store(&self, id: ProducerId) -> StoredSession {
        let mut batches = self.batches.to_vec();
        batches.dedup();
        StoredSession { id, epoch: self.epoch, batches }
    }

    pub fn load(stored: &StoredSession) -> Option<(ProducerId, Self)> {
        let oldest = stored.batches.last()?;
        let batches = std::array::from_fn(|at| *stored.batches.get(at).unwrap_or(oldest));
        Some((stored.id, Self { epoch: stored.epoch, batches }))
    }
}
