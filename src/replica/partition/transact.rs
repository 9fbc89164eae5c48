//! A partition's part in transactions: letting one in, ending it, and what a reader may see meanwhile.

use std::rc::Rc;

use super::{AppendRefusal, Partition, Receipt};
use crate::model::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};
use crate::protocol::record::{CheckedBatch, Marker};
use crate::replica::producer_state::{self, Leave, Verdict};
use crate::storage::{Aborted, ReadError, Reading};

/// Whether a reader sees the records of transactions that are open or aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted,
    Committed,
}

/// When a leader began to ask a coordinator about a producer. Any marker of that producer since voids the answer, which
/// may then be about a transaction that nobody would end again (KIP-890). So does any change of leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Check {
    leader_epoch: LeaderEpoch,
    asked_at: Offset,
}

impl Partition {
    /// `None` if the producer has a transaction open here under this epoch, which [`Self::append`] continues.
    pub fn begin_check(&self, producer: ProducerId, epoch: ProducerEpoch) -> Option<Check> {
        let is_open = self.progress.producers.borrow().is_open(producer, epoch);
        // The end of a log that does not lead may yet be cut, so every marker counts as later.
        let asked_at = if self.is_leader() { self.log.end() } else { Offset(0) };
        (!is_open).then(|| Check { leader_epoch: self.leader_epoch(), asked_at })
    }

    /// Whether a marker of the producer may have come since the check began.
    pub fn has_voided(&self, check: Check, producer: ProducerId, is_v2: bool) -> bool {
        self.progress.producers.borrow().voids(producer, Leave { asked_at: check.asked_at, is_v2 })
    }

    /// What aborts the producer's transaction, if that is open under an epoch before `epoch`.
    pub fn abort_before(&self, producer: ProducerId, epoch: ProducerEpoch) -> Option<Marker> {
        self.progress.producers.borrow().abort_before(producer, epoch)
    }

    /// Whether the core's producer tables are full, and this one does not know the producer.
    pub fn is_full_for(&self, producer: ProducerId) -> bool {
        self.progress.producers.borrow().is_full_for(producer)
    }

    /// Like [`Self::append`], for a batch whose coordinator has said that its transaction includes the partition.
    pub fn append_checked(
        &self,
        batch: CheckedBatch,
        check: Check,
        is_v2: bool,
        now: Timestamp,
        receipt: &Rc<Receipt>,
        slot: usize,
    ) -> Result<(Offset, Timestamp), AppendRefusal> {
        if check.leader_epoch != self.leader_epoch() {
            return Err(AppendRefusal::NotLeader);
        }
        let leave = Leave { asked_at: check.asked_at, is_v2 };
        let verdict = self.admit(&batch, Some(leave), now, self.hindrance(receipt.needs_commit()))?;
        Ok(self.carry_out(verdict, batch, now, receipt, slot))
    }

    /// Returns what it has stored. A repeat ends nothing. Under the second protocol it is not stored either, and shares
    /// the original's fate.
    pub fn append_marker(
        &self,
        mut marker: Marker,
        is_v2: bool,
        now: Timestamp,
        receipt: &Rc<Receipt>,
        slot: usize,
    ) -> Result<Option<Marker>, AppendRefusal> {
        self.hindrance(receipt.needs_commit()).map_or(Ok(()), Err)?;
        if marker.producer.0 < 0 {
            return Err(producer_state::Refusal::NoTransaction.into());
        }
        let verdict = self.progress.producers.borrow().judge_marker(marker, is_v2)?;
        // The transaction that is committed has not written here. What is open is one that its coordinator forgot.
        let written_under = ProducerEpoch(marker.epoch.0.saturating_sub(is_v2.into()));
        marker.is_commit &= self.abort_before(marker.producer, written_under).is_none();
        if verdict == Verdict::Append {
            self.note_marker(marker, now);
        }
        self.carry_out(verdict, marker.batch(now), now, receipt, slot);
        Ok((verdict == Verdict::Append).then_some(marker))
    }

    /// The marker is the batch that is appended next.
    pub(super) fn note_marker(&self, marker: Marker, now: Timestamp) {
        let offset = self.log.end();
        let first = self.progress.producers.borrow_mut().on_marked(marker, offset, now);
        Aborted::by(marker, first, offset).into_iter().for_each(|aborted| self.log.note_aborted(aborted));
    }

    /// Also when retention has deleted all its records.
    pub fn has_open_transaction(&self) -> bool {
        self.progress.producers.borrow().first_unstable().is_some()
    }

    /// Every transaction with a record below it has a committed marker.
    #[inline]
    pub fn last_stable(&self) -> Offset {
        let (stable, high_watermark) = (self.progress.stable(), self.high_watermark());
        if stable < high_watermark { stable.max(self.start()).min(high_watermark) } else { stable }
    }

    #[inline]
    pub fn visible_end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.high_watermark(),
            Isolation::Committed => self.last_stable(),
        }
    }

    /// Like [`Self::read`], up to the last stable offset. `aborted` becomes what a reader must skip in those batches.
    pub async fn read_stable(
        &self,
        from: Offset,
        limit: usize,
        at_least_one: bool,
        aborted: &mut Vec<Aborted>,
    ) -> Result<Reading, ReadError> {
        let below = self.last_stable();
        let begin = || Reading::new(from, below, limit, at_least_one);
        self.log.read_with_aborted(begin, aborted).await.map_err(|error| self.for_clients(error))
    }

    pub fn producers(&self) -> Vec<producer_state::Described> {
        self.progress.producers.borrow().describe()
    }
}
