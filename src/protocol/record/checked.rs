//! Validates a producer's batch, in the same order as Kafka's `LogValidator`. [`CheckedBatch`] proves that validation
//! passed.
//!
//! We differ from Kafka only where it would store a batch that misleads or stalls some consumer, or would return
//! UNKNOWN_SERVER_ERROR: offset deltas must count up from zero, and a compressed stream must be complete, with no
//! trailing bytes.

use bytes::Bytes;

use super::builder::BatchBuilder;
use super::compress;
use super::decompress::decompressed;
use super::header::{BatchHeader, BatchProducer, HEADER_BYTES};
use super::marker::Marker;
use super::stored::{CorruptBatch, verify};
use super::walk::{RecordError, walk};
use crate::model::{Codec, CompressionLevels, LeaderEpoch, Offset, Timestamp};
use crate::protocol::checksum;

/// The limits that the topic config, the request version and the clock put on a batch.
#[derive(Clone, Copy, Debug)]
pub struct BatchRules {
    pub batch_bytes_max: usize,
    /// Bounds the work that one small compressed batch can cause.
    pub decompressed_bytes_max: usize,
    /// The limit on each record of a compressed batch.
    pub record_bytes_max: i32,
    pub zstd_allowed: bool,
    pub now: Timestamp,
    /// How far a record's timestamp may be before `now`.
    pub before_max_ms: i64,
    /// How far a record's timestamp may be after `now`.
    pub after_max_ms: i64,
    /// Whether `now` replaces the records' timestamps (`LogAppendTime`), which are then not validated.
    pub log_append_time: bool,
    pub keys_required: bool,
    /// The codec that the topic forces, regardless of the one that the producer used.
    pub codec: Option<(Codec, CompressionLevels)>,
}

impl BatchRules {
    #[cfg(test)]
    pub const fn any_up_to(batch_bytes_max: usize, now: Timestamp) -> Self {
        Self {
            batch_bytes_max,
            decompressed_bytes_max: usize::MAX,
            record_bytes_max: i32::MAX,
            zstd_allowed: true,
            now,
            before_max_ms: i64::MAX,
            after_max_ms: i64::MAX,
            log_append_time: false,
            keys_required: false,
            codec: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the records hold no whole batch")]
    NoBatch,
    #[error("a partition takes one batch per request")]
    SeveralBatches,
    #[error("a batch's length is less than its header's")]
    Length,
    #[error("a batch has magic {0}, and only 2 is accepted")]
    Magic(i8),
    #[error("zstd needs version 7 of Produce")]
    ZstdNotAllowed,
    #[error("no compression codec has the number {0}")]
    UnknownCodec(u16),
    #[error("the batch's base offset is not 0")]
    BaseOffset,
    #[error("the batch has {size} bytes, and the topic's max.message.bytes is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("the batch unpacks to more than {limit} bytes")]
    DecompressedTooLarge { limit: usize },
    #[error("the batch's CRC does not match")]
    Crc,
    #[error("the batch counts {count} records, and its last offset delta is {last_offset_delta}")]
    Count { count: i32, last_offset_delta: i32 },
    #[error("only a broker may write a control batch")]
    Control,
    #[error("the batch has a producer id and a negative sequence")]
    NegativeSequence,
    #[error(transparent)]
    Records(RecordError),
    #[error("record {index} has offset delta {delta}")]
    OffsetDelta { index: i32, delta: i32 },
    #[error("record {index} has timestamp {timestamp}, which is too far from the broker's time")]
    Timestamp { index: i32, timestamp: Timestamp },
    #[error("record {index} has no key, and the topic is compacted")]
    NoKey { index: i32 },
    #[error("record {index} unpacks to {size} bytes, which is more than the topic's max.decompressed.message.bytes")]
    RecordTooLarge { index: i32, size: i32 },
}

/// The error classes that clients can distinguish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchErrorKind {
    /// The batch may have been corrupted in transit, so a retry can help.
    Corrupt,
    Invalid,
    TooLarge,
    Timestamp,
    Codec,
}

impl BatchError {
    pub fn kind(&self) -> BatchErrorKind {
        match self {
            Self::Magic(0 | 1)
            | Self::NoBatch
            | Self::SeveralBatches
            | Self::BaseOffset
            | Self::Count { .. }
            | Self::Control
            | Self::NegativeSequence
            | Self::Records(_)
            | Self::NoKey { .. }
            | Self::RecordTooLarge { .. }
            | Self::OffsetDelta { .. } => BatchErrorKind::Invalid,
            Self::Length | Self::Magic(_) | Self::Crc => BatchErrorKind::Corrupt,
            Self::TooLarge { .. } | Self::DecompressedTooLarge { .. } => BatchErrorKind::TooLarge,
            Self::Timestamp { .. } => BatchErrorKind::Timestamp,
            Self::ZstdNotAllowed | Self::UnknownCodec(_) => BatchErrorKind::Codec,
        }
    }

