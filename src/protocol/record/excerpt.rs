//! A part of a frame that one thread shares without atomic operations.

use std::ops::{Deref, Range};
use std::rc::Rc;

use bytes::Bytes;

/// To clone or drop a [`Bytes`] waits for every earlier store, and on a batch's way most of those miss the CPU's cache.
#[derive(Clone, Debug)]
pub struct Excerpt {
    whole: Rc<Bytes>,
    range: Range<u32>,
}

impl From<Bytes> for Excerpt {
    fn from(whole: Bytes) -> Self {
        Self { range: 0..u32::try_from(whole.len()).expect("a frame is smaller than 2 GiB"), whole: Rc::new(whole) }
    }
}

impl From<Vec<u8>> for Excerpt {
    fn from(whole: Vec<u8>) -> Self {
        Bytes::from(whole).into()
    }
}

impl Excerpt {
    /// `part` is empty, or lies within this excerpt.
    #[inline]
    pub fn share(&self, part: &[u8]) -> Self {
        let start = if part.is_empty() { 0 } else { part.as_ptr().addr().wrapping_sub(self.as_ptr().addr()) };
        assert!(start <= self.len() && part.len() <= self.len() - start);
        let start = self.range.start + start as u32;
        Self { whole: self.whole.clone(), range: start..start + part.len() as u32 }
    }

    #[inline]
    pub(super) fn truncate(&mut self, len: usize) {
        self.range.end = self.range.start + len.min(self.len()) as u32;
    }

    /// What follows the first `skipped` bytes.
    pub(super) fn bytes_from(&self, skipped: usize) -> Bytes {
        self.whole.slice_ref(&self[skipped..])
    }

    #[inline]
    pub fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }
}

impl Deref for Excerpt {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.whole[self.range.start as usize..self.range.end as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_a_part_is_the_same_bytes_and_outlives_the_whole() {
        let whole = Excerpt::from(b"abcdefgh".to_vec());
        let part = whole.share(&whole[2..7]);
        let mut inner = part.share(&part[1..]);
        assert_eq!(whole.share(&[]).len(), 0);
        drop((whole, part));
        inner.truncate(3);
        assert_eq!((&inner[..], &inner.bytes_from(1)[..]), (&b"def"[..], &b"ef"[..]));
    }
}
