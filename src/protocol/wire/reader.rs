//! A decoder that trusts no length: it bounds both the bytes that it reads and the memory that it allocates.

use std::ops::RangeBounds;

use bytes::Bytes;

use super::Wire;
use crate::model::BadTopicName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a field needs {needed} bytes, but only {left} are left")]
    Truncated { needed: usize, left: usize },
    #[error("a length is {0}")]
    NegativeLength(i32),
    #[error("a varint does not fit in 32 bits")]
    Varint,
    #[error("a field that cannot be null is null")]
    Null,
    /// As in Kafka, this applies even where the encoding could carry a longer string.
    #[error("a string has {0} bytes, and may have 32767")]
    LongString(usize),
    #[error("a string is not UTF-8")]
    NotUtf8,
    #[error("the message would take more than {allowance} bytes of memory")]
    TooLarge { allowance: usize },
    #[error("version {version} of API {key} is not supported")]
    Version { key: i16, version: i16 },
    #[error("{number} stands for no {of}")]
    Variant { of: &'static str, number: i8 },
    #[error(transparent)]
    TopicName(#[from] BadTopicName),
}

pub struct Reader<'a> {
    rest: &'a [u8],
    /// The owner of `rest`, if byte fields may share it.
    frame: Option<&'a Bytes>,
    version: i16,
    flexible: bool,
    allowance: usize,
    spent: usize,
}

impl<'a> Reader<'a> {
    /// The most memory that one frame may decode to. One byte on the wire can stand for a struct of a hundred, so the
    /// limit on a frame's size is not enough. Byte fields share the frame and cost nothing.
    pub const FRAME_ALLOWANCE: usize = 32 << 20;

    /// For bytes received from the network.
    #[inline]
    pub(super) fn of_frame(frame: &'a Bytes, version: i16, flexible: bool) -> Self {
        Self { rest: frame, frame: Some(frame), version, flexible, allowance: Self::FRAME_ALLOWANCE, spent: 0 }
    }

    pub(super) fn without_allowance(self) -> Self {
        Self { allowance: usize::MAX, ..self }
    }

    /// For bytes that we wrote ourselves, which were in memory once and so need no limit.
    pub(super) fn of_stored(bytes: &'a [u8], version: i16) -> Self {
        Self { rest: bytes, frame: None, version, flexible: true, allowance: usize::MAX, spent: 0 }
    }

    #[inline]
    pub fn is_in(&self, versions: impl RangeBounds<i16>) -> bool {
        versions.contains(&self.version)
    }

    #[inline]
    pub(super) fn take(&mut self, count: usize) -> Result<&'a [u8], DecodeError> {
        let (taken, rest) = self.rest.split_at_checked(count).ok_or_else(|| self.truncated(count))?;
        self.rest = rest;
        Ok(taken)
    }

    #[inline]
    pub(super) fn fixed<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or_else(|| self.truncated(N))?;
        self.rest = rest;
        Ok(*taken)
    }

    #[cold]
    fn truncated(&self, needed: usize) -> DecodeError {
        DecodeError::Truncated { needed, left: self.rest.len() }
    }

    #[inline]
    fn varint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| DecodeError::Varint);
            }
        }
        Err(DecodeError::Varint)
    }

    /// The length of a string, an array or a byte field, or `None` for null. Before the flexible versions it is a `T`.
    #[inline]
    pub(super) fn length<T: Wire + Into<i32>>(&mut self) -> Result<Option<usize>, DecodeError> {
        if self.flexible { Ok((self.varint()? as usize).checked_sub(1)) } else { self.classic_length::<T>() }
    }

    #[inline]
    pub(super) fn classic_length<T: Wire + Into<i32>>(&mut self) -> Result<Option<usize>, DecodeError> {
        match T::decode(self)?.into() {
            -1 => Ok(None),
            length => usize::try_from(length).map(Some).map_err(|_| DecodeError::NegativeLength(length)),
        }
    }

    #[inline]
    fn spend(&mut self, memory: usize) -> Result<(), DecodeError> {
        self.spent = self.spent.saturating_add(memory);
        if self.spent > self.allowance { Err(DecodeError::TooLarge { allowance: self.allowance }) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn string(&mut self, length: usize) -> Result<String, DecodeError> {
        /// The allocator's smallest block, however short the string.
        const GRAIN: usize = 8;
        if self.frame.is_some() && length > i16::MAX as usize {
            return Err(DecodeError::LongString(length));
        }
        let bytes = self.take(length)?;
        self.spend(length.next_multiple_of(GRAIN))?;
        str::from_utf8(bytes).map(str::to_owned).map_err(|_| DecodeError::NotUtf8)
    }

    #[inline]
    pub(super) fn bytes(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        let bytes = self.take(length)?;
        Ok(self.frame.map_or_else(|| Bytes::copy_from_slice(bytes), |frame| frame.slice_ref(bytes)))
    }

    #[inline]
    pub(super) fn array<T: Wire>(&mut self, count: usize) -> Result<Vec<T>, DecodeError> {
        if count > self.rest.len() {
            return Err(self.truncated(count));
        }
        let element_bytes = size_of::<T>().max(1);
        self.spend(count.saturating_mul(element_bytes))?;
        // The count is untrusted. Allocate no more than the remaining bytes justify, and grow as elements are decoded.
        let mut elements = Vec::with_capacity(count.min(self.rest.len() / element_bytes));
        for done in 0..count {
            let element = T::decode(self)?;
            if done == elements.capacity() {
                elements.reserve_exact((done + 1).min(count - done));
            }
            elements.push(element);
        }
        Ok(elements)
    }

    /// A field that may be null in `versions` only.
    pub fn nullable_in<T: Wire>(&mut self, versions: impl RangeBounds<i16>) -> Result<Option<T>, DecodeError>
    where
        Option<T>: Wire,
    {
        if self.is_in(versions) { Wire::decode(self) } else { T::decode(self).map(Some) }
    }

    /// Calls `field` for each tagged field at the end of a struct, and skips whatever it leaves unread.
    #[inline]
    pub fn tagged_fields(
        &mut self,
        mut field: impl FnMut(u32, &mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        if !self.flexible {
            return Ok(());
        }
        for _ in 0..self.varint()? {
            let tag = self.varint()?;
            let size = self.varint()? as usize;
            let value = self.take(size)?;
            let after = std::mem::replace(&mut self.rest, value);
            field(tag, self)?;
            self.rest = after;
        }
        Ok(())
    }
}
