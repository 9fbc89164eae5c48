//! Replaces corrupt batches with copies from other replicas.
//!
//! A corrupt segment is rewritten next to the old one, from its own intact batches and the copies, and is swapped in
//! like a compacted segment. Nothing is deleted before its replacement is durable. The segment's intact batches stay
//! readable throughout, so replicas that are corrupt in different places can repair each other.

mod copies;
mod rewrite;
mod salvage;
mod serve;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use self::copies::CopyFetcher;
pub use self::copies::RepairSource;
use self::rewrite::{RepairedSegment, SegmentRewrite};
pub use self::salvage::{Salvage, survey};
pub use self::serve::serve;
use super::segment_reader::SegmentReader;
use super::writer::{self, Writer};
use super::{Log, identity, report, snapshot, swap};
use crate::metrics;
use crate::model::Offset;
use crate::storage::index::Index;
use crate::storage::layout;

#[derive(Debug, thiserror::Error)]
pub enum RepairError {
    #[error("no replica has an intact copy of offset {0}")]
    NoCopy(Offset),
    #[error("no replica that can be reached has a usable copy of offset {0} yet")]
    Unavailable(Offset),
    /// Everything readable from this offset on is missing from the leader's log.
    #[error("the log has diverged from the leader's at or after offset {0}")]
    Diverged(Offset),
    /// Internal: the repair restarts from the first segment, so callers never see this error.
    #[error("the only copies lack tombstones below offset {0}, which this log has not applied")]
    TombstonesGone(Offset),
    #[error("its segments have changed meanwhile")]
    Changed,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A closed segment as it was when the repair began.
struct CorruptSegment {
    offsets: Range<Offset>,
    size: u64,
    index: Rc<Index>,
    has_gaps: bool,
    version: u64,
    invalidations: u64,
}

pub async fn repair(log: &Rc<Log>, source: &mut impl RepairSource) -> Result<(), RepairError> {
    let mut repair = Repair { log, copies: CopyFetcher::new(log, source) };
    let (mut result, mut from) = (Ok(()), Offset(0));
    let next_found = |from| log.state().corruption.found().range(from..).next().copied();
    while let Some(offset) = next_found(from) {
        result = result.and(repair.repair_at(offset).await);
        from = log.state().segments.containing(offset).map_or(offset + 1, |segment| segment.offsets.end);
    }
    result?;
    // Write a new snapshot, or every startup would load the corruption from the old one.
    Ok(snapshot::take(log).await?)
}

struct Repair<'a, S> {
    log: &'a Rc<Log>,
    copies: CopyFetcher<'a, S>,
}

impl<S: RepairSource> Repair<'_, S> {
    async fn repair_at(&mut self, offset: Offset) -> Result<(), RepairError> {
        let log = self.log;
        let Some(segment) = self.segment_at(offset).await? else {
            log.state_mut().corruption.on_intact(&(offset..offset + 1));
            return Ok(());
        };
        // A dry run over the known corruption avoids a rewrite that could not be finished.
        let tombstones_gone_below = match SegmentRewrite::dry_run(log, &segment, &mut self.copies).await {
            Ok(false) => return Ok(()),
            Ok(true) => Offset(0),
            Err(RepairError::TombstonesGone(below)) => below,
            Err(error) => return Err(error),
        };
        writer::roll_if(log, |active| active.base <= offset).await?;
        // Keys deleted by those tombstones may have values anywhere before them. As in compaction, rewrite the oldest
        // segment first.
        for (offsets, _) in log.segments().into_iter().take_while(|(offsets, _)| offsets.start <= offset) {
            if offsets.start < tombstones_gone_below || offsets.contains(&offset) {
                self.repair_segment(offsets.start, tombstones_gone_below).await?;
            }
        }
        Ok(())
    }

    /// Returns `None` if no segment should contain the offset.
    async fn segment_at(&self, offset: Offset) -> Result<Option<CorruptSegment>, RepairError> {
        let (log, reader) = (self.log, SegmentReader::new(self.log));
        let (version, invalidations) = (reader.version(), log.state().versions.invalidations());
        if !log.state().is_stable() {
            return Err(RepairError::Changed);
        }
        let Some((offsets, size)) = log.state().segments.containing(offset).map(|it| (it.offsets, it.size)) else {
            return Ok(None);
        };
        // Without an index, every batch comes from other replicas.
        let index = reader.index_at(offset).await.unwrap_or(Rc::new(Index::empty(offsets.start)));
        let has_gaps = log.state().cleanup.has_gaps(offsets.start);
        Ok(Some(CorruptSegment { offsets, size, index, has_gaps, version, invalidations }))
    }

    /// Every batch below `copy_below` is fetched from other replicas, even if it is intact.
    async fn repair_segment(&mut self, base: Offset, copy_below: Offset) -> Result<(), RepairError> {
        let segment = self.segment_at(base).await?.ok_or(RepairError::Changed)?;
        let file = self.log.dir.temporary_path();
        let result = match SegmentRewrite::into_file(self.log, &segment, copy_below, &mut self.copies, &file).await {
            Ok(repaired) => self.swap(&segment, &file, repaired).await,
            Err(error) => Err(error),
        };
        // After a successful swap the file no longer exists under this name.
        self.log.dir.discard(file);
        result
    }

    async fn swap(&self, segment: &CorruptSegment, file: &Path, repaired: RepairedSegment) -> Result<(), RepairError> {
        let (log, base) = (self.log, segment.offsets.start);
        let _maintenance = log.locks.maintenance.lock().await;
        let is_current = log.locks.segments.version() == segment.version
            && log.state().is_unchanged_since(segment.invalidations)
            && log.state().segments.closed_at(base).is_some();
        if !is_current {
            return Err(RepairError::Changed);
        }
        if repaired.needs_replay {
            report::skipped(log, base..base);
        }
        // The batches may move, so no snapshot may end among them.
        snapshot::take(log).await?;
        log.dir.remove_snapshot(layout::FALLBACK).await?;
        if log.tombstones_gone_below() < repaired.tombstones_gone_below {
            let writer = Writer::lock(log).await;
            identity::update(&writer, |cleanup| cleanup.tombstones_gone_below = repaired.tombstones_gone_below).await?;
        }
        swap::replace_segments(log, file, &repaired.index, &[base], segment.offsets.end).await?;
        // The old batches may belong to aborted transactions that the new segment, and so the index, no longer has.
        log.recent.clear();
        let mut state = log.state_mut();
        repaired.missed_epochs.into_iter().for_each(|(epoch, start)| state.epochs.insert_missed(epoch, start));
        state.corruption.on_intact(&segment.offsets);
        // Invalidate any compaction in progress, which has read the old file.
        state.versions.invalidate();
        metrics::with(|meters| {
            meters.repaired_segments.add(1);
            meters.repaired_bytes.add(repaired.copied_bytes);
        });
        let path = log.dir.segment_path(base);
        match repaired.copied_bytes {
            0 => tracing::info!("{} is rewritten without its corrupt bytes", path.display()),
            bytes => tracing::info!("{} is repaired with {bytes} bytes from other replicas", path.display()),
        }
        Ok(())
    }
}