    /// The index of the first invalid record, if the batch itself is well-formed.
    pub fn record_index(&self) -> Option<i32> {
        match self {
            Self::OffsetDelta { index, .. }
            | Self::Timestamp { index, .. }
            | Self::NoKey { index }
            | Self::RecordTooLarge { index, .. } => Some(*index),
            _ => None,
        }
    }
}

/// A validated batch that may be appended to a log. It shares the producer's buffer, unless the topic forces another
/// codec.
#[derive(Clone, Debug)]
pub struct CheckedBatch {
    bytes: Bytes,
    max_timestamp: Timestamp,
    /// These two fields are copied from the header, which may have left the CPU cache by the time the batch is written.
    last_offset_delta: i32,
    is_empty: bool,
    log_append_time: bool,
}

impl CheckedBatch {
    fn new(bytes: Bytes, max_timestamp: Timestamp, log_append_time: bool) -> Self {
        let header = BatchHeader::view(&bytes).expect("a checked batch has a header");
        let (last_offset_delta, is_empty) = (header.last_offset_delta(), header.record_count.get() == 0);
        Self { last_offset_delta, is_empty, bytes, max_timestamp, log_append_time }
    }

    /// Validates one partition's records in a Produce request.
    pub fn parse(bytes: impl Into<Bytes>, rules: &BatchRules) -> Result<Self, BatchError> {
        Self::parse_reporting(bytes.into(), rules, |_| ())
    }

    /// Like [`Self::parse`], and gives `on_invalid` one error for each invalid record. They stand only if the returned
    /// error has a [record index](BatchError::record_index).
    pub fn parse_reporting(
        mut bytes: Bytes,
        rules: &BatchRules,
        mut on_invalid: impl FnMut(BatchError),
    ) -> Result<Self, BatchError> {
        let size = complete_batch_size(&bytes)?.ok_or(BatchError::NoBatch)?;
        let (batch, rest) = bytes.split_at(size);
        let header = check_format(batch, rules)?;
        // As in Kafka, an incomplete second batch is dropped.
        if complete_batch_size(rest)?.is_some() {
            return Err(BatchError::SeveralBatches);
        }
        check_header(header, batch, rules)?;
        let max_timestamp = check_records(header, &batch[HEADER_BYTES..], rules, &mut on_invalid)?;
        match rules.codec.filter(|(codec, _)| *codec != header.codec()) {
            Some((codec, levels)) => bytes = recompress(header, batch, codec, levels, rules)?,
            None => bytes.truncate(size),
        }
        let BatchRules { now, log_append_time, .. } = *rules;
        Ok(Self::new(bytes, if log_append_time { now } else { max_timestamp }, log_append_time))
    }

    /// Wraps one complete batch replicated from the leader. Its records were validated when they were produced, and
    /// compaction may have removed any of them since.
    pub fn copied(bytes: impl Into<Bytes>) -> Result<Self, CorruptBatch> {
        let bytes = bytes.into();
        let header = verify(&bytes)?;
        if header.size() != bytes.len() {
            return Err(CorruptBatch::Length(header.length.get().cast_signed()));
        }
        let (max_timestamp, log_append_time) = (header.max_timestamp(), header.append_time().is_some());
        Ok(Self::new(bytes, max_timestamp, log_append_time))
    }

