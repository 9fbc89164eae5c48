//! Verifies batches read from disk, and iterates over them and their timestamps.

use super::header::{BatchHeader, HEADER_BYTES};
use super::walk::{RecordError, walk};
use crate::model::{Offset, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CorruptBatch {
    /// `needed` counts from the start of the batch. It comes from an unverified header, and may be up to 2 GiB.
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
    Records(#[from] RecordError),
}

/// Verifies the batch at the start of `bytes`. The CRC does not cover the base offset or the leader epoch, so the
/// caller must check those.
#[inline]
pub fn verify(bytes: &[u8]) -> Result<&BatchHeader, CorruptBatch> {
    let header = BatchHeader::view(bytes).ok_or(CorruptBatch::Truncated { needed: HEADER_BYTES })?;
    if !(HEADER_BYTES..=i32::MAX as usize).contains(&header.size()) {
        return Err(CorruptBatch::Length(header.length.get().cast_signed()));
    }
    if header.magic != BatchHeader::MAGIC {
        return Err(CorruptBatch::Magic(header.magic));
    }
    if header.last_offset_delta() < 0 {
        return Err(CorruptBatch::LastOffsetDelta(header.last_offset_delta()));
    }
    header.known_codec().map_err(CorruptBatch::Codec)?;
    let batch = bytes.get(..header.size()).ok_or(CorruptBatch::Truncated { needed: header.size() })?;
    if header.crc == BatchHeader::crc_of(batch) { Ok(header) } else { Err(CorruptBatch::Crc) }
}

/// Whether `corrupt` is a copy of the verified batch `intact` in which at most one of three parts differs: the leader
/// epoch, the CRC, or the bytes that the CRC covers. The base offset and the length are not compared.
pub fn is_same_batch(intact: &[u8], corrupt: &[u8]) -> bool {
    let Some((ours, theirs)) = BatchHeader::view(intact).zip(BatchHeader::view(corrupt)) else { return false };
    let same_content = intact[BatchHeader::CRC_END..] == corrupt[BatchHeader::CRC_END..];
    let parts = [ours.leader_epoch == theirs.leader_epoch, ours.crc == theirs.crc, same_content];
    parts.into_iter().filter(|&is_same| is_same).count() >= 2
}

/// Iterates over the complete batches in `bytes`, which must have been verified.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = (&BatchHeader, &[u8])> {
    std::iter::from_fn(move || {
        let header = BatchHeader::view(bytes)?;
        Some((header, bytes.split_off(..header.size())?))
    })
}

/// Calls `visit` with the offset and timestamp of each record, without decompressing the whole batch at once.
pub fn for_each_time(batch: &[u8], mut visit: impl FnMut(Offset, Timestamp)) -> Result<(), CorruptBatch> {
    let header = verify(batch)?;
    // The batch was within the decompression limit when it was accepted. Lowering the limit later must not make it
    // unreadable.
    Ok(walk(header, &batch[HEADER_BYTES..header.size()], usize::MAX, |record| {
        let offset = Offset(header.base_offset().0.saturating_add(record.offset_delta.into()));
        visit(offset, header.append_time().unwrap_or(record.timestamp));
    })?)
}
