//! The checks on a producer's batch, in Kafka's order, and the type that proves that they passed.
//!
//! We differ from Kafka only where it would store a batch that misleads or stops some consumer, or answers
//! UNKNOWN_SERVER_ERROR: offset deltas must count up from zero, and a compressed stream must be whole, with nothing
//! after it.

use bytes::Bytes;

use super::builder::BatchBuilder;
use super::excerpt::Excerpt;
use super::header::{BatchHeader, BatchProducer, HEADER_BYTES};
use super::marker::Marker;
use super::pack;
use super::stored::{Damage, verify};
use super::unpack::unpacked;
use super::walk::{Flaw, walk};
use crate::model::{Codec, LeaderEpoch, Levels, Offset, Timestamp};

/// What a topic, the request's version and the clock allow.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub batch_bytes_max: usize,
    /// Bounds the work that one small compressed batch can cause.
    pub unpacked_bytes_max: usize,
    pub zstd_allowed: bool,
    pub now: Timestamp,
    /// How far a record's time may lie before `now`.
    pub before_max_ms: i64,
    /// How far a record's time may lie after `now`.
    pub after_max_ms: i64,
    /// Whether `now` replaces the records' own times, which are then not checked.
    pub log_append_time: bool,
    pub keys_required: bool,
    /// The codec that a batch is stored in, whichever it came in.
    pub codec: Option<(Codec, Levels)>,
}

impl Rules {
    #[cfg(test)]
    pub const fn any_up_to(batch_bytes_max: usize, now: Timestamp) -> Self {
        Self {
            batch_bytes_max,
            unpacked_bytes_max: usize::MAX,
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
pub enum Refusal {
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
    UnpacksTooLarge { limit: usize },
    #[error("the batch's CRC does not match")]
    Crc,
    #[error("the batch counts {count} records, and its last offset delta is {last_offset_delta}")]
    Count { count: i32, last_offset_delta: i32 },
    #[error("only a broker may write a control batch")]
    Control,
    #[error("the batch has a producer id and a negative sequence")]
    NegativeSequence,
    #[error(transparent)]
    Records(Flaw),
    #[error("record {index} has offset delta {delta}")]
    OffsetDelta { index: i32, delta: i32 },
    #[error("record {index} has timestamp {timestamp}, which is too far from the broker's time")]
    Timestamp { index: i32, timestamp: Timestamp },
    #[error("record {index} has no key, and the topic is compacted")]
    NoKey { index: i32 },
}

/// The classes that clients tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    /// It may have been damaged on the way, so a retry can help.
    Corrupt,
    Invalid,
    TooLarge,
    Timestamp,
    Codec,
}

impl Refusal {
    pub fn kind(&self) -> RefusalKind {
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
            | Self::OffsetDelta { .. } => RefusalKind::Invalid,
            Self::Length | Self::Magic(_) | Self::Crc => RefusalKind::Corrupt,
            Self::TooLarge { .. } | Self::UnpacksTooLarge { .. } => RefusalKind::TooLarge,
            Self::Timestamp { .. } => RefusalKind::Timestamp,
            Self::ZstdNotAllowed | Self::UnknownCodec(_) => RefusalKind::Codec,
        }
    }

    /// The first record at fault, if the batch as a whole is sound.
    pub fn record_index(&self) -> Option<i32> {
        match self {
            Self::OffsetDelta { index, .. } | Self::Timestamp { index, .. } | Self::NoKey { index } => Some(*index),
            _ => None,
        }
    }
}

/// One batch that may enter a log. It shares the producer's bytes, unless its topic forces another codec.
#[derive(Clone, Debug)]
pub struct CheckedBatch {
    bytes: Excerpt,
    max_timestamp: Timestamp,
    /// These two are as in the header, which may have left the CPU's cache by the time that it is written.
    last_offset_delta: i32,
    is_empty: bool,
    log_append_time: bool,
}

impl CheckedBatch {
    fn new(bytes: Excerpt, max_timestamp: Timestamp, log_append_time: bool) -> Self {
        let header = BatchHeader::view(&bytes).expect("a checked batch has a header");
        let (last_offset_delta, is_empty) = (header.last_offset_delta(), header.record_count.get() == 0);
        Self { last_offset_delta, is_empty, bytes, max_timestamp, log_append_time }
    }

