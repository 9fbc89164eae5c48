//! Counts how many members of a group have each key.

use std::borrow::Borrow;
use std::hash::Hash;

use crate::model::Map;

pub struct RefCounts<K>(Map<K, usize>);

impl<K> Default for RefCounts<K> {
    fn default() -> Self {
        Self(Map::default())
    }
}

impl<K: Clone + Eq + Hash> RefCounts<K> {
    pub fn count<'a>(&mut self, keys: impl IntoIterator<Item = &'a K>, change: isize)
    where
        K: 'a,
    {
        for key in keys {
            let index = self.0.get_index_of(key).unwrap_or_else(|| self.0.insert_full(key.clone(), 0).0);
            self.0[index] = self.0[index].strict_add_signed(change);
            if self.0[index] == 0 {
                self.0.swap_remove_index(index);
            }
        }
    }

    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.0.keys()
    }
}
