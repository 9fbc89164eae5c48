//! Preserves a producer's order when its first batch arrives before this shard leads the partition.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::model::Sequence;
use crate::protocol::record::{self, BatchProducer};
use crate::server::api::routing::TopicRef;

/// The first batches of producers that one connection sent before this shard led their partitions. A partition accepts
/// any sequence from an unknown producer, so the next batch could otherwise overtake one of these.
///
/// The cores that work for a connection share it, since the next batch may go to another one.
#[derive(Default)]
pub struct EarlyFirstBatches {
    /// One bit for each entry's partition. The lock is taken only for a partition whose bit is set.
    filter: AtomicU64,
    entries: Mutex<Vec<(u64, BatchProducer)>>,
}

fn bit_of(fingerprint: u64) -> u64 {
    1 << (fingerprint % u64::from(u64::BITS))
}

impl EarlyFirstBatches {
    /// Beyond this limit the oldest entry is dropped.
    const LENGTH_MAX: usize = 64;

    pub(super) fn record(&self, topic: TopicRef<'_>, index: i32, records: &[u8]) {
        let producer = record::BatchHeader::view(records).and_then(record::BatchHeader::producer);
        if let Some(first) = producer.filter(|producer| producer.first == Sequence(0)) {
            self.update(|entries| {
                entries.drain(..usize::from(entries.len() == Self::LENGTH_MAX));
                entries.push((topic.fingerprint(index), first));
            });
        }
    }

    #[inline]
    pub(super) fn take(&self, topic: TopicRef<'_>, index: i32, mut found: impl FnMut(BatchProducer)) {
        let filter = self.filter.load(Ordering::Acquire);
        if filter != 0
            && let key = topic.fingerprint(index)
            && filter & bit_of(key) != 0
        {
            self.update(|entries| entries.extract_if(.., |(its, _)| *its == key).for_each(|(_, first)| found(first)));
        }
    }

    fn update(&self, change: impl FnOnce(&mut Vec<(u64, BatchProducer)>)) {
        let mut entries = self.entries.lock().expect("a panic aborts");
        change(&mut entries);
        self.filter.store(entries.iter().fold(0, |filter, (key, _)| filter | bit_of(*key)), Ordering::Release);
    }
}
