//! Rewrites a segment from its intact batches, and from other replicas' copies of the rest.

use std::io;
use std::path::Path;
use std::rc::Rc;

use super::copies::{CopyFetcher, CopyQuery, RepairSource, Replacement};
use super::{CorruptSegment, RepairError};
use crate::host::{File, OpenMode, Priority, at_path};
use crate::model::{LeaderEpoch, Offset};
use crate::protocol::record::{self, BatchHeader, CheckedBatch};
use crate::storage::cleaner::SegmentWriter;
use crate::storage::epochs::LeaderEpochCache;
use crate::storage::index::{Chunk, Index};
use crate::storage::log::segment_reader::SegmentReader;
use crate::storage::scan::Scanner;
use crate::storage::{Log, ReadError, block_end, block_start};

/// A segment that replaces several missing ones may be unusually large, but its positions must fit in 32 bits.
const SEGMENT_BYTES_MAX: u64 = u32::MAX as u64;
const SCAN_STEP_BYTES: u64 = 32 << 10;
/// How far into unparseable data the old file is probed after each copied batch, to find intact batches behind it.
const SEARCH_BYTES: u64 = 64 << 10;

pub struct RepairedSegment {
    pub index: Index,
    /// The leader epochs that begin in batches skipped by a replay, with their start offsets.
    pub missed_epochs: Vec<(LeaderEpoch, Offset)>,
    pub tombstones_gone_below: Offset,
    /// The segment may have gained records of a transaction that is missing from the aborted transaction index, or a
    /// salvage may have dropped records.
    pub needs_replay: bool,
    pub copied_bytes: u64,
}

pub struct SegmentRewrite<'a, 'c, S> {
    log: &'a Rc<Log>,
    segment: &'a CorruptSegment,
    copies: &'a mut CopyFetcher<'c, S>,
    copy_below: Offset,
    /// `None` if the file cannot be opened.
    old_file: Option<Rc<dyn File>>,
    /// `None` in a dry run.
    output: Option<SegmentWriter>,
    /// The current end offset of the new segment.
    next: Offset,
    epochs: LeaderEpochCache,
    repaired: RepairedSegment,
}

impl<'a, 'c, S: RepairSource> SegmentRewrite<'a, 'c, S> {
    async fn new(
        log: &'a Rc<Log>,
        segment: &'a CorruptSegment,
        copy_below: Offset,
        copies: &'a mut CopyFetcher<'c, S>,
    ) -> Self {
        let (next, epochs) = (segment.offsets.start, log.state().epochs.clone());
        let repaired = RepairedSegment {
            index: Index::empty(next),
            missed_epochs: Vec::new(),
            tombstones_gone_below: Offset(0),
            needs_replay: false,
            copied_bytes: 0,
        };
        let old_file = log.dir.open_segment(next).await.ok();
        Self { log, segment, copies, copy_below, old_file, output: None, next, epochs, repaired }
    }

    /// Checks that all known corruption in the segment has a copy, without writing. Returns whether any corruption
    /// remains: a chunk that is now readable is marked as intact again.
    pub async fn dry_run(
        log: &'a Rc<Log>,
        segment: &'a CorruptSegment,
        copies: &'a mut CopyFetcher<'c, S>,
    ) -> Result<bool, RepairError> {
        let (mut rewrite, mut is_corrupt) = (Self::new(log, segment, Offset(0), copies).await, false);
        let next_found = |from| log.state().corruption.found().range(from..segment.offsets.end).next().copied();
        while let Some(offset) = next_found(rewrite.next) {
            let chunk = segment.index.chunk_at(offset);
            let offsets = chunk.as_ref().map_or(segment.index.end..segment.offsets.end, |chunk| chunk.offsets.clone());
            rewrite.next = offsets.start;
            let is_intact = match chunk {
                Some(chunk) => rewrite.copy_chunk(chunk).await?,
                None => rewrite.copy_unindexed().await?,
            };
            if is_intact {
                log.state_mut().corruption.on_intact(&offsets);
            }
            (rewrite.next, is_corrupt) = (offsets.end, is_corrupt || !is_intact);
        }
        Ok(is_corrupt)
    }