    /// Checks what a Produce request holds for one partition.
    pub fn parse(bytes: impl Into<Excerpt>, rules: &Rules) -> Result<Self, Refusal> {
        let mut bytes = bytes.into();
        let size = whole_batch(&bytes)?.ok_or(Refusal::NoBatch)?;
        let (batch, rest) = bytes.split_at(size);
        let header = check_format(batch, rules)?;
        // As in Kafka, the mere beginning of a second batch is dropped.
        if whole_batch(rest)?.is_some() {
            return Err(Refusal::SeveralBatches);
        }
        check_header(header, batch, rules)?;
        let max_timestamp = check_records(header, &batch[HEADER_BYTES..], rules)?;
        match rules.codec.filter(|(codec, _)| *codec != header.codec()) {
            Some((codec, levels)) => bytes = repack(header, batch, codec, levels, rules)?,
            None => bytes.truncate(size),
        }
        let Rules { now, log_append_time, .. } = *rules;
        Ok(Self::new(bytes, if log_append_time { now } else { max_timestamp }, log_append_time))
    }

    /// One whole batch of a leader's log. Its records were checked when they were produced, and compaction may have
    /// removed any of them since.
    pub fn copied(bytes: impl Into<Excerpt>) -> Result<Self, Damage> {
        let bytes = bytes.into();
        let header = verify(&bytes)?;
        if header.size() != bytes.len() {
            return Err(Damage::Length(header.length.get().cast_signed()));
        }
        let (max_timestamp, log_append_time) = (header.max_timestamp(), header.append_time().is_some());
        Ok(Self::new(bytes, max_timestamp, log_append_time))
    }

    /// A batch without a record or a producer, which stands for `offsets` offsets that compaction has left unused.
    pub fn filler(offsets: i32) -> Self {
        assert!(offsets > 0);
        let mut bytes = BatchBuilder::default().build_around(&[]);
        let header = BatchHeader::view_mut(&mut bytes);
        header.last_offset_delta.set(offsets - 1);
        header.base_timestamp.set(Timestamp::NONE.0);
        header.max_timestamp.set(Timestamp::NONE.0);
        BatchHeader::mend_crc(&mut bytes);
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

    /// How many offsets it takes, which is at least one. A copy or a filler may hold fewer records.
    #[inline]
    pub fn records(&self) -> i64 {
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

    /// Fills `into`, which is [`len`](Self::len) long, with the batch as the log holds it, and returns its header. To read
    /// that back from `into` would wait for the copy.
    #[inline]
    pub fn copy_to(&self, into: &mut [u8], base: Offset, epoch: LeaderEpoch) -> [u8; HEADER_BYTES] {
        let header = self.stamped_header(base, epoch);
        into[..HEADER_BYTES].copy_from_slice(&header);
        into[HEADER_BYTES..].copy_from_slice(&self.bytes[HEADER_BYTES..]);
        header
    }

    /// The header and the records as the log holds them. The records are not copied.
    #[inline]
    pub fn stamped(&self, base: Offset, epoch: LeaderEpoch) -> ([u8; HEADER_BYTES], Bytes) {
        (self.stamped_header(base, epoch), self.bytes.bytes_from(HEADER_BYTES))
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
            header.crc.set(crc32c::crc32c_append(header.crc_so_far().0, &self.bytes[HEADER_BYTES..]));
        }
        bytes
    }
}

fn repack(header: &BatchHeader, batch: &[u8], codec: Codec, levels: Levels, rules: &Rules) -> Result<Excerpt, Refusal> {
    let plain = unpacked(header.codec(), &batch[HEADER_BYTES..], rules.unpacked_bytes_max).map_err(Refusal::Records)?;
    let repacked = pack::batch(header, codec, levels, &plain, |_| ());
    if repacked.len() > rules.batch_bytes_max {
        return Err(Refusal::TooLarge { size: repacked.len(), limit: rules.batch_bytes_max });
    }
    Ok(repacked.into())
}

/// The size of the batch of any format that starts `bytes`, or `None` if they end before it does.
#[inline]
fn whole_batch(bytes: &[u8]) -> Result<Option<usize>, Refusal> {
    /// The length of an empty message in the oldest format.
    const LENGTH_MIN: usize = 14;
    let length = bytes.get(BatchHeader::LENGTH_AT..).and_then(<[u8]>::first_chunk);
    let Some(length) = length.map(|length| u32::from_be_bytes(*length) as usize) else { return Ok(None) };
    if length < LENGTH_MIN {
        return Err(Refusal::Length);
    }
    match bytes.get(BatchHeader::MAGIC_AT).map(|magic| magic.cast_signed()) {
        None | Some(0..=BatchHeader::MAGIC) => {
            Ok(Some(BatchHeader::LENGTH_END + length).filter(|&size| size <= bytes.len()))
        }
        Some(magic) => Err(Refusal::Magic(magic)),
    }
}

#[inline]
fn check_format<'a>(batch: &'a [u8], rules: &Rules) -> Result<&'a BatchHeader, Refusal> {
    let magic = batch[BatchHeader::MAGIC_AT].cast_signed();
    if magic != BatchHeader::MAGIC {
        return Err(Refusal::Magic(magic));
    }
    let header = BatchHeader::view(batch).ok_or(Refusal::Length)?;
    if !rules.zstd_allowed && header.codec() == Codec::Zstd {
        return Err(Refusal::ZstdNotAllowed);
    }
    Ok(header)
}

