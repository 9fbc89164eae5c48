//! Writing a segment anew from its intact batches, and from other replicas' copies of the rest.

use std::io;
use std::path::Path;
use std::rc::Rc;

use super::copies::{Copies, RepairSource, Replacement, Sought};
use super::{RepairError, Segment};
use crate::host::{File, Haste, Open, at_path};
use crate::model::{LeaderEpoch, Offset};
use crate::protocol::record::{self, BatchHeader, CheckedBatch};
use crate::storage::cleaner::Output;
use crate::storage::epochs::Epochs;
use crate::storage::index::{Index, Run};
use crate::storage::scan::Scanner;
use crate::storage::{Log, ReadError, block_end, block_start};

/// A segment that stands for several missing ones may be larger than any other, but its positions must fit 32 bits.
const SEGMENT_BYTES_MAX: u64 = u32::MAX as u64;
const SCAN_STEP_BYTES: u64 = 32 << 10;
/// How far into unrecognisable bytes the old file is still read for each copied batch, to find intact ones behind them.
const SEARCH_BYTES: u64 = 64 << 10;

pub struct Repaired {
    pub index: Index,
    /// Leader epochs that begin in batches which a replay had skipped, and where.
    pub missed_epochs: Vec<(LeaderEpoch, Offset)>,
    pub tombstones_gone_below: Offset,
    /// It may have gained records of a transaction that the list of aborted ones lacks.
    pub needs_replay: bool,
    pub copied_bytes: u64,
}

pub struct Rewrite<'a, 'c, S> {
    log: &'a Rc<Log>,
    segment: &'a Segment,
    copies: &'a mut Copies<'c, S>,
    copy_below: Offset,
    /// `None` if it cannot be opened.
    old_file: Option<Rc<dyn File>>,
    /// `None` in a dry run.
    output: Option<Output>,
    /// Where the new segment ends so far.
    next: Offset,
    epochs: Epochs,
    repaired: Repaired,
}

impl<'a, 'c, S: RepairSource> Rewrite<'a, 'c, S> {
    async fn new(log: &'a Rc<Log>, segment: &'a Segment, copy_below: Offset, copies: &'a mut Copies<'c, S>) -> Self {
        let (next, epochs) = (segment.offsets.start, log.state.borrow().epochs.clone());
        let repaired = Repaired {
            index: Index::empty(next),
            missed_epochs: Vec::new(),
            tombstones_gone_below: Offset(0),
            needs_replay: false,
            copied_bytes: 0,
        };
        let old_file = log.segment_file(next).await.ok();
        Self { log, segment, copies, copy_below, old_file, output: None, next, epochs, repaired }
    }

    /// Finds a copy of all that is known to be corrupt in the segment, and writes nothing. Returns whether anything
    /// is: a run that can be read by now is taken for intact again.
    pub async fn dry_run(
        log: &'a Rc<Log>,
        segment: &'a Segment,
        copies: &'a mut Copies<'c, S>,
    ) -> Result<bool, RepairError> {
        let (mut rewrite, mut is_corrupt) = (Self::new(log, segment, Offset(0), copies).await, false);
        let next_found = |from| log.state.borrow().corruption.found().range(from..segment.offsets.end).next().copied();
        while let Some(offset) = next_found(rewrite.next) {
            let run = segment.index.run_at(offset);
            let offsets = run.as_ref().map_or(segment.index.end..segment.offsets.end, |run| run.offsets.clone());
            rewrite.next = offsets.start;
            let is_intact = match run {
                Some(run) => rewrite.copy_run(run).await?,
                None => rewrite.copy_unindexed().await?,
            };
            if is_intact {
                log.state.borrow_mut().corruption.on_intact(&offsets);
            }
            (rewrite.next, is_corrupt) = (offsets.end, is_corrupt || !is_intact);
        }
        Ok(is_corrupt)
    }

    /// Writes the whole segment to `path`, and syncs it. Below `copy_below` it keeps no batch of its own.
    pub async fn into_file(
        log: &'a Rc<Log>,
        segment: &'a Segment,
        copy_below: Offset,
        copies: &'a mut Copies<'c, S>,
        path: &Path,
    ) -> Result<Repaired, RepairError> {
        let file = log.host().disk().open(path, Open::Create).await.map_err(at_path(path))?;
        let mut rewrite = Self::new(log, segment, copy_below, copies).await;
        rewrite.output = Some(Output::new(log.host(), file, Haste::Hurried));
        while let Some(run) = segment.index.run_at(rewrite.next) {
            rewrite.copy_run(run).await?;
        }
        rewrite.copy_unindexed().await?;
        rewrite.output.expect("it was set above").finish().await.map_err(at_path(path))?;
        Ok(rewrite.repaired)
    }

