//! Which of the other replicas' batches may stand in for a log's own.
//!
//! A copy of the very batch always may. Any other must come from the same history, and from a log whose compaction has
//! neither left a value that this one has deleted, nor removed a tombstone that this one still needs.

use std::ops::Range;

use bytes::{Buf, Bytes};

use super::RepairError;
use crate::model::{LeaderEpoch, Offset};
use crate::protocol::record::{self, BatchHeader};
use crate::protocol::wire::repair::{RepairRequest, RepairResponse};
use crate::protocol::wire::replicate::NOWHERE;
use crate::storage::Log;

/// The other replicas of a partition.
pub trait RepairSource {
    fn replicas(&self) -> usize;
    fn leader_epoch(&self) -> LeaderEpoch;
    /// `None` if the replica does not answer.
    fn request(&mut self, replica: usize, request: &RepairRequest) -> impl Future<Output = Option<RepairResponse>>;
}

/// The next part of a repaired segment.
pub enum Replacement {
    /// The log has no records up to this offset.
    Gap(Offset),
    Batch(Bytes),
}

pub struct Copy {
    pub replacement: Replacement,
    /// It is the very batch that lies corrupt in this log.
    pub is_identical: bool,
    /// The offset after the last tombstone that it may lack.
    pub tombstones_gone_below: Offset,
}

/// What is sought: the first batch in `offsets`.
pub struct Sought<F> {
    pub offsets: Range<Offset>,
    /// Where the stretch that cannot be read begins.
    pub corrupt_from: Offset,
    /// The log's own batches below it are being replaced, along with the values that tombstones below it deleted.
    pub copy_below: Offset,
    /// Whether a batch is the one that lies corrupt in this log.
    pub is_identical: F,
}

/// Why a response does not have what is sought.
enum Unusable {
    /// The replica is corrupt there too, or its log ends before.
    Lacking,
    OtherHistory,
    /// It must first be compacted up to this offset.
    LessCompacted(Offset),
    TombstonesGone(Offset),
}

pub struct Copies<'a, S> {
    log: &'a Log,
    source: &'a mut S,
    /// The rest of the last response that was of use, and the anchor that it answers.
    buffered: Option<(Offset, Offset, RepairResponse)>,
    /// What the leader has deleted needs no copy.
    leaders_start: Offset,
}

impl<'a, S: RepairSource> Copies<'a, S> {
    pub fn new(log: &'a Log, source: &'a mut S) -> Self {
        Self { log, source, buffered: None, leaders_start: Offset(0) }
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.source.leader_epoch()
    }

    pub async fn find(&mut self, sought: &Sought<impl AsyncFn(&[u8]) -> bool>) -> Result<Copy, RepairError> {
        loop {
            let from = sought.offsets.start.max(self.log.start()).max(self.leaders_start);
            if from >= sought.offsets.end {
                let replacement = Replacement::Gap(sought.offsets.end);
                return Ok(Copy { replacement, is_identical: false, tombstones_gone_below: Offset(0) });
            }
            if let Some(copy) = self.find_from(from, sought).await? {
                return Ok(copy);
            }
        }
    }

    /// `None` if the leader's log turns out to start after `from`.
    async fn find_from(
        &mut self,
        from: Offset,
        sought: &Sought<impl AsyncFn(&[u8]) -> bool>,
    ) -> Result<Option<Copy>, RepairError> {
        let skipped = self.log.state.borrow().corruption.skipped_at(from);
        let anchor = self.anchor(skipped.as_ref());
        if let Some((asked_from, asked_anchor, mut response)) = self.buffered.take()
            && (asked_from <= from && asked_anchor == anchor)
            && let Ok(copy) = self.judge(&mut response, from, anchor, sought).await
        {
            self.buffered = Some((from, anchor, response));
            return Ok(Some(copy));
        }
        let (partition, leader_epoch) = (self.log.id, self.leader_epoch());
        let request = RepairRequest { partition, leader_epoch, from, anchor, compact_below: Offset(0) };
        let (mut failure, mut diverged_at, mut tombstones_gone) = (RepairError::NoCopy(from), None, None);
        for replica in 0..self.source.replicas() {
            let Some(mut response) = self.source.request(replica, &request).await else {
                failure = RepairError::Unavailable(from);
                continue;
            };
            if response.is_leader && response.log_start_offset > from {
                self.leaders_start = response.log_start_offset;
                return Ok(None);
            }
            let may_have_diverged = response.allows_truncation
                && !response.is_corrupt
                && !self.shares_history(&response, anchor)
                && sought.copy_below == Offset(0);
            match self.judge(&mut response, from, anchor, sought).await {
                Ok(copy) => {
                    self.buffered = Some((from, anchor, response));
                    return Ok(Some(copy));
                }
                // The leader cannot truncate a follower that is unsure of its epochs, or cannot read the place to cut.
                Err(Unusable::Lacking | Unusable::OtherHistory) if may_have_diverged => {
                    diverged_at = Some(skipped.as_ref().map_or(sought.corrupt_from, |skipped| skipped.start));
                }
                Err(Unusable::Lacking | Unusable::OtherHistory) => {}
                Err(Unusable::LessCompacted(_)) if response.has_corruption => {}
                Err(Unusable::LessCompacted(compact_below)) => {
                    failure = RepairError::Unavailable(from);
                    self.source.request(replica, &RepairRequest { compact_below, ..request.clone() }).await;
                }
                Err(Unusable::TombstonesGone(below)) => tombstones_gone = tombstones_gone.or(Some(below)),
            }
        }
        Err(diverged_at
            .map(RepairError::Diverged)
            .or(tombstones_gone.map(RepairError::TombstonesGone))
            .unwrap_or(failure))
    }

