//! Verifies the batches read from a segment file.

use std::io;
use std::ops::Range;

use super::cache::LoadedChunk;
use super::extent::{BatchEnd, Extent};
use super::index::Chunk;
use super::{ReadError, block_end, block_start};
use crate::host::{File, Slice};
use crate::model::{LeaderEpoch, Offset};
use crate::protocol::checksum;
use crate::protocol::record::{self, BatchHeader, CorruptBatch};

/// The most that is read at once on the basis of an unverified length field.
const UNVERIFIED_BYTES_MAX: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error("{0}")]
    Batch(#[from] CorruptBatch),
    #[error("a batch has base offset {found} where {expected} belongs")]
    Offset { found: Offset, expected: Offset },
    #[error("a batch has leader epoch {0}, which did not write its offset")]
    Epoch(LeaderEpoch),
    #[error("the base offsets of the batches that follow do not match the index")]
    OffsetSum,
}

/// The expected base offset of the next batch. Like the leader epoch, it is not covered by the CRC.
#[derive(Clone, Copy)]
pub struct Expectation {
    base: Offset,
    /// Set after a corrupt batch with an unknown record count: the next batch starts above `base` and below this
    /// offset.
    lost_below: Option<Offset>,
    /// Set in a compacted segment: the next batch starts at or above `base`, and below this offset.
    gaps_below: Option<Offset>,
}

impl Expectation {
    pub fn new(base: Offset, gaps_below: Option<Offset>) -> Self {
        Self { base, lost_below: None, gaps_below }
    }

    fn at(self, base: Offset) -> Self {
        Self { base, lost_below: None, ..self }
    }

    fn admits(&self, found: Offset) -> bool {
        match (self.lost_below, self.gaps_below) {
            (Some(bound), _) => self.base < found && found < bound,
            (None, Some(bound)) => (self.base..bound).contains(&found),
            (None, None) => found == self.base,
        }
    }

    /// Verifies the batch at the start of `bytes`, and that its leader epoch `fits`.
    pub fn check<'a>(
        &self,
        bytes: &'a [u8],
        fits: impl Fn(&BatchHeader) -> bool,
    ) -> Result<&'a BatchHeader, ScanError> {
        // Check the offset first, so that the length field of garbage never determines the size of a read.
        if let Some(found) = BatchHeader::view(bytes).map(BatchHeader::base_offset)
            && !self.admits(found)
        {
            return Err(ScanError::Offset { found, expected: self.base });
        }
        let header = record::verify(bytes)?;
        if fits(header) { Ok(header) } else { Err(ScanError::Epoch(header.leader_epoch())) }
    }
}

/// The size in a corrupt batch's header, which is correct unless the length field itself is corrupt.
fn claimed_size(bytes: &[u8]) -> Option<usize> {
    BatchHeader::view(bytes).map(BatchHeader::size).filter(|&size| size >= record::HEADER_BYTES)
}

/// Reads a chunk from the start of its first block. A long chunk ends either in one large batch or in a corrupt range.
/// The latter may be most of a segment, and is not read.
pub async fn read_chunk(file: &dyn File, chunk: &Chunk) -> io::Result<Slice> {
    let origin = block_start(chunk.bytes.start);
    let (len, end) = ((block_end(chunk.bytes.end) - origin) as usize, (chunk.bytes.end - origin) as usize);
    if len > 2 * UNVERIFIED_BYTES_MAX {
        let head = file.read(origin, UNVERIFIED_BYTES_MAX).await?;
        let after = |&at: &usize| Some(at + claimed_size(head.get(at..)?)?);
        if !std::iter::successors(Some((chunk.bytes.start - origin) as usize), after).any(|at| at == end) {
            return Ok(head);
        }
    }
    file.read(origin, len).await
}

/// Splits a chunk into intact extents and corruption. `memory` holds the chunk from the start of its first block.
pub fn check_chunk(
    chunk: Chunk,
    memory: &Slice,
    has_gaps: bool,
    epoch_fits: impl Fn(&BatchHeader) -> bool,
    report: impl Fn(u64, ScanError) -> ReadError,
) -> LoadedChunk {
    let origin = block_start(chunk.bytes.start);
    let end = (chunk.bytes.end - origin) as usize;
    let mut at = (chunk.bytes.start - origin) as usize;
    let mut expected = Expectation::new(chunk.offsets.start, has_gaps.then_some(chunk.offsets.end));
    let (mut extents, mut corruption, mut offset_sum) = (Vec::<Extent>::new(), None, 0_i64);
    while at < end {
        let bytes = memory.get(at..end.min(memory.len())).unwrap_or_default();
        match expected.check(bytes, &epoch_fits) {
            Ok(header) => {
                if extents.is_empty() || expected.lost_below.is_some() {
                    let base = if expected.lost_below.is_some() { header.base_offset() } else { expected.base };
                    extents.push(Extent { memory: memory.clone(), start: at, base, ends: Vec::new() });
                }
                at += header.size();
                offset_sum = offset_sum.wrapping_add(header.base_offset().0);
                expected = expected.at(header.next_offset());
                extents.last_mut().expect("just ensured").ends.push(BatchEnd { next: expected.base, position: at });
            }
            Err(error) => {
                // In a segment with gaps, the corrupt field may instead be the previous batch's base offset, which is
                // then too high.
                if has_gaps && expected.lost_below.is_none() && matches!(error, ScanError::Offset { .. }) {
                    extents.last_mut().and_then(|last| last.ends.pop());
                    extents.pop_if(|last| last.ends.is_empty());
                }
                corruption.get_or_insert_with(|| report(origin + at as u64, error));
                let Some(size) = claimed_size(bytes).filter(|_| expected.lost_below.is_none()) else { break };
                at += size;
                expected.lost_below = Some(chunk.offsets.end);
            }
        }
    }
    if has_gaps && corruption.is_none() && chunk.offset_sum.is_some_and(|sum| sum != offset_sum) {
        (extents, corruption) = (Vec::new(), Some(report(chunk.bytes.start, ScanError::OffsetSum)));
    }
    LoadedChunk { chunk, extents, corruption }
}

