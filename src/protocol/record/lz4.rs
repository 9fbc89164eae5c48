//! The LZ4 frame around a batch's blocks.
//!
//! `lz4_flex` can read frames too, but it accepts some that Java consumers then fail on (linked blocks, no end mark),
//! and it zeroes a whole block's room for each batch, which Go clients declare as 4 MiB.

use twox_hash::XxHash32;

use super::unpack::{Decoder, Piece};
use super::walk::Flaw;
use crate::model::Codec;

const MAGIC: u32 = 0x184d_2204;
/// Version 1 with independent blocks and no dictionary. The other flags are free.
const REQUIRED_FLAGS: u8 = 0x60;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
/// Set in the length of a block that is stored as it is.
const UNCOMPRESSED: u32 = 1 << 31;
/// Each byte can lengthen a match by 255 at most.
const EXPANSION_MAX: usize = 255;
const BROKEN: Flaw = Flaw::Compression(Codec::Lz4);

pub(super) struct Lz4<'a> {
    rest: &'a [u8],
    block_bytes_max: usize,
    has_block_checksums: bool,
    /// What the frame still owes, if it states its size.
    content_left: Option<u64>,
    content_hash: Option<XxHash32>,
    has_ended: bool,
}

impl<'a> Lz4<'a> {
    pub fn new(mut rest: &'a [u8]) -> Result<Self, Flaw> {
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

    fn block<'p>(&mut self, length_word: u32, piece: &'p mut Piece) -> Result<&'p [u8], Flaw> {
        let block = self.rest.split_off(..(length_word & !UNCOMPRESSED) as usize).ok_or(BROKEN)?;
        ensure(block.len() <= self.block_bytes_max)?;
        ensure(!self.has_block_checksums || word(&mut self.rest)? == XxHash32::oneshot(0, block))?;
        if length_word & UNCOMPRESSED != 0 {
            let room = piece.room(block.len());
            room.copy_from_slice(block);
            return Ok(room);
        }
        let room = piece.room(self.block_bytes_max.min(block.len() * EXPANSION_MAX));
        let length = lz4_flex::block::decompress_into(block, room).map_err(|_| BROKEN)?;
        Ok(&room[..length])
    }

    fn end(&mut self) -> Result<(), Flaw> {
        self.has_ended = true;
        if let Some(hash) = &self.content_hash {
            ensure(word(&mut self.rest)? == hash.finish_32())?;
        }
        ensure(self.rest.is_empty() && self.content_left.unwrap_or(0) == 0)
    }
}

impl Decoder for Lz4<'_> {
    fn next(&mut self, piece: &mut Piece, _: usize) -> Result<Option<usize>, Flaw> {
        if self.has_ended {
            return Ok(None);
        }
        let length_word = word(&mut self.rest)?;
        if length_word & !UNCOMPRESSED == 0 {
            return self.end().map(|()| None);
        }
        let content = self.block(length_word, piece)?;
        if let Some(hash) = &mut self.content_hash {
            std::hash::Hasher::write(hash, content);
        }
        if let Some(left) = &mut self.content_left {
            *left = left.checked_sub(content.len() as u64).ok_or(BROKEN)?;
        }
        Ok(Some(content.len()))
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], Flaw> {
    rest.split_off(..N).and_then(<[u8]>::first_chunk).copied().ok_or(BROKEN)
}

fn word(rest: &mut &[u8]) -> Result<u32, Flaw> {
    take(rest).map(u32::from_le_bytes)
}

fn ensure(holds: bool) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(BROKEN) }
}