#[inline]
fn check_header(header: &BatchHeader, batch: &[u8], rules: &Rules) -> Result<(), Refusal> {
    if header.base_offset() != Offset(0) {
        return Err(Refusal::BaseOffset);
    }
    if batch.len() > rules.batch_bytes_max {
        return Err(Refusal::TooLarge { size: batch.len(), limit: rules.batch_bytes_max });
    }
    if header.crc != BatchHeader::crc_of(batch) {
        return Err(Refusal::Crc);
    }
    header.known_codec().map_err(Refusal::UnknownCodec)?;
    let (count, last_offset_delta) = (header.record_count.get(), header.last_offset_delta());
    if count < 1 || count - 1 != last_offset_delta {
        return Err(Refusal::Count { count, last_offset_delta });
    }
    if header.is_control() {
        return Err(Refusal::Control);
    }
    if header.producer().is_some_and(|producer| producer.first.0 < 0) {
        return Err(Refusal::NegativeSequence);
    }
    Ok(())
}

/// Returns the largest timestamp. A flaw in the structure outranks any one record's fault, wherever it lies.
#[inline]
fn check_records(header: &BatchHeader, body: &[u8], rules: &Rules) -> Result<Timestamp, Refusal> {
    let window = rules.now.0.saturating_sub(rules.before_max_ms)..=rules.now.0.saturating_add(rules.after_max_ms);
    let (mut max_timestamp, mut untimely, mut invalid) = (Timestamp::NONE, None, None);
    let walked = walk(header, body, rules.unpacked_bytes_max, |record| {
        max_timestamp = max_timestamp.max(record.timestamp);
        if !window.contains(&record.timestamp.0) && record.timestamp != Timestamp::NONE && !rules.log_append_time {
            untimely.get_or_insert(Refusal::Timestamp { index: record.index, timestamp: record.timestamp });
        }
        if rules.keys_required && !record.has_key {
            invalid.get_or_insert(Refusal::NoKey { index: record.index });
        }
        if record.offset_delta != record.index {
            invalid.get_or_insert(Refusal::OffsetDelta { index: record.index, delta: record.offset_delta });
        }
    });
    match walked {
        Ok(()) => untimely.or(invalid).map_or(Ok(max_timestamp), Err),
        Err(Flaw::UnpacksTooLarge) => Err(Refusal::UnpacksTooLarge { limit: rules.unpacked_bytes_max }),
        Err(flaw) => Err(Refusal::Records(flaw)),
    }
}
