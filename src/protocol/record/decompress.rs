//! Streams compressed records, decompressing them piece by piece into a reusable thread-local buffer.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use zstd::zstd_safe::{DCtx, DParameter, ResetDirective};

use super::lz4::Lz4;
use super::snappy::Snappy;
use super::walk::{RecordError, RecordSource};
use crate::model::Codec;

/// The size of a piece for gzip and zstd. Most batches fit in one, which spares these codecs a copy of their window.
/// Snappy and LZ4 decompress one block at a time, whose size the producer chose.
const PIECE_BYTES: usize = 256 << 10;
/// A window of 32 MiB, which serves every zstd level up to 20.
const ZSTD_WINDOW_LOG_MAX: u32 = 25;
/// A thread keeps no buffer or context larger than this between batches. It fits the 8 MiB zstd window of Go clients.
const RETAINED_BYTES_MAX: usize = 9 << 20;

#[derive(Default)]
struct Scratch {
    buffer: DecodeBuffer,
    zstd: Option<DCtx<'static>>,
}

impl Scratch {
    fn trim(&mut self) {
        if self.buffer.0.len() > RETAINED_BYTES_MAX {
            self.buffer = DecodeBuffer::default();
        }
        self.zstd.take_if(|context| context.sizeof() > RETAINED_BYTES_MAX);
    }
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// Holds one decompressed piece. It only grows, so it is zeroed once rather than for every batch.
#[derive(Default)]
pub(super) struct DecodeBuffer(Vec<u8>);

impl DecodeBuffer {
    pub fn get_mut(&mut self, bytes: usize) -> &mut [u8] {
        if self.0.len() < bytes {
            self.0 = vec![0; bytes];
        }
        &mut self.0[..bytes]
    }
}

pub(super) trait Decoder {
    /// Decompresses the next piece and returns its length, or `None` at the end of the stream. A codec that knows the
    /// length in advance rejects one above `allowed` before it allocates.
    fn next(&mut self, buffer: &mut DecodeBuffer, allowed: usize) -> Result<Option<usize>, RecordError>;
}

/// A decoder that can produce output in pieces of any size.
struct Streaming<R>(Codec, R);

impl<R: Read> Decoder for Streaming<R> {
    fn next(&mut self, buffer: &mut DecodeBuffer, _: usize) -> Result<Option<usize>, RecordError> {
        let length = self.1.read(buffer.get_mut(PIECE_BYTES)).map_err(|_| RecordError::Compression(self.0))?;
        Ok((length > 0).then_some(length))
    }
}

pub(super) fn with_stream(
    codec: Codec,
    compressed: &[u8],
    bytes_max: usize,
    read: impl FnOnce(&mut DecompressStream<'_>) -> Result<(), RecordError>,
) -> Result<(), RecordError> {
    SCRATCH.with_borrow_mut(|scratch| {
        let result = {
            let decoder: &mut dyn Decoder = match codec {
                Codec::None => unreachable!("uncompressed records are read in place"),
                Codec::Gzip => &mut Streaming(codec, MultiGzDecoder::new(compressed)),
                Codec::Snappy => &mut Snappy::new(compressed),
                Codec::Lz4 => &mut Lz4::new(compressed)?,
                Codec::Zstd => {
                    &mut Streaming(codec, zstd::Decoder::with_context(compressed, ready_context(&mut scratch.zstd)))
                }
            };
            read(&mut DecompressStream { decoder, buffer: &mut scratch.buffer, at: 0, end: 0, consumed: 0, bytes_max })
        };
        scratch.trim();
        result
    })
}

fn ready_context<'a>(kept: &'a mut Option<DCtx<'static>>) -> &'a mut DCtx<'static> {
    let context = kept.get_or_insert_with(DCtx::create);
    // The previous batch may have been rejected in the middle of a frame.
    context.reset(ResetDirective::SessionOnly).expect("a session can always be reset");
    context.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG_MAX)).expect("zstd allows this window");
    context
}

pub(super) struct DecompressStream<'a> {
    decoder: &'a mut dyn Decoder,
    buffer: &'a mut DecodeBuffer,
    /// `at..end` of the buffer is unread.
    at: usize,
    end: usize,
    /// The total length of the earlier pieces.
    consumed: usize,
    bytes_max: usize,
}

impl DecompressStream<'_> {
    /// Discards the rest of this piece and decompresses the next non-empty one. Returns false at the end of the stream.
    fn advance(&mut self) -> Result<bool, RecordError> {
        self.consumed += self.end;
        (self.at, self.end) = (0, 0);
        let allowed = self.bytes_max - self.consumed;
        while self.end == 0 {
            match self.decoder.next(self.buffer, allowed)? {
                Some(length) if length > allowed => return Err(RecordError::DecompressedTooLarge),
                Some(length) => self.end = length,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

/// All of a batch's records, uncompressed.
pub(super) fn decompressed(codec: Codec, body: &[u8], bytes_max: usize) -> Result<Cow<'_, [u8]>, RecordError> {
    if codec == Codec::None {
        return Ok(body.into());
    }
    let mut plain = Vec::new();
    with_stream(codec, body, bytes_max, |stream| {
        while stream.advance()? {
            plain.extend_from_slice(&stream.buffer.0[..stream.end]);
        }
        Ok(())
    })?;
    Ok(plain.into())
}

impl RecordSource for DecompressStream<'_> {
    #[inline(always)]
    fn byte(&mut self) -> Result<u8, RecordError> {
        if self.is_at_end()? {
            return Err(RecordError::EndsEarly);
        }
        self.at += 1;
        Ok(self.buffer.0[self.at - 1])
    }

    #[inline(always)]
    fn skip(&mut self, mut count: usize) -> Result<(), RecordError> {
        while count > self.end - self.at {
            count -= self.end - self.at;
            if !self.advance()? {
                return Err(RecordError::EndsEarly);
            }
        }
        self.at += count;
        Ok(())
    }

    #[inline(always)]
    fn position(&self) -> usize {
        self.consumed + self.at
    }

    #[inline(always)]
    fn is_at_end(&mut self) -> Result<bool, RecordError> {
        Ok(self.at == self.end && !self.advance()?)
    }
}