    /// An empty batch without a producer, which covers a gap of `offsets` offsets left by compaction.
    pub fn filler(offsets: i32) -> Self {
        assert!(offsets > 0);
        let mut bytes = BatchBuilder::default().build_with_body(&[]);
        let header = BatchHeader::view_mut(&mut bytes);
        header.last_offset_delta.set(offsets - 1);
        header.base_timestamp.set(Timestamp::NONE.0);
        header.max_timestamp.set(Timestamp::NONE.0);
        BatchHeader::update_crc(&mut bytes);
        Self::new(bytes.into(), Timestamp::NONE, false)
    }

    #[inline]
    fn header(&self) -> &BatchHeader {
        BatchHeader::view(&self.bytes).expect("a checked batch has a header")
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The number of offsets that the batch spans, at least one. A replicated or filler batch may hold fewer records.
    #[inline]
    pub fn offset_count(&self) -> i64 {
        i64::from(self.last_offset_delta) + 1
    }

    /// Taken from the records, because some clients leave the header's field at -1.
    #[inline]
    pub fn max_timestamp(&self) -> Timestamp {
        if self.is_empty { Timestamp::NONE } else { self.max_timestamp }
    }

    #[cfg(test)]
    pub fn codec(&self) -> Codec {
        self.header().codec()
    }

    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.header().is_transactional()
    }

    #[inline]
    pub fn producer(&self) -> Option<BatchProducer> {
        self.header().producer()
    }

    #[inline]
    pub fn marker(&self) -> Option<Marker> {
        Marker::read(&self.bytes)
    }

    /// Copies the batch in its stored form to `into`, which must be [`len`](Self::len) bytes long. Returns the header,
    /// because reading it back from `into` would stall on the copy.
    #[inline]
    pub fn copy_to(&self, into: &mut [u8], base: Offset, epoch: LeaderEpoch) -> [u8; HEADER_BYTES] {
        let header = self.stamped_header(base, epoch);
        into[..HEADER_BYTES].copy_from_slice(&header);
        into[HEADER_BYTES..].copy_from_slice(&self.bytes[HEADER_BYTES..]);
        header
    }

    /// The header and the records in their stored form. The records are not copied.
    #[inline]
    pub fn stamped(&self, base: Offset, epoch: LeaderEpoch) -> ([u8; HEADER_BYTES], Bytes) {
        (self.stamped_header(base, epoch), self.bytes.slice(HEADER_BYTES..))
    }

    #[inline]
    fn stamped_header(&self, base: Offset, epoch: LeaderEpoch) -> [u8; HEADER_BYTES] {
        let mut bytes = *self.bytes.first_chunk().expect("a checked batch has a header");
        let (sent, header) = (self.header(), BatchHeader::view_mut(&mut bytes));
        header.base_offset.set(base.0);
        header.leader_epoch.set(epoch.0);
        if sent.max_timestamp() != self.max_timestamp || sent.append_time().is_some() != self.log_append_time {
            header.max_timestamp.set(self.max_timestamp.0);
            header.attributes &= !BatchHeader::LOG_APPEND_TIME;
            header.attributes |= if self.log_append_time { BatchHeader::LOG_APPEND_TIME } else { 0 };
            header.crc.set(checksum::crc32c_append(header.partial_crc().0, &self.bytes[HEADER_BYTES..]));
        }
        bytes
    }
}

fn recompress(
    header: &BatchHeader,
    batch: &[u8],
    codec: Codec,
    levels: CompressionLevels,
    rules: &BatchRules,
) -> Result<Bytes, BatchError> {
    let plain = decompressed(header.codec(), &batch[HEADER_BYTES..], rules.decompressed_bytes_max)
        .map_err(BatchError::Records)?;
    let recompressed = compress::batch(header, codec, levels, &plain, |_| ());
    if recompressed.len() > rules.batch_bytes_max {
        return Err(BatchError::TooLarge { size: recompressed.len(), limit: rules.batch_bytes_max });
    }
    Ok(recompressed.into())
}

/// The size of the first batch in `bytes`, in any message format, or `None` if the batch is incomplete.
#[inline]
fn complete_batch_size(bytes: &[u8]) -> Result<Option<usize>, BatchError> {
    /// The length of an empty message in the oldest format.
    const LENGTH_MIN: usize = 14;
    let length = bytes.get(BatchHeader::LENGTH_AT..).and_then(<[u8]>::first_chunk);
    let Some(length) = length.map(|length| u32::from_be_bytes(*length) as usize) else { return Ok(None) };
    if length < LENGTH_MIN {
        return Err(BatchError::Length);
    }
    match bytes.get(BatchHeader::MAGIC_AT).map(|magic| magic.cast_signed()) {
        None | Some(0..=BatchHeader::MAGIC) => {
            Ok(Some(BatchHeader::LENGTH_END + length).filter(|&size| size <= bytes.len()))
        }
        Some(magic) => Err(BatchError::Magic(magic)),
    }
}

#[inline]
fn check_format<'a>(batch: &'a [u8], rules: &BatchRules) -> Result<&'a BatchHeader, BatchError> {
    let magic = batch[BatchHeader::MAGIC_AT].cast_signed();
    if magic != BatchHeader::MAGIC {
        return Err(BatchError::Magic(magic));
    }
    let header = BatchHeader::view(batch).ok_or(BatchError::Length)?;
    if !rules.zstd_allowed && header.codec() == Codec::Zstd {
        return Err(BatchError::ZstdNotAllowed);
    }
    Ok(header)
}

