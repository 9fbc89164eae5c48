//! Snappy's two layouts: one raw block, as librdkafka and Go clients write it, and the xerial blocks of Java.

use super::unpack::{Decoder, Piece};
use super::walk::Flaw;
use crate::model::Codec;

pub(super) const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic, a version and the oldest compatible version.
const XERIAL_HEADER_BYTES: usize = 16;
/// Snappy's densest element copies 64 bytes and takes 3.
const EXPANSION_MAX: usize = 22;
const BROKEN: Flaw = Flaw::Compression(Codec::Snappy);

pub(super) struct Snappy<'a> {
    rest: &'a [u8],
    is_xerial: bool,
}

impl<'a> Snappy<'a> {
    pub fn new(packed: &'a [u8]) -> Self {
        match packed.get(XERIAL_HEADER_BYTES..) {
            Some(blocks) if packed.starts_with(XERIAL_MAGIC) => Self { rest: blocks, is_xerial: true },
            _ => Self { rest: packed, is_xerial: false },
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
    fn next(&mut self, piece: &mut Piece, allowed: usize) -> Result<Option<usize>, Flaw> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let block = self.block().ok_or(BROKEN)?;
        let claimed = snap::raw::decompress_len(block).map_err(|_| BROKEN)?;
        if claimed > block.len() * EXPANSION_MAX {
            return Err(BROKEN);
        }
        if claimed > allowed {
            return Err(Flaw::UnpacksTooLarge);
        }
        snap::raw::Decoder::new().decompress(block, piece.room(claimed)).map(Some).map_err(|_| BROKEN)
    }
}
