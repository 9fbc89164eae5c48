//! The records of a stored batch with their keys and values, and a batch without some of them.

use super::header::{BatchHeader, HEADER_BYTES};
use super::pack;
use super::stored::Damage;
use super::unpack::unpacked;
use super::walk::{Flaw, Plain, Source};
use crate::model::{Codec, Levels, Offset, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// The whole record as its batch holds it.
    encoded: &'a [u8],
    /// Its end: the headers, behind their count.
    headers: &'a [u8],
}

/// A name and a value.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

impl<'a> Record<'a> {
    /// They were checked when the batch was accepted.
    pub fn headers(self) -> impl Iterator<Item = Header<'a>> {
        let mut fields = Plain { body: self.headers, at: 0 };
        let count = fields.varint().unwrap_or(0);
        (0..count).map_while(move |_| Some((nullable(&mut fields).ok()??, nullable(&mut fields).ok()?)))
    }
}

/// Shows `visit` each record of the batch that starts `batch`, whose CRC the caller has checked.
pub fn for_each_record(batch: &[u8], mut visit: impl FnMut(Record<'_>)) -> Result<(), Damage> {
    let header = BatchHeader::view(batch).ok_or(Damage::Truncated { needed: HEADER_BYTES })?;
    let body = batch.get(HEADER_BYTES..header.size()).ok_or(Damage::Truncated { needed: header.size() })?;
    // The batch was within the limit on unpacking when it was accepted, and a lower limit since must not hide it.
    let plain = unpacked(header.codec(), body, usize::MAX)?;
    let mut rest = Plain { body: &plain, at: 0 };
    for _ in 0..header.record_count.get() {
        visit(next_record(header, &mut rest)?);
    }
    Ok(())
}

fn next_record<'a>(header: &BatchHeader, rest: &mut Plain<'a>) -> Result<Record<'a>, Flaw> {
    let start = rest.at;
    let length = usize::try_from(rest.varint()?).map_err(|_| Flaw::RecordLength)?;
    let at = rest.at;
    rest.skip(length)?;
    let mut fields = Plain { body: &rest.body[..rest.at], at };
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

fn nullable<'a>(fields: &mut Plain<'a>) -> Result<Option<&'a [u8]>, Flaw> {
    let Ok(length) = usize::try_from(fields.varint()?) else { return Ok(None) };
    fields.skip(length)?;
    Ok(Some(&fields.body[fields.at - length..fields.at]))
}

pub enum Retained {
    /// The batch has records, and all of them stay.
    All,
    Some(Vec<u8>),
    /// The batch without a record, which still says which offsets and sequences it took.
    Nothing(Vec<u8>),
}

/// The batch with only the records that `keeps` wants. Their offsets, and the batch's own range, stay as they were.
pub fn retain(batch: &[u8], levels: Levels, mut keeps: impl FnMut(Record<'_>) -> bool) -> Result<Retained, Damage> {
    let (mut plain, mut count, mut max_timestamp) = (Vec::new(), 0, Timestamp::NONE);
    for_each_record(batch, |record| {
        if keeps(record) {
            plain.extend_from_slice(record.encoded);
            (count, max_timestamp) = (count + 1, max_timestamp.max(record.timestamp));
        }
    })?;
    let header = BatchHeader::view(batch).expect("its records were read");
    Ok(match count {
        0 => Retained::Nothing(pack::batch(header, Codec::None, levels, &[], |header| header.record_count.set(0))),
        _ if count == header.record_count.get() => Retained::All,
        _ => Retained::Some(pack::batch(header, header.codec(), levels, &plain, |header| {
            header.record_count.set(count);
            header.max_timestamp.set(max_timestamp.0);
        })),
    })
}
