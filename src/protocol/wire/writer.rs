//! An encoder that appends frames to one buffer, and leaves gaps for records that are sent without copying.

use std::ops::RangeBounds;

use super::Wire;

/// `len` bytes that belong before byte `at` of a writer's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub at: usize,
    pub len: usize,
}

#[derive(Debug, Default)]
pub struct Writer {
    bytes: Vec<u8>,
    gaps: Vec<Gap>,
    version: i16,
    flexible: bool,
    string_bytes_max: usize,
}

/// Appends to the vector, after whatever it holds.
impl From<Vec<u8>> for Writer {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

impl Writer {
    /// Clients refuse a longer string even where the encoding could carry it.
    const FRAME_STRING_BYTES_MAX: usize = i16::MAX as usize;

    /// For our own files, whose strings are never truncated.
    pub(super) fn of_stored(bytes: Vec<u8>, version: i16) -> Self {
        Self { bytes, gaps: Vec::new(), version, flexible: true, string_bytes_max: usize::MAX }
    }

    /// The bytes written, and the gaps among them in order.
    pub fn finish(self) -> (Vec<u8>, Vec<Gap>) {
        (self.bytes, self.gaps)
    }

    /// Appends what `content` writes, after a size that includes its gaps.
    #[inline]
    pub(super) fn frame(&mut self, version: i16, flexible: bool, content: impl FnOnce(&mut Self)) {
        (self.version, self.flexible, self.string_bytes_max) = (version, flexible, Self::FRAME_STRING_BYTES_MAX);
        // Most frames are small, and this spares them the first few doublings of the buffer.
        self.bytes.reserve(256);
        self.put(&[0; 4]);
        let (start, earlier_gaps) = (self.bytes.len(), self.gaps.len());
        content(self);
        let spliced: usize = self.gaps[earlier_gaps..].iter().map(|gap| gap.len).sum();
        let size = i32::try_from(self.bytes.len() - start + spliced).expect("a frame is smaller than 2 GiB");
        self.bytes[start - 4..start].copy_from_slice(&size.to_be_bytes());
    }

    #[inline]
    pub fn is_in(&self, versions: impl RangeBounds<i16>) -> bool {
        versions.contains(&self.version)
    }

    #[inline]
    pub fn is_flexible(&self) -> bool {
        self.flexible
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    pub(super) fn gap(&mut self, len: usize) {
        if len > 0 {
            self.gaps.push(Gap { at: self.bytes.len(), len });
        }
    }

    #[inline]
    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.push(value as u8);
    }

    /// The length of a string, an array or a byte field, or `None` for null. Before the flexible versions it is a `T`.
    #[inline]
    pub(super) fn length<T: Wire + TryFrom<isize>>(&mut self, length: Option<usize>) {
        if self.flexible {
            return self.varint(length.map_or(0, |length| length + 1));
        }
        let Ok(length) = T::try_from(length.map_or(-1, usize::cast_signed)) else {
            panic!("a length of {length:?} does not fit its field");
        };
        length.encode(self);
    }

    /// A response may echo a client's own text, so a string that is too long for a frame is truncated instead of
    /// asserted against.
    #[inline]
    pub(super) fn fitting<'a>(&self, text: &'a str) -> &'a [u8] {
        &text.as_bytes()[..text.floor_char_boundary(self.string_bytes_max)]
    }

    /// A field that may be null in `versions` only. In the others, an empty value stands for null.
    pub fn nullable_in<T: Wire>(&mut self, versions: impl RangeBounds<i16>, value: &Option<T>)
    where
        Option<T>: Wire,
    {
        if value.is_some() || self.is_in(versions) { value.encode(self) } else { T::blank().encode(self) }
    }

    /// Ends a struct of a flexible version with the tagged fields that `fields` offers.
    #[inline]
    pub fn tagged_fields(&mut self, fields: impl FnOnce(&mut TaggedFields<'_>)) {
        let count_at = self.bytes.len();
        self.bytes.push(0);
        fields(&mut TaggedFields { writer: self, count_at });
    }
}

/// The end of a struct, while its tagged fields are written.
pub struct TaggedFields<'a> {
    writer: &'a mut Writer,
    /// No struct has 128 tags, so their count stays a varint of one byte.
    count_at: usize,
}

impl TaggedFields<'_> {
    #[inline]
    pub fn field<T: Wire + PartialEq>(&mut self, versions: impl RangeBounds<i16>, tag: u32, value: &T, default: &T) {
        if self.writer.is_in(versions) && value != default {
            self.append(tag, value);
        }
    }

    fn append(&mut self, tag: u32, value: &impl Wire) {
        let writer = &mut *self.writer;
        writer.bytes[self.count_at] += 1;
        writer.varint(tag as usize);
        // The size comes first but is known last: write it after the value, and rotate it to the front.
        let start = writer.bytes.len();
        value.encode(writer);
        let size = writer.bytes.len() - start;
        writer.varint(size);
        writer.bytes[start..].rotate_left(size);
    }
}
