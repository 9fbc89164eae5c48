//! Transaction handling in compaction: which batches were aborted, and when a marker can be removed.

use crate::model::{Map, Offset, ProducerId, Timestamp};
use crate::protocol::record::{BatchHeader, Marker};
use crate::storage::AbortedTxn;

pub struct AbortedTxnLookup {
    /// Sorted by producer, then by offset.
    aborted: Vec<AbortedTxn>,
}

impl AbortedTxnLookup {
    pub fn new(mut aborted: Vec<AbortedTxn>) -> Self {
        aborted.sort_unstable_by_key(|it| (it.producer, it.marker));
        Self { aborted }
    }

    pub fn is_aborted(&self, batch: &BatchHeader) -> bool {
        let Some(sender) = batch.producer().filter(|sender| sender.is_transactional) else { return false };
        let next = self.aborted.partition_point(|it| (it.producer, it.marker) < (sender.id, batch.base_offset()));
        self.aborted.get(next).is_some_and(|it| it.producer == sender.id && it.first < batch.next_offset())
    }
}

pub struct MarkerRules {
    /// Every replica has the markers below this offset, and their transactions are no longer reported to consumers. A
    /// consumer that was told of an aborted transaction but found no marker would also skip the producer's next
    /// transaction.
    pub removable_below: Offset,
    pub now: Timestamp,
    /// The delete horizon for a marker whose last data batch is removed in this compaction.
    pub horizon: Timestamp,
}

pub enum MarkerAction {
    Keep,
    /// Keep the marker until this time, for consumers that have read its batches and need the result.
    SetDeleteHorizon(Timestamp),
    Remove,
}

/// For each transaction whose batches the rewrite has seen but whose marker it has not: whether any batch was retained.
#[derive(Default)]
pub struct RetainedTxns(Map<ProducerId, bool>);

impl RetainedTxns {
    pub fn note(&mut self, batch: &BatchHeader, is_retained: bool) {
        if let Some(sender) = batch.producer().filter(|sender| sender.is_transactional && !batch.is_control()) {
            *self.0.entry(sender.id).or_default() |= is_retained;
        }
    }

    /// Even an empty batch keeps its marker, because a rebuilt producer table would otherwise consider the transaction
    /// open.
    pub fn marker_action(&mut self, marker: Marker, batch: &BatchHeader, rules: &MarkerRules) -> MarkerAction {
        match (self.0.swap_remove(&marker.producer), batch.delete_horizon()) {
            (Some(true), _) => MarkerAction::Keep,
            // An existing horizon may have been set by another replica, which removed the batches earlier, so set a new
            // one.
            (Some(false), _) | (None, None) => MarkerAction::SetDeleteHorizon(rules.horizon),
            (None, Some(horizon)) if horizon <= rules.now && batch.base_offset() < rules.removable_below => {
                MarkerAction::Remove
            }
            (None, Some(_)) => MarkerAction::Keep,
        }
    }
}
