//! Compressed records as a stream, unpacked a piece at a time into memory that each thread reuses.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use zstd::zstd_safe::{DCtx, DParameter, ResetDirective};

use super::lz4::Lz4;
use super::snappy::Snappy;
use super::walk::{Flaw, Source};
use crate::model::Codec;

/// What gzip and zstd unpack at a time. Snappy and lz4 unpack a block, whose size the producer chose.
const PIECE_BYTES: usize = 32 << 10;
/// A window of 32 MiB, which serves every zstd level up to 20.
const ZSTD_WINDOW_LOG_MAX: u32 = 25;
/// A thread keeps no buffer or context larger than this between batches. It fits the 8 MiB zstd window of Go clients.
const KEPT_BYTES_MAX: usize = 9 << 20;

#[derive(Default)]
struct Scratch {
    piece: Piece,
    zstd: Option<DCtx<'static>>,
}

impl Scratch {
    fn trim(&mut self) {
        if self.piece.0.len() > KEPT_BYTES_MAX {
            self.piece = Piece::default();
        }
        self.zstd.take_if(|context| context.sizeof() > KEPT_BYTES_MAX);
    }
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// Memory for one piece. It only grows, so that it is zeroed once and not for every batch.
#[derive(Default)]
pub(super) struct Piece(Vec<u8>);

impl Piece {
    pub fn room(&mut self, bytes: usize) -> &mut [u8] {
        if self.0.len() < bytes {
            self.0 = vec![0; bytes];
        }
        &mut self.0[..bytes]
    }
}

pub(super) trait Decoder {
    /// Unpacks the next piece and returns its length, or `None` at the end. A codec that knows the length
    /// beforehand refuses one above `allowed` before it asks for room.
    fn next(&mut self, piece: &mut Piece, allowed: usize) -> Result<Option<usize>, Flaw>;
}

/// A decoder that can stop anywhere.
struct Streaming<R>(Codec, R);

impl<R: Read> Decoder for Streaming<R> {
    fn next(&mut self, piece: &mut Piece, _: usize) -> Result<Option<usize>, Flaw> {
        let length = self.1.read(piece.room(PIECE_BYTES)).map_err(|_| Flaw::Compression(self.0))?;
        Ok((length > 0).then_some(length))
    }
}

pub(super) fn with_stream(
    codec: Codec,
    packed: &[u8],
    bytes_max: usize,
    read: impl FnOnce(&mut Stream<'_>) -> Result<(), Flaw>,
) -> Result<(), Flaw> {
    SCRATCH.with_borrow_mut(|scratch| {
        let result = {
            let decoder: &mut dyn Decoder = match codec {
                Codec::None => unreachable!("plain records are read where they lie"),
                Codec::Gzip => &mut Streaming(codec, MultiGzDecoder::new(packed)),
                Codec::Snappy => &mut Snappy::new(packed),
                Codec::Lz4 => &mut Lz4::new(packed)?,
                Codec::Zstd => {
                    &mut Streaming(codec, zstd::Decoder::with_context(packed, ready_context(&mut scratch.zstd)))
                }
            };
            read(&mut Stream { decoder, piece: &mut scratch.piece, at: 0, end: 0, passed: 0, bytes_max })
        };
        scratch.trim();
        result
    })
}

fn ready_context<'a>(kept: &'a mut Option<DCtx<'static>>) -> &'a mut DCtx<'static> {
    let context = kept.get_or_insert_with(DCtx::create);
    // The last batch may have been refused in the middle of a frame.
    context.reset(ResetDirective::SessionOnly).expect("a session can always be reset");
    context.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG_MAX)).expect("zstd allows this window");
    context
}

pub(super) struct Stream<'a> {
    decoder: &'a mut dyn Decoder,
    piece: &'a mut Piece,
    /// `at..end` of the piece is unread.
    at: usize,
    end: usize,
    /// The bytes in earlier pieces.
    passed: usize,
    bytes_max: usize,
}

impl Stream<'_> {
    /// Drops the rest of this piece and moves to the next that holds anything. Returns false if there is none.
    fn advance(&mut self) -> Result<bool, Flaw> {
        self.passed += self.end;
        (self.at, self.end) = (0, 0);
        let allowed = self.bytes_max - self.passed;
        while self.end == 0 {
            match self.decoder.next(self.piece, allowed)? {
                Some(length) if length > allowed => return Err(Flaw::UnpacksTooLarge),
                Some(length) => self.end = length,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

/// All of a batch's records, uncompressed.
pub(super) fn unpacked(codec: Codec, body: &[u8], bytes_max: usize) -> Result<Cow<'_, [u8]>, Flaw> {
    if codec == Codec::None {
        return Ok(body.into());
    }
    let mut plain = Vec::new();
    with_stream(codec, body, bytes_max, |stream| {
        while stream.advance()? {
            plain.extend_from_slice(&stream.piece.0[..stream.end]);
        }
        Ok(())
    })?;
    Ok(plain.into())
}

impl Source for Stream<'_> {
    #[inline(always)]
    fn byte(&mut self) -> Result<u8, Flaw> {
        if self.is_at_end()? {
            return Err(Flaw::EndsEarly);
        }
        self.at += 1;
        Ok(self.piece.0[self.at - 1])
    }

    #[inline(always)]
    fn skip(&mut self, mut count: usize) -> Result<(), Flaw> {
        while count > self.end - self.at {
            count -= self.end - self.at;
            if !self.advance()? {
                return Err(Flaw::EndsEarly);
            }
        }
        self.at += count;
        Ok(())
    }

    #[inline(always)]
    fn position(&self) -> usize {
        self.passed + self.at
    }

    #[inline(always)]
    fn is_at_end(&mut self) -> Result<bool, Flaw> {
        Ok(self.at == self.end && !self.advance()?)
    }
}
