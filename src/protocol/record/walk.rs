//! A single pass over a batch's records that validates their structure and skips their keys and values.

use super::decompress;
use super::header::BatchHeader;
use crate::model::{Codec, Timestamp};

/// Why a batch's records cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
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
    DecompressedTooLarge,
}

/// The fields of a record that validation needs.
#[derive(Clone, Copy)]
pub(super) struct RecordInfo {
    pub index: i32,
    pub offset_delta: i32,
    pub timestamp: Timestamp,
    pub has_key: bool,
    /// Its size, without its length field.
    pub bytes: i32,
}

/// Calls `visit` for each record in `body`, the bytes after `header`.
#[inline]
pub(super) fn walk(
    header: &BatchHeader,
    body: &[u8],
    decompressed_bytes_max: usize,
    visit: impl FnMut(RecordInfo),
) -> Result<(), RecordError> {
    match header.codec() {
        Codec::None => records(header, &mut Uncompressed { body, at: 0 }, visit),
        codec => decompress::with_stream(codec, body, decompressed_bytes_max, |stream| records(header, stream, visit)),
    }
}

#[inline]
fn records(
    header: &BatchHeader,
    source: &mut impl RecordSource,
    mut visit: impl FnMut(RecordInfo),
) -> Result<(), RecordError> {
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
            return Err(RecordError::RecordLength);
        }
        visit(RecordInfo { index, offset_delta, timestamp, has_key, bytes: length });
    }
    if source.is_at_end()? { Ok(()) } else { Err(RecordError::TrailingBytes) }
}

#[inline(always)]
fn skip_headers(source: &mut impl RecordSource) -> Result<(), RecordError> {
    for _ in 0..u32::try_from(source.varint()?).map_err(|_| RecordError::Headers)? {
        if !source.skip_nullable()? {
            return Err(RecordError::Headers);
        }
        source.skip_nullable()?;
    }
    Ok(())
}

/// The uncompressed bytes of the records. The small methods are always inlined, which keeps the position in a register
/// for the whole walk.
pub(super) trait RecordSource {
    fn byte(&mut self) -> Result<u8, RecordError>;
    fn skip(&mut self, count: usize) -> Result<(), RecordError>;
    fn position(&self) -> usize;
    fn is_at_end(&mut self) -> Result<bool, RecordError>;

    /// Bits beyond `BITS` in the last byte are discarded by the caller, as in Kafka.
    #[inline(always)]
    fn unsigned<const BITS: u32>(&mut self) -> Result<u64, RecordError> {
        let (mut value, mut shift) = (0, 0);
        while shift < BITS {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
            shift += 7;
        }
        Err(RecordError::Varint)
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<i32, RecordError> {
        let zigzag = self.unsigned::<32>()? as u32;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    #[inline(always)]
    fn varlong(&mut self) -> Result<i64, RecordError> {
        let zigzag = self.unsigned::<64>()?;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    /// Skips a length and its bytes. Returns false for null, which is any negative length.
    #[inline(always)]
    fn skip_nullable(&mut self) -> Result<bool, RecordError> {
        match usize::try_from(self.varint()?) {
            Ok(length) => self.skip(length).map(|()| true),
            Err(_) => Ok(false),
        }
    }
}

pub(super) struct Uncompressed<'a> {
    pub body: &'a [u8],
    pub at: usize,
}

impl RecordSource for Uncompressed<'_> {
    #[inline(always)]
    fn byte(&mut self) -> Result<u8, RecordError> {
        let byte = *self.body.get(self.at).ok_or(RecordError::EndsEarly)?;
        self.at += 1;
        Ok(byte)
    }

    #[inline(always)]
    fn skip(&mut self, count: usize) -> Result<(), RecordError> {
        self.at += count;
        if self.at <= self.body.len() { Ok(()) } else { Err(RecordError::EndsEarly) }
    }

    #[inline(always)]
    fn position(&self) -> usize {
        self.at
    }

    #[inline(always)]
    fn is_at_end(&mut self) -> Result<bool, RecordError> {
        Ok(self.at == self.body.len())
    }
}
