//! What compaction does about transactions: which batches were aborted, and when a marker may go.

use crate::model::{Map, Offset, ProducerId, Timestamp};
use crate::protocol::record::{BatchHeader, Marker};
use crate::storage::Aborted;

pub struct Outcomes {
    /// By producer, and then by offset.
    aborted: Vec<Aborted>,
}

impl Outcomes {
    pub fn new(mut aborted: Vec<Aborted>) -> Self {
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
    /// Every replica has the markers below it, and no reader is told of their transactions any more. One that was told
    /// of an aborted transaction and found no marker would skip the producer's next.
    pub removable_below: Offset,
    pub now: Timestamp,
    /// From when on a marker may go whose last batch goes now.
    pub horizon: Timestamp,
}

pub enum Fate {
    Stays,
    /// It stays until this time, for those who have read its batches and need their outcome.
    Doomed(Timestamp),
    Goes,
}

/// For each transaction that the rewriting has met a batch of and no marker yet, whether one of its batches stays.
#[derive(Default)]
pub struct Survivors(Map<ProducerId, bool>);

impl Survivors {
    pub fn note(&mut self, batch: &BatchHeader, stays: bool) {
        if let Some(sender) = batch.producer().filter(|sender| sender.is_transactional && !batch.is_control()) {
            *self.0.entry(sender.id).or_default() |= stays;
        }
    }

    /// Even a batch without a record keeps its marker, because a rebuilt producer table would take it for open.
    pub fn fate(&mut self, marker: Marker, batch: &BatchHeader, rules: &MarkerRules) -> Fate {
        match (self.0.swap_remove(&marker.producer), batch.delete_horizon()) {
            (Some(true), _) => Fate::Stays,
            // The horizon may be another replica's, which lost the batches earlier.
            (Some(false), _) | (None, None) => Fate::Doomed(rules.horizon),
            (None, Some(horizon)) if horizon <= rules.now && batch.base_offset() < rules.removable_below => Fate::Goes,
            (None, Some(_)) => Fate::Stays,
        }
    }
}
