//! Replaces segments with their compacted or repaired version.
//!
//! The swap is committed once the fsynced new file has its `.swap` name in the log's directory. From then on, recovery
//! finishes it with the same steps.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::{ClosedSegment, Log};
use crate::host::at_path;
use crate::model::Offset;
use crate::storage::cleaner::RewrittenSegment;
use crate::storage::index::Index;
use crate::storage::{layout, trash};

impl Log {
    /// Returns whether the segments with these `bases`, which end at `end`, still existed and were replaced.
    /// `invalidations` is the log's count at the time they were read.
    pub(super) async fn swap(
        self: &Rc<Self>,
        file: &Path,
        rewritten: &RewrittenSegment,
        bases: &[Offset],
        end: Offset,
        invalidations: u64,
    ) -> io::Result<bool> {
        let RewrittenSegment { index, tombstones_gone_below, .. } = rewritten;
        let _maintenance = self.maintenance.lock().await;
        let first = self.state.borrow().closed.iter().position(|closed| closed.base == index.base);
        let Some(first) = first.filter(|_| self.is_unchanged_since(invalidations)) else { return Ok(false) };
        self.snapshot_past(end).await?;
        if self.state.borrow().cleanup_state.gaps_below < end || self.tombstones_gone_below() < *tombstones_gone_below {
            let _writer = self.writer.lock().await;
            self.update_identity(|cleanup_state| {
                cleanup_state.gaps_below = cleanup_state.gaps_below.max(end);
                cleanup_state.tombstones_gone_below = cleanup_state.tombstones_gone_below.max(*tombstones_gone_below);
            })
            .await?;
        }
        self.replace_segments(file, index, first, bases, end).await.map(|()| true)
    }

    /// Replaces the closed segments with these `bases`, starting at position `first`, with `file`, which `index`
    /// describes. The caller holds the maintenance lock, and no snapshot may end in those segments.
    pub(super) async fn replace_segments(
        &self,
        file: &Path,
        index: &Index,
        first: usize,
        bases: &[Offset],
        end: Offset,
    ) -> io::Result<()> {
        let offsets = index.base..end;
        self.host().disk().rename(file, &layout::swap(&self.dir, &offsets)).await.map_err(at_path(file))?;
        self.host().fsync_dir(&self.dir).await;

        let _segments = self.segment_lock.write().await;
        if let Err(error) = self.finish_swap(&offsets, bases).await {
            return self
                .host()
                .halt(format!("cannot finish replacing a segment, which the next startup will do: {error}"))
                .await;
        }
        let compacted = ClosedSegment::new(index, self.host().wall_time());
        self.state.borrow_mut().closed.splice(first..first + bases.len(), [compacted]);
        self.save_index(&Index { next_segment: end, ..index.clone() }).await;
        Ok(())
    }

    /// `bases` are the base offsets of the old segments that still exist.
    pub(super) async fn finish_swap(&self, offsets: &Range<Offset>, bases: &[Offset]) -> io::Result<()> {
        let mut trashed = Vec::new();
        self.remove_indexes(bases.iter().copied().chain([offsets.start])).await?;
        for &base in bases {
            trashed.extend(self.trash_segment(base).await?);
            self.resources().files.close(self.serial, base);
        }
        self.host().fsync_dir(&self.dir).await;
        let (swap, segment) = (layout::swap(&self.dir, offsets), layout::segment(&self.dir, offsets.start));
        self.host().disk().rename(&swap, &segment).await.map_err(at_path(&swap))?;
        self.host().fsync_dir(&self.dir).await;
        trashed.into_iter().for_each(|path| self.resources().trash.remove_after(Duration::ZERO, path));
        Ok(())
    }

    /// Returns `None` if the segment is missing.
    pub(super) async fn trash_segment(&self, base: Offset) -> io::Result<Option<PathBuf>> {
        match trash::move_to_trash(self.host(), &layout::segment(&self.dir, base), self.log_dir.path()).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            path => path.map(Some),
        }
    }

    /// Deletes indexes durably. This must precede deleting their segments, because startup treats an index without a
    /// segment as data loss.
    pub(super) async fn remove_indexes(&self, bases: impl IntoIterator<Item = Offset>) -> io::Result<()> {
        for base in bases {
            self.remove_if_present(&layout::index(&self.dir, base)).await?;
        }
        self.host().fsync_dir(&self.dir).await;
        Ok(())
    }

    pub(super) async fn remove_if_present(&self, path: &Path) -> io::Result<()> {
        match self.host().disk().remove_file(path).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(at_path(path)(error)),
            _ => Ok(()),
        }
    }
}
