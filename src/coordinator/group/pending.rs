//! A group's transactional offsets that wait for their markers.
//!
//! Of two offsets for a partition, the one whose record is later in the log wins, whichever marker comes first.
//! Compaction keeps the same one.

use indexmap::Equivalent;

use super::operation::MemoryAccount;
use crate::host::Charge;
use crate::model::{Map, ProducerId, Set};
use crate::protocol::wire::group::records::OffsetCommit;

/// The memory charged for a pending offset, besides its metadata and two copies of its topic's name.
const PENDING_BYTES: usize = 768;

type Key = (String, i32);

#[derive(Hash)]
struct KeyRef<'a>(&'a str, i32);

impl Equivalent<Key> for KeyRef<'_> {
    fn equivalent(&self, (topic, partition): &Key) -> bool {
        self.0 == topic && self.1 == *partition
    }
}

struct Staged {
    producer: ProducerId,
    value: OffsetCommit,
    /// A later record has been committed.
    is_superseded: bool,
    _memory: Charge,
}

#[derive(Default)]
pub struct PendingOffsets {
    /// In log order, with at most one per producer. No list is empty.
    by_partition: Map<Key, Vec<Staged>>,
    by_producer: Map<ProducerId, Set<Key>>,
}

impl PendingOffsets {
    pub fn cost(topic: &str, metadata: &str) -> usize {
        PENDING_BYTES + 2 * topic.len() + metadata.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_partition.is_empty()
    }

    pub fn of(&self, topic: &str, partition: i32) -> impl Iterator<Item = &OffsetCommit> {
        self.by_partition.get(&KeyRef(topic, partition)).into_iter().flatten().map(|staged| &staged.value)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&str, i32)> {
        self.by_partition.keys().map(|(topic, partition)| (topic.as_str(), *partition))
    }

    pub fn stage(&mut self, account: &MemoryAccount, producer: ProducerId, key: Key, value: OffsetCommit) {
        let memory = account.charge(Self::cost(&key.0, &value.metadata));
        self.by_producer.entry(producer).or_default().insert(key.clone());
        let staged = self.by_partition.entry(key).or_insert_with(|| Vec::with_capacity(1));
        staged.retain(|earlier| earlier.producer != producer);
        staged.push(Staged { producer, value, is_superseded: false, _memory: memory });
    }

    /// Called when a non-transactional offset has been logged.
    pub fn supersede(&mut self, topic: &str, partition: i32) {
        let staged = self.by_partition.get_mut(&KeyRef(topic, partition));
        staged.into_iter().flatten().for_each(|staged| staged.is_superseded = true);
    }

    /// Called when a tombstone has been logged.
    pub fn remove(&mut self, topic: &str, partition: i32) {
        let key = KeyRef(topic, partition);
        for Staged { producer, .. } in self.by_partition.swap_remove(&key).unwrap_or_default() {
            let keys = &mut self.by_producer[&producer];
            keys.swap_remove(&key);
            if keys.is_empty() {
                self.by_producer.swap_remove(&producer);
            }
        }
    }

    /// Ends the producer's transaction, and returns the offsets that take effect.
    pub fn end(&mut self, producer: ProducerId, is_commit: bool) -> Vec<(Key, OffsetCommit)> {
        let mut winners = Vec::new();
        for key in self.by_producer.swap_remove(&producer).unwrap_or_default() {
            let staged = &mut self.by_partition[&key];
            let position = staged.iter().position(|it| it.producer == producer).expect("the two indexes agree");
            let Staged { value, is_superseded, .. } = staged.remove(position);
            staged[..position].iter_mut().for_each(|earlier| earlier.is_superseded |= is_commit);
            if staged.is_empty() {
                self.by_partition.swap_remove(&key);
            }
            winners.extend((is_commit && !is_superseded).then_some((key, value)));
        }
        // Free the maps' spare capacity, which is no longer charged.
        if self.is_empty() {
            *self = Self::default();
        }
        winners
    }
}