    /// Returns whether the run was intact.
    async fn copy_run(&mut self, run: Run) -> Result<bool, RepairError> {
        let (end, origin, mut position) = (run.offsets.end, block_start(run.bytes.start), Some(run.bytes.start));
        let (extents, is_intact) = match self.log.fetch_run(self.segment.revision, run).await {
            Ok(loaded) => (loaded.extents, loaded.damage.is_none()),
            Err(ReadError::Deleted) => return Err(RepairError::Changed),
            Err(_) => {
                // A disk may take seconds to fail each read.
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

    /// Covers what follows the last run, and returns whether that is as it should be. Unless compaction has left a gap
    /// there, the next segment is missing along with its index.
    async fn copy_unindexed(&mut self) -> Result<bool, RepairError> {
        let Segment { offsets, index, size, has_gaps, .. } = self.segment;
        // The index is empty if it could not be loaded.
        let is_intact = index.missing_from(*has_gaps && index.size == *size, offsets.end).is_none();
        if !is_intact {
            self.replace_up_to(offsets.end, None).await?;
        }
        Ok(is_intact)
    }

    /// `position` is where the next batch lies in the old file, if that is known.
    async fn replace_up_to(&mut self, end: Offset, mut position: Option<u64>) -> Result<(), RepairError> {
        let (corrupt_from, mut search_end) = (self.next, position.unwrap_or(0) + SEARCH_BYTES);
        while self.next < end {
            position = position.filter(|&at| self.next >= self.copy_below && at < search_end.min(self.segment.size));
            let old = self.old_file.clone().zip(position);
            let is_identical = async |batch: &[u8]| match &old {
                Some((file, position)) => lies_corrupt_at(&**file, *position, batch).await,
                None => false,
            };
            let sought = Sought { offsets: self.next..end, corrupt_from, copy_below: self.copy_below, is_identical };
            let copy = self.copies.find(&sought).await?;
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

    /// A corrupt header hides the intact batches behind it, which may be the last copies. Returns the position
    /// after those that lie at `position`.
    async fn copy_hidden(&mut self, mut position: u64, end: Offset) -> io::Result<u64> {
        // Among gaps, nothing would show that a base offset is corrupt too.
        let Some(file) = self.old_file.clone().filter(|_| !self.segment.has_gaps) else { return Ok(position) };
        let mut scanner = Scanner::new(&*file, self.segment.size, position, self.next).in_steps_of(SCAN_STEP_BYTES);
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
        match self.log.state.borrow().corruption.skipped_at(base) {
            Some(_) => self.epochs.admits(epoch, base) && epoch <= self.copies.leader_epoch(),
            None => self.epochs.at(base) == Some(epoch),
        }
    }

    /// With empty batches, one for each leader epoch, as a follower has them where its leader has a gap.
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
        if self.epochs.at(base) != Some(epoch) {
            self.epochs.note_missed(epoch, base);
            self.repaired.missed_epochs.push((epoch, base));
        }
        self.next = header.next_offset();
        let Some(output) = &mut self.output else { return Ok(()) };
        self.repaired.index.push_batch(header, self.log.resources().limits.run_bytes);
        if self.repaired.index.size > SEGMENT_BYTES_MAX {
            let remedy = "stop the node and remove the partition's directory, so that it is copied whole";
            return Err(io::Error::other(format!("over 4 GiB of segments are missing in a row; {remedy}")));
        }
        output.append(batch).await
    }
}

async fn lies_corrupt_at(file: &dyn File, position: u64, batch: &[u8]) -> bool {
    let (origin, end) = (block_start(position), position + batch.len() as u64);
    let Ok(blocks) = file.read(origin, (block_end(end) - origin) as usize).await else { return false };
    let stored = blocks.get((position - origin) as usize..(end - origin) as usize);
    stored.is_some_and(|stored| record::is_same_batch(batch, stored))
}
