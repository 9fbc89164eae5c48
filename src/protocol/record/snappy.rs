//! Decodes Snappy's two formats: a single raw block (librdkafka and Go clients) and xerial blocks (Java).

use super::decompress::{DecodeBuffer, Decoder};
use super::walk::RecordError;
use crate::model::Codec;

pub(super) const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic, a version and the oldest compatible version.
const XERIAL_HEADER_BYTES: usize = 16;
/// Snappy's densest element encodes a 64-byte copy in 3 bytes.
const EXPANSION_MAX: usize = 22;
const INVALID_STREAM: RecordError = RecordError::Compression(Codec::Snappy);

pub(super) struct Snappy<'a> {
    rest: &'a [u8],
    is_xerial: bool,
}

impl<'a> Snappy<'a> {
    pub fn new(compressed: &'a [u8]) -> Self {
        match compressed.get(XERIAL_HEADER_BYTES..) {
            Some(blocks) if compressed.starts_with(XERIAL_MAGIC) => Self { rest: blocks, is_xerial: true },
            _ => Self { rest: compressed, is_xerial: false },
        }
    }

    fn block(&mut self) -> Option<&'a [u8]> {
        if !self.is_xerial {
            return Some(std::mem::take(&mut self.rest));
        }
        let length = u32::from_be_bytes(*self.rest.split_off(..4)?.first_chunk()?);
        self.rest.split_off(..length as usize)
    }
}

impl Decoder for Snappy<'_> {
    fn next(&mut self, buffer: &mut DecodeBuffer, allowed: usize) -> Result<Option<usize>, RecordError> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let block = self.block().ok_or(INVALID_STREAM)?;
        let claimed = snap::raw::decompress_len(block).map_err(|_| INVALID_STREAM)?;
        if claimed > block.len() * EXPANSION_MAX {
            return Err(INVALID_STREAM);
        }
        if claimed > allowed {
            return Err(RecordError::DecompressedTooLarge);
        }
        snap::raw::Decoder::new().decompress(block, buffer.get_mut(claimed)).map(Some).map_err(|_| INVALID_STREAM)
    }
}
