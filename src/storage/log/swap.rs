//! Putting a compacted or repaired segment in the place of those that it was made from.
//!
//! The swap is decided when the new file, which is synced, has its `.swap` name in the log's folder. From then on a
//! recovery finishes it by the same steps.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::{Closed, Log};
use crate::host::at_path;
use crate::model::Offset;
use crate::storage::cleaner::Rewritten;
use crate::storage::index::Index;
use crate::storage::{layout, scrap};

impl Log {
    /// Says whether the segments with these `bases`, which end at `end`, were still there to be replaced. `cuts` is
    /// how many the log had when they were read.
    pub(super) async fn swap(
        self: &Rc<Self>,
        file: &Path,
        rewritten: &Rewritten,
        bases: &[Offset],
        end: Offset,
        cuts: u64,
    ) -> io::Result<bool> {
        let Rewritten { index, tombstones_gone_below, .. } = rewritten;
        let _housework = self.housework.lock().await;
        let first = self.state.borrow().closed.iter().position(|closed| closed.base == index.base);
        let Some(first) = first.filter(|_| self.is_uncut(cuts)) else { return Ok(false) };
        self.snapshot_past(end).await?;
        if self.state.borrow().trimmed.gaps_below < end || self.tombstones_gone_below() < *tombstones_gone_below {
            let _writer = self.writer.lock().await;
            self.record(|trimmed| {
                trimmed.gaps_below = trimmed.gaps_below.max(end);
                trimmed.tombstones_gone_below = trimmed.tombstones_gone_below.max(*tombstones_gone_below);
            })
            .await?;
        }
        self.replace_segments(file, index, first, bases, end).await.map(|()| true)
    }

    /// Puts `file`, which `index` describes, in the place of the closed segments with these `bases`, from the `first`
    /// on. The caller holds the lock for housework, and no snapshot may end in them.
    pub(super) async fn replace_segments(
        &self,
        file: &Path,
        index: &Index,
        first: usize,
        bases: &[Offset],
        end: Offset,
    ) -> io::Result<()> {
        let offsets = index.base..end;
        self.host().disk().rename(file, &layout::swap(&self.folder, &offsets)).await.map_err(at_path(file))?;
        self.host().sync_folder(&self.folder).await;

        let _shut = self.gate.shut().await;
        if let Err(error) = self.finish_swap(&offsets, bases).await {
            return self
                .host()
                .halt(format!("cannot finish replacing a segment, which the next start will do: {error}"))
                .await;
        }
        let compacted = Closed::new(index, self.host().wall_time());
        self.state.borrow_mut().closed.splice(first..first + bases.len(), [compacted]);
        self.keep_index(&Index { next_segment: end, ..index.clone() }).await;
        Ok(())
    }

    /// `bases` are those of the old segments that are left.
    pub(super) async fn finish_swap(&self, offsets: &Range<Offset>, bases: &[Offset]) -> io::Result<()> {
        let mut scraps = Vec::new();
        self.remove_indexes(bases.iter().copied().chain([offsets.start])).await?;
        for &base in bases {
            scraps.extend(self.scrap_segment(base).await?);
            self.resources().files.close(self.serial, base);
        }
        self.host().sync_folder(&self.folder).await;
        let (swap, segment) = (layout::swap(&self.folder, offsets), layout::segment(&self.folder, offsets.start));
        self.host().disk().rename(&swap, &segment).await.map_err(at_path(&swap))?;
        self.host().sync_folder(&self.folder).await;
        scraps.into_iter().for_each(|scrap| self.resources().scrap.remove_after(Duration::ZERO, scrap));
        Ok(())
    }

    /// `None` if the segment has gone missing.
    pub(super) async fn scrap_segment(&self, base: Offset) -> io::Result<Option<PathBuf>> {
        match scrap::make(self.host(), &layout::segment(&self.folder, base), self.store.log_dir()).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            scrap => scrap.map(Some),
        }
    }

    /// Durably, and before their segments go: to a start, an index without its segment means a loss.
    pub(super) async fn remove_indexes(&self, bases: impl IntoIterator<Item = Offset>) -> io::Result<()> {
        for base in bases {
            self.remove_if_present(&layout::index(&self.folder, base)).await?;
        }
        self.host().sync_folder(&self.folder).await;
        Ok(())
    }

    pub(super) async fn remove_if_present(&self, path: &Path) -> io::Result<()> {
        match self.host().disk().remove_file(path).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(at_path(path)(error)),
            _ => Ok(()),
        }
    }
}
