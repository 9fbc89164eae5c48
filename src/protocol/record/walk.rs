//! One pass over a batch's records, which checks their structure and skips their keys and values.

use super::header::BatchHeader;
use super::unpack;
use crate::model::{Codec, Timestamp};

/// Why a batch's records cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("the batch ends before its last record does")]
    EndsEarly,
    #[error("bytes follow the batch's last record")]
    TrailingBytes,
    #[error("a varint is too long")]
    Varint,
    #[error("a record's length is not that of its fields")]
    RecordLength,
    #[error("a record has a negative number of headers, or a header without a key")]
    Headers,
    #[error("the records are not a valid {0:?} stream")]
    Compression(Codec),
    #[error("the records unpack to more than the limit")]
    UnpacksTooLarge,
}

/// What the broker needs to know of a record.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub index: i32,
    pub offset_delta: i32,
    pub timestamp: Timestamp,
    pub has_key: bool,
}

/// Shows `visit` each record in `body`, the bytes after `header`.
#[inline]
pub(super) fn walk(
    header: &BatchHeader,
    body: &[u8],
    unpacked_bytes_max: usize,
    visit: impl FnMut(Record),
) -> Result<(), Flaw> {
    match header.codec() {
        Codec::None => records(header, &mut Plain { body, at: 0 }, visit),
        codec => unpack::with_stream(codec, body, unpacked_bytes_max, |stream| records(header, stream, visit)),
    }
}

#[inline]
fn records(header: &BatchHeader, source: &mut impl Source, mut visit: impl FnMut(Record)) -> Result<(), Flaw> {
    let base_timestamp = header.base_timestamp.get();
    for index in 0..header.record_count.get() {
        let length = source.varint()?;
        let start = source.position();
        let _attributes = source.byte()?;
        let timestamp = Timestamp(base_timestamp.wrapping_add(source.varlong()?));
        let offset_delta = source.varint()?;
        let has_key = source.skip_nullable()?;
        let _has_value = source.skip_nullable()?;
        skip_headers(source)?;
        if usize::try_from(length) != Ok(source.position() - start) {
            return Err(Flaw::RecordLength);
        }
        visit(Record { index, offset_delta, timestamp, has_key });
    }
    if source.is_at_end()? { Ok(()) } else { Err(Flaw::TrailingBytes) }
}

#[inline(always)]
fn skip_headers(source: &mut impl Source) -> Result<(), Flaw> {
    for _ in 0..u32::try_from(source.varint()?).map_err(|_| Flaw::Headers)? {
        if !source.skip_nullable()? {
            return Err(Flaw::Headers);
        }
        source.skip_nullable()?;
    }
    Ok(())
}

/// The bytes of the records, uncompressed. The small methods are always inlined, which keeps the position in a
/// register for the whole walk.
pub(super) trait Source {
    fn byte(&mut self) -> Result<u8, Flaw>;
    fn skip(&mut self, count: usize) -> Result<(), Flaw>;
    fn position(&self) -> usize;
    fn is_at_end(&mut self) -> Result<bool, Flaw>;

    /// Bits beyond `BITS` in the last byte are dropped later, as Kafka drops them.
    #[inline(always)]
    fn unsigned<const BITS: u32>(&mut self) -> Result<u64, Flaw> {
        let (mut value, mut shift) = (0, 0);
        while shift < BITS {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
            shift += 7;
        }
        Err(Flaw::Varint)
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<i32, Flaw> {
        let zigzag = self.unsigned::<32>()? as u32;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    #[inline(always)]
    fn varlong(&mut self) -> Result<i64, Flaw> {
        let zigzag = self.unsigned::<64>()?;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    /// Skips a length and its bytes. Returns false for null, which is any negative length.
    #[inline(always)]
    fn skip_nullable(&mut self) -> Result<bool, Flaw> {
        match usize::try_from(self.varint()?) {
            Ok(length) => self.skip(length).map(|()| true),
            Err(_) => Ok(false),
        }
    }
}

pub(super) struct Plain<'a> {
    pub body: &'a [u8],
    pub at: usize,
}

impl Source for Plain<'_> {
    #[inline(always)]
    fn byte(&mut self) -> Result<u8, Flaw> {
        let byte = *self.body.get(self.at).ok_or(Flaw::EndsEarly)?;
        self.at += 1;
        Ok(byte)
    }

    #[inline(always)]
    fn skip(&mut self, count: usize) -> Result<(), Flaw> {
        self.at += count;
        if self.at <= self.body.len() { Ok(()) } else { Err(Flaw::EndsEarly) }
    }

    #[inline(always)]
    fn position(&self) -> usize {
        self.at
    }

    #[inline(always)]
    fn is_at_end(&mut self) -> Result<bool, Flaw> {
        Ok(self.at == self.body.len())
    }
}
