//! What only tests do with batches: compress them, and read their values.

use std::io::Write;

use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;

use super::header::Codec;
use super::snappy::XERIAL_MAGIC;
use crate::model::Offset;

/// Every record in back-to-back batches, as a decoder that is not ours reads it. A null value reads as empty.
pub fn values(bytes: &[u8]) -> Vec<(Offset, Vec<u8>)> {
    let batches = RecordBatchDecoder::decode_all(&mut Bytes::copy_from_slice(bytes)).expect("whole, intact batches");
    let records = batches.into_iter().flat_map(|batch| batch.records);
    records.map(|record| (Offset(record.offset), record.value.unwrap_or_default().into())).collect()
}

/// Compresses in the layouts of the Java client.
pub(super) fn compress(codec: Codec, plain: &[u8]) -> Vec<u8> {
    match codec {
        Codec::None => plain.to_vec(),
        Codec::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        Codec::Snappy => {
            let mut packed = [XERIAL_MAGIC, &1_i32.to_be_bytes(), &1_i32.to_be_bytes()].concat();
            for block in plain.chunks(32 << 10).map(raw_snappy) {
                packed.extend((block.len() as u32).to_be_bytes());
                packed.extend(block);
            }
            packed
        }
        Codec::Lz4 => lz4(lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB), plain),
        Codec::Zstd => zstd::encode_all(plain, 1).unwrap(),
    }
}

pub(super) fn raw_snappy(plain: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(plain).unwrap()
}

pub(super) fn lz4(frame: lz4_flex::frame::FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}
