//! Decides which batches from other replicas may replace a log's corrupt ones.
//!
//! An identical copy is always acceptable. Any other batch must come from the same leader epoch history, and from a log
//! whose compaction has neither kept a value that this log has deleted, nor removed a tombstone that this log still
//! needs.

use std::ops::Range;

use bytes::{Buf, Bytes};

use super::RepairError;
use crate::model::{LeaderEpoch, Offset};
use crate::protocol::record::{self, BatchHeader};
use crate::protocol::wire::repair::{RepairRequest, RepairResponse};
use crate::protocol::wire::replicate::NO_OFFSET;
use crate::storage::Log;

/// The other replicas of a partition.
pub trait RepairSource {
    fn replicas(&self) -> usize;
    fn leader_epoch(&self) -> LeaderEpoch;
    /// Returns `None` if the replica does not respond.
    fn request(&mut self, replica: usize, request: &RepairRequest) -> impl Future<Output = Option<RepairResponse>>;
    /// What an operator has accepted in place of the start of these corrupt offsets.
    fn salvaged(&self, _offsets: &Range<Offset>) -> Option<Replacement> {
        None
    }
}

/// The next part of a repaired segment.
pub enum Replacement {
    /// The log has no records up to this offset.
    Gap(Offset),
    Batch(Bytes),
}

pub struct FetchedCopy {
    pub replacement: Replacement,
    /// The copy is identical to the corrupt batch in this log.
    pub is_identical: bool,
    /// The offset after the last tombstone that the source replica may have removed.
    pub tombstones_gone_below: Offset,
}

/// A request for the first batch in `offsets`.
pub struct CopyQuery<F> {
    pub offsets: Range<Offset>,
    /// The start of the unreadable range.
    pub corrupt_from: Offset,
    /// The log's own batches below this offset are being replaced, which also drops the values deleted by tombstones
    /// below it.
    pub copy_below: Offset,
    /// Tests whether a batch is the original of the corrupt one in this log.
    pub is_identical: F,
}

/// Why a response cannot be used.
enum Unusable {
    /// The replica is corrupt there too, or its log ends earlier.
    Missing,
    OtherHistory,
    /// The replica must first be compacted up to this offset.
    LessCompacted(Offset),
    TombstonesGone(Offset),
}

pub struct CopyFetcher<'a, S> {
    log: &'a Log,
    source: &'a mut S,
    /// The remainder of the last usable response, with the offset and the anchor that it is valid for.
    buffered: Option<(Offset, Offset, RepairResponse)>,
    /// Records below the leader's log start offset need no copy.
    leader_log_start: Offset,
}

impl<'a, S: RepairSource> CopyFetcher<'a, S> {
    pub fn new(log: &'a Log, source: &'a mut S) -> Self {
        Self { log, source, buffered: None, leader_log_start: Offset(0) }
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.source.leader_epoch()
    }

    pub fn salvaged(&self, offsets: &Range<Offset>) -> Option<Replacement> {
        self.source.salvaged(offsets)
    }

    pub async fn find(&mut self, query: &CopyQuery<impl AsyncFn(&[u8]) -> bool>) -> Result<FetchedCopy, RepairError> {
        loop {
            let from = query.offsets.start.max(self.log.log_start_offset()).max(self.leader_log_start);
            if from >= query.offsets.end {
                let replacement = Replacement::Gap(query.offsets.end);
                return Ok(FetchedCopy { replacement, is_identical: false, tombstones_gone_below: Offset(0) });
            }
            if let Some(copy) = self.find_from(from, query).await? {
                return Ok(copy);
            }
        }
    }

