//! Keeps a large map's spare capacity small, so that each entry can be charged a fixed size close to its own.

use super::Map;

/// The most that the hash index takes per entry: 9 bytes per slot, of which at least 7/16 are in use.
const INDEX_BYTES: usize = 21;

/// The memory of one entry in a growing map that uses [`Dense`]. After removals it may be an eighth more.
pub const fn dense_entry_bytes<K, V>() -> usize {
    size_of::<(u64, K, V)>() * 9 / 8 + INDEX_BYTES
}

/// Both operations take amortized constant time.
pub trait Dense {
    /// Called before an insertion. It grows a full map by an eighth, where the insertion would double it.
    fn reserve_one(&mut self);
    /// Called after removals. It frees the spare capacity once that exceeds a quarter.
    fn trim(&mut self);
}

impl<K, V> Dense for Map<K, V> {
    fn reserve_one(&mut self) {
        if self.len() == self.capacity() {
            self.reserve_exact(self.len() / 8 + 1);
        }
    }

    fn trim(&mut self) {
        if self.capacity() > self.len() + self.len() / 4 + usize::from(!self.is_empty()) {
            self.shrink_to_fit();
        }
    }
}
