//! The control batch that ends a producer's transaction on one partition.

use super::builder::BatchBuilder;
use super::checked::CheckedBatch;
use super::header::BatchHeader;
use super::records::for_each_record;
use crate::model::{ProducerEpoch, ProducerId, Sequence, Timestamp};

/// A control record's key is a version followed by one of these types. A marker's value is a version followed by the
/// coordinator epoch.
const ABORT: i16 = 0;
const COMMIT: i16 = 1;
const VERSION: [u8; 2] = [0; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
    pub is_commit: bool,
    pub coordinator_epoch: i32,
}

impl Marker {
    /// Parses the verified batch at the start of `batch`. Returns `None` if it is not a transaction marker.
    #[inline]
    pub fn read(batch: &[u8]) -> Option<Self> {
        BatchHeader::view(batch).filter(|header| header.is_control()).and_then(|header| Self::parse(header, batch))
    }

    fn parse(header: &BatchHeader, batch: &[u8]) -> Option<Self> {
        fn field<const N: usize>(bytes: Option<&[u8]>) -> Option<[u8; N]> {
            bytes?.get(VERSION.len()..)?.first_chunk().copied()
        }
        let mut fields = None;
        for_each_record(batch, |record| fields = field(record.key).zip(field(record.value))).ok()?;
        let (sender, (kind, coordinator_epoch)) = (header.producer()?, fields?);
        let (kind, coordinator_epoch) = (i16::from_be_bytes(kind), i32::from_be_bytes(coordinator_epoch));
        let marker = Self { producer: sender.id, epoch: sender.epoch, is_commit: kind == COMMIT, coordinator_epoch };
        matches!(kind, ABORT | COMMIT).then_some(marker)
    }

    pub fn batch(self, now: Timestamp) -> CheckedBatch {
        self.build(BatchBuilder::default(), now).checked()
    }

    /// Re-encodes the stored marker batch that has this `header`, adding the time from which compaction may remove it.
    pub fn with_delete_horizon(self, header: &BatchHeader, horizon: Timestamp) -> Vec<u8> {
        let mut builder = BatchBuilder::default();
        builder.delete_horizon(horizon);
        let mut batch = self.build(builder, header.max_timestamp()).build();
        let copy = BatchHeader::view_mut(&mut batch);
        (copy.base_offset, copy.leader_epoch) = (header.base_offset, header.leader_epoch);
        batch
    }

    fn build(self, mut builder: BatchBuilder, time: Timestamp) -> BatchBuilder {
        let ([a, b], [c, d, e, f]) = (VERSION, self.coordinator_epoch.to_be_bytes());
        let [high, low] = if self.is_commit { COMMIT } else { ABORT }.to_be_bytes();
        builder.producer(self.producer, self.epoch, Sequence::NONE).transactional().control();
        builder.record(time, Some(&[a, b, high, low]), Some(&[a, b, c, d, e, f]));
        builder
    }
}
