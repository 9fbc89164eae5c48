//! Test helpers that compress batches and read their values.

use std::io::Write;

use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;

use super::header::{BatchHeader, HEADER_BYTES};
use crate::model::{Codec, CompressionLevels, Offset};

/// Every record in consecutive batches, as decoded by the `kafka-protocol` crate. A null value reads as empty.
pub fn values(bytes: &[u8]) -> Vec<(Offset, Vec<u8>)> {
    let batches = RecordBatchDecoder::decode_all(&mut Bytes::copy_from_slice(bytes)).expect("whole, intact batches");
    let records = batches.into_iter().flat_map(|batch| batch.records);
    records.map(|record| (Offset(record.offset), record.value.unwrap_or_default().into())).collect()
}

pub(super) fn compress(codec: Codec, plain: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    super::compress::compress_into(codec, CompressionLevels::DEFAULT, plain, &mut packed);
    packed
}

pub(super) fn raw_snappy(plain: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(plain).unwrap()
}

pub(super) fn lz4(frame: lz4_flex::frame::FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// A batch with the header of `plain`, and the bytes after that header compressed with `codec`.
pub fn recompressed(plain: &[u8], codec: Codec) -> Vec<u8> {
    let header = BatchHeader::view(plain).expect("a whole header");
    super::compress::batch(header, codec, CompressionLevels::DEFAULT, &plain[HEADER_BYTES..], |_| ())
}

/// Compresses an uncompressed batch in the formats that some clients write but we never do.
pub fn other_layouts(plain: &[u8]) -> [Vec<u8>; 2] {
    let records = &plain[HEADER_BYTES..];
    let frame = lz4_flex::frame::FrameInfo::new().block_checksums(true).content_checksum(true);
    let frame = frame.content_size(Some(records.len() as u64));
    [(Codec::Snappy, raw_snappy(records)), (Codec::Lz4, lz4(frame, records))].map(|(codec, body)| {
        let mut batch = recompressed(&[&plain[..HEADER_BYTES], &body].concat(), Codec::None);
        BatchHeader::view_mut(&mut batch).attributes |= codec as u16;
        BatchHeader::update_crc(&mut batch);
        batch
    })
}
