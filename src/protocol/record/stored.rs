//! Batches that come back from a disk: whether they are intact, and where a time lies in them.

use super::header::{BatchHeader, HEADER_BYTES};
use super::walk::{Flaw, walk};
use crate::model::{Offset, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    /// `needed` counts from the batch's start. It comes from an unchecked header, and may be up to 2 GiB.
    #[error("a batch is cut short of its {needed} bytes")]
    Truncated { needed: usize },
    #[error("a batch has the impossible length {0}")]
    Length(i32),
    #[error("a batch has magic {0} and not 2")]
    Magic(i8),
    #[error("a batch has the negative last offset delta {0}")]
    LastOffsetDelta(i32),
    #[error("a batch has the unknown codec {0}")]
    Codec(u16),
    #[error("a batch's CRC does not match")]
    Crc,
    #[error(transparent)]
    Records(#[from] Flaw),
}

/// Checks the batch at the start of `bytes`. Its CRC leaves out the base offset and the leader epoch, so those are
/// the caller's to check.
#[inline]
pub fn verify(bytes: &[u8]) -> Result<&BatchHeader, Damage> {
    let header = BatchHeader::view(bytes).ok_or(Damage::Truncated { needed: HEADER_BYTES })?;
    if !(HEADER_BYTES..=i32::MAX as usize).contains(&header.size()) {
        return Err(Damage::Length(header.length.get().cast_signed()));
    }
    if header.magic != BatchHeader::MAGIC {
        return Err(Damage::Magic(header.magic));
    }
    if header.last_offset_delta() < 0 {
        return Err(Damage::LastOffsetDelta(header.last_offset_delta()));
    }
    header.known_codec().map_err(Damage::Codec)?;
    let batch = bytes.get(..header.size()).ok_or(Damage::Truncated { needed: header.size() })?;
    if header.crc == BatchHeader::crc_of(batch) { Ok(header) } else { Err(Damage::Crc) }
}

/// Whether `corrupt` was a copy of the verified batch `intact` before one of its three parts changed: the leader epoch,
/// the CRC, or all that the CRC covers. The base offset and the length are not compared.
pub fn is_same_batch(intact: &[u8], corrupt: &[u8]) -> bool {
    let Some((ours, theirs)) = BatchHeader::view(intact).zip(BatchHeader::view(corrupt)) else { return false };
    let same_content = intact[BatchHeader::CRC_END..] == corrupt[BatchHeader::CRC_END..];
    let parts = [ours.leader_epoch == theirs.leader_epoch, ours.crc == theirs.crc, same_content];
    parts.into_iter().filter(|&is_same| is_same).count() >= 2
}

/// The whole batches that lie back to back in `bytes`, which have been verified.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = (&BatchHeader, &[u8])> {
    std::iter::from_fn(move || {
        let header = BatchHeader::view(bytes)?;
        Some((header, bytes.split_off(..header.size())?))
    })
}

/// Shows `visit` the offset and the time of each record, without holding all of them unpacked.
pub fn for_each_time(batch: &[u8], mut visit: impl FnMut(Offset, Timestamp)) -> Result<(), Damage> {
    let header = verify(batch)?;
    // The batch was within the limit on unpacking when it was accepted, and a lower limit since must not hide it.
    Ok(walk(header, &batch[HEADER_BYTES..header.size()], usize::MAX, |record| {
        let offset = Offset(header.base_offset().0.saturating_add(record.offset_delta.into()));
        visit(offset, header.append_time().unwrap_or(record.timestamp));
    })?)
}
