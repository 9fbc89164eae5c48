//! Replaces corrupt batches with copies from other replicas.
//!
//! A corrupt segment is rewritten next to the old one, from its own intact batches and the copies, and is swapped in
//! like a compacted segment. Nothing is deleted before its replacement is durable. The segment's intact batches stay
//! readable throughout, so replicas that are corrupt in different places can repair each other.

mod copies;
mod rewrite;
mod serve;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use self::copies::CopyFetcher;
pub use self::copies::RepairSource;
use self::rewrite::{RepairedSegment, SegmentRewrite};
use super::Log;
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

impl Log {
    /// Repairs every segment with known corruption, and returns the first error. Afterwards the log may need
    /// [`Self::replay_all`].
    pub async fn repair_corruption(self: &Rc<Self>, source: &mut impl RepairSource) -> Result<(), RepairError> {
        let (mut copies, mut result, mut from) = (CopyFetcher::new(self, source), Ok(()), Offset(0));
        let next_found = |from| self.state.borrow().corruption.found().range(from..).next().copied();
        while let Some(offset) = next_found(from) {
            let repaired = self.repair_at(offset, &mut copies).await;
            let segment = self.segments().into_iter().find(|(offsets, _)| offsets.contains(&offset));
            from = segment.map_or(offset + 1, |(offsets, _)| offsets.end);
            result = result.and(repaired);
        }
        result?;
        // Write a new snapshot, or every startup would load the corruption from the old one.
        Ok(self.snapshot().await?)
    }

    async fn repair_at(
        self: &Rc<Self>,
        offset: Offset,
        copies: &mut CopyFetcher<'_, impl RepairSource>,
    ) -> Result<(), RepairError> {
        let Some(segment) = self.segment_to_repair(offset).await? else {
            self.state.borrow_mut().corruption.on_intact(&(offset..offset + 1));
            return Ok(());
        };
        // A dry run over the known corruption avoids a rewrite that could not be finished.
        let tombstones_gone_below = match SegmentRewrite::dry_run(self, &segment, copies).await {
            Ok(false) => return Ok(()),
            Ok(true) => Offset(0),
            Err(RepairError::TombstonesGone(below)) => below,
            Err(error) => return Err(error),
        };
        self.roll_if(|active| active.base <= offset).await?;
        // Keys deleted by those tombstones may have values anywhere before them. As in compaction, rewrite the oldest
        // segment first.
        for (offsets, _) in self.segments().into_iter().take_while(|(offsets, _)| offsets.start <= offset) {
            if offsets.start < tombstones_gone_below || offsets.contains(&offset) {
                self.repair_segment(offsets.start, tombstones_gone_below, copies).await?;
            }
        }
        Ok(())
    }

    /// Returns `None` if no segment should contain the offset.
    async fn segment_to_repair(self: &Rc<Self>, offset: Offset) -> Result<Option<CorruptSegment>, RepairError> {
        let (version, invalidations) = (self.segment_lock.version(), self.state.borrow().invalidations);
        if !self.is_unchanged_since(invalidations) {
            return Err(RepairError::Changed);
        }
        let Some((offsets, size)) = self.segments().into_iter().find(|(offsets, _)| offsets.contains(&offset)) else {
            return Ok(None);
        };
        let active = self.state.borrow().active.as_ref().map(|it| it.index.clone());
        let index = match active.filter(|active| active.base == offsets.start) {
            Some(active) => Rc::new(active),
            // Without an index, every batch comes from other replicas.
            None => self.load_index(offsets.start).wait().await.unwrap_or(Rc::new(Index::empty(offsets.start))),
        };
        let has_gaps = offsets.start < self.state.borrow().cleanup_state.gaps_below;
        Ok(Some(CorruptSegment { offsets, size, index, has_gaps, version, invalidations }))
    }

    /// Every batch below `copy_below` is fetched from other replicas, even if it is intact.
    async fn repair_segment(
        self: &Rc<Self>,
        base: Offset,
        copy_below: Offset,
        copies: &mut CopyFetcher<'_, impl RepairSource>,
    ) -> Result<(), RepairError> {
        let segment = self.segment_to_repair(base).await?.ok_or(RepairError::Changed)?;
        let file = layout::trash(self.log_dir.path(), self.host().random_uuid());
        let result = async {
            let repaired = SegmentRewrite::into_file(self, &segment, copy_below, copies, &file).await?;
            self.swap_repaired(&segment, &file, repaired).await
        };
        let result = result.await;
        // After a successful swap the file no longer exists under this name.
        self.resources().trash.remove_after(Duration::ZERO, file);
        result
    }

    async fn swap_repaired(
        self: &Rc<Self>,
        segment: &CorruptSegment,
        file: &Path,
        repaired: RepairedSegment,
    ) -> Result<(), RepairError> {
        let (_maintenance, base) = (self.maintenance.lock().await, segment.offsets.start);
        let position = self.state.borrow().closed.iter().position(|closed| closed.base == base);
        let is_current =
            self.segment_lock.version() == segment.version && self.is_unchanged_since(segment.invalidations);
        let position = position.filter(|_| is_current).ok_or(RepairError::Changed)?;
        if repaired.needs_replay {
            self.note_skipped(base..base);
        }
        // The batches may move, so no snapshot may end among them.
        self.snapshot().await?;
        self.remove_fallback_snapshot().await?;
        if self.tombstones_gone_below() < repaired.tombstones_gone_below {
            let _writer = self.writer.lock().await;
            self.update_identity(|cleanup_state| cleanup_state.tombstones_gone_below = repaired.tombstones_gone_below)
                .await?;
        }
        self.replace_segments(file, &repaired.index, position, &[base], segment.offsets.end).await?;
        let mut state = self.state.borrow_mut();
        repaired.missed_epochs.into_iter().for_each(|(epoch, start)| state.epochs.insert_missed(epoch, start));
        state.corruption.on_intact(&segment.offsets);
        // Invalidate any compaction in progress, which has read the old file.
        state.invalidations += 1;
        metrics::with(|meters| {
            meters.repaired_segments.add(1);
            meters.repaired_bytes.add(repaired.copied_bytes);
        });
        let path = layout::segment(&self.dir, base);
        tracing::info!("{} is repaired with {} bytes from other replicas", path.display(), repaired.copied_bytes);
        Ok(())
    }
}