    /// Writes the whole segment to `path`, and fsyncs it. Below `copy_below` it uses only batches from other replicas.
    pub async fn into_file(
        log: &'a Rc<Log>,
        segment: &'a CorruptSegment,
        copy_below: Offset,
        copies: &'a mut CopyFetcher<'c, S>,
        path: &Path,
    ) -> Result<RepairedSegment, RepairError> {
        let file = log.host().disk().open(path, OpenMode::Create).await.map_err(at_path(path))?;
        let mut rewrite = Self::new(log, segment, copy_below, copies).await;
        rewrite.output = Some(SegmentWriter::new(log.host(), file, Priority::Normal));
        while let Some(chunk) = segment.index.chunk_at(rewrite.next) {
            rewrite.copy_chunk(chunk).await?;
        }
        rewrite.copy_unindexed().await?;
        rewrite.output.expect("it was set above").finish().await.map_err(at_path(path))?;
        Ok(rewrite.repaired)
    }

    /// Returns whether the chunk was intact.
    async fn copy_chunk(&mut self, chunk: Chunk) -> Result<bool, RepairError> {
        let (end, origin, mut position) = (chunk.offsets.end, block_start(chunk.bytes.start), Some(chunk.bytes.start));
        let (extents, is_intact) = match SegmentReader::new(self.log).read_chunk(self.segment.version, chunk).await {
            Ok(loaded) => (loaded.extents, loaded.corruption.is_none()),
            Err(ReadError::Deleted) => return Err(RepairError::Changed),
            Err(_) => {
                // Stop reading the old file here, because a disk may take seconds to fail each read.
                position = None;
                (Vec::new(), false)
            }
        };
        for extent in extents {
            let (mut from, mut start) = (extent.base, extent.start);
            for batch_end in &extent.ends {
                if from >= self.copy_below {
                    self.replace_up_to(from, position).await?;
                    self.write(&extent.memory[start..batch_end.position]).await?;
                    position = Some(origin + batch_end.position as u64);
                }
                (from, start) = (batch_end.next, batch_end.position);
            }
        }
        self.replace_up_to(end, position).await?;
        Ok(is_intact)
    }

    /// Handles the offsets after the last chunk, and returns whether they were intact. Unless compaction left a gap
    /// there, they belong to a segment that is missing along with its index.
    async fn copy_unindexed(&mut self) -> Result<bool, RepairError> {
        let CorruptSegment { offsets, index, size, has_gaps, .. } = self.segment;
        // The index is empty if it could not be loaded.
        let is_intact = index.missing_from(*has_gaps && index.size == *size, offsets.end).is_none();
        if !is_intact {
            self.replace_up_to(offsets.end, None).await?;
        }
        Ok(is_intact)
    }

    /// `position` is the position of the next batch in the old file, if known.
    async fn replace_up_to(&mut self, end: Offset, mut position: Option<u64>) -> Result<(), RepairError> {
        let (corrupt_from, mut search_end) = (self.next, position.unwrap_or(0) + SEARCH_BYTES);
        while self.next < end {
            if let Some(replacement) = self.copies.salvaged(&(self.next..end)) {
                self.repaired.needs_replay = true;
                match replacement {
                    Replacement::Batch(batch) => self.write(&batch).await?,
                    Replacement::Gap(end) => self.fill_up_to(end).await?,
                }
                continue;
            }
            position = position.filter(|&at| self.next >= self.copy_below && at < search_end.min(self.segment.size));
            let old = self.old_file.clone().zip(position);
            let is_identical = async |batch: &[u8]| match &old {
                Some((file, position)) => matches_corrupt_batch(&**file, *position, batch).await,
                None => false,
            };
            let query = CopyQuery { offsets: self.next..end, corrupt_from, copy_below: self.copy_below, is_identical };
            let copy = self.copies.find(&query).await?;
            self.repaired.tombstones_gone_below = self.repaired.tombstones_gone_below.max(copy.tombstones_gone_below);
            let batch = match copy.replacement {
                Replacement::Batch(batch) => batch,
                Replacement::Gap(end) => {
                    self.fill_up_to(end).await?;
                    position = None;
                    continue;
                }
            };
            let header = BatchHeader::view(&batch).expect("it was verified");
            self.repaired.needs_replay |=
                !copy.is_identical && header.is_transactional() && self.log.config().cleanup.compact;
            self.repaired.copied_bytes += batch.len() as u64;
            self.fill_up_to(header.base_offset()).await?;
            self.write(&batch).await?;
            if let Some(corrupt_at) = position {
                let behind = corrupt_at + batch.len() as u64;
                let after_hidden = self.copy_hidden(behind, end).await?;
                if copy.is_identical || after_hidden > behind {
                    search_end = after_hidden + SEARCH_BYTES;
                }
                position = Some(after_hidden);
            }
        }
        Ok(())
    }

