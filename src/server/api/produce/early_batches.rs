//! Preserves a producer's order when its first batch arrives before this shard leads the partition.

use crate::model::Sequence;
use crate::protocol::record::{self, BatchProducer};
use crate::server::api::routing::TopicRef;

/// The first batches of producers that one connection sent before this shard led their partitions. A partition accepts
/// any sequence from an unknown producer, so the next batch could otherwise overtake one of these.
#[derive(Default)]
pub struct EarlyFirstBatches(Vec<(u64, BatchProducer)>);

impl EarlyFirstBatches {
    /// Beyond this limit the oldest entry is dropped.
    const LENGTH_MAX: usize = 64;

    pub(super) fn record(&mut self, topic: TopicRef<'_>, index: i32, records: &[u8]) {
        let producer = record::BatchHeader::view(records).and_then(record::BatchHeader::producer);
        if let Some(first) = producer.filter(|producer| producer.first == Sequence(0)) {
            self.0.drain(..usize::from(self.0.len() == Self::LENGTH_MAX));
            self.0.push((topic.fingerprint(index), first));
        }
    }

    pub(super) fn take(&mut self, topic: TopicRef<'_>, index: i32) -> impl Iterator<Item = BatchProducer> {
        let key = (!self.0.is_empty()).then(|| topic.fingerprint(index));
        self.0.extract_if(.., move |(its, _)| Some(*its) == key).map(|(_, first)| first)
    }
}
