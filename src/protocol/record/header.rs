//! A zero-copy view of the fixed batch header.

use std::mem::offset_of;

use zerocopy::big_endian::{I16, I32, I64, U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::model::{Codec, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::protocol::checksum;

pub const HEADER_BYTES: usize = size_of::<BatchHeader>();
const _: () = assert!(HEADER_BYTES == 61);

/// The producer of an idempotent batch, and the sequence numbers of its first and last records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchProducer {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    pub first: Sequence,
    pub last: Sequence,
    pub is_transactional: bool,
}

/// No accessor panics on any bytes, because recovery reads a header before it has been verified.
#[derive(Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct BatchHeader {
    pub(super) base_offset: I64,
    /// The number of bytes after this field.
    pub(super) length: U32,
    pub(super) leader_epoch: I32,
    pub(super) magic: i8,
    /// Covers the bytes after this field, so the broker can set the base offset and the leader epoch without
    /// recomputing it.
    pub(super) crc: U32,
    pub(super) attributes: U16,
    pub(super) last_offset_delta: I32,
    pub(super) base_timestamp: I64,
    pub(super) max_timestamp: I64,
    pub(super) producer_id: I64,
    pub(super) producer_epoch: I16,
    pub(super) base_sequence: I32,
    pub(super) record_count: I32,
}

impl BatchHeader {
    pub(super) const MAGIC: i8 = 2;
    pub(super) const LENGTH_AT: usize = offset_of!(Self, length);
    pub(super) const LENGTH_END: usize = offset_of!(Self, leader_epoch);
    pub(super) const MAGIC_AT: usize = offset_of!(Self, magic);
    pub(super) const CRC_END: usize = offset_of!(Self, attributes);

    pub(super) const CODEC: u16 = 0x07;
    pub(super) const LOG_APPEND_TIME: u16 = 0x08;
    pub(super) const TRANSACTIONAL: u16 = 0x10;
    pub(super) const CONTROL: u16 = 0x20;
    pub(super) const DELETE_HORIZON: u16 = 0x40;

    /// The unverified header at the start of `bytes`, or `None` if `bytes` is too short.
    #[inline]
    pub fn view(bytes: &[u8]) -> Option<&Self> {
        Self::ref_from_prefix(bytes).ok().map(|(header, _)| header)
    }

    #[inline]
    pub(super) fn view_mut(batch: &mut [u8]) -> &mut Self {
        Self::mut_from_prefix(batch).expect("a batch starts with a header").0
    }

    /// Computes the CRC of a complete batch.
    #[inline]
    pub(super) fn crc_of(batch: &[u8]) -> u32 {
        checksum::crc32c(&batch[Self::CRC_END..])
    }

    /// Returns the CRC of the header alone, to be extended over the records with `crc32c_append`, and the expected
    /// final CRC.
    pub fn partial_crc(&self) -> (u32, u32) {
        (Self::crc_of(self.as_bytes()), self.crc.get())
    }

    pub(super) fn update_crc(batch: &mut [u8]) {
        let crc = Self::crc_of(batch);
        Self::view_mut(batch).crc.set(crc);
    }

    #[inline]
    pub fn base_offset(&self) -> Offset {
        Offset(self.base_offset.get())
    }

    /// The last offset of the batch plus one.
    #[inline]
    pub fn next_offset(&self) -> Offset {
        Offset(self.base_offset.get().saturating_add(i64::from(self.last_offset_delta()) + 1))
    }

    #[inline]
    pub fn last_offset_delta(&self) -> i32 {
        self.last_offset_delta.get()
    }

    /// The size of the whole batch in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        Self::LENGTH_END + self.length.get() as usize
    }

    #[inline]
    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(self.leader_epoch.get())
    }

    #[inline]
    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(self.max_timestamp.get())
    }

    /// An unknown codec id reads as `Codec::None`. Checked and verified batches never have one.
    #[inline]
    pub fn codec(&self) -> Codec {
        self.known_codec().unwrap_or_default()
    }

    #[inline]
    pub(super) fn known_codec(&self) -> Result<Codec, u16> {
        match self.attributes.get() & Self::CODEC {
            0 => Ok(Codec::None),
            1 => Ok(Codec::Gzip),
            2 => Ok(Codec::Snappy),
            3 => Ok(Codec::Lz4),
            4 => Ok(Codec::Zstd),
            unknown => Err(unknown),
        }
    }

    /// Like [`Self::max_timestamp`], but `NONE` for a batch that compaction has emptied.
    #[inline]
    pub fn max_record_time(&self) -> Timestamp {
        if self.record_count.get() == 0 { Timestamp::NONE } else { self.max_timestamp() }
    }

    /// The `LogAppendTime` set by the broker, which overrides the timestamp of every record.
    #[inline]
    pub fn append_time(&self) -> Option<Timestamp> {
        self.has(Self::LOG_APPEND_TIME).then(|| self.max_timestamp())
    }

    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.has(Self::TRANSACTIONAL)
    }

    #[inline]
    pub fn is_control(&self) -> bool {
        self.has(Self::CONTROL)
    }

    /// The time from which compaction may remove the batch, if compaction has set one.
    pub fn delete_horizon(&self) -> Option<Timestamp> {
        self.has(Self::DELETE_HORIZON).then(|| Timestamp(self.base_timestamp.get()))
    }

    #[inline]
    pub(super) fn has(&self, attribute: u16) -> bool {
        self.attributes.get() & attribute != 0
    }

    #[inline]
    pub fn producer(&self) -> Option<BatchProducer> {
        let first = Sequence(self.base_sequence.get());
        (self.producer_id.get() >= 0).then(|| BatchProducer {
            id: ProducerId(self.producer_id.get()),
            epoch: ProducerEpoch(self.producer_epoch.get()),
            first,
            last: if first == Sequence::NONE { first } else { first.plus(self.last_offset_delta()) },
            is_transactional: self.is_transactional(),
        })
    }
}
