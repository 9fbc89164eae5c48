//! A slice of a frame that is shared within one thread, without atomic operations.

use std::ops::{Deref, Range};
use std::rc::Rc;

use bytes::Bytes;

/// Cloning or dropping a [`Bytes`] is atomic, so it waits for all earlier stores. On the produce path most of those
/// miss the CPU cache.
#[derive(Clone, Debug)]
pub struct LocalBytes {
    whole: Rc<Bytes>,
    range: Range<u32>,
}

impl From<Bytes> for LocalBytes {
    fn from(whole: Bytes) -> Self {
        Self { range: 0..u32::try_from(whole.len()).expect("a frame is smaller than 2 GiB"), whole: Rc::new(whole) }
    }
}

impl From<Vec<u8>> for LocalBytes {
    fn from(whole: Vec<u8>) -> Self {
        Bytes::from(whole).into()
    }
}

impl LocalBytes {
    /// `part` must be empty or lie within this slice.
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

    /// The bytes after the first `skipped`.
    pub(super) fn bytes_from(&self, skipped: usize) -> Bytes {
        self.whole.slice_ref(&self[skipped..])
    }

    #[inline]
    pub fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }
}

impl Deref for LocalBytes {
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
        let whole = LocalBytes::from(b"abcdefgh".to_vec());
        let part = whole.share(&whole[2..7]);
        let mut inner = part.share(&part[1..]);
        assert_eq!(whole.share(&[]).len(), 0);
        drop((whole, part));
        inner.truncate(3);
        assert_eq!((&inner[..], &inner.bytes_from(1)[..]), (&b"def"[..], &b"ef"[..]));
    }
}