    /// Returns `None` if the leader's log turns out to start after `from`.
    async fn find_from(
        &mut self,
        from: Offset,
        query: &CopyQuery<impl AsyncFn(&[u8]) -> bool>,
    ) -> Result<Option<FetchedCopy>, RepairError> {
        let skipped = self.log.state().corruption.skipped_at(from);
        let anchor = self.anchor(skipped.as_ref());
        if let Some((requested_from, requested_anchor, mut response)) = self.buffered.take()
            && (requested_from <= from && requested_anchor == anchor)
            && let Ok(copy) = self.validate_copy(&mut response, from, anchor, query).await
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
                self.leader_log_start = response.log_start_offset;
                return Ok(None);
            }
            let may_have_diverged = response.allows_truncation
                && !response.is_corrupt
                && !self.shares_history(&response, anchor)
                && query.copy_below == Offset(0);
            match self.validate_copy(&mut response, from, anchor, query).await {
                Ok(copy) => {
                    self.buffered = Some((from, anchor, response));
                    return Ok(Some(copy));
                }
                // The leader cannot truncate a follower whose epochs are uncertain, or that cannot read the truncation
                // point.
                Err(Unusable::Missing | Unusable::OtherHistory) if may_have_diverged => {
                    diverged_at = Some(skipped.as_ref().map_or(query.corrupt_from, |skipped| skipped.start));
                }
                Err(Unusable::Missing | Unusable::OtherHistory) => {}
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
        let anchor = skipped.map_or(Offset(self.log.written().0 - 1), |skipped| skipped.end);
        if self.log.state().knows_epoch_at(anchor) { anchor } else { NO_OFFSET }
    }

    fn shares_history(&self, response: &RepairResponse, anchor: Offset) -> bool {
        self.log.epoch_at(anchor) == Some(response.anchor_epoch)
    }

    /// Drops the batches below `from` from the response.
    async fn validate_copy(
        &self,
        response: &mut RepairResponse,
        from: Offset,
        anchor: Offset,
        query: &CopyQuery<impl AsyncFn(&[u8]) -> bool>,
    ) -> Result<FetchedCopy, Unusable> {
        let replacement = first_in(response, from, &query.offsets)?;
        let (header, is_identical) = match &replacement {
            Replacement::Batch(batch) => (BatchHeader::view(batch), (query.is_identical)(batch).await),
            Replacement::Gap(_) => (None, false),
        };
        let state = self.log.state();
        let is_same_history = match state.corruption.skipped_at(from) {
            Some(_) => is_identical,
            // Only committed records are compacted away, so a gap is consistent with every history.
            None => header.is_none_or(|batch| state.epochs.matches(batch)),
        };
        if !(is_same_history || self.shares_history(response, anchor))
            || header.is_some_and(|batch| !state.epochs.admits(batch.leader_epoch(), batch.base_offset()))
        {
            return Err(Unusable::OtherHistory);
        }
        if is_identical {
            return Ok(FetchedCopy { replacement, is_identical, tombstones_gone_below: Offset(0) });
        }
        let (ours, theirs_gone_below) = (&state.cleanup, response.tombstones_gone_below);
        let compacted_below = ours.clean_below.max(ours.tombstones_gone_below).max(query.copy_below);
        if from < compacted_below && response.clean_below < compacted_below {
            return Err(Unusable::LessCompacted(compacted_below));
        }
        if theirs_gone_below > from.max(ours.clean_below).max(query.copy_below) {
            return Err(Unusable::TombstonesGone(theirs_gone_below));
        }
        Ok(FetchedCopy { replacement, is_identical, tombstones_gone_below: theirs_gone_below.min(query.offsets.end) })
    }
}

/// The batch or gap that the response has at `from`, which is within `offsets`.
fn first_in(response: &mut RepairResponse, from: Offset, offsets: &Range<Offset>) -> Result<Replacement, Unusable> {
    if response.log_start_offset > from || response.next_offset <= from {
        return Err(Unusable::Missing);
    }
    while !response.batches.is_empty() {
        let header = record::verify(&response.batches).map_err(|_| Unusable::Missing)?;
        let (base, next, size) = (header.base_offset(), header.next_offset(), header.size());
        if next <= from {
            response.batches.advance(size);
        } else if base >= offsets.start && next <= offsets.end {
            return Ok(Replacement::Batch(response.batches.slice(..size)));
        } else if base >= offsets.end || size == record::HEADER_BYTES {
            // An empty batch may span several batches of another replica.
            return Ok(Replacement::Gap(next.min(offsets.end)));
        } else {
            return Err(Unusable::OtherHistory);
        }
    }
    Ok(Replacement::Gap(response.next_offset.min(offsets.end)))
}
