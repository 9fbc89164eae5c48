//! Finds what a log without other replicas can keep of its unreadable offsets. It changes nothing: the result is the
//! source for a repair, which an operator must ask for.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::RepairError;
use super::copies::{RepairSource, Replacement};
use crate::host::{BLOCK, yield_now};
use crate::model::{LeaderEpoch, Offset};
use crate::protocol::record::{self, BatchHeader, HEADER_BYTES};
use crate::protocol::wire::repair::{RepairRequest, RepairResponse};
use crate::storage::index::Chunk;
use crate::storage::log::segment_reader::SegmentReader;
use crate::storage::{Log, ReadError, block_start};

/// The unreadable bytes are held in memory. This is more than a segment of an internal topic has by default.
const UNREADABLE_BYTES_MAX: u64 = 128 << 20;
/// The limit on the unreadable ranges, and separately on the losses.
const RANGES_MAX: usize = 1024;
const READ_BYTES: usize = 256 << 10;
/// The search for an intact batch yields to the shard's other tasks after this many positions.
const YIELD_POSITIONS: usize = 64 << 10;

/// Offsets whose records cannot be restored.
pub struct LostBatches {
    pub offsets: Range<Offset>,
    /// What the segment has in their place. Bytes that are missing or cannot be read are zeros.
    pub bytes: Bytes,
}

#[derive(Default)]
pub struct Salvage {
    unreadable: Vec<Range<Offset>>,
    unreadable_bytes: u64,
    /// By base offset.
    kept: BTreeMap<Offset, Bytes>,
    pub restored: Vec<Range<Offset>>,
    pub losses: Vec<LostBatches>,
    leader_epoch: LeaderEpoch,
}

/// A part of an unreadable range.
enum Part {
    Batch(Vec<u8>),
    Lost(Bytes),
}

/// Reads the whole log.
pub async fn survey(log: &Rc<Log>, leader_epoch: LeaderEpoch) -> Result<Salvage, RepairError> {
    let (reader, mut salvage) = (SegmentReader::new(log), Salvage { leader_epoch, ..Salvage::default() });
    let version = reader.version();
    for (offsets, size) in log.segments() {
        if reader.version() != version || !log.state().is_stable() {
            return Err(RepairError::Changed);
        }
        let index = reader.index_at(offsets.start).await.map_err(|error| io::Error::other(error.to_string()))?;
        let mut next = offsets.start;
        while let Some(chunk) = index.chunk_at(next) {
            next = chunk.offsets.end;
            for (offsets, bytes) in unreadable_in(reader, version, chunk).await? {
                salvage.add(log, index.base, offsets, bytes).await?;
            }
        }
        let has_gaps = log.state().cleanup.has_gaps(offsets.start) && index.size == size;
        if index.missing_from(has_gaps, offsets.end).is_some() {
            salvage.add(log, index.base, next..offsets.end, 0..0).await?;
        }
    }
    if reader.version() == version { Ok(salvage) } else { Err(RepairError::Changed) }
}

/// The offsets and the bytes between the chunk's intact extents.
async fn unreadable_in(
    reader: SegmentReader<'_>,
    version: u64,
    chunk: Chunk,
) -> Result<Vec<(Range<Offset>, Range<u64>)>, RepairError> {
    let extents = match reader.read_chunk(version, chunk.clone()).await {
        Ok(loaded) => loaded.extents,
        Err(ReadError::Deleted) => return Err(RepairError::Changed),
        Err(_) => Vec::new(),
    };
    let (origin, mut unreadable) = (block_start(chunk.bytes.start), Vec::new());
    let (mut next, mut position) = (chunk.offsets.start, chunk.bytes.start);
    for extent in extents {
        unreadable.push((next..extent.base, position..origin + extent.start as u64));
        (next, position) = (extent.last().next, origin + extent.last().position as u64);
    }
    unreadable.push((next..chunk.offsets.end, position..chunk.bytes.end));
    unreadable.retain(|(offsets, _)| !offsets.is_empty());
    Ok(unreadable)
}

/// After a read error it reads block by block, and only the blocks that fail are zeros.
async fn read_or_zeros(log: &Log, segment: Offset, range: Range<u64>) -> io::Result<Bytes> {
    let (file, origin) = (log.dir.open_segment(segment).await?, block_start(range.start));
    let mut bytes = vec![0; ((range.end - origin) as usize).next_multiple_of(BLOCK)];
    for (at, part) in (origin..).step_by(READ_BYTES).zip(bytes.chunks_mut(READ_BYTES)) {
        if let Ok(read) = file.read(at, part.len()).await {
            part[..read.len()].copy_from_slice(&read);
            continue;
        }
        for (at, block) in (at..).step_by(BLOCK).zip(part.chunks_mut(BLOCK)) {
            if let Ok(read) = file.read(at, BLOCK).await {
                block[..read.len()].copy_from_slice(&read);
            }
        }
    }
    Ok(Bytes::from(bytes).slice((range.start - origin) as usize..(range.end - origin) as usize))
}