    /// An offset after the corruption whose leader epoch is certain.
    fn anchor(&self, skipped: Option<&Range<Offset>>) -> Offset {
        let state = self.log.state.borrow();
        let anchor = skipped.map_or(Offset(state.tail.written().0 - 1), |skipped| skipped.end);
        if anchor < state.tail.written() && state.corruption.skipped_at(anchor).is_none() { anchor } else { NOWHERE }
    }

    fn shares_history(&self, response: &RepairResponse, anchor: Offset) -> bool {
        self.log.epoch_at(anchor) == Some(response.anchor_epoch)
    }

    /// Drops the batches below `from` from the response.
    async fn judge(
        &self,
        response: &mut RepairResponse,
        from: Offset,
        anchor: Offset,
        sought: &Sought<impl AsyncFn(&[u8]) -> bool>,
    ) -> Result<Copy, Unusable> {
        let replacement = first_in(response, from, &sought.offsets)?;
        let (header, is_identical) = match &replacement {
            Replacement::Batch(batch) => (BatchHeader::view(batch), (sought.is_identical)(batch).await),
            Replacement::Gap(_) => (None, false),
        };
        let state = self.log.state.borrow();
        let has_our_epoch = |batch: &BatchHeader| state.epochs.at(batch.base_offset()) == Some(batch.leader_epoch());
        let is_same_history = match state.corruption.skipped_at(from) {
            Some(_) => is_identical,
            // Only committed records are compacted away, so a gap is of every history.
            None => header.is_none_or(has_our_epoch),
        };
        if !(is_same_history || self.shares_history(response, anchor))
            || header.is_some_and(|batch| !state.epochs.admits(batch.leader_epoch(), batch.base_offset()))
        {
            return Err(Unusable::OtherHistory);
        }
        if is_identical {
            return Ok(Copy { replacement, is_identical, tombstones_gone_below: Offset(0) });
        }
        let (ours, theirs_gone_below) = (&state.trimmed, response.tombstones_gone_below);
        let compacted_below = ours.clean_below.max(ours.tombstones_gone_below).max(sought.copy_below);
        if from < compacted_below && response.clean_below < compacted_below {
            return Err(Unusable::LessCompacted(compacted_below));
        }
        if theirs_gone_below > from.max(ours.clean_below).max(sought.copy_below) {
            return Err(Unusable::TombstonesGone(theirs_gone_below));
        }
        Ok(Copy { replacement, is_identical, tombstones_gone_below: theirs_gone_below.min(sought.offsets.end) })
    }
}

/// What the response has at `from`, which lies in `offsets`.
fn first_in(response: &mut RepairResponse, from: Offset, offsets: &Range<Offset>) -> Result<Replacement, Unusable> {
    if response.log_start_offset > from || response.next_offset <= from {
        return Err(Unusable::Lacking);
    }
    while !response.batches.is_empty() {
        let header = record::verify(&response.batches).map_err(|_| Unusable::Lacking)?;
        let (base, next, size) = (header.base_offset(), header.next_offset(), header.size());
        if next <= from {
            response.batches.advance(size);
        } else if base >= offsets.start && next <= offsets.end {
            return Ok(Replacement::Batch(response.batches.slice(..size)));
        } else if base >= offsets.end || size == record::HEADER_BYTES {
            // An empty batch may span several of another replica's.
            return Ok(Replacement::Gap(next.min(offsets.end)));
        } else {
            return Err(Unusable::OtherHistory);
        }
    }
    Ok(Replacement::Gap(response.next_offset.min(offsets.end)))
}
