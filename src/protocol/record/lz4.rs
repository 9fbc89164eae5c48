//! Decodes the LZ4 frame around a batch's blocks.
//!
//! `lz4_flex` can read frames too, but it accepts some that Java consumers reject (linked blocks, no end mark). It also
//! zeroes a buffer of the maximum block size for each batch, and Go clients declare that size as 4 MiB.

use twox_hash::XxHash32;

use super::decompress::{DecodeBuffer, Decoder};
use super::walk::RecordError;
use crate::model::Codec;

const MAGIC: u32 = 0x184d_2204;
/// Version 1 with independent blocks and no dictionary. The other flags are optional.
const REQUIRED_FLAGS: u8 = 0x60;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
/// Set in the length of an uncompressed block.
const UNCOMPRESSED: u32 = 1 << 31;
/// Each byte can lengthen a match by 255 at most.
const EXPANSION_MAX: usize = 255;
const INVALID_STREAM: RecordError = RecordError::Compression(Codec::Lz4);

pub(super) struct Lz4<'a> {
    rest: &'a [u8],
    block_bytes_max: usize,
    has_block_checksums: bool,
    /// The bytes still expected, if the frame declares its content size.
    content_left: Option<u64>,
    content_hash: Option<XxHash32>,
    has_ended: bool,
}

impl<'a> Lz4<'a> {
    pub fn new(mut rest: &'a [u8]) -> Result<Self, RecordError> {
        ensure(word(&mut rest)? == MAGIC)?;
        let descriptor = rest;
        let [flags, block_size] = take(&mut rest)?;
        ensure(flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == REQUIRED_FLAGS)?;
        ensure(matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70))?;
        let content_left = if flags & CONTENT_SIZE != 0 { Some(u64::from_le_bytes(take(&mut rest)?)) } else { None };
        let hash = XxHash32::oneshot(0, &descriptor[..descriptor.len() - rest.len()]);
        ensure(take(&mut rest)? == [(hash >> 8) as u8])?;
        Ok(Self {
            rest,
            block_bytes_max: 256 << (2 * (block_size >> 4)),
            has_block_checksums: flags & BLOCK_CHECKSUMS != 0,
            content_left,
            content_hash: (flags & CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0)),
            has_ended: false,
        })
    }

    fn block<'p>(&mut self, length_word: u32, buffer: &'p mut DecodeBuffer) -> Result<&'p [u8], RecordError> {
        let block = self.rest.split_off(..(length_word & !UNCOMPRESSED) as usize).ok_or(INVALID_STREAM)?;
        ensure(block.len() <= self.block_bytes_max)?;
        ensure(!self.has_block_checksums || word(&mut self.rest)? == XxHash32::oneshot(0, block))?;
        if length_word & UNCOMPRESSED != 0 {
            let output = buffer.get_mut(block.len());
            output.copy_from_slice(block);
            return Ok(output);
        }
        let output = buffer.get_mut(self.block_bytes_max.min(block.len() * EXPANSION_MAX));
        let length = lz4_flex::block::decompress_into(block, output).map_err(|_| INVALID_STREAM)?;
        Ok(&output[..length])
    }

    fn end(&mut self) -> Result<(), RecordError> {
        self.has_ended = true;
        if let Some(hash) = &self.content_hash {
            ensure(word(&mut self.rest)? == hash.finish_32())?;
        }
        ensure(self.rest.is_empty() && self.content_left.unwrap_or(0) == 0)
    }
}

impl Decoder for Lz4<'_> {
    fn next(&mut self, buffer: &mut DecodeBuffer, _: usize) -> Result<Option<usize>, RecordError> {
        if self.has_ended {
            return Ok(None);
        }
        let length_word = word(&mut self.rest)?;
        if length_word & !UNCOMPRESSED == 0 {
            return self.end().map(|()| None);
        }
        let content = self.block(length_word, buffer)?;
        if let Some(hash) = &mut self.content_hash {
            std::hash::Hasher::write(hash, content);
        }
        if let Some(left) = &mut self.content_left {
            *left = left.checked_sub(content.len() as u64).ok_or(INVALID_STREAM)?;
        }
        Ok(Some(content.len()))
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], RecordError> {
    rest.split_off(..N).and_then(<[u8]>::first_chunk).copied().ok_or(INVALID_STREAM)
}

fn word(rest: &mut &[u8]) -> Result<u32, RecordError> {
    take(rest).map(u32::from_le_bytes)
}

fn ensure(holds: bool) -> Result<(), RecordError> {
    if holds { Ok(()) } else { Err(INVALID_STREAM) }
}