/// Splits off the first batch, or the bytes up to the next intact one. `offsets` are those of the whole range.
async fn next_part(bytes: &mut Bytes, offsets: &Range<Offset>) -> Part {
    let size = BatchHeader::view(bytes).map(BatchHeader::size).filter(|it| (HEADER_BYTES..=bytes.len()).contains(it));
    if let Some(batch) = size.and_then(|size| record::restored(&bytes[..size])) {
        _ = bytes.split_to(batch.len());
        return Part::Batch(batch);
    }
    let starts_batch = |at: usize| {
        let is_in_range = BatchHeader::view(&bytes[at..]).is_some_and(|it| offsets.contains(&it.base_offset()));
        at == bytes.len() || (is_in_range && record::verify(&bytes[at..]).is_ok())
    };
    let mut end = HEADER_BYTES.min(bytes.len());
    while !starts_batch(end) {
        end += 1;
        if end.is_multiple_of(YIELD_POSITIONS) {
            yield_now().await;
        }
    }
    if let Some(batch) = record::restored(&bytes[..end]) {
        _ = bytes.split_to(end);
        return Part::Batch(batch);
    }
    // A length that leads to a batch is trusted, because a record's value may contain what looks like one.
    let end = size.filter(|&size| starts_batch(size)).unwrap_or(end);
    Part::Lost(bytes.split_to(end))
}

fn offset_count(part: &Part) -> i64 {
    match part {
        Part::Batch(batch) => i64::from(BatchHeader::view(batch).expect("it was verified").last_offset_delta()) + 1,
        Part::Lost(_) => 0,
    }
}

impl Salvage {
    async fn add(&mut self, log: &Log, segment: Offset, offsets: Range<Offset>, at: Range<u64>) -> io::Result<()> {
        let too_much = || {
            let mib = UNREADABLE_BYTES_MAX >> 20;
            io::Error::other(format!("over {mib} MiB or {RANGES_MAX} ranges are corrupt; restore it from a backup"))
        };
        self.unreadable_bytes += at.end - at.start;
        self.unreadable.push(offsets.clone());
        if self.unreadable_bytes > UNREADABLE_BYTES_MAX || self.unreadable.len() > RANGES_MAX {
            return Err(too_much());
        }
        let whole = read_or_zeros(log, segment, at).await?;
        let (mut rest, mut parts) = (whole.clone(), Vec::new());
        while !rest.is_empty() {
            parts.push(next_part(&mut rest, &offsets).await);
            log.host().yield_if_due().await;
        }
        if parts.is_empty() || parts.iter().map(offset_count).sum::<i64>() > offsets.end - offsets.start {
            parts = vec![Part::Lost(whole)];
        }
        self.place(log, offsets, parts);
        if self.losses.len() > RANGES_MAX { Err(too_much()) } else { Ok(()) }
    }

    /// The CRC does not cover a base offset. So a batch keeps its own only if that leaves room for the others, in their
    /// order.
    fn place(&mut self, log: &Log, offsets: Range<Offset>, parts: Vec<Part>) {
        let (mut next, mut unplaced) = (offsets.start, parts.iter().map(offset_count).sum::<i64>());
        let (mut is_after_loss, mut is_after_kept) = (false, false);
        for part in parts {
            let count = offset_count(&part);
            let mut batch = match part {
                Part::Batch(batch) => batch,
                Part::Lost(bytes) => {
                    self.losses.push(LostBatches { offsets: next..offsets.end, bytes });
                    (is_after_loss, is_after_kept) = (true, false);
                    continue;
                }
            };
            let own = BatchHeader::view(&batch).expect("it was verified").base_offset();
            let base = if (next..=Offset(offsets.end.0 - unplaced)).contains(&own) { own } else { next };
            record::set_position(&mut batch, base, log.epoch_at(base).unwrap_or_default());
            self.kept.insert(base, batch.into());
            (next, unplaced) = (base + count, unplaced - count);
            if let Some(loss) = self.losses.last_mut().filter(|_| is_after_loss) {
                loss.offsets.end = base;
            }
            match self.restored.last_mut().filter(|_| is_after_kept) {
                Some(run) => run.end = next,
                None => self.restored.push(base..next),
            }
            (is_after_loss, is_after_kept) = (false, true);
        }
    }
}

impl RepairSource for Salvage {
    fn replicas(&self) -> usize {
        0
    }

    fn leader_epoch(&self) -> LeaderEpoch {
        self.leader_epoch
    }

    async fn request(&mut self, _: usize, _: &RepairRequest) -> Option<RepairResponse> {
        None
    }

    /// Corruption that the survey has not seen has no replacement, so it is never dropped unreported.
    fn salvaged(&self, offsets: &Range<Offset>) -> Option<Replacement> {
        self.unreadable.iter().find(|known| known.start <= offsets.start && offsets.end <= known.end)?;
        Some(match self.kept.range(offsets.clone()).next() {
            Some((&base, batch)) if base == offsets.start => Replacement::Batch(batch.clone()),
            Some((&base, _)) => Replacement::Gap(base),
            None => Replacement::Gap(offsets.end),
        })
    }
}