#[inline]
fn check_header(header: &BatchHeader, batch: &[u8], rules: &BatchRules) -> Result<(), BatchError> {
    if header.base_offset() != Offset(0) {
        return Err(BatchError::BaseOffset);
    }
    if batch.len() > rules.batch_bytes_max {
        return Err(BatchError::TooLarge { size: batch.len(), limit: rules.batch_bytes_max });
    }
    if header.crc != BatchHeader::crc_of(batch) {
        return Err(BatchError::Crc);
    }
    header.known_codec().map_err(BatchError::UnknownCodec)?;
    let (count, last_offset_delta) = (header.record_count.get(), header.last_offset_delta());
    if count < 1 || count - 1 != last_offset_delta {
        return Err(BatchError::Count { count, last_offset_delta });
    }
    if header.is_control() {
        return Err(BatchError::Control);
    }
    if header.producer().is_some_and(|producer| producer.first.0 < 0) {
        return Err(BatchError::NegativeSequence);
    }
    Ok(())
}

/// Returns the largest timestamp. A structural error anywhere in the batch takes precedence over an invalid record.
#[inline]
fn check_records(
    header: &BatchHeader,
    body: &[u8],
    rules: &BatchRules,
    on_invalid: &mut dyn FnMut(BatchError),
) -> Result<Timestamp, BatchError> {
    let window = rules.now.0.saturating_sub(rules.before_max_ms)..=rules.now.0.saturating_add(rules.after_max_ms);
    let (mut max_timestamp, mut bad_timestamp, mut invalid) = (Timestamp::NONE, None, None);
    let record_bytes_max = if header.codec() == Codec::None { i32::MAX } else { rules.record_bytes_max };
    let walked = walk(header, body, rules.decompressed_bytes_max, |record| {
        max_timestamp = max_timestamp.max(record.timestamp);
        let (index, timestamp) = (record.index, record.timestamp);
        let (first, error) = if rules.keys_required && !record.has_key {
            (&mut invalid, BatchError::NoKey { index })
        } else if !window.contains(&timestamp.0) && timestamp != Timestamp::NONE && !rules.log_append_time {
            (&mut bad_timestamp, BatchError::Timestamp { index, timestamp })
        } else if record.offset_delta != index {
            (&mut invalid, BatchError::OffsetDelta { index, delta: record.offset_delta })
        } else if record.bytes > record_bytes_max {
            (&mut invalid, BatchError::RecordTooLarge { index, size: record.bytes })
        } else {
            return;
        };
        first.get_or_insert(error);
        on_invalid(error);
    });
    match walked {
        Ok(()) => bad_timestamp.or(invalid).map_or(Ok(max_timestamp), Err),
        Err(RecordError::DecompressedTooLarge) => {
            Err(BatchError::DecompressedTooLarge { limit: rules.decompressed_bytes_max })
        }
        Err(error) => Err(BatchError::Records(error)),
    }
}