/// Reads a segment's batches sequentially, starting at a batch boundary.
pub struct Scanner<'a> {
    file: &'a dyn File,
    file_len: u64,
    /// The size of each read.
    window_bytes: u64,
    window: Option<(u64, Slice)>,
    position: u64,
    expected: Expectation,
}

impl<'a> Scanner<'a> {
    pub fn new(file: &'a dyn File, file_len: u64, position: u64, offset: Offset) -> Self {
        let expected = Expectation::new(offset, None);
        Self { file, file_len, window_bytes: 2 << 20, window: None, position, expected }
    }

    /// For a compacted segment, which ends at `bound`.
    pub fn with_gaps_below(self, bound: Option<Offset>) -> Self {
        Self { expected: Expectation { gaps_below: bound, ..self.expected }, ..self }
    }

    pub fn with_window(self, window_bytes: u64) -> Self {
        Self { window_bytes, ..self }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// The offset after the last batch read.
    pub fn offset(&self) -> Offset {
        self.expected.base
    }

    /// The next batch, or the reason that the bytes there are invalid. The end of the file is reported as a truncated
    /// batch.
    pub async fn next(&mut self, epoch_fits: impl Fn(&BatchHeader) -> bool) -> io::Result<Result<Slice, ScanError>> {
        let mut wanted = record::HEADER_BYTES;
        loop {
            let bytes = self.bytes(self.position..self.position + wanted as u64).await?;
            match self.expected.check(bytes.as_deref().unwrap_or_default(), &epoch_fits) {
                Ok(header) => {
                    self.position += header.size() as u64;
                    self.expected = self.expected.at(header.next_offset());
                    return Ok(Ok(bytes.as_ref().expect("it holds a batch").slice(0..header.size())));
                }
                Err(ScanError::Batch(CorruptBatch::Truncated { needed })) if needed > wanted => {
                    if needed > UNVERIFIED_BYTES_MAX && !self.is_intact(needed as u64).await? {
                        return Ok(Err(CorruptBatch::Crc.into()));
                    }
                    wanted = needed;
                }
                Err(error) => return Ok(Err(error)),
            }
        }
    }

    /// Verifies the CRC of the next batch without holding all of it in memory.
    async fn is_intact(&mut self, size: u64) -> io::Result<bool> {
        let (mut at, end) = (self.position + record::HEADER_BYTES as u64, self.position + size);
        let header = self.bytes(self.position..at).await?.filter(|_| end <= self.file_len);
        let Some((mut crc, expected)) = header.as_deref().and_then(BatchHeader::view).map(BatchHeader::partial_crc)
        else {
            return Ok(false);
        };
        while at < end {
            let Some(bytes) = self.bytes(at..at + 1).await? else { return Ok(false) };
            let part = &bytes[..bytes.len().min((end - at) as usize)];
            (crc, at) = (checksum::crc32c_append(crc, part), at + part.len() as u64);
        }
        Ok(crc == expected)
    }

    /// Whether the position of the next batch holds anything but preallocated zeros.
    pub async fn is_torn(&mut self) -> io::Result<bool> {
        let rest = self.bytes(self.position..self.position + 1).await?;
        Ok(rest.is_some_and(|rest| rest.iter().take(record::HEADER_BYTES).any(|&byte| byte != 0)))
    }

    /// Skips the corrupt batch if its length is plausible, and otherwise jumps to the given known batch boundary.
    pub async fn skip_corrupt_batch(&mut self, known_position: u64, known_offset: Offset) -> io::Result<()> {
        let header = self.bytes(self.position..self.position + record::HEADER_BYTES as u64).await?;
        let after = header.as_deref().and_then(claimed_size).map(|size| self.position + size as u64);
        (self.position, self.expected) = match after {
            Some(after) if after < known_position && self.expected.lost_below.is_none() => {
                (after, Expectation { lost_below: Some(known_offset), ..self.expected })
            }
            _ => (known_position, self.expected.at(known_offset)),
        };
        Ok(())
    }

    /// Returns the bytes of `range` and possibly more after it, or `None` if the file ends before `range` does.
    async fn bytes(&mut self, range: Range<u64>) -> io::Result<Option<Slice>> {
        if range.end > self.file_len {
            return Ok(None);
        }
        let covers =
            |(origin, window): &(u64, Slice)| *origin <= range.start && range.end <= origin + window.len() as u64;
        if !self.window.as_ref().is_some_and(covers) {
            let origin = block_start(range.start);
            let end = block_end(range.end.max(origin + self.window_bytes).min(self.file_len));
            self.window = Some((origin, self.file.read(origin, (end - origin) as usize).await?));
        }
        let found = self.window.as_ref().filter(|window| covers(window));
        Ok(found.map(|(origin, window)| window.slice((range.start - origin) as usize..window.len())))
    }
}
