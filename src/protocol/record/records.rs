//! Iterates over the records of a stored batch, with their keys and values, and filters them for compaction.

use super::compress;
use super::decompress::decompressed;
use super::header::{BatchHeader, HEADER_BYTES};
use super::stored::CorruptBatch;
use super::walk::{RecordError, RecordSource, Uncompressed};
use crate::model::{Codec, CompressionLevels, Offset, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// The complete encoded record.
    encoded: &'a [u8],
    /// The tail of `encoded`: the header count, followed by the headers.
    headers: &'a [u8],
}

/// A name and a value.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

impl<'a> Record<'a> {
    /// The headers were validated when the batch was accepted.
    pub fn headers(self) -> impl Iterator<Item = Header<'a>> {
        let mut fields = Uncompressed { body: self.headers, at: 0 };
        let count = fields.varint().unwrap_or(0);
        (0..count).map_while(move |_| Some((nullable(&mut fields).ok()??, nullable(&mut fields).ok()?)))
    }
}

/// Calls `visit` for each record of the batch at the start of `batch`. The caller must have verified the CRC.
pub fn for_each_record(batch: &[u8], mut visit: impl FnMut(Record<'_>)) -> Result<(), CorruptBatch> {
    let header = BatchHeader::view(batch).ok_or(CorruptBatch::Truncated { needed: HEADER_BYTES })?;
    let body = batch.get(HEADER_BYTES..header.size()).ok_or(CorruptBatch::Truncated { needed: header.size() })?;
    // The batch was within the decompression limit when it was accepted. Lowering the limit later must not make it
    // unreadable.
    let plain = decompressed(header.codec(), body, usize::MAX)?;
    let mut rest = Uncompressed { body: &plain, at: 0 };
    for _ in 0..header.record_count.get() {
        visit(next_record(header, &mut rest)?);
    }
    Ok(())
}

fn next_record<'a>(header: &BatchHeader, rest: &mut Uncompressed<'a>) -> Result<Record<'a>, RecordError> {
    let start = rest.at;
    let length = usize::try_from(rest.varint()?).map_err(|_| RecordError::RecordLength)?;
    let at = rest.at;
    rest.skip(length)?;
    let mut fields = Uncompressed { body: &rest.body[..rest.at], at };
    let _attributes = fields.byte()?;
    let own_time = Timestamp(header.base_timestamp.get().wrapping_add(fields.varlong()?));
    Ok(Record {
        offset: Offset(header.base_offset().0.saturating_add(fields.varint()?.into())),
        timestamp: header.append_time().unwrap_or(own_time),
        key: nullable(&mut fields)?,
        value: nullable(&mut fields)?,
        encoded: &fields.body[start..],
        headers: &fields.body[fields.at..],
    })
}

fn nullable<'a>(fields: &mut Uncompressed<'a>) -> Result<Option<&'a [u8]>, RecordError> {
    let Ok(length) = usize::try_from(fields.varint()?) else { return Ok(None) };
    fields.skip(length)?;
    Ok(Some(&fields.body[fields.at - length..fields.at]))
}

pub enum Retained {
    /// The batch is not empty, and all its records are retained.
    All,
    Some(Vec<u8>),
    /// The emptied batch, which still records the offsets and sequences that it spanned.
    Nothing(Vec<u8>),
}

/// Filters the batch to the records for which `keeps` returns true. Record offsets and the batch's offset range do not
/// change.
pub fn retain(
    batch: &[u8],
    levels: CompressionLevels,
    mut keeps: impl FnMut(Record<'_>) -> bool,
) -> Result<Retained, CorruptBatch> {
    let (mut plain, mut count, mut max_timestamp) = (Vec::new(), 0, Timestamp::NONE);
    for_each_record(batch, |record| {
        if keeps(record) {
            plain.extend_from_slice(record.encoded);
            (count, max_timestamp) = (count + 1, max_timestamp.max(record.timestamp));
        }
    })?;
    let header = BatchHeader::view(batch).expect("its records were read");
    Ok(match count {
        0 => Retained::Nothing(compress::batch(header, Codec::None, levels, &[], |header| header.record_count.set(0))),
        _ if count == header.record_count.get() => Retained::All,
        _ => Retained::Some(compress::batch(header, header.codec(), levels, &plain, |header| {
            header.record_count.set(count);
            header.max_timestamp.set(max_timestamp.0);
        })),
    })
}
