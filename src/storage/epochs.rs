//! Maps leader epochs to the offsets that they wrote. Kafka's counterpart is `LeaderEpochFileCache`.

use crate::model::{LeaderEpoch, Offset};
use crate::protocol::record::BatchHeader;
use crate::protocol::wire::message;

message! {
    pub struct EpochStart {
        epoch: LeaderEpoch,
        start: Offset,
    }

    /// The epochs that wrote at least one record, in increasing order.
    pub struct LeaderEpochCache {
        starts: Vec<EpochStart>,
    }
}

impl LeaderEpochCache {
    /// Whether the cache is valid for a log that ends at `end`.
    pub fn is_valid_below(&self, end: Offset) -> bool {
        self.starts.is_sorted_by_key(|each| each.start)
            && self.starts.iter().all(|each| (Offset(0)..end).contains(&each.start))
    }

    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.starts.last().map(|last| last.epoch)
    }

    pub fn assign(&mut self, epoch: LeaderEpoch, batch_base: Offset) {
        if self.latest() != Some(epoch) {
            self.starts.push(EpochStart { epoch, start: batch_base });
        }
    }

    /// Whether a batch of `epoch` at `base` would keep the epochs in order.
    pub fn admits(&self, epoch: LeaderEpoch, base: Offset) -> bool {
        let later = self.starts.partition_point(|each| each.start <= base);
        self.at(base) <= Some(epoch) && self.starts.get(later).is_none_or(|next| epoch <= next.epoch)
    }

    /// Records that an epoch accepted by [`Self::admits`] begins at `start`.
    pub fn insert_missed(&mut self, epoch: LeaderEpoch, start: Offset) {
        self.starts.retain(|each| each.epoch != epoch && each.start != start);
        self.starts.insert(self.starts.partition_point(|each| each.start < start), EpochStart { epoch, start });
    }

    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let later = self.starts.partition_point(|each| each.start <= offset);
        Some(self.starts[later.checked_sub(1)?].epoch)
    }

    /// Whether the batch has the epoch that wrote its offset. The batch's CRC covers neither field.
    pub fn matches(&self, batch: &BatchHeader) -> bool {
        self.at(batch.base_offset()) == Some(batch.leader_epoch())
    }

    /// The start offset of the first epoch that begins after `offset`.
    pub fn next_start(&self, offset: Offset) -> Option<Offset> {
        self.starts.get(self.starts.partition_point(|each| each.start <= offset)).map(|next| next.start)
    }

    /// The last epoch up to `epoch` that wrote a record, or else `epoch` itself, and the start offset of the next one.
    /// Returns `None` if no later epoch has written.
    pub fn end_of(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let later = self.starts.partition_point(|each| each.epoch <= epoch);
        let found = later.checked_sub(1).map_or(epoch, |last| self.starts[last].epoch);
        Some((found, self.starts.get(later)?.start))
    }

    pub fn truncate(&mut self, end: Offset) {
        self.starts.retain(|each| each.start < end);
    }
}
