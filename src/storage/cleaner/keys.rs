//! The last offset of each key, in a fixed amount of memory.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use siphasher::sip128::SipHasher13;

use crate::model::Offset;

/// A key is known by 128 bits of a keyed hash. Its key is secret, so nobody can make two keys collide.
type Digest = (u64, u64);

pub struct Keys {
    hasher: SipHasher13,
    limit: usize,
    last: HashTable<(Digest, Offset)>,
}

impl Keys {
    /// It never needs room for more keys than there are `records`.
    pub fn new(secret: (u64, u64), bytes: usize, records: usize) -> Self {
        // The table has a power of two of slots, with a control byte each, and fills seven eighths of them.
        let slots = 1 << (bytes / (size_of::<(Digest, Offset)>() + 1)).max(8).ilog2();
        let limit = records.min(slots / 8 * 7);
        Self { hasher: SipHasher13::new_with_keys(secret.0, secret.1), limit, last: HashTable::with_capacity(limit) }
    }

    /// Returns false, having changed nothing, if the key is new and there is no room for it.
    pub fn note(&mut self, key: &[u8], offset: Offset) -> bool {
        let digest = self.hasher.hash(key).as_u64();
        let is_it = |(known, _): &(Digest, Offset)| *known == digest;
        if self.last.len() == self.limit {
            return self.last.find_mut(digest.0, is_it).map(|(_, last)| *last = offset).is_some();
        }
        match self.last.entry(digest.0, is_it, |(known, _)| known.0) {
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
