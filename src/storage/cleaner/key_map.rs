//! Maps each key to its last offset, in a fixed amount of memory. Kafka's counterpart is `OffsetMap`.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use siphasher::sip128::SipHasher13;

use crate::model::Offset;

/// A key is identified by a 128-bit keyed hash. The hash key is secret, so clients cannot construct collisions.
type Digest = (u64, u64);

pub struct KeyMap {
    hasher: SipHasher13,
    limit: usize,
    last: HashTable<(Digest, Offset)>,
}

impl KeyMap {
    /// `records` is an upper bound on the number of keys.
    pub fn new(secret: (u64, u64), bytes: usize, records: usize) -> Self {
        // The table has a power-of-two number of slots, each with a control byte, and a maximum load factor of 7/8.
        let slots = 1 << (bytes / (size_of::<(Digest, Offset)>() + 1)).max(8).ilog2();
        let limit = records.min(slots / 8 * 7);
        Self { hasher: SipHasher13::new_with_keys(secret.0, secret.1), limit, last: HashTable::with_capacity(limit) }
    }

    /// Returns false, and changes nothing, if the key is new and the map is full.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let digest = self.hasher.hash(key).as_u64();
        let matches = |(known, _): &(Digest, Offset)| *known == digest;
        if self.last.len() == self.limit {
            return self.last.find_mut(digest.0, matches).map(|(_, last)| *last = offset).is_some();
        }
        match self.last.entry(digest.0, matches, |(known, _)| known.0) {
            Entry::Occupied(known) => known.into_mut().1 = offset,
            Entry::Vacant(free) => _ = free.insert((digest, offset)),
        }
        true
    }

    pub fn occurs_after(&self, key: &[u8], offset: Offset) -> bool {
        let digest = self.hasher.hash(key).as_u64();
        self.last.find(digest.0, |(known, _)| *known == digest).is_some_and(|&(_, last)| last > offset)
    }
}
