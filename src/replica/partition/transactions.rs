//! Transactions on a partition: verifying a first write, appending markers, and `read_committed` visibility.

use std::rc::Rc;

use super::{AppendError, DelayedProduce, Partition};
use crate::model::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};
use crate::protocol::record::{CheckedBatch, Marker};
use crate::replica::producer_state::{self, AppendDecision, Verified};
use crate::storage::{AbortedTxn, ReadCursor, ReadError};

/// The consumer's `isolation.level`: whether it sees the records of open and aborted transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted,
    Committed,
}

/// Records when the leader started verifying a producer with its coordinator. Any later marker for that producer
/// invalidates the response, which might refer to a transaction that would never be ended (KIP-890). So does any leader
/// change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerificationGuard {
    leader_epoch: LeaderEpoch,
    started_at: Offset,
}

impl Partition {
    /// Returns `None` if the producer already has an open transaction here under this epoch, which [`Self::append`]
    /// continues.
    pub fn begin_verification(&self, producer: ProducerId, epoch: ProducerEpoch) -> Option<VerificationGuard> {
        let is_open = self.replica.producers.borrow().is_open(producer, epoch);
        // A log that is not the leader's may still be truncated, so treat every marker as later.
        let started_at = if self.is_leader() { self.log.log_end_offset() } else { Offset(0) };
        (!is_open).then(|| VerificationGuard { leader_epoch: self.leader_epoch(), started_at })
    }

    /// Whether a marker for the producer may have been appended since verification started.
    pub fn is_guard_invalidated(&self, guard: VerificationGuard, producer: ProducerId, is_v2: bool) -> bool {
        self.replica.producers.borrow().invalidates(producer, Verified { started_at: guard.started_at, is_v2 })
    }

    /// The marker that aborts the producer's transaction, if one is open under an epoch before `epoch`.
    pub fn abort_before(&self, producer: ProducerId, epoch: ProducerEpoch) -> Option<Marker> {
        self.replica.producers.borrow().abort_before(producer, epoch)
    }

    /// Whether the core's producer tables are full and this partition does not know the producer.
    pub fn is_full_for(&self, producer: ProducerId) -> bool {
        self.replica.producers.borrow().is_full_for(producer)
    }

    /// Like [`Self::append`], for a batch whose coordinator has confirmed that the transaction includes this partition.
    pub fn append_verified(
        &self,
        batch: CheckedBatch,
        guard: VerificationGuard,
        is_v2: bool,
        now: Timestamp,
        delayed: &Rc<DelayedProduce>,
        slot: usize,
    ) -> Result<(Offset, Timestamp), AppendError> {
        if guard.leader_epoch != self.leader_epoch() {
            return Err(AppendError::NotLeader);
        }
        let verified = Verified { started_at: guard.started_at, is_v2 };
        let decision = self.validate_append(&batch, Some(verified), now, self.check_append(delayed.needs_commit()))?;
        Ok(self.apply_decision(decision, batch, now, delayed, slot))
    }

    /// Returns the marker that was appended. A repeated marker ends no transaction. With transaction version 2 it is
    /// not appended either, and gets the result of the original.
    pub fn append_marker(
        &self,
        mut marker: Marker,
        is_v2: bool,
        now: Timestamp,
        delayed: &Rc<DelayedProduce>,
        slot: usize,
    ) -> Result<Option<Marker>, AppendError> {
        self.check_append(delayed.needs_commit()).map_or(Ok(()), Err)?;
        if marker.producer.0 < 0 {
            return Err(producer_state::SequenceError::NoTransaction.into());
        }
        let decision = self.replica.producers.borrow().validate_marker(marker, is_v2)?;
        // If an older transaction is open, the committing one has not written here. The coordinator has lost track of
        // the open one, so abort it.
        let written_under = ProducerEpoch(marker.epoch.0.saturating_sub(is_v2.into()));
        marker.is_commit &= self.abort_before(marker.producer, written_under).is_none();
        if decision == AppendDecision::Append {
            self.note_marker(marker, now);
        }
        self.apply_decision(decision, marker.batch(now), now, delayed, slot);
        Ok((decision == AppendDecision::Append).then_some(marker))
    }

    /// The marker must be the next batch to be appended.
    pub(super) fn note_marker(&self, marker: Marker, now: Timestamp) {
        let offset = self.log.log_end_offset();
        let first = self.replica.producers.borrow_mut().on_marker_appended(marker, offset, now);
        AbortedTxn::from_marker(marker, first, offset).into_iter().for_each(|aborted| self.log.note_aborted(aborted));
    }

    /// True even if retention has deleted all of the transaction's records.
    pub fn has_open_transaction(&self) -> bool {
        self.replica.producers.borrow().first_unstable().is_some()
    }

    /// The last stable offset: every transaction with a record below it has a committed marker.
    #[inline]
    pub fn last_stable_offset(&self) -> Offset {
        let high_watermark = self.high_watermark();
        let stable = self.replica.stable_offset(high_watermark);
        if stable < high_watermark { stable.max(self.log_start_offset()).min(high_watermark) } else { stable }
    }

    #[inline]
    pub fn visible_end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.high_watermark(),
            Isolation::Committed => self.last_stable_offset(),
        }
    }

    /// Like [`Self::read`], but up to the last stable offset. Fills `aborted` with the transactions that a consumer
    /// must skip in those batches.
    pub async fn read_stable(
        &self,
        from: Offset,
        limit: usize,
        at_least_one: bool,
        aborted: &mut Vec<AbortedTxn>,
    ) -> Result<ReadCursor, ReadError> {
        let below = self.last_stable_offset();
        let begin = || ReadCursor::new(from, below, limit, at_least_one);
        self.log.read_with_aborted(begin, aborted).await.map_err(|error| self.to_client_error(error))
    }

    pub fn producers(&self) -> Vec<producer_state::ProducerDescription> {
        self.replica.producers.borrow().describe()
    }
}
