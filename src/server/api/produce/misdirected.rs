//! Keeping a producer's order when its first batch comes too early.

use crate::model::Sequence;
use crate::protocol::record::{self, BatchProducer};
use crate::server::api::routing::TopicRef;

/// The first batches of producers that one connection has sent before their partitions were led here. A partition
/// takes any sequence from a producer that it does not know, so the batch behind one of these could overtake it.
#[derive(Default)]
pub struct Misdirected(Vec<(u64, BatchProducer)>);

impl Misdirected {
    /// Beyond it the oldest is forgotten.
    const LENGTH_MAX: usize = 64;

    pub(super) fn note(&mut self, topic: TopicRef<'_>, index: i32, records: &[u8]) {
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
