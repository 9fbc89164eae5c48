//! Builds batches as a producer does.

use zerocopy::IntoBytes;

use super::checked::CheckedBatch;
use super::header::{BatchHeader, HEADER_BYTES};
use super::records::Header;
use crate::model::{Codec, CompressionLevels, ProducerEpoch, ProducerId, Sequence, Timestamp};

/// The default builder does not compress.
#[derive(Clone, Debug, Default)]
pub struct BatchBuilder {
    codec: Codec,
    flags: u16,
    producer: Option<(ProducerId, ProducerEpoch, Sequence)>,
    count: i32,
    base_timestamp: Timestamp,
    max_timestamp: Timestamp,
    records: Vec<u8>,
}

impl BatchBuilder {
    #[cfg(test)]
    pub fn new(codec: Codec) -> Self {
        Self { codec, ..Self::default() }
    }

    pub fn producer(&mut self, id: ProducerId, epoch: ProducerEpoch, first_sequence: Sequence) -> &mut Self {
        self.producer = Some((id, epoch, first_sequence));
        self
    }

    /// Requires a [`Self::producer`]. A coordinator that writes on behalf of a producer passes [`Sequence::NONE`].
    pub fn transactional(&mut self) -> &mut Self {
        self.flags |= BatchHeader::TRANSACTIONAL;
        self
    }

    pub(super) fn control(&mut self) {
        self.flags |= BatchHeader::CONTROL;
    }

    /// The delete horizon is stored in the base timestamp field, so call this before adding any record.
    pub(super) fn delete_horizon(&mut self, horizon: Timestamp) {
        self.flags |= BatchHeader::DELETE_HORIZON;
        self.base_timestamp = horizon;
    }

    pub fn record(&mut self, timestamp: Timestamp, key: Option<&[u8]>, value: Option<&[u8]>) -> &mut Self {
        self.record_with(timestamp, key, value, &[])
    }

    pub fn record_with(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) -> &mut Self {
        if self.count == 0 {
            self.max_timestamp = timestamp;
            if self.flags & BatchHeader::DELETE_HORIZON == 0 {
                self.base_timestamp = timestamp;
            }
        }
        let (attributes, time_delta) = (0, timestamp.0.wrapping_sub(self.base_timestamp.0));
        let header_parts = headers.iter().flat_map(|&(name, value)| [Some(name), value]);
        let numbers: usize = [time_delta, self.count.into(), headers.len() as i64].map(varint_len).iter().sum();
        let len = 1 + numbers + header_parts.clone().chain([key, value]).map(bytes_len).sum::<usize>();

        let into = &mut self.records;
        put_varint(into, len as i64);
        into.push(attributes);
        put_varint(into, time_delta);
        put_varint(into, self.count.into());
        [key, value].into_iter().for_each(|bytes| put_bytes(into, bytes));
        put_varint(into, headers.len() as i64);
        header_parts.for_each(|bytes| put_bytes(into, bytes));
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.count += 1;
        self
    }

    pub fn build(&self) -> Vec<u8> {
        let body = &self.records;
        #[cfg(test)]
        let body = &super::testing::compress(self.codec, body);
        self.build_with_body(body)
    }

    /// Builds the batch, compressed as Kafka's Java client would compress it.
    pub fn build_compressed(&self, codec: Codec) -> Vec<u8> {
        let plain = self.build_with_body(&self.records);
        if codec == Codec::None {
            return plain;
        }
        let header = BatchHeader::view(&plain).expect("a batch starts with a header");
        super::compress::batch(header, codec, CompressionLevels::DEFAULT, &self.records, |_| {})
    }

    /// Builds a batch that the broker itself writes. It must have a record, and skips the validation of producer
    /// batches.
    pub fn checked(&self) -> CheckedBatch {
        CheckedBatch::copied(self.build()).expect("a batch with a record is valid as built")
    }

    pub(super) fn build_with_body(&self, body: &[u8]) -> Vec<u8> {
        let (id, epoch, sequence) = self.producer.unwrap_or((ProducerId(-1), ProducerEpoch(-1), Sequence(-1)));
        let length = u32::try_from(HEADER_BYTES - BatchHeader::LENGTH_END + body.len()).expect("a batch fits a frame");
        let header = BatchHeader {
            base_offset: 0.into(),
            length: length.into(),
            leader_epoch: (-1).into(),
            magic: BatchHeader::MAGIC,
            crc: 0.into(),
            attributes: (self.codec as u16 | self.flags).into(),
            last_offset_delta: (self.count - 1).into(),
            base_timestamp: self.base_timestamp.0.into(),
            max_timestamp: self.max_timestamp.0.into(),
            producer_id: id.0.into(),
            producer_epoch: epoch.0.into(),
            base_sequence: sequence.0.into(),
            record_count: self.count.into(),
        };
        let mut batch = [header.as_bytes(), body].concat();
        BatchHeader::update_crc(&mut batch);
        batch
    }
}

fn put_bytes(into: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(into, bytes.map_or(-1, |bytes| bytes.len() as i64));
    into.extend_from_slice(bytes.unwrap_or_default());
}

fn bytes_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(varint_len(-1), |bytes| varint_len(bytes.len() as i64) + bytes.len())
}

fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63).cast_unsigned()
}

fn varint_len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

pub(super) fn put_varint(into: &mut Vec<u8>, value: i64) {
    let mut zigzag = zigzag(value);
    while zigzag >= 0x80 {
        into.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    into.push(zigzag as u8);
}