    /// Copies the intact batches at `position`, and returns the position after them. A corrupt header hides the batches
    /// behind it, and they may be the last copies.
    async fn copy_hidden(&mut self, mut position: u64, end: Offset) -> io::Result<u64> {
        // In a segment with gaps, a corrupt base offset could not be detected.
        let Some(file) = self.old_file.clone().filter(|_| !self.segment.has_gaps) else { return Ok(position) };
        let mut scanner = Scanner::new(&*file, self.segment.size, position, self.next).with_window(SCAN_STEP_BYTES);
        while self.next < end
            && let Ok(Ok(batch)) = scanner.next(|batch| batch.next_offset() <= end && self.may_have_epoch(batch)).await
        {
            self.write(&batch).await?;
            position = scanner.position();
        }
        Ok(position)
    }

    fn may_have_epoch(&self, batch: &BatchHeader) -> bool {
        let (base, epoch) = (batch.base_offset(), batch.leader_epoch());
        match self.log.state().corruption.skipped_at(base) {
            Some(_) => self.epochs.admits(epoch, base) && epoch <= self.copies.leader_epoch(),
            None => self.epochs.matches(batch),
        }
    }

    /// Fills the gap with empty batches, one per leader epoch, as a follower does where its leader has a gap.
    async fn fill_up_to(&mut self, end: Offset) -> io::Result<()> {
        while self.next < end {
            let epoch_end = self.epochs.next_start(self.next).unwrap_or(end).min(end);
            let filler = CheckedBatch::filler((epoch_end - self.next).min(i32::MAX.into()) as i32);
            let (batch, _) = filler.stamped(self.next, self.epochs.at(self.next).unwrap_or_default());
            self.write(&batch).await?;
        }
        Ok(())
    }

    async fn write(&mut self, batch: &[u8]) -> io::Result<()> {
        let header = BatchHeader::view(batch).expect("it was verified");
        let (base, epoch) = (header.base_offset(), header.leader_epoch());
        if !self.epochs.matches(header) {
            self.epochs.insert_missed(epoch, base);
            self.repaired.missed_epochs.push((epoch, base));
        }
        self.next = header.next_offset();
        let Some(output) = &mut self.output else { return Ok(()) };
        self.repaired.index.push_batch(header, self.log.resources().limits.chunk_bytes);
        if self.repaired.index.size > SEGMENT_BYTES_MAX {
            let remedy = "stop the node and remove the partition's directory, so that it is copied whole";
            return Err(io::Error::other(format!("over 4 GiB of segments are missing in a row; {remedy}")));
        }
        output.append(batch).await
    }
}

async fn matches_corrupt_batch(file: &dyn File, position: u64, batch: &[u8]) -> bool {
    let (origin, end) = (block_start(position), position + batch.len() as u64);
    let Ok(blocks) = file.read(origin, (block_end(end) - origin) as usize).await else { return false };
    let stored = blocks.get((position - origin) as usize..(end - origin) as usize);
    stored.is_some_and(|stored| record::is_same_batch(batch, stored))
}
