//! Compresses records in the formats that the Java client writes, which every client can read.

use std::io::Write;

use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use zerocopy::IntoBytes;
use zstd::zstd_safe::CParameter;

use super::header::BatchHeader;
use super::snappy::XERIAL_MAGIC;
use crate::model::{Codec, CompressionLevels};

const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// Up to this level zstd's window is at most 8 MiB, which every client can decompress.
const ZSTD_ORDINARY_LEVEL_MAX: i32 = 19;
const ZSTD_WINDOW_LOG: u32 = 23;

/// Builds a batch from the uncompressed records in `plain`. Its header is a copy of `header`, modified by `edit`.
pub(super) fn batch(
    header: &BatchHeader,
    codec: Codec,
    levels: CompressionLevels,
    plain: &[u8],
    edit: impl FnOnce(&mut BatchHeader),
) -> Vec<u8> {
    let mut batch = header.as_bytes().to_vec();
    compress_into(codec, levels, plain, &mut batch);
    let length = u32::try_from(batch.len() - BatchHeader::LENGTH_END).expect("uncompressed records are under 2 GiB");
    let header = BatchHeader::view_mut(&mut batch);
    header.length.set(length);
    header.attributes.set(header.attributes.get() & !BatchHeader::CODEC | codec as u16);
    edit(header);
    BatchHeader::update_crc(&mut batch);
    batch
}

pub(super) fn compress_into(codec: Codec, levels: CompressionLevels, plain: &[u8], into: &mut Vec<u8>) {
    try_compress_into(codec, levels, plain, into).expect("compressing into memory cannot fail");
}

fn try_compress_into(codec: Codec, levels: CompressionLevels, plain: &[u8], into: &mut Vec<u8>) -> std::io::Result<()> {
    match codec {
        Codec::None => into.extend_from_slice(plain),
        Codec::Gzip => {
            let level = u32::try_from(levels.gzip).map(flate2::Compression::new).unwrap_or_default();
            let mut encoder = flate2::write::GzEncoder::new(into, level);
            encoder.write_all(plain)?;
            encoder.finish()?;
        }
        Codec::Snappy => {
            let (version, oldest_compatible) = (1_i32.to_be_bytes(), 1_i32.to_be_bytes());
            into.extend([XERIAL_MAGIC, &version, &oldest_compatible].concat());
            let mut encoder = snap::raw::Encoder::new();
            for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                let block = encoder.compress_vec(block)?;
                into.extend((block.len() as u32).to_be_bytes());
                into.extend(block);
            }
        }
        Codec::Lz4 => {
            let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), into);
            encoder.write_all(plain)?;
            encoder.finish()?;
        }
        Codec::Zstd => {
            let mut compressor = zstd::bulk::Compressor::new(levels.zstd)?;
            if levels.zstd > ZSTD_ORDINARY_LEVEL_MAX {
                compressor.set_parameter(CParameter::WindowLog(ZSTD_WINDOW_LOG))?;
            }
            into.extend(compressor.compress(plain)?);
        }
    }
    Ok(())
}
