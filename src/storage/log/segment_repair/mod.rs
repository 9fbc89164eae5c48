//! Replacing corrupt batches with copies from other replicas.
//!
//! A corrupt segment is written anew beside the old one, from its own intact batches and the copies, and is swapped in
//! as a compacted segment would be. Nothing is dropped before its replacement is durable, and the segment's intact
//! batches can be read throughout, so replicas that are corrupt in different places repair each other.

mod copies;
mod rewrite;
mod serve;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use self::copies::Copies;
pub use self::copies::RepairSource;
use self::rewrite::{Repaired, Rewrite};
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
    /// All that can be read from that offset on is missing from the leader's log.
    #[error("the log has diverged from the leader's at or after offset {0}")]
    Diverged(Offset),
    /// The repair then starts over from the first segment, and callers do not see this.
    #[error("the only copies lack tombstones below offset {0}, which this log has not applied")]
    TombstonesGone(Offset),
    #[error("its segments have changed meanwhile")]
    Changed,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A closed segment, as it was when the repair began.
struct Segment {
    offsets: Range<Offset>,
    size: u64,
    index: Rc<Index>,
    has_gaps: bool,
    revision: u64,
    cuts: u64,
}

impl Log {
    /// Repairs every segment in which corruption has been found, and returns the first failure. Afterwards the log may
    /// need [`Self::replay_all`].
    pub async fn repair_corruption(self: &Rc<Self>, source: &mut impl RepairSource) -> Result<(), RepairError> {
        let (mut copies, mut outcome, mut from) = (Copies::new(self, source), Ok(()), Offset(0));
        let next_found = |from| self.state.borrow().corruption.found().range(from..).next().copied();
        while let Some(offset) = next_found(from) {
            let repaired = self.repair_at(offset, &mut copies).await;
            let segment = self.segments().into_iter().find(|(offsets, _)| offsets.contains(&offset));
            from = segment.map_or(offset + 1, |(offsets, _)| offsets.end);
            outcome = outcome.and(repaired);
        }
        outcome?;
        // Or each start would find the corruption in the snapshot.
        Ok(self.snapshot().await?)
    }

    async fn repair_at(
        self: &Rc<Self>,
        offset: Offset,
        copies: &mut Copies<'_, impl RepairSource>,
    ) -> Result<(), RepairError> {
        let Some(segment) = self.segment_to_repair(offset).await? else {
            self.state.borrow_mut().corruption.on_intact(&(offset..offset + 1));
            return Ok(());
        };
        // A dry run over what is known to be corrupt spares the disk a rewrite that could not be finished.
        let tombstones_gone_below = match Rewrite::dry_run(self, &segment, copies).await {
            Ok(false) => return Ok(()),
            Ok(true) => Offset(0),
            Err(RepairError::TombstonesGone(below)) => below,
            Err(error) => return Err(error),
        };
        self.roll_if(|active| active.base <= offset).await?;
        // The keys that those tombstones deleted may have values anywhere before them. As in a compaction, the oldest
        // segment goes first.
        for (offsets, _) in self.segments().into_iter().take_while(|(offsets, _)| offsets.start <= offset) {
            if offsets.start < tombstones_gone_below || offsets.contains(&offset) {
                self.repair_segment(offsets.start, tombstones_gone_below, copies).await?;
            }
        }
        Ok(())
    }

    /// `None` if no segment should hold the offset.
    async fn segment_to_repair(self: &Rc<Self>, offset: Offset) -> Result<Option<Segment>, RepairError> {
        let (revision, cuts) = (self.gate.revision(), self.state.borrow().stored_cuts);
        if !self.is_uncut(cuts) {
            return Err(RepairError::Changed);
        }
        let Some((offsets, size)) = self.segments().into_iter().find(|(offsets, _)| offsets.contains(&offset)) else {
            return Ok(None);
        };
        let active = self.state.borrow().active.as_ref().map(|it| it.index.clone());
        let index = match active.filter(|active| active.base == offsets.start) {
            Some(active) => Rc::new(active),
            // Without an index, every batch comes from other replicas.
            None => self.load_index(offsets.start).outcome().await.unwrap_or(Rc::new(Index::empty(offsets.start))),
        };
        let has_gaps = offsets.start < self.state.borrow().trimmed.gaps_below;
        Ok(Some(Segment { offsets, size, index, has_gaps, revision, cuts }))
    }

    /// Every batch below `copy_below` is taken from other replicas, intact or not.
    async fn repair_segment(
        self: &Rc<Self>,
        base: Offset,
        copy_below: Offset,
        copies: &mut Copies<'_, impl RepairSource>,
    ) -> Result<(), RepairError> {
        let segment = self.segment_to_repair(base).await?.ok_or(RepairError::Changed)?;
        let file = layout::scrap(self.store.log_dir(), self.host().random_uuid());
        let outcome = async {
            let repaired = Rewrite::into_file(self, &segment, copy_below, copies, &file).await?;
            self.swap_repaired(&segment, &file, repaired).await
        };
        let outcome = outcome.await;
        // After a swap there is nothing under this name any more.
        self.resources().scrap.remove_after(Duration::ZERO, file);
        outcome
    }

    async fn swap_repaired(
        self: &Rc<Self>,
        segment: &Segment,
        file: &Path,
        repaired: Repaired,
    ) -> Result<(), RepairError> {
        let (_housework, base) = (self.housework.lock().await, segment.offsets.start);
        let position = self.state.borrow().closed.iter().position(|closed| closed.base == base);
        let is_current = self.gate.revision() == segment.revision && self.is_uncut(segment.cuts);
        let position = position.filter(|_| is_current).ok_or(RepairError::Changed)?;
        if repaired.needs_replay {
            self.note_skipped(base..base);
        }
        // The batches may move, so no snapshot may end among them.
        self.snapshot().await?;
        self.remove_fallback_snapshot().await?;
        if self.tombstones_gone_below() < repaired.tombstones_gone_below {
            let _writer = self.writer.lock().await;
            self.record(|trimmed| trimmed.tombstones_gone_below = repaired.tombstones_gone_below).await?;
        }
        self.replace_segments(file, &repaired.index, position, &[base], segment.offsets.end).await?;
        let mut state = self.state.borrow_mut();
        repaired.missed_epochs.into_iter().for_each(|(epoch, start)| state.epochs.note_missed(epoch, start));
        state.corruption.on_intact(&segment.offsets);
        // A compaction that is under way has read the old file.
        state.stored_cuts += 1;
        metrics::with(|meters| {
            meters.repaired_segments.add(1);
            meters.repaired_bytes.add(repaired.copied_bytes);
        });
        let path = layout::segment(&self.folder, base);
        tracing::info!("{} is repaired with {} bytes from other replicas", path.display(), repaired.copied_bytes);
        Ok(())
    }
}
